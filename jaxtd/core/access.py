"""Index tricks and compiler hints. Nothing here changes a result."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from chex import Numeric
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike

T = TypeVar("T")
Then = Callable[[Array], Array] | None
IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS
# Before 0.12, XLA drops barriers before it fuses, and cannot put a scatter inside `one_kernel`.
OLD_XLA = jax.__version_info__ < (0, 12)
ARENA = 2**15  # words
WIDE = 64  # runs; it unrolls a small loop over fewer, and leaves that scalar


def known(value: Any, otherwise: float) -> float:
    """A setting's value while tracing, or a bound on it if it is only known at run time."""
    return otherwise if isinstance(value, jax.core.Tracer) else float(value)


def _for_cpu() -> bool:
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return getattr(device, "platform", device) == "cpu"


def by_device(cpu: T, accelerator: T) -> T:
    """The one of two ways to the same result that suits the device being compiled for."""
    return cpu if _for_cpu() else accelerator


def _cpu_barrier(values: T) -> T:
    return lax.optimization_barrier(values) if _for_cpu() else values


def fence(values: T) -> T:
    """End a launch on an accelerator: what uses these values may not compute them again.

    A table's read that XLA repeated after a later write would need a copy of the whole table.
    """
    return values if _for_cpu() else lax.optimization_barrier(values)


def once(values: T) -> T:
    """Compute values a single time; on the CPU, XLA would repeat them in every loop that uses them.

    On an accelerator each such hint would cost a launch, so there it does nothing.
    """
    return jax.tree.map(_once_in_wide_batches, values) if OLD_XLA else _cpu_barrier(values)


