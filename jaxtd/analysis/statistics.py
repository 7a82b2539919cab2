"""Summaries, paired comparisons, and choosing a best setting without flattering it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxtd import checks
from jaxtd.analysis import intervals, selection
from jaxtd.text import Summarised

LOWER_IS_BETTER = ("regret", "value_error")


class Scores(NamedTuple):
    """One number a run, over the swept dimensions and then `seed`."""

    values: xr.DataArray
    counted: xr.DataArray  # False for runs that an interrupt left out
    metric: str

    def estimate(self, interval: str, level: float) -> xr.Dataset:
        """Each setting's mean and interval."""
        shape, dims = self.values.shape, self.values.dims[:-1]
        values, counted = (x.values.reshape(-1, shape[-1]) for x in (self.values, self.counted))
        found = intervals.by_row(values, counted, interval, level)._asdict()
        coords = {dim: self.values[dim].values for dim in dims}
        return xr.Dataset(
            {name: (dims, x.reshape(shape[:-1])) for name, x in found.items()}, coords
        )

    def at(self, place: Any) -> "Scores":
        """The runs at these positions. A lone seed stays a dimension."""
        if isinstance(place.get("seed"), int):
            place = place | {"seed": [place["seed"]]}
        return Scores(self.values.isel(place), self.counted.isel(place), self.metric)


def by_setting(table: xr.Dataset, dims: tuple[str, ...]) -> pd.DataFrame:
    """A row for each setting, and so one if nothing was swept."""
    return table.to_dataframe(dims) if dims else table.expand_dims("setting").to_dataframe()


def _interval_text(low: float, high: float, level: float) -> str:
    return (
        "none (too few seeds)" if np.isnan(low) else f"[{low:.4g}, {high:.4g}] ({100 * level:g}%)"
    )


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Winner(Summarised, Mapping[str, Any]):
    """A best setting, scored on seeds that did not choose it. As a mapping, it is the setting."""

    setting: dict[str, Any]
    metric: str
    score: float
    low: float
    high: float
    level: float
    seeds: list[int]  # those it was scored on

    def __getitem__(self, name: str) -> Any:
        return self.setting[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.setting)

    def __len__(self) -> int:
        return len(self.setting)

    def _facts(self) -> tuple[str, dict[str, Any]]:
        return f"Best: {selection.describe(self.setting)}", {
            self.metric: f"{self.score:.4g} on {len(self.seeds):,} held-out seeds",
            "interval": _interval_text(self.low, self.high, self.level),
        }


class Winners(Summarised, dict[Any, Winner]):
    """The best setting in each group, by the group's label."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each winner."""
        rows = [x.setting | {"score": x.score, "low": x.low, "high": x.high} for x in self.values()]
        return pd.DataFrame(rows)

    def _facts(self) -> tuple[str, dict[str, Any]]:
        first = next(iter(self.values()))
        facts = {
            selection.describe(
                x.setting
            ): f"{x.score:.4g}, interval {_interval_text(x.low, x.high, x.level)}"
            for x in self.values()
        }
        return f"Best settings by {first.metric}, on {len(first.seeds):,} held-out seeds", facts


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Summarised):
    """`a` minus `b`, paired by seed."""

    a: dict[str, Any]
    b: dict[str, Any]
    metric: str
    difference: float
    low: float
    high: float
    level: float
    probability_of_improvement: float  # that a run of `a` is better than an independent one of `b`
    seeds: list[int]

    def _facts(self) -> tuple[str, dict[str, Any]]:
        paired = f"{len(self.seeds):,} paired seeds"
        return f"({selection.describe(self.a)}) minus ({selection.describe(self.b)})", {
            f"difference in {self.metric}": f"{self.difference:.4g} over {paired}",
            "interval": _interval_text(self.low, self.high, self.level),
            "probability of improvement": f"{self.probability_of_improvement:.3f}",
        }


def compare(scores: Scores, a: Any, b: Any, interval: str, level: float) -> Comparison:
    """The paired difference between two settings, on seeds that chose neither."""
    places = [selection.one_setting(scores.values, x) for x in (a, b)]
    if any("seed" in place for place in places):
        raise ValueError(
            "compare pairs the settings over all their seeds, so a setting cannot name a seed."
        )
    first, second = map(scores.at, places)
    seeds = scores.values["seed"].values
    paired = first.counted.values & second.counted.values
    for winner in (x for x in (a, b) if isinstance(x, Winner)):
        paired &= np.isin(seeds, winner.seeds)
    x, y = first.values.values[paired], second.values.values[paired]
    mean, low, high = (float(v[0]) for v in intervals.estimate((x - y)[:, None], interval, level))
    chance = intervals.chance_above(*((y, x) if scores.metric in LOWER_IS_BETTER else (x, y)))
    named = [selection.labels_at(scores.values, place) for place in places]
    return Comparison(
        named[0], named[1], scores.metric, mean, low, high, level, chance, seeds[paired].tolist()
    )


def best(scores: Scores, by: Any, interval: str, level: float) -> Winner | Winners:
    """Choose on the first half of the seeds, and score on the second."""
    dims = selection.swept(scores.values)
    named = [] if by is None else [by] if isinstance(by, str) else list(by)
    groups = [checks.one_of("by", selection.ALIASES.get(name, name), dims) for name in named]
    half = (scores.values.sizes["seed"] + 1) // 2
    choosing = scores.at({"seed": slice(half)}).estimate("t", level)["mean"]
    merit = (-choosing if scores.metric in LOWER_IS_BETTER else choosing).fillna(-np.inf)
    held_out = scores.at({"seed": slice(half, None)})

    winners = Winners()
    for group in np.ndindex(*(merit.sizes[dim] for dim in groups)):
        place: dict[Any, int] = dict(zip(groups, group, strict=True))
        among = merit.isel(place)
        place |= zip(
            among.dims, map(int, np.unravel_index(among.values.argmax(), among.shape)), strict=True
        )
        values, counted, _ = held_out.at(place)
        found = intervals.estimate(values.values[counted.values, None], interval, level)
        setting, seeds = (
            selection.labels_at(scores.values, place),
            values["seed"].values[counted.values].tolist(),
        )
        key = tuple(setting[dim] for dim in groups)
        score, low, high = (float(x[0]) for x in found)
        winners[key[0] if len(key) == 1 else key] = Winner(
            setting, scores.metric, score, low, high, level, seeds
        )
    return winners if groups else winners[()]
