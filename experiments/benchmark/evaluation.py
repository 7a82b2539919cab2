"""What exact evaluation costs, beside the learning that it judges."""

import functools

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


def measure(quick):
    endless = {"horizon": None, "n": None, "steps": 20_000}
    cases = [(name, build, {}) for name, build in ratios.MODELS.items()]
    cases += [
        ("cliff, horizon 1,000", td.models.cliff_walking, {"horizon": 1000}),
        ("Garnet 50, never reset", lambda: td.models.garnet(50, 4, 3), endless),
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
