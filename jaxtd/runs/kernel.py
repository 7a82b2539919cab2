"""The compiled loop behind `sweep`.

A few lanes work through a tile's runs side by side, and a lane whose run is done takes the next,
so that short runs do not wait for long ones.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core.access import OLD_XLA, once, one_kernel, scatter, together
from jaxtd.core.block import UNLIMITED, Quota
from jaxtd.core.records import Book, recorded_block
from jaxtd.core.run import Event, Position, Run, owes_updates
from jaxtd.core.task import Task
from jaxtd.runs.matrix import Form, pack, pack_rows
from jaxtd.runs.tile import EXACT, Given, Moving, Tile

PATIENCE = 4  # blocks that lanes idle for, between them, before they are refilled
CPU_OPTIONS = EXACT | {"xla_cpu_prefer_vector_width": 512}
if OLD_XLA:  # which hands a user's long sum to a library, and then cannot make one kernel
    CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""


class Round(NamedTuple):
    """One call's work, passed as one vector."""

    runs: Any  # in the tile; the rest is padding
    until: Any  # episodes or steps to reach
    by_steps: Any
    every: Any  # episodes or steps to a record
    first: Any  # the record that goes in each run's first slot
    fuel: Any  # blocks after which to return anyway

    def quota(self, position: Position) -> Quota:
        """What is left of the work, on the host or the device."""
        where, by_steps = position.steps.__array_namespace__().where, self.by_steps != 0
        return Quota(
            where(by_steps, self.until - position.steps, UNLIMITED),
            where(by_steps, UNLIMITED, self.until - position.episodes),
        )


class Lanes(NamedTuple):
    """The tile's buffers, and the runs that are being worked on."""

    words: Array
    records: Array
    moving: Moving


def wanted(work: Round, moving: Moving) -> Any:
    """Which runs have work left."""
    return work.quota(moving.position).allows(moving.owes)


