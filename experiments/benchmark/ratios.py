"""Warm `sweep` calls beside the baseline, on the same work."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxtd as td
from experiments.benchmark import baseline
from experiments.benchmark.timing import rates, row

GPU = jax.default_backend() == "gpu"
WORK = {
    "seeds": 2**16 if GPU else 1024,
    "n": 500,
    "horizon": 100,
    "discount": 0.99,
    "alpha": 0.1,
    "epsilon": 0.1,
}
Q = {"method": "q_learning"}
METHODS = {
    "Q-learning": Q,
    "Sarsa": {"method": "sarsa"},
    "Expected Sarsa": {"method": "expected_sarsa"},
    "5-step Sarsa": {"method": "sarsa", "n_step": 5},
    "Sarsa(0.9)": {"method": "sarsa", "lambda_": 0.9},
    "Q(0.9)": Q | {"lambda_": 0.9},
}
SCHEDULES = {"alpha": td.schedule_exp(0.2, 0.01, 0.05), "epsilon": td.schedule_exp(1, 0.1, 0.1)}
MODELS = {
    "maze": td.models.maze,
    "cliff": td.models.cliff_walking,
    "FrozenLake 8x8": lambda: td.MDP.from_gymnasium("FrozenLake8x8-v1", discount=1),
    "Taxi": lambda: td.MDP.from_gymnasium("Taxi-v4", discount=1),
    "Garnet 10,000": lambda: td.models.garnet(10_000, 4, 3),
}


def ours(model, **options):
    """The steps of a sweep, read from its finished dataset."""
    data = td.sweep(model, progress=False, **options).data
    return (
        int(data.lengths.values.sum())
        if "lengths" in data
        else data.diverged.size * options["steps"]
    )


def theirs(model, matrix=True, **options):
    """The baseline's steps. It always has the model as a table."""
    return int(baseline.sweep(model, gpu=GPU, **options)[3].sum())


