"""A run is its seed; numbers never recompile; the library is a guest."""

import math
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd import core
from jaxtd.core import access
from jaxtd.runs import job, plan, settings, store, tiles
from tests.helpers import FAMILIES, assert_same, compilations, generated

MODEL = generated(0, discount=0.95, horizon=25)
families = pytest.mark.parametrize("options", FAMILIES.values(), ids=FAMILIES)


@families
def test_a_run_is_the_same_at_every_width(options):
    wide = td.sweep(MODEL, seeds=200, n=40, workers=2, **options)
    assert_same(wide.solution(seed=150), td.solve_MDP_TD(MODEL, seed=150, n=40, **options))
    few = td.sweep(MODEL, seeds=[199, 3, 77, 10, 31], n=40, workers=1, **options)
    assert few.data.equals(wide.data.sel(seed=few.data.seed))
    assert not job._unfusable


@pytest.mark.parametrize(("family", "actions"), [("expected_sarsa", 37), ("softmax", 21)])
def test_many_actions_are_the_same_at_every_width(family, actions):
    model, options = generated(1, actions=actions, discount=0.95, horizon=25), FAMILIES[family]
    wide = td.sweep(model, seeds=64, n=30, workers=1, **options)
    assert_same(wide.solution(seed=50), td.solve_MDP_TD(model, seed=50, n=30, **options))
    assert not job._unfusable


