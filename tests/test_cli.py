"""The command line."""

import subprocess
import sys

import pandas as pd
import pytest

import jaxtd as td
from jaxtd import cli
from jaxtd.cli import parsing
from tests.helpers import assert_same


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, maze):
    monkeypatch.chdir(tmp_path)
    maze.to_table("table.csv")
    (tmp_path / "maze.txt").write_text("S..\n.#G\n")
    return lambda line: (cli.run(line.split()), *capsys.readouterr())


def test_help_does_not_wait_for_jax():
    script = "import sys, jaxtd.cli; jaxtd.cli.run(['sweep', '-h'])\n"
    script += "assert not {'jax', 'numpy'} & set(sys.modules)"
    assert b"--checkpoint" in subprocess.check_output([sys.executable, "-c", script])


@pytest.mark.parametrize(
    ("model", "value"),
    [
        ("maze", 0.705308),
        ("table.csv --start s(3,1)", 0.705308),
        ("maze.txt", 97),
        ("CliffWalking-v1 --discount 1", -13),
        ("windy-gridworld(slip=0)", -15),
    ],
)
def test_every_kind_of_model(run, model, value):
    status, out, _ = run(f"solve {model}")
    assert status == 0 and f"start value: {value}" in out


def test_solve_writes_the_librarys_policy(run, maze):
    assert (
        run("solve maze -m q -n 50 --alpha harmonic(3) --seed 4 --csv policy.csv --figure a.png")[0]
        == 0
    )
    expected = td.solve_MDP_TD(maze, "q", n=50, alpha=td.schedule_harmonic(3), seed=4).policy
    pd.testing.assert_frame_equal(
        pd.read_csv("policy.csv", index_col="state"), expected, check_dtype=False
    )
    assert open("a.png", "rb").read(4) == b"\x89PNG"  # noqa: SIM115


def test_sweep_then_show(run, maze):
    options = "--config a:method=q --config b:lambda=0.5"
    options += " --alpha linspace(0.1,0.3,3) -Q (0,1) --seeds 3 --steps 1e3"
    status, printed, _ = run(f"sweep maze {options} --out study.nc --checkpoint work")
    configs = {"a": {"method": "q"}, "b": {"lambda_": 0.5}}
    expected = td.sweep(
        maze, configs=configs, alpha=[0.1, 0.2, 0.1 + 0.2], Q=(0, 1), seeds=3, steps=1000
    )
    assert status == 0
    assert_same(td.load("study.nc"), expected)
    assert run("show study.nc --csv summary.csv --figure b.svg --plot heatmap")[:2] == (0, printed)
    assert pd.read_csv("summary.csv")["mean"].tolist() == pytest.approx(
        expected.summary()["mean"].tolist()
    )


@pytest.mark.parametrize("swept", ["", "--alpha 0.1,0.2"])
def test_a_sweep_without_curves_reports_its_totals(run, swept):
    assert run(f"sweep maze -m q -n 50 --seeds 3 --keep Q --csv totals.csv {swept}")[0] == 0
    assert pd.read_csv("totals.csv").episodes.tolist() == [150] * (2 if swept else 1)


def test_a_config_may_spell_options_as_the_command_does():
    found = parsing.configs(["a: n-step=3, on-policy=false", "b: lambda = 1e-1"])
    assert found == {"a": {"n_step": 3, "on_policy": False}, "b": {"lambda_": 0.1}}


def test_an_exact_solution_has_no_curves(run):
    status, _, err = run("solve maze --figure a.png --plot curves")
    assert status == 1 and "this is an exact solution" in err


def test_a_plot_that_does_not_suit_the_sweep_loses_nothing(run, maze, tmp_path):
    status, _, err = run("sweep maze -n 5 --alpha 0.1,0.2 --figure a.png --plot heatmap")
    (saved,) = tmp_path.glob("unplotted-*.nc")
    assert status == 1 and saved.name in err and "needs 2 swept" in err
    assert_same(td.load(saved), td.sweep(maze, n=5, alpha=[0.1, 0.2]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve nowhere.csv", "is not a file"),
        ("solve maze -n 5 --alpha 2", "alpha must be in"),
        ("solve maze -n 5 --alpha __import__('os')", "cannot read"),
        ("solve maze -n 5 --alpha 0.1,0.2", "use sweep"),
        ("solve maze --alpha 0.1", "Value iteration takes no alpha"),
        ("solve maze -n 1" + "0" * 400, "n must be finite"),
        ("sweep maze -n 5 --keep 1", "keep must be one of"),
        ("sweep maze -n 5 --config a:alpha=0.1,alpha=0.2", "alpha is given twice"),
        ("sweep maze -n 5 --seeds 10,000", "commas separate values"),
        ("solve garnet", "missing 3 required"),
        ("solve maze --nothing", "No such option"),
        ("solve Taxi-v4", "needs --discount"),
        ("solve table.csv --csv table.csv", "replace the input"),
        ("sweep maze", "exactly one budget"),
        ("sweep maze -n 5 --out missing/a.nc", "does not exist"),
        ("show table.csv", "not a netCDF file"),
    ],
)
def test_errors_are_one_line(run, line, message):
    status, out, err = run(line)
    assert status != 0 and not out and message in err and err.count("\n") == 1
