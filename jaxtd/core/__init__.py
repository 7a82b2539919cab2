"""The pure layer: no host code, and usable under your own `jit`, `vmap` and `scan`."""

from jaxtd.core.drivers import Episodes, Steps, init, run_episodes, run_steps
from jaxtd.core.method import Method, Step
from jaxtd.core.n_step import NStepSarsa
from jaxtd.core.one_step import DoubleQ, ExpectedSarsa, QLearning, Sarsa
from jaxtd.core.reading import counts, values
from jaxtd.core.run import Agent, Run
from jaxtd.core.table import Table
from jaxtd.core.task import Task
from jaxtd.core.traces import QLambda, SarsaLambda

__all__ = [
    "Agent",
    "DoubleQ",
    "Episodes",
    "ExpectedSarsa",
    "Method",
    "NStepSarsa",
    "QLambda",
    "QLearning",
    "Run",
    "Sarsa",
    "SarsaLambda",
    "Step",
    "Steps",
    "Table",
    "Task",
    "counts",
    "init",
    "run_episodes",
    "run_steps",
    "values",
]
