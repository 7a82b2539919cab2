"""Read models from a function of state and action, in plain Python or in JAX."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxtd.models.alignment import Order
from jaxtd.models.labels import Labels, as_labels, state_mask
from jaxtd.models.outcomes import Listed, check, describe_pair
from jaxtd.models.source import Source
from jaxtd.recording import Recording
from jaxtd.text import progress_bar

FORM = "(probability, next_state, reward[, ends[, noise]])"
CHUNK = 2**18  # outcomes evaluated at a time
COMPARED = 2**12  # pairs at which a plain function is compared with its trace


def _vectors(function: Callable[[Any, Any], Any], state: Array, action: Array) -> tuple[Array, ...]:
    result = function(state, action)
    if isinstance(result[0], tuple | list):
        result = [jnp.array(x) for x in itertools.zip_longest(*result, fillvalue=0)]
    if not 3 <= len(result) <= 5:
        raise ValueError(f"An outcome is {FORM}.")
    fields = jnp.broadcast_arrays(*map(jnp.atleast_1d, (*result, 0, 0)[:5]))
    if fields[0].ndim != 1 or not jnp.issubdtype(fields[1].dtype, jnp.integer):
        raise ValueError("The outcomes must be vectors, and next_state an integer position.")
    return *fields[:3], fields[3] != 0, fields[4]


@dataclasses.dataclass(frozen=True)
class Traced:
    """A JAX function's outcomes as five vectors: probability, next state, reward, ends, noise.

    It is recorded at once, since it is tabulated or called only later.
    """

    wide: Recording  # in 64 bits
    narrow: Recording | None

    @staticmethod
    def of(function: Callable[[Any, Any], Any]) -> "Traced":
        def record(kind: type, x64: bool) -> Recording:
            return Recording(functools.partial(_vectors, function), kind(0), kind(0), x64=x64)

        try:
            jax.eval_shape(wide := record(np.int64, x64=True), 0, 0)
        except TypeError:  # a 32-bit program of the user's own holds one of its NumPy arrays
            wide = record(np.int32, x64=False)
        # What only 64 bits can compute is no fault until it is called in 32.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return Traced(wide, record(np.int32, x64=False))
        return Traced(wide, None)

    def __call__(self, state: Array, action: Array) -> tuple[Array, ...]:
        recording = self.wide if jax.config.jax_enable_x64 else self.narrow  # type: ignore[attr-defined]
        if recording is None:
            raise ValueError("With matrix=False, this model's function needs dtype='float64'.")
        return tuple(recording(state, action))


def _outcome_count(function: Traced) -> int:
    with jax.enable_x64():
        return len(jax.eval_shape(function, jnp.int64(0), jnp.int64(0))[0])


def _checked_chunks(source: Source) -> Iterator[tuple[int, Listed, np.ndarray, np.ndarray]]:
    """Evaluate and validate a JAX function a few states at a time, in float64."""
    states, actions, function, declared = source
    width, count = len(actions), _outcome_count(function)
    step = min(max(CHUNK // (width * count), 1), len(states))
    evaluate = jax.jit(jax.vmap(function))
    for first in range(0, len(states), step):
        size = min(step, len(states) - first)
        state, action = np.divmod(np.arange(step * width) % (size * width) + first * width, width)
        with jax.enable_x64():
            fields = [np.asarray(x)[: size * width].ravel() for x in evaluate(state, action)]
        probability, next_state, reward, ends, noise = fields
        pair = np.repeat(np.arange(size * width), count)
        listed = Listed(pair, next_state, probability * 1.0, reward * 1.0, ends, noise * 1.0)
        listed = listed.select(probability.reshape(-1, count).any(1)[pair])
        yield first, *check(listed, states, actions, declared[first : first + size], first)


def survey(source: Source) -> tuple[np.ndarray, np.ndarray, bool, bool]:
    """Validate a JAX function: its available actions, terminal states, any end and any noise."""
    available, terminal, flagged, noisy = [], [], False, False
    entered = np.zeros(len(source.states), bool)
    for _, listed, offered, resting in _checked_chunks(source):
        available.append(offered)
        terminal.append(resting)
        flagged |= bool(np.any(listed.ends))  # type: ignore[arg-type]
        noisy |= bool(np.any(listed.noise))  # type: ignore[arg-type]
        entered[listed.next_state] = True
    mask = np.concatenate(terminal)
    return np.concatenate(available), mask, flagged or bool((entered & mask).any()), noisy


def tabulate(source: Source) -> Listed:
    """All the checked outcomes of a JAX function."""
    width = len(source.actions)
    parts = [x._replace(pair=x.pair + first * width) for first, x, *_ in _checked_chunks(source)]
    return Listed(*map(np.concatenate, zip(*parts, strict=True)))


def from_lists(
    outcomes_of: Callable[[Any, Any], Any],
    states: pd.Index,
    actions: pd.Index,
    terminal: np.ndarray,
    progress: bool,
) -> Source:
    """Call a Python function for every action of every state that is not declared terminal."""
    position = {label: i for i, label in enumerate(states)}
    action_labels = actions.tolist()

    def parse(probability: Any, state: Any, reward: Any, ends: Any = False, noise: Any = 0) -> Any:
        state = state.item() if isinstance(state, Array | np.ndarray) else state
        if state not in position and probability != 0:
            raise LookupError(state)
        return position.get(state, 0), float(probability), float(reward), bool(ends), float(noise)

    def rows() -> Iterator[tuple[Any, ...]]:
        with progress_bar(len(states), " states", progress) as bar:
            for state, s in position.items():
                for a, action in enumerate([] if terminal[s] else action_labels):
                    pair, result = s * len(actions) + a, outcomes_of(state, action)
                    try:
                        yield from [(pair, *parse(*x)) for x in (() if result is None else result)]
                    except LookupError as error:
                        place = describe_pair(states, actions, pair)
                        raise ValueError(
                            f"{place}: unknown next state {error.args[0]!r}."
                        ) from None
                    except (TypeError, ValueError):
                        place = describe_pair(states, actions, pair)
                        raise TypeError(
                            f"{place}: expected a list of {FORM}, not {result!r}."
                        ) from None
                bar.update()

    table = np.fromiter(rows(), "i4,i4,f8,f8,?,f8")
    return Source(states, actions, Listed(*(table[f"f{i}"] for i in range(6))), terminal)


def _in_python(function: Any, state: np.ndarray, action: np.ndarray) -> np.ndarray | None:
    """The (pairs, outcomes, 5) numbers that a function lists, if it does so without JAX."""
    rows: list[np.ndarray] = []

    def call() -> None:
        for result in map(function, state.tolist(), action.tolist()):
            uses_jax = not rows and any(isinstance(x, Array) for x in jax.tree.leaves(result))
            if uses_jax or not isinstance(result[0], tuple | list):
                return
            rows.append(np.array([(*x, 0, 0)[:5] for x in result], float))

    # Under a trace, so that a function that uses JAX compiles nothing.
    with contextlib.suppress(Exception):
        jax.eval_shape(call)
    return np.array(rows) if len(rows) == len(state) else None


def _is_faithful(traced: Traced, function: Any, states: np.ndarray, actions: int) -> bool:
    """False if tracing changes a plain function, as when it adds flags or draws random numbers."""
    count, random = len(states) * actions, np.random.default_rng(0)
    pairs = np.r_[0, count - 1, random.choice(count, min(count, COMPARED), replace=False)]
    state, action = states[pairs // actions], pairs % actions
    if (expected := _in_python(function, state, action)) is None:
        return True
    expected[..., 3] = expected[..., 3] != 0
    with jax.enable_x64():
        found = np.stack(jax.device_get(jax.jit(jax.vmap(traced))(state, action)), -1)
    return np.allclose(found, expected, rtol=1e-6, atol=0, equal_nan=True)


def read(function: Any, states: Labels, actions: Labels, terminal: Any, progress: bool) -> Source:
    """Keep a function that JAX can trace, and tabulate any other."""
    if not callable(function):
        raise TypeError(f"function must be callable, not {function!r}.")
    labels = as_labels(states, "state"), as_labels(actions, "action")
    declared = state_mask(labels[0], terminal, "terminal", Order(labels[0]))
    if all(index.equals(pd.RangeIndex(len(index))) for index in labels):
        with contextlib.suppress(Exception):
            traced = Traced.of(function)
            if _is_faithful(traced, function, np.flatnonzero(~declared), len(labels[1])):
                return Source(*labels, traced, declared)
    return from_lists(function, *labels, declared, progress)
