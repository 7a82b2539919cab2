"""One run: its carried state, and the pure tick that every driver shares.

A tick takes a step in the model, or starts an episode, or applies an update left over from the
last one. Giving those their own ticks keeps the common case to one row read and one choice.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from chex import Numeric
from jax import Array

from jaxtd.core import bits
from jaxtd.core.access import from_words, once, rounded
from jaxtd.core.behaviour import EpsilonGreedy, Softmax
from jaxtd.core.bits import Purpose
from jaxtd.core.draws import Draw
from jaxtd.core.layout import Layout, lay_out
from jaxtd.core.method import Method, Step, Tick
from jaxtd.core.pytree import Node, static
from jaxtd.core.rows import maximum
from jaxtd.core.schedules import as_schedule
from jaxtd.core.table import Table, Update
from jaxtd.core.task import Task

PENDING, START, STEP = 1, 2, 3  # the kinds of tick
FEW = 4  # runs; among more, one is nearly always at a state whose step size has yet to level off


class Agent(Node):
    """A method with its step size and exploration, each a number or a function of `t`.

    Give `epsilon` for epsilon-greedy behaviour, or `temperature` for softmax.
    """

    method: Method
    alpha: Any
    epsilon: Any = None
    temperature: Any = None

    @property
    def masked(self) -> bool:
        """Whether it may meet unavailable actions, which costs a user's `read` a tenth more."""
        return True

    @property
    def behaviour(self) -> EpsilonGreedy | Softmax:
        if (self.epsilon is None) == (self.temperature is None):
            raise ValueError("An Agent takes exactly one of epsilon and temperature.")
        if self.temperature is None:
            return EpsilonGreedy(as_schedule(self.epsilon))
        return Softmax(as_schedule(self.temperature))

    def for_block(self) -> "Agent":
        """The same agent, with its schedules readied for a block of ticks."""
        runs = {"alpha": FEW, "epsilon": math.inf, "temperature": math.inf}
        given = {name: x for name in runs if (x := getattr(self, name)) is not None}
        return self.replace(**{k: as_schedule(x).for_block(runs[k]) for k, x in given.items()})


class Position(NamedTuple):
    """Where a run is, whatever its method."""

    key: tuple[Array, Array]
    clock: Array  # ticks so far; numbers the random words
    steps: Array
    episodes: Array  # finished, with all their updates made
    cuts: Array
    state: Array
    action: Array
    length: Array  # of the current episode; -1 once it is over


class Run(Node):
    """The carried state of one run. Opaque: read it with `values` and `counts`."""

    words: Array
    base: Numeric  # where this run's table starts in `words`
    position: Position
    memory: Any
    layout: Layout = static()

    def column(self, name: str) -> Array:
        """A whole column, as it is stored."""
        place, rows = self.layout[name], self.words.reshape(-1, self.layout.width)
        words = rows[: self.layout.states, place.offset : place.offset + place.width]
        return from_words(words, place.dtype)


class Event(NamedTuple):
    """What a tick did."""

    live: Array
    taken: Array  # a step was taken
    finished: Array  # an episode was completed
    cut: Array
    step: Step
    update: Update


def beginning(key: tuple[Array, Array], word: Any) -> Position:
    """The position before the first episode, counting in integers of type `word`."""
    zero = jnp.zeros((), word)
    return Position(key, zero, zero, zero, zero, jnp.int32(0), jnp.int32(0), jnp.int32(-1))


def random_values(task: Task, key: tuple[Array, Array], low: Numeric, high: Numeric) -> Array:
    """Uniform initial values from the run's own stream."""
    pairs = jnp.arange(task.available.size, dtype=jnp.int32).reshape(task.available.shape)
    fraction = bits.uniform(bits.word(key, pairs, Purpose.INITIAL_VALUE))
    return low + rounded((high - low) * fraction.astype(task.dtype))


