"""Interrupts, crashes and other hardware all give what one quiet process does."""

import _thread
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import pytest

import jaxtd as td
from jaxtd import cli
from jaxtd.runs import checkpoint, engine, job, workers
from tests.helpers import assert_same

STUDY = {"lambda_": 0.8, "alpha": [0.1, 0.3], "seeds": 600, "n": 400, "horizon": 100}


@pytest.fixture(scope="module")
def quiet(cliff):
    return td.sweep(cliff, workers=1, **STUDY)


def test_threads(cliff, quiet):
    assert_same(td.sweep(cliff, **STUDY), quiet)
    with ThreadPoolExecutor(3) as pool:
        assert_same(td.sweep(cliff, executor=pool, **STUDY), quiet)


def test_several_devices(quiet, tmp_path):
    script = f"""
import jaxtd as td
from jaxtd.runs import workers
used, learn = set(), workers.learn
workers.learn = lambda model, job, watcher: used.add(job.device.id) or learn(model, job, watcher)
for name, devices, expected in ("all", None, {{0, 1, 2}}), ("some", [2, 1], {{1, 2}}):
    used.clear()
    study = td.sweep(td.models.cliff_walking(), devices=devices, **{STUDY})
    study.save({str(tmp_path)!r} + "/" + name)
    assert used == expected, used
"""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert_same(td.load(tmp_path / "all"), td.load(tmp_path / "some"))
    if workers.Local(quiet.model, None, None, 1).platform == "cpu":
        assert_same(td.load(tmp_path / "all"), quiet)


def after_call(monkeypatch, owner, name, count, action):
    """Run `action` once `owner.name` has returned `count` times."""
    original, calls = getattr(owner, name), []

    def counted(*args):
        result = original(*args)
        calls.append(args)
        if len(calls) == count:
            action()
        return result

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_dask_with_and_without_a_killed_worker(cliff, quiet, monkeypatch):
    def count_arrivals():
        def arrive(model, state):
            vars(model).update(state)
            td.MDP.arrivals += 1

        td.MDP.arrivals, td.MDP.__setstate__ = 0, arrive

    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        executor = client.get_executor()
        client.run(count_arrivals)
        sent = after_call(monkeypatch, executor, "submit", 0, None)
        assert_same(td.sweep(cliff, executor=executor, workers=8, **STUDY), quiet)
        assert len(sent) >= 8 and set(client.run(lambda: td.MDP.arrivals).values()) == {1}

        # Between two short jobs a worker is idle, and Dask drops the copies that it finds spare.
        client.run(count_arrivals)
        client.run(lambda: setattr(job, "CALL_TICKS", 2**20))
        with monkeypatch.context() as patch:
            patch.setattr(workers, "REMOTE_SECONDS", 0)
            for count in range(1, 6):
                after_call(patch, engine._Execution, "_put", count, client.amm.run_once)
            assert_same(td.sweep(cliff, executor=executor, **STUDY), quiet)
        assert set(client.run(lambda: td.MDP.arrivals).values()) == {1}
        assert not client.list_datasets()

        victim = next(iter(client.run(os.getpid).values()))
        collected = after_call(
            monkeypatch, engine._Execution, "_put", 3, lambda: os.kill(victim, 9)
        )
        assert_same(td.sweep(cliff, executor=executor, workers=8, **STUDY), quiet)
        assert len(collected) > 3


def test_a_users_method_and_schedule_travel_to_dask(maze):
    class Halved(td.core.Method):
        share: float = 0.5

        def target(self, step):
            return step.reward + self.share * step.discount * step.best_value

    options = {"method": Halved, "share": [0.5, 1.0], "alpha": lambda t: 1 / t, "n": 20}
    cluster = distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        remote = td.sweep(maze, executor=client.get_executor(), **options)
    assert_same(remote, td.sweep(maze, **options))


def test_a_process_pool(maze):
    options = {"seeds": 12, "n": 30, "workers": 4}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_same(td.sweep(maze, executor=pool, **options), td.sweep(maze, **options))


