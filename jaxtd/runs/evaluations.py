"""The exact measures that `evaluate_every` takes while a tile learns."""

import numpy as np

from jaxtd.models import MDP
from jaxtd.planning import quality
from jaxtd.runs.store import Arrays

PILE = 2**19  # waiting tables times the model's size; it bounds the work left at a stop


class Evaluations:
    """Tables wait in a pile, since a call has a fixed cost and a run's policy often stays put."""

    def __init__(self, model: MDP, limits: tuple[np.ndarray, ...], threads: int) -> None:
        """`limits` are each run's discount, horizon, and whether it is endless."""
        self.model, self.limits, self.threads = model, limits, threads
        self.pile: list[tuple[np.ndarray, ...]] = []
        self.waiting = 0

    @property
    def full(self) -> bool:
        size = max(len(self.model.outcomes.probability), self.model.available.size)
        return self.waiting * size >= PILE

    def add(self, runs: np.ndarray, column: int, tables: np.ndarray) -> None:
        """Keep these runs' tables for a column of the curves."""
        self.pile.append((runs, np.full(len(runs), column), tables))
        self.waiting += len(runs)

    def settle(self, rows: Arrays) -> None:
        """Evaluate what is waiting, into the runs' rows."""
        if not self.waiting:
            return
        runs, columns, tables = map(np.concatenate, zip(*self.pile, strict=True))
        self.pile, self.waiting = [], 0
        discount, horizon, endless = (x[runs] for x in self.limits)
        rows["regret"][runs, columns] = quality.regrets(
            self.model, tables, discount, horizon, endless, self.threads
        )
        rows["value_error"][runs, columns] = quality.value_errors(
            self.model, tables, discount, strict=False
        )
