"""Naming settings of a sweep."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxtd.text import some

ALIASES = {"method": "algorithm", "Q": "Q_init"}


def swept(data: xr.DataArray) -> list[str]:
    """The dimensions of settings: those before `seed`."""
    return [str(dim) for dim in data.dims[: data.dims.index("seed")]]


def _position(data: xr.DataArray, dim: str, value: Any) -> int:
    labels = data[dim].values.tolist()
    number = f"{value:.12g}" if isinstance(value, int | float | np.number) else None
    for candidate in (value, number and float(number), number, str(value)):
        if candidate is not None and candidate in labels:
            return labels.index(candidate)
    raise ValueError(f"{dim}={value!r} is not in the sweep, which has {some(labels)}.")


def positions(data: xr.DataArray, selection: Mapping[str, Any]) -> dict[Hashable, Any]:
    """Labels, or lists of labels, by dimension as positions."""
    dims, found = [*swept(data), "seed"], {}
    for name, value in selection.items():
        dim = ALIASES.get(name, name)
        if dim not in dims:
            raise ValueError(f"{name} was not swept. The dimensions are {', '.join(dims)}.")
        several = isinstance(value, list | range) or getattr(value, "ndim", 0) == 1
        if several and not len(value):
            raise ValueError(f"{name} is an empty list.")
        found[dim] = (
            [_position(data, dim, x) for x in value] if several else _position(data, dim, value)
        )
    return found  # type: ignore[return-value]


def one_setting(
    data: xr.DataArray,
    selection: Any,
    dims: list[str] | None = None,
    rest: Mapping[Hashable, Any] = {},
) -> dict[Hashable, Any]:
    """The position along every swept dimension of a setting given as a dict or a bare label.

    `rest` gives the positions that the setting leaves out.
    """
    dims = swept(data) if dims is None else dims
    if not isinstance(selection, Mapping):
        varied = [dim for dim in dims if data.sizes[dim] > 1] or dims
        varied = [dim for dim in varied if not isinstance(rest.get(dim), int)] or varied
        if len(varied) != 1:
            raise ValueError(f"Name the setting {selection!r} as a dict with {', '.join(dims)}.")
        selection = {varied[0]: selection}
    found = {dim: 0 for dim in dims if data.sizes[dim] == 1} | dict(rest)
    found |= positions(data, selection)
    if unclear := [dim for dim in dims if not isinstance(found.get(dim), int)]:
        choices = "; ".join(f"{dim}= ({some(data[dim].values.tolist())})" for dim in unclear)
        raise ValueError(f"Choose one value of {choices}.")
    return found


def settings(
    data: xr.DataArray, selection: Mapping[str, Any], apart: tuple[str, ...] = ()
) -> Iterator[dict[Hashable, Any]]:
    """The positions of every setting that a selection leaves, over all dimensions but `apart`."""
    chosen = positions(data, selection)
    dims = [dim for dim in swept(data) if dim not in apart]
    options = [np.atleast_1d(chosen.get(dim, np.arange(data.sizes[dim]))).tolist() for dim in dims]
    rest = {dim: x for dim, x in chosen.items() if dim not in dims}
    for place in np.ndindex(*map(len, options)):
        yield rest | {
            dim: options[k][i] for k, (dim, i) in enumerate(zip(dims, place, strict=True))
        }


def labels_at(data: xr.DataArray, place: Mapping[Hashable, Any]) -> dict[str, Any]:
    """The labels of a setting's positions."""
    return {
        dim: data[dim].values.tolist()[place[dim]]
        for dim in swept(data)
        if isinstance(place.get(dim), int)
    }


def describe(setting: Mapping[str, Any]) -> str:
    """A setting in a few words."""
    return ", ".join(
        str(x) if dim in ("algorithm", "config") else f"{dim}={x}" for dim, x in setting.items()
    )