# Each life saves as often as it can, and is killed soon after its first save begins.
KILLED = """
import os, random, sys, time, jaxtd as td
from jaxtd.runs import checkpoint, job
td.sweep
checkpoint.SECONDS, checkpoint.BYTES_PER_SECOND, job.CALL_TICKS = 0, 1e99, 2**16
save, moments = checkpoint.Checkpoint.save, random.Random(0)
for life in range(20):
    listen, tell = os.pipe()
    if not (child := os.fork()):
        checkpoint.Checkpoint.save = lambda *args: (os.write(tell, b"."), save(*args))
        td.sweep(td.models.cliff_walking(), checkpoint=sys.argv[1], **{})
        os._exit(0)
    os.close(tell)
    assert os.read(listen, 1)
    time.sleep(moments.uniform(0, 0.06))
    os.kill(child, 9)
    assert os.waitpid(child, 0)[1] == 9
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_checkpointed_sweep_killed_at_20_random_moments(cliff, tmp_path):
    study = STUDY | {"n": None, "steps": 100_000, "workers": 2}
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    env |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    subprocess.run(
        [sys.executable, "-c", KILLED.format(study), tmp_path / "work"], env=env, check=True
    )
    assert (
        0
        < sum(np.load(x)["steps"].sum() for x in (tmp_path / "work").glob("tile*"))
        < 1200 * 100_000
    )
    resumed = td.sweep(cliff, checkpoint=tmp_path / "work", **study | {"workers": 1})
    assert_same(resumed, td.sweep(cliff, **study))


def test_a_long_single_run_resumes_where_it_crashed(maze, tmp_path, monkeypatch):
    options = {"n": 50_000, "n_step": 3}
    monkeypatch.setattr(checkpoint.Checkpoint, "seconds", lambda *_: 0)
    monkeypatch.setattr(job, "CALL_TICKS", 2**20)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_call(patch, checkpoint.Checkpoint, "save", 3, lambda: 1 / 0)
        td.solve_MDP_TD(maze, checkpoint=tmp_path, **options)
    jobs = after_call(monkeypatch, workers, "learn", 0, None)
    resumed = td.solve_MDP_TD(maze, checkpoint=tmp_path, **options)
    assert 0 < jobs[0][1].earlier["episodes"] < 50_000
    assert_same(resumed, td.solve_MDP_TD(maze, **options))


def test_a_damaged_tile_is_learned_again(maze, tmp_path):
    first = td.sweep(maze, n=10, checkpoint=tmp_path)
    data = (tmp_path / "tile-0.npz").read_bytes()
    for damaged in (b"", data[:500], data[:200] + bytes(50) + data[250:]):
        (tmp_path / "tile-0.npz").write_bytes(damaged)
        assert_same(td.sweep(maze, n=10, checkpoint=tmp_path), first)


def test_a_folder_that_is_anothers_is_refused_and_left_alone(maze, cliff, tmp_path):
    def contents():
        return {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()}

    call = {"model": maze, "n": 10, "alpha": lambda t: 1 / t, "checkpoint": tmp_path / "work"}
    first = td.sweep(**call)
    before = contents()
    for change in ({"n": 11}, {"model": cliff}, {"seeds": [3]}, {"alpha": lambda t: 0.5 / t}):
        with pytest.raises(ValueError, match="a different sweep"):
            td.sweep(**call | change)
    with pytest.raises(ValueError, match="holds other files"):
        td.sweep(**call | {"checkpoint": tmp_path})
    with (
        checkpoint.Checkpoint(
            tmp_path / "work",
            first.source.plan,
            None,
            (1, workers.hire(maze, None, None, 1).platform),
        ),
        pytest.raises(ValueError, match="in use"),
    ):
        td.sweep(**call)
    assert contents() == before


@pytest.fixture
def interrupt(monkeypatch):
    """Press Ctrl-C after a few short calls of the kernel, and hold the worker until it is seen."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("needs the main thread")
    monkeypatch.setattr(job, "CALL_TICKS", 2**18)
    stopping = threading.Event()
    wind_down = engine._Execution.wind_down
    monkeypatch.setattr(
        engine._Execution, "wind_down", lambda x: (x.crew.stop.set(), stopping.set(), wind_down(x))
    )
    after_call(
        monkeypatch, job._Learner, "_call", 4, lambda: (_thread.interrupt_main(), stopping.wait())
    )


def test_an_interrupted_sweep_comes_back_and_can_be_finished(cliff, quiet, interrupt, tmp_path):
    with pytest.warns(RuntimeWarning, match="Interrupted"):
        partial = td.sweep(cliff, workers=1, **STUDY)
    done = partial.status.episodes
    assert not partial.complete and "incomplete" in repr(partial) and done.min() == 0 < done.max()
    assert (partial.data.returns.count("episode") == done).all()
    counted = partial.scores().notnull()
    assert (counted <= (done == 400)).all() or done.max() < 400
    assert partial.summary().seeds.tolist() == counted.sum("seed").values.tolist()
    partial.plot_learning_curves()
    partial.save(tmp_path / "partial.nc")
    assert_same(td.sweep(td.load(tmp_path / "partial.nc"), continue_=True), quiet)


@pytest.mark.parametrize("moment", ["submitting", "starting"])
def test_a_job_that_an_interrupt_leaves_behind_changes_nothing(moment, maze, monkeypatch):
    earlier, returned = td.sweep(maze, n=5, seeds=20, workers=1), threading.Event()

    def interrupt_submitting():
        raise KeyboardInterrupt

    def hold():
        if moment == "starting":
            _thread.interrupt_main()
        begun.set()
        returned.wait(30)

    begun = threading.Event()
    monkeypatch.setattr(engine, "GRACE_SECONDS", 0)
    after_call(monkeypatch, job._Learner, "_start", 1, hold)
    if moment == "submitting":
        after_call(
            monkeypatch, workers.Local, "submit", 1, lambda: begun.wait() and interrupt_submitting()
        )
    with ThreadPoolExecutor(1) as pool:
        with pytest.warns(RuntimeWarning, match="Interrupted"):
            partial = td.sweep(earlier, n=5, continue_=True, executor=pool)
        returned.set()
    assert partial.data.Q.equals(earlier.data.Q)
    assert (partial.data.returns.count("episode") == 5).all()
    assert_same(td.sweep(partial, continue_=True), td.sweep(maze, n=10, seeds=20))


def test_an_interrupted_command_saves_and_fails(interrupt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli.run(["solve", "maze", "-n", "400000"]) == 130
    (saved,) = tmp_path.glob("interrupted-*.nc")
    assert 0 < len(td.load(saved).returns) < 400_000
    assert cli.run(["solve", str(saved), "--continue", "--out", str(saved)]) == 0
    assert_same(td.load(saved), td.solve_MDP_TD(td.models.maze(), n=400_000))
