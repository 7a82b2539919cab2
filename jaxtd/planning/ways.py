"""Ways to the expected returns of many policies, whose chains lie side by side.

In each, a policy's arithmetic is its own, so that the others do not change its last bits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtd.models import MDP
from jaxtd.planning.bellman import Dynamics, dynamics
from jaxtd.planning.linear import Solver
from jaxtd.planning.system import System

DENSE = 256  # states up to which many chains are solved fastest as dense matrices
ROUNDING = 2.0**-49  # of a sum, over the square root of its number of terms
CHECKED = 32  # steps between looks for policies whose sum can be finished early
PATIENCE = 512  # steps after which an endless sum is solved for


class Batch(NamedTuple):
    """Chains in which the discount is a further chance to end at each step."""

    onward: sparse.csr_array  # block-diagonal
    reward: np.ndarray  # (policies, states)
    ending: np.ndarray  # (policies, states)
    discount: np.ndarray  # (policies, 1)
    horizon: np.ndarray  # (policies, 1)

    @staticmethod
    def of(chain: Dynamics, discount: np.ndarray, horizon: np.ndarray) -> "Batch":
        """From the chains of policies that each have a discount and a horizon."""
        reward, ending = (x.reshape(len(discount), -1) for x in (chain.reward, chain.ending))
        onward, kept = chain.onward.copy(), discount[:, None]
        onward.data *= discount.repeat(np.diff(onward.indptr[:: reward.shape[1]]))
        return Batch(onward, reward, (1 - kept) + kept * ending, kept, horizon[:, None])

    def system(self) -> System:
        return System.of(self.onward, self.ending.ravel())


def _blocks(matrix: sparse.csr_array, size: int) -> np.ndarray:
    """A block-diagonal matrix as a stack of dense ones."""
    entries, stack = matrix.tocoo(), np.zeros((matrix.shape[0], size))
    stack[entries.row, entries.col % size] = entries.data
    return stack.reshape(-1, size, size)


def _solved(batch: Batch) -> np.ndarray:
    systems = _blocks(batch.system().matrix(), batch.reward.shape[1])
    return np.linalg.solve(systems, batch.reward[..., None])[..., 0]


def _doubled(batch: Batch) -> np.ndarray:
    step, span = _blocks(batch.onward, batch.reward.shape[1]), batch.reward[..., None]
    total, left = np.zeros_like(span), batch.horizon.astype(int)[..., None]
    while True:
        if (odd := left & 1).any():
            total = np.where(odd, span + step @ total, total)
        if not (left := left >> 1).any():
            return total[..., 0]
        span, step = span + step @ span, step @ step
        step[step < 1e-100] = 0  # subnormal numbers are slow


def _geometric(ratio: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """`1 + ratio + ratio**2 + ...`"""
    return np.divide(-np.expm1(terms * np.log(ratio)), 1 - ratio, out=1.0 * terms, where=ratio < 1)


def _summed(batch: Batch, most: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Add each step's expected reward, until only the discount changes it or it adds nothing.

    Also gives a mask of the policies that are still waiting after their `most` steps.
    """
    onward, gain, _, discount, horizon = batch
    total, found, waiting = np.zeros_like(gain), np.empty_like(gain), np.ones(len(gain), bool)
    noise = ROUNDING * np.sqrt(np.diff(onward.indptr)).reshape(gain.shape)
    lasts = set(np.minimum(horizon, most).astype(int).flat)
    for done in range(1, max(lasts) + 1):
        total += gain
        gain, before = (onward @ gain.ravel()).reshape(gain.shape), gain
        if done in lasts:
            ready = waiting & (horizon[:, 0] == done)
            found[ready], waiting[ready] = total[ready], False
        if done % CHECKED == 0:
            whole = total + gain * _geometric(discount, np.maximum(horizon - done, 0))
            steady = np.abs(gain - discount * before) <= noise * np.abs(gain)
            ready = waiting & (steady | (whole == total)).all(1)
            found[ready], waiting[ready] = whole[ready], False
        if not waiting.any():
            break
    return found, waiting


def _stepped(batch: Batch) -> np.ndarray:
    found, waiting = _summed(batch, np.where(batch.horizon < np.inf, np.inf, PATIENCE))
    if waiting.any():
        (moves, exits), size = batch.system(), found.shape[1]
        for policy in np.flatnonzero(waiting):
            own = slice(policy * size, (policy + 1) * size)
            found[policy] = Solver(System(moves[own, own], exits[own]))(batch.reward[policy])
    return found


def _stepped_or_doubled(batch: Batch) -> np.ndarray:
    """A dense chain mostly settles in a few steps, which cost less than one product of matrices."""
    found, waiting = _summed(batch, 2 * CHECKED)
    return np.where(waiting[:, None], _doubled(batch), found) if waiting.any() else found


class Way(NamedTuple):
    """Policies can share a batch if their ways are equal."""

    returns: Callable[[Batch], np.ndarray]  # (policies, states)
    entries: int  # that it holds for each policy
    doublings: int = 0  # in the horizon, so that a short one does not wait for a long


def choose(model: MDP, horizon: float) -> Way:
    """The fastest way for a model. An infinite horizon needs a discount below 1."""
    (size, actions), transitions = model.available.shape, dynamics(model).onward.nnz
    entries = max(transitions, size * min(size, DENSE))
    if horizon == np.inf:
        return Way(_solved if size <= DENSE else _stepped, entries)
    step_cost, doublings = transitions // actions + 2 * size, int(horizon).bit_length()
    if size**3 * doublings < 20 * horizon * step_cost:
        way = _doubled if size <= DENSE else _stepped_or_doubled
        return Way(way, max(entries, size**2), doublings)
    return Way(_stepped, entries, doublings)
