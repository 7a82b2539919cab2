"""What `sweep` and `solve_MDP_TD` take and give."""

import math
import re

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxtd as td
from jaxtd import core
from tests.helpers import assert_same


def test_lists_become_dimensions(maze):
    study = td.sweep(
        maze, ["sarsa", "q"], alpha=np.linspace(0.1, 0.5, 5), Q=[0, 1], seeds=[4, 9], n=7
    )
    assert study.data.Q.dims == ("algorithm", "alpha", "Q_init", "seed", "state", "action")
    assert study.data.returns.sel(algorithm="q", alpha=0.3, Q_init=1, seed=9).shape == (7,)
    assert study.data.episode.values.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert (study.data.Q_N.sum(["state", "action"]) == study.data.lengths.sum("episode")).all()
    assert not study.data.Q.sel(state=["s(1,4)", "s(2,4)"]).any()
    assert not study.data.diverged.any()


def test_a_list_with_a_schedule_has_text_labels(maze):
    study = td.sweep(maze, alpha=[0.1, td.schedule_exp(0.2, 0.01)], n=2)
    assert study.data.alpha.values.tolist() == ["0.1", "exp(0.2, 0.01, 0)"]


def test_configs_cross_with_swept_options(maze):
    configs = {"3-step": {"n_step": 3}, "soft": {"temperature": 0.5}, "greedy": {"epsilon": 0}}
    study = td.sweep(maze, configs=configs, alpha=[0.1, 0.2], epsilon=0.3, n=20, horizon=50)
    assert study.data.diverged.dims == ("config", "alpha", "seed")
    for name, options in configs.items():
        explore = {} if name == "soft" else {"epsilon": 0.3}
        alone = td.solve_MDP_TD(maze, alpha=0.2, n=20, horizon=50, **explore | options)
        assert_same(study.solution(config=name, alpha=0.2), alone)


def test_record_every_stores_means(maze):
    full, coarse = (td.sweep(maze, n=25, seeds=3, record_every=k).data for k in (1, 10))
    assert coarse.episode.values.tolist() == [10, 20, 25]
    for name in ("returns", "lengths"):
        expected = full[name].coarsen(episode=10, boundary="pad").mean()
        np.testing.assert_allclose(coarse[name], expected, rtol=1e-5, atol=1e-6)


def test_a_step_budget_records_the_reward_per_step(maze):
    episodes = td.solve_MDP_TD(maze, n=300)
    steps = td.solve_MDP_TD(maze, steps=episodes.steps, record_every=1)
    pd.testing.assert_frame_equal(steps.Q, episodes.Q, check_exact=True)
    np.testing.assert_allclose(
        steps.rewards.astype(float).cumsum()[episodes.lengths.cumsum()],
        episodes.returns.astype(float).cumsum(),
        atol=1e-3,
    )
    assert td.sweep(maze, steps=5000).data.step.values.tolist() == list(range(50, 5001, 50))


def test_more_records_than_a_tile_holds(maze):
    study = td.sweep(maze, n=20_000, seeds=2)
    assert (study.data.lengths >= 4).all()
    np.testing.assert_allclose(abs(study.data.returns + 0.04 * study.data.lengths), 1, atol=1e-4)


def test_keep_drops_variables_and_what_needs_them_says_so(maze):
    study = td.sweep(maze, n=5, seeds=2, keep=("returns",))
    assert list(study.data) == ["returns"] and "regret" not in study.summary()
    for needs_values in (td.Q_values, td.regret, lambda x: td.sweep(x, n=1, continue_=True)):
        with pytest.raises(ValueError, match="keep="):
            needs_values(study)


def test_evaluate_every_equals_stopping_there(maze):
    options = {"seeds": 20, "horizon": 30, "method": "q"}
    for budget, every in (("n", 10), ("steps", 150)):
        study = td.sweep(
            maze, evaluate_every=every, keep=["regret"], **options, **{budget: 3 * every + 1}
        )
        assert set(study.data) == {"regret", "value_error"}
        for k in (every, 3 * every):
            stopped = td.sweep(maze, **options, **{budget: k})
            np.testing.assert_allclose(study.data.regret.sel(evaluated=k), td.regret(stopped))
            np.testing.assert_allclose(
                study.data.value_error.sel(evaluated=k), td.value_error(stopped)
            )


def test_initial_values(maze):
    table = td.Q_random(maze, seed=1)
    learned = td.solve_MDP_TD(maze, n=1, alpha=0, Q=table.iloc[::-1, ::-1])
    np.testing.assert_allclose(learned.Q, table.mul(~maze.terminal, axis=0), rtol=1e-6)
    drawn = td.sweep(maze, n=1, alpha=0, Q=(2, 3), seeds=100, horizon=1).data.Q[:, ~maze.terminal]
    assert (
        2 <= drawn.min() < 2.01
        and 2.99 < drawn.max() < 3
        and abs(drawn.std("seed").mean() - 12**-0.5) < 0.01
    )


