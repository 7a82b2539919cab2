"""Solve a system without subtracting chances, as Grassmann, Taksar and Heyman (1985) do.

States are taken out in turn, and the paths through them become moves of the others. That stays
accurate however long the chain takes to end, and is several times slower than a factorisation.
"""

import numpy as np
from scipy import sparse

from jaxtd.planning.system import System

CROWDED = 16  # one over the share of moves at which dense matrices are faster


def _dense(moves: np.ndarray, exits: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Take out the first half of the states, and solve for the second."""
    if len(moves) <= 1:
        return known / exits[:, None]
    half = len(moves) // 2
    across, rest = moves[:half, half:], len(moves) - half
    wanted = np.column_stack([across, exits[:half], known[:half]])
    first = _dense(moves[:half, :half], exits[:half] + across.sum(1), wanted)
    onward, ends, earned = np.hsplit(moves[half:, :half] @ first, [rest, rest + 1])
    second = _dense(moves[half:, half:] + onward, exits[half:] + ends[:, 0], known[half:] + earned)
    return np.vstack([first[:, rest + 1 :] + first[:, :rest] @ second, second])


def _unlinked(moves: sparse.csr_array) -> np.ndarray:
    """A mask of states with no move between them, and fewer moves than their neighbours."""
    size, (tails, heads) = moves.shape[0], moves.nonzero()
    rank = np.bincount(tails, minlength=size) * np.bincount(heads, minlength=size)
    rank = rank + np.random.default_rng(0).random(size)
    chosen = np.ones(size, bool)
    chosen[np.where(rank[tails] > rank[heads], tails, heads)] = False
    return chosen


def solve(system: System, known: np.ndarray) -> np.ndarray:
    """The totals of (states, columns) numbers."""
    rounds = []
    while CROWDED * system.moves.nnz < len(known) ** 2:
        (moves, exits), gone = system, _unlinked(system.moves)
        scale, kept = sparse.diags_array(1 / system.leaving[gone]), moves[~gone]
        onward, ends, earned = (
            scale @ x for x in (moves[gone][:, ~gone], exits[gone], known[gone])
        )
        into = kept[:, gone]
        system = System.of(kept[:, ~gone] + into @ onward, exits[~gone] + into @ ends)
        known = known[~gone] + into @ earned
        rounds.append((gone, onward, earned))
    found = _dense(system.moves.toarray(), system.exits, known)
    for gone, onward, earned in reversed(rounds):
        later, found = found, np.empty((len(gone), known.shape[1]))
        found[~gone], found[gone] = later, earned + onward @ later
    return found
