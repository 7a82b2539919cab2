"""Every method against its rule in plain NumPy, on the kernel's own transitions."""

import math

import jax
import numpy as np
import pytest

import jaxtd as td
from jaxtd import core
from tests.helpers import generated
from tests.reference import Learner

run_steps = jax.jit(core.run_steps, static_argnums=3)
ALPHA, EPSILON = td.schedule_exp(0.4, 0.02, 0.05), td.schedule_exp(0.9, 0.05, 0.2)
RULES = [
    (core.Sarsa(), {}),
    (core.QLearning(), {"method": "q_learning"}),
    (core.ExpectedSarsa(), {"method": "expected_sarsa"}),
    *(
        (core.NStepSarsa(n, on), {"n_step": n, "on_policy": on})
        for n, on in [
            (1, False),
            (2, True),
            (5, False),
            (8, True),
            (9, False),
            (16, True),
            (math.inf, True),
        ]
    ),
    *(
        (kind(decay, trace), {"method": name, "lambda_": decay, "trace": trace})
        for kind, name in [(core.SarsaLambda, "sarsa"), (core.QLambda, "q_learning")]
        for trace, decay in [("accumulating", 0.8), ("replacing", 0.05), ("dutch", 1.0)]
    ),
]


def alpha(t):
    return max(0.4 * math.exp(-0.02 * (t - 1)), 0.05)


def epsilon(t):
    return max(0.9 * math.exp(-0.05 * (t - 1)), 0.2)


def compare(model, agent, rule, steps, seed, initial=0.0, tolerance=2e-5, dtype="float32"):
    task = model.task(dtype=dtype)
    start = core.init(task, agent, jax.random.key(seed), initial)
    run, trajectory = run_steps(task, agent, start, steps)
    first = np.where(model.available, initial, -np.inf)
    first[model.terminal] = 0
    expected = Learner(first, model.discount, alpha, **{"epsilon": epsilon} | rule).replay(
        trajectory
    )
    scale = np.abs(expected.Q[model.available]).max()
    np.testing.assert_allclose(core.values(agent, run), expected.Q, rtol=0, atol=tolerance * scale)
    np.testing.assert_array_equal(core.counts(run), expected.N)
    assert abs(expected.surprise) < 4.5 * expected.variance**0.5
    return trajectory


@pytest.mark.parametrize(("method", "rule"), RULES, ids=[str(x[0]) for x in RULES])
def test_method_follows_its_rule(method, rule):
    agent, ends, cuts = core.Agent(method, ALPHA, EPSILON), 0, 0
    # Equal initial values give ties. At discount 0.1 the running sums start afresh most often.
    for seed, discount in enumerate([1, 0.9, 0.5, 0.1]):
        model = generated(seed, discount=discount, horizon=30)
        steps = compare(model, agent, rule, 1500, seed, initial=seed / 4)
        ends, cuts = ends + steps.ended.sum(), cuts + (steps.over & ~steps.ended).sum()
    assert ends > 20 and cuts > 20


@pytest.mark.parametrize(
    ("method", "rule"),
    [(core.SarsaLambda(x), {"lambda_": x}) for x in (1e-9, 0.3, 0.99)]
    + [(core.NStepSarsa(300), {"n_step": 300})],
    ids=str,
)
def test_states_left_for_a_long_time_get_all_that_they_earned(method, rule):
    model = generated(1, states=300, outcomes=2, ending=0, discount=0.9, horizon=2000)
    compare(model, core.Agent(method, ALPHA, EPSILON), rule, 12_000, seed=0)


@pytest.mark.parametrize(
    ("method", "rule"),
    [(core.SarsaLambda(0.5), {"lambda_": 0.5}), (core.NStepSarsa(100), {"n_step": 100})],
    ids=str,
)
def test_float64_drops_nothing_that_it_could_hold(method, rule):
    model = generated(1, states=30, outcomes=2, ending=0, discount=0.5, horizon=500)
    with jax.enable_x64():
        agent = core.Agent(method, ALPHA, EPSILON)
        compare(model, agent, rule, 2000, seed=0, tolerance=1e-13, dtype="float64")