class _Loop:
    """Builds the program. `numbers` are the places in the tile of the runs in the lanes."""

    def __init__(self, task: Task, tile: Tile, work: Round, fused: bool, events: bool) -> None:
        self.events = events
        self.task, self.tile, self.work, self.shape = task, tile, work, tile.shape
        self.layout = dataclasses.replace(tile.layout, shared=True, serial=fused and OLD_XLA)

    def load(self, numbers: Array, moving: Array) -> tuple[Given, Moving]:
        """These runs' fields. One loop splits them, since a loop for each is slow to compile."""
        matrices = self.tile.given, moving
        columns = [once(x.at[:, numbers].get(mode="promise_in_bounds")) for x in matrices]
        leaves, tree = jax.tree.flatten(tuple(map(Form.unpack, self.tile.forms, columns)))
        scalars = iter(together(*(x for x in leaves if x.ndim == 1)))
        return jax.tree.unflatten(tree, [next(scalars) if x.ndim == 1 else x for x in leaves])

    def block(self, numbers: Array, given: Given, lanes: Lanes) -> tuple[Lanes, Event]:
        """Advance every lane by one block of ticks."""
        work, shape = self.work, self.shape

        @functools.partial(jax.vmap, out_axes=(None, None, 0, 1))
        def each(number: Array, given: Given, before: Moving) -> Any:
            base, slot = number * (len(lanes.words) // shape.capacity), number * (shape.slots + 1)
            places = slot - work.first, slot + shape.slots
            run, tally, records, events = recorded_block(
                self.task.replace(
                    discount=given.discount, horizon=given.horizon, endless=given.endless
                ),
                given.agent,
                Run(lanes.words, base, before.position, before.memory, self.layout),
                work.quota(before.position),
                Book(work.by_steps != 0, work.every, *places, self.events),
                before.tally,
                lanes.records,
            )
            moving = Moving(run.position, tally, owes_updates(given.agent, run), run.memory)
            return run.words, records, moving, events

        *parts, events = each(numbers, given, lanes.moving)
        return Lanes(*parts), events

    def shift(self, numbers: Array, given: Given, lanes: Lanes, fuel: Array, patience: Any) -> Any:
        """Run the lanes until all are done, or they have idled for `patience` blocks."""

        def idle(lanes: Lanes) -> Array:
            return (~wanted(self.work, lanes.moving)).sum(dtype=jnp.int32)

        def proceed(carry: Any) -> Array:
            _, idling, idled, fuel = carry
            return (idling < self.shape.lanes) & (idled < patience) & (fuel > 0)

        def burst(carry: Any) -> Any:
            lanes, _, idled, fuel = carry
            lanes = lax.fori_loop(
                0, self.shape.burst, lambda _, x: self.block(numbers, given, x)[0], lanes
            )
            idling = idle(lanes)
            return lanes, idling, idled + idling, fuel - self.shape.burst

        idling = idle(lanes)
        lanes, *_, fuel = lax.while_loop(proceed, burst, (lanes, idling, idling, fuel))
        return lanes, fuel

    def all_at_once(self) -> tuple[Tile, Any]:
        """Give every run a lane. With `events`, stop after a block and return them."""
        tile, numbers = self.tile, jnp.arange(self.shape.capacity, dtype=jnp.int32)
        given, seen = tile.forms[0].unpack(tile.given), None
        lanes = Lanes(tile.words, tile.records, tile.forms[1].unpack(tile.moving))
        if self.events:
            lanes, seen = self.block(numbers, given, lanes)
        else:
            lanes, _ = self.shift(numbers, given, lanes, self.work.fuel, 2**31 - 1)
        moving = pack(lanes.moving, tile.words.dtype)
        return tile.replace(words=lanes.words, records=lanes.records, moving=moving), seen

    def in_turns(self) -> tuple[Tile, None]:
        """Refill the lanes from the tile until its runs are done."""
        tile, work, order = self.tile, self.work, jnp.arange(self.shape.lanes, dtype=jnp.int32)
        runs = work.runs.astype(jnp.int32)

        def turn(carry: Any) -> Any:
            words, records, rows, numbers, taken, _, fuel = carry
            given, moving = self.load(numbers, rows.reshape(-1, len(tile.moving)).T)
            patience = jnp.where(taken < runs, PATIENCE, 2**31 - 1)
            (words, records, moving), fuel = self.shift(
                numbers, given, Lanes(words, records, moving), fuel, patience
            )
            at, new = numbers * len(tile.moving), pack_rows(moving, words.dtype)
            rows = scatter(rows, at, new, serial=self.layout.serial)
            free = ~wanted(work, moving)
            place = taken + (free[None, :] & (order[None, :] < order[:, None])).sum(
                1, dtype=jnp.int32
            )
            refilled = free & (place < runs)
            taken += refilled.sum(dtype=jnp.int32)
            return (
                words,
                records,
                rows,
                jnp.where(refilled, place, numbers),
                taken,
                refilled.any(),
                fuel,
            )

        first = (
            tile.words,
            tile.records,
            tile.moving.T.ravel(),
            order,
            jnp.int32(len(order)),
            True,
            work.fuel,
        )
        words, records, rows, *_ = lax.while_loop(lambda x: x[-2] & (x[-1] > 0), turn, first)
        moving = rows.reshape(-1, len(tile.moving)).T
        return tile.replace(words=words, records=records, moving=moving), None


def _advance(task: Task, tile: Tile, work: Array, *, fused: bool, events: bool) -> tuple[Tile, Any]:
    def learn(task: Task, tile: Tile, work: Array) -> tuple[Tile, Any]:
        loop = _Loop(task, tile, Round(*work), fused, events)
        whole = events or tile.shape.lanes == tile.shape.capacity
        return loop.all_at_once() if whole else loop.in_turns()

    return one_kernel(learn, task, tile, work) if fused else learn(task, tile, work)


@functools.cache
def advance(platform: str) -> Any:
    """`(task, tile, round) -> (tile, events)`, compiled for one kind of device."""
    return jax.jit(
        _advance,
        static_argnames=("fused", "events"),
        donate_argnames="tile",
        compiler_options=CPU_OPTIONS if platform == "cpu" else None,
    )
