"""Sarsa(lambda) and Watkins's Q(lambda): Sutton and Barto (2018), sections 12.7 and 12.10.

The rule `Q += delta * z; z *= gamma * lambda` is applied lazily. A state's row holds its values
and traces as of a mark, its last visit. The discounted TD errors since then bring both up to date
when it is next read, so a step costs the same for any model and any lambda.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from chex import Numeric
from jax import Array, lax
from jax.typing import DTypeLike

from jaxtd.core.access import (
    OLD_XLA,
    any_run,
    from_words,
    once,
    pick,
    rounded,
    to_words,
    together,
    unsplit,
)
from jaxtd.core.method import BLOCK, Method, Step, Tick
from jaxtd.core.one_step import QLearning, Sarsa
from jaxtd.core.pytree import static
from jaxtd.core.sums import FIRST_EPOCH, Sums
from jaxtd.core.table import Table

TRACES = ("accumulating", "replacing", "dutch")
VECTOR = 4  # words


class Held(NamedTuple):
    """The current state's traces. They are written on leaving it, with that of the action taken."""

    words: Array  # as they were read
    scale: Array  # what makes them current


class Recent(NamedTuple):
    """What a trace method carries from step to step."""

    value: Array  # of the current state and action, as stored
    trace: Array  # likewise
    errors: Sums
    cursor: Array  # the next state to settle
    behind: Array  # epochs that the cursor has yet to answer for
    old_value: Array | None  # the dutch trace's q_old, or infinity where traces were cleared
    held: Held | None = None  # within a block only


