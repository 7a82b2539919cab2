"""Generated models, and comparisons that many tests share."""

import contextlib
import logging

import numpy as np

import jaxtd as td

# One setting for each compiled family.
FAMILIES = {
    "q_learning": {"method": "q_learning"},
    "expected_sarsa": {"method": "expected_sarsa"},
    "double_q": {"method": "double_q"},
    "3-step": {"method": "sarsa", "n_step": 3},
    "off-policy 12-step": {"method": "sarsa", "n_step": 12, "on_policy": False},
    "sarsa(0.8)": {"method": "sarsa", "lambda_": 0.8},
    "dutch q(0.9)": {"method": "q_learning", "lambda_": 0.9, "trace": "dutch"},
    "softmax": {"method": "expected_sarsa", "temperature": td.schedule_exp(2, 0.05, 0.3)},
}


def generated(seed, states=7, actions=3, outcomes=3, ending=0.04, **options):
    """Has self-loops, unavailable actions, ending outcomes, a terminal state and several starts."""
    random = np.random.default_rng(seed)
    shape = states, actions, outcomes
    next_state = random.integers(states - 1, size=shape)
    next_state[:, 0, 0] = np.arange(states)
    next_state[0, -1, -1] = states - 1
    available = random.random(shape[:2]) > 0.25
    available[:, [0, -1]] = True
    return td.MDP.from_outcomes(
        next_state,
        random.dirichlet(np.ones(outcomes), shape[:2]),
        random.normal(size=shape),
        ends=random.random(shape) < ending,
        available=available,
        terminal=states - 1,
        **{"start": [0, 1, 2]} | options,
    )


def assert_same(a, b):
    """Two results hold the same runs, bit for bit."""
    a, b = a.source, b.source
    for name in {*a.plan.budget.keep, *b.plan.budget.keep, "steps", "episodes", "cuts"}:
        np.testing.assert_array_equal(a.arrays[name], b.arrays[name], err_msg=name)


@contextlib.contextmanager
def compilations(caplog):
    """The names of the programs that the block compiles."""
    names = []
    with caplog.at_level(logging.DEBUG, "jax._src.interpreters.pxla"):
        caplog.clear()
        yield names
    names += [x.getMessage()[:60] for x in caplog.records if x.getMessage().startswith("Compiling")]
