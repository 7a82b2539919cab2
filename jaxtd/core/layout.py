"""Where a run's values, counts and any further columns lie in its one buffer."""

import dataclasses
import math
import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core.access import to_words

LINE = 16  # words in a cache line; each run in a batch starts on one


class Column(NamedTuple):
    """Where a column lies in each state's row."""

    name: str
    offset: Any  # an int, unless from `Table.either`
    shape: tuple[int, ...]  # (actions,), or () for one number a state
    dtype: Any

    @property
    def width(self) -> int:
        return self.shape[0] if self.shape else 1


@dataclasses.dataclass(frozen=True)
class Layout:
    """All that a run knows of a state lies in one row of one buffer, so in one cache line or few.

    A spare last row takes the writes of ticks that must change nothing. After it come the
    method's notes.
    """

    states: int
    columns: tuple[Column, ...]
    window: int = 0  # the past steps that there is room for
    shared: bool = False  # see `access.scatter`
    serial: bool = False

    def __getitem__(self, name: str | Column) -> Column:
        if isinstance(name, Column):
            return name
        for column in self.columns:
            if column.name == name:
                return column
        raise KeyError(f"No column {name!r}; there are {[c.name for c in self.columns]}.")

    def entry(self, state: Any, action: Any, name: str | Column) -> Column:
        """A column, once as much of an index into it is checked as is known while tracing."""
        column = self[name]
        given = [("state", state, self.states)]
        given += [] if action is None else [("action", action, column.width)]
        for kind, index, size in given:
            if jnp.ndim(index) != 0:
                raise ValueError(f"A table takes one {kind} at a time, not {jnp.shape(index)}.")
            if isinstance(index, numbers.Integral) and not 0 <= int(index) < size:
                raise ValueError(f"Column {column.name!r} has no {kind} {index}.")
        if isinstance(action, Array) and not column.shape and self["Q"].width > 1:
            raise ValueError(f"Column {column.name!r} has one number a state: give action=None.")
        return column

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def notes(self) -> int:
        return (self.states + 1) * self.width


def height(states: int, width: int, notes: int) -> int:
    """The rows of a run's buffer: the states', the spare one and the notes, in whole lines."""
    rows = states + 1 - (-notes // width)
    return rows + -rows % (LINE // math.gcd(LINE, width))


def arrange(N: Array, Q: Array, further: dict[str, Array]) -> tuple[list[Array], Layout]:
    """Counts, values and further (states, actions) or (states,) arrays, and where each goes."""
    if taken := further.keys() & {"N", "Q"}:
        raise ValueError(f"Every run has a column {min(taken)!r}. Give yours another name.")
    places, width, states = [], 0, len(Q)
    columns = {name: jnp.asarray(x) for name, x in {"N": N, "Q": Q, **further}.items()}
    for name, values in columns.items():
        if values.ndim > 2 or values.shape[:1] != (states,):
            raise ValueError(
                f"Column {name!r} must be (states,) or (states, actions), not {values.shape}."
            )
        places.append(Column(name, width, values.shape[1:], values.dtype))
        width += places[-1].width
    return list(columns.values()), Layout(states, tuple(places))


def lay_out(N: Array, Q: Array, further: dict[str, Array], notes: int) -> tuple[Array, Layout]:
    """Interleave the columns in one buffer."""
    columns, layout = arrange(N, Q, further)
    states, width, word = layout.states, layout.width, N.dtype
    rows = jnp.zeros((height(states, width, notes), width), word)
    for place, values in zip(layout.columns, columns, strict=True):
        rows = lax.dynamic_update_slice(
            rows, to_words(values, word).reshape(states, -1), (0, place.offset)
        )
    return rows.reshape(-1), layout
