"""The regret of many policies at once, against each one's own Bellman equation in plain NumPy."""

import numpy as np
import pytest

import jaxtd as td
from jaxtd.planning import policies, quality
from jaxtd.runs import checkpoint, evaluations
from tests.helpers import generated


def corridor(length):
    """Both actions lead on, for different rewards, so that its far end tells policies apart."""
    onward = np.minimum(np.arange(length) + 1, length - 1).repeat(2).reshape(-1, 2, 1)
    return td.MDP.from_outcomes(onward, 1, np.sin(np.arange(2 * length)).reshape(-1, 2, 1), start=0)


MODELS = {
    "stochastic": lambda: generated(0),
    "deterministic": lambda: generated(1, states=30, outcomes=1),
    "cliff": td.models.cliff_walking,
    "deeper than the search": lambda: corridor(policies.DEPTH + 10),
    "one step": lambda: td.MDP.from_outcomes(
        np.zeros((4, 3, 1), int), 1, np.arange(12.0).reshape(4, 3, 1), ends=True
    ),
    "too large to be dense": lambda: td.models.garnet(260, 2, 2),
}


def plain_regret(model, tables, discount, horizon):
    outcomes, (states, actions) = model.outcomes, model.available.shape
    onward = np.zeros((states * actions, states))
    np.add.at(onward, (outcomes.pair, outcomes.next_state), outcomes.probability * ~outcomes.ends)
    reward = np.bincount(outcomes.pair, outcomes.probability * outcomes.reward, states * actions)
    ties = tables == tables.max(2, keepdims=True)
    best, earned = np.zeros(states), np.zeros((len(tables), states))
    for _ in range(horizon):
        ahead = (reward + discount * onward @ best).reshape(states, actions)
        best = np.where(model.available, ahead, -np.inf).max(1)
        ahead = (reward + discount * earned @ onward.T).reshape(ties.shape)
        earned = (ahead * ties).sum(2) / ties.sum(2)
    return (best - earned) @ model.start


def some_tables(model):
    tables = np.random.default_rng(0).integers(4, size=(70, *model.available.shape))
    tables[35:, :-5] = tables[0, :-5]  # these differ in the last states alone
    return np.where(model.available | model.terminal[:, None], tables, -np.inf)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_each_run_has_its_own_policys_regret(monkeypatch, build, threads):
    if threads > 1:
        monkeypatch.setattr(policies, "CHUNK", 2**12)
    tables = some_tables(model := build())
    limits = [(1.0, 3, False), (1.0, 90, False), (0.9, 90, False), (0.9, 90, True)]
    order = np.random.default_rng(1).permutation(len(limits) * len(tables))
    columns = [np.repeat(x, len(tables))[order] for x in zip(*limits, strict=True)]
    found = quality.regrets(model, tables[order % len(tables)], *columns, threads)
    expected = [plain_regret(model, tables, x, 300 if endless else n) for x, n, endless in limits]
    assert len(np.unique(found)) > 2
    np.testing.assert_allclose(found, np.concatenate(expected)[order], rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize(("horizon", "endless"), [(100, False), (1000, False), (1000, True)])
@pytest.mark.parametrize("model", [td.models.windy_gridworld(0.2), generated(1, 90, outcomes=1)])
def test_other_runs_change_no_bit_of_a_regret(model, horizon, endless):
    def regrets(tables):
        limits = (np.full(len(tables), x) for x in (0.99, horizon, endless))
        return quality.regrets(model, tables, *limits).tolist()

    tables = some_tables(model)
    assert regrets(tables)[::7] == [regrets(x[None])[0] for x in tables[::7]]


@pytest.mark.parametrize("model", [td.models.windy_gridworld(0.2), td.models.garnet(260, 2, 3)])
def test_nor_do_their_discounts_and_horizons(model):
    tables, random = some_tables(model)[:20], np.random.default_rng(2)
    horizons = [1, 2, 3, 64, 65, 96, 127, 600, 1000]
    limits = random.choice([0.5, 0.9, 1], 20), random.choice(horizons, 20), random.random(20) < 0.2
    found = quality.regrets(model, tables, *limits)
    for table, regret, (discount, horizon, endless) in zip(
        tables, found, zip(*limits, strict=True), strict=True
    ):
        assert regret == quality.regrets(
            model, table[None], *np.atleast_1d(discount, horizon, endless)
        )
        steps = 400 if endless and discount < 1 else horizon
        assert regret == pytest.approx(plain_regret(model, table[None], discount, steps)[0], 1e-10)


@pytest.mark.parametrize("pile", [1, 2**11, 2**19])
def test_each_evaluation_is_that_of_a_sweep_which_ends_there(monkeypatch, maze, pile):
    monkeypatch.setattr(evaluations, "PILE", pile)
    options = {"method": "q", "discount": [0.7, 1], "horizon": [5, 100], "seeds": 2}
    curves = td.sweep(maze, n=12, evaluate_every=1, **options).data
    for n in range(1, 13):
        shorter = td.sweep(maze, n=n, **options)
        np.testing.assert_array_equal(curves.regret.sel(evaluated=n), td.regret(shorter))
        np.testing.assert_array_equal(curves.value_error.sel(evaluated=n), td.value_error(shorter))


def test_a_tile_that_is_handed_back_early_has_made_its_evaluations(monkeypatch, maze, tmp_path):
    monkeypatch.setattr(checkpoint.Checkpoint, "seconds", lambda *_: 0)
    options = {"method": "q", "n": 12, "evaluate_every": 2, "seeds": 8}
    in_parts = td.sweep(maze, checkpoint=tmp_path, **options).data
    assert in_parts.equals(td.sweep(maze, **options).data) and in_parts.value_error.all()
