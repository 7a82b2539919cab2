"""Solve a chain's system in the fastest way that is accurate for it."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from jaxtd.planning import elimination
from jaxtd.planning.system import System

DIRECT = 1000  # states up to which a factorisation is cheap whatever the graph
NARROW = 128  # a bandwidth at which it costs as much as a few hundred iterations
FLAT = 8  # the most that a plane grid's squared bandwidth is, over its states
HUBS = 16  # states that may link to any others, as a start does, and add only a row each
FEW_LINKS = 64
RESIDUAL = 1e-13  # relative to the largest value
GAIN, PASSES = 1e-2, 8  # each pass must shrink the residual so much; together they reach RESIDUAL
# Rounding grows with the expected moves to an exit. These are the most that each way is trusted
# for; iteration gets more, since on its chains elimination may fill in.
FACTORISED, ITERATED = 1e7, 1e10
Direct = Callable[[np.ndarray], np.ndarray]


class TooLong(ValueError):
    """A chain takes some 1e308 steps or more to end."""


class _Stalled(Exception):
    """Iteration gains too little."""


def _links(matrix: sparse.csr_array) -> np.ndarray:
    """The entries in each state's row and column."""
    return np.diff(matrix.indptr) + np.bincount(matrix.indices, minlength=matrix.shape[0])


def _stays_sparse(matrix: sparse.csr_array) -> bool:
    """Whether a factorisation will be cheap: the chain is deterministic, a band or a plane."""
    if np.diff(matrix.indptr).max() <= 2:
        return True
    links = _links(matrix)
    rest = np.sort(np.argsort(links, kind="stable")[:-HUBS])
    if links[rest].max() > 4 * NARROW:  # and so many are slow to order
        return False
    matrix = matrix[rest][:, rest]
    place, (tails, heads) = np.argsort(csgraph.reverse_cuthill_mckee(matrix)), matrix.nonzero()
    return np.abs(place[tails] - place[heads]).max() <= max(NARROW, (FLAT * len(place)) ** 0.5)


def _correction(matrix: sparse.csr_array, residual: np.ndarray) -> np.ndarray:
    """A rough solution by iteration."""
    # The first is several times faster, but can break down, as when few states pay.
    for method, turns in ((linalg.bicgstab, 300), (linalg.lgmres, 12)):
        with np.errstate(all="ignore"):
            step = method(matrix, residual, rtol=1e-8, maxiter=turns)[0]
            if np.abs(residual - matrix @ step).max() < GAIN:
                return step
    raise _Stalled


def _iterated(matrix: sparse.csr_array, known: np.ndarray, enough: float) -> np.ndarray:
    found = np.zeros_like(known)
    for _ in range(PASSES):
        residual = known - matrix @ found
        size = np.abs(residual).max()
        if size <= max(enough, RESIDUAL * np.abs(found).max()):
            return found
        found += _correction(matrix, residual / size) * size
    raise _Stalled


def _substitution(matrix: sparse.csr_array) -> Direct | None:
    """A solver for a chain that comes back to no state that it has left."""
    count, labels = csgraph.connected_components(matrix, connection="strong")
    if (
        count < len(labels)
        or (labels[matrix.indices] > labels.repeat(np.diff(matrix.indptr))).any()
    ):
        return None
    order = np.argsort(labels)
    lower = matrix[order][:, order]
    return lambda known: linalg.spsolve_triangular(lower, known[order])[labels]


def _factorisation(matrix: sparse.csr_array) -> Direct:
    # Minimum degree halves a grid's factors, but is very slow to order a hub.
    hubless = bool(_links(matrix).max() <= FEW_LINKS)
    return linalg.splu(
        matrix.tocsc(),
        "MMD_AT_PLUS_A" if hubless else "COLAMD",
        # The diagonal dominates. To swap rows would only spread large values' rounding.
        diag_pivot_thresh=0,
        # SuperLU's own supernodes and panels suit denser matrices, and take up to 4 times as long.
        relax=1,
        panel_size=4,
        options={"SymmetricMode": hubless},
    ).solve


class Inverse:
    """Applies a matrix's inverse to (states, columns) numbers, and keeps any factors."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix, large = matrix, matrix.shape[0] > DIRECT
        self.direct = _substitution(matrix) if large else None
        self.iterates = large and not self.direct and not _stays_sparse(matrix)

    def __call__(self, known: np.ndarray, enough: float = 0) -> np.ndarray:
        """Iteration may stop at a residual that is small `enough`."""
        if self.iterates:
            with contextlib.suppress(_Stalled):
                return np.column_stack([_iterated(self.matrix, x, enough) for x in known.T])
            self.iterates = False
        self.direct = self.direct or _factorisation(self.matrix)
        return self.direct(known)


class Solver:
    """The expected totals until an exit, of any numbers, in one system."""

    def __init__(self, system: System) -> None:
        self.system, self.leaving = system, system.leaving[:, None]

    @functools.cached_property
    def _inverse(self) -> Inverse:
        """With each row scaled to one move."""
        return Inverse((sparse.diags_array(1 / self.leaving[:, 0]) @ self.system.matrix()).tocsr())

    @functools.cached_property
    def _most_moves(self) -> float:
        """A bound on the expected moves to an exit."""
        with np.errstate(divide="ignore", over="ignore"):
            if (bound := (self.leaving[:, 0] / self.system.exits).max()) <= FACTORISED:
                return bound
        try:
            return np.abs(self._inverse(np.ones_like(self.leaving), enough=GAIN)).max()
        except RuntimeError:  # rounding has made the matrix singular
            return np.inf

    def _trusted(self) -> bool:
        return self._most_moves <= (ITERATED if self._inverse.iterates else FACTORISED)

    @property
    def iterates(self) -> bool:
        """Whether the last totals were found by iteration."""
        return self._trusted() and self._inverse.iterates

    def _columns(self, known: np.ndarray) -> np.ndarray:
        if not known.any():
            return np.zeros_like(known)
        if self._trusted():
            found = self._inverse(known / self.leaving)
            if self._trusted():  # still, though iteration may have stalled
                return found
        with np.errstate(all="ignore"):
            found = elimination.solve(self.system, known)
        if not np.isfinite(found).all():
            raise TooLong(
                "The policy takes so long to end that its values are beyond floating point. "
                "Use a discount below 1, or a horizon."
            )
        return found

    def __call__(self, known: np.ndarray) -> np.ndarray:
        """The total of a number for each state, or of a row of them."""
        return self._columns(known[:, None] if known.ndim == 1 else known).reshape(known.shape)


def solve_with_sizes(system: System, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's total, and the size that its rounding error is in proportion to."""
    solve = Solver(system)
    sizes = np.abs(found := solve(known))
    if known.any() and solve.iterates:
        return found, np.full_like(sizes, sizes.max())
    return found, solve(np.abs(known)) if known.min() < 0 < known.max() else sizes
