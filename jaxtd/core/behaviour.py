"""Behaviour policies: how an action is drawn from a state's values."""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
from chex import Numeric
from jax import Array

from jaxtd.core import bits
from jaxtd.core.access import once, pick, rounded, together
from jaxtd.core.pytree import Node
from jaxtd.core.schedules import Schedule

# Up to this many actions, a row is handled action by action, which vectorises across runs.
UNROLLED_ACTIONS = 16
SHUFFLED_ACTIONS = 8  # up to which LLVM transposes the runs' rows in registers
SCANNED_ACTIONS = 512  # up to which weights are summed one by one; more are slow, also to compile
FOLDS = 16  # rows into which more are folded


def maximum(row: Array) -> Array:
    """The largest of a state's values. XLA's own reduction is several times slower."""

    def larger(a: Array, b: Array) -> Array:
        return jnp.where(a > b, a, b)

    while len(row) > SHUFFLED_ACTIONS:
        width = 4 if len(row) <= 16 else 16 * -(-len(row) // 256)
        firsts = (min(first, len(row) - width) for first in range(0, len(row), width))
        row = once(functools.reduce(larger, [row[first : first + width] for first in firsts]))
    return functools.reduce(larger, row)


def total(row: Array) -> Array:
    """The sum over actions, in an order that no batch width changes."""
    while len(row) > UNROLLED_ACTIONS:
        row = jnp.pad(row, (0, len(row) % 2))
        row = once(row[: len(row) // 2] + row[len(row) // 2 :])
    return functools.reduce(jnp.add, row)


def take(row: Array, action: Array) -> Array:
    """`row[action]`, without a gather when the row is short."""
    if len(row) > SHUFFLED_ACTIONS:
        return pick(row, action)
    value = row[0]
    for other in range(1, len(row)):
        value = jnp.where(action == other, row[other], value)
    return value


def choose_at_least(
    row: Array, floor: Array, word: Array, held: Numeric = -1
) -> tuple[Array, Array]:
    """Draw uniformly among the actions whose value is not below `floor`, and give that value.

    An action that is `held` is chosen whatever its value.
    """
    if len(row) > UNROLLED_ACTIONS:
        # The candidate with the largest hash wins; its low bits carry its number.
        actions = jnp.arange(len(row), dtype=jnp.uint32)
        low = jnp.uint32((1 << len(row).bit_length()) - 1)
        ticket = word + actions * jnp.uint32(bits.GOLDEN)
        for factor in (0x85EBCA6B, 0xC2B2AE35):
            ticket = (ticket ^ ticket >> 16) * jnp.uint32(factor)
        winner = maximum(once(jnp.where(row < floor, 0, ticket & ~low | actions))) & low
        action = once(jnp.where(held < 0, winner.astype(jnp.int32), held))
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


def choose_by_weight(weights: Array, word: Array) -> tuple[Array, Array]:
    """Draw an action in proportion to its weight, and give the weights' sum."""
    if len(weights) > SCANNED_ACTIONS:
        # First a column, then one of its rows, with a word that tells nothing of the first.
        rows = jnp.pad(weights, (0, -len(weights) % FOLDS)).reshape(FOLDS, -1)
        column, whole = choose_by_weight(once(functools.reduce(jnp.add, rows)), word)
        fresh, _ = bits.stream(word, jnp.uint32(len(weights)))
        row, _ = choose_by_weight(rows[:, once(column)], fresh)
        return row * rows.shape[1] + column, whole
    edges = list(itertools.accumulate(weights))
    point = bits.uniform(word).astype(weights.dtype) * edges[-1]
    return sum(((edge <= point).astype(jnp.int32) for edge in edges[:-1]), jnp.int32(0)), edges[-1]


class Choice(NamedTuple):
    """An action and what the learning rules need to know of its draw."""

    action: Array
    value: Array  # of this action
    best: Array
    probability: Array  # of this action under the behaviour policy
    expected: Array  # the state's value under the behaviour policy


class EpsilonGreedy(Node):
    """With probability epsilon any available action, otherwise a best one."""

    epsilon: Schedule

    def choose(self, row: Array, best: Array, t: Array, word: Array, held: Numeric = -1) -> Choice:
        """Draw an action in episode `t`, unless one is `held`."""
        epsilon, available = self.epsilon(t).astype(row.dtype), row > -jnp.inf
        explore = bits.uniform(word).astype(row.dtype) < epsilon
        floor = jnp.where(explore, jnp.finfo(row.dtype).min, best)
        # The golden ratio spreads any interval of words evenly, so one word serves both draws.
        drawn = choose_at_least(row, floor, word * jnp.uint32(bits.GOLDEN), held)
        action, value, best = together(*drawn, jnp.asarray(best, row.dtype))

        options, ties = (total(x.astype(row.dtype)) for x in (available, row == best))
        probability = epsilon / options + jnp.where(value == best, 1 - epsilon, 0) / ties
        mean = total(jnp.where(available, row, 0)) / options
        return Choice(action, value, best, probability, best + rounded(epsilon * (mean - best)))


class Softmax(Node):
    """Each available action with probability proportional to `exp(value / temperature)`."""

    temperature: Schedule

    def choose(self, row: Array, best: Array, t: Array, word: Array, held: Numeric = -1) -> Choice:
        """Draw an action in episode `t`, unless one is `held`."""
        # A schedule may decay to 0, where the policy is greedy.
        temperature = jnp.maximum(self.temperature(t).astype(row.dtype), 1e-30)
        short = len(row) <= UNROLLED_ACTIONS
        *parts, best = together(*row, best) if short else (row, once(best))
        shares = [once(jnp.exp(rounded((x - best) * (1 / temperature)))) for x in parts]
        terms = [jnp.where(share > 0, share * x, 0) for share, x in zip(shares, parts, strict=True)]
        row, weights, weighted = (jnp.stack(x) if short else x[0] for x in (parts, shares, terms))
        drawn, whole = choose_by_weight(weights, word)
        action = once(jnp.where(held < 0, drawn, held))
        value, probability = once(take(row, action)), take(weights, action) / whole
        return Choice(action, value, best, probability, total(weighted) / whole)
