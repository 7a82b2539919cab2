"""The two drivers. They share `run.tick`, so one key gives one trajectory in both."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtd import checks
from jaxtd.core import bits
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
from jaxtd.core.fit import check_continuation, check_memory, check_setup, fitted
from jaxtd.core.method import Method
from jaxtd.core.records import Book, Tally, recorded_block
from jaxtd.core.reuse import reused
from jaxtd.core.run import Agent, Event, Run, assemble, beginning, owes_updates, random_values
from jaxtd.core.task import Task

LOGGED = 4  # words a step, which one store writes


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


def init(task: Task, agent: Agent, key: Array, Q: Any = 0) -> Run:
    """Start a run from a number, a (states, actions) array, or a `(low, high)` range."""
    check_setup(task, agent)
    Q = Q if isinstance(Q, tuple) else jnp.asarray(Q, task.dtype)
    return reused(_begin, task, agent.method, key, Q, window=agent.method.window(task.longest))


def _begin(task: Task, method: Method, key: Array, Q: Any, window: int) -> Run:
    stream = bits.stream_of(key)
    values = random_values(task, stream, *Q) if isinstance(Q, tuple) else Q
    position = beginning(stream, jax.dtypes.canonicalize_dtype(int))
    return assemble(task, method, window, position, values, 0)


def _drive(
    loop: Callable[..., Any], task: Task, agent: Agent, start: Array | Run, **length: int
) -> Any:
    if isinstance(start, Run):
        check_continuation(task, agent, start)
    else:
        start = init(task, agent, start)
    length = {name: checks.count(name, operator.index(x), low=0) for name, x in length.items()}
    run, records = reused(loop, task, agent, start, **length)
    return fitted(task, run), records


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
    return _drive(_episodes, task, agent, start, n=n)


def _episodes(task: Task, agent: Agent, run: Run, n: int) -> tuple[Run, Episodes]:
    check_memory(agent, run)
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
    return _drive(_steps, task, agent, start, steps=steps)


def _steps(task: Task, agent: Agent, run: Run, steps: int) -> tuple[Run, Steps]:
    check_memory(agent, run)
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
