"""The exact returns of many greedy policies at once.

A policy is a row of bytes: the packed mask of each state's best actions.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxtd.models import MDP
from jaxtd.planning.bellman import dynamics, under_policies
from jaxtd.planning.ways import Batch, Way, choose

CHUNK = 2**20  # table entries handled at a time
IN_FLIGHT = 2**26  # entries of large policies' chains, over all threads
SEARCHED = 2**13  # transitions, up to which it pays to find the policies that act alike
DEPTH = 64  # steps that the search follows a policy for


class Cases(NamedTuple):
    """Policies, each with what its return is taken over."""

    policies: np.ndarray
    discount: np.ndarray
    horizon: np.ndarray  # may be infinite


def chunks(count: int, size: int) -> list[slice]:
    """Cut `count` items of `size` entries each into parts of bounded memory."""
    step = max(CHUNK // size, 1)
    return [slice(first, first + step) for first in range(0, count, step)]


def pack(best: np.ndarray) -> np.ndarray:
    """Policies from (policies, states, actions) masks."""
    return np.packbits(best.reshape(len(best), -1), 1)


def _unpack(model: MDP, policies: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(policies, 1, model.available.size)
    return bits.view(bool).reshape(-1, *model.available.shape)


def _distinct(policies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct policies, and each one's place among them."""
    rows = policies.view(f"V{policies.shape[1]}").ravel()
    _, first, which = np.unique(rows, return_index=True, return_inverse=True)
    return policies[first], which


def _followed(model: MDP, policies: np.ndarray) -> np.ndarray:
    """The policies, with no action in the states that they never get to."""

    def edges() -> tuple[np.ndarray, ...]:
        heads, pairs = dynamics(model).onward.T.tocsr().nonzero()
        return pairs, pairs // len(model.actions), *np.unique(heads, return_index=True)

    pairs, tails, heads, firsts = model.cached("edges by head", edges)
    best = _unpack(model, policies)
    # A bit for each policy, so that one search serves them all.
    columns = np.zeros((model.available.size, -(-len(best) // 64) * 64), bool)
    columns[:, : len(best)] = best.reshape(len(best), -1).T
    taken = np.packbits(columns, 1).view(np.int64)[pairs]
    seen = np.where(model.start[:, None] > 0, -1, np.zeros(taken.shape[1], np.int64))
    for _ in range(DEPTH):
        new = np.bitwise_or.reduceat(seen.take(tails, 0) & taken, firsts) & ~seen[heads]
        if not new.any():
            break
        seen[heads] |= new
    seen |= np.bitwise_or.reduce(new)  # a policy that goes deeper is kept whole
    visited = np.unpackbits(seen.view(np.uint8), 1, len(best)).T
    return pack(best & visited.view(bool)[..., None])


def _behaviours(model: MDP, policies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The policies that act differently, and each one's place among them."""
    policies, which = _distinct(policies)
    if dynamics(model).onward.nnz > SEARCHED:
        return policies, which
    parts = chunks(len(policies), model.available.size)
    policies, alike = _distinct(np.concatenate([_followed(model, policies[x]) for x in parts]))
    return policies, alike[which]


def _from_start(model: MDP, way: Way, cases: Cases, threads: int) -> np.ndarray:
    """The returns of cases that share a way, in parts of bounded memory."""

    def evaluate(part: slice) -> np.ndarray:
        policies, discount, horizon = (x[part] for x in cases)
        best = _unpack(model, policies)
        chain = under_policies(model, best / np.maximum(best.sum(2, keepdims=True), 1))
        return (way.returns(Batch.of(chain, discount, horizon)) * model.start).sum(1)

    parts = chunks(len(cases.policies), way.entries // 4 + 1)
    threads = min(threads, len(parts), max(IN_FLIGHT // way.entries, 1))
    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if threads > 1 else map
        return np.concatenate(list(each(evaluate, parts)))


def returns(
    model: MDP, policies: np.ndarray, limits: np.ndarray, limit: np.ndarray, threads: int
) -> np.ndarray:
    """Each policy's expected return from the start. Those that act alike are evaluated once.

    `limits` has rows of a discount and a horizon, and `limit` is each policy's row.
    """
    policies, which = _behaviours(model, policies)
    numbers, which = np.unique(limit * len(policies) + which, return_inverse=True)
    limit, policy = np.divmod(numbers, len(policies))
    found, first = [], 0
    for way, sharing in itertools.groupby(choose(model, horizon) for horizon in limits[:, 1]):
        end = first + len(list(sharing))
        some, first = slice(*np.searchsorted(limit, [first, end])), end
        cases = Cases(policies[policy[some]], *limits[limit[some]].T)
        found.append(_from_start(model, way, cases, threads))
    return np.concatenate(found)[which]
