"""Counter-based random words: a function of the key, the tick's number and their purpose."""

import enum

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core.access import once

GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio, whose multiples spread evenly
QUANTILE = (  # two polynomials, highest power first
    (4.53642210148e-5, 0.0204231210245, 0.342242088547, 1.0, 0.322232431088),
    (0.0038560700634, 0.10353775285, 0.531103462366, 0.588581570495, 0.099348462606),
)


class Purpose(enum.IntEnum):
    """What a word is drawn for."""

    ACTION = 0
    OUTCOME = 1
    NOISE = 2
    METHOD = 3
    INITIAL_VALUE = 4


@jax.jit(inline=True)
def _permute(x: Array, key: Array) -> Array:
    """Wellons's triple32 integer hash, keyed after its first round.

    Threefry takes six times the instructions, which would be a fifth of a whole step.
    """
    x = (x ^ x >> 17) * jnp.uint32(0xED5AD4BB) + key
    x = (x ^ x >> 11) * jnp.uint32(0xAC4C1B51)
    x = (x ^ x >> 15) * jnp.uint32(0x31848BAB)
    return x ^ x >> 14


def stream(first: Array, second: Array) -> tuple[Array, Array]:
    """Scramble a key's two words, one to one, so that neighbouring seeds share nothing."""
    for turn in range(1, 4):
        first, second = second, first ^ apart(second, turn)
    return first, second


def stream_of(key: Array) -> tuple[Array, Array]:
    """The stream that a `jax.random` key names."""
    data = jax.random.key_data(key)
    if data.ndim != 1:
        raise ValueError("A run takes one key. Use jax.vmap to map over several.")
    return stream(data[0], data[1 % len(data)])


def word(key: tuple[Array, Array], counter: Array, purpose: Purpose) -> Array:
    """A stream's 32-bit word for a counter of 32 or 64 bits."""
    salt = jnp.uint32(purpose * GOLDEN % 2**32)
    if counter.dtype.itemsize == 8:
        salt += (counter >> 32).astype(jnp.uint32) * jnp.uint32(len(Purpose) * GOLDEN % 2**32)
    return _permute(counter.astype(jnp.uint32) + key[0] + salt, key[1] + salt)


def apart(word: Array, turn: int | Array) -> Array:
    """A word for a further draw, which tells nothing of this one, nor of another `turn`'s."""
    return _permute(word, jnp.uint32(turn) * jnp.uint32(GOLDEN))


def uniform(word: Array) -> Array:
    """A float32 in [0, 1) from a word's top 24 bits."""
    return (word >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def normal(word: Array) -> Array:
    """A standard normal float32, by the quantile function of Odeh and Evans (1974).

    `erf_inv` is one long chain of operations, which the CPU cannot overlap between runs.
    """
    signed = once(word).astype(jnp.int32)
    tail = (jnp.where(signed < 0, ~signed, signed).astype(jnp.float32) + 0.5) * 2.0**-32
    t = jnp.sqrt(-2 * once(jnp.log(tail)))
    above, below = (jnp.polyval(jnp.float32(x), t) for x in QUANTILE)
    return once(jnp.where(signed < 0, 1, -1) * (t - above / below))