@pytest.mark.parametrize("matrix", [True, False])
def test_noisy_rewards_are_the_same_at_every_width(matrix):
    def outcomes(state, action):
        return [(0.3, (state + action) % 5, 0.1, False, 0.7), (0.7, state // 2, -0.3, False, 1.3)]

    model, options = td.MDP.from_function(outcomes, 5, 2, horizon=25), {"n": 30, "matrix": matrix}
    wide = td.sweep(model, seeds=64, workers=1, **options)
    assert_same(wide.solution(seed=50), td.solve_MDP_TD(model, seed=50, **options))
    assert not job._unfusable


def test_a_function_with_many_outcomes_is_the_same_at_every_width_and_in_one_kernel():
    def spread(state, action):
        others = jnp.arange(70)
        weights = 1 + (state + action + others) % 4
        return weights / weights.sum(), (7 * state + action + others) % 50, others % 3

    model = td.MDP.from_function(spread, 50, 2, discount=0.9, horizon=25)
    wide = td.sweep(model, seeds=64, n=20, workers=1, matrix=False)
    assert_same(wide.solution(seed=50), td.solve_MDP_TD(model, seed=50, n=20, matrix=False))
    assert not job._unfusable


@families
def test_sweep_equals_the_pure_layer(options):
    solution = td.solve_MDP_TD(MODEL, seed=5, n=40, **options)
    agent = jax.tree.map(np.float32, solution.source.plan.settings[0].agent)
    task = MODEL.task()
    run, episodes = jax.jit(lambda key: core.run_episodes(task, agent, key, 40))(jax.random.key(5))
    np.testing.assert_array_equal(episodes.lengths, solution.lengths)
    np.testing.assert_array_equal(episodes.returns, solution.returns)
    np.testing.assert_array_equal(core.counts(run), solution.Q_N)
    np.testing.assert_allclose(core.values(agent, run), solution.Q, atol=1e-5)


@families
@pytest.mark.parametrize(("budget", "parts"), [("n", (7, 1, 32)), ("steps", (333, 1, 666))])
def test_continuing_equals_the_longer_run(options, budget, parts):
    options = options | {"seeds": 200, "record_every": 6, "workers": 2}
    result = td.sweep(MODEL, **options, **{budget: parts[0]})
    for more in parts[1:]:
        result = td.sweep(result, continue_=True, workers=2, **{budget: more})
    assert_same(result, td.sweep(MODEL, **options, **{budget: sum(parts)}))


def test_other_settings_in_the_sweep_change_nothing():
    alphas = [0.1, td.schedule_harmonic(5)]
    study = td.sweep(
        MODEL, ["sarsa", "q"], alpha=alphas, lambda_=[0, 0.8], Q=[0, 1.5], seeds=3, n=30, workers=1
    )
    for method, alpha, decay in [("sarsa", alphas[1], 0.8), ("q", 0.1, 0)]:
        alone = td.solve_MDP_TD(MODEL, method, alpha=alpha, lambda_=decay, Q=1.5, seed=2, n=30)
        assert_same(
            alone, study.solution(algorithm=method, alpha=alpha, lambda_=decay, Q_init=1.5, seed=2)
        )


@pytest.mark.parametrize("workers", [2, 3])
def test_settings_that_are_dealt_across_tiles_land_in_their_own_rows(workers):
    options = {"alpha": [0.1, 0.2, 0.4, 0.6, 0.9], "epsilon": 0.2, "seeds": 47}
    begun = td.sweep(MODEL, n=7, workers=workers, **options)
    dealt = td.sweep(begun, n=13, continue_=True, workers=workers)
    for alpha in options["alpha"]:
        alone = td.sweep(MODEL, n=20, workers=1, **options | {"alpha": alpha})
        assert dealt.data.sel(alpha=alpha, drop=True).equals(alone.data)


@pytest.mark.parametrize("shape", [(4, 4, 3), tiles.accelerator_shape(200, 1000)], ids=str)
def test_other_tiles_give_the_same_runs(monkeypatch, shape):
    options = {"seeds": 200, "n": 40, "Q": (-1, 1), "lambda_": 0.8}
    expected = td.sweep(MODEL, **options)
    monkeypatch.setattr(tiles, "cpu_shape", lambda *_: tiles.Shape(*shape))
    assert_same(td.sweep(MODEL, **options), expected)


@pytest.mark.parametrize("part_bytes", [1, 700])
def test_results_that_are_copied_in_parts_are_the_same(monkeypatch, part_bytes):
    expected = td.sweep(MODEL, seeds=23, n=40)
    monkeypatch.setattr(store, "PART_BYTES", part_bytes)
    assert_same(td.sweep(MODEL, seeds=23, n=40), expected)


def test_a_copy_in_parts_leaves_what_is_not_selected(monkeypatch):
    monkeypatch.setattr(store, "PART_BYTES", 200)
    rows, values = np.random.default_rng(0).random((2, 23, 5))
    expected = np.where(values > 0.5, values, rows)
    store.fill(rows, values, values > 0.5)
    np.testing.assert_array_equal(rows, expected)


@pytest.mark.parametrize("runs", [1, 30, 5000, 2**16, 70_000, 10**6])
@pytest.mark.parametrize("workers", [2, 16])
def test_an_accelerator_has_one_tile_at_most_that_is_not_full(cliff, runs, workers):
    study = plan.fresh(cliff, {}, None, runs, n=500)
    cuts = list(tiles.cut(study, tiles.groups(study), np.dtype("int32"), workers, "gpu"))
    np.testing.assert_array_equal(np.concatenate([x.runs(runs) for x in cuts]), range(runs))
    assert all(len(x.places) == x.shape.lanes for x in cuts[:-1])
    assert len(cuts) == 1 or runs > 5000


def test_four_actions_with_traces_are_the_same_at_every_width():
    model = generated(0, actions=4, discount=0.95, horizon=25)
    wide = td.sweep(model, seeds=200, steps=700, lambda_=0.8)
    begun = td.solve_MDP_TD(model, seed=150, steps=333, record_every=7, lambda_=0.8)
    assert_same(wide.solution(seed=150), td.solve_MDP_TD(begun, steps=367, continue_=True))


def test_the_hints_that_an_accelerator_goes_without_change_no_result(monkeypatch):
    def learn():
        task, agent = MODEL.task(), core.Agent(core.QLambda(0.8), 0.2, 0.3)
        keys = jax.random.split(jax.random.key(0), 8)
        run, steps = jax.jit(jax.vmap(lambda key: core.run_steps(task, agent, key, 300)))(keys)
        return jax.vmap(lambda x: core.values(agent, x))(run), steps.next_action

    expected = learn()
    monkeypatch.setattr("jaxtd.core.access._for_cpu", lambda: False)
    values, actions = learn()
    np.testing.assert_array_equal(actions, expected[1])
    np.testing.assert_allclose(values, expected[0], atol=1e-5)


@pytest.mark.parametrize(
    "method", [core.QLearning(), core.DoubleQ(), core.NStepSarsa(3, on_policy=False)], ids=repr
)
def test_an_accelerators_one_write_both_learns_and_counts(monkeypatch, method):
    def learn(key):
        agent = core.Agent(method, td.schedule_harmonic(1), 0.3)
        run, _ = core.run_steps(MODEL.task(), agent, key, 300)
        return core.values(agent, run), core.counts(run)

    keys = jax.random.split(jax.random.key(0), 8)
    expected = jax.jit(jax.vmap(learn))(keys)
    monkeypatch.setattr("jaxtd.core.access._for_cpu", lambda: False)
    values, counts = jax.jit(jax.vmap(learn))(keys)
    np.testing.assert_array_equal(counts, expected[1])
    np.testing.assert_allclose(values, expected[0], atol=1e-5)


@pytest.mark.parametrize("horizon", [1, 3, 40])
def test_an_accelerators_records_are_the_sums_of_its_steps(monkeypatch, horizon):
    monkeypatch.setattr("jaxtd.core.access._for_cpu", lambda: False)
    # The horizon is a number of the task, so all cases share their programs.
    task, agent = MODEL.task().replace(horizon=horizon), core.Agent(core.Sarsa(), 0.2, 0.3)
    keys = jax.random.split(jax.random.key(0), 5)
    episodes = jax.vmap(lambda key: core.run_episodes(task, agent, key, 30)[1])(keys)
    steps = jax.vmap(lambda key: core.run_steps(task, agent, key, 1200)[1])(keys)
    for returns, lengths, rewards, over in zip(*episodes, steps.reward, steps.over, strict=True):
        parts = np.split(np.asarray(rewards), np.flatnonzero(over) + 1)[:30]
        assert lengths.tolist() == [len(x) for x in parts]
        np.testing.assert_allclose(returns, [x.sum(dtype=float) for x in parts], atol=1e-5)


def test_a_sweep_is_the_same_with_an_accelerators_records(monkeypatch):
    budgets = {"n": 40}, {"n": 40, "record_every": 3}, {"steps": 300, "record_every": 7}
    expected = [td.sweep(MODEL, seeds=20, lambda_=0.8, devices="cpu", **x) for x in budgets]
    traced = []
    monkeypatch.setattr("jaxtd.core.records.by_device", lambda _, way: traced.append(way) or way)
    # No other test has this shape, so its program is traced here.
    monkeypatch.setattr(tiles, "cpu_shape", lambda *_: tiles.Shape(16, 16, 11, burst=8))
    monkeypatch.setattr(job, "_unfusable", set())
    for budget, study in zip(budgets, expected, strict=True):
        assert_same(td.sweep(MODEL, seeds=20, lambda_=0.8, devices="cpu", **budget), study)
    assert traced


def test_a_budget_that_needs_64_bit_counts_changes_nothing(maze):
    assert td.solve_MDP_TD(maze, n=50, horizon=10**8).Q_N.to_numpy().dtype == np.int64
    for options in ({}, {"lambda_": 0.5}, {"n_step": 12}):
        assert_same(*(td.solve_MDP_TD(maze, n=50, horizon=h, **options) for h in (1000, 10**8)))


def test_counts_go_past_32_bits(maze):
    before = td.solve_MDP_TD(maze, n=10, horizon=10**8, alpha=td.schedule_harmonic(1))
    arrays = before.source.arrays
    arrays["Q_N"] += 2**33
    arrays["clock"] += 2**32 - 70 - arrays["clock"]
    after = td.solve_MDP_TD(before, n=50, continue_=True)
    assert (after.Q_N - before.Q_N).to_numpy().sum() == after.steps - before.steps > 100


def test_a_long_sum_of_rewards_does_not_stall():
    model = td.MDP.from_outcomes([[[0]]], 1, 0.1, discount=0.5)
    solution = td.solve_MDP_TD(model, steps=2 * 10**7, record_every=2 * 10**7)
    assert solution.rewards.item() == pytest.approx(0.1, rel=1e-6)


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {}), ({"n_step": 5}, {"n_step": 7}), ({"lambda_": 0.1}, {"lambda_": [0.9, 1]})],
    ids=["1-step", "n-step", "traces"],
)
def test_numbers_never_recompile(caplog, first, second):
    with compilations(caplog) as compiled:
        td.sweep(generated(1, states=9), seeds=100, n=10, horizon=10, workers=1, **first)
    assert compiled
    with compilations(caplog) as compiled:
        td.sweep(
            generated(2, states=9, discount=0.3),
            alpha=[td.schedule_exp(x, 0.5) for x in (0.1, 1)],
            epsilon=td.schedule_exp(0.3, 0),
            Q=3,
            seeds=range(50, 70) if second.get("lambda_") else range(50, 90),
            steps=777,
            horizon=500,
            workers=1,
            **second,
        )
    assert not [name for name in compiled if "read" not in name]


