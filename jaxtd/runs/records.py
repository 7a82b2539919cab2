"""Sum each run's rewards into records inside the compiled loop, and store the complete ones."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core.access import join, once, pick, scatter
from jaxtd.core.drivers import Total
from jaxtd.core.method import BLOCK
from jaxtd.core.run import Event


class Tally(NamedTuple):
    """The record being summed."""

    total: Total
    steps: Any
    left: Any  # episodes or steps until it is complete
    number: Any


class Sheet(NamedTuple):
    """A tally during a block. What can wait for the block's end is only noted."""

    total: Total
    left: Array
    history: Array  # a bit a tick: in the low half it completed a record, in the high it stepped

    @staticmethod
    def of(tally: Tally) -> "Sheet":
        return Sheet(tally.total, tally.left, jnp.uint32(0))

    def cleared(self, every: Array) -> "Sheet":
        """Begin the next record, if the last tick completed one."""
        full = self.left == 0
        total = Total(*(jnp.where(full, 0, x) for x in self.total))
        return Sheet(total, jnp.where(full, every, self.left), self.history)

    def add(self, event: Event, by_steps: Array, every: Array) -> "Sheet":
        total, left, history = self.cleared(every)
        left = once(jnp.where(jnp.where(by_steps, event.taken, event.finished), left - 1, left))
        history = jnp.where(event.taken, 2 * history + (1 << BLOCK), 2 * history)
        return Sheet(total.add(event), left, jnp.where(left == 0, history + 1, history))


def file(
    records: Array,
    rows: Array,
    tally: Tally,
    sheet: Sheet,
    sums: Array,
    *,
    first: Array,
    slots: int,
    serial: bool,
    fixed_turns: bool,
) -> tuple[Array, Tally]:
    """Store the records that a block completed; few of its ticks complete one.

    `sums` is each tick's total. Record `first` goes in the first slot of a lane's row.
    """
    order, stepped = jnp.arange(len(rows), dtype=jnp.int32), sheet.history >> BLOCK

    def steps_until(bit: Any) -> Array:
        return lax.population_count(stepped >> bit).astype(tally.steps.dtype)

    def earliest(carry: Any) -> Any:
        records, number, carried, filled = carry
        bit, some = 31 - lax.clz(filled | 1), filled != 0
        total = pick(sums.ravel(), once((BLOCK - 1 - bit.astype(jnp.int32)) * len(rows) + order))
        entry = jax.vmap(join)(total, carried + steps_until(bit))
        slot = jnp.where(some, number - first, slots).astype(jnp.int32)
        records = scatter(records, 2 * (rows * (slots + 1) + slot), entry, serial=serial)
        carried = jnp.where(some, -steps_until(bit), carried)
        return records, number + some.astype(number.dtype), carried, filled & ~(1 << bit)

    carry = records, tally.number, tally.steps, sheet.history & (1 << BLOCK) - 1
    if fixed_turns:
        carry = lax.fori_loop(0, BLOCK, lambda _, x: earliest(x), carry)
    else:
        carry = lax.while_loop(lambda x: x[-1].max() > 0, earliest, carry)
    records, number, carried, _ = carry
    return records, Tally(sheet.total, carried + steps_until(0), sheet.left, number)
