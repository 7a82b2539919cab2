"""The steps that await an n-step update, with the return of the oldest.

Both kinds `push` a step, and give back the `oldest` of the last `count`: what was `kept` with it,
and its rewards plus a discounted `tail`.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxtd.core.access import from_words, once, rounded, together, zero_after
from jaxtd.core.method import Step, Tick
from jaxtd.core.pytree import Node, static
from jaxtd.core.sums import Sums
from jaxtd.core.table import Table

SHORT = 16  # steps; summing this many is faster than going to memory
Kept = tuple[Array, ...]


class ShortQueue(Node):
    """Each step in variables of its own, newest first."""

    steps: tuple[tuple[Array, ...], ...]  # the reward, then what is kept
    last_discount: Array  # 0 if the newest step ended the episode

    @staticmethod
    def empty(window: int, kept: Kept, dtype: DTypeLike) -> "ShortQueue":
        zero = jnp.zeros((), dtype)
        return ShortQueue(((zero, *kept),) * window, zero)

    def push(self, table: Table, step: Step, tick: Tick, kept: Kept) -> "ShortQueue":
        steps: list[tuple[Array, ...]] = []
        pairs = zip([(step.reward, *kept), *self.steps], self.steps, strict=False)
        # Oldest first, each waiting for the last: only then does XLA shift them without copies.
        for newer, own in reversed(list(pairs)):
            taken = tick.taken & (zero_after(*steps[0]) == 0) if steps else tick.taken
            steps.insert(0, once(tuple(map(jnp.where, [taken] * len(own), newer, own))))
        discount = jnp.where(tick.taken, step.discount, self.last_discount)
        return ShortQueue(tuple(steps), once(discount))

    def oldest(
        self, table: Table, tick: Tick, count: Array, tail: Array, like: Kept
    ) -> tuple[Array, Kept]:
        (reward, *kept), *older = self.steps
        target = reward + self.last_discount * tail
        for age, (reward, *theirs) in enumerate(older, 1):
            target = jnp.where(age < count, reward + tick.gamma * target, target)
            kept = [jnp.where(age < count, *pair) for pair in zip(theirs, kept, strict=True)]
        return target, once(tuple(kept))


class LongQueue(Node):
    """A ring in the table's notes, of each step's mark in a running sum of rewards."""

    rewards: Sums
    head: Array  # the next entry to fill
    window: int = static()

    @staticmethod
    def empty(window: int, kept: Kept, dtype: DTypeLike) -> "LongQueue":
        return LongQueue(Sums.empty(dtype), jnp.int32(0), window)

    @staticmethod
    def notes(window: int, kept: int) -> int:
        """The words of notes that the totals and the ring take."""
        return Sums.notes(window + 4) + 2 * window * (4 + kept)

    def _entry(self, number: Array, kept: int) -> Array:
        # Twice the window, so that the entry at the head is free to write between steps too.
        return Sums.notes(self.window + 4) + (number & (2 * self.window - 1)) * (4 + kept)

    def push(self, table: Table, step: Step, tick: Tick, kept: Kept) -> "LongQueue":
        at, before = self._entry(self.head, len(kept)), self.rewards
        table.jot(at, before.high, before.low, before.weight, before.epoch)
        table.jot(at + 4, *kept)
        # Each episode starts the sum afresh, as a continued run does.
        factor = jnp.where(tick.taken, step.discount, jnp.where(tick.started, 0, 1))
        reward = jnp.where(tick.taken, step.reward, 0)
        rewards, _ = before.push(table, self.window + 4, reward, factor, patient=True)
        return self.replace(rewards=rewards, head=self.head + tick.taken.astype(jnp.int32))

    def oldest(
        self, table: Table, tick: Tick, count: Array, tail: Array, like: Kept
    ) -> tuple[Array, Kept]:
        dtypes = [tail.dtype] * 3 + [jnp.dtype("int32")] + [x.dtype for x in like]
        words = table.recall(
            self._entry(self.head - count, len(like)), table.words.dtype, len(dtypes)
        )
        high, low, weight, epoch, *kept = together(*map(from_words, words, dtypes))
        earned, scale = self.rewards.since(table, high, low, epoch)
        return earned / weight + rounded(scale * self.rewards.weight / weight * tail), tuple(kept)
