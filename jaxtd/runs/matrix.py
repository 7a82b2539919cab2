"""Many runs' scalars as one matrix, a column a run, on the host or the device.

Each array that enters or leaves a compiled program costs as much as thousands of steps.
"""

import math
from typing import Any, NamedTuple

import jax

from jaxtd.core.access import from_words, to_words


class Form(NamedTuple):
    """How to read a matrix back."""

    tree: Any
    leaves: tuple[tuple[tuple[int, ...], Any], ...]  # each one's shape in a run, and type

    @staticmethod
    def of(tree: Any) -> "Form":
        leaves, structure = jax.tree.flatten(tree)
        return Form(structure, tuple((x.shape[1:], x.dtype) for x in leaves))

    def unpack(self, matrix: Any) -> Any:
        leaves, row = [], 0
        for shape, dtype in self.leaves:
            rows = matrix[row : (row := row + math.prod(shape))]
            leaves.append(from_words(rows.T.reshape(-1, *shape), dtype))
        return jax.tree.unflatten(self.tree, leaves)


def _fields(tree: Any, word: Any) -> list[Any]:
    return [to_words(x, word).reshape(len(x), -1) for x in jax.tree.leaves(tree)]


def pack(tree: Any, word: Any) -> Any:
    """Stack the bits of leaves whose first axis is the run."""
    rows = [x.T for x in _fields(tree, word)]
    return rows[0].__array_namespace__().concat(rows)


def pack_rows(tree: Any, word: Any) -> jax.Array:
    """`pack(tree, word).T`, without the transposition, which XLA does through the stack."""
    return jax.lax.concatenate(_fields(tree, word), 1)
