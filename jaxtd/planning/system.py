"""The equations of a chain's totals: `x = known + P x`."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class System(NamedTuple):
    """The chance to stay put is left implied, since in `1 - stay` a rare exit would be lost."""

    moves: sparse.csr_array  # the chances to go to each other state
    exits: np.ndarray  # the chance to leave them all

    @staticmethod
    def of(onward: sparse.csr_array, ending: np.ndarray, discount: float = 1) -> "System":
        moves = discount * (onward - sparse.diags_array(onward.diagonal()))
        return System(moves.tocsr(), (1 - discount) + discount * ending)

    @property
    def leaving(self) -> np.ndarray:
        """Each state's chance not to stay put."""
        return self.moves.sum(axis=1) + self.exits

    def matrix(self) -> sparse.csr_array:
        """`I - P`"""
        return (sparse.diags_array(self.leaving) - self.moves).tocsr()

    def within(self, states: np.ndarray) -> "System":
        """The system of a mask of states, in which a move to any other is an exit."""
        moves = self.moves[states]
        return System(moves[:, states], self.exits[states] + moves @ (1.0 - states))
