"""Optimal values, by value iteration with an exact evaluation between rounds of sweeps.

Sweeps alone converge too slowly to trust near discount 1. The evaluations make the stopping
rule exact: no action improves on the policy's true values.
"""

import contextlib
from typing import NamedTuple, NoReturn

import numpy as np

from jaxtd.models import MDP
from jaxtd.models.graph import reached, search
from jaxtd.planning import chains
from jaxtd.planning.bellman import Dynamics, backup, dynamics, row_max
from jaxtd.planning.linear import TooLong, solve_with_sizes
from jaxtd.planning.system import System

IMPROVEMENT = 1e-12  # the least gain that counts, relative to the rewards that make up a value
RANGE = 1e-100  # of the largest value; smaller ones would take ever more rounds to tell apart
LOSSES = 1000  # gains too small to count, that the policy shown may give up
SWEEPS = 30


class NoOptimum(ValueError):
    """The best total reward is infinite, does not exist, or is beyond floating point."""


class Optimum(NamedTuple):
    """Optimal values, and a policy that attains them."""

    values: np.ndarray
    actions: np.ndarray
    table: np.ndarray  # (states, actions)


def _refuse(model: MDP, states: np.ndarray, reason: str) -> NoReturn:
    state = model.states[states].tolist()[0]
    raise NoOptimum(
        f"There is no finite optimum at discount 1: from state {state!r} {reason}. "
        "Use a discount below 1."
    )


def _closed_subset(model: MDP, allowed: np.ndarray) -> np.ndarray:
    """Of the allowed actions, those that never lead to a state which has none of them left."""
    pairs, actions = np.flatnonzero(allowed), allowed.shape[1]
    into, counts = dynamics(model).onward[pairs].T.tocsr(), allowed.sum(1)
    lost = np.flatnonzero((counts == 0) & (np.diff(into.indptr) > 0)).tolist()
    # In plain Python: along a corridor NumPy would take a turn, of many calls, for each state.
    kept, left = bytearray(allowed.tobytes()), counts.tolist()
    sources, offsets = pairs[into.indices].data, into.indptr.tolist()
    for state in lost:
        for pair in sources[offsets[state] : offsets[state + 1]]:
            if kept[pair]:
                kept[pair], owner = False, pair // actions
                left[owner] -= 1
                if not left[owner]:
                    lost.append(owner)
    return np.frombuffer(kept, bool).reshape(allowed.shape)


