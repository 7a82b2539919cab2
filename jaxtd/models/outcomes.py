"""Ragged outcome lists, and the one validation that every way of building a model goes through."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Listed(NamedTuple):
    """Unchecked outcomes, one entry each, in any order. `pair` is `state * actions + action`."""

    pair: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    ends: np.ndarray | None = None
    noise: np.ndarray | None = None

    def select(self, which: np.ndarray) -> "Listed":
        return Listed(*(None if field is None else field[which] for field in self))  # type: ignore[arg-type]


class Outcomes(NamedTuple):
    """Checked outcomes. Those of pair `i` are entries `offsets[i]` up to `offsets[i + 1]`."""

    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray  # the mean, where there is noise
    ends: np.ndarray
    noise: np.ndarray | None  # the standard deviation of a Gaussian added to the reward

    @property
    def pair(self) -> np.ndarray:
        """Each outcome's `state * actions + action`."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    def rarest_first(self, pairs: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """These pairs' entries and probabilities, padded to `width` with probability 0."""
        first, last = self.offsets[pairs, None], self.offsets[pairs + 1, None] - 1
        entries = first + np.arange(width)
        padding = entries > last
        entries = np.minimum(entries, last)
        probability = np.where(padding, 0, self.probability[entries])
        order = np.argsort(probability, axis=1, kind="stable")
        return np.take_along_axis(entries, order, 1), np.take_along_axis(probability, order, 1)


class OutcomeError(ValueError):
    """A fault in one outcome; `entry` lets a reader name the line it came from."""

    def __init__(self, message: str, entry: int = 0) -> None:
        super().__init__(message)
        self.entry = entry


def row_tolerance(outcomes: Any) -> Any:
    """How far rounding each probability to three decimals can move their sum, up to 0.005."""
    return np.minimum(5e-4 * outcomes, 5e-3) + 1e-9


def describe_pair(states: pd.Index, actions: pd.Index, pair: int) -> str:
    """Name a state and action in an error."""
    state, action = divmod(int(pair), len(actions))
    return f"State {states[[state]].tolist()[0]!r}, action {actions[[action]].tolist()[0]!r}"


def check(
    listed: Listed, states: pd.Index, actions: pd.Index, declared: np.ndarray, first: int = 0
) -> tuple[Listed, np.ndarray, np.ndarray]:
    """Validate and normalise the outcomes of `len(declared)` states from state `first` on.

    Pairs count from that state, and `declared` marks those known to be terminal. Returns the
    outcomes that can happen, the available actions and the terminal states.
    """
    width, pair, pairs = len(actions), listed.pair, len(declared) * len(actions)

    def refuse(bad: np.ndarray, fault: str, values: np.ndarray) -> None:
        if bad.any():
            entry = int(bad.argmax())
            place = describe_pair(states, actions, first * width + pair[entry])
            raise OutcomeError(f"{place}: {fault.format(values[entry])}.", entry)

    barred = np.repeat(declared, width)
    barred[pair[(listed.reward == -np.inf) & (listed.probability != 0)]] = True
    offered = ~barred[pair]
    valid = (listed.probability >= 0) & (listed.probability < np.inf)
    refuse(offered & ~valid, "probability {} is not between 0 and 1", listed.probability)
    possible = offered & (listed.probability > 0)
    inside = (listed.next_state >= 0) & (listed.next_state < len(states))
    refuse(possible & ~inside, "next state {} is not a state of the model", listed.next_state)
    refuse(possible & ~(listed.reward < np.inf), "the reward is {}", listed.reward)
    if listed.noise is not None:
        valid = (listed.noise >= 0) & (listed.noise < np.inf)
        refuse(possible & ~valid, "noise {} is not a standard deviation", listed.noise)

    sums = np.bincount(pair, listed.probability, pairs)
    sizes = np.bincount(pair[possible], minlength=pairs)
    wrong = (np.abs(sums - 1) > row_tolerance(sizes))[pair] & offered
    if wrong.any():
        hint = (
            "" if sums[pair[wrong.argmax()]] else " (a reward of -inf makes an action unavailable)"
        )
        refuse(wrong, "the probabilities sum to {:.6g}, not 1" + hint, sums[pair])

    available = (sizes > 0).reshape(-1, width)
    stuck = ~available.any(1) & ~declared
    if stuck.any():
        state = states[[first + int(stuck.argmax())]].tolist()[0]
        raise ValueError(f"State {state!r} has no available action and is not terminal.")

    state = pair // width
    moves = (listed.next_state != state + first) | (listed.reward != 0)
    if listed.noise is not None:
        moves |= listed.noise != 0
    terminal = np.ones(len(declared), bool)
    terminal[state[possible & moves]] = False
    available[terminal] = True

    possible &= ~terminal[state]
    listed = listed if possible.all() else listed.select(possible)
    # Sums that are right already are left alone, so that a saved model loads bit for bit.
    sums[np.abs(sums - 1) < 1e-12] = 1
    if (sums[sizes > 0] != 1).any():
        listed = listed._replace(probability=listed.probability / sums[listed.pair])
    return listed, available, terminal


def arrange(listed: Listed, terminal: np.ndarray, actions: int) -> Outcomes:
    """Sort checked outcomes by pair. Every action keeps a terminal state in place."""
    if listed.ends is None:
        listed = listed._replace(ends=np.zeros(len(listed.pair), bool))
    if listed.noise is not None and not listed.noise.any():
        listed = listed._replace(noise=None)
    resting = np.flatnonzero(np.repeat(terminal, actions))
    fills = resting, resting // actions, 1, 0, True, 0
    dtypes = np.int32, np.int32, float, float, bool, float

    def extend(field: Any, fill: Any, dtype: Any) -> Any:
        parts = field, np.broadcast_to(fill, resting.shape)
        return None if field is None else np.concatenate(parts, dtype=dtype, casting="unsafe")

    pair = extend(listed.pair, resting, np.int32)
    order = np.argsort(pair, kind="stable") if (pair[1:] < pair[:-1]).any() else slice(None)
    offsets = np.zeros(len(terminal) * actions + 1, np.int64)
    np.cumsum(np.bincount(pair, minlength=len(offsets) - 1), out=offsets[1:])
    del pair
    fields: list[Any] = [
        None if field is None else extend(field, fill, dtype)[order]
        for field, fill, dtype in zip(listed[1:], fills[1:], dtypes[1:], strict=True)
    ]
    outcomes = Outcomes(offsets, *fields)
    outcomes.ends[terminal[outcomes.next_state]] = True
    for field in outcomes:
        if field is not None:
            field.flags.writeable = False
    return outcomes
