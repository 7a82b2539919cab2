"""Read and write models as tables with a row per outcome."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from jaxtd.models import numerals
from jaxtd.models.labels import as_labels
from jaxtd.models.outcomes import Listed, OutcomeError, Outcomes
from jaxtd.models.source import Source
from jaxtd.text import FORMULA, read_text, write_csv

if TYPE_CHECKING:
    from jaxtd.models.mdp import MDP

REQUIRED = ("state", "action", "next_state", "probability", "reward")
COLUMNS = (*REQUIRED, "terminal", "noise")
LIKE_TERMINAL = ("done", "ends", "ended", "terminated", "isdone", "isterminal")
TRUE, FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0", "")
HEADER_WITHIN = 20  # lines; titles and comments may come first


def _squeezed(header: Any) -> str:
    return re.sub(r"[\W_]", "", str(header)).lower()


def _column_name(header: Any) -> str | None:
    squeezed = _squeezed(header)
    return next((name for name in COLUMNS if name.replace("_", "") == squeezed), None)


def _find_header(text: str, name: str) -> tuple[int, str]:
    """The line and the separator that give the most of the required columns."""
    lines = text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]

    def found(place: tuple[int, str]) -> int:
        cells = next(
            csv.reader([lines[place[0]][:10_000]], delimiter=place[1], skipinitialspace=True)
        )
        return len(set(map(_column_name, cells)) & set(REQUIRED))

    best = max(((line, sep) for line in range(len(lines)) for sep in ",;\t|"), key=found)
    if not found(best):
        raise ValueError(f"{name} has no header line with the columns {', '.join(REQUIRED)}.")
    return best


def _read_file(path: str | os.PathLike[str]) -> tuple[pd.DataFrame, bool]:
    """A file's cells as text, indexed by line, and whether a point may group thousands."""
    text = read_text(path)
    header, separator = _find_header(text, str(path))
    # Blank lines stand in for any title, which keeps line numbers and hides its quotes.
    body = io.StringIO("\n" * header + text.split("\n", header)[-1])
    try:
        cells = pd.read_csv(
            body,
            sep=separator,
            header=None,
            skiprows=header,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        reason = str(error).split("error: ")[-1].strip()
        raise ValueError(f"{path}: {reason}. Quote any cell that holds {separator!r}.") from None
    stripped = np.frompyfunc(str.strip, 1, 1)(cells.to_numpy())
    cells = pd.DataFrame(stripped, cells.index + header + 1, dtype=object)
    frame = cells.iloc[1:].set_axis(cells.iloc[0], axis=1)
    return frame, separator != ","


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes and texts, so that a cell is read once however often it comes."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    return codes, list(map(str, cells.astype(object).fillna("").tolist()))


def _flags(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are true, and which are neither true nor false."""
    codes, cells = _distinct(column)
    text = np.strings.lower(cells)
    return np.isin(text, TRUE)[codes], ~np.isin(text, TRUE + FALSE)[codes]


class _Table:
    """The known columns of a table, with errors that name the line."""

    def __init__(self, frame: pd.DataFrame, where: str) -> None:
        self.where = where
        names = [_column_name(header) for header in frame.columns]
        for name in COLUMNS:
            if names.count(name) > 1 or (name in REQUIRED and name not in names):
                fault = "twice" if name in names else "missing"
                raise ValueError(
                    f"The column {name!r} is {fault}; the header is {list(frame.columns)}."
                )
        others = frame.loc[:, [_squeezed(header) in LIKE_TERMINAL for header in frame.columns]]
        frame = frame.set_axis(names, axis=1).loc[:, [name is not None for name in names]]
        blank = np.ones(len(frame), bool)
        for _, column in frame.items():
            blank[blank] = column[blank].isna() | (column[blank] == "")
        self.frame, self.like_terminal = frame[~blank], others[~blank]
        if self.frame.empty:
            raise ValueError("The model is empty: the table has no rows.")

    def fail(self, entry: Any, message: str) -> NoReturn:
        raise ValueError(f"{self.where} {self.frame.index[int(entry)]}: {message}") from None

    def refuse(self, name: str, bad: Any, fault: str) -> None:
        if bad.any():
            entry = np.argmax(bad)
            state, action, cell = (
                self.frame[x].iloc[[entry]].tolist()[0] for x in ("state", "action", name)
            )
            self.fail(entry, f"{name} {cell!r} {fault} (state {state!r}, action {action!r}).")

    def labels(self, *names: str, guarded: bool) -> tuple[np.ndarray, list[Any]]:
        """Codes for these columns end to end, and the distinct labels in order of appearance."""
        codes, spellings = pd.factorize(pd.concat([self.frame[name] for name in names]))
        empty = np.append(spellings == "", True)[codes]  # a missing cell's code is -1
        for name, cells in zip(names, np.split(empty, len(names)), strict=True):
            self.refuse(name, cells, "is empty")
        if guarded:
            spellings = spellings.str.replace(f"^'(?={FORMULA})", "", regex=True)
        # An accent is the same whether typed as one character or two.
        plain = [
            unicodedata.normalize("NFC", x) if isinstance(x, str) else x for x in spellings.tolist()
        ]
        merged = pd.factorize(pd.Index(plain, tupleize_cols=False))[0]
        return merged[codes], spellings[np.unique(merged, return_index=True)[1]].tolist()

    def numbers(self, may_group: bool) -> dict[str, np.ndarray]:
        names = [name for name in ("probability", "reward", "noise") if name in self.frame]
        codes, texts = {}, {}
        for name in names:
            if not pd.api.types.is_numeric_dtype(self.frame[name]):
                codes[name], texts[name] = _distinct(self.frame[name])
        if "noise" in texts:
            texts["noise"] = [cell or "0" for cell in texts["noise"]]
        read = numerals.read(
            texts, may_group, lambda name, bad, fault: self.refuse(name, bad[codes[name]], fault)
        )
        return {
            name: read[name][codes[name]] if name in read else np.asarray(self.frame[name], float)
            for name in names
        }

    def flags(self) -> np.ndarray | None:
        if "terminal" not in self.frame:
            return None
        marked, unclear = _flags(self.frame["terminal"])
        self.refuse("terminal", unclear, "is neither true nor false")
        return marked

    def check_ends(self, ending: np.ndarray) -> None:
        """Refuse a column such as `done` if to ignore it would let an episode go on."""
        for header, cells in self.like_terminal.items():
            marked, unclear = _flags(cells)
            if not unclear.any() and (dropped := marked & ~ending).any():
                self.fail(
                    dropped.argmax(),
                    f"{header!r} is true, but the episode would go on. "
                    "Rename that column 'terminal' if it marks ends, or else drop it.",
                )

    def check_spelling(self, states: list[Any], state: np.ndarray, next_state: np.ndarray) -> None:
        """Refuse a column of next states that spells every state another way, as 2.0 for 2."""
        own = state.max() + 1  # the states with rows come first
        if next_state.min() < own:
            return
        loose = [re.sub(r"\.0+$", "", str(x)).casefold() for x in states]
        twins = dict(zip(loose[:own], states, strict=False))
        if (alike := np.array([x in twins for x in loose])[next_state]).any():
            twin = twins[loose[next_state[alike.argmax()]]]
            self.refuse("next_state", alike, f"has no rows. If it is {twin!r}, write both alike")


def named(source: Any) -> dict[str, Any]:
    """The default name of a model from a file."""
    return {"name": Path(source).stem} if isinstance(source, str | os.PathLike) else {}


def read(source: Any, build: Callable[[Source], "MDP"]) -> "MDP":
    """Build a model from a file or DataFrame, adding the line to any error in an outcome."""
    is_file = isinstance(source, str | os.PathLike)
    if not is_file and not isinstance(source, pd.DataFrame):
        raise TypeError(f"source must be a path or a DataFrame, not {type(source).__name__}.")
    frame, may_group = _read_file(source) if is_file else (source, False)
    table = _Table(frame, f"{source}, line" if is_file else "Row")
    codes, states = table.labels("state", "next_state", guarded=is_file)
    action_codes, actions = table.labels("action", guarded=is_file)
    numbers, ends = table.numbers(may_group), table.flags()

    state_codes, next_codes = np.split(codes, 2)
    table.check_spelling(states, state_codes, next_codes)
    pair = state_codes * len(actions) + action_codes
    listed = Listed(
        pair, next_codes, numbers["probability"], numbers["reward"], ends, numbers.get("noise")
    )
    terminal = np.arange(len(states)) > state_codes.max()
    labels = as_labels(states, "state"), as_labels(actions, "action")
    try:
        model = build(Source(*labels, listed, terminal))
    except OutcomeError as error:
        table.fail(error.entry, str(error))
    if ends is None:
        table.check_ends(model.terminal[next_codes] | model.terminal[state_codes])
    return model


def write(
    outcomes: Outcomes,
    states: pd.Index,
    actions: pd.Index,
    terminal: np.ndarray,
    path: str | os.PathLike[str] | None,
) -> pd.DataFrame:
    """The table of a model's outcomes, with the optional columns only where they say something."""
    state, action = np.divmod(outcomes.pair, len(actions))
    cells = (
        states[state],
        actions[action],
        states[outcomes.next_state],
        outcomes.probability,
        outcomes.reward,
    )
    frame = pd.DataFrame(dict(zip(REQUIRED, cells, strict=True)))
    if (outcomes.ends != terminal[outcomes.next_state]).any():
        frame["terminal"] = outcomes.ends
    if outcomes.noise is not None:
        frame["noise"] = outcomes.noise
    if path is not None:
        write_csv(frame, path)
    return frame