def assemble(
    task: Task, method: Method, window: int, position: Position, values: Numeric, counts: Numeric
) -> Run:
    """A run with an empty memory, from its values and counts."""
    shape, word = task.available.shape, position.clock.dtype
    values = jnp.where(task.available, jnp.asarray(values, task.dtype), -jnp.inf)
    values = jnp.where(task.terminal[:, None], 0, values)
    counts = jnp.broadcast_to(jnp.asarray(counts, word), shape)
    notes = method.notes(window, len(values))
    words, layout = lay_out(counts, values, method.columns(values), notes)
    memory = method.remember(window, values[position.state, position.action])
    return Run(words, 0, position, memory, dataclasses.replace(layout, window=window))


def table_of(agent: Agent, run: Run) -> Table:
    """The accessor for a run's columns."""
    table = Table(run.words, run.base, run.layout, as_schedule(agent.alpha))
    table.masked = agent.masked
    return table


def tick(task: Task, agent: Agent, run: Run, live: Array) -> tuple[Run, Event]:
    """Advance a run by one tick, unless it is not `live`. The `block` around it counts."""
    method, now = agent.method, run.position
    between = now.length < 0
    # XLA stores a flag as a byte and converts it for each use, unless it is a test of one number.
    doing = jnp.where(between, jnp.where(owes_updates(agent, run), PENDING, START), STEP)
    doing = once(jnp.where(live, doing, 0).astype(jnp.int32))
    live, moved, taken = doing >= PENDING, doing >= START, doing >= STEP
    word = functools.partial(bits.word, now.key, now.clock)
    choice_word, outcome_word = once(word(Purpose.ACTION)), once(word(Purpose.OUTCOME))

    # The fine bits matter once in 2**32 draws, so a scramble of the other word will do.
    draw = Draw(outcome_word, choice_word * jnp.uint32(0x85EBCA6B), word(Purpose.NOISE))
    actions = task.available.shape[1]
    outcome = task.outcomes.sample(now.state, now.action, actions, between, draw)
    next_state = once(jnp.where(moved, outcome.state, now.state))
    ended = moved & outcome.ends
    restart = jnp.where(task.endless, 0, -1).astype(jnp.int32)
    length = jnp.where(now.length + 1 >= task.horizon, restart, now.length + 1)
    length = once(jnp.where(moved, jnp.where(outcome.ends, -1, length), now.length))
    over = length < 0
    lapped, cut = taken & (length == 0), taken & over & ~outcome.ends

    table = table_of(agent, run)
    table.enabled, table.reads_first = taken, method.reads_first(run.memory)
    table.wait_for(outcome.reward)
    prepared = method.prepare(table, run.memory, now.state, now.action)
    row, seen = method.look(table, run.memory, next_state)
    episode = (now.episodes + jnp.where(lapped, 2, 1)).astype(task.dtype)
    held = jnp.where(moved, -1, now.action)
    choice = agent.behaviour.choose(row, maximum(row), episode, choice_word, held)

    gamma = jnp.asarray(task.discount, task.dtype)
    step = Step(
        state=now.state,
        action=now.action,
        reward=outcome.reward,
        next_state=next_state,
        next_action=choice.action,
        discount=jnp.where(ended, 0, gamma),
        next_values=row[:actions],
        next_value=choice.value,
        best_value=choice.best,
        expected_value=choice.expected,
        next_probability=choice.probability,
        ended=ended,
        over=over,
        random=word(Purpose.METHOD),
    )
    moment = Tick(live, taken, moved & between, gamma, choice.ties, prepared, seen)
    memory = method.advance(table, run.memory, step, moment)
    finished = (live & over & ~method.busy(memory)) | lapped

    position = now._replace(state=next_state, action=choice.action, length=length)
    run = run.replace(words=table.words, position=position, memory=memory)
    return run, Event(live, taken, finished, cut, step, table.report)


def owes_updates(agent: Agent, run: Run) -> Array:
    """Whether the last episode is over but its updates are not all made."""
    return (run.position.length < 0) & agent.method.busy(run.memory)
