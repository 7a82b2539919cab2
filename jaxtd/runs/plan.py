"""A sweep's request: which settings, which seeds, how long, and what to keep."""

import dataclasses
import difflib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxtd import checks, core
from jaxtd.models import MDP
from jaxtd.runs import own_code
from jaxtd.runs.settings import (
    DEFAULTS,
    Refused,
    Setting,
    Unsaved,
    checked,
    label,
    own_settings,
    replaced_settings,
    resolve,
)

DIMENSIONS = {"method": "algorithm", "Q": "Q_init"}
RESERVED = {
    "algorithm",
    "config",
    "seed",
    "state",
    "action",
    "episode",
    "step",
    "evaluated",
    "Q_init",
}
SYNONYMS = {"gamma": "discount", "episodes": "n", "learning_rate": "alpha"}
SYNONYMS |= {dimension: name for name, dimension in DIMENSIONS.items()}
MOST_SETTINGS = 10**6


class Axis(NamedTuple):
    """The values of one swept option."""

    values: list[Any]
    labels: list[Any]


class Budget(NamedTuple):
    """How long each run is, and what is stored of it."""

    size: int
    by_steps: bool
    record_every: int
    evaluate_every: int | None
    keep: tuple[str, ...]
    dtype: str
    matrix: bool

    @property
    def unit(self) -> str:
        return "step" if self.by_steps else "episode"

    @property
    def records(self) -> int:
        return -(-self.size // self.record_every)

    @property
    def evaluations(self) -> int:
        return self.size // self.evaluate_every if self.evaluate_every else 0

    @property
    def resumable(self) -> bool:
        return "Q" in self.keep and "Q_N" in self.keep


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Runs are numbered through the axes in order, with the seed varying fastest."""

    model: MDP
    fixed: dict[str, Any]
    axes: dict[str, Axis]  # by option; each value of "config" is a dict of options
    seeds: Sequence[int]
    budget: Budget

    @property
    def dims(self) -> tuple[str, ...]:
        return *(DIMENSIONS.get(name, name) for name in self.axes), "seed"

    @property
    def shape(self) -> tuple[int, ...]:
        return *(len(axis.values) for axis in self.axes.values()), len(self.seeds)

    @property
    def runs(self) -> int:
        return math.prod(self.shape)

    def options(self, place: Sequence[int]) -> dict[str, Any]:
        """The options given for the setting at these positions along the axes."""
        chosen = {
            name: axis.values[i] for (name, axis), i in zip(self.axes.items(), place, strict=True)
        }
        config = chosen.pop("config", {})
        options = self.fixed | chosen | config
        if "epsilon" in config:
            options.pop("temperature", None)
        return options

    def combinations(self) -> Iterator[dict[str, Any]]:
        """Every setting's options, in order."""
        return map(self.options, itertools.product(*map(range, self.shape[:-1])))

    @functools.cached_property
    def settings(self) -> list[Setting]:
        """What each combination stands for."""
        try:
            return [resolve(self.model, options) for options in self.combinations()]
        except Refused as error:
            advice = " To compare such settings, list them in configs={'label': {options}, ...}."
            raise ValueError(str(error) + (advice if self.axes else "")) from None

    @functools.cached_property
    def agents(self) -> list[core.Agent]:
        """Each setting's agent, as the kernel takes it."""
        ready = own_code.recorder(self.model.available, self.budget.dtype)
        return [ready(setting.agent) for setting in self.settings]


def _listed(name: str, value: Any) -> list[Any] | None:
    """The values of a swept option, or None for a single one."""
    if getattr(value, "ndim", None) == 1:
        array = np.asarray(value)
        # A float32 0.3 is meant as 0.3.
        return [float(f"{x:.7g}") for x in array] if array.dtype == np.float32 else array.tolist()
    if name == "Q" and (
        isinstance(value, tuple)
        or (isinstance(value, list) and value and isinstance(value[0], list))
    ):
        return None
    return list(value) if isinstance(value, list | range | tuple) else None


def _axis(name: str, values: list[Any]) -> Axis:
    if not values:
        raise ValueError(f"{name} is an empty list.")
    labels: list[Any] = [label(value) for value in values]
    if all(isinstance(value, bool | int) for value in values):
        labels = values
    elif all(isinstance(value, int | float) for value in values):
        labels = [float(text) for text in map(label, map(float, values))]
    else:
        # Functions and tables may share a name; number those that do.
        unnamed = [
            (callable(x) and "(" not in text) or isinstance(x, np.ndarray)
            for x, text in zip(values, labels, strict=True)
        ]
        labels = [
            f"{text} {i + 1}" if unnamed[i] and labels.count(text) > 1 else text
            for i, text in enumerate(labels)
        ]
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} lists {next(x for x in labels if labels.count(x) > 1)!r} twice.")
    return Axis(values, labels)


