"""The exact returns of many greedy policies at once.

A policy is a row of bytes: the packed mask of each state's best actions. How it is evaluated
depends on the model and not on the other policies, so that they do not change its last bits.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxtd.models import MDP
from jaxtd.planning import chains
from jaxtd.planning.bellman import dynamics, under_policies

CHUNK = 2**20  # table entries handled at a time
IN_FLIGHT = 2**26  # entries of large policies' chains, over all threads
SEARCHED = 2**13  # transitions, up to which it pays to find the policies that act alike
DEPTH = 64  # steps that the search follows a policy for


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


def returns(
    model: MDP, policies: np.ndarray, discount: float, horizon: int | None, threads: int
) -> np.ndarray:
    """Each policy's expected return from the start. Those that act alike are evaluated once."""
    states, transitions = len(model.states), dynamics(model).onward.nnz
    policies, which = _distinct(policies)
    if transitions <= SEARCHED:
        parts = chunks(len(policies), model.available.size)
        policies, alike = _distinct(np.concatenate([_followed(model, policies[x]) for x in parts]))
        which = alike[which]

    def evaluate(part: slice) -> np.ndarray:
        best = _unpack(model, policies[part])
        chain = under_policies(model, best / np.maximum(best.sum(2, keepdims=True), 1))
        values = (
            chains.discounted(model, chain, discount)
            if horizon is None
            else chains.within(model, chain, discount, horizon)
        )
        return (values.reshape(-1, states) * model.start).sum(1)

    dense = horizon is not None and chains.doubles(model, horizon)
    entries = max(transitions, states**2 if dense else states)
    parts = chunks(len(policies), max(entries, states * min(states, chains.DENSE)) // 4 + 1)
    threads = min(threads, len(parts), max(IN_FLIGHT // entries, 1))
    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if threads > 1 else map
        return np.concatenate(list(each(evaluate, parts)))[which]
