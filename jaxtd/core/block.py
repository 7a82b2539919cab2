"""A block of ticks: it keeps a run's counters, and stops the run when its quota is spent."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core.access import by_device, fence
from jaxtd.core.method import BLOCK
from jaxtd.core.retracing import retraced
from jaxtd.core.run import Agent, Event, Run, owes_updates, table_of, tick
from jaxtd.core.task import Task

Log = TypeVar("Log")
UNLIMITED = BLOCK + 1
# Within a block the counters share one word, a byte each, which saves loads and stores.
SHIFTS = {"steps": 0, "episodes": 8, "clock": 16, "cuts": 24}
SPENT = 0x80  # a byte starts so far below this bit that it gets there with its quota
UNROLLED = 4  # ticks on an accelerator, where a loop of single ticks would copy their state


class Quota(NamedTuple):
    """How much further a run may go. After its last step it still makes pending updates."""

    steps: Any = UNLIMITED
    episodes: Any = UNLIMITED

    def allows(self, owes: Any) -> Any:
        """Whether a run that `owes` updates, or does not, has a tick to take."""
        return (self.episodes > 0) & ((self.steps > 0) | owes)


def _count(counters: Array, event: Event) -> Array:
    flags = event.taken, event.finished, event.live, event.cut
    for shift, flag in zip(SHIFTS.values(), flags, strict=True):
        counters = jnp.where(flag, counters + (1 << shift), counters)
    return counters


def _with(run: Run, counters: dict[str, Any]) -> Run:
    return run.replace(position=run.position._replace(**counters))


def block(
    task: Task,
    agent: Agent,
    run: Run,
    quota: Quota,
    log: Log,
    note: Callable[[Run, Log, Event], tuple[Log, Any]],
) -> tuple[Run, Log, Any]:
    """Scan `BLOCK` ticks. `note` updates the log and gives an entry, before a tick is counted."""
    steps, episodes = (SPENT - jnp.clip(x, 0, UNLIMITED).astype(jnp.int32) for x in quota)
    opening = steps << SHIFTS["steps"] | episodes << SHIFTS["episodes"]
    before, absent = run.position._asdict(), dict.fromkeys(SHIFTS)
    word, agent = run.position.clock.dtype, agent.for_block()

    def unpack(counters: Array) -> dict[str, Array]:
        gained = (counters - opening).astype(word)
        return {name: before[name] + (gained >> shift & 0xFF) for name, shift in SHIFTS.items()}

    def body(carry: tuple[Run, Array, Array, Log], _: None) -> tuple[Any, Any]:
        run, counters, turn, log = carry
        # A run that has stopped stays so, and until then its clock is the block's. To count turns
        # would cost an accelerator a launch.
        run = _with(run, unpack(counters) | by_device({"clock": before["clock"] + turn}, {}))
        left = Quota(*(~counters & SPENT << SHIFTS[name] for name in Quota._fields))
        advance = partial(tick, task, agent, run, left.allows(owes_updates(agent, run)))
        run, event = retraced(advance, agent.method.built_in)
        log, entry = note(run, log, event)
        run, counters = _with(run, absent), _count(counters, event)
        run, counters, log, entry = fence((run, counters, log, entry))
        return (run, counters, turn + 1, log), entry

    memory = agent.method.begin(table_of(agent, run), run.memory, run.position.state)
    first = _with(run.replace(memory=memory), absent), opening, jnp.zeros((), word), log
    (run, counters, _, log), entries = lax.scan(
        body, first, length=BLOCK, unroll=by_device(1, UNROLLED)
    )
    table = table_of(agent, run)
    memory = agent.method.end(table, run.memory, run.position.state)
    return _with(run.replace(words=table.words, memory=memory), unpack(counters)), log, entries
