"""Saving and loading."""

import math
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxtd as td
from tests.helpers import FAMILIES, assert_same, generated

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.nc"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_loaded_run_continues_as_if_it_had_never_stopped(family, path):
    model, options = (
        generated(0, discount=0.95, horizon=25),
        FAMILIES[family] | {"record_every": 10},
    )
    td.solve_MDP_TD(model, steps=333, **options).save(path)
    assert_same(
        td.solve_MDP_TD(td.load(path), steps=167, continue_=True),
        td.solve_MDP_TD(model, steps=500, **options),
    )


def test_a_sweep_comes_back_whole_and_opens_in_plain_xarray(maze, path):
    configs = {"=é": {"n_step": math.inf}, "$b$": {"Q": td.Q_random(maze)}}
    study = td.sweep(
        maze,
        configs=configs,
        alpha=[0.1, td.schedule_exp(0.5, 0.1)],
        seeds=[9, 4],
        n=6,
        horizon=8,
        evaluate_every=3,
    )
    study.save(path)
    loaded = td.load(path)
    assert loaded.data.identical(study.data) and repr(loaded) == repr(study)
    pd.testing.assert_frame_equal(loaded.summary(), study.summary())
    pd.testing.assert_frame_equal(loaded.model.to_table(), maze.to_table())
    td.gw_plot(loaded, config="=é", alpha=0.1)
    with xr.open_dataset(path) as plain:
        assert (
            plain.equals(study.data)
            and plain.jaxtd_format == 1
            and plain.jaxtd_version == td.__version__
        )


@pytest.mark.parametrize(
    "states", [[(0, 1), (1, "a")], [1, "1"], ["007", "NA"], [0.5, 2.5]], ids=str
)
@pytest.mark.parametrize(
    "options", [{}, {"method": "TD:q", "n": 3, "horizon": 2}], ids=["exact", "learned"]
)
def test_labels_keep_their_type(states, options, path):
    model = td.MDP.from_function(lambda s, a: [(1, states[0], 1)], states, ["go"], discount=0.5)
    solution = td.solve_MDP(model, **options)
    solution.save(path)
    pd.testing.assert_frame_equal(td.load(path).policy, solution.policy)


class Twice(td.core.Method):
    factor: float = 2.0

    def target(self, step):
        return self.factor * step.reward + step.discount * step.best_value


def test_a_users_functions_are_asked_for_again(maze, path):
    own = {"method": Twice, "alpha": lambda t: 1 / t}
    study = td.sweep(maze, factor=[1.0, 3.0], n=10, **own)
    study.save(path)
    loaded = td.load(path)
    pd.testing.assert_frame_equal(loaded.summary(), study.summary())
    with pytest.raises(ValueError, match="Give it again"):
        td.sweep(loaded, n=5, continue_=True, method=Twice)
    assert_same(
        td.sweep(loaded, n=5, continue_=True, **own), td.sweep(maze, factor=[1.0, 3.0], n=15, **own)
    )


def test_a_failed_write_leaves_the_old_file(maze, path, monkeypatch):
    td.solve_MDP(maze).save(path)
    before = path.read_bytes()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        td.solve_MDP_TD(maze, n=1).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_damage_is_reported(maze, path):
    solution = td.solve_MDP_TD(maze, n=50)
    solution.save(path)
    whole = path.read_bytes()
    at = whole.index(solution.returns.to_numpy().tobytes())
    for damaged in (
        b"",
        b"state,action",
        whole[: len(whole) // 2],
        whole[:at] + b"\1" + whole[at + 1 :],
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            td.load(path)


def test_newer_and_foreign_files(maze, path):
    td.solve_MDP(maze).save(path)
    with h5py.File(path, "a") as file:
        file.attrs["jaxtd_format"] = 99
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        td.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not saved by jaxtd"):
        td.load(path)


def test_format_1_opens_and_continues(maze):
    """The files were saved by 0.1.0. They must never be written again."""
    study = td.load(FORMATS / "1-sweep.nc")
    assert study.data.config.values.tolist() == list(
        FAMILIES
    ) and study.data.seed.values.tolist() == [3, 5]
    with xr.open_dataset(FORMATS / "1-sweep.nc") as plain:
        assert plain.equals(study.data)
    continued = td.sweep(study, steps=30, continue_=True, workers=1)
    longer = td.sweep(
        maze, configs=FAMILIES, seeds=[3, 5], steps=75, record_every=10, horizon=20, workers=1
    )
    np.testing.assert_array_equal(continued.data.Q_N, longer.data.Q_N)
    np.testing.assert_allclose(continued.data.Q, longer.data.Q, atol=1e-6)
    assert td.load(FORMATS / "1-exact.nc").policy.V["s(3,1)"] == pytest.approx(0.70530822)


def test_labels_that_are_saved_as_the_same_text_are_numbered(path):
    class Room:
        def __str__(self):
            return "room"

    states = [Room(), "hall", Room()]
    model = td.MDP.from_function(lambda s, a: [(1, s, states.index(s))], states, 1, discount=0.5)
    td.solve_MDP(model).save(path)
    assert td.load(path).policy.V.to_dict() == {"room #0": 0, "hall": 2, "room #2": 4}
