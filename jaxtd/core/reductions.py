"""JAX's reductions in terms of `rows`, for a user's code.

XLA reduces each run's row in a scalar loop, and with it whatever is fused in, such as an `exp`.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxtd.core.access import once, rounded
from jaxtd.core.rows import extreme, total

Choose = Callable[[Array, Array], Array]
EXTREMES = {
    "reduce_max": jnp.maximum,
    "reduce_min": jnp.minimum,
    "argmax": jnp.maximum,
    "argmin": jnp.minimum,
}
LONGEST = 1024  # a longer row is likely a constant, which XLA reduces once if it is left alone
SUMS = ("reduce_sum", "dot_general")


def _extreme(row: Array, *, of: Choose) -> Array:
    return once(extreme(row, of))


def _place(row: Array, *, of: Choose, dtype: Any) -> Array:
    """The first place of the extreme, or of a NaN."""
    found = (row == _extreme(row, of=of)) | (row != row)
    return _extreme(jnp.where(found, jnp.arange(len(row), dtype=dtype), len(row)), of=jnp.minimum)


def _sum(*factors: Array, dtype: Any) -> Array:
    return once(total(reduce(jnp.multiply, (x.astype(dtype) for x in factors)), rounded))


def reduction(equation: Any) -> Callable[..., Array] | None:
    """What can take the place of an equation that turns rows into one number."""
    name = equation.primitive.name
    if name not in EXTREMES and name not in SUMS:
        return None
    row, result = equation.invars[0].aval, equation.outvars[0].aval
    if row.ndim != 1 or result.ndim != 0 or not 0 < row.size <= LONGEST:
        return None
    if name in SUMS:
        return (
            partial(_sum, dtype=result.dtype)
            if result.dtype in (jnp.float32, jnp.float64)
            else None
        )
    if name.startswith("arg"):
        return partial(_place, of=EXTREMES[name], dtype=result.dtype)
    return partial(_extreme, of=EXTREMES[name])
