"""Sum a run's rewards into records as it learns, and store the complete ones once a block."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from chex import Numeric
from jax import Array, lax

from jaxtd.core.access import after, any_run, by_bits, by_device, join, once, scatter, to_words
from jaxtd.core.block import Quota, block
from jaxtd.core.method import BLOCK
from jaxtd.core.run import Agent, Event, Run
from jaxtd.core.task import Task


class Tally(NamedTuple):
    """The record being summed."""

    sum: Any
    error: Any  # Kahan's compensation, so that a long sum does not stall
    steps: Any
    left: Any  # episodes or steps until it is complete
    number: Any


class Book(NamedTuple):
    """What a run records, and where in a buffer of (reward sum, steps) slots."""

    by_steps: Numeric
    every: Numeric  # episodes or steps to a record
    origin: Numeric  # the slot that record 0 would have
    spare: Numeric  # the slot for writes that must change nothing
    events: bool = False


class _Sheet(NamedTuple):
    """A tally during a block. What can wait for the block's end is only noted."""

    sum: Array
    error: Array
    left: Array
    history: Array  # a bit a tick: in the low half it completed a record, in the high it stepped

    def cleared(self, book: Book) -> "_Sheet":
        """Begin the next record, if the last tick completed one."""
        full = self.left == 0
        total, error = jnp.where(full, 0, self.sum), jnp.where(full, 0, self.error)
        return _Sheet(total, error, jnp.where(full, book.every, self.left), self.history)

    def add(self, book: Book, event: Event) -> "_Sheet":
        total, error, left, history = self.cleared(book)
        term = event.step.reward - error
        added = total + term
        counted = jnp.where(book.by_steps, event.taken, event.finished)
        left = once(jnp.where(counted, left - 1, left))
        history = jnp.where(event.taken, 2 * history + (1 << BLOCK), 2 * history)
        return _Sheet(
            jnp.where(event.taken, added, total),
            jnp.where(event.taken, (added - total) - term, error),
            left,
            jnp.where(left == 0, history + 1, history),
        )


def recorded_block(
    task: Task, agent: Agent, run: Run, quota: Quota, book: Book, tally: Tally, records: Array
) -> tuple[Run, Tally, Array, Event | None]:
    """A `block` that keeps records. Few of its ticks complete one, so they are stored after it."""

    def note(run: Run, sheet: _Sheet, event: Event) -> tuple[_Sheet, Any]:
        sheet = sheet.add(book, event)
        return sheet, (to_words(sheet.sum, records.dtype), event if book.events else None)

    sheet = _Sheet(tally.sum, tally.error, tally.left, jnp.uint32(0))
    run, sheet, (sums, events) = block(task, agent, run, quota, sheet, note)
    total, error, left, history = sheet.cleared(book)

    def steps_until(bit: Numeric) -> Array:
        return lax.population_count(history >> BLOCK >> bit).astype(records.dtype)

    def store(records: Array, some: Array, number: Array, sum: Array, steps: Array) -> Array:
        slot = jnp.where(some, book.origin + number, book.spare).astype(jnp.int32)
        how = {"shared": run.layout.shared, "serial": run.layout.serial}
        return scatter(records, 2 * slot, join(sum, steps), **how)

    def store_earliest(carry: Any) -> Any:
        records, number, carried, filled = carry
        bit, some = 31 - lax.clz(filled | 1), filled != 0
        sum = by_bits(list(sums)[::-1], bit)  # the last tick has bit 0
        return (
            store(records, some, number, sum, carried + steps_until(bit)),
            number + some.astype(number.dtype),
            jnp.where(some, -steps_until(bit), carried),
            filled & ~(1 << bit),
        )

    def in_turn(filled: Array) -> Any:
        carry = records, tally.number, tally.steps, after(filled, run.words)
        return lax.while_loop(lambda x: any_run(x[-1] != 0), store_earliest, carry)[:3]

    def at_once(filled: Array) -> Any:
        """Every tick writes, since an accelerator would report back at each turn of a loop."""

        def before(bit: Array) -> tuple[Array, Array]:
            earlier = filled >> bit
            latest = bit + lax.population_count(~earlier & earlier - 1)
            number = tally.number + lax.population_count(earlier).astype(records.dtype)
            return number, jnp.where(earlier == 0, tally.steps, -steps_until(latest))

        bit = BLOCK - 1 - jnp.arange(BLOCK, dtype=jnp.uint32)
        number, carried = before(bit + 1)
        stored = store(records, filled >> bit & 1 == 1, number, sums, carried + steps_until(bit))
        return stored, *before(jnp.uint32(0))

    records, number, carried = by_device(in_turn, at_once)(history & (1 << BLOCK) - 1)
    return run, Tally(total, error, carried + steps_until(0), left, number), records, events
