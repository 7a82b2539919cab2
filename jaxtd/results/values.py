"""Values and policies as tables, and how good they are."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxtd import checks
from jaxtd.analysis import selection
from jaxtd.models import MDP
from jaxtd.models.alignment import Order, aligned, entries, locate, states_first
from jaxtd.models.labels import as_table, describe_entry, is_label
from jaxtd.models.outcomes import row_tolerance
from jaxtd.planning import chains, quality, ways
from jaxtd.planning.bellman import backup, row_max, under_policies
from jaxtd.results.runs import Runs
from jaxtd.results.solution import Solution, policy_table
from jaxtd.results.sweep import Sweep
from jaxtd.runs.settings import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def model_of(x: Any) -> MDP:
    """The model itself, or a result's."""
    if not isinstance(x, MDP | Solution | Sweep):
        raise TypeError(f"Expected an MDP, a Solution or a Sweep, not {type(x).__name__}.")
    return x if isinstance(x, MDP) else x.model


def discount_of(x: Any) -> float:
    """A model's discount, or that which a result was learned with."""
    if not isinstance(x, Sweep):
        return model_of(x).discount
    discount, *others = {setting.discount for setting in x.source.plan.settings}
    if others:
        raise ValueError(
            "This sweep has several discounts. Pass one solution, or model.replace(discount=...)."
        )
    return discount


def _by_state(model: MDP, values: Any, name: str) -> list[Any]:
    """One entry a state from a Series or dict, aligned by label, or from a sequence."""
    if isinstance(values, Mapping):
        values = pd.Series(list(values.values()), pd.Index(list(values), tupleize_cols=False))
    if isinstance(values, pd.Series):
        return values.iloc[aligned(model.states, values.index, name)].tolist()
    if not hasattr(values, "__len__") or len(values) != len(model.states):
        raise ValueError(f"{name} must have one entry for each of the {len(model.states)} states.")
    return entries(Order(model.states).put(name, values), name)


def Q_values(x: MDP | Solution | Sweep, V: Any = None, state: Any = None) -> Any:
    """Action values: one Bellman backup of `V` if it is given, and otherwise the solver's own.

    Returns a DataFrame, a Series for one `state`, or a DataArray for a Sweep.
    """
    model = model_of(x)
    one = state is not None and is_label(model.states, state)
    rows: Any = (
        slice(None) if state is None else locate(model.states, [state] if one else state, "state")
    )
    rows = rows[0] if one else rows
    if V is not None:
        if isinstance(V, pd.DataFrame) and "V" not in V:
            raise ValueError("V must be one value for each state, or a policy table.")
        values = checks.floats(
            "V", _by_state(model, V["V"] if isinstance(V, pd.DataFrame) else V, "V")
        )
        if values.ndim != 1 or np.isnan(values).any():
            raise ValueError("V must hold one number for each state, and no NaN.")
        backed_up = backup(model, values, discount_of(x))
        return pd.DataFrame(backed_up, model.states, model.actions).iloc[rows]
    if isinstance(x, MDP):
        raise ValueError("An unsolved model has no Q-values. Give V, or solve it first.")
    if isinstance(x, Sweep):
        x.source.need("Q")
        return x.data["Q"].isel(state=rows)
    return x.Q.iloc[rows]


def _initial(model: MDP, values: Any) -> pd.DataFrame:
    return pd.DataFrame(np.where(model.available, values, -np.inf), model.states, model.actions)


def Q_zero(model: MDP, value: float = 0) -> pd.DataFrame:
    """A table of one value, with minus infinity for unavailable actions."""
    return _initial(model_of(model), checks.number("value", value))


def Q_random(model: MDP, min: float = 1e-6, max: float = 1, seed: int = 0) -> pd.DataFrame:
    """A table of uniform random values, with minus infinity for unavailable actions."""
    model, low = model_of(model), checks.number("min", min)
    random = np.random.default_rng(checks.count("seed", seed, low=0))
    return _initial(
        model, random.uniform(low, checks.number("max", max, low), model.available.shape)
    )


def policy(solution: Solution) -> pd.DataFrame:
    """A solution's policy: indexed by state, with columns V and action."""
    if not isinstance(solution, Solution):
        advice = (
            "Choose a run with .solution(...)."
            if isinstance(solution, Sweep)
            else "Solve the model first."
        )
        raise TypeError(f"policy takes a Solution, not {type(solution).__name__}. {advice}")
    return solution.policy.copy()


def greedy_policy(Q: Any) -> pd.DataFrame:
    """The policy that takes the first best action of a state by action table."""
    table = (
        Q.Q
        if isinstance(Q, Solution)
        else states_first(Q).to_pandas()
        if isinstance(Q, xr.DataArray) and Q.ndim == 2
        else Q
    )
    values = checks.floats("Q", table)
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"Q must be a state by action table, not of shape {values.shape}.")
    table = table if isinstance(table, pd.DataFrame) else pd.DataFrame(values)
    if np.isnan(values).any():
        raise ValueError(
            f"Q: {describe_entry(table.index, table.columns, np.isnan(values))} is NaN."
        )
    return policy_table(
        table.index.rename("state"), table.columns, row_max(table.to_numpy()), values.argmax(1)
    )


