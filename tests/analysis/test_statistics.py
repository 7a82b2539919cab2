"""Intervals by simulation, and summaries against scipy."""

import numpy as np
import pytest
from scipy import stats

import jaxtd as td
from jaxtd.analysis import intervals


@pytest.mark.parametrize("interval", ["t", "bootstrap"])
@pytest.mark.parametrize(
    ("law", "seeds"), [(stats.norm(3, 2), 10), (stats.norm(), 30), (stats.expon(), 300)]
)
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_intervals_cover_the_mean(interval, law, seeds, level):
    found = intervals.estimate(law.rvs((seeds, 4000), random_state=0), interval, level)
    assert ((found.low < law.mean()) & (law.mean() < found.high)).mean() == pytest.approx(
        level, abs=0.02
    )


@pytest.mark.parametrize("seeds", [46, 200])
def test_tolerance_intervals_hold_nine_runs_in_ten(seeds):
    found = intervals.estimate(stats.cauchy.rvs(size=(seeds, 4000), random_state=0), "tolerance")
    assert 0.94 < (stats.cauchy.cdf(found.high) - stats.cauchy.cdf(found.low) >= 0.9).mean() < 0.99


@pytest.fixture(scope="module")
def study(maze):
    return td.sweep(maze, ["sarsa", "q"], alpha=[0.01, 0.1, 0.5], n=50, seeds=40, horizon=30)


def test_summary(study):
    row, runs = study.summary().loc["q", 0.5], {"algorithm": "q", "alpha": 0.5}
    returns = study.data.returns.sel(runs).astype(float)
    expected = stats.ttest_1samp(returns.mean("episode"), 0).confidence_interval()
    assert [row["mean"], row.low, row.high] == pytest.approx([returns.mean().item(), *expected])
    assert row.final == pytest.approx(returns[:, -5:].mean().item())
    assert row.regret == pytest.approx(td.regret(study).sel(runs).mean().item())
    assert 0 < row.cut_episodes <= (study.data.lengths.sel(runs) == 30).sum()


def test_uneven_records_are_weighted(maze):
    means = [td.sweep(maze, steps=250, seeds=3, record_every=k).scores() for k in (1, 100)]
    np.testing.assert_allclose(*means, atol=1e-6)


def test_compare(study):
    a, b = {"algorithm": "q", "alpha": 0.1}, {"algorithm": "sarsa", "alpha": 0.01}
    x, y = (study.data.returns.sel(z).astype(float).mean("episode").values for z in (a, b))
    found = study.compare(a, b)
    assert [found.difference, found.low, found.high] == pytest.approx(
        [np.mean(x - y), *stats.ttest_rel(x, y).confidence_interval()]
    )
    assert found.probability_of_improvement == pytest.approx(
        stats.mannwhitneyu(x, y).statistic / 40**2
    )
    regret = study.compare(a, b, metric="regret")
    assert (regret.difference < 0) == (regret.probability_of_improvement > 0.5)


def test_winners_are_chosen_on_some_seeds_and_compared_on_the_others(study):
    winners, scores = study.best(by="algorithm"), study.scores()
    for name, winner in winners.items():
        mine = scores.sel(algorithm=name)
        assert winner["alpha"] == mine[:, :20].mean("seed").idxmax()
        assert winner.score == pytest.approx(mine.sel(alpha=winner["alpha"])[20:].mean().item())
    found = study.compare(winners["q"], winners["sarsa"])
    assert found.seeds == list(range(20, 40))
    assert found.difference == pytest.approx(winners["q"].score - winners["sarsa"].score)
    assert study.best(metric="regret").setting == {
        k: x.item()
        for k, x in td.regret(study)[..., :20]
        .mean("seed")
        .pipe(lambda x: x.isel(x.argmin(...)))
        .coords.items()
    }


def test_the_best_score_is_free_of_selection_bias():
    # The settings differ only in which of ten fair bets they happen to take.
    bets = td.MDP.from_outcomes(
        np.zeros((1, 10, 2), int),
        0.5,
        np.random.default_rng(0).choice([-1, 1], (1, 10, 1)) * [[[1, -1]]],
        ends=True,
    )
    scores, naive, covered = [], [], []
    for first in range(0, 1500, 10):
        study = td.sweep(
            bets,
            epsilon=np.linspace(0.1, 1, 10),
            n=1,
            Q=(0, 1),
            seeds=range(first, first + 10),
            workers=1,
        )
        winner = study.best()
        scores.append(winner.score)
        naive.append(study.scores().mean("seed").max().item())
        covered.append(winner.low <= 0 <= winner.high)
    assert abs(np.mean(scores)) < 3 * stats.sem(scores) < np.mean(naive)
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize("interval", intervals.KINDS)
def test_one_seed_gives_no_interval_and_no_crash(maze, interval):
    study = td.sweep(maze, alpha=[0.1, 0.2], n=5)
    summary = study.summary(interval=interval)
    assert summary["mean"].notna().all() and summary.low.isna().all()
    assert np.isnan(study.compare(0.1, 0.2, interval=interval).low)
    assert "too few seeds" in repr(study.best(interval=interval))
    assert len(study.plot_learning_curves(interval=interval).lines) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.compare("q", "sarsa"), "as a dict with algorithm, alpha"),
        (lambda x: x.solution(algorithm="q", alpha=0.2, seed=0), "alpha=0.2 is not in the sweep"),
        (lambda x: x.solution(algorithm="q", alpha=0.1), "Choose one value of seed"),
        (lambda x: x.best(by="epsilon"), "by must be one of"),
        (lambda x: x.summary(level=95), "as in 0.95"),
        (lambda x: x.plot_learning_curves(variable="regret"), "evaluate_every"),
    ],
)
def test_unclear_requests(study, call, message):
    with pytest.raises(ValueError, match=message):
        call(study)


def test_the_chance_of_improvement_counts_ties_as_half_and_spreads_nan():
    a, b = np.random.default_rng(0).integers(5, size=(2, 40)).astype(float)
    a[0] = b[0] = -np.inf
    assert intervals.chance_above(a, b) == pytest.approx(stats.mannwhitneyu(a, b).statistic / 1600)
    b[1] = np.nan
    assert np.isnan(intervals.chance_above(a, b)) and np.isnan(intervals.chance_above(b, a))