def _ending_policy(model: MDP, may_rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A policy that heads for an end or a rest with the likeliest action, and where none can."""
    onward, _, ending = dynamics(model)
    states, actions = model.available.shape
    entries = onward.tocoo()
    ending = ending.reshape(states, actions)
    parent = search(entries.col, entries.row // actions, may_rest | ending.any(1))
    closer = entries.data * (entries.col == parent[entries.row // actions])
    chance = np.bincount(entries.row, closer, ending.size).reshape(ending.shape) + ending
    return np.where(may_rest, actions, np.where(model.available, chance, -1).argmax(1)), parent < 0


def _chain(model: MDP, policy: np.ndarray) -> Dynamics:
    """The chain of a policy in which the action after the last means to rest, for nothing."""
    states, actions = model.available.shape
    acts = policy < actions
    onward, reward, ending = dynamics(model).rows(
        np.arange(states) * actions + np.where(acts, policy, 0)
    )
    onward = onward.multiply(acts[:, None]).tocsr()
    onward.eliminate_zeros()
    return Dynamics(onward, reward * acts, np.where(acts, ending, 1))


class _Worth(NamedTuple):
    """A policy's values."""

    values: np.ndarray
    least: np.ndarray  # (states, actions + 1) the least difference in Q that is more than rounding
    too_long: TooLong | None  # if so the values are capped, which will do to improve on them


def _worth(model: MDP, chain: Dynamics, discount: float) -> _Worth:
    too_long = None
    try:
        system = System.of(chain.onward, chain.ending, discount)
        values, sizes = solve_with_sizes(system, chain.reward)
    except TooLong as error:
        system, too_long = System.of(chain.onward, chain.ending + 1e-200), error
        values, sizes = solve_with_sizes(system, chain.reward)
    onward, reward, _ = dynamics(model)
    terms = (np.abs(reward) + discount * (onward @ sizes)).reshape(model.available.shape)
    terms = np.maximum(np.column_stack([terms, sizes]), RANGE * sizes.max())
    return _Worth(values, IMPROVEMENT * terms, too_long)


def _improve(
    model: MDP, policy: np.ndarray, worth: _Worth, rest: np.ndarray, discount: float
) -> None:
    """Sweep on from a policy's values, and change its actions for any that surely gain."""
    values, least, rows = worth.values, worth.least, np.arange(len(policy))
    for sweep in range(SWEEPS):
        table = np.column_stack([backup(model, values, discount), rest])
        best, values = row_max(table), table[rows, policy]
        gain = best - values
        better = np.flatnonzero(gain > np.maximum(least[rows, policy], IMPROVEMENT * np.abs(best)))
        choice = table[better].argmax(1)
        sure = gain[better] > least[better, choice]
        if not sure.any() and not sweep:
            return
        policy[better[sure]], values[better[sure]] = choice[sure], best[better[sure]]


def _collecting(
    model: MDP, first: np.ndarray, policy: np.ndarray, free: np.ndarray, worth: _Worth
) -> np.ndarray:
    """The `first` of tied actions at discount 1, unless they would not earn what `policy` does."""
    resting, chain = policy == len(model.actions), _chain(model, first)
    policy, (heads, tails) = np.where(resting, free.argmax(1), policy), chain.onward.nonzero()
    # Some states would wander for ever.
    ends = (chain.ending > 0) | (resting & free[np.arange(len(first)), first])
    first = np.where(reached(tails, heads, ends), first, policy)
    if (first == policy).all():
        return first
    # Or for so long that losses too small to break a tie would add up.
    with contextlib.suppress(TooLong):
        off = np.abs(worth.values - chains.values(_chain(model, first), 1))
        if (off <= LOSSES * worth.least[:, -1]).all():
            return first
    return policy


def _optimise(model: MDP, discount: float) -> Optimum:
    states, actions = model.available.shape
    # At discount 1, to stay for ever among actions that pay nothing is as good as an end.
    free = np.zeros((states, actions), bool)
    if discount == 1:
        free = _closed_subset(
            model, model.available & (dynamics(model).reward == 0).reshape(free.shape)
        )
    rest = np.where(free.any(1), 0, -np.inf)
    # At any discount, this start saves the many rounds that news of a far goal takes to spread.
    policy, trapped = _ending_policy(model, free.any(1))
    if discount == 1 and trapped.any():
        _refuse(model, trapped, "no policy ever ends, or stops earning and paying")

    seen, ending = set(), policy.copy()
    # Changing action only for a strict gain keeps the policy ending, unless a loop pays for ever.
    while (mark := hash(policy.tobytes())) not in seen:
        seen.add(mark)
        chain = _chain(model, policy)
        while discount == 1 and (looping := chains.closed_classes(chain) >= 0).any():
            if (earning := chains.values(chain, 1) == np.inf).any():
                _refuse(model, earning, "a policy can keep earning for ever")
            policy[looping] = ending[looping]  # rounding made a tie look like a gain
            chain = _chain(model, policy)
        ending = policy.copy()
        worth = _worth(model, chain, discount)
        _improve(model, policy, worth, rest, discount)
    if worth.too_long:
        raise NoOptimum(worth.too_long)

    table = backup(model, worth.values, discount)
    best = np.arange(states), table.argmax(1)
    least = np.maximum(worth.least[:, :actions], worth.least[best][:, None])
    first = (table >= table[best][:, None] - least).argmax(1)
    if discount == 1:
        first = _collecting(model, first, ending, free, worth)
    return Optimum(worth.values + 0.0, first, table)


def optimum(model: MDP, discount: float) -> Optimum:
    """The optimal values over an unlimited horizon."""
    return model.cached(("optimum", discount), lambda: _optimise(model, discount))


def best_within(model: MDP, discount: float, horizon: int) -> np.ndarray:
    """The optimal values with `horizon` steps to go, by backward induction."""

    def induct() -> np.ndarray:
        values = np.zeros(len(model.states))
        for _ in range(horizon):
            values, before = row_max(backup(model, values, discount)), values
            if np.array_equal(values, before):
                break
        return values

    return model.cached(("best", discount, horizon), induct)


def first_of(model: MDP, discount: float, horizon: int) -> Optimum:
    """The optimal values and first actions with `horizon` steps to go."""
    table = backup(model, best_within(model, discount, horizon - 1), discount)
    return Optimum(row_max(table), table.argmax(1), table)
