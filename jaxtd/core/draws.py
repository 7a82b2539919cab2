"""What a step's random words decide in the model: which outcome, and how much noise."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
from chex import Numeric
from jax import Array, lax

from jaxtd.core import bits
from jaxtd.core.access import once, rounded, together
from jaxtd.core.rows import SHORT, column_sums, in_column, maximum


class Draw(NamedTuple):
    """The random words for one outcome."""

    coarse: Array
    fine: Array  # 32 further bits, so that a probability of 1e-9 is resolved
    noise: Array

    def fraction(self, mask: Numeric = 0) -> Array:
        """A uniform number, precise near 0, from the bits that `mask` did not spend on a row."""
        # One bit is given up, since AVX2 converts only signed integers to floats.
        coarse, spent = (self.coarse >> 1).astype(jnp.int32), jnp.asarray(mask, jnp.int32) >> 1
        tail = (spent + 1).astype(jnp.float32) * bits.uniform(self.fine)
        fraction = ((coarse & ~spent).astype(jnp.float32) + tail) * 2.0**-31
        # Rounding can give 1, which would reach outcomes of probability 0.
        return jnp.minimum(fraction, 1 - 2**-24)

    def below(self, count: Array) -> Array:
        """A uniform integer below `count`: its product with both words as one fraction."""
        carry = lax.mulhi(self.fine, count) > ~(self.coarse * count)
        return lax.mulhi(self.coarse, count).astype(jnp.int32) + carry.astype(jnp.int32)

    def fresh(self) -> "Draw":
        """Words for a further choice, which tell nothing of the last."""
        return Draw(*once(bits.stream(self.coarse, self.fine)), self.noise)

    def blurred(self, mean: Array, spread: Array) -> Array:
        """A reward with Gaussian noise."""
        return once(mean + rounded(spread * bits.normal(self.noise).astype(mean.dtype)))

    def among(self, weights: Array) -> Array:
        """An index, with probability proportional to its weight."""
        return _in_stages(weights, _stages(self))


def _stages(draw: Draw) -> Iterator[Draw]:
    while True:
        yield draw
        draw = draw.fresh()


def _in_stages(weights: Array, stages: Iterator[Draw]) -> Array:
    if len(weights) <= SHORT:
        return _rarest_first(weights, next(stages)) if len(weights) > 1 else jnp.int32(0)
    weights = once(weights)
    column = _in_stages(column_sums(weights, rounded), stages)
    return in_column(weights, column, lambda layers: _in_stages(jnp.stack(layers), stages))


def _rarest_first(weights: Array, draw: Draw) -> Array:
    """Cumulate by size, so that a small weight is not absorbed by a large one.

    Every pair is compared, which unlike a sort or an `argmin` vectorises across runs.
    """
    each = together(*weights)
    edges = list(each)
    for (i, first), (j, second) in itertools.combinations(enumerate(each), 2):
        edges[i] += jnp.where(first > second, second, 0)
        edges[j] += jnp.where(first > second, 0, first)
    point = once(draw.fraction()).astype(weights.dtype) * maximum(jnp.stack(edges))
    chosen, least = jnp.int32(0), jnp.full_like(point, jnp.inf)
    for i, edge in enumerate(edges):
        nearer = (edge > point) & (edge < least)
        chosen, least = jnp.where(nearer, i, chosen), jnp.where(nearer, edge, least)
    return once(chosen)
