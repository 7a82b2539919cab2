"""The pure layer refuses a task, an agent and a run that do not belong together."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd import core
from tests.helpers import generated

MODEL = generated(0, discount=0.9, horizon=20)
AGENT = core.Agent(core.QLearning(), 0.3, 0.2)


def begun(task, agent=AGENT, Q=0):
    return core.init(task, agent, jax.random.key(0), Q)


def loops(available, **options):
    """Two states that each action stays in."""
    stay = np.broadcast_to(np.arange(2)[:, None, None], (2, 2, 1))
    model = td.MDP.from_outcomes(stay, 1.0, 1.0, available=np.array(available, bool), **options)
    return model.task(horizon=5)


@pytest.mark.parametrize(
    ("first", "then", "task", "message"),
    [
        (core.Sarsa(), core.Sarsa(), generated(0, states=9).task(), "states and actions"),
        (core.NStepSarsa(2), core.NStepSarsa(8), MODEL.task(), "no room"),
        (core.NStepSarsa(np.inf), core.NStepSarsa(np.inf), MODEL.task(horizon=99), "no room"),
        (core.NStepSarsa(2), core.NStepSarsa(2, on_policy=False), MODEL.task(), "another kind"),
        (core.QLambda(0.5, "dutch"), core.QLambda(0.5), MODEL.task(), "another kind"),
        (core.QLambda(0.5), core.QLearning(), MODEL.task(), "another kind"),
    ],
)
def test_a_run_is_not_continued_where_it_does_not_fit(first, then, task, message):
    run = core.init(MODEL.task(), core.Agent(first, 0.3, 0.2), jax.random.key(0))
    for driver in (core.run_steps, core.run_episodes):
        with pytest.raises(ValueError, match=message):
            driver(task, core.Agent(then, 0.3, 0.2), run, 5)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (core.Sarsa(), core.QLearning()),
        (core.DoubleQ(), core.QLearning()),
        (core.NStepSarsa(8), core.NStepSarsa(2)),
        (core.SarsaLambda(0.5), core.QLambda(0.9)),
    ],
)
def test_but_may_go_on_in_another_model_with_a_method_that_does(first, then):
    run = core.init(MODEL.task(), core.Agent(first, 0.3, 0.2), jax.random.key(0))
    task, agent = generated(1, horizon=20).task(), core.Agent(then, 0.3, 0.2)
    _, steps = jax.eval_shape(lambda run: core.run_steps(task, agent, run, 5), run)
    assert steps.reward.shape == (5,)


def test_a_run_keeps_to_the_actions_that_it_began_with():
    both, one = loops([[1, 1], [1, 1]]), loops([[1, 0], [1, 1]])
    for first, then in ((both, one), (one, both)):
        with pytest.raises(ValueError, match="other actions available"):
            core.run_steps(then, AGENT, core.run_steps(first, AGENT, begun(first), 5)[0], 5)

    # The advice that the error gives is enough.
    values = jnp.nan_to_num(core.values(AGENT, begun(one, Q=7)), neginf=0)
    assert core.values(AGENT, begun(both, Q=values)).tolist() == [[7, 0], [7, 7]]


def test_a_value_that_has_diverged_is_not_taken_for_an_unavailable_action():
    class Sink(core.Method):
        def target(self, step):
            return -jnp.inf

    task, agent = loops([[1, 1], [1, 1]]), core.Agent(Sink(), 0.3, 0.2)
    run, _ = core.run_steps(task, agent, jax.random.key(0), 1)
    assert np.isneginf(core.values(agent, run)).sum() == 1
    jax.eval_shape(lambda: core.run_steps(task, agent, run, 1))


def test_a_batch_of_runs_is_not_read_as_its_first():
    task = MODEL.task()
    runs = jax.vmap(lambda Q: begun(task, Q=Q))(jnp.arange(3.0))
    for use in (
        lambda: core.values(AGENT, runs),
        lambda: core.counts(runs),
        lambda: core.run_episodes(task, AGENT, runs, 5),
    ):
        with pytest.raises(ValueError, match=r"batch of runs, of shape \(3,\)"):
            use()
    assert jax.vmap(core.values, (None, 0))(AGENT, runs)[:, 0, 0].tolist() == [0, 1, 2]


def test_a_run_is_read_with_traces_only_if_it_learned_with_them():
    traces = AGENT.replace(method=core.QLambda(0.5))
    for first, then in ((traces, AGENT), (AGENT, traces)):
        with pytest.raises(ValueError, match="another kind"):
            core.values(then, begun(MODEL.task(), first))


def test_float64_is_never_read_as_float32():
    with jax.enable_x64():
        single, double = MODEL.task(), MODEL.task(dtype="float64")
        run = begun(double, Q=0.1)
        assert float(core.values(AGENT, run)[0, 0]) == 0.1
        for task, start in ((single, run), (double, begun(single))):
            with pytest.raises(ValueError, match=r"The run is float\d\d, and the task float\d\d"):
                core.run_steps(task, AGENT, start, 5)
    for use in (
        lambda: core.values(AGENT, run),
        lambda: jax.jit(core.values)(AGENT, run),
        lambda: core.run_steps(single, AGENT, run, 5),
        lambda: begun(double),
    ):
        with pytest.raises(ValueError, match=r"inside jax\.enable_x64"):
            use()


def test_slips_in_a_call_are_named():
    task, key = MODEL.task(), jax.random.key(0)
    with pytest.raises(TypeError, match=r"from model\.task"):
        core.run_steps(MODEL, AGENT, key, 5)
    with pytest.raises(TypeError, match="an Agent with a Method"):
        core.run_steps(task, AGENT.replace(method=core.QLearning), key, 5)
    with pytest.raises(TypeError, match="must be a Run, not tuple"):
        core.counts((begun(task), None))
    with pytest.raises(ValueError, match="n must be at least 0"):
        core.run_episodes(task, AGENT, key, -1)
