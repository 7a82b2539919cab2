"""The two drivers. They share `run.tick`, so one key gives one trajectory in both."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core.access import (
    after,
    any_run,
    fence,
    from_pair,
    from_words,
    join,
    scatter,
    to_pair,
    to_words,
)
from jaxtd.core.block import Quota, block
from jaxtd.core.records import Book, Tally, recorded_block
from jaxtd.core.reuse import reused
from jaxtd.core.run import Agent, Event, Run, init, owes_updates
from jaxtd.core.task import Task

LOGGED = 4  # words a step, which one store writes
AFRESH = "Begin another from its values, with init(task, agent, key, Q=...)."


class Episodes(NamedTuple):
    """One entry an episode."""

    returns: Array  # undiscounted
    lengths: Array


class Steps(NamedTuple):
    """One entry a step."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    next_action: Array
    ended: Array  # the outcome ended the episode
    over: Array  # the episode ended or was cut


def _begin(task: Task, agent: Agent, start: Array | Run) -> Run:
    if not isinstance(start, Run):
        return init(task, agent, start)
    shape = start.layout.states, start.layout["Q"].width
    if shape != task.available.shape:
        raise ValueError(
            f"The run has {shape} states and actions, and the task {task.available.shape}."
        )
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(agent.method))
    if not traced and agent.method.window(task.longest) > start.layout.window:
        raise ValueError(f"The run has no room for this method's memory at this horizon. {AFRESH}")
    return start


def _check_memory(agent: Agent, run: Run) -> None:
    value = jax.ShapeDtypeStruct((), run.layout["Q"].dtype)
    empty = jax.eval_shape(lambda x: agent.method.remember(run.layout.window, x), value)
    wanted: Any = jax.tree.structure(empty)
    # A 1-step method can do without the one value that it remembers.
    spared = run.memory is None and wanted.num_leaves == 1
    if wanted != jax.tree.structure(run.memory) and not spared:
        raise ValueError(f"The run was begun with another kind of method. {AFRESH}")


def _spend(
    agent: Agent, quota: Callable[[Run], Quota], advance: Callable[..., Any], *carry: Any
) -> Any:
    """Repeat `advance(quota, run, ...)` until no run under `vmap` has any quota left."""
    return lax.while_loop(
        lambda x: any_run(quota(x[0]).allows(owes_updates(agent, x[0]))),
        lambda x: advance(quota(x[0]), *x),
        carry,
    )


def run_episodes(task: Task, agent: Agent, start: Array | Run, n: int) -> tuple[Run, Episodes]:
    """Learn for `n` episodes, from a `jax.random` key or an earlier `Run`."""
    return reused(_episodes, task, agent, _begin(task, agent, start), n=operator.index(n))


def _episodes(task: Task, agent: Agent, run: Run, n: int) -> tuple[Run, Episodes]:
    _check_memory(agent, run)
    first, word = run.position.episodes, run.words.dtype
    book = Book(by_steps=False, every=1, origin=0, spare=n)
    nothing, zero = jnp.zeros((), task.dtype), jnp.zeros((), word)

    def quota(run: Run) -> Quota:
        return Quota(episodes=n - (run.position.episodes - first))

    def advance(quota: Quota, run: Run, tally: Tally, records: Array) -> Any:
        return recorded_block(task, agent, run, quota, book, tally, records)[:3]

    tally = Tally(nothing, nothing, steps=zero, left=zero + 1, number=zero)
    run, _, records = _spend(agent, quota, advance, run, tally, jnp.zeros(2 * (n + 1), word))
    return run, Episodes(from_words(records[: 2 * n : 2], task.dtype), records[1 : 2 * n : 2])


def run_steps(task: Task, agent: Agent, start: Array | Run, steps: int) -> tuple[Run, Steps]:
    """Learn for `steps` steps, across episode ends, from a key or an earlier `Run`."""
    return reused(_steps, task, agent, _begin(task, agent, start), steps=operator.index(steps))


def _steps(task: Task, agent: Agent, run: Run, steps: int) -> tuple[Run, Steps]:
    _check_memory(agent, run)
    first, word, actions = run.position.steps, run.words.dtype, task.available.shape[1]

    def quota(run: Run) -> Quota:
        return Quota(steps=steps - (run.position.steps - first))

    def note(run: Run, log: Array, event: Event) -> tuple[Array, None]:
        step = event.step
        pair = to_pair(step.state, step.action, actions)
        next_pair = to_pair(step.next_state, step.next_action, actions)
        flags = jnp.where(step.ended, 1, 0) | jnp.where(step.over, 2, 0)
        entry = join(*(to_words(x, word) for x in (pair, next_pair, step.reward, flags)))
        # Row 0 takes the ticks that are not steps.
        row = jnp.where(event.taken, run.position.steps - first + 1, 0)
        at = after((row * LOGGED).astype(jnp.int32), run.words)
        return scatter(log, *fence((at, entry))), None

    def advance(quota: Quota, run: Run, log: Array) -> Any:
        return block(task, agent, run, quota, log, note)[:2]

    run, log = _spend(agent, quota, advance, run, jnp.zeros((steps + 1) * LOGGED, word))
    pair, next_pair, reward, flags = (log[LOGGED + i :: LOGGED] for i in range(LOGGED))
    before, ahead = from_pair(pair, actions), from_pair(next_pair, actions)
    reward = from_words(reward, task.dtype)
    return run, Steps(*before, reward, *ahead, flags & 1 != 0, flags & 2 != 0)
