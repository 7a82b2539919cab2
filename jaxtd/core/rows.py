"""Maxima, sums and draws over a state's actions, in an order that no batch width changes.

A short row is handled action by action, which vectorises across runs. A long one is cut into
layers of whole vectors, which are folded into a shorter row. The last layer overlaps the one
before, since XLA pads a row one entry at a time.
"""

import functools
import itertools
from collections.abc import Callable, Iterable

import jax.numpy as jnp
from chex import Numeric
from jax import Array, lax

from jaxtd.core import bits
from jaxtd.core.access import once, pick, together

Term = Callable[[Array], Array]  # elementwise
SHORT = 8  # actions, up to which LLVM transposes the runs' rows in registers
UNROLLED = 12  # up to which a draw is still faster action by action
LAYERS = 16  # at the most, since each is compiled separately


def _width(row: Array) -> int:
    return SHORT * -(-len(row) // (SHORT * LAYERS))


def _firsts(row: Array, width: int) -> list[int]:
    return [min(first, len(row) - width) for first in range(0, len(row), width)]


def _layers(row: Array, width: int) -> list[Array]:
    return [row[first : first + width] for first in _firsts(row, width)]


def _counted_once(row: Array, width: int, terms: Iterable[Array], column: Array) -> list[Array]:
    """The layers' terms in a column, with 0 where the last layer repeats an action."""
    *whole, last = terms
    return [*whole, jnp.where(column < -len(row) % width, 0, last)]


def _fold(row: Array, width: int, terms: Iterable[Array]) -> Array:
    columns = jnp.arange(width, dtype=jnp.int32)
    return functools.reduce(jnp.add, _counted_once(row, width, terms, columns))


def _column_sums(row: Array, term: Term) -> Array:
    return _fold(row, _width(row), map(term, _layers(row, _width(row))))


def column_sums(row: Array, term: Term = jnp.asarray) -> Array:
    """A long row's terms, summed over its layers."""
    return once(_column_sums(row, term))


def two_column_sums(row: Array, term: Term, perhaps: Term) -> tuple[Array, Array]:
    """The `column_sums` of terms that share work, of which the second may go unused."""
    sums, others = together(_column_sums(row, term), perhaps=(_column_sums(row, perhaps),))
    return sums, once(others)  # in case they were left out


def in_column(
    row: Array, column: Array, draw: Callable[[list[Array]], Array], term: Term = jnp.asarray
) -> Array:
    """The entry of a long row that `draw` picks, given the terms of one of its `column_sums`."""
    width = _width(row)
    terms = (term(pick(row, first + column)) for first in _firsts(row, width))
    layer = draw(_counted_once(row, width, terms, column))
    return jnp.minimum(layer * width, len(row) - width) + column


def subtotals(counts: Array) -> Array:
    """Fewer integers with the same sum. Taken as a row is read, they save copying it."""
    if len(counts) > SHORT:
        return _column_sums(counts, jnp.asarray)
    return counts.sum(keepdims=True, dtype=counts.dtype)


def total(row: Array, term: Term = jnp.asarray) -> Array:
    """The sum of a term over actions."""
    if len(row) > SHORT:
        return total(column_sums(row, term))
    return functools.reduce(jnp.add, term(row))


def extreme(row: Array, of: Callable[[Array, Array], Array]) -> Array:
    """The entry that `of` prefers to all others. XLA's own reduction is several times slower."""
    if len(row) <= SHORT:
        return functools.reduce(of, row)
    width = 4 if len(row) <= 16 else _width(row)
    return once(extreme(once(functools.reduce(of, _layers(row, width))), of))


def maximum(row: Array) -> Array:
    """The largest of a state's values."""
    return extreme(row, lambda a, b: jnp.where(a > b, a, b))


def take(row: Array, action: Array) -> Array:
    """`row[action]`, without a gather when the row is short."""
    if len(row) > SHORT:
        return pick(row, action)
    value = row[0]
    for other in range(1, len(row)):
        value = jnp.where(action == other, row[other], value)
    return value


def _by_edges(weights: Iterable[Array], word: Array) -> tuple[Array, Array]:
    *edges, whole = itertools.accumulate(weights)
    point = bits.uniform(word).astype(whole.dtype) * whole
    return sum(((edge <= point).astype(jnp.int32) for edge in edges), jnp.int32(0)), whole


def choose_by_weight(weights: Array, word: Array) -> tuple[Array, Array]:
    """Draw an action in proportion to its weight, and give the weights' sum."""
    if len(weights) <= UNROLLED:
        return _by_edges(weights, word)
    return choose_in_columns(weights, column_sums(weights), word, jnp.asarray)


def choose_in_columns(row: Array, sums: Array, word: Array, weight: Term) -> tuple[Array, Array]:
    """`choose_by_weight`, given a long row's `column_sums`: a column, then one of its layers."""
    column, whole = together(*choose_by_weight(sums, word))
    fresh = once(bits.apart(word, len(row)))
    return in_column(row, column, lambda weights: _by_edges(weights, fresh)[0], weight), whole


def _choose_flag(flags: Array, size: int, word: Array) -> Array:
    """The place of one of the set bits, all of which are among the lowest `size`."""
    counts = [flags]  # in fields of 1, 2, 4, ... bits
    for span in (2**level for level in range((size - 1).bit_length())):
        lower = jnp.uint32((2**32 - 1) // (2**span + 1))
        counts.append((counts[-1] & lower) + (counts[-1] >> span & lower))
    rank, place = ((word >> 8) * counts.pop() >> 24).astype(jnp.int32), jnp.uint32(0)
    for level, fields in reversed(list(enumerate(counts))):
        below = (fields >> place & 2**2**level - 1).astype(jnp.int32)
        place = jnp.where(rank < below, place, place | 2**level)
        rank = jnp.where(rank < below, rank, rank - below)
    return place.astype(jnp.int32)


def _choose_flagged(row: Array, floor: Array, word: Array) -> Array:
    """Set a bit for each candidate, and draw a bit. The entries are dealt to the words in turn."""
    words = 1 << ((len(row) - 1) // 32).bit_length()
    width = max(words, SHORT)
    layers, columns = _layers(row, width), jnp.arange(width, dtype=jnp.uint32)
    flags = (
        jnp.where(layer < floor, 0, 1 << (i * width + columns) // words)
        for i, layer in enumerate(layers)
    )
    parts = once(_fold(row, width, flags)).reshape(-1, words)
    if words == 1:
        which, chosen = jnp.int32(0), once(parts.sum(dtype=parts.dtype))
    else:
        joined = once(functools.reduce(jnp.add, parts))
        sizes = lax.population_count(joined).astype(jnp.int32).astype(jnp.float32)
        which, _ = choose_by_weight(sizes, word)
        (which, chosen), word = together(which, take(joined, which)), bits.apart(word, len(row))
    entry = _choose_flag(chosen, len(layers) * width // words, word) * words + which
    return jnp.where(entry < (len(layers) - 1) * width, entry, entry - -len(row) % width)


def choose_at_least(
    row: Array, floor: Array, word: Array, held: Numeric = -1
) -> tuple[Array, Array]:
    """Draw uniformly among the actions whose value is not below `floor`, and give that value.

    An action that is `held` is chosen whatever its value.
    """
    if len(row) > UNROLLED:
        action = once(jnp.where(held < 0, _choose_flagged(row, once(floor), word), held))
        return action, pick(row, action)
    floor, seen = jnp.where(held < 0, floor, -jnp.inf), [jnp.int32(0)]
    for value in row:
        seen.append(jnp.where(value < floor, seen[-1], seen[-1] + 1))
    rank = jnp.where(held < 0, ((word >> 8).astype(jnp.int32) * seen[-1]) >> 24, held)
    action, value = jnp.int32(0), row[0]
    for other, count in enumerate(seen[1:-1], 1):
        # For one run, LLVM would turn a second `where` into a branch that it cannot predict.
        action += (count <= rank).astype(jnp.int32)
        value = jnp.where(count <= rank, row[other], value)
    return action, value
