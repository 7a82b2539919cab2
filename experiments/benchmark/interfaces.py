"""Each way of calling jaxtd, from a cold start and warm."""

import subprocess
import sys

import jax
import numpy as np

import jaxtd as td
from experiments.benchmark import evaluation, own, ratios
from experiments.benchmark.timing import rates, row, timed
from jaxtd import core


def mapped(model, driver, length, runs):
    """The pure layer under the user's own jit and vmap."""
    task, agent = model.task(horizon=100, discount=0.99), core.Agent(core.QLearning(), 0.1, 0.1)

    @jax.jit
    @jax.vmap
    def learn(key):
        run, records = driver(task, agent, key, length)
        # XLA would not make records that are left out.
        return core.values(agent, run), core.counts(run).sum(), records

    keys = jax.random.split(jax.random.key(0), runs)
    return lambda: int(np.asarray(jax.block_until_ready(learn(keys))[1]).sum())


def measure(quick):
    maze, cliff = td.models.maze(), td.models.cliff_walking()
    row("time", "seconds", header=True)
    commands = {
        "`jaxtd --help`": "-m jaxtd --help",
        "importing all of jaxtd": "-c __import__('jaxtd').sweep",
        "`jaxtd solve maze -n 200`": "-m jaxtd solve maze -n 200",
        "`jaxtd sweep maze -n 500 --seeds 1000`": "-m jaxtd sweep maze -n 500 --seeds 1000",
    }
    for name, line in list(commands.items())[: 1 if quick else None]:
        row(
            name,
            f"{timed(lambda x=line: subprocess.check_output([sys.executable, *x.split()]))[1]:.2f}",
        )
    td.solve_MDP(maze)
    for name, method in list(ratios.METHODS.items())[: 1 if quick else None]:
        first = [
            timed(lambda x=method, s=seeds: td.sweep(maze, n=200, horizon=100, seeds=s, **x))[1]
            for seeds in (1, 1000)
        ]
        row(f"first call, {name}: 1 run, 1,000 runs", f"{first[0]:.1f}, {first[1]:.1f}")
    warm = [
        timed(lambda: td.solve_MDP_TD(maze, "q", n=200, horizon=100).policy)[1] for _ in range(50)
    ]
    row("warm `solve_MDP_TD`, 200 maze episodes", f"{np.median(warm):.4f}")

    print()
    row("Q-learning on the cliff", "ratio (jaxtd / Numba, million steps/s)", header=True)
    work = ratios.WORK | ({"seeds": 4} if quick else {})
    cases = {
        "`sweep`, your own method": (lambda: ratios.ours(cliff, method=own.Plain, **work), work),
        "`run_episodes` under `vmap`, 64 keys": (
            mapped(cliff, core.run_episodes, 500, 64),
            work | {"seeds": 64},
        ),
        "`run_steps` under `vmap`, 64 keys": (
            mapped(cliff, core.run_steps, 20_000, 64),
            work | {"seeds": 64, "n": None, "steps": 20_000},
        ),
    }
    for name, (ours, options) in list(cases.items())[: 2 if quick else None]:
        works = ours, lambda x=options: ratios.theirs(cliff, **ratios.Q | x)
        for each in works:
            each()
        row(name, ratios.cell(rates(*works, quick=quick)))

    print()
    own.measure(quick)
    print()
    evaluation.measure(quick)
