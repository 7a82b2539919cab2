"""Values of very different sizes in one model: the large must not hide the small."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import jaxtd as td


def test_a_catastrophe_hides_neither_the_best_action_nor_a_regret():
    def outcomes(state, action):
        if state == "trap":
            return [(1, "trap", -1e12)]
        return [(1, "trap" if action == 2 else "here", action)]

    model = td.MDP.from_function(outcomes, ["here", "trap"], 3, discount=0.99, start="here")
    assert td.solve_MDP(model).policy.loc["here"].tolist() == [pytest.approx(100), 1]
    idle = td.solve_MDP_TD(model, "q", steps=1, alpha=0, Q=np.array([[1, 0, 0]] * 2))
    assert td.regret(idle) == pytest.approx(100)


def test_the_way_to_a_far_goal_is_found_however_little_it_is_worth():
    def corridor(state, action):
        return [(1, max(state + 2 * action - 1, 0), 1.0 * (state == 999 and action == 1))]

    model = td.MDP.from_function(corridor, 1001, 2, terminal=1000, discount=0.9)
    found = td.solve_MDP(model).policy[:-1]
    np.testing.assert_allclose(found.V, 0.9 ** np.arange(1000)[::-1], rtol=1e-11)
    assert (found.action == 1).all()


def test_a_start_that_is_worth_nothing_has_no_regret_from_rounding():
    assert td.regret(td.solve_MDP(td.models.random_walk())) == 0


def rational_values(onward, chances, reward, discount):
    """Gauss-Jordan elimination on one policy's equations, in fractions."""
    size = len(reward)
    rows = np.array([[Fraction(i == j) for j in range(size)] + [reward[i]] for i in range(size)])
    for state, outcome in np.ndindex(onward.shape):
        if onward[state, outcome] < size:
            rows[state, onward[state, outcome]] -= discount * chances[outcome]
    for state in range(size):
        pivot = rows[state] / rows[state, state]
        rows -= np.outer(rows[:, state], pivot)
        rows[state] = pivot
    return rows[:, -1]


@pytest.mark.parametrize("seed", range(12))
def test_every_state_against_every_policy_in_fractions(seed):
    random, size, chances = np.random.default_rng(seed), 6, [Fraction(1, 4), Fraction(3, 4)]
    # Moves go on, or back by one, so that later states are out of the way of earlier ones' costs.
    onward = np.clip(np.arange(size)[:, None, None] + random.integers(-1, 4, (size, 2, 2)), 0, size)
    cost = 10 ** random.choice([0, 0, 1, 9, 15], (size, 2)) * random.integers(1, 9, (size, 2))
    discount, states = Fraction(7, 8), np.arange(size)
    worth = {
        policy: rational_values(
            onward[states, policy], chances, (-cost[states, policy]).tolist(), discount
        )
        for policy in itertools.product(range(2), repeat=size)
    }
    best = np.max(list(worth.values()), 0).astype(float)
    arrays = np.broadcast_arrays(onward % size, np.array(chances, float), -1.0 * cost[..., None])
    found = td.solve_MDP(td.MDP.from_outcomes(*arrays, ends=onward == size, discount=0.875)).policy
    np.testing.assert_allclose(found.V, best, rtol=1e-11)
    np.testing.assert_allclose(worth[tuple(found.action)].astype(float), best, rtol=1e-11)
