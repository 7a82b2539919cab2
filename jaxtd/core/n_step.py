"""n-step Sarsa, on- and off-policy: Sutton and Barto (2018), sections 7.2 and 7.3."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from chex import Numeric
from jax import Array

from jaxtd.core.access import from_pair, known, once, to_pair
from jaxtd.core.method import Method, Step, Tick
from jaxtd.core.pytree import static
from jaxtd.core.queues import SHORT, Kept, LongQueue, ShortQueue
from jaxtd.core.table import Table

LONGEST_WINDOW = 2**20


class Streak(NamedTuple):
    """The steps since an importance ratio was 0, and the product of their ratios.

    The product cannot overflow in practice: its chance of ever passing x is at most 1 / x.
    """

    steps: Array
    product: Array

    def extend(self, step: Step, tick: Tick) -> "Streak":
        counts = tick.taken & ~step.ended
        broken = once(tick.started | (counts & (step.next_value != step.best_value)))
        chance = tick.ties * step.next_probability
        product = jnp.where(counts, self.product / chance, self.product)
        steps = self.steps + tick.taken.astype(jnp.int32)
        return once(Streak(jnp.where(broken, 0, steps), jnp.where(broken, 1, product)))


class Pending(NamedTuple):
    """The steps that still await their update."""

    size: Array
    queue: ShortQueue | LongQueue
    streak: Streak | None  # off-policy only


class NStepSarsa(Method):
    """Update each step once `n_step` rewards have followed it, or its episode is over.

    After an episode the run spends one tick on each pending update, oldest first.
    """

    n_step: Numeric
    on_policy: bool = static(default=True)
    forgets: ClassVar[bool] = True

    def window(self, longest: float) -> int:
        steps = min(known(self.n_step, longest), longest)
        if steps > LONGEST_WINDOW:
            raise ValueError(
                f"n-step Sarsa would have to remember more than {LONGEST_WINDOW:,} steps. "
                "Set a shorter horizon or a lower n_step."
            )
        return 1 << (int(steps) - 1).bit_length()

    def notes(self, window: int, states: int) -> int:
        return 0 if window <= SHORT else LongQueue.notes(window, 1 if self.on_policy else 2)

    def remember(self, window: int, value: Array) -> Pending:
        dtype = value.dtype
        streak = None if self.on_policy else Streak(jnp.int32(0), jnp.ones((), dtype))
        kept = (jnp.int32(0),) if streak is None else tuple(streak)
        kind = ShortQueue if window <= SHORT else LongQueue
        return Pending(jnp.int32(0), kind.empty(window, kept, dtype), streak)

    def reads_first(self, memory: Pending) -> bool:
        return isinstance(memory.queue, ShortQueue)

    def busy(self, memory: Pending) -> Array:
        return memory.size > 0

    def advance(self, table: Table, memory: Pending, step: Step, tick: Tick) -> Pending:
        actions, streak = len(step.next_values), memory.streak
        pair = to_pair(step.state, step.action, actions)
        kept: Kept = (pair,) if streak is None else (pair, streak.product)
        queue = memory.queue.push(table, step, tick, kept)
        size = once(memory.size + tick.taken.astype(jnp.int32))
        target, kept = queue.oldest(table, tick, size, step.next_value, kept)

        rho = None
        if streak is not None:
            streak = streak.extend(step, tick)
            rho = jnp.where(streak.steps >= size, streak.product / kept[1], 0)
        due = once(
            tick.live & (size > 0) & (step.over | (size.astype(target.dtype) >= self.n_step))
        )
        with table.whenever(due):
            table.learn(*from_pair(kept[0], actions), target, rho)
        return Pending(size - due.astype(jnp.int32), queue, streak)