def test_a_methods_columns_are_sized_without_compiling(caplog):
    with compilations(caplog) as compiled:
        td.sweep(td.models.garnet(5, 13, 2), lambda_=0.5, n=2, horizon=5)
    assert len(compiled) == 3


def test_a_first_call_on_several_workers_compiles_each_program_once():
    compiled = []

    def listen(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration") and re.search("start|advance|read", fun_name):
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        td.sweep(generated(3, states=23), seeds=64, n=3, horizon=5, workers=4)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert sorted(compiled) == ["jit(_advance)", "jit(read)", "jit(start)"]


@pytest.mark.skipif(access.OLD_XLA, reason="JAX 0.10 gains nothing from it")
def test_the_compiler_keeps_the_buffer_that_temporaries_are_laid_over():
    double = jax.jit(lambda x: access.one_kernel(lambda x: 2 * x, x))
    with jax.default_device("cpu"):
        memory = double.lower(np.arange(4, dtype=np.int32)).compile().memory_analysis()
    assert memory.temp_size_in_bytes >= 4 * access.ARENA


def test_the_library_sets_no_option_or_variable():
    script = """
import os, jax
jax.numpy.zeros(1)
before = dict(os.environ), dict(jax.config.values)
import jaxtd as td
result = td.sweep(td.models.maze(), n=5, seeds=2, dtype="float64")
result.summary()
assert result.data.Q.dtype == "float64" and jax.numpy.zeros(1).dtype == "float32"
assert before == (dict(os.environ), dict(jax.config.values))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_users_options_change_no_result(maze):
    expected = td.solve_MDP_TD(maze, n=30)
    assert expected.Q.to_numpy().dtype == np.float32
    settings._probe.cache_clear()
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert_same(td.solve_MDP_TD(td.models.maze(), n=30), expected)


def test_options_set_for_the_whole_process_change_no_result(maze, tmp_path):
    script = """
import sys, jaxtd as td
td.sweep(td.models.maze(), n=30, seeds=5, lambda_=0.9).save(sys.argv[1])
"""
    env = {
        "JAX_DISABLE_JIT": "1",
        "JAX_TRANSFER_GUARD": "disallow",
        "XLA_FLAGS": "--xla_cpu_enable_fast_math=true",
    }
    path = tmp_path / "study.nc"
    subprocess.run([sys.executable, "-c", script, path], env=os.environ | env, check=True)
    assert_same(td.load(path), td.sweep(maze, n=30, seeds=5, lambda_=0.9))


def test_float64_keeps_what_float32_cannot():
    model = td.MDP.from_outcomes([[[0]]], 1, math.pi, discount=0.5, horizon=50)
    for options in ({}, {"lambda_": 0.5}, {"n_step": 12}):
        learned = td.solve_MDP_TD(model, n=50, alpha=0.3, dtype="float64", **options)
        assert learned.Q.iloc[0, 0] == pytest.approx(2 * math.pi, rel=1e-12)


def test_a_diverged_run_is_marked_and_stays_in_the_averages():
    model = td.MDP.from_outcomes([[[0], [0]]], 1, 3e37, horizon=20)
    with pytest.warns(RuntimeWarning, match="3 of 6 runs diverged"):
        study = td.sweep(model, "q", discount=[0.1, 1], alpha=1, horizon=5, n=50, seeds=3)
    assert study.data.diverged.values.tolist() == [[False] * 3, [True] * 3]
    summary = study.summary()
    assert summary.diverged.tolist() == [0, 3] and summary.seeds.tolist() == [3, 3]
    assert np.isnan(summary.regret).tolist() == [False, True]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads the CPU compiler's output")
@pytest.mark.parametrize(("runs", "states"), [(16, 20_000), (1, 150_000)], ids=["many", "alone"])
def test_no_step_copies_the_table_or_leaves_the_kernel(runs, states, tmp_path):
    script = f"""
import jaxtd as td
from tests.helpers import FAMILIES
configs = {{name: x for name, x in FAMILIES.items() if name != "expected_sarsa"}}
td.sweep(td.models.garnet({states}, 4, 5), configs=configs, seeds={runs}, steps=100, workers=1)
"""
    dump = f"--xla_dump_to={tmp_path} --xla_dump_hlo_module_re=.*advance.*"
    dump += " --xla_backend_optimization_level=0"  # LLVM comes after
    env = {"XLA_FLAGS": dump, "TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "thunk_emitter=3"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0 and "as a call thunk" not in done.stderr
    programs = list(tmp_path.glob("*after_optimizations.txt"))
    assert len(programs) == len(FAMILIES) - 1
    for program in programs:
        makers = set(re.findall(r"= \w+\[\d{7,}[\d,]*\]\S* ([\w-]+)\(", program.read_text()))
        assert makers and makers <= {
            "parameter", "get-tuple-element", "fusion", "scatter", "dynamic-update-slice", "bitcast"
        }  # fmt: skip


def test_each_programs_first_tile_is_handed_out_before_any_second(cliff):
    study = plan.fresh(cliff, {"n_step": [1, 2, 4]}, None, 2000, n=500)
    cuts = list(tiles.cut(study, tiles.groups(study), np.dtype("int32"), 2, "cpu"))
    assert len({x.group.kind for x in cuts[:3]}) == 3 < len(cuts)
    np.testing.assert_array_equal(
        np.sort(np.concatenate([x.runs(2000) for x in cuts])), range(6000)
    )
