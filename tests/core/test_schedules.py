"""A schedule that is readied for a block gives its formula's values, bit for bit."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd.core.schedules import Floored

EDGES = [0, 1e-30, 0.05, 0.2, 1, 3e38]


@pytest.mark.parametrize("kind", [td.schedule_exp, td.schedule_exp2])
def test_skipping_changes_no_value(kind):
    random = np.random.default_rng(0)
    start, decay, end = np.concatenate(
        [10 ** random.uniform(-7, 0, (300, 3)), list(itertools.product(EDGES, EDGES, EDGES))]
    ).T
    with np.errstate(all="ignore"):
        rate = decay if kind is td.schedule_exp else np.exp(-decay)
        reached = np.nan_to_num(np.log(start / end) / decay).clip(0, 1e9)
    # Each side of where the floor is reached, and the first and last counts.
    near = reached[:, None] * np.linspace(0.99, 1.01, 21) + np.linspace(-3, 5, 21)
    times = np.c_[near.round().clip(1), np.tile([1, 2, 2**31], (len(near), 1))]

    def both(numbers, times):
        schedule = kind(*numbers)
        return jax.lax.map(lambda t: (schedule.for_block(1)(t), schedule(t)), times)

    inputs = np.float32([start, rate, end]).T, np.float32(times)
    np.testing.assert_array_equal(*jax.lax.map(lambda x: both(*x), inputs))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator always computes it")
@pytest.mark.parametrize(
    ("times", "runs", "skipped"),
    [([26, 90], 2, True), ([26, 90], math.inf, True), ([24, 90], 2, False), ([26, 90], 1, False)],
)
def test_it_is_skipped_only_when_few_enough_runs_are_all_at_the_floor(times, runs, skipped):
    # exp(-0.1 * (t - 1)) passes 0.1 at t = 24.03. A flat formula in its place shows any use.
    wait = td.schedule_exp(1, 0.1, 0.1).for_block(runs).wait
    values = jax.vmap(Floored(td.schedule_exp(1, 0, 0.1), wait, runs))(jnp.float32(times))
    np.testing.assert_allclose(values, 0.1 if skipped else 1)


def test_a_rising_schedule_is_never_skipped():
    rising = td.schedule_exp(0.01, -0.1, 0.05).for_block(1)
    assert rising(jnp.float32(41)) == pytest.approx(0.01 * math.e**4, rel=1e-6)


def test_a_basis_of_zero_gives_the_start_and_then_the_end():
    assert td.schedule_exp2(0.5, 0, 0.25)(jnp.arange(1.0, 4)).tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("x64", [False, True])
def test_it_keeps_to_strict_promotion(x64):
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        for kind in (td.schedule_exp, td.schedule_exp2):
            assert kind(1, 0.5, 0.25).for_block(1)(jnp.float32(50)) == 0.25


@pytest.mark.parametrize("kind", [td.schedule_exp, td.schedule_exp2])
def test_a_subclass_is_used_as_written(kind, maze):
    class Stepped(kind):
        def __call__(self, t):
            return jnp.where(t < 10, self.start, self.start / 2)

    options = {"n": 60, "alpha": 0.5}
    expected = td.solve_MDP_TD(maze, epsilon=lambda t: jnp.where(t < 10, 1, 0.5), **options)
    found = td.solve_MDP_TD(maze, epsilon=Stepped(1, 0.5, 0.125), **options)
    assert found.Q.equals(expected.Q)


def test_a_subclass_is_checked_as_written(maze):
    class Doubled(td.schedule_harmonic):
        def __call__(self, t):
            return 2 * super().__call__(t)

    with pytest.raises(ValueError, match="gives 2 at t=1"):
        td.solve_MDP_TD(maze, n=1, alpha=Doubled(1))
