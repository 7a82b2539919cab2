"""Draw a gridworld with its values and policy."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from jaxtd.analysis.plots import axes, ink, plain
from jaxtd.models import MDP

MOST_LABELLED = 20  # cells along a side; beyond it only colours and arrows fit
ENDS = {"G": "goal", "H": "hole"}
CORNERS = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) / 2


def draw(
    model: MDP,
    values: np.ndarray | None,
    shares: np.ndarray | None,
    seeds: int,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Colour cells by value, and draw each action's arrow as long as its share of the seeds."""
    if model.grid is None:
        raise ValueError(f"{model.name} is not a gridworld, so it has no layout to draw.")
    cells, marks, moves = model.grid
    height, width = marks.shape
    side = min(0.95, 9 / width, 7 / height)
    ax = axes(ax, (width * side + 1.8, height * side + 1))
    rows, columns = (cells + 1).T
    mark = marks[tuple(cells.T)]
    acting = ~model.terminal & (mark != "C")

    shown = np.full(marks.shape, np.nan)
    if values is not None:
        shown[tuple(cells[acting].T)] = values[acting]
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="white")
    image = ax.imshow(shown, cmap=colours, extent=(0.5, width + 0.5, height + 0.5, 0.5))
    if np.isfinite(shown).any():
        label = "value" if seeds == 1 else f"mean value over {seeds:,} seeds"
        ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)
    for symbol, face, hatch in (("#", "0.35", "xx"), ("C", "0.85", "//")):
        squares = np.argwhere(marks == symbol)[:, None, ::-1] + 1 + CORNERS
        # One path, since Matplotlib lays a hatch out anew for each.
        outline = Path.make_compound_path_from_polys(squares)
        ax.add_artist(PathPatch(outline, facecolor=face, hatch=hatch, edgecolor="0.1", linewidth=0))
    inks = np.array(
        [ink(x) for x in colours(image.norm(np.ma.masked_invalid(shown[tuple(cells.T)])))]
    )

    labelled = max(height, width) <= MOST_LABELLED
    if shares is not None:
        length = shares / np.maximum(shares.max(1, keepdims=True), 1e-9) if seeds == 1 else shares
        state, action = np.nonzero((length > 0.1) & acting[:, None])
        if len(state):
            down, right = (
                moves[action] * length[state, action, None] * (0.27 if labelled else 0.45)
            ).T
            style: dict[str, Any] = {
                "angles": "xy",
                "scale_units": "xy",
                "scale": 1,
                "units": "xy",
                "width": 0.035,
            }
            ax.quiver(
                columns[state],
                rows[state],
                right,
                down,
                color=inks[state],
                headlength=3.5,
                headaxislength=3.2,
                **style,
            )

    def write(state: Any, text: str, right: float, down: float, **style: Any) -> None:
        place = columns[state] + right, rows[state] + down
        ax.text(
            *place,
            text,
            color=inks[state],
            va="center",
            **{"ha": "center", "fontsize": 11 * side**0.7} | style,
        )  # type: ignore[arg-type]

    for state in np.flatnonzero(model.start > 0) if (model.start > 0).sum() < acting.sum() else []:
        write(state, "S", -0.35, -0.33, weight="bold")
    for symbol in np.unique(mark[model.terminal]):
        states, word = np.flatnonzero(model.terminal & (mark == symbol)), ENDS.get(symbol, "end")
        if labelled:
            for state in states:
                write(state, word, 0, 0, weight="bold")
        else:  # as markers, since thousands of texts take seconds
            letter = rf"$\mathbf{{{word[0].upper()}}}$"
            ax.scatter(
                columns[states], rows[states], (45 * side) ** 2, "black", marker=letter, lw=0
            )
    if labelled and values is not None and shares is not None:
        for state in np.flatnonzero(acting):
            write(
                state,
                f"{values[state]:.3g}" if abs(values[state]) >= 1 else f"{values[state]:.2f}",
                0,
                0.38,
            )
            if seeds > 1:
                write(
                    state,
                    f"{shares[state].max():.0%}",
                    0.47,
                    -0.37,
                    ha="right",
                    fontsize=8.5 * side**0.7,
                )

    for axis, size in ((ax.xaxis, width), (ax.yaxis, height)):
        axis.set_major_locator(MaxNLocator(min(size, MOST_LABELLED), integer=True, min_n_ticks=1))
        axis.set_ticks(np.arange(size + 1) + 0.5 if labelled else [], minor=True)
    ax.grid(which="minor", color="0.6", linewidth=0.5)
    ax.tick_params(which="both", length=0)
    ax.set(xlim=(0.5, width + 0.5), ylim=(height + 0.5, 0.5), title=plain(title))
    if seeds > 1:
        ax.set_xlabel("arrow length and percentage: share of seeds that choose the action")
    return ax
