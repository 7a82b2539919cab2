"""Discounted sums from any earlier step up to now, each at a fixed cost.

n-step returns are such sums of rewards, and what a trace has earned is such a sum of TD errors.
As in Wiering and Schmidhuber (1998), each is the difference between a running sum now and at a
mark, over the weight at the mark. That division magnifies rounding, so the running sum is kept
in two floats, and starts again, as a new epoch, when the weight has used up the second one.
What lies a whole epoch further on is dropped.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxtd.core.access import once, rounded, together
from jaxtd.core.table import Table

FIRST_EPOCH = 2


class Sums(NamedTuple):
    """`high + low = x[0] + c[0] x[1] + ...` and `weight = c[0] c[1] ...`, over this epoch.

    Epochs take turns in slots 1 to `slots` of the table's notes, which hold their totals.
    Slot 0 stays 0, for marks that have nothing more to gain.
    """

    high: Array
    low: Array
    weight: Array
    epoch: Array
    last_high: Array  # the epoch before, whose total still takes in this one's terms
    last_low: Array
    last_weight: Array
    last_epoch: Array

    @staticmethod
    def empty(dtype: DTypeLike) -> "Sums":
        zero = jnp.zeros((), dtype)
        return Sums(zero, zero, zero + 1, jnp.int32(FIRST_EPOCH), zero, zero, zero, jnp.int32(1))

    @staticmethod
    def notes(slots: int) -> int:
        """The words of notes that the totals take."""
        return 2 * (slots + 1)

    def total(self, table: Table, epoch: Array) -> tuple[Array, Array]:
        """An epoch's sum from its start up to now."""
        high, low = table.recall(2 * epoch, self.high.dtype, 2)
        current, last = epoch == self.epoch, epoch == self.last_epoch
        return (
            jnp.where(current, self.high, jnp.where(last, self.last_high, high)),
            jnp.where(current, self.low, jnp.where(last, self.last_low, low)),
        )

    def since(self, table: Table, high: Array, low: Array, epoch: Array) -> tuple[Array, Array]:
        """The sum since a mark, and what turns this epoch's scale into that of the mark's."""
        total_high, total_low = self.total(table, epoch)
        scale = jnp.where(epoch == self.last_epoch, self.last_weight, 0)
        return once(
            ((total_high - high) + (total_low - low), jnp.where(epoch == self.epoch, 1, scale))
        )

    def push(
        self, table: Table, slots: int, x: Array, c: Array, patient: bool = False
    ) -> tuple["Sums", Array]:
        """Add the term `x`, and the factor `c` on all later ones. Also say if an epoch began.

        If `patient`, a sum that is still 0, and so has no rounding to magnify, keeps its epoch
        for half the range of the floats. A lone reward then reaches steps long before it.
        """
        term, weight = once((rounded(self.weight * x), self.weight * c))
        # Knuth's two-sum gives the rounding error exactly.
        rough = self.high + term
        part = rough - self.high
        error = self.low + ((self.high - (rough - part)) + (term - part))
        high = rough + error
        low = error - (high - rough)
        last_low = once(self.last_low + rounded(self.last_weight * term))
        table.jot(2 * self.last_epoch, self.last_high, last_low)

        following = jnp.where(self.epoch == slots, 1, self.epoch + 1)
        going = high, low, weight, self.epoch, self.last_high, last_low, *self[-2:]
        begun: tuple[Any, ...] = 0, 0, 1, following, high, low, weight, self.epoch
        floats = jnp.finfo(weight.dtype)
        least = jnp.where(high == 0, floats.tiny**0.5, floats.epsneg) if patient else floats.epsneg
        faded = weight < least
        fields = (jnp.where(faded, *pair) for pair in zip(begun, going, strict=True))
        return Sums(*together(*fields)), faded