def _one_exploration(options: Mapping[str, Any]) -> None:
    if "epsilon" in options and "temperature" in options:
        raise ValueError(
            "Give epsilon (epsilon-greedy) or temperature (softmax), not both. "
            "To compare them, use configs."
        )


def _configs(model: MDP, configs: Any, swept: Mapping[str, Axis]) -> Axis:
    if not isinstance(configs, Mapping) or not all(
        isinstance(x, Mapping) for x in configs.values()
    ):
        raise TypeError("configs must be {'label': {option: value, ...}, ...}.")
    values = []
    for title, options in configs.items():
        _one_exploration(options)
        for name, value in options.items():
            if name in swept:
                raise ValueError(f"{name} is both swept and set in configs[{title!r}].")
            if _listed(name, value) is not None:
                raise ValueError(
                    f"configs[{title!r}] gives a list for {name}. Sweep it outside configs."
                )
        values.append(
            {name: checked(model, name, x) for name, x in options.items() if x is not None}
        )
    return Axis(values, _axis("configs", [str(title) for title in configs]).labels)


def _check_names(fixed: dict[str, Any], axes: dict[str, Axis]) -> None:
    configs = axes["config"].values if "config" in axes else []
    methods = [x.get("method") for x in (fixed, *configs)] + axes.get("method", Axis([], [])).values
    known = set(DEFAULTS).union(*map(own_settings, methods)) - RESERVED
    for name in (*fixed, *(x for x in axes if x != "config"), *itertools.chain(*configs)):
        if name not in known:
            close = difflib.get_close_matches(
                SYNONYMS.get(name, str(name)),
                [*known, "seeds", "n", "steps", "continue_", "record_every"],
                1,
            )
            advice = (
                f"Did you mean {close[0]}?"
                if close and close[0] != name
                else "It does not apply here."
            )
            raise TypeError(f"Unknown option {name!r}. {advice}")


def parse_options(
    model: MDP, options: Mapping[str, Any], configs: Any
) -> tuple[dict[str, Any], dict[str, Axis]]:
    """Split options into the fixed and the swept, checking each value."""
    _one_exploration(options)
    fixed, axes = {}, {}
    for name in sorted(options, key=lambda x: [*DEFAULTS, x].index(x)):
        values = _listed(name, options[name])
        if values is None:
            fixed[name] = checked(model, name, options[name])
        else:
            axes[name] = _axis(name, [checked(model, name, value) for value in values])
    if configs is not None:
        axes = {"config": _configs(model, configs, axes)} | axes
    if math.prod(len(axis.values) for axis in axes.values()) > MOST_SETTINGS:
        raise ValueError(f"The sweep has more than {MOST_SETTINGS:,} combinations of settings.")
    return fixed, axes


def parse_seeds(seeds: Any) -> Sequence[int]:
    """A count, or a list of distinct seeds."""
    listed = (
        None
        if isinstance(seeds, range) and not seeds.start and seeds.step == 1
        else _listed("seeds", seeds)
    )
    if listed is None:
        return range(
            checks.count("seeds", len(seeds) if isinstance(seeds, range) else seeds, high=2**32)
        )
    return _axis("seeds", [checks.count("seed", seed, 0, 2**32 - 1) for seed in listed]).values


def _size(n: Any, steps: Any) -> tuple[int, bool]:
    if (n is None) == (steps is None):
        raise ValueError("Give exactly one budget: n (episodes) or steps.")
    return (checks.count("n", n), False) if steps is None else (checks.count("steps", steps), True)


