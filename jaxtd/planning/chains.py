"""The exact values of a Markov chain with rewards: a model under a fixed policy."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from jaxtd.models import MDP
from jaxtd.models.graph import reached
from jaxtd.planning.bellman import Dynamics, dynamics

DIRECT = 1000  # states up to which a factorisation is cheap whatever the graph
DENSE = 256  # states up to which many chains are solved fastest as dense matrices
RESIDUAL = 1e-13  # relative to the largest value


def solve(system: sparse.csr_array, known: np.ndarray) -> np.ndarray:
    """Solve `system @ x = known` to rounding error."""
    if not known.any():
        return np.zeros_like(known)
    # Well-mixed chains converge at once but fill a factorisation in; grids do the opposite.
    if len(known) > DIRECT:
        found = np.zeros_like(known)
        for _ in range(4):
            residual = known - system @ found
            size = np.abs(residual).max()
            if size <= RESIDUAL * np.abs(found).max():
                return found
            with np.errstate(all="ignore"):
                step = linalg.lgmres(system, residual / size, rtol=1e-8, maxiter=12)[0] * size
            if not np.abs(residual - system @ step).max() < 1e-3 * size:
                break
            found += step
    return linalg.splu(system.tocsc()).solve(known)


def leaving(onward: sparse.csr_array, ending: np.ndarray, discount: float) -> sparse.csr_array:
    """`I - discount * P`, with the diagonal summed from the exits so that rare ones survive."""
    moves = onward - sparse.diags_array(onward.diagonal())
    diagonal = (1 - discount) + discount * (moves.sum(axis=1) + ending)
    return (sparse.diags_array(diagonal) - discount * moves).tocsr()


def closed_classes(chain: Dynamics) -> np.ndarray:
    """A label for each state that is in a class it never leaves, and -1 for the others."""
    count, labels = csgraph.connected_components(chain.onward, connection="strong")
    tails, heads = chain.onward.nonzero()
    leaks = np.zeros(count, bool)
    leaks[labels[tails[labels[tails] != labels[heads]]]] = True
    leaks[labels[chain.ending > 0]] = True
    return np.where(leaks[labels], -1, labels)


def _recurrent(
    system: sparse.csr_array, reward: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The reward per step, and the total beyond that, in closed classes."""
    _, anchors, labels = np.unique(labels, return_index=True, return_inverse=True)
    rest = np.setdiff1d(np.arange(len(labels)), anchors)
    inner = system[rest][:, rest]
    visits = np.ones(len(labels))  # between returns to the class's anchor
    visits[rest] = solve(inner.T.tocsr(), -system[anchors][:, rest].sum(axis=0))

    def mean(values: np.ndarray) -> np.ndarray:
        return (np.bincount(labels, visits * values) / np.bincount(labels, visits))[labels]

    gain = mean(reward)
    gain[np.abs(gain) <= 1e-11 * mean(np.abs(reward))] = 0
    bias = np.zeros(len(labels))
    bias[rest] = solve(inner, (reward - gain)[rest])
    return gain, bias - mean(bias)


def values(chain: Dynamics, discount: float) -> np.ndarray:
    """The expected discounted return from each state, which at discount 1 may be infinite.

    Where it oscillates for ever, as on a loop that pays +1 and -1, it is the long-run mean.
    """
    system = leaving(chain.onward, chain.ending, discount)
    labels = closed_classes(chain) if discount == 1 else np.full(len(chain.reward), -1)
    closed = labels >= 0
    if not closed.any():
        return solve(system, chain.reward)

    gain, total = np.zeros(len(closed)), np.zeros(len(closed))
    gain[closed], total[closed] = _recurrent(
        system[closed][:, closed], chain.reward[closed], labels[closed]
    )
    passing, outer = system[~closed][:, ~closed], chain.onward[~closed]
    heads, tails = chain.onward.nonzero()
    earns, pays = reached(tails, heads, gain > 0), reached(tails, heads, gain < 0)
    if (earns & pays).any():
        # Where both can happen, the expected reward per step decides.
        gain[~closed], size = solve(passing, outer @ gain), np.abs(gain)
        size[~closed] = solve(passing, outer @ size)
        gain[np.abs(gain) <= 1e-11 * size] = 0
        earns, pays = earns & ~(pays & (gain <= 0)), pays & ~(earns & (gain >= 0))
    total[~closed] = solve(passing, (chain.reward - gain)[~closed] + outer @ total)
    return np.where(earns, np.inf, np.where(pays, -np.inf, total))


def _blocks(matrix: sparse.csr_array, size: int) -> np.ndarray:
    """A block-diagonal matrix as a stack of dense ones."""
    entries, stack = matrix.tocoo(), np.zeros((matrix.shape[0], size))
    stack[entries.row, entries.col % size] = entries.data
    return stack.reshape(-1, size, size)


def discounted(model: MDP, chain: Dynamics, discount: float) -> np.ndarray:
    """`values` at a discount below 1, of a model under any number of policies."""
    if (size := len(model.states)) > DENSE:
        return values(chain, discount)
    systems = _blocks(leaving(chain.onward, chain.ending, discount), size)
    return np.linalg.solve(systems, chain.reward.reshape(-1, size, 1)).ravel()


def doubles(model: MDP, horizon: int) -> bool:
    """Whether to double the horizon with dense products is faster than to take sparse steps."""
    size, actions = model.available.shape
    step_cost = dynamics(model).onward.nnz // actions + 2 * size
    return size**3 * horizon.bit_length() < 20 * horizon * step_cost


def within(model: MDP, chain: Dynamics, discount: float, horizon: int) -> np.ndarray:
    """The expected discounted return over `horizon` steps, under any number of policies."""
    if doubles(model, horizon):
        size = len(model.states)
        step = _blocks(discount * chain.onward, size)
        span = chain.reward.reshape(-1, size, 1)
        total = np.zeros_like(span)
        while horizon:
            if horizon & 1:
                total = span + step @ total
            span, step, horizon = span + step @ span, step @ step, horizon >> 1
            step[step < 1e-100] = 0  # subnormal numbers are slow
        return total.ravel()
    total, onward = np.zeros_like(chain.reward), discount * chain.onward
    for turn in range(horizon):
        total, before = chain.reward + onward @ total, total
        if turn % 16 == 15 and np.array_equal(total, before):
            break
    return total
