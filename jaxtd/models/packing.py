"""Pack ragged outcome lists into the rows that `core.task.OutcomeTable` samples from."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import DTypeLike

from jaxtd.core.task import OutcomeTable, Row
from jaxtd.models.outcomes import Outcomes

# Rows of 4 or 8 words are one load, and are the fastest if their first and last words are used.
CERTAIN = Row(codes=(3,), rewards=(0,), edges=())
ONE_REWARD = Row(codes=(1, 3), rewards=(0, 0), edges=(2,))  # where a pair decides its reward
TWO = Row(codes=(0, 1), rewards=(2, 3), edges=(7,))
THREE = Row(codes=(0, 1, 2), rewards=(3, 4, 5), edges=(6, 7))  # as in a slippery gridworld
SLACK = 1.25  # times the memory, at the most, to make all lists alike
CHUNK, THREADS = 2**17, 4  # outcomes packed at a time by each thread, to bound temporaries


def alias_tables(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's alias table for each row of `shares`, which ascends and averages 1.

    Returns the share that each column keeps and the column that fills the rest. Light columns
    are filled from the heavy ones in turn, and a heavy one that runs low from the next: merging
    the running deficit with the running surplus finds all those turns at once.
    """
    width = shares.shape[1]
    heavy = shares >= 1
    heavy[:, -1] = True
    deficit = np.cumsum(np.where(heavy, 0, 1 - shares), axis=1)
    deficit = np.pad(deficit, ((0, 0), (1, 0)))  # before each column, then in all
    surplus = np.cumsum(np.where(heavy, np.maximum(shares - 1, 0), 0), axis=1)
    merged = np.argsort(np.hstack([surplus, deficit[:, :-1]]), axis=1, kind="stable")
    rank = np.empty_like(merged)
    np.put_along_axis(rank, merged, np.arange(2 * width), axis=1)
    columns = np.arange(width)
    filled, spent = rank[:, :width] - columns, rank[:, width:] - columns
    left = 1 + surplus - np.maximum(np.take_along_axis(deficit, filled, axis=1), surplus)
    alias = np.minimum(np.where(heavy, columns + 1, spent), width - 1)
    return np.where(heavy, left, shares).clip(0, 1), alias


def in_slots(lists: Outcomes, which: np.ndarray, slots: int) -> tuple[np.ndarray, np.ndarray]:
    """For lists that fit so many slots: the outcome in each, and the edges between them."""
    entries, probability = lists.rarest_first(which, slots)
    return entries, np.cumsum(probability[:, :-1], axis=1)


def _rows(
    lists: Outcomes, which: np.ndarray, rows: int, slots: int
) -> tuple[np.ndarray, np.ndarray]:
    """For lists of `rows` rows each: the outcome in every slot, and the edges between slots."""
    if rows == 1:
        entries, edges = in_slots(lists, which, slots)
        return entries[:, None], edges[:, None]
    entries, probability = lists.rarest_first(which, rows)
    kept, alias = alias_tables(probability * rows)
    filler = np.take_along_axis(entries, alias, axis=1)
    return np.stack([entries] + [filler] * (slots - 1), -1), np.stack([kept] * (slots - 1), -1)


def _pair_decides_reward(lists: Outcomes) -> bool:
    changes = np.diff(lists.reward, prepend=0, append=0) != 0
    changes[lists.offsets] = False
    return not changes.any()


def _row(longest: int, starts: int, lists: Outcomes) -> Row:
    """The narrowest row for a model. Two outcomes are enough for the start's alias table."""
    noisy = lists.noise is not None
    if longest <= 2 and not noisy and _pair_decides_reward(lists):
        return CERTAIN if longest == starts == 1 else ONE_REWARD
    row = TWO if longest <= 2 else THREE
    return row._replace(noise=tuple(row.width + i for i in row.codes)) if noisy else row


def _lay_out(sizes: np.ndarray, lists: Outcomes) -> tuple[Row, np.ndarray]:
    """The row for lists of these sizes, the last of which is the start's, and how many each has."""

    def rows_in(row: Row) -> np.ndarray:
        rows, long = np.ones(len(sizes), np.int64), sizes > len(row.codes)
        rows[long] = 2 ** np.ceil(np.log2(sizes[long]))
        return rows

    row = _row(sizes[:-1].max(initial=1), sizes[-1], lists)
    rows = rows_in(row)
    most = rows[:-1].max(initial=1)
    if most > 1 and most * len(rows[:-1]) <= SLACK * rows[:-1].sum():
        # Alias tables of one size are found without a look-up, and need two outcomes to a row.
        row = _row(2, sizes[-1], lists)
        rows = rows_in(row)
        rows[:-1] = most
    return row, rows


def _fill(
    lists: Outcomes, firsts: np.ndarray, rows: np.ndarray, words: np.ndarray, row: Row
) -> None:
    sizes, slots = np.diff(lists.offsets), len(row.codes)

    def fill(which: np.ndarray) -> None:
        count = rows[which[0]]
        entries, edges = _rows(lists, which, count, slots)
        at = firsts[which, None] + np.arange(count)
        block = np.zeros((*at.shape, row.width), words.dtype)
        floats = block.view(f"f{words.itemsize}")
        block[..., row.codes] = 2 * lists.next_state[entries] + lists.ends[entries]
        floats[..., row.rewards], floats[..., row.edges] = lists.reward[entries], edges
        if lists.noise is not None:
            floats[..., row.noise] = lists.noise[entries]
        words[at] = block

    parts = []
    for count in np.unique(rows).tolist():
        matching = np.flatnonzero((rows == count) & (sizes > 0))
        step = max(CHUNK // (count * slots), 1)
        parts += [matching[begin : begin + step] for begin in range(0, len(matching), step)]
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(fill, parts))


def pack(
    outcomes: Outcomes | None, start: np.ndarray, terminal: np.ndarray, dtype: DTypeLike
) -> OutcomeTable:
    """Pack a model's outcomes, or only its start distribution if there are none."""
    states = np.flatnonzero(start)
    lists = [] if outcomes is None else [outcomes]
    offsets, nothing = np.array([0, len(states)]), np.zeros(len(states))
    lists.append(Outcomes(offsets, states, start[states], nothing, terminal[states], None))

    sizes = np.concatenate([np.diff(x.offsets) for x in lists])
    row, rows = _lay_out(sizes, lists[0])
    alike = (rows[:-1] == rows[0]).all()
    order = slice(None) if alike else np.argsort(-rows, kind="stable")
    firsts = np.empty_like(rows)
    firsts[order] = np.cumsum(rows[order]) - rows[order]
    shape = int(rows.sum()), row.width
    if shape[0] * shape[1] >= 2**31:
        raise ValueError("The model's outcomes exceed 2**31 words. Use matrix=False.")

    # An unavailable action keeps a row of zeros, which only a diverged run can reach.
    words = np.zeros(shape, f"i{np.dtype(dtype).itemsize}")
    if outcomes is not None:
        _fill(outcomes, firsts[:-1], rows[:-1], words, row)
    _fill(lists[-1], firsts[-1:], rows[-1:], words, row)
    masks = (rows - 1).astype(np.int32)
    spans = None if alike else (2 * firsts + rows).astype(np.int32)
    mask = masks[0] if alike and outcomes is not None else 0
    return OutcomeTable(words.ravel(), spans, mask or None, masks[-1] or None, len(sizes) - 1, row)  # type: ignore[arg-type]