def test_runs_in_one_tile_start_from_their_own_tables(maze):
    class Offset(core.QLearning):
        bonus: float = 0.0

        def columns(self, initial):
            return {"extra": jnp.full_like(initial, self.bonus)}

        def read(self, table, state):
            return table.get(state) + table.get(state, column="extra")

    for varied, fixed in [("bonus", "Q"), ("Q", "bonus")]:
        options = {varied: [1.0, 2.0, 3.0], fixed: 10.0, "alpha": 0, "workers": 1}
        study = td.sweep(maze, Offset, n=1, horizon=1, seeds=2, **options)
        assert study.data.Q.sel(state="s(3,1)", action="up", seed=1).values.tolist() == [11, 12, 13]


def test_continuing_keeps_settings_that_are_not_given_again(maze):
    first = td.solve_MDP_TD(maze, "q", n=10, alpha=0.3, horizon=40, seed=7)
    second = td.solve_MDP_TD(first, n=5, alpha=0, continue_=True)
    assert (second.method, second.horizon, second.seed, second.n, first.n) == ("q", 40, 7, 15, 10)
    assert second.Q.equals(first.Q) and second.returns[:10].equals(first.returns)


@pytest.mark.parametrize("change", [{"n_step": 1}, {"n_step": 20}, {"n_step": 1, "lambda_": 0.5}])
def test_the_method_can_change_in_mid_episode(change):
    model = td.MDP.from_outcomes([[[1]], [[0]]], 1, 1, discount=0.5)
    first = td.solve_MDP_TD(model, steps=5, n_step=3, alpha=0.2)
    np.testing.assert_allclose(
        td.solve_MDP_TD(first, steps=2000, continue_=True, **change).Q, 2, rtol=1e-5
    )


def test_episodes_are_cut_at_1000_steps_with_one_warning():
    model = td.MDP.from_outcomes([[[0, 0]]], [[[1, 1e-30]]], -1, ends=[[[False, True]]])
    with pytest.warns(RuntimeWarning, match="6 episodes were cut") as caught:
        study = td.sweep(model, n=3, seeds=2)
    assert len(caught) == 1 and (study.data.lengths == 1000).all()


def test_a_continuing_task_is_never_reset_and_epsilon_advances_every_1000_steps():
    # State 0 is left at once for good; then action 1 pays and is greedy.
    model = td.MDP.from_outcomes(
        np.ones((2, 2, 1), int), 1, [[0, 0], [-1, 0]], start=0, discount=0.5
    )
    solution = td.solve_MDP_TD(
        model, "q", steps=4000, record_every=1000, epsilon=lambda t: 1.0 * (t == 3)
    )
    assert solution.Q_N.loc[0].sum() == 1
    np.testing.assert_allclose(solution.rewards, [0, 0, -0.5, 0], atol=0.05)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (td.schedule_exp(0.9, 0.1, 0.2), lambda t: max(0.9 * math.exp(-0.1 * (t - 1)), 0.2)),
        (td.schedule_exp2(0.9, 0.8, 0.1), lambda t: max(0.9 * 0.8 ** (t - 1), 0.1)),
        (td.schedule_log(0.5), lambda t: min(0.5 / math.log(1 + t), 0.5)),
        (td.schedule_harmonic(3), lambda t: min(3 / t, 1)),
        (td.schedule_linear(1, 0.2, 10), lambda t: float(optax.linear_schedule(1, 0.2, 10)(t))),
        (
            td.schedule_optax(optax.cosine_decay_schedule(1, 20)),
            lambda t: (1 + math.cos(math.pi * min(t - 1, 20) / 20)) / 2,
        ),
        (lambda t: t**-0.7, lambda t: t**-0.7),
    ],
    ids=["exp", "exp2", "log", "harmonic", "linear", "optax", "function"],
)
def test_schedules(schedule, formula):
    expected = [formula(t) for t in range(1, 31)]
    np.testing.assert_allclose(schedule(jnp.arange(1.0, 31)), expected, atol=1e-6)
    # Averaging noise-free rewards of 1 from 0 leaves the product of (1 - alpha).
    model = td.MDP.from_outcomes([[[0]]], 1, 1, ends=True)
    learned = td.solve_MDP_TD(model, n=4, alpha=schedule).Q.iloc[0, 0]
    assert learned == pytest.approx(1 - np.prod(1 - np.array(expected[:4])), abs=1e-6)


class Blend(core.Method):
    weight: float = 0.5

    def target(self, step):
        ahead = jnp.where(self.weight > 0.5, step.best_value, step.next_value)
        return step.reward + step.discount * ahead


def test_a_users_method_is_swept_like_a_built_in_one(maze):
    study = td.sweep(maze, Blend, weight=[0, 1], seeds=16, n=30)
    built_in = td.sweep(maze, ["sarsa", "q"], seeds=16, n=30)
    np.testing.assert_array_equal(study.data.Q, built_in.data.Q)
    assert study.summary().index.name == "weight"


class Curious(core.QLearning):
    def read(self, table, state):
        return table.get(state) + 0.1 / jnp.sqrt(1.0 + table.get(state, column="N"))


