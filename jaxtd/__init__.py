"""Tabular temporal-difference control on JAX, for one run or a million at once."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.16"

if TYPE_CHECKING:
    from jaxtd import core, models
    from jaxtd.core.schedules import (
        schedule_exp,
        schedule_exp2,
        schedule_harmonic,
        schedule_linear,
        schedule_log,
        schedule_optax,
    )
    from jaxtd.models import MDP, read_maze
    from jaxtd.results.solution import Solution
    from jaxtd.results.sweep import Sweep
    from jaxtd.results.values import (
        Q_random,
        Q_values,
        Q_zero,
        greedy_policy,
        gw_plot,
        policy,
        policy_evaluation,
        random_policy,
        regret,
        value_error,
    )
    from jaxtd.solve import load, solve_MDP, solve_MDP_TD, sweep

__all__ = [
    "MDP",
    "Q_random",
    "Q_values",
    "Q_zero",
    "Solution",
    "Sweep",
    "core",
    "greedy_policy",
    "gw_plot",
    "load",
    "models",
    "policy",
    "policy_evaluation",
    "random_policy",
    "read_maze",
    "regret",
    "schedule_exp",
    "schedule_exp2",
    "schedule_harmonic",
    "schedule_linear",
    "schedule_log",
    "schedule_optax",
    "solve_MDP",
    "solve_MDP_TD",
    "sweep",
    "value_error",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `jaxtd --help` need not wait for JAX."""
    if name in ("core", "models"):
        return importlib.import_module(f"jaxtd.{name}")
    if name in __all__:
        for home in ("core.schedules", "models", "results.values", "solve"):
            if found := getattr(importlib.import_module(f"jaxtd.{home}"), name, None):
                return found
    raise AttributeError(f"module 'jaxtd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
