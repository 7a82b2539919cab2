"""The interface of a learning rule, for the built-in methods and a user's own alike."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxtd.core import bits
from jaxtd.core.access import once
from jaxtd.core.pytree import Node
from jaxtd.core.table import Table

BLOCK = 16  # ticks that a driver scans before it checks its budget


class Step(NamedTuple):
    """S, A, R, S', A' and the values of S' before this step's update. Scalars unless noted."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    next_action: Array
    discount: Array  # gamma, or 0 if the outcome ended the episode
    next_values: Array  # (actions,) Q(S', .), minus infinity where unavailable
    next_value: Array  # Q(S', A')
    best_value: Array  # max_a Q(S', a)
    expected_value: Array  # sum_a b(a|S') Q(S', a)
    next_probability: Array  # b(A'|S')
    ended: Array
    over: Array  # the episode has ended or been cut
    random: Array  # a 32-bit word of the method's own

    @property
    def repeats(self) -> Array:
        """Whether S', A' is S, A."""
        return (self.next_state == self.state) & (self.next_action == self.action)

    def draw(self, count: int | Array, i: int | Array = 0) -> Array:
        """A uniform integer below `count`, independent for each `i`."""
        return once(lax.mulhi(bits.apart(self.random, i), jnp.uint32(count)).astype(jnp.int32))


class Tick(NamedTuple):
    """Where a run is in its loop, for methods that remember earlier steps."""

    live: Array  # the run has budget left; otherwise nothing may change
    taken: Array  # a step was taken in the model
    started: Array  # an episode was begun
    gamma: Array
    ties: Array  # how many of the next state's actions are best
    prepared: Any  # by `prepare`
    seen: Any  # by `look`


class Method(Node):
    """A learning rule for one run. Its fields are its settings, and can be swept.

    Define `target` for a 1-step rule, or `update` for anything else; `columns` and `read` add
    tables. The remaining hooks serve the built-in methods that look further back.
    """

    # Whether `values` and the counts are all that the method knows between episodes.
    forgets: ClassVar[bool] = False

    @property
    def reads_plainly(self) -> bool:
        """Whether the values that it acts on are column Q as it stands."""
        return type(self).read is Method.read and type(self).look is Method.look

    def reads_first(self, memory: Any) -> bool:
        """Whether a tick is sure to make all its reads before its first write."""
        return type(self).advance is Method.advance and memory is not None

    def target(self, step: Step) -> Array:
        """G, in `Q(S,A) += alpha * (G - Q(S,A))`."""
        raise NotImplementedError

    def update(self, table: Table, step: Step) -> None:
        """Learn from one step."""
        table.learn(step.state, step.action, self.target(step))

    def columns(self, initial: Array) -> dict[str, Array]:
        """Further tables, each (states, actions) or (states,), given the initial values."""
        return {}

    def read(self, table: Table, state: Array) -> Array:
        """The values that a state's action is chosen from, and that the result reports."""
        return table.get(state)

    def window(self, longest: float) -> int:
        """How many past steps must be remembered, given the most that an episode can have."""
        return 0

    def notes(self, window: int, states: int) -> int:
        """How many words the method needs beside the states' rows."""
        return 0

    def remember(self, window: int, value: Array) -> Any:
        """An empty memory, of scalars, for a run whose next action has this value."""
        plain = type(self).update is Method.update and self.reads_plainly
        return value if plain else None

    def begin(self, table: Table, memory: Any, state: Array) -> Any:
        """The memory for a block of ticks. Until `end`, it may hold part of the table."""
        return memory

    def prepare(self, table: Table, memory: Any, state: Array, action: Array) -> Any:
        """Act before the next state's values are read."""
        return None

    def look(self, table: Table, memory: Any, state: Array) -> tuple[Array, Any]:
        """A state's values, perhaps padded with minus infinity, and what else `advance` wants."""
        values = self.read(table, state)
        if self.built_in or self.reads_plainly:
            return values, None
        if (shape := jnp.shape(values)) != table.layout["Q"].shape:
            raise ValueError(f"read must give one value for each action, not shape {shape}.")
        return table.available_only(state, values) if table.masked else values, None

    def advance(self, table: Table, memory: Any, step: Step, tick: Tick) -> Any:
        """Act on one tick, and return the memory."""
        if memory is None:
            self.update(table, step)
            return None
        # Q(S', A') is the next step's Q(S, A), which saves a read.
        new = table.learn(step.state, step.action, self.target(step), old=memory)
        value = jnp.where(tick.taken & step.repeats, new, step.next_value)
        return jnp.where(tick.live, value, memory)

    def end(self, table: Table, memory: Any, state: Array) -> Any:
        """Do upkeep after a block of ticks, and return the memory."""
        return memory

    def busy(self, memory: Any) -> Array:
        """Whether updates are pending, which a finished episode must wait for."""
        return jnp.asarray(False)
