"""The two drivers. They share `run.tick`, so one key gives one trajectory in both."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core.access import after, any_run, from_words, scatter, to_words
from jaxtd.core.block import Quota, block
from jaxtd.core.run import Agent, Event, Run, init, owes_updates
from jaxtd.core.task import Task


class Total(NamedTuple):
    """A sum of rewards, compensated so that long sums do not stall."""

    sum: Array
    error: Array

    def add(self, event: Event) -> "Total":
        term = event.step.reward - self.error
        sum_ = self.sum + term
        added = Total(sum_, (sum_ - self.sum) - term)
        return Total(*(jnp.where(event.taken, *pair) for pair in zip(added, self, strict=True)))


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
    return start if isinstance(start, Run) else init(task, agent, start)


def _spend(
    task: Task, agent: Agent, run: Run, quota: Callable[[Run], Quota], log: Any, note: Any
) -> Any:
    def advance(carry: tuple[Run, Any]) -> tuple[Run, Any]:
        run, log = carry
        return block(task, agent, run, quota(run), log, lambda *seen: (note(*seen), None))[:2]

    return lax.while_loop(
        lambda carry: any_run(quota(carry[0]).allows(owes_updates(agent, carry[0]))),
        advance,
        (run, log),
    )


def run_episodes(task: Task, agent: Agent, start: Array | Run, n: int) -> tuple[Run, Episodes]:
    """Learn for `n` episodes, from a `jax.random` key or an earlier `Run`.

    Under `vmap`, each episode lasts as long as the longest among the runs.
    """

    def episode(run: Run, _: None) -> tuple[Run, Episodes]:
        before, zero = run.position, jnp.zeros((), task.dtype)
        run, total = _spend(
            task,
            agent,
            run,
            quota=lambda run: Quota(episodes=1 - (run.position.episodes - before.episodes)),
            log=Total(zero, zero),
            note=lambda run, total, event: total.add(event),
        )
        return run, Episodes(total.sum, run.position.steps - before.steps)

    return lax.scan(episode, _begin(task, agent, start), length=n)


def run_steps(task: Task, agent: Agent, start: Array | Run, steps: int) -> tuple[Run, Steps]:
    """Learn for `steps` steps, across episode ends, from a key or an earlier `Run`."""
    run = _begin(task, agent, start)
    first, word, width = run.position.steps, run.words.dtype, len(Steps._fields)

    def quota(run: Run) -> Quota:
        return Quota(steps=steps - (run.position.steps - first))

    def note(run: Run, log: Array, event: Event) -> Array:
        entry = jnp.stack([to_words(getattr(event.step, name), word) for name in Steps._fields])
        # Row 0 takes the ticks that are not steps.
        row = jnp.where(event.taken, run.position.steps - first + 1, 0)
        return scatter(log, after((row * width).astype(jnp.int32), run.words), entry)

    run, log = _spend(task, agent, run, quota, jnp.zeros((steps + 1) * width, word), note)
    dtypes = jnp.int32, jnp.int32, task.dtype, jnp.int32, jnp.int32, bool, bool
    return run, Steps(*map(from_words, log.reshape(-1, width)[1:].T, dtypes))
