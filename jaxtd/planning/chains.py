"""The exact values of a Markov chain with rewards: a model under a fixed policy."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from jaxtd.models.graph import reached
from jaxtd.planning.bellman import Dynamics

DIRECT = 1000  # states up to which a factorisation is cheap whatever the graph
NARROW = 128  # a bandwidth at which it costs as much as a few hundred iterations
RESIDUAL = 1e-13  # relative to the largest value
GAIN, PASSES = 1e-2, 8  # each pass must shrink the residual so much; together they reach RESIDUAL


def _stays_sparse(system: sparse.csr_array) -> bool:
    """Whether a factorisation is sure to be cheap: the chain is deterministic, or a narrow band."""
    tails, heads = system.nonzero()
    if (most := np.bincount(tails).max()) <= 2:
        return True
    if max(most, np.bincount(heads).max()) > 2 * NARROW:  # and such a hub is slow to order
        return False
    place = np.argsort(csgraph.reverse_cuthill_mckee(system))
    return np.abs(place[tails] - place[heads]).max() <= NARROW


def _correction(system: sparse.csr_array, residual: np.ndarray) -> np.ndarray | None:
    """A rough solution by iteration, unless that stalls."""
    # The first is several times faster, but can break down, as when few states pay.
    for method, turns in ((linalg.bicgstab, 300), (linalg.lgmres, 12)):
        with np.errstate(all="ignore"):
            step = method(system, residual, rtol=1e-8, maxiter=turns)[0]
            if np.abs(residual - system @ step).max() < GAIN:
                return step
    return None


def solve(system: sparse.csr_array, known: np.ndarray) -> np.ndarray:
    """Solve `system @ x = known` to rounding error."""
    found = np.zeros_like(known)
    if not known.any():
        return found
    if len(known) > DIRECT and not _stays_sparse(system):
        for _ in range(PASSES):
            residual = known - system @ found
            size = np.abs(residual).max()
            if size <= RESIDUAL * np.abs(found).max():
                return found
            if (step := _correction(system, residual / size)) is None:
                break
            found += step * size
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
