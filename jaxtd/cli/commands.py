"""What the commands do."""

import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import click

import jaxtd as td
from jaxtd.analysis import statistics
from jaxtd.cli import parsing
from jaxtd.results.runs import Runs
from jaxtd.text import replacing, write_csv

INTERRUPTED = 130
FIGURES = (".png", ".pdf", ".svg")
MOST_ROWS = 200  # printed; --csv has them all


class Outputs(NamedTuple):
    """The files to write."""

    csv: Path | None
    figure: Path | None
    plot: str | None
    out: Path | None = None

    def check(self, source: Path, continuing: bool = False) -> None:
        """Refuse, before any work, what would fail or lose a file after it."""
        paths = [x.expanduser().resolve() for x in (self.csv, self.figure, self.out) if x]
        for path in paths:
            if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
                raise ValueError(
                    f"The folder {path.parent} does not exist, or cannot be written to."
                )
            if paths.count(path) > 1:
                raise ValueError(f"Two outputs are both named {path}.")
        for path in paths[: -1 if continuing and self.out else None]:
            if path == source.expanduser().resolve() and path.exists():
                raise ValueError(f"Writing {source} would replace the input.")
        if self.figure and self.figure.suffix.lower() not in FIGURES:
            raise ValueError(f"--figure must end in one of {', '.join(FIGURES)}.")
        if self.plot and not self.figure:
            raise ValueError("--plot chooses what --figure draws. Give --figure too.")


def _draw(result: td.Solution | td.Sweep, path: Path, plot: str | None) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 4.8), layout="constrained")
    ax, source = figure.add_subplot(), result.source
    solved_grid = isinstance(result, td.Solution) and result.model.grid is not None
    if plot == "grid" or (not plot and (solved_grid or not isinstance(source, Runs))):
        td.gw_plot(result, ax)
    elif not isinstance(source, Runs):
        raise ValueError(f"--plot {plot} draws learning, and this is an exact solution.")
    else:
        study = td.Sweep(source)
        kinds: dict[Any, Any] = {
            "sensitivity": study.plot_sensitivity,
            "heatmap": study.plot_heatmap,
        }
        kinds.get(plot, study.plot_learning_curves)(ax=ax)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=150)


def _report(result: td.Solution | td.Sweep, outputs: Outputs) -> None:
    if isinstance(result, td.Solution):
        table = result.policy
    elif {"returns", "rewards"} & set(result.data):
        table = result.summary()
    else:
        table = statistics.by_setting(result.status.sum("seed"), result.source.plan.dims[:-1])
    # Files come first, so that a closed pipe cannot lose them.
    try:
        if outputs.csv:
            write_csv(table.reset_index(), outputs.csv)
        if outputs.figure:
            _draw(result, outputs.figure, outputs.plot)
    finally:
        text = table.to_string(max_rows=MOST_ROWS, float_format="{:.5g}".format)
        click.echo(f"{result}\n\n{text}")


def _rescue(result: td.Solution | td.Sweep, saved: Path | None, prefix: str) -> None:
    """Say where a result is, after saving it to a new file if it is not yet `saved`."""
    if saved is None:
        with tempfile.NamedTemporaryFile(prefix=prefix, suffix=".nc", dir=".", delete=False) as new:
            saved = Path(new.name)
        result.save(saved)
    click.echo(f"What was learned is in {saved}.", err=True)


def show(file: Path, outputs: Outputs) -> int:
    """Report on a saved result."""
    outputs.check(file)
    _report(td.load(file), outputs)
    return 0


def learn(given: dict[str, Any], single: bool) -> int:
    """Solve or sweep, save, and report."""
    name, outputs = given.pop("model"), Outputs(*(given.pop(x) for x in Outputs._fields))
    outputs.check(Path(name), given["continue_"])
    reading, named = (
        {"start": list(given.pop("start")), "slip": given.pop("slip")},
        given.pop("config", ()),
    )
    options = {
        key: parsing.setting(key, x) if isinstance(x, tuple) else x
        for key, x in given.items()
        if x not in ((), None)
    }
    if named:
        options["configs"] = parsing.configs(named)
    model: Any = (
        td.load(name)
        if options["continue_"]
        else parsing.model(name, options.get("discount"), **reading)
    )

    result: td.Solution | td.Sweep
    if not single:
        result = td.sweep(model, **options)
    elif options["continue_"] or options.keys() & {"n", "steps", "method"}:
        result = td.solve_MDP_TD(model, **options)
    else:
        del options["continue_"]
        result = td.solve_MDP(model, **options)

    if outputs.out:
        result.save(outputs.out)
    if not result.complete:
        _rescue(result, outputs.out, "interrupted-")
        return INTERRUPTED
    try:
        _report(result, outputs)
    except ValueError:  # such as a plot that does not suit this result
        if isinstance(result.source, Runs):
            _rescue(result, outputs.out, "unplotted-")
        raise
    return 0
