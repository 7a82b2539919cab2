"""The model: labels, outcome lists, a start distribution, a discount and a horizon."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from jaxtd import checks
from jaxtd.core.task import OutcomeFunction, Task
from jaxtd.models import arrays, environments, functions, tables
from jaxtd.models.coding import coded
from jaxtd.models.graph import reached
from jaxtd.models.labels import Labels, start_distribution
from jaxtd.models.outcomes import Outcomes, arrange, check
from jaxtd.models.packing import pack
from jaxtd.models.source import Grid, Source
from jaxtd.text import Summarised, some

REPLACEABLE = ("start", "discount", "horizon")
FIXED = ("states", "actions", "available", "terminal", *REPLACEABLE)


class Limits(NamedTuple):
    """How a run's episodes are bounded."""

    horizon: int
    endless: bool  # never reset
    implied: bool  # `horizon` is the default cut


class MDP(Summarised):
    """A finite Markov decision process. Build one with a `from_...` method or `jaxtd.models`.

    Every constructor also takes `start` (a state, a list of states or a distribution; uniform
    over non-terminal states if left out), `discount` (1), `horizon` (infinity) and `name`.
    """

    def __init__(
        self,
        source: Source,
        *,
        start: Any = None,
        discount: float = 1,
        horizon: float | None = None,
        name: str = "MDP",
        grid: Grid | None = None,
    ) -> None:
        self.states, self.actions, self.name, self.grid = (
            source.states,
            source.actions,
            str(name),
            grid,
        )
        self.discount = checks.discount(discount)
        self.horizon = checks.count_or_infinity("horizon", math.inf if horizon is None else horizon)
        self._function = source.outcomes if isinstance(source.outcomes, functions.Traced) else None
        # Shared with copies, which differ only in discount and horizon.
        self._cache: dict[Any, Any] = {}
        if isinstance(source.outcomes, functions.Traced):
            self.available, self.terminal, self._ending, self._noisy = functions.survey(source)
        else:
            listed, self.available, self.terminal = check(
                source.outcomes, self.states, self.actions, source.terminal
            )
            self._cache["outcomes"] = arrange(listed, self.terminal, len(self.actions))
        self.start = start_distribution(self.states, self.terminal, start)
        for array in (self.available, self.terminal, self.start):
            array.flags.writeable = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIXED and name in vars(self):
            way = f"Use model.replace({name}=...)" if name in REPLACEABLE else "Build another"
            raise AttributeError(f"A model's {name} cannot change, since results share it. {way}.")
        super().__setattr__(name, value)

    @classmethod
    def from_outcomes(
        cls,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        *,
        ends: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        available: ArrayLike | None = None,
        terminal: Any = None,
        states: Labels | None = None,
        actions: Labels | None = None,
        **options: Any,
    ) -> "MDP":
        """Build from (states, actions, outcomes) arrays, padded with probability 0.

        `next_state` holds positions. `reward`, `ends` (the outcome ends the episode) and `noise`
        (the reward's standard deviation) may also be numbers, or per state or state and action.
        """
        fields = next_state, probability, reward, ends, noise
        return cls(arrays.read_outcomes(*fields, available, terminal, states, actions), **options)

    @classmethod
    def from_arrays(
        cls,
        P: Any,
        R: Any,
        *,
        action_axis: int | None = None,
        noise: Any = None,
        available: ArrayLike | None = None,
        terminal: Any = None,
        states: Labels | None = None,
        actions: Labels | None = None,
        **options: Any,
    ) -> "MDP":
        """Build from P as (A, S, S), (S, A, S) or a list of sparse matrices, one an action.

        `R` and `noise` are (S,), (S, A) or shaped like P, dense or sparse.
        """
        source = arrays.read_tensors(P, R, noise, action_axis, available, terminal, states, actions)
        return cls(source, **options)

    @classmethod
    def from_table(cls, source: str | os.PathLike[str] | pd.DataFrame, **options: Any) -> "MDP":
        """Build from a CSV file or DataFrame with a row per outcome.

        The columns are state, action, next_state, probability and reward, and optionally
        terminal (the outcome ends the episode) and noise.
        """
        return tables.read(source, functools.partial(cls, **tables.named(source) | options))

    @classmethod
    def from_gymnasium(cls, env: Any, *, discount: float, **options: Any) -> "MDP":
        """Build from a Gymnasium environment, or its id, whose behaviour is all in its `P`."""
        source, defaults = environments.read(env)
        return cls(source, discount=discount, **defaults | options)

    @classmethod
    def from_function(
        cls,
        function: Callable[[Any, Any], Any],
        states: Labels,
        actions: Labels,
        *,
        terminal: Any = None,
        progress: bool = True,
        **options: Any,
    ) -> "MDP":
        """Build from `function(state, action) -> [(probability, next_state, reward), ...]`.

        An outcome may go on with `ends` and `noise`. No outcomes make the action unavailable.
        A function that JAX can trace, over numbered states and actions, is tabulated only when
        a table is needed, and never with `matrix=False`.
        """
        return cls(functions.read(function, states, actions, terminal, progress), **options)

    def to_table(self, path: str | os.PathLike[str] | None = None) -> pd.DataFrame:
        """The outcomes as `from_table` reads them, also written as CSV if a path is given."""
        return tables.write(self.outcomes, self.states, self.actions, self.terminal, path)

    def cached(self, key: Any, build: Callable[[], Any]) -> Any:
        """Something derived from the outcomes, built on first use."""
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    @property
    def outcomes(self) -> Outcomes:
        """The ragged outcome lists."""

        def tabulate() -> Outcomes:
            assert self._function is not None
            source = Source(self.states, self.actions, self._function, self.terminal)
            return arrange(functions.tabulate(source), self.terminal, len(self.actions))

        return self.cached("outcomes", tabulate)

    @property
    def can_end(self) -> bool:
        """Whether any episode can end by itself."""
        if self._function is not None:
            return self._ending

        def search() -> bool:
            outcomes, width = self.outcomes, len(self.actions)
            return bool(
                outcomes.ends.any() and self.reachable[outcomes.pair[outcomes.ends] // width].any()
            )

        return self.cached("ending", search)

    @property
    def reachable(self) -> np.ndarray:
        """A mask of the non-terminal states that an episode can visit."""

        def search() -> np.ndarray:
            outcomes = self.outcomes
            going = ~outcomes.ends
            state = outcomes.pair[going] // len(self.actions)
            return reached(state, outcomes.next_state[going], self.start > 0) & ~self.terminal

        return self.cached("reachable", search)

    def replace(
        self, *, start: Any = None, discount: float | None = None, horizon: float | None = None
    ) -> "MDP":
        """The same model with another start, discount or horizon."""
        model = object.__new__(type(self))
        fields = vars(model)
        # Of all that is cached, only the outcomes are sure not to depend on the start.
        fields |= vars(self) if start is None else self.__getstate__()
        if start is not None:
            fields["start"] = start_distribution(self.states, self.terminal, start)
            model.start.flags.writeable = False
        if discount is not None:
            fields["discount"] = checks.discount(discount)
        if horizon is not None:
            fields["horizon"] = checks.count_or_infinity("horizon", horizon)
        return model

    def limits(self, horizon: float) -> Limits:
        """How episodes are bounded under a horizon that may be infinite."""
        if math.isfinite(horizon):
            return Limits(int(horizon), endless=False, implied=False)
        return Limits(checks.CUT, endless=not self.can_end, implied=True)

    def task(
        self,
        *,
        discount: float | None = None,
        horizon: float | None = None,
        dtype: DTypeLike = "float32",
        matrix: bool = True,
    ) -> Task:
        """The model as `jaxtd.core` takes it. For float64, work inside `jax.enable_x64()`."""
        model, dtype = self.replace(discount=discount, horizon=horizon), np.dtype(dtype)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise ValueError("A float64 task must be built and run inside jax.enable_x64().")
        if not matrix and self._function is None:
            raise ValueError(
                "matrix=False needs a model built by from_function from a JAX function."
            )

        def place() -> Any:
            sampler = self._sampler(dtype, matrix)
            with jax.ensure_compile_time_eval():
                return jax.device_put((sampler, self.available, self.terminal))

        steps, endless, _ = model.limits(model.horizon)
        sampler, available, terminal = self.cached(("task", dtype.name, matrix), place)
        longest = math.inf if endless else steps
        return Task(sampler, available, terminal, model.discount, steps, endless, longest, dtype)

    def _sampler(self, dtype: np.dtype, matrix: bool) -> Any:
        rest = self.start, self.terminal, dtype
        if not matrix:
            return OutcomeFunction(pack(None, *rest), self.terminal, self._function, self._noisy)  # type: ignore[arg-type]
        if np.abs(self.outcomes.reward).max() > np.finfo(dtype).max:
            raise ValueError("A reward is too large for float32. Use dtype='float64'.")
        return coded(self.outcomes, *rest) or pack(self.outcomes, *rest)

    def __getstate__(self) -> dict[str, Any]:
        kept = {"outcomes": self.outcomes} if "outcomes" in self._cache else {}
        return vars(self) | {"_cache": kept}

    def _facts(self) -> tuple[str, dict[str, Any]]:
        return f"MDP: {self.name}", {
            "size": f"{len(self.states):,} states ({self.terminal.sum():,} terminal), "
            f"{len(self.actions):,} actions",
            "actions": some(self.actions),
            "start": some(self.states[self.start > 0]),
            "discount": f"{self.discount:g}",
            "horizon": self.horizon,
        }
