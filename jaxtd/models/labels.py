"""Labels of states and actions, and the start distribution given in terms of them."""

import contextlib
import itertools
import numbers
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxtd import checks
from jaxtd.models.alignment import (
    Order,
    aligned,
    entries,
    has_labels,
    is_data_array,
    locate,
    states_first,
)
from jaxtd.models.outcomes import describe_pair, row_tolerance

Labels = int | Iterable[Hashable]


def _spelled(label: Any) -> str:
    """A label's `repr`, with any set in it in one order."""
    if isinstance(label, frozenset):
        return f"{{{', '.join(sorted(map(_spelled, label)))}}}"
    return f"({', '.join(map(_spelled, label))})" if isinstance(label, tuple) else repr(label)


def _listed(labels: Iterable[Any]) -> list[Any]:
    """A set is sorted: its own order, and so a seed's run, would differ between processes."""
    if not isinstance(labels, set | frozenset):
        return list(labels)
    with contextlib.suppress(TypeError):
        ordered = sorted(labels)
        if all(a < b for a, b in itertools.pairwise(ordered)):  # as frozensets need not be
            return ordered
    return sorted(labels, key=_spelled)


def as_labels(labels: Labels | None, name: str, count: int | None = None) -> pd.Index:
    """An index of unique labels; a count stands for 0, 1, ..."""
    labels = count if labels is None else labels
    if isinstance(labels, numbers.Integral):
        index = pd.Index(range(labels))
    elif isinstance(labels, Iterable) and not isinstance(labels, str):
        whole = isinstance(labels, pd.Index | range) and not isinstance(labels, pd.MultiIndex)
        index = pd.Index(labels if whole else _listed(labels), tupleize_cols=False)
    else:
        raise TypeError(f"{name}s must be a count or a list of labels, not {labels!r}.")
    if count is not None and len(index) != count:
        raise ValueError(f"{name}s has {len(index)} labels, but the model has {count} {name}s.")
    if len(index) == 0:
        raise ValueError(f"The model is empty: it has no {name}s.")
    if index.has_duplicates:
        raise ValueError(f"Duplicate {name} label {index[index.duplicated()].tolist()[0]!r}.")
    return index.rename(name)


def is_label(index: pd.Index, value: Any) -> bool:
    """Whether `value` stands for one label, which may be a tuple or a frozenset, or for several."""
    if isinstance(value, str) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return True
    return pd.api.types.is_hashable(value) and value in index


def _is_mask(listed: list[Any]) -> bool:
    """Three or more zeros and ones cannot be meant as states, since they would repeat one."""
    return pd.api.types.is_bool(listed[0]) or (len(listed) > 2 and set(listed) <= {0, 1})


def state_mask(states: pd.Index, chosen: Any, where: str, order: Order) -> np.ndarray:
    """A mask over states from None, a state, a list of states or a mask."""
    mask = np.zeros(len(states), bool)
    if chosen is None:
        return mask
    if isinstance(chosen, Mapping) and all(map(pd.api.types.is_bool, chosen.values())):
        chosen = [state for state, marked in chosen.items() if marked]
    listed = entries([chosen] if is_label(states, chosen) else chosen, where)
    if len(listed) == len(states) and _is_mask(listed):
        return np.array(order.put(where, chosen) if has_labels(type(chosen)) else listed, bool)
    mask[locate(states, listed, where)] = True
    return mask


def _is_distribution(states: pd.Index, start: list[Any]) -> bool:
    if len(start) != len(states) or not all(isinstance(x, numbers.Real) for x in start):
        return False
    names_every_state = len(set(start)) == len(states) and states.isin(start).all()
    if names_every_state and len(states) == 2 and sum(start) == 1:
        if isinstance(start[0], float | np.floating):
            return True
        raise ValueError(
            f"start={start} could be two states or a distribution. Give {{state: probability}}."
        )
    return not names_every_state


def start_distribution(states: pd.Index, terminal: np.ndarray, start: Any) -> np.ndarray:
    """Probabilities from None, a state, a list of states or a distribution."""
    weights = np.zeros(len(states))
    if start is None:
        weights[~terminal] = 1 / max((~terminal).sum(), 1)
    elif isinstance(start, Mapping | pd.Series):
        given = dict(start.items())
        weights[locate(states, given, "start")] = list(given.values())
    else:
        listed = entries([start] if is_label(states, start) else start, "start")
        if not is_label(states, start) and _is_distribution(states, listed):
            weights[:] = Order(states).put("start", start) if has_labels(type(start)) else listed
        else:
            np.add.at(weights, locate(states, listed, "start"), 1 / max(len(listed), 1))
    if not (weights >= 0).all():
        state = states[~(weights >= 0)].tolist()[0]
        raise ValueError(f"start: the probability of state {state!r} is negative or NaN.")
    if not weights[~terminal].any():
        raise ValueError("start: there is no state to start in that is not terminal.")
    if not abs(weights.sum() - 1) <= row_tolerance(np.count_nonzero(weights)):
        raise ValueError(f"start: the probabilities sum to {weights.sum():.6g}, not 1.")
    return weights if abs(weights.sum() - 1) < 1e-12 else weights / weights.sum()


def as_table(states: pd.Index, actions: pd.Index, values: Any, name: str) -> np.ndarray:
    """A (states, actions) array from an array, or from a table aligned by label."""
    values = states_first(values)
    if is_data_array(type(values)) and values.dims == ("state", "action"):
        values = values.to_pandas()
    if isinstance(values, pd.DataFrame):
        values = values.iloc[
            aligned(states, values.index, name), aligned(actions, values.columns, name)
        ].to_numpy()
    table = checks.floats(name, Order(states, actions).put(name, values))
    if table.shape != (len(states), len(actions)):
        raise ValueError(f"{name} must have shape {len(states), len(actions)}, not {table.shape}.")
    return table


def describe_entry(states: pd.Index, actions: pd.Index, mask: np.ndarray) -> str:
    """Name the first entry that a (states, actions) mask marks."""
    return "the entry for s" + describe_pair(states, actions, int(mask.argmax()))[1:]
