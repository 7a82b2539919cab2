"""Numbers as people and spreadsheets write them. One decimal mark holds for a whole table."""

import itertools
import re
from collections.abc import Callable

import numpy as np

_LEADING = r"[+-]?[1-9]\d{0,2}"
_SPACES = " '\u00a0\u202f"
# Thousands separators where nothing else could be meant: 1,200.5 or 1.000.000 or 1 200.
_GROUPED = re.compile(
    rf"{_LEADING}(?:([,.])\d{{3}}(?:\1\d{{3}})*(?:\1\d{{3}}|(?!\1)[,.]\d+)"
    rf"|(?:[{_SPACES}]\d{{3}})+(?:[,.]\d+)?)"
)
_EITHER_WAY = re.compile(rf"{_LEADING}[,.]\d{{3}}")
Columns = dict[str, list[str]]
Refuse = Callable[[str, np.ndarray, str], None]  # a column, a mask of its cells, and their fault


def _ungrouped(cell: str) -> str:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(cell)
    return re.sub(f"[{grouped[1] or _SPACES}]", "", cell) if grouped else cell


def _is_decimal(mark: str, columns: Columns) -> bool:
    """Whether a cell shows this to be the decimal mark, as 0,8 does and 1,000 does not."""
    cells = itertools.chain(*columns.values())
    return any(mark in cell and not _EITHER_WAY.fullmatch(cell) for cell in cells)


def _quotient(cell: str) -> float:
    """A number, a fraction such as 1/3 or a percentage; NaN for anything else."""
    above, slash, below = (cell[:-1] + "/100" if cell.endswith("%") else cell).partition("/")
    try:
        return float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return np.nan


def _plain(cells: list[str]) -> np.ndarray | None:
    """The numbers, if all are written as Python writes them."""
    try:
        return np.array(cells, float)
    except ValueError:
        return None


def read(columns: Columns, may_group: bool, refuse: Refuse) -> dict[str, np.ndarray]:
    """The columns' numbers. With `may_group`, as between semicolons, 1.000 may be a thousand."""
    values = {name: x for name in columns if (x := _plain(columns[name])) is not None}
    others = [name for name in columns if name not in values]
    columns = columns | {name: list(map(_ungrouped, columns[name])) for name in others}

    def forbid(name: str, mark: str, fault: str) -> None:
        refuse(name, np.array([mark in cell for cell in columns[name]]), fault)

    if others and _is_decimal(",", columns):
        for name in columns:
            forbid(name, ".", "has a point among decimal commas")
    else:
        for name in others:
            forbid(name, ",", "is ambiguous; write it without the comma")
        if may_group and not _is_decimal(".", columns):
            for name in filter(lambda x: x != "probability", columns):
                forbid(name, ".", "is ambiguous; drop the point or add a decimal")
    for name in others:
        values[name] = np.array([_quotient(cell.replace(",", ".")) for cell in columns[name]])
    for name in columns:
        refuse(name, np.isnan(values[name]), "is not a number")
    return values
