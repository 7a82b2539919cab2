"""Put what users give in the model's order, by its pandas or xarray labels."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

Axes = tuple[str | None, ...]  # what each axis of an array runs over
PAIRS: Axes = ("state", "action", None)


def entries(values: Iterable[Any], where: str) -> list[Any]:
    """A collection's entries as plain values. Those of JAX and xarray would each be an array."""
    foreign = hasattr(values, "__array__") and not isinstance(values, pd.Series | pd.Index)
    listed = list(np.asarray(values) if foreign else values)
    if all(issubclass(kind, Hashable) for kind in set(map(type, listed))):
        return listed
    if any(not isinstance(x, Hashable) and getattr(x, "ndim", None) != 0 for x in listed):
        raise TypeError(f"{where} must be a flat list, with no lists or arrays inside it.")
    return [x if isinstance(x, Hashable) else x.item() for x in listed]


def locate(index: pd.Index, wanted: Iterable[Hashable], where: str) -> np.ndarray:
    """The positions of labels, or an error that names the first unknown one."""
    listed = wanted if isinstance(wanted, pd.Index) else entries(wanted, where)
    labels = pd.Index(listed, tupleize_cols=False)
    found = index.get_indexer(labels)
    if (found < 0).any():
        raise ValueError(
            f"{where}: unknown {index.name} {labels[found < 0].tolist()[0]!r}. "
            f"The {index.name}s begin {index[:4].tolist()}."
        )
    return found


def aligned(index: pd.Index, given: pd.Index, name: str) -> np.ndarray:
    """Where each label of `index` lies in `given`, which must hold each exactly once."""
    seen = np.bincount(found := locate(index, given, name), minlength=len(index))
    if (seen != 1).any():
        fault = "is missing" if seen[seen != 1][0] == 0 else "appears twice"
        raise ValueError(f"{name}: {index.name} {index[seen != 1].tolist()[0]!r} {fault}.")
    return np.argsort(found)


def is_data_array(kind: type) -> bool:
    """Whether a type is xarray's, which would take a tenth of a second to import."""
    return hasattr(kind, "indexes")


def has_labels(kind: type) -> bool:
    """Whether a type is one whose axes have labels."""
    return issubclass(kind, pd.Series | pd.DataFrame) or is_data_array(kind)


def states_first(values: Any) -> Any:
    """Turn a DataArray over states and actions the way that tables lie."""
    named = is_data_array(type(values)) and set(values.dims) == {"state", "action"}
    return values.transpose("state", "action") if named else values


def _labels(values: Any) -> list[pd.Index | None]:
    if is_data_array(type(values)):
        return [values.indexes.get(name) for name in values.dims]
    return list(values.axes) if has_labels(type(values)) else []


class Order:
    """The order of states and of actions, for input that need not have labels.

    Labels that the model does not use only have to agree with those of the other inputs.
    """

    def __init__(self, states: pd.Index | None, actions: pd.Index | None = None) -> None:
        given = {"state": states, "action": actions}
        self._known = {kind: [] if x is None else [x] for kind, x in given.items()}

    def put(self, name: str, values: Any, cube: Axes = PAIRS) -> Any:
        """`values` in this order. They run over states, then actions, or if 3-D over `cube`."""
        if has_labels(type(values)):
            return self._along(name, states_first(values), cube if values.ndim == 3 else PAIRS)
        if isinstance(values, list | tuple) and any(map(has_labels, set(map(type, values)))):
            return [self._along(name, x, (cube if np.ndim(x) == 2 else PAIRS)[1:]) for x in values]
        return values

    def _along(self, name: str, values: Any, axes: Axes) -> Any:
        labels = _labels(values)
        if axes == PAIRS and len(labels) == 2 and self._transposed(*labels):
            raise ValueError(f"{name} has a row for each action, not for each state. Transpose it.")
        for axis, (kind, given) in enumerate(zip(axes, labels, strict=False)):
            found = None if kind is None or given is None else self._places(name, kind, given)
            values = values if found is None else np.take(np.asarray(values), found, axis)
        return values

    def _transposed(self, rows: pd.Index | None, columns: pd.Index | None) -> bool:
        """Whether a square table lies the wrong way. Any other is refused for its shape."""
        if rows is None or columns is None or len(rows) != len(columns):
            return False
        if "i" in (rows.dtype.kind, columns.dtype.kind):
            return False

        def fits(*kinds: str) -> bool:
            pairs = zip((rows, columns), kinds, strict=True)
            return any(set(x) <= set(index) for x, kind in pairs for index in self._known[kind])

        return fits("action", "state") and not fits("state", "action")

    def _places(self, name: str, kind: str, given: pd.Index) -> np.ndarray | None:
        """Where the entries of an axis are to be taken from, or None if they are in order."""
        numbers, known = pd.RangeIndex(len(given)), self._known[kind]
        row_numbers = given.name is None and given.dtype.kind in "iu"
        if row_numbers and given.equals(numbers):
            return None
        given = given.to_flat_index()
        # A model without labels numbers its states and actions.
        for index in known or [numbers] * bool(numbers.isin(given).all()):
            found = index.get_indexer(given)
            if (found < 0).all():
                continue
            if ((found < 0) | (found == numbers)).all():
                return None
            if row_numbers:
                raise ValueError(
                    f"{name} has integer labels out of order, which could be {kind}s or old row "
                    f"numbers. Name that axis {kind!r} to go by them, or pass an array."
                )
            return aligned(index.rename(kind), given, name)
        if given.is_unique:
            known.append(given)
        return None
