"""The exponential that schedules and softmax take at every tick."""

import math

import jax
import jax.numpy as jnp
from chex import Numeric
from jax import Array

from jaxtd.core.access import rounded

# (2**f - 1) / f on [0, 1], lowest power first; a minimax fit that gives 2**f to 2e-9.
TERMS = 0.693147044, 0.240229306, 0.0554852807, 0.00967545143, 0.00124678477, 0.000216129105


def _within(x: Array, low: Numeric, high: Numeric) -> Array:
    """Faster than `clip`. It also leaves a product `rounded`."""
    x = jnp.where(x < low, low, x)
    return jnp.where(x > high, high, x)


@jax.jit(inline=True)
def exponential(rate: Numeric, x: Numeric) -> Array:
    """`exp(rate * x)`. XLA's own is a longer chain, which the CPU has to wait for."""
    dtype = jnp.result_type(rate, x, float)
    rate, x = jnp.asarray(rate, dtype), jnp.asarray(x, dtype)
    if dtype != jnp.float32:
        return jnp.exp(rounded(rate * x))
    most = jnp.finfo(dtype).max
    power = _within(_within(rate * math.log2(math.e), -most, most) * x, -127, 128)
    whole = jnp.floor(power)
    f = power - whole
    low, middle, high = (a + b * f for a, b in zip(TERMS[::2], TERMS[1::2], strict=True))
    # The sum's last bits are the biased exponent. At the two limits the scale is 0 and infinity.
    scale = ((whole + (2**23 + 127)).view(jnp.int32) << 23).view(jnp.float32)
    return (1 + f * (low + f * f * (middle + f * f * high))) * scale
