"""What a run has learned."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core.fit import check_reader, check_single
from jaxtd.core.retracing import retraced
from jaxtd.core.reuse import reused
from jaxtd.core.run import Agent, Run, table_of


def values(agent: Agent, run: Run) -> Array:
    """The run's Q-values, (states, actions)."""
    check_reader(agent, run)
    if agent.method.reads_plainly:
        return run.column("Q")
    return reused(_looked_up, agent, run)


def _looked_up(agent: Agent, run: Run) -> Array:
    def row(state: Array) -> Array:
        def look() -> Array:
            return agent.method.look(table_of(agent, run), run.memory, state)[0]

        return retraced(look, agent.method.built_in)[: run.layout["Q"].width]

    return jax.vmap(row)(jnp.arange(run.layout.states, dtype=jnp.int32))


def counts(run: Run) -> Array:
    """The run's updates per state and action."""
    check_single(run)
    return run.column("N")
