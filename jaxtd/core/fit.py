"""Refuse a task, an agent and a run that do not belong together. None of this is compiled."""

import math
from typing import Any

import jax

from jaxtd.core.method import Method
from jaxtd.core.run import Agent, Run
from jaxtd.core.task import Task
from jaxtd.core.traces import Recent, Traces

AFRESH = "Begin another from its values, with init(task, agent, key, Q=...)."
ANOTHER_KIND = "The run was begun with another kind of method."


def _traced(tree: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))


def _check_precision(what: str, dtype: Any) -> None:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(f"This {what} holds {dtype}, so it must be used inside jax.enable_x64().")


def check_setup(task: Task, agent: Agent) -> None:
    """What any run needs of its task and agent."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be a Task, from model.task(), not {type(task).__name__}.")
    if not isinstance(agent, Agent) or not isinstance(agent.method, Method):
        raise TypeError("agent must be an Agent with a Method, as in Agent(QLearning(), 0.1, 0.1).")
    _check_precision("task", task.dtype)


def check_single(run: Run) -> None:
    """A table is read by position, so a batch would pass for its first run."""
    if not isinstance(run, Run):
        raise TypeError(f"run must be a Run, not {type(run).__name__}.")
    if run.words.ndim != 1:
        shape = run.words.shape[:-1]
        raise ValueError(f"This is a batch of runs, of shape {shape}. Map over it with jax.vmap.")


def check_reader(agent: Agent, run: Run) -> None:
    """Whether the agent can read the run's values, of which traces hold part."""
    check_single(run)
    _check_precision("run", run.layout["Q"].dtype)
    if isinstance(agent.method, Traces) != isinstance(run.memory, Recent):
        raise ValueError(f"{ANOTHER_KIND} Read it with the agent that it learned with.")


def check_continuation(task: Task, agent: Agent, run: Run) -> None:
    """Whether a run can go on in this task. Numbers that are traced cannot be looked at."""
    check_setup(task, agent)
    check_single(run)
    _check_precision("run", run.words.dtype)
    column = run.layout["Q"]
    if (shape := (run.layout.states, column.width)) != task.available.shape:
        raise ValueError(
            f"The run has {shape} states and actions, and the task {task.available.shape}."
        )
    if column.dtype != task.dtype:
        raise ValueError(f"The run is {column.dtype}, and the task {task.dtype}. {AFRESH}")
    if not _traced(agent.method) and agent.method.window(task.longest) > run.layout.window:
        raise ValueError(f"The run has no room for this method's memory at this horizon. {AFRESH}")
    checked = vars(run).get("fits") is task.available
    if not checked and not _traced((run.words, task.available, task.terminal)):
        _check_actions(task, run)


def fitted(task: Task, run: Run) -> Run:
    """Note, outside its fields, that a run fits a task: to check would slow short calls."""
    vars(run)["fits"] = task.available
    return run


def _check_actions(task: Task, run: Run) -> None:
    """A run knows that an action is unavailable only by its value of minus infinity."""
    words, available, terminal = jax.device_get((run.words, task.available, task.terminal))
    run = run.replace(words=words)
    wrong = (run.column("Q") == -math.inf) == available
    # A value can also get there by diverging, but only if it has been updated.
    if wrong.any() and (wrong & ~terminal[:, None] & ~(available & (run.column("N") > 0))).any():
        raise ValueError(
            f"The run was begun with other actions available. {AFRESH} "
            "Give each available action a finite value."
        )


def check_memory(agent: Agent, run: Run) -> None:
    """Whether the run remembers what the method would. This traces, so call it while tracing."""
    value = jax.ShapeDtypeStruct((), run.layout["Q"].dtype)
    empty = jax.eval_shape(lambda x: agent.method.remember(run.layout.window, x), value)
    wanted: Any = jax.tree.structure(empty)
    # A 1-step method can do without the one value that it remembers.
    spared = run.memory is None and wanted.num_leaves == 1
    if wanted != jax.tree.structure(run.memory) and not spared:
        raise ValueError(f"{ANOTHER_KIND} {AFRESH}")
