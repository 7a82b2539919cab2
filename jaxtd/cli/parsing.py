"""Turn command-line text into settings and models. It is parsed, never evaluated."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jaxtd as td
from jaxtd.text import read_text

WORDS = {"inf": math.inf, "true": True, "false": False}
SCHEDULES = {x: getattr(td, f"schedule_{x}") for x in ("exp", "exp2", "log", "harmonic", "linear")}
FUNCTIONS = SCHEDULES | {"linspace": np.linspace, "geomspace": np.geomspace}
BUILT_IN = {x: getattr(td.models, x) for x in td.models.__all__ if x not in ("MDP", "read_maze")}
Arguments = tuple[list[Any], dict[str, Any]]


def _value(node: ast.expr, functions: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(id=name):
            return WORDS.get(name.lower(), name)
        case ast.Call(func=ast.Name(id=name)) if name.removeprefix("schedule_") in functions:
            plain, named = _values(node, {})
            return functions[name.removeprefix("schedule_")](*plain, **named)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise SyntaxError from None


def _values(call: ast.Call, functions: Mapping[str, Any]) -> Arguments:
    named: dict[str, Any] = {}
    for keyword in call.keywords:
        if keyword.arg is None:
            raise SyntaxError
        if keyword.arg in named:
            raise TypeError(f"{keyword.arg} is given twice")
        named[keyword.arg] = _value(keyword.value, functions)
    return [_value(x, functions) for x in call.args], named


def _arguments(text: str, option: str, functions: Mapping[str, Any]) -> Arguments:
    """Values separated by commas, the plain and the named."""
    if re.search(r"\d,0\d\d", text):
        raise ValueError(f"{option}: commas separate values, not thousands as in {text!r}.")
    try:
        match ast.parse(f"_({text})", mode="eval").body:
            case ast.Call(func=ast.Name()) as call if call.args or call.keywords:
                return _values(call, functions)
        raise SyntaxError
    except SyntaxError:
        raise ValueError(
            f"{option}: cannot read {text!r}. Use numbers, names, or {', '.join(functions)}."
        ) from None
    except TypeError as error:
        raise TypeError(f"{option}: cannot read {text!r}: {error}.") from None


def setting(name: str, texts: Sequence[str]) -> Any:
    """One value, or a list of them, from each use of an option."""
    option = "--" + name.strip("_").replace("_", "-")
    plain, named = _arguments(",".join(texts), option, FUNCTIONS)
    if named:
        raise ValueError(f"{option} takes values, not {next(iter(named))}=.")
    values = [
        x for item in plain for x in (item.tolist() if isinstance(item, np.ndarray) else [item])
    ]
    return values[0] if len(values) == 1 else values


def configs(texts: Sequence[str]) -> dict[str, Any]:
    """Named settings, each as `label: option=value, ...`."""
    found = {}
    for text in texts:
        label, _, body = (part.strip() for part in text.rpartition(":"))
        # Names may be spelled as the command's own options are.
        options = re.sub(r"\blambda\b", "lambda_", re.sub(r"(?<=[a-z])-(?=[a-z])", "_", body))
        plain, named = _arguments(options, "--config", FUNCTIONS)
        if plain or (label or body) in found:
            raise ValueError(
                f"--config takes a new label and options, as in 'a: n_step=5', not {text!r}."
            )
        found[label or body] = named
    return found


def model(name: str, discount: Any, **options: Any) -> td.MDP:
    """A file's model, a built-in one or Gymnasium's. `options` are `start` and `slip`."""
    path, given = (
        Path(name).expanduser(),
        {key: x for key, x in options.items() if x not in (None, [])},
    )
    head, bracket, rest = name.replace("-", "_", name.partition("(")[0].count("-")).partition("(")
    if path.is_file():
        if path.suffix == ".nc":
            raise ValueError(f"{name} is a saved result. Pass --continue, or use jaxtd show.")
        if (
            path.suffix.lower() not in (".csv", ".tsv")
            and "probability" not in read_text(path).lower()
        ):
            return td.read_maze(path, **given)
        if "slip" in given:
            raise ValueError("--slip applies to maze files.")
        return td.MDP.from_table(path, **given)
    if head not in BUILT_IN and "-v" not in name:
        raise ValueError(
            f"{name!r} is not a file, a Gymnasium id, or one of {', '.join(BUILT_IN)}."
        )
    if given:
        raise ValueError(f"--{next(iter(given))} applies to files, and {name} is not one.")
    if head in BUILT_IN:
        return _arguments(f"{head}({rest if bracket else ')'}", "MODEL", BUILT_IN)[0][0]
    if discount is None:
        raise ValueError(f"The Gymnasium model {name} needs --discount.")
    return td.MDP.from_gymnasium(
        name, discount=discount[0] if isinstance(discount, list) else discount
    )
