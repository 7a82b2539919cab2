"""The result of many runs, with its statistics and plots."""

import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxtd import checks
from jaxtd.analysis import selection, statistics
from jaxtd.analysis.statistics import Comparison, Scores, Winner
from jaxtd.results import dataset, files
from jaxtd.results.runs import Runs
from jaxtd.results.solution import Solution
from jaxtd.runs import store
from jaxtd.runs.settings import label
from jaxtd.text import Summarised, some

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS = ("mean", "final", "regret", "value_error")
FINAL_SHARE = 10  # final performance is over the last tenth of the records


class Sweep(Summarised):
    """Runs over settings and seeds. `data` holds them as an `xarray.Dataset`.

    A `metric` is "mean" (return per episode, or reward per step under a step budget), "final"
    (the same over the last tenth), "regret" or "value_error". An `interval` is "t",
    "bootstrap" or "tolerance". Plots take a label or list by dimension to narrow what is drawn.
    """

    def __init__(self, runs: Runs) -> None:
        self.source, self.model = runs, runs.plan.model
        self.data = dataset.build(runs.plan, runs.arrays)
        self._scores: dict[str, Scores] = {}

    @property
    def complete(self) -> bool:
        """False if the sweep was interrupted."""
        return self.source.complete

    def _by_run(self, rows: np.ndarray, name: str | None = None) -> xr.DataArray:
        plan = self.source.plan
        return xr.DataArray(rows.reshape(plan.shape), dataset.run_coords(plan), plan.dims, name)

    @functools.cached_property
    def status(self) -> xr.Dataset:
        """Each run's steps, finished episodes, cut episodes and divergence, whatever was kept."""
        return xr.Dataset({name: self._by_run(self.source.arrays[name]) for name in store.STATUS})

    @functools.cached_property
    def _counted(self) -> tuple[xr.DataArray, int]:
        """The runs that statistics use, and up to which episode or step.

        After an interrupt those are the finished runs or, if there are none, the records that
        all the begun ones reached. Means over unequal stretches of learning would not compare.
        """
        budget, done = self.source.plan.budget, self.source.progress
        if (done == budget.size).any():
            return self._by_run(done == budget.size), budget.size
        records = done // budget.record_every
        reach = int(records[records > 0].min()) * budget.record_every if records.any() else 0
        return self._by_run(records > 0), reach

    def _curve(self, name: str | None = None) -> xr.DataArray:
        name = name or ("rewards" if self.source.plan.budget.by_steps else "returns")
        self.source.need(checks.one_of("variable", name, store.CURVES))
        curve = self.data[name]
        return curve.sel({curve.dims[-1]: slice(self._counted[1])})

    def scores(self, metric: str = "mean") -> xr.DataArray:
        """One number for each run: what the statistics average over seeds."""
        scores = self._scored(metric)
        return scores.values.where(scores.counted)

    def _scored(self, metric: str) -> Scores:
        if checks.one_of("metric", metric, METRICS) not in self._scores:
            if metric in statistics.LOWER_IS_BETTER:
                values, title = self.source.final(metric), dataset.TITLES[metric]
            else:
                curve = self._curve()
                spans = np.diff(curve[curve.dims[-1]].values, prepend=0)
                first = 0 if metric == "mean" else len(spans) - max(len(spans) // FINAL_SHARE, 1)
                values = np.full(curve.shape[:-1], np.nan)
                if len(spans):
                    weights = spans[first:] / spans[first:].sum()
                    values = np.einsum("...t,t->...", curve.values[..., first:], weights)
                title = f"{metric} {curve.attrs['long_name']}"
            values_by_run = self._by_run(values, metric).assign_attrs(long_name=title)
            self._scores[metric] = Scores(values_by_run, self._counted[0], metric)
        return self._scores[metric]

    def summary(
        self, *, interval: str = "t", level: float = 0.95, regret: bool | None = None
    ) -> pd.DataFrame:
        """A row per setting: mean, its interval, final, regret, seeds, diverged runs and cuts.

        Regret is included if the result keeps what it needs, unless `regret` says otherwise.
        """
        table = self._scored("mean").estimate(interval, level)
        with_regret = (
            self.source.can_evaluate() if regret is None else checks.flag("regret", regret)
        )
        for metric in ("final", "regret") if with_regret else ("final",):
            table[metric] = self._scored(metric).estimate("t", level)["mean"]
        table["seeds"] = self._counted[0].sum("seed")
        table["diverged"] = self.status["diverged"].sum("seed")
        table["cut_episodes"] = self.status["cuts"].sum("seed")
        return statistics.by_setting(table, self.source.plan.dims[:-1])

    def compare(
        self, a: Any, b: Any, *, metric: str | None = None, interval: str = "t", level: float = 0.95
    ) -> Comparison:
        """`a` minus `b`, paired by seed. Each is a dict of labels, a bare label, or a winner.

        With a winner, only its held-out seeds are used, and the metric defaults to its own.
        """
        metric = metric or next((x.metric for x in (a, b) if isinstance(x, Winner)), "mean")
        return statistics.compare(self._scored(metric), a, b, interval, level)

    def best(
        self, by: Any = None, *, metric: str = "mean", interval: str = "t", level: float = 0.95
    ) -> Any:
        """The best setting, or with `by` a dict of the best for each label of those dimensions.

        It is chosen on the first half of the seeds and scored on the second.
        """
        if by in METRICS:
            raise ValueError(
                f"by names a dimension to group on. To rank by {by}, pass metric={by!r}."
            )
        return statistics.best(self._scored(metric), by, interval, level)

    def solution(self, **setting: Any) -> Solution:
        """One run, named by a label for each dimension, `seed` included."""
        dims = list(self.source.plan.dims)
        place = selection.one_setting(self.status["steps"], setting, dims)
        return Solution.learned(self.source.one([place[dim] for dim in dims]))

    def plot_learning_curves(
        self,
        settings: Any = None,
        *,
        variable: str | None = None,
        smooth: int | None = None,
        interval: str = "t",
        level: float = 0.95,
        ax: "Axes | None" = None,
        **narrow: Any,
    ) -> "Axes":
        """Mean curves with bands, for all settings, a list of them, or the winners of `best`.

        `variable` is "returns", "lengths", "rewards", "regret" or "value_error".
        """
        from jaxtd.analysis import plots

        curves, counted = self._curve(variable), self._counted[0]
        places = plots.places_of(counted, settings, narrow)
        return plots.learning_curves(curves, counted, places, smooth, interval, level, ax)

    def plot_sensitivity(
        self,
        over: str | None = None,
        *,
        metric: str = "mean",
        interval: str = "t",
        level: float = 0.95,
        ax: "Axes | None" = None,
        **narrow: Any,
    ) -> "Axes":
        """A metric against one swept setting, with a line for each combination of the others."""
        from jaxtd.analysis import plots

        return plots.sensitivity(self._scored(metric), over, narrow, interval, level, ax)

    def plot_heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        metric: str = "mean",
        ax: "Axes | None" = None,
        **narrow: Any,
    ) -> "Axes":
        """A metric over two swept settings, at one value of each of the others."""
        from jaxtd.analysis import plots

        return plots.heatmap(self._scored(metric), x, y, narrow, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which `jaxtd.load` and plain xarray both open."""
        files.save_runs(path, "Sweep", self.source)

    def _facts(self) -> tuple[str, dict[str, Any]]:
        plan, arrays = self.source.plan, self.source.arrays
        facts = {
            "runs": f"{plan.runs:,} of {plan.budget.size:,} {plan.budget.unit}s, "
            f"{arrays['steps'].sum():,} steps in all"
        }
        facts |= {dim: some(labels) for dim, labels in dataset.run_coords(plan).items()}
        if plan.fixed:
            facts["fixed"] = ", ".join(
                f"{name}={label(value)}" for name, value in plan.fixed.items()
            )
        facts["variables"] = ", ".join(plan.budget.keep)
        if not self.complete:
            facts["incomplete"] = (
                f"{(self.source.progress < plan.budget.size).sum():,} runs were interrupted"
            )
        if arrays["diverged"].any():
            facts["diverged"] = f"{arrays['diverged'].sum():,} runs"
        return f"Sweep: {self.model.name}", facts
