"""Checks of plain arguments, each naming the argument at fault."""

import math
import numbers
import sys
from typing import Any

import numpy as np

CUT = 1000  # steps after which an episode is cut when there is no horizon


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number in [low, high]."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    size: Any = abs(value)  # a Python integer can be too large to convert
    if not (size <= sys.float_info.max and low <= float(value) <= high):
        bounds = "finite" if (low, high) == (-math.inf, math.inf) else f"in [{low:g}, {high:g}]"
        raise ValueError(f"{name} must be {bounds}, not {value}.")
    return float(value)


def count(name: str, value: Any, low: int = 1, high: int = 2**62) -> int:
    """A whole number in [low, high]; 1e6 will do."""
    if number(name, value) != int(value) and not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a whole number, not {value}.")
    if not low <= int(value) <= high:
        bound = f"at least {low}" if value < low else f"at most {high:,}"
        raise ValueError(f"{name} must be {bound}, not {value}.")
    return int(value)


def count_or_infinity(name: str, value: Any) -> float:
    """A number of steps that may be `math.inf`."""
    infinite = isinstance(value, numbers.Real) and value == math.inf
    return math.inf if infinite else count(name, value, high=2**31 - 1)


def discount(value: Any) -> float:
    """A discount in (0, 1]."""
    if not 0 < number("discount", value) <= 1:
        raise ValueError(f"discount must be in (0, 1], not {value}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, choices: Any) -> Any:
    """One of a few names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def floats(name: str, value: Any) -> np.ndarray:
    """A float64 array."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Say what they stand for with .filled(...).")
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None


def flags(name: str, value: Any) -> np.ndarray:
    """An array of True and False. NumPy alone would take NaN, and any text, for True."""
    if np.isnan(given := floats(name, value)).any():
        raise ValueError(f"{name} must hold True or False, not NaN.")
    return given != 0