def _either(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return lax.bitwise_or(a, b)
    word = f"int{8 * a.itemsize}"
    return from_words(to_words(a, word) | to_words(b, word), a.dtype)


def together(*values: Array, perhaps: tuple[Array, ...] = ()) -> tuple[Array, ...]:
    """Compute values of one shape `once`, and in one loop, which keeps shared work in registers.

    On the CPU only a reduction can have several results, so each is or-ed with itself.
    Values that are `perhaps` unused join the loop only where XLA would then drop them.
    """
    if OLD_XLA and perhaps:
        return *together(*values), *perhaps
    values += perhaps
    if not _for_cpu():
        return values
    doubled = tuple(lax.broadcast_in_dim(x, (*x.shape, 2), range(x.ndim)) for x in values)
    zeros = tuple(np.zeros((), x.dtype) for x in values)
    return lax.reduce(doubled, zeros, lambda a, b: tuple(map(_either, a, b)), (values[0].ndim,))


@custom_vmap
def _once_in_wide_batches(value: Array) -> Array:
    return value


@_once_in_wide_batches.def_vmap
def _(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return together(value)[0] if size >= WIDE else _once_in_wide_batches(value), True


def after(index: Array, earlier: Array) -> Array:
    """Return `index`, but on the CPU only once `earlier` is known.

    XLA compiles a CPU loop to one kernel only if its accesses to large buffers form a chain.
    It cannot see that the term added here is zero; LLVM can, so it costs nothing.
    """
    if not _for_cpu():
        return index
    first = earlier[(0,) * earlier.ndim]
    return index + ((first > jnp.zeros_like(first)).astype(index.dtype) >> 1)


def zero_after(*earlier: Array) -> Array:
    """Zero, but only once all these are known; see `after`."""
    return functools.reduce(after, [x for x in earlier if x.size], jnp.int32(0))


def rounded(product: Array, xp: ModuleType = jnp) -> Array:
    """Round a product now, so that it is not fused into a later sum at some batch widths only.

    The least normal float moves by its last bit. LLVM would drop a test that changed nothing.
    """
    floats = jnp.finfo(xp.result_type(product))
    least = float(floats.tiny)
    return xp.where(product == least, least * (1 + float(floats.eps)), product)


def unsplit(target: Numeric) -> Array:
    """Keep a method's target in one loop.

    JAX 0.10 may otherwise part its product from its sum, and so round it, for one run only.
    """
    target = jnp.asarray(target)
    return together(target)[0] if OLD_XLA else target


def to_words(values: Array, word: DTypeLike) -> Array:
    """Store floats bit for bit among integers, so that one buffer holds a whole table."""
    if values.dtype.kind == "f":
        values = values.view(f"int{8 * values.dtype.itemsize}")
    return values.astype(word)


def from_words(words: Array, dtype: DTypeLike) -> Array:
    """Undo `to_words`."""
    dtype = jnp.dtype(dtype)
    if dtype.kind == "f":
        return words.astype(f"int{8 * dtype.itemsize}", copy=False).view(dtype)
    return words.astype(dtype)


def to_pair(state: Array, action: Array, actions: int) -> Array:
    """A state and an action in one integer. Saved n-step memories hold these."""
    return state << (actions - 1).bit_length() | action


def from_pair(pair: Array, actions: int) -> tuple[Array, Array]:
    """Undo `to_pair`, also of a pair that was stored in a wider word."""
    pair, shift = pair.astype(jnp.int32), (actions - 1).bit_length()
    return pair >> shift, pair & (1 << shift) - 1


def _batch(size: int, batched: bool, array: Array) -> Array:
    return array if batched else jnp.broadcast_to(array, (size, *array.shape))


def _flatten(buffers: Array, index: Array) -> tuple[Array, Array]:
    """Lay a batch of buffers end to end: one-dimensional indexing is much the fastest."""
    if buffers.size > jnp.iinfo(index.dtype).max:
        raise ValueError("The batched tables exceed 2**31 entries. Map over fewer runs at a time.")
    offset = lax.broadcasted_iota(index.dtype, index.shape, 0) * buffers.shape[1]
    return buffers.reshape(-1), index + offset


@functools.cache
def _gather(width: int) -> Callable[[Array, Array], Array]:
    @custom_vmap
    def read(buffer: Array, index: Array) -> Array:
        if OLD_XLA and index.size == 1 and _for_cpu():
            # A lone read would become a slice, which is repeated after later writes; see `gather`.
            twice = read(buffer, jnp.broadcast_to(index, (2, *index.shape)))
            return lax.reduce(twice, np.zeros((), twice.dtype), _either, (0,))
        dims = lax.GatherDimensionNumbers((index.ndim,), (), (0,))
        # An unsigned index is clamped on one side only.
        index = index.astype(jnp.uint32)
        index = index if width <= 2 else once(index)
        return lax.gather(buffer, index[..., None], dims, (width,), mode=IN_BOUNDS)

    @read.def_vmap
    def _(size: int, batched: list[bool], buffer: Array, index: Array) -> tuple[Array, bool]:
        index = _batch(size, batched[1], index)
        return read(*(_flatten(buffer, index) if batched[0] else (buffer, index))), True

    return read


def gather(buffer: Array, index: Array, width: int, then: Then = None) -> Array:
    """Read `buffer[index : index + width]` as one load, and apply `then` in the same loop."""
    # Left in the loop that reads single words, the index would be computed lane by lane.
    found = _gather(width)(buffer, once(index) if width == 1 else index)
    # A read that moved past a later write would need a copy of the whole buffer.
    return _cpu_barrier(found if then is None else then(found))


def pick(buffer: Array, index: Array) -> Array:
    """Read `buffer[index]`. Numbers that are `gather`ed as a row should be used `together`.

    LLVM leaves the last lanes of a loop scalar unless it reads such a row's last column.
    """
    return gather(buffer, index, 1)[..., 0]


def by_bits(options: list[Array], index: Array) -> Array:
    """`options[index % len(options)]` without a read, among a power of two of them."""
    for bit in range((len(options) - 1).bit_length()):
        pairs = zip(options[::2], options[1::2], strict=True)
        options = [jnp.where(index & 1 << bit != 0, odd, even) for even, odd in pairs]
    return options[0]


def join(*parts: Array) -> Array:
    """Stack on a last axis. XLA emits a concatenation as one store at a time; this it shuffles."""
    place, joined = jnp.arange(len(parts), dtype=jnp.int32), once(parts[0])[..., None]
    for i, part in enumerate(parts[1:], 1):
        joined = jnp.where(place == i, once(part)[..., None], joined)
    return joined


@functools.cache
def _scatter(add: bool, shared: bool, serial: bool) -> Callable[[Array, Array, Array], Array]:
    @custom_vmap
    def write(buffer: Array, index: Array, values: Array) -> Array:
        index = index.astype(jnp.uint32).reshape(-1, 1)
        index, values = _cpu_barrier((index, values.reshape(-1, values.shape[-1])))
        if not serial:
            dims = lax.ScatterDimensionNumbers((1,), (), (0,))
            scatter = lax.scatter_add if add else lax.scatter
            return scatter(buffer, index, values, dims, unique_indices=True, mode=IN_BOUNDS)

        def write_some(turn: Array, buffer: Array) -> Array:
            turns = (x.reshape(-1, unrolled, x.shape[1]) for x in (index, values))
            turn = turn.astype(jnp.uint32)
            some = (lax.dynamic_index_in_dim(x, turn, keepdims=False) for x in turns)
            for at, new in zip(*some, strict=True):
                if add:
                    new += lax.dynamic_slice(buffer, at, new.shape)
                buffer = lax.dynamic_update_slice(buffer, new, at)
            return buffer

        unrolled = math.gcd(len(index), 8)
        return lax.fori_loop(0, len(index) // unrolled, write_some, buffer)

    @write.def_vmap
    def _(size: int, batched: list[bool], buffer: Array, *rest: Array) -> tuple[Array, bool]:
        index, values = (_batch(size, *pair) for pair in zip(batched[1:], rest, strict=True))
        if shared:
            return write(buffer, index, values), False
        buffer = _batch(size, batched[0], buffer)
        flat, index = _flatten(buffer, index)
        if index.size == 1 and _for_cpu():
            # A lone write would be fused with the reshaping, and so copy the whole buffer.
            again = jnp.zeros_like(values) if add else values
            index, values = jnp.concat([index, index]), jnp.concat([values, again])
        return write(flat, index, values).reshape(buffer.shape), True

    return write


def scatter(
    buffer: Array,
    index: Array,
    values: Array,
    *,
    add: bool = False,
    shared: bool = False,
    serial: bool = False,
) -> Array:
    """Write, or add, `values` at `buffer[index:]`.

    With `shared`, runs under `vmap` own disjoint parts of one unbatched buffer. With `serial`
    the writes are a loop; see `OLD_XLA`.
    """
    return _scatter(add, shared, serial)(buffer, index, jnp.atleast_1d(values))


@custom_vmap
def any_run(flag: Array) -> Array:
    """Whether the flag is set for any run under `vmap`.

    A loop condition that differs between runs makes JAX copy every table at each turn.
    """
    return jnp.any(flag)


@any_run.def_vmap
def _(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_run(flag), False


@functools.cache
def _all_of(most: float) -> Callable[[Array], Array]:
    @custom_vmap
    def every(flag: Array) -> Array:
        return jnp.all(flag) if flag.size <= most else jnp.asarray(False)

    every.def_vmap(lambda size, batched, flag: (every(flag), False))
    return every


def unless_all(flag: Array, value: Array, compute: Callable[[], Array], most: float) -> Array:
    """`compute()`, which gives `value` where the flag is set, and is skipped if it is in all runs.

    That is not tested among more than `most` runs, nor on an accelerator, which would wait for it.
    """
    return lax.cond(_all_of(most)(flag), lambda: value, compute) if _for_cpu() else compute()


def _arena(zero: Array) -> Array:
    """Pass on a `zero_after`, past a branch that is never taken but reserves a large buffer.

    XLA lays a kernel's earlier temporaries over that buffer, and so reaches them all from one
    register. Otherwise each has a pointer of its own, and loading those costs up to a fifth.
    """

    def fill(index: Array) -> Array:
        return pick(lax.optimization_barrier(jnp.arange(ARENA, dtype=jnp.int32) * index), index)

    return lax.cond(zero > 0, fill, lambda index: index, zero)


def one_kernel(loop: Callable[..., T], *args: Any) -> T:
    """Have the CPU compiler emit `loop(*args)` as one function, with no dispatch inside it.

    The last argument and the last result must be arrays of integers.
    """
    traced, result = jax.make_jaxpr(loop, return_shape=True)(*args)

    def call(constants: list[Array], leaves: list[Array]) -> list[Array]:
        if OLD_XLA:  # which aborts the process if an input turns out unused
            leaves = [*leaves[:-1], leaves[-1] + zero_after(*constants, *leaves)]
        *results, last = jax.core.eval_jaxpr(traced.jaxpr, constants, *leaves)
        return [*results, last if OLD_XLA else after(last, _arena(zero_after(*results, last)))]

    first, *rest = jax.jit(call)(traced.consts, jax.tree.leaves(args))
    marked = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(result), [marked, *rest])
