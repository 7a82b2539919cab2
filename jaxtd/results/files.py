"""Results as netCDF files. The format is described in docs/saving.md."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxtd.models import MDP
from jaxtd.planning.optimal import Optimum
from jaxtd.results import dataset
from jaxtd.results.runs import Runs
from jaxtd.runs import encoding
from jaxtd.runs.store import Arrays
from jaxtd.text import replacing

FORMAT = 1


def _loose(arrays: Arrays) -> xr.Dataset:
    """Arrays that share no dimensions."""
    return xr.Dataset(
        {name: ([f"{name}_{i}" for i in range(x.ndim)], x) for name, x in arrays.items()}
    )


def _write(
    path: str | os.PathLike[str],
    data: xr.Dataset,
    model: MDP,
    hidden: Arrays,
    about: dict[str, Any],
) -> None:
    described, model_arrays = encoding.encode_model(model)
    text = json.dumps(encoding.encode(about | {"model": described}))
    shown = {str(name): x.values for name, x in data.items()}
    # netCDF has no tuples or mixed labels. The description keeps them as they are.
    texts = {
        name: np.array([str(x) for x in labels.values], object)
        for name, labels in data.coords.items()
        if labels.dtype == object
    }
    data = data.assign_coords(texts).assign_attrs(
        jaxtd_format=FORMAT,
        checksum=encoding.digest(text, shown, hidden, model_arrays),
        **{f"{name}_version": version for name, version in about["versions"].items()},
    )
    groups = {
        "run": hidden,
        "model": model_arrays,
        "about": {"json": np.frombuffer(text.encode(), np.uint8)},
    }
    with replacing(path) as draft:
        data.to_netcdf(draft, engine="h5netcdf")
        for name, arrays in groups.items():
            _loose(arrays).to_netcdf(draft, "a", group=name, engine="h5netcdf")
        with draft.open("rb+") as file:
            os.fsync(file.fileno())


def save_runs(path: str | os.PathLike[str], kind: str, runs: Runs) -> None:
    """Save learned runs as a "Solution" or a "Sweep"."""
    data = dataset.build(runs.plan, runs.arrays).assign_attrs(complete=int(runs.complete))
    hidden = {name: x for name, x in runs.arrays.items() if name not in data.data_vars}
    about = {"kind": kind, "plan": encoding.encode_plan(runs.plan), "versions": runs.versions}
    _write(path, data, runs.plan.model, hidden, about)


def save_optimum(
    path: str | os.PathLike[str], model: MDP, settings: dict[str, Any], optimum: Optimum
) -> None:
    """Save an exact solution."""
    variables = {"V": ("state", optimum.values), "Q": (("state", "action"), optimum.table)}
    data = xr.Dataset(
        variables, {"state": model.states.to_numpy(), "action": model.actions.to_numpy()}
    )
    about = {"kind": "Solution", "settings": settings, "versions": encoding.versions()}
    _write(path, data, model, {"actions": optimum.actions}, about)


def _group(path: Path, name: str | None) -> tuple[Arrays, dict[Any, Any]]:
    with xr.open_dataset(
        path, engine="h5netcdf", group=name, phony_dims="access", create_default_indexes=False
    ) as data:
        return {str(key): x.values for key, x in data.items()}, data.attrs


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], MDP, Runs | Optimum]:
    """A file's description, model and result, after checking its version and checksum."""
    path = Path(path).expanduser()
    path.open("rb").close()  # a missing or forbidden file keeps its own error
    try:
        shown, attrs = _group(path, None)
        version = attrs.get("jaxtd_format")
        if version == FORMAT:
            hidden, model_arrays, described = (
                _group(path, name)[0] for name in ("run", "model", "about")
            )
            text = described["json"].tobytes().decode()
    except MemoryError:
        raise
    except Exception as error:  # HDF5 reports damage as almost any kind of error
        raise ValueError(f"{path} is damaged, or is not a netCDF file ({error}).") from error
    if version is None:
        raise ValueError(f"{path} was not saved by jaxtd.")
    if version != FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this jaxtd reads up to {FORMAT}. "
            "Upgrade to a newer jaxtd."
        )
    if encoding.digest(text, shown, hidden, model_arrays) != attrs.get("checksum"):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")

    about = encoding.decode(json.loads(text))
    model = encoding.decode_model(about["model"], model_arrays)
    if "plan" not in about:
        return about, model, Optimum(shown["V"], hidden["actions"], shown["Q"])
    plan = encoding.decode_plan(model, about["plan"])
    rows = {name: x.reshape(plan.runs, *x.shape[len(plan.shape) :]) for name, x in shown.items()}
    return about, model, Runs(plan, rows | hidden, about["versions"])
