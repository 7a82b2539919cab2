"""Exact values of models too large for dense matrices, against closed forms and dense NumPy."""

import numpy as np
import pytest

import jaxtd as td
from jaxtd.planning import linear, optimal, quality
from jaxtd.planning.bellman import dynamics

SIZE = 300


def chain(onward, probability, reward, discount):
    """A model with one action, from (states, outcomes) arrays."""
    arrays = (x[:, None] for x in np.broadcast_arrays(onward, probability, reward))
    return td.MDP.from_outcomes(*arrays, start=0, discount=discount)


def mixing(kind, actions=1):
    """Next states and their probabilities, (states, actions, 3), in which nothing ends."""
    random, states = np.random.default_rng(0), np.arange(SIZE)[:, None, None]
    anywhere = random.integers(SIZE, size=(SIZE, actions, 3))
    onward = {
        "fast": anywhere,
        "slow": (states + anywhere % 3 - 1) % SIZE,
        "periodic": anywhere // 2 * 2 + (states + 1) % 2,
        "in two parts": anywhere // 2 * 2 + states % 2,
    }
    return onward[kind], random.dirichlet(np.ones(3), (SIZE, actions))


KINDS = ["fast", "slow", "periodic", "in two parts"]


@pytest.mark.parametrize("discount", [0.5, 0.999, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_a_long_horizon_is_finished_early_only_once_nothing_else_changes(kind, discount):
    onward, probability = (x[:, 0] for x in mixing(kind))
    # One part's rewards dwarf the other's, and must not hide that they have yet to settle.
    reward = np.random.default_rng(1).random(SIZE) * np.where(np.arange(SIZE) % 2, 1, 1e15)
    expected = np.zeros(SIZE)
    for _ in range(777):
        expected = reward + discount * (probability * expected[onward]).sum(1)
    model = chain(onward, probability, reward[:, None], discount)
    found = td.policy_evaluation(model, np.ones((SIZE, 1)), horizon=777)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_endless_regrets_equal_a_dense_solve_whatever_runs_lie_beside_them(kind):
    random, (onward, probability) = np.random.default_rng(2), mixing(kind, actions=2)
    reward = random.normal(size=(SIZE, 2, 1))
    model = td.MDP.from_outcomes(onward, probability, reward, start=0)
    tables, discounts = random.random((6, SIZE, 2)), np.tile([0.3, 0.99, 0.9999], 2)

    def regrets(runs):
        limits = (x[runs] for x in (discounts, np.full(6, 1000), np.full(6, True)))
        return quality.regrets(model, tables[runs], *limits).tolist()

    def worth(actions, discount):
        pairs = 2 * np.arange(SIZE) + actions
        system = np.eye(SIZE) - discount * dynamics(model).onward[pairs].toarray()
        return np.linalg.solve(system, reward.ravel()[pairs])[0]

    best = [td.solve_MDP(model, discount=x).policy.action.to_numpy(int) for x in discounts]
    expected = [
        worth(a, x) - worth(q.argmax(1), x) for a, q, x in zip(best, tables, discounts, strict=True)
    ]
    np.testing.assert_allclose(together := regrets(range(6)), expected, rtol=1e-10)
    assert together == [regrets([run])[0] for run in range(6)]


@pytest.fixture
def no_factorisation(monkeypatch):
    """On these chains one would fill in, and at a larger size take hours."""
    monkeypatch.delattr(linear.linalg, "splu")


@pytest.mark.parametrize("discount", [0.99, 0.9999])
def test_a_sparse_random_chain_is_solved_by_iteration(no_factorisation, discount):
    random, size = np.random.default_rng(3), 4000
    onward, values = random.integers(size, size=(size, 2)), random.normal(size=size)
    probability = random.dirichlet([0.5, 0.5], size)
    reward = values - discount * (probability * values[onward]).sum(1)
    model = chain(onward, probability, reward[:, None], discount)
    np.testing.assert_allclose(td.policy_evaluation(model, np.ones((size, 1))), values, atol=1e-9)


def test_so_is_one_in_which_a_single_state_pays(no_factorisation):
    """BiCGSTAB breaks down on layers that lead to a last state, which pays and starts again."""
    layers, width = 10, 400
    layer = np.arange(layers * width + 1) // width
    onward = np.random.default_rng(4).integers(width, size=(len(layer), 3))
    onward = np.minimum(onward + width * (layer[:, None] + 1), layers * width)
    onward[-1] = 0
    model = chain(onward, 1 / 3, 1.0 * (layer[:, None] == layers), 0.9)
    expected = 0.9 ** (layers - layer) / (1 - 0.9 ** (layers + 1))
    found = td.policy_evaluation(model, np.ones((len(layer), 1)))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_layers_that_lead_to_an_end_need_no_factorisation_either(no_factorisation):
    layers, width = 10, 400
    layer = np.arange(layers * width + 1) // width
    onward = np.random.default_rng(4).integers(width, size=(len(layer), 1, 3))
    onward = np.minimum(onward + width * (layer[:, None, None] + 1), layers * width)
    last = np.broadcast_to(layer[:, None, None] == layers, onward.shape)
    model = td.MDP.from_outcomes(onward, 1 / 3, 1.0 * last, ends=last, start=0, discount=0.9)
    found = td.policy_evaluation(model, np.ones((len(layer), 1)))
    np.testing.assert_allclose(found, 0.9 ** (layers - layer), rtol=1e-12)


def test_and_so_is_one_that_never_ends_at_discount_one(no_factorisation):
    random, states = np.random.default_rng(5), np.arange(3000)
    onward = np.column_stack([np.roll(states, 1), random.permutation(states)])
    potential = random.normal(size=len(states))  # and every state is visited equally often
    model = chain(onward, 0.5, potential[:, None] - potential[onward], 1)
    found = td.policy_evaluation(model, np.ones((len(states), 1)))
    np.testing.assert_allclose(found, potential - potential.mean(), atol=1e-10)


def test_a_far_goal_is_found_in_one_round_and_a_trap_keeps_to_its_actions(monkeypatch):
    def corridor(state, action):
        if state == 1001:  # which it can never leave, and where the first action is unavailable
            return [(1, state, -2)] if action else []
        return [(1, max(state + 2 * action - 1, 0), 1.0 * (state == 999 and action == 1))]

    rounds, solve = [], linear.solve_with_sizes
    monkeypatch.setattr(optimal, "solve_with_sizes", lambda *x: rounds.append(1) or solve(*x))
    model = td.MDP.from_function(corridor, 1002, 2, start=0, terminal=1000, discount=0.99)
    expected = [*0.99 ** np.arange(1000)[::-1], 0, -200]
    np.testing.assert_allclose(td.solve_MDP(model).policy.V, expected, rtol=1e-12)
    assert len(rounds) == 1


@pytest.fixture
def no_iteration(monkeypatch):
    """It would resolve only the largest values."""
    monkeypatch.delattr(linear, "_iterated")


def test_a_model_with_the_time_in_its_state_is_exact_in_every_state(no_iteration, no_factorisation):
    random, periods, width = np.random.default_rng(6), 60, 300
    onward = random.integers(width, size=(periods, width, 2, 3))
    reward = random.normal(size=onward.shape) * 0.1 ** np.arange(periods)[:, None, None, None]
    expected = np.zeros((periods + 1, width))
    for t in reversed(range(periods)):
        expected[t] = (reward[t] + expected[t + 1, onward[t]]).mean(2).max(1)
    number = random.permutation(periods * width).reshape(periods, width)  # in no helpful order
    onward = np.take_along_axis(np.roll(number, -1, 0), onward.reshape(periods, -1), 1)
    ends = np.arange(periods * width) >= (periods - 1) * width
    onward, reward, ends = (
        x[np.argsort(number.ravel())]
        for x in (onward.reshape(-1, 2, 3), reward.reshape(-1, 2, 3), ends)
    )
    found = td.solve_MDP(td.MDP.from_outcomes(onward, 1 / 3, reward, ends=ends)).policy.V
    np.testing.assert_allclose(found.to_numpy()[number], expected[:-1], rtol=1e-9)


@pytest.mark.parametrize("reset", [0, 0.001])
def test_a_wide_plane_is_factorised_once_for_a_policy(no_iteration, monkeypatch, reset):
    """A walk on a torus, which may be sent back to the start. A step only shrinks a wave on it."""
    side, discount, made, splu = 150, 0.999, [], linear.linalg.splu
    monkeypatch.setattr(linear.linalg, "splu", lambda *x, **k: made.append(1) or splu(*x, **k))
    cells, turn = np.arange(side**2).reshape(side, side), 2 * np.pi / side
    moves = [np.roll(cells, by, axis) for by in (1, -1) for axis in (0, 1)]
    onward, wave = np.stack([*moves, 0 * cells], 2).reshape(-1, 5), np.cos(turn * cells.ravel())
    model = chain(onward, [(1 - reset) / 4] * 4 + [reset], wave[:, None], discount)
    height = 1 / (1 - discount * (1 - reset) * (1 + np.cos(turn)) / 2)
    expected = height * (wave + discount * reset / (1 - discount))
    np.testing.assert_allclose(td.solve_MDP(model).policy.V, expected, atol=1e-9)
    assert len(made) == 1


def test_a_long_walk_is_won_in_proportion_to_the_place_in_it():
    size = 20_001
    found = td.solve_MDP(td.models.random_walk(size)).policy.V
    np.testing.assert_allclose(found[1:-1], np.linspace(-1, 1, size + 2)[1:-1], atol=1e-7)


@pytest.mark.parametrize("stay", [0, 0.999], ids=["settles at once", "does not"])
def test_a_dense_chain_over_a_long_horizon(stay):
    random, discount, horizon = np.random.default_rng(7), 0.9999, 3000
    P = stay * np.eye(SIZE) + (1 - stay) * random.dirichlet(np.ones(SIZE), SIZE)
    reward = random.random(SIZE)
    model = td.MDP.from_arrays(P[None], reward, start=0, discount=discount)
    endless = np.linalg.solve(np.eye(SIZE) - discount * P, reward)
    expected = endless - np.linalg.matrix_power(discount * P, horizon) @ endless
    found = td.policy_evaluation(model, np.ones((SIZE, 1)), horizon=horizon)
    np.testing.assert_allclose(found, expected, rtol=1e-10)
