"""The `jaxtd` command. Nothing here imports JAX until a command runs, so --help is instant."""

import gc
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import jaxtd

Command = Callable[..., Any]
FILE = click.Path(dir_okay=False, path_type=Path)
MODELS = """\b
MODEL is one of:
  a built-in name  maze, cliff_walking, "windy_gridworld(slip=0.2)", "garnet(100,4,3)", ...
  a Gymnasium id   FrozenLake8x8-v1, which needs --discount
  a file           a table of outcomes, a maze drawing, or with --continue a saved result
"""


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _setting(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, metavar="VALUE", multiple=True, help=help)


learning = _together(
    click.argument("model"),
    _setting("-m", "--method", help="sarsa, q_learning, expected_sarsa or double_q."),
    _setting("-n", "--n", help="The budget in episodes."),
    _setting("--steps", help="The budget in steps."),
    _setting("--alpha", help='Step size: a number, or a schedule such as "exp(0.2,0.01,0.05)".'),
    _setting("--epsilon", help="Exploration rate: a number or a schedule."),
    _setting("--temperature", help="Explore by softmax instead: a number or a schedule."),
    _setting("--discount", help="In (0, 1]."),
    _setting("--horizon", help="Steps after which an episode is cut."),
    _setting("--n-step", help="Steps that Sarsa looks ahead, up to inf."),
    _setting("--lambda", "lambda_", help="Trace decay."),
    _setting("--trace", help="accumulating, replacing or dutch."),
    _setting("--on-policy", help="true or false."),
    _setting("-Q", "--Q", "Q", help='Initial value, or a random range such as "(0,1)".'),
    _setting("--record-every", help="Store means over this many episodes or steps."),
    _setting("--evaluate-every", help="Store the exact regret and value error this often."),
    _setting("--dtype", help="float32 or float64."),
    click.option("--start", multiple=True, metavar="STATE", help="A start state of a table."),
    click.option("--slip", type=float, help="The chance of a random move in a maze file."),
    click.option("--continue", "continue_", is_flag=True, help="Learn on from a saved result."),
    click.option(
        "--checkpoint", type=Path, metavar="FOLDER", help="Resume from here after a crash."
    ),
    click.option("--out", type=FILE, help="Save the result as netCDF."),
    click.option("--progress/--no-progress", default=True, help="Show a progress bar."),
    click.option("-v", "--verbose", count=True, help="Print the settings; twice, every step too."),
)
showing = _together(
    click.option("--csv", type=FILE, help="Write the printed table."),
    click.option("--figure", type=FILE, help="Draw a figure: .png, .pdf or .svg."),
    click.option(
        "--plot",
        type=click.Choice(["curves", "sensitivity", "heatmap", "grid"]),
        help="What --figure draws. Default: a solved grid, or else curves.",
    ),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(jaxtd.__version__, prog_name="jaxtd")
def program() -> None:
    """Tabular temporal-difference control."""


@program.command(epilog=MODELS)
@learning
@_setting("--seed", help="Default: 0.")
@showing
def solve(**given: Any) -> int:
    """Learn one run and print its policy. With no budget, solve exactly."""
    from jaxtd.cli import commands

    return commands.learn(given, single=True)


@program.command(epilog=MODELS)
@learning
@_setting("--seeds", help="A count, or a list of seeds.")
@click.option("--config", multiple=True, help='A named setting: "5-step: method=sarsa, n_step=5".')
@_setting("--keep", help="The variables to store, such as returns.")
@_setting("--workers", help="Tiles to run at once. Default: one for each core.")
@showing
def sweep(**given: Any) -> int:
    """Learn many settings and seeds, and print a summary.

    A setting takes a list, as in --alpha 0.1,0.5 or --alpha "linspace(0.1,1,19)".
    """
    from jaxtd.cli import commands

    return commands.learn(given, single=False)


@program.command()
@click.argument("file", type=FILE)
@showing
def show(file: Path, **outputs: Any) -> int:
    """Summarise and plot a saved result."""
    from jaxtd.cli import commands

    return commands.show(file, commands.Outputs(**outputs))


def _say(kind: str, message: Any) -> None:
    click.echo(f"{kind}: {' '.join(str(message).split())}", err=True)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command, with each warning and error on one line, and return its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
        warnings.filterwarnings("default", category=RuntimeWarning)
        try:
            return program.main(arguments, "jaxtd", standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            _say("Error", error.format_message())
            return error.exit_code
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            _say("Error", error)
            return 1
        except click.Abort:
            return 130


def main() -> None:
    """The console script."""
    status = run()
    gc.freeze()  # or the exit would spend a tenth of a short command on collecting modules
    sys.exit(status)
