"""Models from arrays and functions, and the validation that all constructors share."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats

import jaxtd as td
from tests.helpers import assert_same

RANDOM = np.random.default_rng(0)
P = RANDOM.dirichlet(np.ones(5), (3, 5)) * (RANDOM.random((3, 5, 5)) < 0.6) + 0.1 * np.eye(5)
P /= P.sum(2, keepdims=True)
R, V = RANDOM.normal(size=(3, 5, 5)), RANDOM.normal(size=5)
LAYOUTS = {
    "(A, S, S)": lambda x: x,
    "nested lists": lambda x: x.tolist(),
    "sparse list": lambda x: [sparse.csr_matrix(m) for m in x],
    "mixed list": lambda x: (sparse.coo_array(x[0]), x[1], sparse.csc_array(x[2])),
}


def backed_up(model):
    return td.Q_values(model, V).to_numpy()


@pytest.mark.parametrize("rewards", LAYOUTS)
@pytest.mark.parametrize("transitions", LAYOUTS)
def test_any_mix_of_dense_and_sparse(transitions, rewards):
    model = td.MDP.from_arrays(LAYOUTS[transitions](P), LAYOUTS[rewards](R), discount=0.9)
    np.testing.assert_allclose(backed_up(model), (P * (R + 0.9 * V)).sum(2).T)


def test_other_shapes():
    ahead = (P @ V).T
    by_state, by_pair = R[0, 0], R[:, 0].T
    np.testing.assert_allclose(
        backed_up(td.MDP.from_arrays(P, by_state)), by_state[:, None] + ahead
    )
    for given in (by_pair, sparse.csr_array(by_pair)):
        np.testing.assert_allclose(backed_up(td.MDP.from_arrays(P, given)), by_pair + ahead)
    swapped = td.MDP.from_arrays(P.swapaxes(0, 1), R.swapaxes(0, 1))
    np.testing.assert_allclose(backed_up(swapped), (P * (R + V)).sum(2).T)


def test_a_cube_needs_action_axis():
    cube = RANDOM.dirichlet(np.ones(5), (5, 5))
    with pytest.raises(ValueError, match="action_axis"):
        td.MDP.from_arrays(cube, V)
    first, second = (
        backed_up(td.MDP.from_arrays(cube, 0 * V, action_axis=axis)) for axis in (0, 1)
    )
    np.testing.assert_allclose(first.T, cube @ V)
    np.testing.assert_allclose(second, cube @ V)


def test_sparse_input_stays_sparse():
    size = 200_000
    ring = sparse.eye_array(size, k=1, format="csr") + sparse.eye_array(size, k=1 - size)
    tracemalloc.start()
    model = td.MDP.from_arrays([ring, ring.T], [ring, 2 * ring.T], start=0, discount=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250 * 2 * size
    assert td.solve_MDP_TD(model, steps=1000, epsilon=0).Q_N.to_numpy().sum() == 1000


def test_minus_infinity_makes_an_action_unavailable():
    rewards = np.ones((5, 3))
    rewards[2, 1] = -np.inf
    model = td.MDP.from_arrays(P, rewards, discount=0.5)
    learned = td.solve_MDP_TD(model, "expected_sarsa", steps=20_000, epsilon=1)
    assert learned.Q_N.loc[2, 1] == 0
    np.testing.assert_allclose(learned.Q, 2 * rewards, rtol=1e-4)


@pytest.mark.parametrize("third", [0.333, np.float32(1 / 3), 0.3334])
def test_rounded_rows_are_normalised(third):
    model = td.MDP.from_arrays(np.full((1, 3, 3), third), [1, 2, 3])
    np.testing.assert_allclose(model.to_table().probability, 1 / 3, rtol=1e-12)


@pytest.mark.parametrize(
    ("row", "reward", "message"),
    [
        ([-0.1, 1.1], 0, "probability -0.1"),
        ([np.nan, 1], 0, "probability nan"),
        ([0.5, 0.49], 0, "sum to 0.99"),
        ([0, 0], 0, "sum to 0"),
        ([0.5, 0.5], np.nan, "reward is nan"),
        ([0.5, 0.5], np.inf, "reward is inf"),
    ],
)
def test_every_constructor_names_the_state_and_action(row, reward, message):
    chance, rewards = np.full((2, 3, 2), 0.5), np.ones((2, 3))
    chance[1, 2], rewards[1, 2] = row, reward
    labels = {"states": ["a", "b"], "actions": ["x", "y", "z"]}

    def outcomes(state, action):
        at = "ab".index(state), "xyz".index(action)
        return [(p, x, rewards[at]) for p, x in zip(chance[at], "ab", strict=True)]

    for build in (
        lambda: td.MDP.from_arrays(chance, rewards, **labels),
        lambda: td.MDP.from_outcomes(np.tile([0, 1], (2, 3, 1)), chance, rewards, **labels),
        lambda: td.MDP.from_function(outcomes, **labels),
    ):
        with pytest.raises(ValueError, match=f"State 'b', action 'z'.*{message}"):
            build()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": list("abcda")}, "Duplicate state label 'a'"),
        ({"actions": ["a"]}, "actions has 1 labels"),
        ({"start": "x"}, "unknown state 'x'"),
        ({"start": {0: 0.5}}, "sum to 0.5"),
        ({"terminal": range(5)}, "no state to start in"),
        ({"available": np.arange(15).reshape(5, 3) > 2}, "State 0 has no available action"),
        ({"P": np.zeros((0, 0, 0))}, "empty"),
        ({"R": np.zeros(4)}, "R must have shape"),
        ({"noise": -1}, "standard deviation"),
    ],
)
def test_bad_models(options, message):
    with pytest.raises(ValueError, match=message):
        td.MDP.from_arrays(**{"P": P, "R": R} | options)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (None, [1, 1, 1, 1, 0]),
        (2, [0, 0, 4, 0, 0]),
        ([0, 3], [2, 0, 0, 2, 0]),
        ([0.25, 0.75, 0, 0, 0], [1, 3, 0, 0, 0]),
    ],
)
def test_start(start, expected):
    np.testing.assert_allclose(
        4 * td.MDP.from_arrays(P, R, terminal=4, start=start).start, expected
    )


@pytest.mark.parametrize("name", ["start", "discount", "horizon", "terminal", "states"])
def test_a_model_cannot_be_changed_under_its_results(name):
    model = td.models.maze()
    way = "Build another" if name in ("terminal", "states") else f"replace.{name}="
    with pytest.raises(AttributeError, match=way):
        setattr(model, name, getattr(model, name))


def test_another_start_gives_what_a_model_built_with_it_does():
    def build(start):  # only state 0 leads to an end
        return td.MDP.from_outcomes([[[2]], [[1]], [[2]]], 1, [3, 1, 0], start=start, discount=0.5)

    first = build(0)
    before = td.solve_MDP_TD(first, n=3)
    assert td.regret(before) == 0 and td.value_error(before) > 0
    moved, built = (td.solve_MDP_TD(x, steps=9) for x in (first.replace(start=1), build(1)))
    assert_same(moved, built)
    assert set(moved.rewards) == {1} and td.value_error(moved) == td.value_error(built)
    assert_same(td.solve_MDP_TD(first, n=3), before)
    assert first.can_end and not moved.model.can_end
    with pytest.raises(ValueError, match="start"):
        first.replace(start=7)


def corridor(state, action):
    ahead = jnp.clip(state + 2 * action - 1, 0, 9)
    return [(0.7, ahead, 1.0 * (ahead == 9)), (0.3, state, -0.1)]


def test_a_jax_function_learns_the_same_without_a_table():
    model = td.MDP.from_function(corridor, 10, 2, terminal=9, start=0, discount=0.9)
    options = {"n": 30, "seeds": 500, "horizon": 100}
    direct = td.sweep(model, matrix=False, **options)
    assert "outcomes" not in model._cache
    assert stats.ks_2samp(direct.scores(), td.sweep(model, **options).scores()).pvalue > 1e-3

    def plain(state, action):
        return [(p, int(x), float(r)) for p, x, r in corridor(int(state), int(action))]

    tabulated = td.MDP.from_function(plain, 10, 2, terminal=9)
    np.testing.assert_allclose(
        model.to_table().to_numpy(float), tabulated.to_table().to_numpy(float)
    )


def test_a_function_may_use_any_labels():
    model = td.MDP.from_function(
        lambda s, a: [(1, (0, 1), -1)], [(0, 0), (0, 1)], ["go"], terminal=(0, 1)
    )
    assert td.Q_values(td.solve_MDP_TD(model, n=1, alpha=1), state=(0, 0)).to_dict() == {"go": -1}
    with pytest.raises(ValueError, match="State 'a', action 'go': unknown next state 'c'"):
        td.MDP.from_function(lambda s, a: [(1, "c", 0)], ["a", "b"], ["go"])


def test_a_set_of_labels_has_the_same_order_in_every_process():
    model = td.MDP.from_function(lambda s, a: [(1, s, 1)], set("gfedcba"), {"up", "down", None})
    assert "".join(model.states) == "abcdefg" and model.actions.tolist()[:2] == ["down", "up"]


@pytest.mark.parametrize("inside", [lambda x: x, lambda x: (0, x)], ids=["bare", "in tuples"])
def test_so_has_a_set_of_sets(inside):
    states = [inside(frozenset(x)) for x in ("abc", "ab", "ac", "a", "bc", "b", "c", "")]
    model = td.MDP.from_function(lambda s, a: [(1, s, 1)], set(states), 1)
    assert model.states.tolist() == states


@pytest.mark.parametrize("kind", [frozenset, bytes, tuple])
def test_a_label_that_can_be_iterated_is_still_one_state(kind):
    empty, one, full = states = [kind(range(size)) for size in range(3)]
    model = td.MDP.from_function(
        lambda state, _: [(1, states[len(state) + 1], 1)], states, 1, start=empty, terminal=full
    )
    assert model.start.tolist() == [1, 0, 0] and model.terminal.tolist() == [False, False, True]
    assert td.Q_values(td.solve_MDP(model), state=one).tolist() == [1]


def test_a_jax_function_may_close_over_numpy_arrays_in_any_precision():
    chance, prizes = np.array([0.1, 0.9]), np.array([1.0, 2.0])

    def outcomes(state, action):
        return chance, jnp.array([0, 0]), prizes * (1 + action), True

    users_own = jax.jit(outcomes)
    users_own(0, 0)
    model = td.MDP.from_function(outcomes, 1, 2)
    for dtype in ("float32", "float64"):
        assert set(td.solve_MDP_TD(model, n=300, matrix=False, dtype=dtype).returns) == {1, 2, 4}
    assert td.solve_MDP(model).policy.V[0] == pytest.approx(3.8)
