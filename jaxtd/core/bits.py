"""Counter-based random words: a function of the key, the tick's number and their purpose."""

import enum

import jax
import jax.numpy as jnp
from jax import Array, lax

GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio, whose multiples spread evenly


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


def apart(word: Array, turn: int) -> Array:
    """A word for a further draw, which tells nothing of this one, nor of another `turn`'s."""
    return _permute(word, jnp.uint32(turn * GOLDEN % 2**32))


def uniform(word: Array) -> Array:
    """A float32 in [0, 1) from a word's top 24 bits."""
    return (word >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def normal(word: Array) -> Array:
    """A standard normal float32."""
    return 2**0.5 * lax.erf_inv(2 * uniform(word) + (2.0**-24 - 1))
