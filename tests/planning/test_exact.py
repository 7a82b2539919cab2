"""Exact planning, against pymdptoolbox, closed forms and brute force."""

import itertools

import mdptoolbox.example
import mdptoolbox.mdp
import numpy as np
import pytest

import jaxtd as td
from tests.helpers import generated


def model_of(moves, **options):
    """From {(state, action): [(probability, next_state, reward), ...]}; "end" is terminal."""
    states, actions = (list(dict.fromkeys(x)) for x in zip(*moves, strict=True))
    return td.MDP.from_function(
        lambda *pair: moves.get(pair), [*states, "end"], actions, terminal="end", **options
    )


@pytest.mark.parametrize("discount", [0.5, 0.96, 0.999])
@pytest.mark.parametrize("seed", ["forest", "sparse forest", 0, 1, 2])
def test_agreement_with_pymdptoolbox(seed, discount):
    if isinstance(seed, str):
        P, R = given = mdptoolbox.example.forest(30)
        given = mdptoolbox.example.forest(30, is_sparse=True) if "sparse" in seed else given
    else:
        random = np.random.default_rng(seed)
        P, R = given = random.dirichlet(np.full(25, 0.05), (4, 25)), random.normal(size=(4, 25, 25))
    theirs = mdptoolbox.mdp.PolicyIteration(P, R, discount)
    theirs.run()
    ours = td.solve_MDP(td.MDP.from_arrays(*given, discount=discount))
    np.testing.assert_allclose(ours.policy.V, theirs.V, rtol=1e-9)
    assert ours.converged and tuple(ours.policy.action) == theirs.policy


def test_a_large_model_meets_the_bellman_equation():
    model = td.models.garnet(5000, 3, 3).replace(discount=0.999)
    values = td.solve_MDP(model).policy.V
    np.testing.assert_allclose(td.Q_values(model, values).max(axis=1), values, rtol=1e-11)


