"""A model as the learning loop sees it: something to draw outcomes from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from chex import Numeric
from jax import Array

from jaxtd.core.access import by_bits, from_words, gather, once, pick, together
from jaxtd.core.draws import Draw
from jaxtd.core.pytree import Node, static
from jaxtd.core.retracing import retraced


class Outcome(NamedTuple):
    """One draw from the model."""

    state: Array
    reward: Array
    ends: Array


class Row(NamedTuple):
    """Which words of a row hold each of its outcomes, rarest first."""

    codes: tuple[int, ...]  # twice the next state, plus 1 for an end
    rewards: tuple[int, ...]
    edges: tuple[int, ...]  # the cumulative probabilities between outcomes
    noise: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return max(self.codes + self.edges + self.noise) + 1


class OutcomeTable(Node):
    """Outcome lists packed into rows.

    A short list is one row. A long one is an alias table: a power of two of equally likely rows.
    The last list is the start's. Lists of unlike sizes lie longest first.
    """

    rows: Array  # (rows * width,) words
    # Twice each list's first row, plus its rows, which divide that; None if the pairs' are alike.
    spans: Array | None
    mask: Array | None  # that of lists which are alike; None if each is one row
    start_mask: Array | None  # None if the start's list is one row
    pairs: int = static()  # the number of lists before the start's
    row: Row = static()

    def sample(
        self, state: Array, action: Array, actions: int, restart: Array, draw: Draw
    ) -> Outcome:
        """Draw an outcome of the action, or a start state where `restart` is set."""
        row = jnp.where(restart, self.pairs, state * actions + action)
        start_mask, mask = (0 if x is None else x for x in (self.start_mask, self.mask))
        row *= mask + 1
        if self.start_mask is not None or self.mask is not None:
            mask = jnp.where(restart, start_mask, mask)
        if self.spans is not None:
            span = pick(self.spans, row)
            row, mask = (span & span - 1) >> 1, (span & -span) - 1
        row += draw.coarse.astype(jnp.int32) & mask

        dtype = jnp.dtype(f"float{8 * self.rows.dtype.itemsize}")
        code, reward, *noisy = self._slot(row * self.row.width, draw.fraction(mask).astype(dtype))
        code, reward = code.astype(jnp.int32), from_words(reward, dtype)
        if noisy:
            spread = pick(self.rows, noisy[0])
            reward = draw.blurred(reward, from_words(spread, dtype))
        return Outcome(code >> 1, reward, code & 1 == 1)

    def _slot(self, at: Array, fraction: Array) -> tuple[Array, ...]:
        """The code and reward that `fraction` falls on in a row, and where any noise is."""
        codes, rewards, edges, noise = self.row
        words, fraction = gather(self.rows, at, self.row.width - len(noise)), once(fraction)
        fields = [[words[i] for i in places] for places in (codes, rewards)]
        fields += [[at + i for i in noise]] if noise else []
        chosen, *others = zip(*fields, strict=True)
        for option, edge in zip(others, edges, strict=True):
            passed = fraction >= from_words(words[edge], fraction.dtype)
            chosen = tuple(jnp.where(passed, *pair) for pair in zip(option, chosen, strict=True))
        return together(*chosen)


class OutcomeCodes(Node):
    """Outcomes of one word each, where all lists share a few edges and rewards, as in a gridworld.

    The slot that a draw falls in is then known before the list is, so only that slot is read.
    """

    codes: Array  # each pair's slots, then the start states; see `encode`
    edges: Array  # (slots - 1,) the last 31-bit number in each slot
    rewards: Array  # a power of two of them
    starts: Array | None  # how many, all equally likely; None for one
    pairs: int = static()

    @staticmethod
    def encode(state: Any, reward: Any, ends: Any, rewards: int) -> Any:
        """A next state, a place among so many `rewards`, and an end, in one integer."""
        return 2 * (state * rewards + reward) + ends

    def sample(
        self, state: Array, action: Array, actions: int, restart: Array, draw: Draw
    ) -> Outcome:
        """Draw an outcome of the action, or a start state where `restart` is set."""
        slots, point = len(self.edges) + 1, (draw.coarse >> 1).astype(jnp.int32)
        slot = sum((point > edge).astype(jnp.int32) for edge in self.edges)
        first = self.pairs * slots + (0 if self.starts is None else draw.below(self.starts))
        at = jnp.where(restart, first, (state * actions + action) * slots + slot)
        code = pick(self.codes, at)
        reward = once(by_bits(list(self.rewards), code >> 1))
        return Outcome(code >> len(self.rewards).bit_length(), reward, code & 1 == 1)


class OutcomeFunction(Node):
    """Outcomes computed at each step, with no transition table."""

    start: OutcomeTable  # the start's list alone
    terminal: Array  # (states,)
    # (state, action) -> probability, next state, reward, ends, noise; each (outcomes,)
    function: Callable[[Array, Array], tuple[Array, ...]] = static()
    noisy: bool = static()

    def sample(
        self, state: Array, action: Array, actions: int, restart: Array, draw: Draw
    ) -> Outcome:
        """Draw an outcome of the action, or a start state where `restart` is set."""
        first = self.start.sample(state, action, actions, jnp.asarray(True), draw)
        probability, next_state, reward, ends, noise = retraced(
            lambda: self.function(state, action)
        )
        dtype = first.reward.dtype
        chosen = draw.among(probability.astype(dtype))

        def drawn(values: Array, dtype: Any) -> Array:
            return values.at[chosen].get(mode="promise_in_bounds").astype(dtype)

        state = once(jnp.clip(drawn(next_state, jnp.int32), 0, len(self.terminal) - 1))
        paid = drawn(reward, dtype)
        paid = draw.blurred(paid, drawn(noise, dtype)) if self.noisy else paid
        moved = state, paid, drawn(ends, bool) | pick(self.terminal, state)
        pairs = zip(first, moved, strict=True)
        return once(Outcome(*(jnp.where(restart, *pair) for pair in pairs)))


class Task(Node):
    """A model on the device, with its discount and horizon. `MDP.task()` builds one."""

    outcomes: OutcomeTable | OutcomeCodes | OutcomeFunction
    available: Array  # (states, actions)
    terminal: Array  # (states,)
    discount: Numeric
    horizon: Numeric
    endless: Numeric  # never reset: `horizon` then only paces the exploration schedule
    longest: float = static()  # a bound on an episode's length, to size windows under `jit`
    dtype: Any = static()
