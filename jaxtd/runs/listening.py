"""A table that notes each access in the jaxpr and makes none.

Every call traces a user's method to see whether it has changed, and real accesses would make that
several times slower.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from chex import Numeric
from jax import Array, lax

from jaxtd.core.access import Then
from jaxtd.core.layout import Column, Layout
from jaxtd.core.schedules import Constant
from jaxtd.core.table import Table

ACCESSES = ("get", "set", "count", "learn", "load", "store")


class Listening(Table):
    """Each access is one equation, and `words` is one word that passes through them all."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(jnp.zeros((), layout["N"].dtype), 0, layout, Constant(1.0))

    def _heard(self, access: str, like: Any, *operands: Any) -> Any:
        """A stand-in for the access's result."""
        self._check_trace()
        tag = np.array([ACCESSES.index(access), *(x is None for x in operands)], np.int32)
        given = self.words, like, self.enabled, tag, operands
        self.words, found, *_ = lax.optimization_barrier(given)
        return found

    def get(
        self, state: Numeric, action: Numeric | None = None, column: str | Column = "Q"
    ) -> Array:
        place = self.layout.entry(state, action, column)
        like = np.zeros(place.shape if action is None else (), place.dtype)
        return self._heard("get", like, state, action, place.offset)

    def set(
        self, state: Numeric, action: Numeric | None, value: Numeric, column: str = "Q"
    ) -> None:
        place = self.layout.entry(state, action, column)
        self._heard("set", None, state, action, value, place.offset)

    def count(self, state: Numeric, action: Numeric) -> tuple[Array, Array]:
        like = np.zeros((), self.layout["Q"].dtype), self.words
        return self._heard("count", like, state, action)

    def learn(
        self,
        state: Numeric,
        action: Numeric,
        target: Numeric,
        rho: Numeric | None = None,
        column: str | Column = "Q",
        old: Array | None = None,
    ) -> Array:
        place = self.layout.entry(state, action, column)
        like = np.zeros((), place.dtype)
        return self._heard("learn", like, state, action, target, rho, place.offset, old)

    def _load(self, offset: Numeric, width: int, then: Then = None) -> Array:
        return self._heard("load", np.zeros(width, self.words.dtype), offset)

    def _store(self, offset: Numeric, words: Array, add: bool = False) -> None:
        self._heard("store", None, offset, words, add)