def test_a_long_walk_at_discount_one():
    values = td.solve_MDP(td.models.random_walk(2999)).policy.V[1:-1]
    np.testing.assert_allclose(values, np.arange(-1499, 1500) / 1500, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_discount_one_against_every_policy(seed):
    model = generated(seed, states=5, ending=0.3)
    choices = [np.flatnonzero(row) for row in model.available[:-1]]
    best = np.max([td.policy_evaluation(model, [*x, 0]) for x in itertools.product(*choices)], 0)
    if np.isinf(best).any():
        with pytest.raises(ValueError, match="no finite optimum"):
            td.solve_MDP(model)
    else:
        np.testing.assert_allclose(td.solve_MDP(model).policy.V, best, atol=1e-9)


@pytest.mark.parametrize(
    ("there", "back", "value"), [(-1, 0, -np.inf), (2, -1, np.inf), (0, 0, 5), (1, -1, 5.5)]
)
def test_a_policy_that_never_ends(there, back, value):
    moves = {
        ("in", "go"): [(1, "a", 5)],
        ("a", "go"): [(1, "b", there)],
        ("b", "go"): [(1, "a", back)],
    }
    assert td.policy_evaluation(model_of(moves), ["go"] * 4)["in"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("moves", "reason"),
    [
        ({("a", "stay"): [(1, "a", 1e-6)], ("a", "leave"): [(1, "end", 100)]}, "keep earning"),
        ({("a", "stay"): [(1, "a", -1)]}, "no policy ever ends"),
    ],
)
def test_no_finite_optimum(moves, reason):
    with pytest.raises(ValueError, match=f"state 'a'.*{reason}"):
        td.solve_MDP(model_of(moves))


@pytest.mark.parametrize(("prize", "value", "action"), [(1, 1, "leave"), (-1, 0, "stay")])
def test_a_free_loop_is_taken_only_when_it_is_best(prize, value, action):
    model = model_of({("a", "stay"): [(1, "a", 0)], ("a", "leave"): [(1, "end", prize)]})
    assert td.solve_MDP(model).policy.loc["a"].tolist() == [value, action]


def within(model, discount, horizon, weights=None):
    """Backward induction over the outcome table."""
    table, values = model.to_table(), np.zeros(len(model.states))
    for _ in range(horizon):
        ahead = table.reward + discount * ~table.terminal * values[table.next_state]
        Q = np.where(model.available, 0.0, -1e9)
        np.add.at(Q, (table.state, table.action), table.probability * ahead)
        values = Q.max(1) if weights is None else (Q * weights).sum(1)
    return values


def test_regret_and_value_error_of_every_run():
    model = generated(0, horizon=12)
    study = td.sweep(model, n=2, seeds=6, discount=[0.5, 0.9])
    regrets, errors = td.regret(study), td.value_error(study)
    for discount, seed in itertools.product([0.5, 0.9], range(6)):
        run = {"discount": discount, "seed": seed}
        Q = study.data.Q.sel(run).values
        ties = Q.max(1, keepdims=True) == Q
        gap = within(model, discount, 12) - within(
            model, discount, 12, ties / ties.sum(1, keepdims=True)
        )
        assert regrets.sel(run).item() == pytest.approx(model.start @ gap, abs=1e-10)
        assert td.regret(study.solution(**run)) == pytest.approx(model.start @ gap, abs=1e-10)
        error = (Q.max(1) - within(model, discount, 300))[:-1]
        assert errors.sel(run).item() == pytest.approx(np.sqrt(np.mean(error**2)))


def test_a_sweep_in_the_models_place_brings_its_discount():
    model = generated(0, horizon=12)
    study, best = td.sweep(model, n=2, seeds=6, discount=0.5), within(model, 0.5, 60)
    exact = td.solve_MDP(study)
    for found in (
        exact.policy.V,
        td.policy_evaluation(study, exact),
        td.Q_values(study, best).T.max(),
    ):
        np.testing.assert_allclose(found, best, atol=1e-12)

    mixed = td.sweep(model, n=2, seeds=6, discount=[0.5, 0.9])
    with pytest.raises(ValueError, match="several discounts"):
        td.policy_evaluation(mixed, exact)
    assert td.solve_MDP(mixed, discount=0.5).policy.equals(exact.policy)


def test_value_error_leaves_out_unreachable_states():
    model = model_of({("a", "go"): [(1, "end", 1)], ("lost", "go"): [(1, "end", 50)]}, start="a")
    assert td.value_error(td.solve_MDP_TD(model, n=1, alpha=0.25)) == 0.75


def test_the_optimum_has_no_regret(cliff):
    assert td.regret(td.solve_MDP(cliff)) == td.value_error(td.solve_MDP(cliff)) == 0


def test_rounding_in_a_free_loop_does_not_end_the_search():
    moves = {
        ("a", "leave"): [(0.1, "a", 0), (0.9, "end", 0.3)],
        ("a", "loop"): [(0.1, "a", 0), (0.9, "b", 0)],
        ("b", "leave"): [(1, "a", 0)],
        ("b", "loop"): [(0.1, "a", 0), (0.9, "b", 0)],
    }
    np.testing.assert_allclose(td.solve_MDP(model_of(moves)).policy.V, [0.3, 0.3, 0])


def test_among_free_loops_no_action_beats_the_optimum_and_its_policy_earns_it():
    for seed in range(100):
        random = np.random.default_rng(seed)
        onward, ends = random.integers(3, size=(3, 3, 2)), random.random((3, 3, 2)) < 0.1
        prizes = ends * random.choice([1, 0.7, 0.3, 0.1, -1], ends.shape)
        chances = np.broadcast_to([0.1, 0.9], ends.shape)
        model = td.MDP.from_outcomes(onward, chances, prizes, ends=ends, start=0)
        values = (exact := td.solve_MDP(model)).policy.V.to_numpy()
        ahead = (chances * np.where(ends, prizes, values[onward])).sum(2)
        np.testing.assert_allclose(ahead.max(1), values, atol=1e-11)
        np.testing.assert_allclose(td.policy_evaluation(model, exact), values, atol=1e-9)