def test_a_method_that_reads_its_table_its_own_way_can_be_continued(maze):
    whole, first = (td.solve_MDP_TD(maze, Curious, n=n, horizon=50) for n in (30, 10))
    assert_same(td.solve_MDP_TD(first, n=20, continue_=True), whole)
    assert not whole.Q[maze.terminal].any(axis=None)


class Sorting(core.Method):
    def target(self, step):
        return step.reward + step.discount * jnp.sort(step.next_values)[-1]


def test_a_method_that_cannot_be_fused_still_runs(maze, monkeypatch):
    monkeypatch.setattr("jaxtd.runs.job._unfusable", set())
    assert_same(td.solve_MDP_TD(maze, Sorting(), n=30), td.solve_MDP_TD(maze, "q", n=30))


def test_a_method_may_close_over_arrays_used_or_not(maze):
    ones, spare = jnp.ones(11), np.arange(11.0)

    class Scaled(core.Method):
        def target(self, step):
            jnp.take(spare, step.state)
            return step.reward * ones[step.state] + step.discount * step.best_value

    np.testing.assert_allclose(
        td.solve_MDP_TD(maze, Scaled, n=5).Q, td.solve_MDP_TD(maze, "q", n=5).Q, atol=1e-6
    )


def test_verbose_prints_the_kernels_own_steps(maze, capsys):
    solution = td.solve_MDP(maze, "TD:sarsa", n_step=5, n=2, horizon=100, verbose=2)
    text = capsys.readouterr().out
    assert_same(solution, td.solve_MDP(maze, "TD:sarsa", n_step=5, n=2, horizon=100))
    assert "n_step: 5" in text and text.count("*** Episode") == 2
    assert text.count("\nStep ") == text.count("tau=") == solution.steps
    last = {
        (s, a): float(x) for s, a, x in re.findall(r"q\((s\(\d,\d\)),(\w+)\): \S+ -> (\S+)", text)
    }
    assert last == pytest.approx({pair: solution.Q.loc[pair] for pair in last}, abs=6e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": None}, "exactly one budget"),
        ({"steps": 5}, "exactly one budget"),
        ({"n": 0}, "n must be at least 1"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"method": "sarsa2"}, "method must be one of"),
        ({"alpha": 1.5}, "alpha must be in"),
        ({"alpha": "0.1"}, "alpha must be a number"),
        ({"alpha": []}, "alpha is an empty list"),
        ({"alpha": [0.1, 0.1]}, "alpha lists 0.1 twice"),
        ({"alpha": lambda t: 2 / t}, "alpha must stay in"),
        ({"alpha": lambda t: math.exp(-t)}, "alpha must be a jittable"),
        ({"epsilon": math.nan}, "epsilon must be in"),
        ({"epsilon": 0.1, "temperature": 1}, "not both"),
        ({"discount": 0}, "discount must be in"),
        ({"lambda_": -0.1}, "lambda_ must be in"),
        ({"n_step": 2, "lambda_": 0.5}, "Use one of them"),
        ({"n_step": 2, "method": ["sarsa", "q"]}, "works with method='sarsa'.*configs"),
        ({"lambda_": 0.5, "method": "expected_sarsa"}, "works with method='sarsa' or"),
        ({"on_policy": False, "lambda_": 0.5}, "on_policy=False works with"),
        ({"on_policy": False, "method": "expected_sarsa"}, "on_policy=False works with"),
        ({"n_step": math.inf, "horizon": 10**7}, "more than 1,048,576 steps"),
        ({"alpha": [0.1, 0.2], "configs": {"a": {"alpha": 0.3}}}, "both swept and set"),
        ({"Q": np.zeros((3, 3))}, "Q must have shape"),
        ({"Q": 1e39}, "Q.*float32"),
        ({"Q": pd.DataFrame({"up": [0]}, ["nowhere"])}, "unknown state 'nowhere'"),
        ({"seeds": [1, 1]}, "seeds lists 1 twice"),
        ({"keep": ["return"]}, "keep must be one of"),
        ({"gamma": 0.9}, "Did you mean discount"),
        ({"alpha": td.schedule_exp(0.2, [0.1, 0.2])}, "must be a number, not"),
        ({"aplha": 0.1}, "Did you mean alpha"),
        ({"algorithm": "q"}, "Did you mean method"),
        ({"checkpoint": True}, "checkpoint must be a folder's name"),
        ({"continue_": True}, "takes a learned"),
        ({"matrix": False}, "from_function"),
        ({"devices": [99]}, "devices must be at most"),
        ({"seeds": 10**9, "n": 10**4}, r"needs [\d,.]+ GB.*keep=, record_every="),
        ({"method": core.Method}, "must define"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_input_fails_first(maze, monkeypatch, options, message):
    monkeypatch.delattr("jaxtd.runs.engine._Execution")
    with pytest.raises((ValueError, TypeError), match=message):
        td.sweep(maze, **{"n": 5} | options)


def test_a_model_that_never_ends_needs_a_horizon_or_steps():
    with pytest.raises(ValueError, match="Give a horizon, or steps"):
        td.solve_MDP_TD(td.models.garnet(5, 2, 2), n=3)
