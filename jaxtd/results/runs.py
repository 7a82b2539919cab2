"""Learned runs: a plan with its rows. Both Solution and Sweep are views of these."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxtd.planning import quality
from jaxtd.runs import store
from jaxtd.runs.plan import Plan
from jaxtd.runs.store import Arrays
from jaxtd.runs.thread import cores


@dataclasses.dataclass(frozen=True, eq=False)
class Runs:
    """A plan, and one row of each array for each of its runs."""

    plan: Plan
    arrays: Arrays
    versions: dict[str, str]  # of the libraries that learned them

    @property
    def progress(self) -> np.ndarray:
        """The episodes or steps that each run has finished."""
        return store.progress(self.plan.budget, self.arrays)

    @property
    def complete(self) -> bool:
        return bool((self.progress == self.plan.budget.size).all())

    def need(self, name: str) -> np.ndarray:
        """A variable's rows, or an error that says why there are none."""
        if name in self.arrays:
            return self.arrays[name]
        if name in ("regret", "value_error"):
            raise ValueError(f"A curve of {name} needs evaluate_every=.")
        if name != "Q" and name != "Q_N" and (name == "rewards") != self.plan.budget.by_steps:
            raise ValueError(
                f"These runs are counted in {self.plan.budget.unit}s, so they have no {name}."
            )
        raise ValueError(f"This needs {name}, which keep={self.plan.budget.keep} dropped.")

    def per_run(self, field: str) -> np.ndarray:
        """A field of each run's setting."""
        return np.repeat([getattr(x, field) for x in self.plan.settings], len(self.plan.seeds))

    def _evaluated_at_end(self) -> bool:
        budget = self.plan.budget
        return bool(budget.evaluate_every) and budget.size % (budget.evaluate_every or 1) == 0

    def can_evaluate(self) -> bool:
        """Whether the final regret and value error can be had."""
        return "Q" in self.arrays or self._evaluated_at_end()

    def final(self, name: str) -> np.ndarray:
        """Each run's regret or value error as it stands."""
        if "Q" not in self.arrays and self._evaluated_at_end():
            return self.arrays[name][:, -1]
        model, values, discount = self.plan.model, self.need("Q"), self.per_run("discount")
        if name == "value_error":
            return quality.value_errors(model, values, discount)
        limits = discount, self.per_run("horizon"), self.per_run("endless")
        return quality.regrets(model, values, *limits, cores())

    def one(self, place: Sequence[int]) -> "Runs":
        """A copy of the run at these positions along the swept dimensions and `seed`."""
        plan = self.plan
        alone = Plan(plan.model, plan.options(place[:-1]), {}, [plan.seeds[place[-1]]], plan.budget)
        return Runs(
            alone, store.take(self.arrays, [np.ravel_multi_index(place, plan.shape)]), self.versions
        )