@pytest.mark.parametrize("reward", [1e-15, 1, -1e30])
def test_a_far_goal_reaches_every_step_of_a_long_return(reward):
    """However faint, it is what breaks the ties on the way."""
    ahead = np.minimum(np.arange(62) + 1, 61)[:, None, None]
    model = td.MDP.from_outcomes(ahead, 1, reward * (ahead == 61), terminal=61, start=0)
    task, agent = model.task(discount=0.5), core.Agent(core.NStepSarsa(100), 1.0, 0.0)
    run, _ = run_steps(task, agent, jax.random.key(0), 61)
    expected = reward * 0.5 ** np.arange(61)[::-1]
    np.testing.assert_allclose(core.values(agent, run)[:61, 0], expected, rtol=1e-6)


@pytest.mark.parametrize(("actions", "outcomes"), [(2, 1), (17, 2), (40, 9)])
@pytest.mark.parametrize("which", [2, 5, 13])
def test_other_shapes(actions, outcomes, which):
    method, rule = RULES[which]
    model = generated(3, actions=actions, outcomes=outcomes, discount=0.95, horizon=20)
    compare(model, core.Agent(method, ALPHA, EPSILON), rule, 1000, seed=1)


@pytest.mark.parametrize("actions", [4, 5, 6])
@pytest.mark.parametrize("which", [10, 15])
def test_traces_with_rows_of_any_width(actions, which):
    """Rows are stored in whole vectors, which overlap their neighbours."""
    method, rule = RULES[which]
    model = generated(4, actions=actions, discount=0.9, horizon=20)
    compare(model, core.Agent(method, ALPHA, EPSILON), rule, 600, seed=2, initial=0.5)


@pytest.mark.parametrize(("actions", "which"), [(9, 10), (11, 15), (20, 10)])
def test_traces_leave_the_counts_that_a_padded_row_overlaps(actions, which):
    method, rule = RULES[which]
    model = generated(4, actions=actions, discount=0.9, horizon=20)
    compare(model, core.Agent(method, ALPHA, EPSILON), rule, 600, seed=2, initial=0.5)


@pytest.mark.parametrize("which", [2, 5])
def test_softmax(which):
    method, rule = RULES[which]
    agent = core.Agent(method, ALPHA, temperature=td.schedule_harmonic(20))
    rule = rule | {"temperature": lambda t: min(20 / t, 1)}
    compare(generated(0, discount=0.9, horizon=30), agent, rule, 2000, seed=0)


def test_double_q_updates_one_estimate_from_the_other():
    model, agent = generated(0, discount=0.9, horizon=30), core.Agent(core.DoubleQ(), 0.3, 0.5)
    task, read = model.task(), jax.jit(core.values)
    run = core.init(task, agent, jax.random.key(0), (-1.0, 1.0))
    first = np.array(read(agent, run), float)
    # Keep every pair of tables that explains what was seen; the coin itself is hidden.
    worlds = [(np.stack([first, first]), 0)]
    for _ in range(300):
        run, step = run_steps(task, agent, run, 1)
        s, a, r, s2, _, ended, _ = (x.item() for x in step)
        seen, candidates = np.array(read(agent, run)), []
        for tables, heads in worlds:
            for coin in (0, 1):
                new = tables.copy()
                ahead = 0 if ended else 0.9 * new[1 - coin, s2, new[coin, s2].argmax()]
                new[coin, s, a] += 0.3 * (r + ahead - new[coin, s, a])
                if np.allclose(new.mean(0), seen, atol=1e-5):
                    candidates.append((new, heads + coin))
        worlds = candidates
        assert worlds
    assert 110 < worlds[0][1] < 190


class GainsOnly(core.Method):
    def update(self, table, step):
        with table.only_if(step.reward > 0):
            table.learn(step.state, step.action, step.reward)


def test_only_if_learns_and_counts_on_the_steps_that_meet_its_condition():
    model, agent = generated(0, discount=0.9, horizon=30), core.Agent(GainsOnly(), 1.0, 0.5)
    run, steps = run_steps(model.task(), agent, jax.random.key(0), 300)
    values, counts = np.zeros((2, *model.available.shape))
    for state, action, reward in zip(*map(np.asarray, steps[:3]), strict=True):
        if reward > 0:
            values[state, action] = reward
            counts[state, action] += 1
    assert 0 < counts.sum() < 300
    np.testing.assert_array_equal(core.counts(run), counts)
    offered = model.available
    np.testing.assert_allclose(core.values(agent, run)[offered], values[offered], atol=1e-6)
