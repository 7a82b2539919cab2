"""One combination of options: its defaults, its checks, and the agent that it stands for."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxtd import checks, core
from jaxtd.core import schedules
from jaxtd.core.schedules import Schedule, as_schedule, schedule_exp
from jaxtd.core.traces import TRACES, Traces
from jaxtd.models import MDP
from jaxtd.models.labels import as_table, describe_entry
from jaxtd.recording import standard_types
from jaxtd.runs import own_code

DEFAULTS: dict[str, Any] = {
    "method": "sarsa",
    "alpha": schedule_exp(0.2, 0.01, end=0.05),
    "epsilon": schedule_exp(1.0, 0.1, end=0.1),
    "temperature": None,
    "discount": None,
    "horizon": None,
    "lambda_": 0,
    "trace": "accumulating",
    "n_step": 1,
    "on_policy": True,
    "Q": 0,
}
METHODS: dict[str, type[core.Method]] = {
    "sarsa": core.Sarsa,
    "q_learning": core.QLearning,
    "q": core.QLearning,
    "expected_sarsa": core.ExpectedSarsa,
    "double_q": core.DoubleQ,
}
FAMILY = ("n_step", "lambda_", "on_policy", "trace")
# Counts at which a schedule is tried before any work.
PROBES = np.concatenate([np.arange(1, 1025), np.geomspace(1025, 1e9, 256).round()]).astype(
    np.float32
)


class Refused(ValueError):
    """Options that are each valid but do not go together."""


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands for a user's function or method in a result that was loaded from a file."""

    name: str

    def __str__(self) -> str:
        return self.name


class Setting(NamedTuple):
    """Checked options, as the kernel needs them."""

    agent: core.Agent
    discount: float
    horizon: int
    endless: bool
    implied_cut: bool
    initial: Any  # a number, a (low, high) range or a table


@functools.lru_cache(maxsize=256)
def _probe(schedule: Schedule) -> np.ndarray:
    with np.errstate(all="ignore"):
        schedule = jax.tree.map(np.float32, schedule)
        if isinstance(schedule, schedules.Formula):
            return schedule.at(PROBES, np)
    with standard_types(x64=False):
        return np.asarray(_try_schedule(schedule))


@jax.jit
def _try_schedule(schedule: own_code.Recorded) -> jax.Array:
    return jax.vmap(schedule.as_written)(jnp.asarray(PROBES))


def _rate(name: str, value: Any) -> Any:
    """A number or a schedule, in [0, 1], or any positive one for a temperature."""
    high = math.inf if name == "temperature" else 1
    if isinstance(value, Unsaved):
        return value
    if not callable(value):
        return checks.number(name, value, 0, high)
    if isinstance(value, type):
        raise TypeError(
            f"{name} must be a number or a schedule; call {value.__name__} with its numbers."
        )
    schedule = as_schedule(value)
    if not isinstance(schedule, schedules.Function):
        schedule = jax.tree.map(
            lambda x: checks.number(f"Each number in {name}'s schedule", x),
            schedule,
            is_leaf=lambda x: isinstance(x, list | tuple) and value.built_in,
        )
    try:
        values = _probe(schedule if schedule.built_in else own_code.record(schedule, "float32"))
    except TypeError as error:
        reason = str(error).split("\n")[0]
        raise TypeError(
            f"{name} must be a jittable function of t, written with jax.numpy. {reason}"
        ) from error
    if values.shape != PROBES.shape:
        raise TypeError(f"{name} must give one number for each t.")
    wrong = ~((values >= 0) & (values <= high) & np.isfinite(values))
    if wrong.any():
        t, found = PROBES[wrong][0], values[wrong][0]
        raise ValueError(
            f"{name} must stay in [0, {high}], but {schedule} gives {found:g} at t={t:.0f}."
        )
    return schedule


def _method(model: MDP, value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, core.Method):
        try:
            value = value()
        except TypeError as error:
            advice = "Give each of its settings a default, or pass an instance."
            raise TypeError(f"method: {error}. {advice}") from None
    if isinstance(value, core.NStepSarsa | Traces):
        for name in filter(vars(value).__contains__, FAMILY):
            checked(model, name, getattr(value, name))
    hooks = "target", "update", "advance"
    if isinstance(value, core.Method) and not any(own_code.defines(value, x) for x in hooks):
        raise TypeError(f"method: {type(value).__name__} must define `target` or `update`.")
    if isinstance(value, core.Method | Unsaved):
        return value
    if not isinstance(value, str):
        raise TypeError(f"method must be a name or a jaxtd.core.Method, not {value!r}.")
    return checks.one_of("method", value, METHODS)