def _pace(states: int) -> int:
    """The epochs for each state settled. More of them need more slots, which small models spare."""
    return min(max(512 // states, 1), 8)


def _slots(states: int) -> int:
    """Enough that the cursor reaches every mark before its epoch's slot is used again."""
    return _pace(states) * (states + 1) + BLOCK + 4


def _padded(table: Table) -> int:
    """The actions, in whole vectors: XLA stores a row of any other width one entry at a time.

    The excess lands on the next column, so Q, z and the mark are always written in that order.
    """
    actions = table.layout["Q"].width
    return actions + -actions % (VECTOR if actions <= VECTOR else 2 * VECTOR)


def _traces(table: Table, state: Array) -> Array:
    """The words of a state's traces. With four actions, its mark comes in the same load."""
    both = table.layout["z"].width == VECTOR and not OLD_XLA  # which moves rows word by word
    return table.get_words(state, "z", 2 * VECTOR if both else _padded(table))


def _unpack(mark: Array, dtype: DTypeLike) -> tuple[Array, Array, Array]:
    # The epoch is at both ends, so that whatever uses it reads the whole row; see `pick`.
    first, high, low, last = mark
    return from_words(high, dtype), from_words(low, dtype), (first & last).astype(jnp.int32)


def _leave(table: Table, memory: Recent, state: Array, action: Numeric, trace: Array) -> None:
    """Write the held traces, with a new one for `action`, and mark the state."""
    assert memory.held is not None
    (words, scale), errors, width = memory.held, memory.errors, table.layout["z"].width
    place = once(jnp.arange(len(words), dtype=jnp.int32))  # or LLVM compares it in 64 bits
    traces = jnp.where(place == action, trace, from_words(words, scale.dtype) * scale)
    row = to_words(traces, words.dtype)
    with_mark = len(row) >= width + VECTOR
    if with_mark:
        row = jnp.where(place >= width, errors.epoch, row)
        for i, part in enumerate((errors.high, errors.low), width + 1):
            row = jnp.where(place == i, to_words(part, row.dtype), row)
    if len(row) > width + VECTOR:
        # These are the next state's counts, which cannot have changed since they were read.
        row = jnp.where(place >= width + VECTOR, words, row)
    with table.whenever(True):
        table.set_words(state, "z", row)
        if not with_mark:
            table.pack(state, "mark", errors.epoch, errors.high, errors.low, errors.epoch)


class Traces(Method):
    """An eligibility trace, which carries its own step size, under a 1-step target.

    Column `z` holds each trace over the weight at its state's mark.
    """

    lambda_: Numeric
    trace: str = static(default="accumulating")
    forgets: ClassVar[bool] = True

    def keeps_traces(self, step: Step) -> Array:
        """Whether the traces survive this step's update."""
        return ~step.over

    def columns(self, initial: Array) -> dict[str, Array]:
        mark = jnp.array([FIRST_EPOCH, 0, 0, FIRST_EPOCH], int)
        return {"z": jnp.zeros_like(initial), "mark": jnp.tile(mark, (len(initial), 1))}

    def window(self, longest: float) -> int:
        if self.trace not in TRACES:
            raise ValueError(f"trace must be one of {TRACES}, not {self.trace!r}.")
        return 1

    def notes(self, window: int, states: int) -> int:
        return Sums.notes(_slots(states))

    def remember(self, window: int, value: Array) -> Recent:
        dtype, none = value.dtype, jnp.int32(0)
        old_value = jnp.full((), jnp.inf, dtype) if self.trace == "dutch" else None
        return Recent(value, jnp.zeros_like(value), Sums.empty(dtype), none, none, old_value)

    def begin(self, table: Table, memory: Recent, state: Array) -> Recent:
        return memory._replace(held=Held(_traces(table, state), jnp.ones_like(memory.value)))

    def prepare(
        self, table: Table, memory: Recent, state: Array, action: Array
    ) -> tuple[Array, ...]:
        # The state's values were brought up to date on arrival, a tick ago.
        weight = memory.errors.weight
        trace = rounded(memory.trace * weight)
        alpha, count = table.count(state, action)
        if self.trace == "accumulating":
            trace = jnp.minimum(trace + alpha, 1)
        elif self.trace == "replacing":
            trace = alpha
        else:
            trace += rounded(alpha * (1 - trace))
        _leave(table, memory, state, *once((jnp.where(table.enabled, action, -1), trace / weight)))
        return trace, alpha, count

    def look(self, table: Table, memory: Recent, state: Array) -> tuple[Array, tuple[Array, Held]]:
        dtype, width, words = memory.value.dtype, _padded(table), _traces(table, state)
        if len(words) > width:
            mark = together(*_unpack(words[width:], dtype))
        else:
            mark = _unpack(table.get(state, column="mark"), dtype)
        earned, scale = memory.errors.since(table, *mark)

        def current(stored: Array) -> Array:
            values = from_words(stored, dtype) + rounded(from_words(words[:width], dtype) * earned)
            return jnp.where(np.arange(width) < table.layout["Q"].width, values, -jnp.inf)

        values = once(table.get_words(state, "Q", width, then=current))
        return values, (values, Held(words, scale))

    def advance(self, table: Table, memory: Recent, step: Step, tick: Tick) -> Recent:
        value, (trace, alpha, count) = memory.value, tick.prepared
        old_value, target = memory.old_value, unsplit(self.target(step))
        base = value if old_value is None else jnp.where(old_value == jnp.inf, value, old_value)
        delta = once(jnp.where(tick.taken, target - base, 0))
        kept = once(self.keeps_traces(step))
        decay = jnp.where(tick.taken, jnp.where(kept, step.discount * self.lambda_, 0), 1)
        errors, faded = memory.errors.push(table, _slots(table.layout.states), delta, decay)

        values, (words, scale) = tick.seen
        traces = from_words(words[: len(values)], value.dtype)
        gain = once(scale * (memory.errors.weight * delta))
        scale = once(scale * jnp.where(faded, errors.last_weight, 1))
        with table.whenever(tick.live):
            table.set_words(step.next_state, "Q", values + rounded(traces * gain))
        next_trace = from_words(pick(words, step.next_action), value.dtype)
        next_value = step.next_value + rounded(next_trace * gain)

        shift = rounded(alpha * (value - base))
        if old_value is not None:
            table.set(step.state, step.action, table.get(step.state, step.action) - shift)
            next_value -= jnp.where(tick.taken & step.repeats, shift, 0)
            old_value = jnp.where(tick.taken, jnp.where(kept, step.next_value, jnp.inf), old_value)
        table.note(
            step.state, step.action, value, value - shift + delta * trace, count, target, alpha, 1
        )
        value, trace = (
            jnp.where(tick.live, next_value, value),
            jnp.where(tick.live, next_trace * scale, memory.trace),
        )
        behind = memory.behind + faded.astype(jnp.int32)
        return Recent(value, trace, errors, memory.cursor, behind, old_value, Held(words, scale))

    def end(self, table: Table, memory: Recent, state: Array) -> Recent:
        _leave(table, memory, state, -1, memory.trace)
        return self._settle(table, memory._replace(held=None))

    def _settle(self, table: Table, memory: Recent) -> Recent:
        """Fold old epochs' totals into the marks that point at them, a few states at a time.

        What is later read is the same to the bit, so when this happens affects no result.
        """
        errors, states = memory.errors, table.layout.states

        def settle(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            words, state, behind = carry
            inner = table.over(words)
            high, low, epoch = _unpack(inner.get(state, column="mark"), errors.high.dtype)
            total_high, total_low = errors.total(inner, epoch)
            with inner.whenever((epoch != errors.epoch) & (epoch != errors.last_epoch)):
                inner.pack(state, "mark", 0, high - total_high, low - total_low, 0)
            following = jnp.where(state + 1 == states, 0, state + 1)
            return inner.words, following, jnp.maximum(behind - _pace(states), 0)

        table.words, cursor, behind = lax.while_loop(
            lambda carry: any_run(carry[2] >= _pace(states)),
            settle,
            (table.words, memory.cursor, memory.behind),
        )
        return memory._replace(cursor=cursor, behind=behind)


class SarsaLambda(Traces, Sarsa):
    """Traces under Sarsa's target."""


class QLambda(Traces, QLearning):
    """Traces under Q-learning's target, cut when A' is not a best action."""

    def keeps_traces(self, step: Step) -> Array:
        return ~step.over & (step.next_value == step.best_value)
