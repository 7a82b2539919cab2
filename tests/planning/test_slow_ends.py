"""Policies that take astronomically long to end, against closed forms."""

import numpy as np
import pytest
from scipy import sparse

import jaxtd as td
from jaxtd.planning import elimination
from jaxtd.planning.system import System


def ladder(height, *moves):
    """Each action is a chance to climb and a chance to slip. Steps cost 1, and the top ends."""

    def outcomes(state, action):
        up, down = moves[action]
        ahead = min(state + 1, height), max(state - 1, 0), state
        return [(p, x, -1) for p, x in zip((up, down, 1 - up - down), ahead, strict=True)]

    return td.MDP.from_function(outcomes, height + 1, len(moves), start=0, terminal=height)


@pytest.mark.parametrize("height", [5, 20, 40, 600])
def test_the_time_to_climb_against_a_drift(height):
    model = ladder(height, (0.25, 0.75))
    rungs = [2 * 3 ** (k + 1) - 2 for k in range(height)]  # solves t = 4 + 3 * the rung below's t
    expected = [-float(sum(rungs[k:])) for k in range(height + 1)]
    np.testing.assert_allclose(td.policy_evaluation(model, [0] * (height + 1)), expected, 1e-11)
    np.testing.assert_allclose(td.solve_MDP(model).policy.V, expected, 1e-11)


@pytest.mark.parametrize("side", [12, 40])
def test_a_policy_that_heads_away_from_the_goal_slips_into_it_in_the_end(tmp_path, side):
    cells = np.full((side, side), ".")
    cells[0, 0], cells[-1, -1] = "S", "G"
    (tmp_path / "maze.txt").write_text("\n".join(map("".join, cells)))
    model = td.read_maze(tmp_path / "maze.txt", slip=0.1, step_reward=0)
    found = td.policy_evaluation(model, ["up"] * side**2)
    np.testing.assert_allclose(found[~model.terminal], 100, 1e-12)


def test_values_beyond_floating_point_are_refused():
    model = ladder(200, (0.02, 0.98))
    for attempt in (lambda: td.policy_evaluation(model, [0] * 201), lambda: td.solve_MDP(model)):
        with pytest.raises(ValueError, match=r"so long to end.*discount below 1"):
            attempt()


def test_but_planning_can_start_from_them():
    found = td.solve_MDP(ladder(200, (0.02, 0.98), (0.01, 0))).policy
    np.testing.assert_allclose(found.V[1:], -100 * np.arange(200)[::-1], 1e-12)


@pytest.mark.parametrize("size", [50, 2000])
@pytest.mark.parametrize(("excess", "sign"), [(1e-6, 1), (-1e-6, -1)])
def test_a_queue_that_fills_earns_what_its_top_pays(size, excess, sign):
    states = np.arange(size)[:, None, None]
    onward = np.clip(states + np.array([1, -1]), 0, size - 1)
    # The distance from the top is geometric, with mean 1/2.
    reward = np.broadcast_to(states - (size - 1.5) + excess, onward.shape)
    model = td.MDP.from_outcomes(onward, np.broadcast_to([0.75, 0.25], onward.shape), reward)
    assert (td.policy_evaluation(model, [0] * size) == sign * np.inf).all()


def test_a_fair_queue_is_worth_its_head_start():
    """Rewards that are the expected fall in a potential add up to that, less its long-run mean."""
    states, chances = np.arange(100), np.array([0.75, 0.25])
    onward, potential = np.clip(states[:, None] + np.array([1, -1]), 0, 99), np.sin(states)
    arrays = np.broadcast_arrays(onward, chances, potential[:, None] - potential[onward])
    model = td.MDP.from_outcomes(*(x[:, None] for x in arrays))
    expected = potential - np.average(potential, weights=3.0**states)
    np.testing.assert_allclose(td.policy_evaluation(model, [0] * 100), expected, atol=1e-12)


def test_a_loss_too_small_to_break_a_tie_is_not_left_to_add_up():
    def outcomes(state, action):
        linger = [(1 - 2e-13, "here", 0), (1e-13, "end", 1), (1e-13, "end", 0)]
        return linger if action == "linger" else [(1, "end", 1)]

    model = td.MDP.from_function(outcomes, ["here", "end"], ["linger", "go"], terminal="end")
    assert td.policy_evaluation(model, ["linger"] * 2)["here"] == pytest.approx(0.5)
    assert td.solve_MDP(model).policy.loc["here"].tolist() == [1, "go"]


@pytest.mark.parametrize(("size", "links"), [(1, 0), (40, 0), (7, 30), (200, 250), (300, 1500)])
def test_elimination_equals_numpys_solve(size, links):
    random, onward = np.random.default_rng(size), np.zeros((size, size))
    onward[*random.integers(size, size=(2, links))] = random.random(links)
    whole = onward.sum(1) + random.uniform(0.01, 0.1, size)
    onward, known = onward / whole[:, None], random.normal(size=(size, 2))
    found = elimination.solve(System.of(sparse.csr_array(onward), 1 - onward.sum(1)), known)
    np.testing.assert_allclose(found, np.linalg.solve(np.eye(size) - onward, known), 1e-10)
