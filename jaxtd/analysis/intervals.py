"""Intervals over seeds. Missing runs are left out by the caller, so a NaN here spreads."""

import bisect
from typing import NamedTuple

import numpy as np
from scipy import special  # scipy.stats takes as long to import as JAX

from jaxtd import checks

KINDS = ("t", "bootstrap", "tolerance")
RESAMPLES = 2000
COVERED = 0.9  # the share of single runs that a tolerance interval holds
CHUNK = 2**20  # numbers handled at a time, so that temporaries stay small beside the data


class Estimate(NamedTuple):
    """A mean over seeds and its interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _student(values: np.ndarray, level: float) -> np.ndarray:
    half = (
        special.stdtrit(len(values) - 1, (1 + level) / 2)
        * values.std(0, ddof=1)
        / len(values) ** 0.5
    )
    return values.mean(0) + np.array([-half, half])


def _tolerance(values: np.ndarray, level: float) -> np.ndarray:
    """Wilks's interval between order statistics, which assumes nothing of the distribution."""
    count = len(values)
    inside = bisect.bisect_left(range(count), level, key=lambda k: special.bdtr(k, count, COVERED))
    rank = (count - inside) // 2
    if rank == 0:
        return np.full((2, values.shape[1]), np.nan)
    return np.partition(values, [rank - 1, count - rank], axis=0)[[rank - 1, count - rank]]


def _bootstrap(values: np.ndarray, level: float, columns: list[slice]) -> np.ndarray:
    """Percentiles of resampled means, widened for small samples as in Hesterberg (2015)."""
    count, random = len(values), np.random.default_rng(0)
    means, batch = np.empty((values.shape[1], RESAMPLES)), max(CHUNK // count, 50)
    for first in range(0, RESAMPLES, batch):
        rows = range(first, min(first + batch, RESAMPLES))
        weights = np.array(
            [np.bincount(random.integers(count, size=count), minlength=count) / count for _ in rows]
        )
        for part in columns:
            means[part, first : rows.stop] = values[:, part].T @ weights.T
    tail = special.ndtr((count / (count - 1)) ** 0.5 * special.stdtrit(count - 1, (1 - level) / 2))
    return np.quantile(means, [tail, 1 - tail], axis=1, overwrite_input=True)


def estimate(values: np.ndarray, interval: str = "t", level: float = 0.95) -> Estimate:
    """The mean and interval of each column of a (seeds, columns) array; one seed gives none."""
    checks.one_of("interval", interval, KINDS)
    if not 0 < checks.number("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, as in 0.95, not {level}.")
    count, width = values.shape
    mean = values.mean(0, dtype=float) if count else np.full(width, np.nan)
    bounds = np.full((2, width), np.nan)
    if count > 1:
        step = max(CHUNK // count, 1)
        columns = [slice(first, first + step) for first in range(0, width, step)]
        if interval == "bootstrap":
            bounds = _bootstrap(values, level, columns)
        else:
            for part in columns:
                bounds[:, part] = (_student if interval == "t" else _tolerance)(
                    values[:, part].astype(float), level
                )
    return Estimate(mean, *np.where(np.isnan(mean), np.nan, bounds))


def by_row(values: np.ndarray, counted: np.ndarray, interval: str, level: float) -> Estimate:
    """Estimates for each row of a (settings, seeds) array, over its `counted` seeds."""
    found = np.empty((3, len(values)))
    patterns: dict[bytes, list[int]] = {}
    for row, mask in enumerate(counted):
        patterns.setdefault(mask.tobytes(), []).append(row)
    for rows in patterns.values():
        found[:, rows] = estimate(values[np.ix_(rows, counted[rows[0]])].T, interval, level)
    return Estimate(*found)


def chance_above(a: np.ndarray, b: np.ndarray) -> float:
    """The probability that a run of `a` beats an independent run of `b`, with ties as half."""
    if not len(a) or np.isnan(a).any() or np.isnan(b).any():
        return np.nan
    b = np.sort(b)
    beaten = b.searchsorted(a, "left") + b.searchsorted(a, "right")  # twice, and ties once
    return float(beaten.mean() / (2 * len(b)))
