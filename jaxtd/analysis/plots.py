"""Curves and heat maps. Lines differ in colour, dash and marker, so they also read in grey."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxtd import checks
from jaxtd.analysis import intervals, selection
from jaxtd.analysis.statistics import LOWER_IS_BETTER, Scores, Winner, Winners

# Okabe and Ito's palette for colour-blind readers, without its yellow.
COLOURS = ("#0072B2", "#E69F00", "#000000", "#009E73", "#D55E00", "#56B4E9", "#CC79A7")
DASHES = ("-", "--", ":", "-.")
MARKERS = "os^Dv<>PX*h"
MOST_POINTS = 1000  # on a curve; longer ones are averaged down
LONGEST_LEGEND = 20
Place = dict[Hashable, Any]


def plain(text: Any) -> str:
    """Text that matplotlib shows as typed: not as mathematics, and not hidden from legends."""
    text = str(text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def axes(ax: Axes | None, size: tuple[float, float] = (7.5, 4.5)) -> Axes:
    """The given axes, or those of a new figure."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def _lines(
    ax: Axes, data: xr.DataArray, places: Sequence[Place], curves: Sequence[Any], points: int
) -> None:
    """Draw `(x, estimate)` curves, coloured by their first setting and dashed by the rest."""
    settings = [selection.labels_at(data, place) for place in places]
    varied = [dim for dim in settings[0] if len({x[dim] for x in settings}) > 1]
    firsts = list(dict.fromkeys(x[varied[0]] for x in settings)) if varied else [None]
    drawn = [0] * len(firsts)
    for number, (setting, (x, found)) in enumerate(zip(settings, curves, strict=True)):
        group = firsts.index(setting[varied[0]]) if varied else 0
        within = drawn[group] if len(firsts) < len(settings) else group
        drawn[group] += 1
        name = selection.describe({dim: setting[dim] for dim in varied})
        if len(settings) > LONGEST_LEGEND:
            name = selection.describe({varied[0]: setting[varied[0]]}) if drawn[group] == 1 else ""
        step = max(len(x) // points, 1)
        style: dict[str, Any] = {
            "color": COLOURS[group % len(COLOURS)],
            "linestyle": DASHES[within % len(DASHES)],
        }
        marker = MARKERS[
            (group + len(firsts) * (drawn[group] - 1) // len(DASHES) * (drawn[group] > len(DASHES)))
            % len(MARKERS)
        ]
        marks = number * step // len(settings), step
        ax.plot(
            x, found.mean, marker=marker, markersize=4, markevery=marks, label=plain(name), **style
        )
        ax.fill_between(x, found.low, found.high, color=style["color"], alpha=0.18, linewidth=0)
    if varied and len(firsts) <= LONGEST_LEGEND:
        outside = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)} if len(settings) > 5 else {}
        ax.legend(fontsize="small", handlelength=3.5, frameon=False, **outside)  # type: ignore[call-overload]
    ax.set_title(
        plain(selection.describe({dim: x for dim, x in settings[0].items() if dim not in varied}))
    )
    ax.grid(alpha=0.25)


def _band(interval: str, level: float) -> str:
    held = (
        f"{intervals.COVERED:.0%} of runs"
        if interval == "tolerance"
        else f"{100 * level:g}% interval"
    )
    return f" (band: {held})"


def _held_out(data: xr.DataArray, winner: Winner, allowed: Place) -> list[Place]:
    """A winner's place, on its held-out seeds, unless none of its runs is `allowed`."""
    place = selection.one_setting(data, winner, rest=allowed)
    seeds = np.atleast_1d(allowed.get("seed", range(data.sizes["seed"])))
    if winner.seeds:
        seeds = seeds[np.isin(data["seed"][seeds], winner.seeds)]
    shown = len(seeds) and all(np.isin(place[dim], x).all() for dim, x in allowed.items())
    return [place | {"seed": seeds}] if shown else []


def places_of(data: xr.DataArray, settings: Any, narrow: Mapping[str, Any]) -> list[Place]:
    """Where to draw curves: for all settings, one, a list of them, or the winners of `best`."""
    if settings is None:
        return list(selection.settings(data, narrow))
    listed = settings.values() if isinstance(settings, Winners) else settings
    several = isinstance(listed, Iterable) and not isinstance(listed, Mapping | str)
    places, allowed = [], selection.positions(data, narrow)
    for one in listed if several else [listed]:
        if isinstance(one, Winner):
            places += _held_out(data, one, allowed)
        else:
            places.append(selection.one_setting(data, one, rest=allowed))
    if not places:
        raise ValueError("These settings and labels leave no run to draw.")
    return places


