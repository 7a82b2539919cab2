"""What exact evaluation costs, beside the learning that it judges, and what planning does."""

import functools
import tempfile
from pathlib import Path

import numpy as np

import jaxtd as td
from experiments.benchmark import ratios
from experiments.benchmark.timing import row, timed


def seconds(model, quick, **changes):
    """The median times of a sweep, of its regret, and of the sweep with ten evaluations."""
    options = ratios.WORK | ratios.Q | changes
    options["seeds"] = min(options["seeds"], 4 if quick else 2**22 // model.available.size)
    learn = functools.partial(td.sweep, model, progress=False, **options)

    def each():
        study, learning = timed(learn)
        evaluated = functools.partial(
            learn, evaluate_every=(options["n"] or options["steps"]) // 10
        )
        return learning, timed(lambda: td.regret(study))[1], timed(evaluated)[1]

    each()
    return np.median([each() for _ in range(1 if quick else 3)], 0)


def maze(side, winding):
    """A slippery open field, or one corridor that runs along every other row."""
    cells = np.full((side, side), ".")
    if winding:
        cells[1::4, :-1] = cells[3::4, 1:] = "#"
    cells[0, 0], cells[-1, -1] = "S", "G"
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "maze.txt")).write_text("\n".join(map("".join, cells)))
        return td.read_maze(path, slip=0.1)


def periods(count, width):
    """Random moves from each period's states to the next one's."""
    random, last = np.random.default_rng(0), count * width
    following = np.arange(last + 1)[:, None, None] // width + 1
    onward = np.minimum(following * width + random.integers(width, size=(last + 1, 4, 3)), last)
    return td.MDP.from_outcomes(onward, 1 / 3, random.normal(size=onward.shape), terminal=last)


def planning(quick):
    """The optimum is kept with its model, so each discount is timed once."""
    models = {
        "a winding maze, 301 by 301": lambda: maze(301, winding=True),
        "an open field, 301 by 301": lambda: maze(301, winding=False),
        "300 periods of 300 states": lambda: periods(300, 300),
        "Garnet 100,000, 1 outcome": lambda: td.models.garnet(100_000, 4, 1),
        "Garnet 100,000, 2 outcomes": lambda: td.models.garnet(100_000, 4, 2),
    }
    discounts = 0.9, 0.99, 0.9999
    print()
    row("`solve_MDP`, seconds at discount", *discounts, header=True)
    for name, build in ({"a small maze": lambda: maze(5, True)} if quick else models).items():
        solve = functools.partial(td.solve_MDP, build())
        row(name, *(f"{timed(functools.partial(solve, discount=x))[1]:.2f}" for x in discounts))


def measure(quick):
    endless = {"horizon": None, "n": None, "steps": 20_000}
    discounts = {"discount": np.linspace(0.88, 0.99, 12), "seeds": 30}
    cases = [(name, build, {}) for name, build in ratios.MODELS.items()]
    cases += [
        ("cliff, horizon 1,000", td.models.cliff_walking, {"horizon": 1000}),
        ("cliff, 12 discounts by 30 seeds", td.models.cliff_walking, discounts),
        ("Garnet 50, never reset", lambda: td.models.garnet(50, 4, 3), endless),
        ("Garnet 500, never reset", lambda: td.models.garnet(500, 4, 3), endless),
    ]
    row(
        "time, as a multiple of the sweep's",
        "`regret`",
        "a sweep with ten evaluations",
        header=True,
    )
    for name, build, changes in cases[: 1 if quick else None]:
        learning, *others = seconds(build(), quick, **changes)
        row(name, *(f"{x / learning:.2f}" for x in others))
    planning(quick)
