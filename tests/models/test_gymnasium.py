"""Gymnasium's environments, against their own `step`."""

from collections import Counter

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from scipy import stats

import jaxtd as td
from jaxtd import core

ENVIRONMENTS = ["FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1", "Taxi-v4"]


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_sampled_steps_match_the_real_ones(name):
    env, agent = gym.make(name).unwrapped, core.Agent(core.Sarsa(), 0.0, 1.0)
    task = td.MDP.from_gymnasium(name, discount=0.9).task()
    steps = jax.device_get(core.run_steps(task, agent, jax.random.key(0), 20_000)[1])
    env.reset(seed=0)
    ours, theirs = Counter(), Counter()
    for s, a, r, s2, _, ended, _ in zip(*(x.tolist() for x in steps), strict=True):
        env.s = s
        ours[s, a, s2, r, ended] += 1
        theirs[s, a, *env.step(a)[:3]] += 1
    if "Slippery" not in name and "Lake" not in name:
        assert ours == theirs
    else:
        common = [x for x in ours | theirs if ours[x] + theirs[x] >= 10]
        distance = sum((ours[x] - theirs[x]) ** 2 / (ours[x] + theirs[x]) for x in common)
        assert stats.chi2.sf(distance, len(common) - len({x[:2] for x in common})) > 1e-3


@pytest.mark.parametrize(("name", "horizon"), [("FrozenLake-v1", 100), ("Taxi-v4", 200)])
def test_a_learned_policy_earns_its_exact_value_in_the_real_environment(name, horizon):
    env = gym.make(name)
    model = td.MDP.from_gymnasium(env, discount=0.99)
    assert model.horizon == horizon
    learned = td.solve_MDP_TD(model, "q", n=50_000, epsilon=0.5, alpha=td.schedule_harmonic(200))
    actions, returns = td.policy(learned).action.to_numpy(), []
    for seed in range(1000):
        (state, _), total, time, over = env.reset(seed=seed), 0, 0, False
        while not over:
            state, reward, ended, cut, _ = env.step(int(actions[state]))
            total, time, over = total + 0.99**time * reward, time + 1, ended or cut
        returns.append(total)
    exact = td.policy_evaluation(model, learned, horizon=horizon) @ model.start
    assert abs(np.mean(returns) - exact) < 4 * stats.sem(returns)
    assert exact > 0.9 * td.solve_MDP(model, horizon=horizon).policy.V @ model.start


def test_the_cliffs_goal_ends_the_episode_without_being_absorbing():
    assert td.solve_MDP(td.MDP.from_gymnasium("CliffWalking-v1", discount=1)).policy.V[36] == -13


def test_outcomes_with_one_next_state_and_two_rewards_stay_two():
    table = td.MDP.from_gymnasium("CliffWalkingSlippery-v1", discount=1).to_table()
    assert set(table.query("state == 36 and action == 2 and next_state == 36").reward) == {-1, -100}


def test_any_map_wrapped_or_not():
    env = gym.make("FrozenLake-v1", desc=["SFH", "FFG"], is_slippery=False, max_episode_steps=7)
    for given, horizon in ((gym.wrappers.RecordEpisodeStatistics(env), 7), (env.unwrapped, np.inf)):
        model = td.MDP.from_gymnasium(given, discount=0.5)
        assert model.horizon == horizon and td.solve_MDP(model).policy.V[0] == 0.25


class Shaped(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.01, *rest


class Moved(FrozenLakeEnv):
    def reset(self, **options):
        self.s, info = 14, super().reset(**options)[1]
        return self.s, info


def test_a_subclass_may_edit_the_table():
    class Generous(FrozenLakeEnv):
        def __init__(self):
            super().__init__(desc=["SG"], is_slippery=False)
            self.P[0][2] = [(1.0, 1, 5.0, True)]

    assert td.solve_MDP(td.MDP.from_gymnasium(Generous(), discount=0.9)).policy.V[0] == 5


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: "Blackjack-v1", "no transition table"),
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: gym.wrappers.TransformReward(gym.make("Taxi-v4"), abs), "TransformReward"),
        (Shaped, "overrides FrozenLakeEnv.step"),
        (Moved, "overrides FrozenLakeEnv.reset"),
        (lambda: "Nothing-v0", "cannot make"),
    ],
)
def test_behaviour_that_is_not_in_p_is_refused(make, reason):
    with pytest.raises(ValueError, match=reason):
        td.MDP.from_gymnasium(make(), discount=0.9)
