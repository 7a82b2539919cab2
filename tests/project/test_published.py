"""Published and exact numbers, through the experiments' quick modes."""

import importlib
import math

import numpy as np
import pytest
from scipy import stats

import jaxtd as td
from experiments.benchmark import baseline, own, ratios
from tests.helpers import generated


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("van_seijen", 0.4),
        ("figure_6_3", 2.5),
        ("example_6_6", 2.5),
        ("figure_7_2", 0.015),
        ("figure_12_6", 0.015),
        ("figure_6_5", 3),
    ],
)
def test_published_numbers(name, tolerance):
    table = importlib.import_module(f"experiments.{name}").experiment(quick=True)
    assert len(table) > 1
    np.testing.assert_allclose(table.jaxtd, table.published, rtol=0, atol=tolerance)


def test_example_6_5():
    found = importlib.import_module("experiments.example_6_5").experiment(quick=True).jaxtd
    assert found["shortest episode"] == 15
    # The book's 17 steps is what optimal values would give; at alpha 0.5 they keep moving.
    options = {
        "seeds": 1000,
        "n": 400,
        "horizon": 10**5,
        "discount": 1,
        "alpha": 0.5,
        "epsilon": 0.1,
    }
    late = baseline.sweep(td.models.windy_gridworld(), "sarsa", **options)[3][:, -100:].mean(1)
    assert found["mean late episode"] == pytest.approx(late.mean(), abs=4 * late.std() / 100**0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "q"},
        {"method": "q", "lambda_": 0.9},
        {"on_policy": False},
        {"on_policy": False, "n_step": 3},
    ],
    ids=str,
)
def test_off_policy_methods_reach_the_mazes_optimal_value(maze, options):
    study = td.sweep(
        maze,
        alpha=td.schedule_harmonic(30),
        epsilon=1,
        n=300_000,
        seeds=16,
        keep="Q",
        workers=1,
        **options,
    )
    assert study.data.Q.sel(state="s(3,1)").max("action").mean().item() == pytest.approx(
        0.70530822, abs=0.002
    )


@pytest.mark.parametrize(
    "model",
    [
        td.models.maze(),
        td.models.cliff_walking(),
        td.models.windy_gridworld(),
        td.models.windy_gridworld(0.2),
        td.models.dyna_maze(),
    ],
    ids=lambda x: x.name,
)
@pytest.mark.filterwarnings("ignore:.*were cut")
def test_the_defaults_reach_the_goal(model):
    study = td.sweep(model, ["q", "sarsa"], n=20_000, seeds=16, workers=1)
    # The chance of reaching a goal is the value of a model that pays 1 for that alone.
    table = model.to_table()
    goal = model.states[model.grid.marks[tuple(model.grid.cells.T)] == "G"]
    arrival = td.MDP.from_table(
        table.assign(reward=1.0 * (table.next_state.isin(goal) & ~table.state.isin(goal)))
    )
    for method in ("q", "sarsa"):
        for seed in range(16):
            chance = td.policy_evaluation(arrival, study.solution(algorithm=method, seed=seed))
            assert chance @ model.start > (0.8 if "3x4" in model.name else 0.999999)


@pytest.mark.parametrize(
    "model", [td.models.maze(), td.models.cliff_walking()], ids=lambda x: x.name
)
@pytest.mark.filterwarnings("ignore:.*were cut")
def test_no_n_step_or_lambda_makes_the_values_run_away(model):
    configs = {f"{n}-step": {"n_step": n} for n in (5, 64, math.inf)}
    configs |= {"off-policy": {"n_step": 5, "on_policy": False}}
    configs |= {
        f"{x}({decay})": {"method": x, "lambda_": decay}
        for x in ("sarsa", "q")
        for decay in (0.5, 0.9, 1)
    }
    study = td.sweep(model, configs=configs, n=20_000, seeds=16, keep="Q", workers=1)
    values, worst = study.data.Q, 1000 * model.outcomes.reward.min()
    # No return is above 1, and none within an episode's 1,000 steps is below `worst`.
    assert values.max() < 1.5 and worst < values.drop_sel(config="inf-step").min()
    # Monte Carlo bootstraps at a cut, so each cut can add such a return to a value.
    cuts = study.status.cuts.sel(config="inf-step")
    assert (values.sel(config="inf-step").min(["state", "action"]) > (1 + cuts) * worst).all()


@pytest.mark.parametrize(
    ("options", "outcomes"),
    [
        ({"method": "expected_sarsa"}, 9),
        ({"method": "sarsa", "n_step": 3, "on_policy": False}, 3),
        ({"method": "q_learning", "lambda_": 0.9}, 3),
        ({"method": "q_learning", "planning": 3}, 3),
        ({"method": "mellowmax"}, 3),
    ],
    ids=str,
)
def test_the_benchmarks_baseline_learns_the_same(options, outcomes):
    model = generated(0, outcomes=outcomes)
    options = {"seeds": 4000, "n": 30, "horizon": 20, "discount": 0.9} | ratios.SCHEDULES | options
    Q, _, returns, _ = baseline.sweep(model, **options)
    method = own.DynaQ if "planning" in options else options["method"]
    study = td.sweep(
        model, **options | {"method": own.Mellowmax if method == "mellowmax" else method}
    )
    assert stats.ttest_ind(returns.mean(1), study.scores()).pvalue > 1e-3
    assert stats.ttest_ind(Q[:, 0], study.data.Q[:, 0, 0]).pvalue > 1e-3
