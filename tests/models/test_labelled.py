"""Input in other containers than NumPy's. That of pandas and xarray is read by its labels."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxtd as td

RANDOM = np.random.default_rng(0)
# As many actions as states, so that no shape gives a transposed table away.
NAMES = {"states": ["low", "mid", "high"], "actions": ["wait", "cut", "sell"]}
COORDS = {"state": NAMES["states"], "action": NAMES["actions"], "next": NAMES["states"]}
P, R = RANDOM.dirichlet(np.ones(3), (3, 3)), RANDOM.normal(size=(3, 3, 3))
V, AVAILABLE = RANDOM.normal(size=3), ~np.eye(3, k=1, dtype=bool)
Q = (P * (R + V)).sum(2)
MODEL = td.MDP.from_arrays(P, R, action_axis=1, **NAMES)


def labelled(values):
    return xr.DataArray(values, dict(list(COORDS.items())[: np.ndim(values)]))


def shuffled(values):
    """The same labelled numbers, with every axis out of order."""
    array = values if isinstance(values, xr.DataArray) else labelled(values)
    return array.roll({name: RANDOM.integers(1, 3) for name in array.dims}, roll_coords=True)


def frames(values):
    return [shuffled(x).to_pandas() for x in labelled(values).transpose("action", ...)]


def backed_up(model):
    return td.Q_values(model, V).to_numpy()


@pytest.mark.parametrize(
    "build",
    [
        lambda: td.MDP.from_arrays(shuffled(P), shuffled(R), action_axis=1, **NAMES),
        lambda: td.MDP.from_arrays(frames(P), frames(R), action_axis=0, **NAMES),
        lambda: td.MDP.from_arrays([P[:, 0], *frames(P)[1:]], frames(R), action_axis=0, **NAMES),
        lambda: td.MDP.from_arrays(P, shuffled((P * R).sum(2)).to_pandas(), action_axis=1, **NAMES),
        lambda: td.MDP.from_arrays(P, shuffled((P * R).sum(2)).T, action_axis=1, **NAMES),
        lambda: td.MDP.from_arrays(labelled(P), shuffled(R), action_axis=1),
        lambda: td.MDP.from_outcomes(
            np.tile(np.arange(3), (3, 3, 1)), P, shuffled((P * R).sum(2)).to_pandas(), **NAMES
        ),
    ],
)
def test_a_model_is_the_same_in_any_order(build):
    np.testing.assert_allclose(backed_up(build()), Q, rtol=1e-12)


@pytest.mark.parametrize("form", [lambda x: x, xr.DataArray.to_pandas], ids=["xarray", "pandas"])
def test_masks_starts_values_and_policies_go_by_label(form):
    ends, start = np.array([False, False, True]), np.array([0.25, 0.75, 0])
    given = {"available": AVAILABLE, "terminal": ends, "start": start}
    given = {name: form(shuffled(x)) for name, x in given.items()}
    model = td.MDP.from_arrays(P, R, action_axis=1, **NAMES, **given)
    assert model.available.tolist() == AVAILABLE.tolist()
    assert model.terminal.tolist() == ends.tolist() and model.start.tolist() == start.tolist()
    stays = td.MDP.from_function(lambda s, a: [(1, s, 1)], **NAMES, terminal=given["terminal"])
    assert stays.terminal.tolist() == ends.tolist()

    np.testing.assert_allclose(td.Q_values(MODEL, form(shuffled(V))), Q, rtol=1e-12)
    policy = form(shuffled(np.array(NAMES["actions"])))
    earned = td.policy_evaluation(MODEL, policy, horizon=1)
    np.testing.assert_allclose(earned, (P * R).sum(2).diagonal(), rtol=1e-12)


def test_a_data_array_may_lie_either_way():
    assert td.greedy_policy(labelled(Q).T).V.tolist() == Q.max(1).tolist()


@pytest.mark.parametrize(
    "terminal",
    [
        {0: False, 2: True},
        [0, 0, 1],
        np.array([0.0, 0, 1]),
        pd.Series([0, 0, 1]),
        jnp.arange(3) == 2,
        jnp.array([2]),
        jnp.int32(2),
        [jnp.int32(2)],
    ],
)
def test_ways_to_say_that_only_the_last_state_is_terminal(terminal):
    model = td.MDP.from_arrays(P, R, action_axis=1, terminal=terminal)
    assert model.terminal.tolist() == [False, False, True]


def test_starts_and_policies_may_be_jax_arrays_or_nested_lists():
    model = td.MDP.from_arrays(P, R, action_axis=1, start=jnp.array([0.25, 0.75, 0]))
    assert model.start.tolist() == [0.25, 0.75, 0]
    for policy in (jnp.arange(3), list(jnp.arange(3)), np.eye(3).tolist()):
        earned = td.policy_evaluation(model, policy, horizon=1)
        np.testing.assert_allclose(earned, (P * R).sum(2).diagonal(), rtol=1e-12)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"available": np.where(AVAILABLE, 1, np.nan)}, "available must hold True or False"),
        ({"available": AVAILABLE.astype(str)}, "available must be a rectangular array of numbers"),
        ({"ends": np.nan}, "ends must hold True or False"),
        ({"noise": np.ma.masked_array(Q**2, ~AVAILABLE)}, "noise has masked entries"),
        ({"states": set(NAMES["states"])}, "A set has no order"),
        ({"terminal": np.nonzero([0, 0, 1])}, "terminal must be a flat list"),
    ],
)
def test_what_numpy_would_misread_is_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        td.MDP.from_outcomes(np.tile(np.arange(3), (3, 3, 1)), P, R, **given)


@pytest.mark.parametrize("index", [None, list("cab"), [2, 0, 1], [7, 8, 9]])
def test_labels_that_say_nothing_of_the_model_are_passed_over(index):
    model = td.MDP.from_arrays(P, pd.Series(V, index), action_axis=1, **NAMES)
    np.testing.assert_allclose(backed_up(model), V[:, None] + P @ V, rtol=1e-12)


def test_actions_may_be_named_after_states():
    rewards = pd.DataFrame(Q, NAMES["states"], NAMES["states"])
    model = td.MDP.from_arrays(P, rewards, action_axis=1, states=NAMES["states"])
    np.testing.assert_allclose(backed_up(model), Q + P @ V, rtol=1e-12)


def test_numbered_states_go_by_an_index_that_has_a_name():
    rewards = pd.Series(V).iloc[[2, 0, 1]]
    with pytest.raises(ValueError, match="R has integer labels out of order"):
        td.MDP.from_arrays(P, rewards, action_axis=1)
    model = td.MDP.from_arrays(P, rewards.rename_axis("state"), action_axis=1)
    np.testing.assert_allclose(backed_up(model), V[:, None] + P @ V, rtol=1e-12)


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (labelled(Q).to_pandas().T, "R has a row for each action"),
        (pd.Series(V, ["mid", "low", "hgih"]), "R: unknown state 'hgih'"),
        (pd.Series(V, ["mid", "low", "low"]), "R: state 'low' appears twice"),
    ],
)
def test_labels_that_do_not_fit_are_named(rewards, message):
    with pytest.raises(ValueError, match=message):
        td.MDP.from_arrays(P, rewards, action_axis=1, **NAMES)
