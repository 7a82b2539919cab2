"""A tile of runs on a device, and the compiled programs that lay it out and read it back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core import bits, reading
from jaxtd.core import run as one
from jaxtd.core.access import from_words, once, to_words
from jaxtd.core.layout import Layout
from jaxtd.core.pytree import Node, static
from jaxtd.core.records import Tally
from jaxtd.core.run import Agent, Position, Run
from jaxtd.core.task import Task
from jaxtd.runs.matrix import Form, pack

# XLA_FLAGS may allow fast math, which assumes no infinities and undoes compensated sums.
EXACT: dict[str, Any] = {"xla_cpu_enable_fast_math": False}
# Every core has a tile, so a loop that XLA shared out would only wait behind other tiles' work.
ONE_THREAD = EXACT | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class Shape(NamedTuple):
    """How a tile is laid out on its device."""

    lanes: int  # runs that learn side by side
    capacity: int  # runs
    slots: int  # records per run between read-outs
    burst: int = 1  # blocks between checks for finished lanes


class Given(NamedTuple):
    """What stays fixed in a run."""

    agent: Agent
    discount: Any
    horizon: Any
    endless: Any


class Moving(NamedTuple):
    """What a run carries, apart from its table."""

    position: Position
    tally: Tally
    owes: Any  # its last episode is over, but updates are pending
    memory: Any = None


class Tile(Node):
    """The runs' tables lie end to end in one buffer."""

    words: Array
    records: Array  # (capacity * (slots + 1) * 2,) each record's reward sum and steps
    given: Array  # a matrix of `Given`
    moving: Array  # a matrix of `Moving`
    forms: tuple[Form, Form] = static()
    layout: Layout = static()
    shape: Shape = static()


def _remembered(run: Run) -> Array:
    """A run's table and memory as one vector."""
    leaves = jax.tree.leaves((run.words, run.memory))
    return jnp.concatenate([to_words(leaf, run.words.dtype).ravel() for leaf in leaves])


def _restore(run: Run, saved: Array, size: Array) -> Run:
    leaves, tree = jax.tree.flatten((run.words, run.memory))
    needed = sum(leaf.size for leaf in leaves)
    saved, use = jnp.pad(saved, (0, max(needed - len(saved), 0))), size == needed
    for i, leaf in enumerate(leaves):
        part, saved = saved[: leaf.size], saved[leaf.size :]
        leaves[i] = jnp.where(use, from_words(part, leaf.dtype).reshape(leaf.shape), leaf)
    words, memory = jax.tree.unflatten(tree, leaves)
    return run.replace(words=words, memory=memory)


@jax.jit(static_argnames=("form", "window", "shape"), compiler_options=ONE_THREAD)
def start(
    task: Task,
    matrix: Array,
    initial: Any,
    earlier: tuple[Array, Array] | None,
    saved: tuple[Array, Array] | None,
    form: Form,
    window: int,
    shape: Shape,
) -> Tile:
    """Lay out runs from a matrix of `Given`, `Position` and `Tally`.

    `initial` values broadcast over the runs, and a pair gives random ones. Runs that have begun
    take their `earlier` values and counts, and any `saved` memory.
    """

    def begin(agent: Agent, position: Position, values: Any, earlier: Any, saved: Any) -> Any:
        position = position._replace(key=bits.stream(*position.key))
        if isinstance(values, tuple):
            values = one.random_values(task, position.key, *values)
        counts = 0
        if earlier is not None:
            values, counts = jnp.where(position.clock > 0, earlier[0], values), earlier[1]
        run = one.assemble(task, agent.method, window, position, values, counts)
        run = run if saved is None else _restore(run, *saved)
        return run, one.owes_updates(agent, run)

    given, position, tally = form.unpack(matrix)
    spread = jax.tree.map(lambda x: jnp.broadcast_to(x, (shape.capacity, *x.shape[1:])), initial)
    each = given.agent, position, spread, earlier, saved
    runs, owes = jax.vmap(begin)(*each)
    words = runs.words
    if earlier is None and not isinstance(initial, tuple):
        # Most runs start from the same table, and to copy it is the fastest.
        alike = [(x == x[0]).all() for x in jax.tree.leaves((initial, given.agent.method))]
        words = lax.cond(
            jnp.array(alike).all(),
            lambda: jnp.broadcast_to(
                once(begin(*jax.tree.map(lambda x: x[0], each))[0].words), words.shape
            ),
            lambda: jax.vmap(begin)(*each)[0].words,
        )
    records = jnp.zeros(shape.capacity * (shape.slots + 1) * 2, matrix.dtype)
    moving = Moving(runs.position, tally, owes, runs.memory)
    matrices = pack(given, matrix.dtype), pack(moving, matrix.dtype)
    forms = Form.of(given), Form.of(moving)
    return Tile(words.reshape(-1), records, *matrices, forms, runs.layout, shape)


@jax.jit(static_argnames="names", compiler_options=ONE_THREAD)
def read(task: Task, tile: Tile, *, names: tuple[str, ...]) -> dict[str, Array]:
    """Any of the runs' Q, Q_N, diverged, and memory: all that they remember."""

    def read_one(given: Given, moving: Moving, words: Array) -> dict[str, Array]:
        run = Run(words, 0, moving.position, moving.memory, tile.layout)
        values = once(jnp.where(task.terminal[:, None], 0, reading.values(given.agent, run)))
        diverged = (task.available.ravel() & ~jnp.isfinite(values.ravel())).any()
        found = {
            "Q": values,
            "Q_N": reading.counts(run),
            "diverged": diverged,
            "memory": _remembered(run),
        }
        return {name: found[name] for name in names}

    given, moving = tile.forms[0].unpack(tile.given), tile.forms[1].unpack(tile.moving)
    return jax.vmap(read_one)(given, moving, tile.words.reshape(tile.shape.capacity, -1))
