"""The pure layer under the user's own transformations, and its random words."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxtd as td
from jaxtd import core
from jaxtd.core import bits
from tests.helpers import compilations, generated
from tests.reference import Learner

MODEL = generated(0, discount=0.9, horizon=20)
METHODS = [core.Sarsa(), core.NStepSarsa(4, False), core.NStepSarsa(12), core.QLambda(0.7)]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_both_drivers_agree_under_jit_and_vmap(method):
    task, keys, alphas = MODEL.task(), jax.random.split(jax.random.key(0), 3), jnp.array([0.1, 0.5])

    def learn(key, alpha):
        agent = core.Agent(method, alpha, 0.2)
        run, episodes = core.run_episodes(task, agent, key, 30)
        return core.values(agent, run), episodes

    values, episodes = jax.jit(jax.vmap(jax.vmap(learn, (0, None)), (None, 0)))(keys, alphas)
    agent, steps = core.Agent(method, 0.5, 0.2), int(episodes.lengths[1, 2].sum())
    run, trajectory = jax.jit(core.run_steps, static_argnums=3)(task, agent, keys[2], steps)
    np.testing.assert_allclose(core.values(agent, run), values[1, 2], atol=1e-5)
    np.testing.assert_array_equal(
        np.flatnonzero(trajectory.over) + 1, episodes.lengths[1, 2].cumsum()
    )
    np.testing.assert_allclose(trajectory.reward.sum(), episodes.returns[1, 2].sum(), atol=1e-3)


@pytest.mark.parametrize("horizon", [1, 2, 7, 40])
def test_episode_records_are_the_sums_of_their_steps(horizon):
    task, agent = MODEL.task(horizon=horizon), core.Agent(core.NStepSarsa(3), 0.3, 0.2)
    keys = jax.random.split(jax.random.key(horizon), 5)
    episodes = jax.vmap(lambda key: core.run_episodes(task, agent, key, 25)[1])(keys)
    steps = jax.vmap(lambda key: core.run_steps(task, agent, key, 25 * horizon)[1])(keys)
    for returns, lengths, rewards, over in zip(*episodes, steps.reward, steps.over, strict=True):
        parts = np.split(np.float64(rewards), np.flatnonzero(over) + 1)[:25]
        assert lengths.tolist() == [len(part) for part in parts]
        np.testing.assert_allclose(returns, [part.sum() for part in parts], atol=1e-5)


def test_a_subclass_with_traces_sees_one_value_for_each_action():
    seen = set()

    class Watching(core.SarsaLambda):
        def target(self, step):
            seen.add(step.next_values.shape)
            return super().target(step)

    agent = core.Agent(Watching(0.5), 0.3, 0.2)
    jax.eval_shape(lambda key: core.run_steps(MODEL.task(), agent, key, 1), jax.random.key(0))
    assert seen == {(len(MODEL.actions),)}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("driver", [core.run_episodes, core.run_steps])
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_the_drivers_keep_to_strict_promotion(method, driver, x64):
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        task, agent = MODEL.task(), core.Agent(method, 0.3, 0.2)
        _, found = jax.eval_shape(lambda key: driver(task, agent, key, 3), jax.random.key(0))
    assert {x.shape for x in found} == {(3,)}


def test_a_run_can_be_carried_through_the_users_scan():
    task, agent, key = MODEL.task(), core.Agent(core.SarsaLambda(0.5), 0.3, 0.2), jax.random.key(1)
    start = core.init(task, agent, key)
    _, parts = jax.lax.scan(lambda run, _: core.run_steps(task, agent, run, 7), start, length=20)
    np.testing.assert_array_equal(
        parts.state.ravel(), core.run_steps(task, agent, key, 140)[1].state
    )


def test_a_python_loop_compiles_only_on_its_first_turns(caplog):
    task, keys = MODEL.task(), jax.random.split(jax.random.key(0), 2)

    def turn(run, alpha):
        agent = core.Agent(core.SarsaLambda(alpha), alpha, 0.2)
        run, _ = core.run_steps(task, agent, run, 7)
        core.values(agent, run)
        jax.vmap(lambda key: core.run_episodes(task, agent, key, 3))(keys)
        return run

    run = turn(turn(keys[0], 0.3), 0.3)
    with compilations(caplog) as compiled:
        turn(run, 0.4)
    assert not compiled


def test_outside_jit_a_users_code_still_sees_python_values():
    class Optional(core.Method):
        paid: bool

        def target(self, step):
            return step.reward * 0 + (prize if self.paid else 0)

    for prize in (1, 2):
        agent = core.Agent(Optional(True), 1.0, 0.2)
        run, _ = core.run_steps(MODEL.task(), agent, jax.random.key(0), 5)
        assert core.values(agent, run).max() == prize


@pytest.mark.parametrize("batch", [4097, 32_769])
def test_large_odd_batches_match_numpy(batch):
    task, agent = MODEL.task(), core.Agent(core.ExpectedSarsa(), 0.3, 0.2)

    def learn(key):
        run, steps = core.run_steps(task, agent, key, 60)
        return core.values(agent, run), steps

    values, steps = jax.device_get(
        jax.jit(jax.vmap(learn))(jax.random.split(jax.random.key(0), batch))
    )
    first = np.where(MODEL.available, 0, -np.inf)
    for i in [*range(0, batch, batch // 40), batch - 2, batch - 1]:
        expected = Learner(first, 0.9, lambda t: 0.3, lambda t: 0.2, method="expected_sarsa")
        np.testing.assert_allclose(values[i], expected.replay([x[i] for x in steps]).Q, atol=1e-5)


def test_words_are_uniform_and_independent_across_seeds_ticks_and_purposes():
    seeds, ticks = jnp.arange(1024, dtype=jnp.uint32)[:, None], jnp.arange(1024)
    key = bits.stream(jnp.zeros_like(seeds), seeds)
    first, second = (np.asarray(bits.word(key, ticks, x)) for x in list(bits.Purpose)[:2])
    pairs = [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]
    pairs += [(first[:, 16:], second[:, :-16]), (first[:, 256:], first[:, :-256])]
    for a, b in pairs:
        for shift_a, shift_b in [(26, 26), (0, 0), (26, 0), (13, 13)]:
            cells = (a >> shift_a & 63) * 64 + (b >> shift_b & 63)
            assert (
                1e-4 < stats.chisquare(np.bincount(cells.ravel(), minlength=4096)).pvalue < 1 - 1e-4
            )
    assert stats.kstest(np.asarray(bits.normal(first[:100].ravel())), "norm").pvalue > 1e-3


@pytest.mark.parametrize("actions", [5, 40])
def test_ties_and_exploration_are_uniform(actions):
    row = jnp.zeros(actions).at[jnp.array([0, 2, 3])].set(1).at[1].set(-jnp.inf)
    words = jax.random.bits(jax.random.key(0), (400_000,))
    behaviour = core.Agent(core.Sarsa(), 0.1, 0.3).behaviour
    chosen = jax.jit(jax.vmap(lambda word: behaviour.choose(row, 1.0, 1.0, word).action))(words)
    counts, expected = np.bincount(chosen), np.where(row == 1, 0.7 / 3, 0) + 0.3 / (actions - 1)
    assert counts[1] == 0
    assert stats.chisquare(np.delete(counts, 1), np.delete(expected, 1) * len(words)).pvalue > 1e-3


def test_softmax_over_many_actions_draws_each_by_its_weight():
    random = np.random.default_rng(0)
    row = np.where(random.random(1001) < 0.8, random.uniform(-1, 1, 1001), -np.inf).astype("f4")
    chance = special.softmax(row.astype(float) / 0.7)
    behaviour = core.Agent(core.Sarsa(), 0.1, temperature=0.7).behaviour

    def choose(word):
        return behaviour.choose(jnp.asarray(row), row.max(), 1.0, word)

    choice = jax.jit(jax.vmap(choose))(jax.random.bits(jax.random.key(0), (100_000,)))
    counts, offered = np.bincount(choice.action, minlength=len(row)), chance > 0
    assert len(counts) == len(row) and not counts[~offered].any()
    assert stats.chisquare(counts[offered], chance[offered] * counts.sum()).pvalue > 1e-3
    np.testing.assert_allclose(choice.probability, chance[choice.action], rtol=1e-5)
    np.testing.assert_allclose(choice.expected, chance[offered] @ row[offered], rtol=1e-5)


@pytest.mark.parametrize("batch", [(), (1,), (1, 1)], ids=str)
@pytest.mark.parametrize("method", [core.QLearning(), core.SarsaLambda(0.9)], ids=["q", "traces"])
def test_a_lone_run_does_not_copy_its_table_and_is_the_same_mapped(method, batch):
    task, agent = td.models.garnet(20_000, 4, 2).task(horizon=9), core.Agent(method, 0.1, 0.1)

    def learn(key):
        return core.values(agent, core.run_episodes(task, agent, key, 50)[0])

    expected, keys = learn(jax.random.key(3)), jnp.broadcast_to(jax.random.key(3), batch)
    for _ in batch:
        learn = jax.vmap(learn)
    program = jax.jit(learn).lower(keys).compile()
    loops = [
        x for x in program.as_text().split("\n\n") if not re.match("ENTRY|%(fused|wrapped)", x)
    ]
    assert loops and not re.search(r"[\[,]\d{6,}\]\S* copy\(", "".join(loops))
    np.testing.assert_array_equal(program(keys).reshape(expected.shape), expected)
