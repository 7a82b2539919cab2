"""The accessors through which methods read and write a run's columns."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from chex import Numeric
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from jaxtd.core.access import (
    Then,
    after,
    any_run,
    by_device,
    fence,
    from_words,
    gather,
    join,
    once,
    scatter,
    to_words,
    unsplit,
)
from jaxtd.core.layout import Column, Layout
from jaxtd.core.rows import subtotals, total
from jaxtd.core.schedules import Constant, Schedule


class Update(NamedTuple):
    """What one update did, for `verbose=2` and for tests."""

    made: Array
    state: Array
    action: Array
    old: Array
    new: Array
    visits: Array  # alpha's t
    target: Array
    alpha: Array
    rho: Array


class Table:
    """Read and write one run's columns during one step.

    Like a `jax.Ref`, it is changed in place while the step is traced, and the step stays pure.
    Writes have no effect between episodes and once the run has spent its budget.
    """

    def __init__(self, words: Array, base: Numeric, layout: Layout, alpha: Schedule) -> None:
        self.words, self.base, self.layout, self.alpha = words, base, layout, alpha
        self.enabled: Numeric = True
        self.masked = True  # whether any action may be unavailable
        self.reads_first = False  # if so, an accelerator's reads need no `fence`
        index, value = jnp.int32(0), jnp.zeros((), layout["Q"].dtype)
        count = jnp.zeros((), words.dtype)
        self.report = Update(jnp.asarray(False), index, index, value, value, count, *[value] * 3)
        self._latest: Array | None = None
        self._held: list[tuple[Array, Array]] | None = None
        self._trace = get_opaque_trace_state()

    def wait_for(self, value: Array) -> None:
        """Put the next access after that which gave `value`; see `access.after`."""
        self._latest = value

    def over(self, words: Array) -> "Table":
        """This run's table in another copy of the buffer, such as a loop's carry."""
        return Table(words, self.base, self.layout, self.alpha)

    @contextlib.contextmanager
    def whenever(self, condition: Numeric) -> Iterator[None]:
        """Make the writes inside the block depend on this condition alone, step or no step."""
        outer, self.enabled = self.enabled, condition
        yield
        self.enabled = outer

    def only_if(self, condition: Numeric) -> contextlib.AbstractContextManager[None]:
        """Make the writes inside the block conditional."""
        return self.whenever(self.enabled & condition)

    def repeat(self, times: Numeric, body: Callable[[Array, Any], Any], carry: Any = None) -> Any:
        """`lax.fori_loop(0, times, body, carry)`, in which the table can be used.

        `times` may differ between runs. Where writes have no effect, it counts as 0.
        """
        if jnp.ndim(times) or jnp.issubdtype(jnp.result_type(times), jnp.inexact):
            raise TypeError(f"repeat takes one integer as its times, not {jax.typeof(times)}.")
        first = self._in_turn(0), self.words, self.report, carry
        outer, turns = self._trace, once(jnp.where(self.enabled, times, 0))

        def turn(state: Any) -> Any:
            i, self.words, self.report, before = state
            self._latest, self._trace = None, get_opaque_trace_state()
            with self.whenever(i < turns):
                found = body(i, before)
            found = None if before is None else found
            kept = jax.tree.map(partial(jnp.where, i < turns), found, before)
            return i + 1, self.words, self.report, kept

        _, self.words, self.report, carry = lax.while_loop(
            lambda x: any_run(x[0] < turns), turn, first
        )
        self._latest, self._trace = None, outer
        return carry

    def either(self, condition: Array, first: str, second: str) -> Column:
        """The first of two like columns where the condition holds, and otherwise the second."""
        one, other = self.layout[first], self.layout[second]
        return one._replace(offset=once(jnp.where(condition, one.offset, other.offset)))

    def get(
        self, state: Numeric, action: Numeric | None = None, column: str | Column = "Q"
    ) -> Array:
        """One entry of a column, or the state's whole row of it if no action is given."""
        place = self.layout.entry(state, action, column)
        offset, width = (
            (place.offset, place.width) if action is None else (place.offset + action, 1)
        )
        values = from_words(self._load(state * self.layout.width + offset, width), place.dtype)
        return values if action is None and place.shape else values[0]

    def available_only(self, state: Numeric, values: Numeric) -> Array:
        """A row of values, with minus infinity where column Q marks an action as unavailable."""
        return jnp.where(self.get(state) == -jnp.inf, -jnp.inf, values)

    def get_words(self, state: Numeric, column: str, width: int, then: Then = None) -> Array:
        """The raw words from the start of a state's column, running on into those after it."""
        return self._load(state * self.layout.width + self.layout[column].offset, width, then)

    def set_words(self, state: Numeric, column: str, values: Array) -> None:
        """Write values, bit for bit, as `get_words` reads them."""
        words = to_words(values, self.words.dtype)
        self._store(self._target(state, self.layout[column].offset), words)

    def pack(self, state: Numeric, column: str, *values: Numeric) -> None:
        """Write scalars, bit for bit, along a state's row of an integer column."""
        self.set_words(state, column, self._joined(values))

    def recall(self, index: Numeric, dtype: Any, width: int) -> Array:
        """Read from the notes."""
        return from_words(self._load(self.layout.notes + index, width), dtype)

    def jot(self, index: Numeric, *values: Numeric) -> None:
        """Write scalars to the notes, whether or not a step was taken."""
        self._store(self.layout.notes + index, self._joined(values))

    def set(
        self, state: Numeric, action: Numeric | None, value: Numeric, column: str = "Q"
    ) -> None:
        """Write one entry of a column, or the state's whole row of it if `action` is None."""
        if action is None and column == "Q":
            value = self.available_only(state, value)
        self._write(state, action, value, column, add=False)

    def change(
        self, state: Numeric, action: Numeric, old: Array, new: Array, column: str | Column
    ) -> None:
        """`set` an entry that holds `old`. To add the difference in bits compiles to less."""
        bits = to_words(new, self.words.dtype) - to_words(old, self.words.dtype)
        self._store(self._target(state, self.layout[column].offset + action), bits, add=True)

    def count(self, state: Numeric, action: Numeric) -> tuple[Array, Array]:
        """Count an update in `Q_N`. Return its step size, and the state's count that gave it."""
        dtype = self.layout["Q"].dtype
        constant = isinstance(self.alpha, Constant)
        # A constant step size leaves the counts unread, unless they are printed.
        latest = self._latest
        then = by_device(subtotals, None)  # on an accelerator they would cost a launch
        count = total(self.get_words(state, "N", self.layout["N"].width, then)) + 1
        if constant:
            self._latest = latest
        self._write(state, action, 1, "N", add=True)
        return self.alpha(count.astype(dtype)).astype(dtype), count

    def learn(
        self,
        state: Numeric,
        action: Numeric,
        target: Numeric,
        rho: Numeric | None = None,
        column: str | Column = "Q",
        old: Array | None = None,
    ) -> Array:
        """`Q(state, action) += min(alpha * rho, 1) * (target - Q(state, action))`, counted.

        Returns the new value. Giving the `old` one saves reading it.
        """
        if action is None:
            raise ValueError("learn needs an action. For a state's own number, use get and set.")
        old = self.get(state, action, column) if old is None else old
        if jnp.size(target) != 1:
            raise ValueError(f"A target is one number, not an array of shape {jnp.shape(target)}.")
        target = jnp.reshape(target, ()).astype(old.dtype)
        with self._one_addition():
            alpha, count = self.count(state, action)
            rate = alpha if rho is None else jnp.minimum(alpha * rho, 1)
            new = once(old + rate * (unsplit(target) - old))
            self.change(state, action, old, new, column)
        weight = jnp.ones_like(old) if rho is None else rho
        self.note(state, action, old, new, count, target, alpha, weight)
        return new

    def note(self, *details: Numeric) -> None:
        """Report an update; of several in one step, the last one made is kept."""
        pairs = zip((True, *details), self.report, strict=True)
        self.report = Update(
            *(jnp.where(self.enabled, new, old).astype(old.dtype) for new, old in pairs)
        )

    @contextlib.contextmanager
    def _one_addition(self) -> Iterator[None]:
        """On an accelerator, hold back additions to single entries and make them in one launch."""
        held: list[tuple[Array, Array]] = []
        self._held = by_device(None, held)
        yield
        self._held = None
        if held:
            index, words = (join(*parts) for parts in zip(*fence(held), strict=True))
            self._scatter(index, words[:, None], add=True)

    def _write(
        self, state: Numeric, action: Numeric | None, value: Numeric, column: str, add: bool
    ) -> None:
        place = self.layout.entry(state, action, column)
        shape, offset = (place.shape, 0) if action is None else ((), action)
        words = to_words(jnp.broadcast_to(jnp.asarray(value, place.dtype), shape), self.words.dtype)
        self._store(self._target(state, place.offset + offset), words, add)

    def _joined(self, values: tuple[Numeric, ...]) -> Array:
        return join(*(to_words(jnp.asarray(x), self.words.dtype) for x in values))

    def _target(self, state: Numeric, offset: Numeric) -> Array:
        return jnp.where(self.enabled, state, self.layout.states) * self.layout.width + offset

    def _check_trace(self) -> None:
        if self._trace != get_opaque_trace_state():
            raise TypeError(
                "A table cannot be used inside your own cond, loop, vmap, grad or jit. Read it "
                "before, or use `with table.only_if(condition):` or `table.repeat(times, body)`."
            )

    def _in_turn(self, index: Numeric) -> Array:
        self._check_trace()
        index = jnp.asarray(index, jnp.int32)
        return index if self._latest is None else after(index, self._latest)

    def _index(self, offset: Numeric) -> Array:
        return self._in_turn(self.base + offset)

    def _load(self, offset: Numeric, width: int, then: Then = None) -> Array:
        found = gather(self.words, self._index(offset), width, then)
        self._latest = found if self.reads_first else fence(found)
        return self._latest

    def _store(self, offset: Numeric, words: Array, add: bool = False) -> None:
        if self._held is None:
            self._scatter(*fence((self._index(offset), words)), add=add)
        else:
            self._held.append((self._index(offset), words))

    def _scatter(self, index: Array, words: Array, add: bool) -> None:
        shared, serial = self.layout.shared, self.layout.serial
        self.words = scatter(self.words, index, words, add=add, shared=shared, serial=serial)
        self._latest = None