def _budget(
    n: Any = None,
    steps: Any = None,
    record_every: Any = None,
    evaluate_every: Any = None,
    keep: Any = None,
    dtype: Any = "float32",
    matrix: Any = True,
) -> Budget:
    size, by_steps = _size(n, steps)
    default = max(size // 100, 1) if by_steps else 1
    every = default if record_every is None else checks.count("record_every", record_every)
    variables = ["Q", "Q_N", *(["rewards"] if by_steps else ["returns", "lengths"]), "diverged"]
    if keep is not None:
        extra = ["regret", "value_error"] if evaluate_every else []
        listed = keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        named = [checks.one_of("keep", x, variables + extra) for x in listed]
        variables = [name for name in variables if name in named]
    if evaluate_every is not None:
        evaluate_every = checks.count("evaluate_every", evaluate_every, high=size)
        variables += ["regret", "value_error"]
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    dtype = checks.one_of("dtype", name, ("float32", "float64"))
    return Budget(
        size,
        by_steps,
        every,
        evaluate_every,
        tuple(variables),
        dtype,
        checks.flag("matrix", matrix),
    )


def validate(plan: Plan) -> None:
    """Refuse a plan that cannot be run."""
    configs = plan.axes["config"].values if "config" in plan.axes else []
    listed = [(name, x) for name, axis in plan.axes.items() for x in axis.values]
    for name, value in (
        *plan.fixed.items(),
        *listed,
        *(x for config in configs for x in config.items()),
    ):
        if isinstance(value, Unsaved):
            raise ValueError(
                f"A file cannot hold your own {name} ({value}). Give it again to continue."
            )
        if name == "Q" and np.abs(value).max() > float(np.finfo(plan.budget.dtype).max) / 2:
            raise ValueError(f"Q is too large for {plan.budget.dtype}.")
    _check_names(plan.fixed, plan.axes)
    if not plan.budget.by_steps and any(setting.endless for setting in plan.settings):
        raise ValueError(
            "No episode of this model can end. Give a horizon, or steps in place of n."
        )


def _check_compared_methods(plan: Plan) -> None:
    """Refuse an option that would make a method differ from what its label or config says."""
    for options in plan.combinations():
        method = options.get("method")
        if method is not plan.fixed.get("method") and (names := replaced_settings(method, options)):
            raise ValueError(
                f"{names[0]}= would replace the {names[0]} of {label(method)}. Give only one."
            )


def fresh(model: MDP, options: Mapping[str, Any], configs: Any, seeds: Any, **budget: Any) -> Plan:
    """The plan of a new sweep."""
    fixed, axes = parse_options(model, options, configs)
    plan = Plan(model, fixed, axes, parse_seeds(1 if seeds is None else seeds), _budget(**budget))
    _check_compared_methods(plan)
    return plan


def continued(
    plan: Plan, reached: int, options: Mapping[str, Any], configs: Any, seeds: Any, **budget: Any
) -> Plan:
    """The plan that takes an earlier one's runs further, with any fixed options changed."""
    before = plan.budget
    if not before.resumable:
        raise ValueError("Continuing needs Q and Q_N, which keep= dropped.")
    if "Q" in options:
        raise ValueError(
            "Q cannot be given with continue_=True: learning goes on from the learned values."
        )
    if seeds is not None and list(parse_seeds(seeds)) != list(plan.seeds):
        raise ValueError("The seeds cannot change with continue_=True: each random stream goes on.")

    n, steps = budget.pop("n", None), budget.pop("steps", None)
    size = before.size
    if n is not None or steps is not None:
        more, by_steps = _size(n, steps)
        if by_steps != before.by_steps:
            raise ValueError(
                f"These runs are counted in {before.unit}s. "
                f"Continue with {'steps' if before.by_steps else 'n'}=."
            )
        size = reached + more
    kept = {
        name: getattr(before, name)
        for name in ("record_every", "evaluate_every", "keep", "dtype", "matrix")
    }
    after = _budget(
        **{"steps" if before.by_steps else "n": max(size, before.evaluate_every or 0)},
        **kept | budget,
    )
    for name in ("record_every", "evaluate_every", "keep", "dtype"):
        if getattr(after, name) != kept[name]:
            raise ValueError(f"{name} cannot change with continue_=True; it was {kept[name]}.")

    fixed, axes = parse_options(plan.model, options, configs)
    for name in [*axes, *(x for x in fixed if x in plan.axes)]:
        if name not in axes or name not in plan.axes or axes[name].labels != plan.axes[name].labels:
            raise ValueError(f"The swept values of {name} cannot change with continue_=True.")
    replaced = {"epsilon": "temperature", "temperature": "epsilon"}
    dropped = {replaced[name] for name in fixed if name in replaced}
    fixed = {name: x for name, x in plan.fixed.items() if name not in dropped} | fixed
    return Plan(plan.model, fixed, plan.axes | axes, plan.seeds, after._replace(size=size))
