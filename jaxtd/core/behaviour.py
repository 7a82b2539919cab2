"""Behaviour policies: how an action is drawn from a state's values."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from chex import Numeric
from jax import Array

from jaxtd.core import bits
from jaxtd.core.access import once, rounded, together
from jaxtd.core.exponential import exponential
from jaxtd.core.pytree import Node
from jaxtd.core.rows import (
    UNROLLED,
    choose_at_least,
    choose_by_weight,
    choose_in_columns,
    take,
    total,
    two_column_sums,
)
from jaxtd.core.schedules import Schedule


class Choice(NamedTuple):
    """An action and what the learning rules need to know of its draw."""

    action: Array
    value: Array  # of this action
    best: Array
    ties: Array  # how many actions are best
    probability: Array  # of this action under the behaviour policy
    expected: Array  # the state's value under the behaviour policy


def _ties(row: Array, best: Array) -> Array:
    return total((row == best).astype(row.dtype))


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
        sums = total(available.astype(row.dtype)), total(jnp.where(available, row, 0))
        # One loop turns the runs' rows into columns for all of these.
        action, value, best, ties, options, whole = together(
            *drawn, jnp.asarray(best, row.dtype), perhaps=(_ties(row, best), *sums)
        )
        probability = epsilon / options + jnp.where(value == best, 1 - epsilon, 0) / ties
        expected = best + rounded(epsilon * (whole / options - best))
        return Choice(action, value, best, ties, probability, expected)


class Softmax(Node):
    """Each available action with probability proportional to `exp(value / temperature)`."""

    temperature: Schedule

    def choose(self, row: Array, best: Array, t: Array, word: Array, held: Numeric = -1) -> Choice:
        """Draw an action in episode `t`, unless one is `held`."""
        # A schedule may decay to 0, where the policy is greedy.
        sharpness = 1 / jnp.maximum(self.temperature(t).astype(row.dtype), 1e-30)

        def weight(values: Array) -> Array:
            return exponential(sharpness, values - best)

        def weighted(values: Array, weights: Array) -> Array:
            return jnp.where(weights > 0, weights * values, 0)

        if len(row) > UNROLLED:
            best, sharpness = once((best, sharpness))
            sums, gains = two_column_sums(row, weight, lambda x: weighted(x, weight(x)))
            drawn, whole = choose_in_columns(row, sums, word, weight)
            earned = total(gains)
        else:
            *values, best = together(*row, best)
            weights = [once(weight(x)) for x in values]
            drawn, whole = choose_by_weight(jnp.stack(weights), word)
            earned = functools.reduce(jnp.add, map(weighted, values, weights))
            row = jnp.stack(values)
        action = once(jnp.where(held < 0, drawn, held))
        value = once(take(row, action))
        return Choice(action, value, best, _ties(row, best), weight(value) / whole, earned / whole)
