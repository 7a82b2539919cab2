"""Schedules: jittable functions of a count `t` that starts at 1."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

import jax.numpy as jnp
from chex import Numeric
from jax import Array

from jaxtd.core.access import rounded, unless_all
from jaxtd.core.exponential import exponential
from jaxtd.core.pytree import Node, static

MARGIN = 1e-3  # in an exponent; far more than its rounding error
AT_ONCE = 1e4  # a decay that reaches 0 in one step, and unlike infinity leaves the first value


class Schedule(Node):
    """A function of `t` whose numbers are leaves, so that sweeping them compiles once."""

    def __call__(self, t: Numeric) -> Array:
        raise NotImplementedError

    def for_block(self, runs: float) -> "Schedule":
        """The same values, made cheaper by work done once for many ticks; see `Floored`."""
        return self

    def __str__(self) -> str:
        numbers = ", ".join(f"{value:.12g}" for value in vars(self).values())
        return f"{type(self).__name__.lower()}({numbers})"


class Formula(Schedule):
    """A built-in schedule. NumPy can compute it too, so checking one compiles nothing."""

    def at(self, t: Numeric, xp: ModuleType) -> Any:
        raise NotImplementedError

    def __call__(self, t: Numeric) -> Array:
        return self.at(t, jnp)


class Constant(Formula):
    """The same value at every `t`."""

    value: Numeric

    def at(self, t: Numeric, xp: ModuleType) -> Any:
        return xp.full(xp.shape(t), self.value)


class Exp(Formula):
    """`max(start * exp(-decay * (t - 1)), end)`"""

    start: Numeric
    decay: Numeric
    end: Numeric = 0

    def at(self, t: Numeric, xp: ModuleType) -> Any:
        rate, elapsed = -self.decay, t - 1
        value = self.start * (exponential(rate, elapsed) if xp is jnp else xp.exp(rate * elapsed))
        return xp.where(value < self.end, self.end, value)  # faster than `maximum`

    def for_block(self, runs: float) -> Schedule:
        if not self.built_in:
            return self
        wait = (jnp.log(jnp.divide(self.start, self.end)) + MARGIN) / self.decay
        return Floored(self, jnp.where((self.decay > 0) & (self.end > 0), wait, jnp.inf), runs)


class Floored(Schedule):
    """An `Exp` that is not computed once all runs, of at most `runs`, have reached its floor."""

    formula: Exp
    wait: Array  # it is at its floor where `t - 1` exceeds this
    runs: float = static()

    def __call__(self, t: Numeric) -> Array:
        t = jnp.asarray(t)
        return unless_all(
            t - 1 > self.wait,
            jnp.asarray(self.formula.end, t.dtype),
            lambda: self.formula(t).astype(t.dtype),
            self.runs,
        )


class Exp2(Formula):
    """`max(start * basis ** (t - 1), end)`"""

    start: Numeric
    basis: Numeric
    end: Numeric = 0

    def _as_exp(self, xp: ModuleType) -> Exp:
        # A power is a scalar library call on the CPU; exp is vectorised.
        return Exp(self.start, xp.minimum(-xp.log(self.basis), AT_ONCE), self.end)

    def at(self, t: Numeric, xp: ModuleType) -> Any:
        return self._as_exp(xp).at(t, xp)

    def for_block(self, runs: float) -> Schedule:
        return self._as_exp(jnp).for_block(runs) if self.built_in else self


class Log(Formula):
    """`min(start / log(1 + t), start)`"""

    start: Numeric

    def at(self, t: Numeric, xp: ModuleType) -> Any:
        return xp.minimum(self.start / xp.log(1 + t), self.start)


class Harmonic(Formula):
    """`min(start / t, 1)`"""

    start: Numeric

    def at(self, t: Numeric, xp: ModuleType) -> Any:
        return xp.minimum(self.start / t, 1)


class Linear(Formula):
    """`start - t * (start - end) / n` up to `t = n`, then `end`."""

    start: Numeric
    end: Numeric
    n: Numeric

    def at(self, t: Numeric, xp: ModuleType) -> Any:
        left = xp.maximum(xp.divide(self.n - t, self.n), 0)
        return self.end + rounded((self.start - self.end) * left, xp)


class Function(Schedule):
    """A user's function. With `from_zero` it takes an integer count from 0, as in optax."""

    function: Callable[[Any], Any] = static()
    from_zero: bool = static(default=False)
    built_in: ClassVar[bool] = False

    def __call__(self, t: Numeric) -> Array:
        if self.from_zero:
            # The largest float32 that fits optax's int32 count.
            t = jnp.minimum(t - 1, 2**31 - 128).astype(jnp.int32)
        return jnp.asarray(self.function(t))

    def __str__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def as_schedule(value: Any) -> Schedule:
    """Wrap a number or a plain function of `t`."""
    if isinstance(value, Schedule):
        return value
    return Function(value) if callable(value) else Constant(value)


def schedule_optax(schedule: Callable[[Any], Any]) -> Schedule:
    """Use an optax schedule, with its count from 0 mapped to `t` from 1."""
    if not callable(schedule):
        raise TypeError(f"schedule_optax takes an optax schedule, not {schedule!r}.")
    return Function(schedule, from_zero=True)


schedule_exp = Exp
schedule_exp2 = Exp2
schedule_log = Log
schedule_harmonic = Harmonic
schedule_linear = Linear