def random_policy(model: MDP, seed: int = 0) -> pd.DataFrame:
    """A policy with one available action drawn for each state. Its V is NaN."""
    model = model_of(model)
    return policy_table(
        model.states, model.actions, np.nan, Q_random(model, seed=seed).to_numpy().argmax(1)
    )


def _weights(model: MDP, given: Any) -> np.ndarray:
    """The probability of each action in each state."""
    given = given.policy if isinstance(given, Solution) else given
    if isinstance(given, pd.DataFrame) and "action" in given.columns:
        given = (given.set_index("state") if "state" in given.columns else given)["action"]
    nested = isinstance(given, list) and given and isinstance(given[0], list)
    if nested or getattr(given, "ndim", 1) == 2:
        weights = as_table(model.states, model.actions, given, "policy")
    else:
        weights = np.zeros(model.available.shape)
        weights[
            np.arange(len(weights)),
            locate(model.actions, _by_state(model, given, "policy"), "policy"),
        ] = 1
    weights = np.where(model.terminal[:, None], 1 / len(model.actions), weights)
    for wrong, fault in (
        (~(weights >= 0), "is negative or NaN"),
        ((weights > 0) & ~model.available, "is an unavailable action"),
    ):
        if wrong.any():
            raise ValueError(
                f"policy: {describe_entry(model.states, model.actions, wrong)} {fault}."
            )
    sums = weights.sum(1)
    if (wrong := np.abs(sums - 1) > row_tolerance(len(model.actions))).any():
        raise ValueError(
            f"policy: the probabilities in state {model.states[wrong].tolist()[0]!r} "
            f"sum to {sums[wrong][0]:.6g}."
        )
    return weights / sums[:, None]


def policy_evaluation(model: MDP, policy: Any, *, horizon: float = np.inf) -> pd.Series:
    """A policy's exact values: infinite where, at discount 1, it keeps earning or paying for ever.

    `policy` is a policy table, a Solution, an action for each state, or state by action
    probabilities. The model's horizon only cuts learning; pass `horizon` to limit the sum.
    """
    model = model_of(model).replace(discount=discount_of(model))
    horizon = checks.count_or_infinity("horizon", horizon)
    chain = under_policies(model, _weights(model, policy)[None])
    if horizon == np.inf:
        found = chains.values(chain, model.discount)
    else:
        batch = ways.Batch.of(chain, np.array([model.discount]), np.array([horizon]))
        found = ways.choose(model, horizon).returns(batch)[0]
    return pd.Series(found, model.states, name="V")


def _measure(x: Solution | Sweep, name: str) -> Any:
    if isinstance(x, Sweep):
        return x.scores(name)
    if not isinstance(x, Solution):
        raise TypeError(f"{name} takes a Solution or a Sweep, not {type(x).__name__}.")
    if isinstance(x.source, Runs):
        return float(x.source.final(name)[0])
    model, values, discount = x.model, x.source.table[None], np.array([x.model.discount])
    if name == "value_error":
        return float(quality.value_errors(model, values, discount)[0])
    chosen = np.where(np.arange(len(model.actions)) == x.source.actions[:, None], 0.0, -1)[None]
    horizon, endless, _ = model.limits(model.horizon)
    return float(
        quality.regrets(model, chosen, discount, np.array([horizon]), np.array([endless]))[0]
    )


def regret(x: Solution | Sweep) -> Any:
    """The best expected discounted return within the run's horizon, less the greedy policy's.

    Both are exact, and ties are split evenly. A float for a Solution, a DataArray for a Sweep.
    """
    return _measure(x, "regret")


def value_error(x: Solution | Sweep) -> Any:
    """The RMS error of `max Q` against the optimal values, over reachable non-terminal states."""
    return _measure(x, "value_error")


def gw_plot(x: MDP | Solution | Sweep, ax: "Axes | None" = None, **setting: Any) -> "Axes":
    """Draw a gridworld with its values and best actions and, for a Sweep, how far seeds agree."""
    from jaxtd.analysis import gridplot

    model = model_of(x)
    if setting and not isinstance(x, Sweep):
        raise TypeError(
            f"Only a Sweep has settings to choose among, such as {next(iter(setting))}."
        )
    if isinstance(x, MDP):
        return gridplot.draw(model, None, None, 1, model.name, ax)
    if isinstance(x, Solution):
        tables, title = x.Q.to_numpy()[None], f"{model.name}: {label(x.method)}"
    else:
        everything = Q_values(x)
        place = selection.one_setting(everything, setting)
        tables = everything.isel(place).values.reshape(-1, *model.available.shape)
        tables = tables[x.status["steps"].isel(place).values.ravel() > 0]
        if not len(tables):
            raise ValueError("The sweep was interrupted before any run of this setting began.")
        title = (
            f"{model.name}: {selection.describe(selection.labels_at(everything, place))}".rstrip(
                ": "
            )
        )
    best = quality.greedy(tables)
    shares = np.einsum("rsa,rs->sa", best, 1 / np.maximum(best.sum(2), 1)) / len(tables)
    return gridplot.draw(
        model, row_max(tables).mean(0, dtype=float), shares, len(tables), title, ax
    )
