"""Loops and draws in a user's method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

import jaxtd as td
from experiments.benchmark.own import DynaQ, Mellowmax
from jaxtd import core
from tests.helpers import assert_same, generated

# Two states in a row, whose steps pay 1 and then 2.
CHAIN = td.MDP.from_outcomes([[[1]], [[0]]], 1, [[[1]], [[2]]], ends=[[[0]], [[1]]], start=0)


class Insisting(core.Method):
    """Counts 0 + 1 + ... in nested loops, and learns that sum so many times at an episode's end."""

    times: int = 1

    def update(self, table, step):
        total = table.repeat(self.times, lambda i, x: table.repeat(i, lambda _, y: y + 1, x), 0)
        with table.only_if(step.ended):
            table.repeat(self.times, lambda i, _: table.learn(step.state, step.action, total))


def test_each_run_repeats_as_often_as_it_asks():
    times = np.array([-1, 0, 1, 2, 5])
    data = td.sweep(CHAIN, Insisting, times=times, n=3, alpha=0.5, workers=1).data.squeeze()
    made = 3 * np.maximum(times, 0)
    assert data.Q_N.values.tolist() == [[0, x] for x in made]
    np.testing.assert_array_equal(data.Q[:, 1], times * (times - 1) / 2 * (1 - 0.5**made))


def test_an_accelerator_repeats_alike(monkeypatch):
    def learn(times):
        agent = core.Agent(Insisting(times), 0.5, 0.0)
        return core.values(agent, core.run_episodes(CHAIN.task(), agent, jax.random.key(0), 1)[0])

    monkeypatch.setattr("jaxtd.core.access._for_cpu", lambda: False)
    assert jax.jit(jax.vmap(learn))(jnp.array([2, 3]))[:, 1, 0].tolist() == [3 / 4, 3 * 7 / 8]


class MellowDyna(DynaQ, Mellowmax):
    def update(self, table, step):
        super().update(table, step)
        table.learn(step.state, step.action, self.target(step))


def test_a_run_that_plans_is_the_same_alone_and_continued():
    model = generated(0, discount=0.9, horizon=25)
    wide = td.sweep(model, MellowDyna, planning=[0, 3, 7], seeds=50, n=30)
    begun = td.solve_MDP_TD(model, MellowDyna, planning=3, seed=40, n=11)
    assert_same(wide.solution(planning=3, seed=40), td.solve_MDP_TD(begun, n=19, continue_=True))


def test_draws_are_uniform_and_independent():
    def drawn(random):
        step = core.Step(**dict.fromkeys(core.Step._fields) | {"random": random})
        return step.draw(3) * 35 + step.draw(5, 1) * 7 + step.draw(jnp.int32(7), jnp.int32(2))

    counts = np.bincount(jax.jit(jax.vmap(drawn))(jnp.arange(10**5, dtype="uint32")))
    assert len(counts) == 105 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda t, s: lax.cond(s.ended, lambda: t.set(0, 0, 1), lambda: None), "only_if"),
        (lambda t, s: lax.fori_loop(0, 3, lambda i, _: t.learn(0, 0, 1), 0.0), "table.repeat"),
        (lambda t, s: jax.vmap(t.get)(jnp.arange(2)), "inside your own"),
        (lambda t, s: t.repeat(2.5, lambda i, _: None), "one integer"),
        (lambda t, s: t.repeat(jnp.arange(2), lambda i, _: None), "one integer"),
    ],
)
def test_a_loop_that_cannot_work_is_refused(code, message):
    method = type("Slip", (core.Method,), {"update": staticmethod(code)})
    with pytest.raises(TypeError, match=message):
        td.solve_MDP_TD(CHAIN, method, n=1)
    with pytest.raises(TypeError, match=message):
        core.run_steps(CHAIN.task(), core.Agent(method(), 0.1, 0.1), jax.random.key(0), 1)
