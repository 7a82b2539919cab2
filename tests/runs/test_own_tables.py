"""What a user's method may do with its table, and what it is told if it may not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd import core

# One step, whose first action is unavailable and whose second costs 1.
ONE_WAY = td.MDP.from_outcomes([[[0], [0]]], 1, -1, ends=True, available=[[False, True]])


class Apart(core.Method):
    """Its own table starts at 0 everywhere, and so says nothing of which actions there are."""

    def columns(self, initial):
        return {"own": jnp.zeros_like(initial)}

    def read(self, table, state):
        return table.get(state, column="own")

    def update(self, table, step):
        table.learn(step.state, step.action, step.reward, column="own")


class Resetting(core.Method):
    def update(self, table, step):
        table.set(step.state, None, 0)
        table.learn(step.state, step.action, step.reward)


@pytest.mark.parametrize(("method", "value"), [(Apart(), -15 / 16), (Resetting(), -1 / 2)])
def test_an_unavailable_action_is_never_taken(method, value):
    learned = td.solve_MDP_TD(ONE_WAY, method, n=4, alpha=0.5, epsilon=0)
    assert learned.Q.values.tolist() == [[-np.inf, value]]
    assert learned.Q_N.values.tolist() == [[0, 4]]

    agent = core.Agent(method, 0.5, 0.0)
    run, _ = core.run_episodes(ONE_WAY.task(), agent, jax.random.key(0), 4)
    assert core.values(agent, run).tolist() == [[-np.inf, value]]


@pytest.mark.parametrize(
    ("hook", "code", "message"),
    [
        ("columns", lambda initial: {"N": initial}, "Every run has a column 'N'"),
        ("read", lambda table, state: table.get(state)[:1], "one value for each action"),
        ("update", lambda table, s: table.get(s.state, jnp.arange(2)), "one action at a time"),
        ("update", lambda table, s: table.get(jnp.arange(1)), "one state at a time"),
        ("update", lambda table, s: table.get(s.state, -1), "'Q' has no action -1"),
        ("update", lambda table, s: table.set(s.state, s.action, 1, "V"), "one number a state"),
        ("update", lambda table, s: table.learn(s.state, None, 1, column="V"), "needs an action"),
    ],
)
def test_an_access_that_would_land_elsewhere_is_refused(hook, code, message):
    hooks = {"columns": lambda initial: {"V": initial[:, 0]}, hook: code}
    method = type("Slip", (core.Sarsa,), {k: staticmethod(x) for k, x in hooks.items()})
    with pytest.raises(ValueError, match=message):
        td.solve_MDP_TD(ONE_WAY, method, n=1)