def _initial(model: MDP, value: Any) -> Any:
    if isinstance(value, tuple):
        if len(value) != 2:
            raise ValueError(f"Q as a tuple is (low, high), not {value!r}. Use a list to sweep it.")
        low = checks.number("Q's low", value[0])
        return low, checks.number("Q's high", value[1], low)
    if not isinstance(value, pd.DataFrame) and np.ndim(value) == 0:
        return checks.number("Q", value)
    table = as_table(model.states, model.actions, value, "Q")
    used = model.available & ~model.terminal[:, None]
    if (wrong := used & ~np.isfinite(table)).any():
        raise ValueError(
            f"Q: {describe_entry(model.states, model.actions, wrong)} is {table[wrong][0]}."
        )
    return np.where(used, table, 0)


def checked(model: MDP, name: str, value: Any) -> Any:
    """One option's value, validated and in its plain form."""
    match name:
        case "method":
            return _method(model, value)
        case "alpha" | "epsilon" | "temperature":
            return _rate(name, value)
        case "discount":
            return checks.discount(value)
        case "horizon" | "n_step":
            return checks.count_or_infinity(name, value)
        case "lambda_":
            return checks.number(name, value, 0, 1)
        case "trace":
            return checks.one_of(name, value, TRACES)
        case "on_policy":
            return checks.flag(name, value)
        case "Q":
            return _initial(model, value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def own_settings(method: Any) -> set[str]:
    """The names of the settings of a user's method."""
    return (
        {x.name for x in dataclasses.fields(method)} if isinstance(method, core.Method) else set()
    )  # type: ignore[arg-type]


def replaced_settings(method: Any, given: Mapping[str, Any]) -> list[str]:
    """The settings that a method was given a value for, and that options would change."""
    return [
        name
        for name in sorted(own_settings(method) & given.keys())
        if label(getattr(method, name))
        not in (label(getattr(type(method), name, None)), label(given[name]))
    ]


def _built_in(name: str, n_step: float, lambda_: float, on_policy: bool, trace: str) -> core.Method:
    kind = METHODS[name]
    if n_step > 1 and lambda_ > 0:
        raise Refused("n_step > 1 and lambda_ > 0 are two ways to look ahead. Use one of them.")
    if n_step > 1 and kind is not core.Sarsa:
        raise Refused(f"n_step > 1 works with method='sarsa', not {name!r}.")
    if lambda_ > 0 and kind not in (core.Sarsa, core.QLearning):
        raise Refused(f"lambda_ > 0 works with method='sarsa' or 'q_learning', not {name!r}.")
    if not on_policy and (kind is core.ExpectedSarsa or (kind is core.Sarsa and lambda_ > 0)):
        raise Refused(
            "on_policy=False works with 1-step and n-step Sarsa. For off-policy learning with "
            "traces or expectations, use method='q_learning'."
        )
    if lambda_ > 0:
        return (core.SarsaLambda if kind is core.Sarsa else core.QLambda)(lambda_, trace)
    if kind is core.Sarsa and (n_step > 1 or not on_policy):
        return core.NStepSarsa(float(n_step), on_policy)
    return kind()


def resolve(model: MDP, given: Mapping[str, Any]) -> Setting:
    """The agent and episode limits that checked options stand for."""
    options = DEFAULTS | dict(given)
    method = options["method"]
    if isinstance(method, str):
        method = _built_in(method, *(options[name] for name in FAMILY))
    elif isinstance(method, core.Method):
        own = own_settings(method)
        for name in ("n_step", "lambda_", "on_policy"):
            if name not in own and options[name] != DEFAULTS[name]:
                raise Refused(f"{type(method).__name__} has no setting {name}.")
        for name in replaced_settings(method, given):
            if name in DEFAULTS and name not in FAMILY:
                raise ValueError(
                    f"{name}= would also replace {type(method).__name__}'s own {name}, "
                    f"{label(getattr(method, name))}. Give that setting another name."
                )
        method = method.replace(**{name: given[name] for name in own if name in given})

    def rate(name: str) -> Any:
        return options[name] if isinstance(options[name], Unsaved) else as_schedule(options[name])

    explore = "epsilon" if options["temperature"] is None else "temperature"
    agent = core.Agent(method, rate("alpha"), **{explore: rate(explore)})
    limits = model.limits(options["horizon"] or model.horizon)
    return Setting(agent, options["discount"] or model.discount, *limits, options["Q"])


def label(value: Any) -> str:
    """An option's value as text."""
    if isinstance(value, core.Method):
        return repr(value).split("<locals>.")[-1].removesuffix("()")
    if isinstance(value, np.ndarray):
        return "table"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
