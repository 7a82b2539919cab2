"""Code a model's outcomes in one word each for `core.task.OutcomeCodes`, if they allow it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from jaxtd.core.task import OutcomeCodes
from jaxtd.models.outcomes import Outcomes
from jaxtd.models.packing import CHUNK, in_slots

MOST = 16  # slots, and rewards; each costs a comparison at every step
RAREST = 2**-16  # a slot is drawn by 31 bits, which give this probability to five digits


def _padded(values: np.ndarray, fill: float, least: int = 1) -> np.ndarray:
    """A power of two of values. Few sizes let like models share a compiled program."""
    size = max(1 << (len(values) - 1).bit_length(), least)
    return np.pad(values, (0, size - len(values)), constant_values=fill)


def _distinct(values: np.ndarray) -> np.ndarray | None:
    """The distinct values in order, or None as soon as they are too many."""
    found = values[:0]
    for first in range(0, len(values), CHUNK):
        found = np.union1d(found, pd.unique(values[first : first + CHUNK]))
        if len(found) > MOST:
            return None
    return found


def coded(
    outcomes: Outcomes, start: np.ndarray, terminal: np.ndarray, dtype: DTypeLike
) -> OutcomeCodes | None:
    """None unless rewards and edges are few, no outcome is noisy or rare, and starts are even."""
    pairs, longest = len(outcomes.offsets) - 1, np.diff(outcomes.offsets).max()
    starts = np.flatnonzero(start)
    fits = longest <= MOST and pairs < 2**31 // (2 * MOST)
    if not fits or outcomes.noise is not None or np.ptp(start[starts]) > 0:
        return None
    if (rewards := _distinct(outcomes.reward)) is None or outcomes.probability.min() < RAREST:
        return None
    palette = _padded(rewards.astype(dtype), 0, least=4)

    parts = []
    floors: Any = np.zeros(1, dtype)  # where each slot begins
    for pair in np.array_split(np.arange(pairs), -(-pairs * longest // CHUNK)):
        entries, edges = in_slots(outcomes, pair, longest)
        edges = edges.astype(dtype)
        if (floors := _distinct(np.append(floors, edges))) is None:
            return None
        paid = np.searchsorted(rewards, outcomes.reward[entries]).astype(np.int32)
        fields = outcomes.next_state[entries], paid, outcomes.ends[entries]
        parts.append((OutcomeCodes.encode(*fields, len(palette)), edges))

    floors = _padded(floors, 1)
    slots = [
        np.take_along_axis(codes, (edges[:, None] <= floors[:, None]).sum(2), axis=1).ravel()
        for codes, edges in parts
    ]
    firsts = _padded(OutcomeCodes.encode(starts, 0, terminal[starts], len(palette)), 0)
    count = np.uint32(len(starts)) if len(starts) > 1 else None
    codes = np.concatenate([*slots, firsts], dtype=np.int32)
    lasts = (np.rint(floors[1:].astype(float) * 2**31) - 1).astype(np.int32)
    return OutcomeCodes(codes, lasts, palette, count, pairs)  # type: ignore[arg-type]
