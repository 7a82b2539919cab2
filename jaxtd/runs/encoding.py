"""Models and plans as JSON and plain arrays, for files and for telling sweeps apart."""

import hashlib
import json
import math
from collections import Counter
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxtd
from jaxtd import core, recording
from jaxtd.core import schedules
from jaxtd.models import MDP
from jaxtd.models.labels import as_labels
from jaxtd.models.outcomes import Listed, Outcomes
from jaxtd.models.source import Grid, Source
from jaxtd.runs.plan import Axis, Budget, Plan
from jaxtd.runs.settings import Unsaved, label
from jaxtd.runs.store import Arrays

SCHEDULES = {
    kind.__name__: kind
    for kind in (schedules.Exp, schedules.Exp2, schedules.Log, schedules.Harmonic, schedules.Linear)
}
METHODS = {
    kind.__name__: kind
    for kind in (
        core.Sarsa,
        core.QLearning,
        core.ExpectedSarsa,
        core.DoubleQ,
        core.NStepSarsa,
        core.SarsaLambda,
        core.QLambda,
    )
}
KINDS: dict[str, Any] = SCHEDULES | METHODS


def versions() -> dict[str, str]:
    """The libraries whose versions fix a run's numbers."""
    return {"jaxtd": jaxtd.__version__, "jax": jax.__version__, "jaxlib": jax.lib.__version__}


def encode(value: Any) -> Any:
    """A value as JSON. What JSON lacks becomes an object with one key that names its type."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(x) for x in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": {name: encode(x) for name, x in value.items()}}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, np.ndarray | jax.Array):
        return {"array": encode(value.tolist())}
    if type(value) in KINDS.values():
        return {type(value).__name__: encode(vars(value))}
    return {"unsaved": label(value)}


def decode(value: Any) -> Any:
    """Undo `encode`."""
    if isinstance(value, list):
        return [decode(x) for x in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "dict":
        return {name: decode(x) for name, x in content.items()}
    if kind in KINDS:
        return KINDS[kind](**decode(content))
    builders: dict[str, Any] = {
        "float": float,
        "tuple": tuple,
        "array": np.array,
        "unsaved": Unsaved,
    }
    return range(*content) if kind == "range" else builders[kind](decode(content))


def encode_plan(plan: Plan) -> dict[str, Any]:
    """Everything but the model."""
    axes = {name: axis._asdict() for name, axis in plan.axes.items()}
    return {"fixed": plan.fixed, "axes": axes, "seeds": plan.seeds, "budget": plan.budget._asdict()}


def decode_plan(model: MDP, saved: dict[str, Any]) -> Plan:
    """Undo `encode_plan`."""
    axes = {name: Axis(**axis) for name, axis in saved["axes"].items()}
    return Plan(model, saved["fixed"], axes, saved["seeds"], Budget(**saved["budget"]))


def _labels(index: pd.Index) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(plain, item))
        return (
            item if item is None or isinstance(item, str | int | float | np.generic) else str(item)
        )

    return (
        range(len(index)) if index.equals(pd.RangeIndex(len(index))) else [plain(x) for x in index]
    )


def encode_model(model: MDP) -> tuple[dict[str, Any], Arrays]:
    """A model's description and its arrays."""
    arrays = {name: x for name, x in model.outcomes._asdict().items() if x is not None}
    arrays |= {"start": model.start, "terminal": model.terminal}
    described = {"name": model.name, "discount": model.discount, "horizon": model.horizon}
    if model.grid is not None:
        arrays |= {"cells": model.grid.cells, "moves": model.grid.moves}
        described["marks"] = ["".join(row) for row in model.grid.marks]
    return described | {"states": _labels(model.states), "actions": _labels(model.actions)}, arrays


def _distinct(labels: Any) -> Any:
    """Number the labels that were saved as the same text."""
    if isinstance(labels, range):
        return labels
    counts = Counter(labels)
    return [f"{x} #{i}" if counts[x] > 1 else x for i, x in enumerate(labels)]


def decode_model(saved: dict[str, Any], arrays: Arrays) -> MDP:
    """Undo `encode_model`, through the usual validation."""
    outcomes = Outcomes(*(arrays.get(name) for name in Outcomes._fields))  # type: ignore[arg-type]
    states, actions = (as_labels(_distinct(saved[f"{x}s"]), x) for x in ("state", "action"))
    source = Source(states, actions, Listed(outcomes.pair, *outcomes[1:]), arrays["terminal"])
    grid = None
    if "marks" in saved:
        grid = Grid(
            arrays["cells"], np.array([list(row) for row in saved["marks"]]), arrays["moves"]
        )
    options = {name: saved[name] for name in ("name", "discount", "horizon")}
    return MDP(source, start=arrays["start"], grid=grid, **options)


def digest(text: str, *groups: Arrays) -> str:
    """A hash of some text and named arrays."""
    found = hashlib.sha256(text.encode())
    for arrays in groups:
        for name in sorted(arrays):
            found.update(name.encode())
            found.update(np.ascontiguousarray(arrays[name]).data)
    return found.hexdigest()


def fingerprint(plan: Plan, earlier: Arrays | None) -> str:
    """The same for two calls only if they would give the same results."""
    model = plan.model
    programs, seen = [], set()
    with jax.enable_x64(plan.budget.dtype == "float64"):
        task = model.task(horizon=1, dtype=plan.budget.dtype, matrix=plan.budget.matrix)
        # A user's function is known by what it computes, not by its name.
        for agent in plan.agents:
            if (structure := jax.tree.structure(agent)) not in seen:
                seen.add(structure)
                programs.append(recording.digest(jax.make_jaxpr(_one_episode)(task, agent)).text)
    arrays = {str(i): np.asarray(x) for i, x in enumerate(jax.tree.leaves(task))}
    numbers = (
        jax.tree.leaves(plan.agents),
        [[x.discount, x.horizon, x.endless] for x in plan.settings],
    )
    labels = _labels(model.states), _labels(model.actions)
    text = json.dumps(encode([encode_plan(plan), numbers, labels, programs]))
    return digest(text, arrays, earlier or {})


def _one_episode(task: core.Task, agent: core.Agent) -> Any:
    return core.run_episodes(task, agent, jax.random.key(0), 1)[0]