def compare(model, quick=False, **changes):
    """Our rate and the baseline's, in million steps a second."""
    options = WORK | ({"n": None} if "steps" in changes else {}) | changes
    # Results must fit in memory, also at a GPU's number of runs.
    options["seeds"] = min(options["seeds"], 4 if quick else 2**29 // model.available.size)
    works = [functools.partial(side, model, **options) for side in (ours, theirs)]
    for work in works:
        work(**{"steps": 100} if "steps" in changes else {"n": 1})
    return rates(*works, quick=quick)


def cell(found):
    return f"**{found[0] / found[1]:.2f}** ({found[0]:.0f} / {found[1]:.0f})"


def headline(quick, **changes):
    """Six methods by five models."""
    models = {name: build() for name, build in list(MODELS.items())[: 1 if quick else None]}
    row("ratio (jaxtd / Numba, million steps/s)", *models, header=True)
    ratios = []
    for name, method in list(METHODS.items())[: 1 if quick else None]:
        found = [compare(model, quick, **method | changes) for model in models.values()]
        ratios += [a / b for a, b in found]
        row(name, *map(cell, found))
    print(f"\nGeometric mean {stats.gmean(ratios):.2f}, lowest {min(ratios):.2f}")


def masked():
    random, shape = np.random.default_rng(0), (500, 8, 2)
    available = random.random(shape[:2]) < 0.5
    available[:, 0] = True
    return td.MDP.from_outcomes(
        random.integers(500, size=shape), 0.5, random.normal(size=shape), available=available
    )


def ragged():
    """As in most tables, actions differ in how many outcomes they have."""
    random, shape = np.random.default_rng(0), (300, 4, 9)
    weights = random.random(shape) * (np.arange(9) <= random.integers(9, size=(300, 4, 1)))
    chances = weights / weights.sum(2, keepdims=True)
    return td.MDP.from_outcomes(
        random.integers(300, size=shape), chances, random.normal(size=shape)
    )


def inventory(demands):
    """A shop's stock, as a function: order up to five, then meet one of so many demands."""
    chances = np.random.default_rng(0).dirichlet(np.ones(demands))

    def outcomes(state, order):
        stock = jnp.minimum(state + order, 99)
        sold = jnp.minimum(stock, jnp.arange(demands))
        return chances, stock - sold, 2 * sold - order - 0.1 * stock

    return td.MDP.from_function(outcomes, 100, 6)


def wide(quick):
    """One thing changed at a time from Q-learning on the cliff, then the headline on schedules."""
    cliff, garnet, sarsa = td.models.cliff_walking, td.models.garnet, METHODS["Sarsa"]
    traces, dozen = METHODS["Sarsa(0.9)"], np.linspace(0.05, 0.6, 12).tolist()
    small, expected = {"seeds": 256, "n": 200}, METHODS["Expected Sarsa"]
    cases = [
        *((f"{n}-step Sarsa", cliff, sarsa | {"n_step": n}) for n in (2, 16, 64, math.inf)),
        *(
            (f"off-policy {n}-step Sarsa", cliff, sarsa | {"n_step": n, "on_policy": False})
            for n in (1, 5)
        ),
        *((f"Sarsa({x})", cliff, sarsa | {"lambda_": x}) for x in (0.3, 1)),
        (
            "constants and a schedule mixed",
            cliff,
            {"alpha": [0.1, 0.3, 0.5, SCHEDULES["alpha"]], "seeds": 256},
        ),
        ("a budget of 20,000 steps", cliff, {"steps": 20_000}),
        ("1 run, 200,000 episodes", cliff, {"seeds": 1, "n": 200_000}),
        ("1 run, 100,000 states", lambda: garnet(10**5, 4, 3), {"seeds": 1, "n": 20_000}),
        ("30 runs, 10,000 episodes", cliff, {"seeds": 30, "n": 10_000}),
        ("30 seeds by 12 step sizes", cliff, {"seeds": 30, "alpha": dozen}),
        ("100,000 runs, 50 episodes", cliff, {"seeds": 100_000, "n": 50}),
        *([("a million runs", cliff, {"seeds": 10**6})] if GPU else []),
        ("windy gridworld with slip", lambda: td.models.windy_gridworld(0.2), {}),
        ("Dyna maze", td.models.dyna_maze, {}),
        ("10 states, 2 actions", lambda: garnet(10, 2, 2), {}),
        ("1,000 states", lambda: garnet(1000, 4, 3), small),
        ("1,000 states, Sarsa(0.9)", lambda: garnet(1000, 4, 3), small | traces),
        ("100,000 states", lambda: garnet(10**5, 4, 3), {"seeds": 64, "n": 5000}),
        (
            "100,000 states, Sarsa(0.9)",
            lambda: garnet(10**5, 4, 3),
            {"seeds": 64, "n": 5000} | traces,
        ),
        ("a million states", lambda: garnet(10**6, 4, 3), {"seeds": 16, "n": 10_000}),
        *((f"{a} actions", functools.partial(garnet, 100, a, 3), small) for a in (10, 30, 100)),
        ("10 actions, Sarsa(0.9)", lambda: garnet(100, 10, 3), small | traces),
        ("30 actions, Expected Sarsa", lambda: garnet(100, 30, 3), small | expected),
        ("1 outcome", lambda: garnet(1000, 4, 1), {}),
        ("1 to 9 outcomes", ragged, {}),
        ("20 outcomes", lambda: garnet(200, 4, 20), {}),
        ("1,000 outcomes", lambda: garnet(1000, 2, 1000), small),
        *(
            (
                f"a function with {k} outcomes, `matrix=False`",
                functools.partial(inventory, k),
                small | {"matrix": False},
            )
            for k in (3, 20)
        ),
        ("half of 8 actions masked", masked, {}),
    ]
    row("case", "ratio (jaxtd / Numba, million steps/s)", header=True)
    for name, build, changes in cases[-1:] if quick else cases:
        row(name, cell(compare(build(), quick, **Q | changes)))
    print("\nWith the default schedules:\n")
    headline(quick, **SCHEDULES)
