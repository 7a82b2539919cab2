"""Read models from Gymnasium's tabular environments."""

from typing import Any

import numpy as np

from jaxtd.models.functions import from_lists
from jaxtd.models.labels import as_labels
from jaxtd.models.source import MOVES, Grid, Source

# Wrappers that leave states, actions and rewards as `P` gives them, apart from the time limit.
TRANSPARENT = {
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}
BEHAVIOUR = ("step", "reset", "observation", "action", "reward")


def _time_limit(env: Any, name: str) -> int | None:
    """The tightest time limit among the wrappers, none of which may change the behaviour."""
    import gymnasium

    limits = []
    while isinstance(env, gymnasium.Wrapper):
        kind = type(env)
        inert = all(
            getattr(kind, x, None) is getattr(gymnasium.Wrapper, x, None) for x in BEHAVIOUR
        )
        if not inert and not (
            kind.__module__.startswith("gymnasium.") and kind.__name__ in TRANSPARENT
        ):
            raise ValueError(
                f"{name}: the wrapper {kind.__name__} may change behaviour in ways that P does not "
                "show. Pass env.unwrapped to model the environment without it."
            )
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def _check_subclass(kind: type, name: str) -> None:
    """Refuse a subclass of one of Gymnasium's tables that steps or resets in its own way."""
    theirs = (x for x in kind.__mro__ if x.__module__.startswith("gymnasium.envs."))
    if original := next(theirs, None):
        for method in ("step", "reset"):
            if getattr(kind, method) is not getattr(original, method):
                raise ValueError(
                    f"{name} overrides {original.__name__}.{method}, which may change behaviour in "
                    "ways that P does not show. Edit P or initial_state_distrib instead, or pass "
                    "lambda s, a: env.unwrapped.P[s][a] to from_function."
                )


def _grid(env: Any) -> Grid | None:
    kind = type(env).__name__
    if kind == "FrozenLakeEnv":
        marks, moves = env.desc.astype(str), ["left", "down", "right", "up"]
    elif kind == "CliffWalkingEnv":
        marks, moves = np.full(env.shape, "."), list(MOVES)
        marks[-1, 1:] = ["C"] * (env.shape[1] - 2) + ["G"]
    else:
        return None
    return Grid(np.argwhere(marks != "#"), marks, np.array([MOVES[move] for move in moves]))


def read(env: Any) -> tuple[Source, dict[str, Any]]:
    """An environment's outcomes, and the options that it implies."""
    try:
        import gymnasium
    except ImportError:
        raise ImportError("from_gymnasium needs Gymnasium: pip install gymnasium") from None

    if isinstance(env, str):
        try:
            env = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from None
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"env must be one Gymnasium environment or its id, not {env!r}.")
    inner: Any = env.unwrapped
    name = inner.spec.id if inner.spec else type(inner).__name__
    if not hasattr(inner, "P"):
        raise ValueError(f"{name} has no transition table P: its behaviour is only in its code.")
    if getattr(inner, "fickle_passenger", False):
        raise ValueError(
            f"{name}: a fickle passenger changes destination in a way that is not in P."
        )
    if not hasattr(inner, "initial_state_distrib"):
        raise ValueError(f"{name} has no initial_state_distrib, so its start states are unknown.")
    _check_subclass(type(inner), name)
    horizon = _time_limit(env, name)

    states = as_labels(len(inner.P), "state")
    actions = as_labels(int(inner.action_space.n), "action")
    source = from_lists(
        lambda s, a: inner.P[s][a], states, actions, np.zeros(len(states), bool), False
    )
    start = np.asarray(inner.initial_state_distrib, float)
    return source, {"start": start, "horizon": horizon, "name": name, "grid": _grid(inner)}
