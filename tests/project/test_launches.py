"""What XLA makes of the loop for an H100. These need JAX's CUDA plugin, but no GPU."""

import importlib.util

import jax
import jax.numpy as jnp
import pytest

from experiments.benchmark import launches, own
from jaxtd import core

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin"), reason="JAX's CUDA plugin is not installed"
)


class Rereading(core.Method):
    """Uses what it read before a write together with what it read after."""

    def columns(self, initial):
        return {"last": jnp.zeros_like(initial)}

    def update(self, table, step):
        last = table.get(step.state, step.action, "last")
        table.set(step.state, step.action, step.reward, "last")
        table.learn(step.state, step.action, last + step.discount * step.best_value)


@pytest.mark.parametrize("case", ["Q-learning, default schedules", "5-step Sarsa", "Double Q"])
def test_a_tick_that_reads_first_takes_few_launches(cliff, case):
    program = launches.sweep_loop(cliff, **launches.CASES[case])
    # One to compute and one to write, and a share of the block's.
    assert 2 < launches.per_tick(program) < 4
    assert launches.largest_copy(program) < launches.RUNS * cliff.available.size


@pytest.mark.parametrize(
    "options",
    [
        {"method": "sarsa", "n_step": 64, "on_policy": False},
        {"method": "sarsa", "lambda_": 0.9, "trace": "dutch"},
        {"method": Rereading},
        {"method": own.DynaQ},
    ],
    ids=["64-step", "dutch", "own", "planning"],
)
def test_a_read_after_a_write_copies_no_table(cliff, options):
    program = launches.sweep_loop(cliff, **options)
    assert launches.largest_copy(program) < launches.RUNS * cliff.available.size


def test_a_log_of_steps_copies_no_table(cliff):
    def learn(task, key):
        return core.run_steps(task, core.Agent(core.QLearning(), 0.1, 0.1), key, 10)

    keys = jax.random.split(jax.random.key(0), launches.RUNS)
    program = launches.compiled(jax.jit(jax.vmap(learn, (None, 0))), cliff.task(), keys)
    assert launches.largest_copy(program) < launches.RUNS * cliff.available.size


def test_a_copy_is_noticed():
    def both(table, index):
        return table.at[index].add(1), table

    program = launches.compiled(jax.jit(both), jnp.zeros(10**6), jnp.arange(1000))
    assert launches.largest_copy(program) == 10**6