def learning_curves(
    curves: xr.DataArray,
    counted: xr.DataArray,
    places: Sequence[Place],
    smooth: int | None,
    interval: str,
    level: float,
    ax: Axes | None,
) -> Axes:
    """One curve per place, each point a mean over `smooth` records of each run."""
    time = curves.dims[-1]
    ends = curves[time].values
    width = -(-len(ends) // MOST_POINTS) if smooth is None else checks.count("smooth", smooth)
    firsts = np.arange(0, len(ends), max(width, 1))
    spans = np.diff(ends, prepend=0)
    lines = []
    for place in places:
        values, mask = (
            np.atleast_2d(curves.isel(place).values),
            np.atleast_1d(counted.isel(place).values),
        )
        values = values if mask.all() else values[mask]
        if width > 1 and len(ends):
            # Only the last record can be short of the others.
            short = values[:, -1] * (1 - spans[-1] / spans[0])
            values = np.add.reduceat(values, firsts, axis=1).astype(float)
            values[:, -1] -= short
            values /= np.add.reduceat(spans, firsts) / spans[0]
        lines.append(
            (
                ends[np.minimum(firsts + width, len(ends)) - 1],
                intervals.estimate(values, interval, level),
            )
        )
    ax = axes(ax)
    _lines(ax, curves, places, lines, points=8)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(
        xlabel=curves[time].attrs["long_name"],
        ylabel=curves.attrs["long_name"] + _band(interval, level),
    )
    return ax


def _varied(scores: Scores, chosen: Mapping[str, Any], given: Sequence[str | None]) -> list[str]:
    """The dimensions to plot against: those given, then the longest of the rest, numbers first."""
    data, fixed = scores.values, selection.positions(scores.values, chosen)
    free = [dim for dim in selection.swept(data) if not isinstance(fixed.get(dim), int)]
    named = [
        x and checks.one_of("The dimension to plot", selection.ALIASES.get(x, x), free)
        for x in given
    ]
    rest = sorted(
        set(free) - set(named),
        key=lambda x: (data[x].dtype.kind not in "fi", -data.sizes[x], free.index(x)),
    )
    if len(rest) < named.count(None):
        raise ValueError(
            f"This plot needs {len(given)} swept setting(s), and there are {len(free)}: {free}."
        )
    return [name or rest.pop(0) for name in named]


def _ticks(values: np.ndarray) -> list[str]:
    return [f"{x:.4g}" if isinstance(x, float) else plain(x) for x in values.tolist()]


def sensitivity(
    scores: Scores,
    over: str | None,
    chosen: Mapping[str, Any],
    interval: str,
    level: float,
    ax: Axes | None,
) -> Axes:
    """The score against one setting, with a line for each combination of the others."""
    (over,) = _varied(scores, chosen, [over])
    places = list(selection.settings(scores.values, chosen, apart=(over,)))
    found = [scores.at(place).estimate(interval, level) for place in places]
    labels = found[0][over].values
    numeric = labels.dtype.kind in "fi" and np.isfinite(labels).all()
    order = np.argsort(labels) if labels.dtype.kind in "fi" else np.arange(len(labels))
    x = labels[order] if numeric else np.arange(len(labels))
    lines = [
        (x, intervals.Estimate(*(one[name].values[order] for name in intervals.Estimate._fields)))
        for one in found
    ]
    ax = axes(ax)
    _lines(ax, scores.values, places, lines, points=25)
    if not numeric:
        ax.set_xticks(x, _ticks(labels[order]))
    elif len(x) > 2 and x[0] > 0 and np.diff(x).max() > 5 * np.diff(x).min():
        ax.set_xscale("log")
    ax.set(xlabel=plain(over), ylabel=scores.values.attrs["long_name"] + _band(interval, level))
    return ax


def ink(colour: Any) -> str:
    """Black or white, whichever reads on a colour."""
    return "black" if np.dot(colour[:3], (0.3, 0.59, 0.11)) > 0.5 else "white"


def heatmap(
    scores: Scores, x: str | None, y: str | None, chosen: Mapping[str, Any], ax: Axes | None
) -> Axes:
    """The mean score over two settings. Brighter is better."""
    x, y = _varied(scores, chosen, [x, y])
    others = [dim for dim in selection.swept(scores.values) if dim not in (x, y)]
    place = selection.one_setting(scores.values, chosen, others)
    means = scores.at(place).estimate("t", 0.95)["mean"].transpose(y, x)
    ax = axes(ax)
    colours = "viridis_r" if scores.metric in LOWER_IS_BETTER else "viridis"
    image = ax.imshow(means.values, origin="lower", aspect="auto", cmap=colours)
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        step = -(-means.sizes[dim] // 12)
        axis.set_ticks(range(0, means.sizes[dim], step), _ticks(means[dim].values[::step]))
    if max(means.shape) <= 12:
        for (row, column), value in np.ndenumerate(means.values):
            colour = "black" if np.isnan(value) else ink(image.cmap(image.norm(value)))
            ax.text(
                column,
                row,
                f"{value:.3g}",
                ha="center",
                va="center",
                color=colour,
                fontsize="small",
            )
    ax.figure.colorbar(image, ax=ax, label=scores.values.attrs["long_name"])
    title = selection.describe(selection.labels_at(scores.values, place))
    ax.set(xlabel=plain(x), ylabel=plain(y), title=plain(title))
    return ax
