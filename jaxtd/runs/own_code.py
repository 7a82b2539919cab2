"""Agents whose programs are known by what a user's schedules and methods compute now."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from chex import Numeric
from jax import Array

from jaxtd import checks, core
from jaxtd.core.layout import arrange
from jaxtd.core.pytree import static
from jaxtd.core.schedules import Schedule
from jaxtd.recording import Recording
from jaxtd.runs.listening import Listening

RATES = ("alpha", "epsilon", "temperature")


class Recorded(Schedule):
    """A user's schedule. Its numbers are leaves, so that others of its form share a program."""

    numbers: tuple[Numeric, ...]
    recording: Recording = static()

    def __call__(self, t: Numeric) -> Array:
        return self.recording(t, *self.numbers, tuned=True)[0]

    def as_written(self, t: Numeric) -> Array:
        """Its value to the last digit, by which it may just reach a limit."""
        return self.recording(t, *self.numbers)[0]


class Marked(core.Agent):
    """An agent with a user's method, which is compiled again if `code` differs."""

    code: Any = static(default=None)
    masked: bool = static(default=True)


def record(schedule: Schedule, dtype: str) -> Recorded:
    """A user's schedule as it stands."""
    t = jax.ShapeDtypeStruct((), np.dtype(dtype))
    recording = Recording(schedule, t, x64=dtype == "float64", lift=True)
    return Recorded(recording.numbers, recording)


def defines(method: core.Method, hook: str) -> bool:
    """Whether a method has a hook of its own in place of the base class's."""
    return getattr(type(method), hook) is not getattr(core.Method, hook)


def _hooks(method: core.Method, initial: Array, step: core.Step) -> list[Any]:
    """What the documented hooks give and do, where a method defines them."""
    columns = method.columns(initial)
    found: list[Any] = [columns, defines(method, "target") and method.target(step)]
    if defines(method, "update") or defines(method, "read"):
        table = Listening(arrange(jnp.zeros(initial.shape, int), initial, columns)[1])
        if defines(method, "update"):
            method.update(table, step)
        found += [method.read(table, step.state), table.words]
    return found


def _code(method: core.Method, shape: tuple[int, ...], dtype: str) -> Any:
    """What a user's method computes, whatever its settings."""
    types = {"ended": "bool", "over": "bool", "random": "uint32"}
    types |= dict.fromkeys(("state", "action", "next_state", "next_action"), "int32")
    fields: dict[str, Any] = {x: np.zeros((), types.get(x, dtype)) for x in core.Step._fields}
    fields["next_values"] = np.zeros(shape[1], dtype)
    method = jax.tree.map(lambda x: typed([x], dtype)[0], method)
    initial = jax.ShapeDtypeStruct(shape, np.dtype(dtype))
    return Recording(_hooks, method, initial, core.Step(**fields), x64=dtype == "float64").digest


def typed(values: Any, dtype: str) -> np.ndarray:
    """A setting's values, in the type that the kernel gets them in."""
    array = np.array(values)
    return array.astype({"f": dtype, "i": "int32"}.get(array.dtype.kind, array.dtype))


def _check_fit(name: str, value: Any, dtype: str) -> None:
    for leaf in jax.tree.leaves(value):
        if (given := np.asarray(leaf)).dtype.kind not in "biuf":
            raise TypeError(f"{name} must be a number or an array of them, not {value!r}.")
        with np.errstate(over="ignore"):
            kept = typed(given, dtype)
        if not np.allclose(kept, given, equal_nan=True):
            raise ValueError(f"{name} is too large for {kept.dtype}.")


def _with_numbers(method: core.Method, dtype: str) -> core.Method:
    """The method, once each of its settings is known to reach the kernel whole."""
    floats = {}
    for field in dataclasses.fields(method):  # type: ignore[arg-type]
        value, name = getattr(method, field.name), f"{type(method).__name__}'s {field.name}"
        if field.type in (float, "float") and type(value) is int:
            value = floats[field.name] = checks.number(name, value)
        if not field.metadata.get("static"):
            _check_fit(name, value, dtype)
    return method.replace(**floats)


def recorder(available: np.ndarray, dtype: str) -> Callable[[core.Agent], core.Agent]:
    """Readies the agents of one sweep, on a model with this mask. Each function is traced once."""
    schedules: dict[int, Recorded] = {}
    codes: dict[Any, Any] = {}
    masked = not available.all()

    def ready(agent: core.Agent) -> core.Agent:
        for name in RATES:
            if (schedule := getattr(agent, name)) is not None and not schedule.built_in:
                if id(schedule) not in schedules:
                    schedules[id(schedule)] = record(schedule, dtype)
                agent = agent.replace(**{name: schedules[id(schedule)]})
        if agent.method.built_in:
            return agent
        method = _with_numbers(agent.method, dtype)
        if (kind := jax.tree.structure(method)) not in codes:
            codes[kind] = _code(method, available.shape, dtype)
        return Marked(
            **vars(agent) | {"method": method},
            code=codes[kind],
            masked=masked and defines(method, "read"),
        )

    return ready
