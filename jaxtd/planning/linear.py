"""Solve a chain's system in the fastest way that is accurate for it."""

import contextlib

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from jaxtd.planning import elimination
from jaxtd.planning.system import System

DIRECT = 1000  # states up to which a factorisation is cheap whatever the graph
NARROW = 128  # a bandwidth at which it costs as much as a few hundred iterations
RESIDUAL = 1e-13  # relative to the largest value
GAIN, PASSES = 1e-2, 8  # each pass must shrink the residual so much; together they reach RESIDUAL
# Rounding grows with the expected moves to an exit. These are the most that each way is trusted
# for; iteration gets more, since on its chains elimination may fill in.
FACTORISED, ITERATED = 1e7, 1e10


class TooLong(ValueError):
    """A chain takes some 1e308 steps or more to end."""


class _Stalled(Exception):
    """Iteration gains too little."""


def _stays_sparse(matrix: sparse.csr_array) -> bool:
    """Whether a factorisation is sure to be cheap: the chain is deterministic, or a narrow band."""
    tails, heads = matrix.nonzero()
    if (most := np.bincount(tails).max()) <= 2:
        return True
    if max(most, np.bincount(heads).max()) > 2 * NARROW:  # and such a hub is slow to order
        return False
    place = np.argsort(csgraph.reverse_cuthill_mckee(matrix))
    return np.abs(place[tails] - place[heads]).max() <= NARROW


def _correction(matrix: sparse.csr_array, residual: np.ndarray) -> np.ndarray:
    """A rough solution by iteration."""
    # The first is several times faster, but can break down, as when few states pay.
    for method, turns in ((linalg.bicgstab, 300), (linalg.lgmres, 12)):
        with np.errstate(all="ignore"):
            step = method(matrix, residual, rtol=1e-8, maxiter=turns)[0]
            if np.abs(residual - matrix @ step).max() < GAIN:
                return step
    raise _Stalled


def _iterated(matrix: sparse.csr_array, known: np.ndarray) -> np.ndarray:
    found = np.zeros_like(known)
    for _ in range(PASSES):
        residual = known - matrix @ found
        size = np.abs(residual).max()
        if size <= RESIDUAL * np.abs(found).max():
            return found
        found += _correction(matrix, residual / size) * size
    raise _Stalled


def attempt(matrix: sparse.csr_array, known: np.ndarray) -> tuple[np.ndarray, bool]:
    """Solve for (states, columns) numbers, and say whether that was by iteration."""
    if len(known) > DIRECT and not _stays_sparse(matrix):
        with contextlib.suppress(_Stalled):
            return np.column_stack([_iterated(matrix, column) for column in known.T]), True
    # The diagonal dominates. To swap rows would only spread large values' rounding to small ones.
    return linalg.splu(matrix.tocsc(), diag_pivot_thresh=0).solve(known), False


def _solve(system: System, known: np.ndarray) -> tuple[np.ndarray, bool]:
    """An `attempt` whose result can be trusted."""
    if not known.any():
        return np.zeros_like(known), False
    if (FACTORISED * system.exits >= system.leaving).all():
        return attempt(system.matrix(), known)
    # With each row scaled to one move, a last column of ones counts the moves.
    scale = sparse.diags_array(1 / system.leaving)
    with contextlib.suppress(RuntimeError):  # rounding has made the matrix singular
        matrix = (scale @ system.matrix()).tocsr()
        found, iterated = attempt(matrix, np.column_stack([scale @ known, np.ones(len(known))]))
        if np.abs(found[:, -1]).max() <= (ITERATED if iterated else FACTORISED):
            return found[:, :-1], iterated
    with np.errstate(all="ignore"):
        found = elimination.solve(system, known)
    if not np.isfinite(found).all():
        raise TooLong(
            "The policy takes so long to end that its values are beyond floating point. "
            "Use a discount below 1, or a horizon."
        )
    return found, False


def solve(system: System, known: np.ndarray) -> np.ndarray:
    """The expected total until an exit of a number for each state, or of a row of them."""
    return _solve(system, known[:, None] if known.ndim == 1 else known)[0].reshape(known.shape)


def solve_with_sizes(system: System, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's total, and the size that its rounding error is in proportion to."""
    found, iterated = _solve(system, known[:, None])
    found, sizes = found[:, 0], np.abs(found[:, 0])
    if iterated:
        return found, np.full_like(sizes, sizes.max())
    return found, solve(system, np.abs(known)) if known.min() < 0 < known.max() else sizes
