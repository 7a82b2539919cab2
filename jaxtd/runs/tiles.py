"""Group runs by the program they need, and cut the groups into tiles."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd import core
from jaxtd.core.access import OLD_XLA, WIDE
from jaxtd.core.layout import height
from jaxtd.runs.plan import Plan
from jaxtd.runs.settings import Setting, Unsaved
from jaxtd.runs.tile import Shape

CPU_LANES = (1, 4, 16, WIDE if OLD_XLA else 32)
CACHE_BYTES = 8 * 2**20  # of tables in a tile that has more runs than lanes
CPU_BYTES = 144 * 2**20  # of tables in a tile, at the most
RECORD_SLOTS = 2**18  # in a CPU tile; more are slow to clear
ACCELERATOR_BYTES = 2**31
ACCELERATOR_LANES = 2**18
UNSHARED_RUNS = 2**14  # an accelerator's workers do not split fewer


class Kind(NamedTuple):
    """What runs must share to share a compiled program."""

    agent: Any  # the pytree's structure
    window: int
    initial: Any


class Group(NamedTuple):
    """The settings of one kind."""

    kind: Kind
    settings: list[int]
    table_words: int
    persists: bool  # the method knows more between episodes than its values and counts


def _window(setting: Setting) -> int:
    return setting.agent.method.window(math.inf if setting.endless else setting.horizon)


def _kind(setting: Setting, agent: core.Agent) -> Kind:
    """A run's kind depends on its own setting alone, and so then do its results."""
    initial = (
        id(setting.initial)
        if isinstance(setting.initial, np.ndarray)
        else type(setting.initial) is tuple
    )
    return Kind(jax.tree.structure(agent), _window(setting), initial)


def same_memory(old: Setting, new: Setting) -> bool:
    """Whether what a run remembered under one setting means the same under another."""
    before, after = old.agent.method, new.agent.method
    if isinstance(before, Unsaved):
        return before.name.split("(")[0] == type(after).__name__
    return _shape_of_memory(old) == _shape_of_memory(new)


def _shape_of_memory(setting: Setting) -> Any:
    method = setting.agent.method
    lag = method.n_step if isinstance(method, core.NStepSarsa) else None
    return type(method).__name__, method.tree_flatten()[1], _window(setting), lag


def _extra_words(method: core.Method, actions: int) -> int:
    """What the method's own columns add to a state's row. To compute them would compile."""
    row = jax.ShapeDtypeStruct((1, actions), np.float32)
    return sum(x.size for x in jax.eval_shape(lambda x: method.columns(x), row).values())


def groups(plan: Plan) -> list[Group]:
    """The plan's settings by kind."""
    members: dict[Kind, list[int]] = {}
    for i, kind in enumerate(map(_kind, plan.settings, plan.agents)):
        members.setdefault(kind, []).append(i)
    found = []
    for kind, settings in members.items():
        method = plan.settings[settings[0]].agent.method
        states, actions = plan.model.available.shape
        extra = plan.model.cached(("columns", kind.agent), partial(_extra_words, method, actions))
        width = 2 * actions + extra
        words = width * height(states, width, method.notes(kind.window, states))
        hidden = extra > 0 or not method.reads_plainly
        found.append(Group(kind, settings, words, hidden and not method.forgets))
    return found


def _floor_power(value: float, base: int = 2) -> int:
    return base ** int(math.log(max(value, 1), base) + 1e-9)


def cpu_shape(runs: int, run_bytes: int) -> Shape:
    """The tile for about this many runs. Widths are few, since each is compiled separately."""
    most = min(1 if runs < 4 else max(2 * runs - 1, 16), CPU_BYTES // run_bytes)
    capacity = lanes = max(width for width in CPU_LANES if width <= max(most, 1))
    while (
        lanes == CPU_LANES[-1]
        and capacity < min(runs, 512)
        and 4 * capacity * run_bytes <= CACHE_BYTES
    ):
        capacity *= 4
    return Shape(lanes, capacity, min(max(RECORD_SLOTS // capacity, 512), 2**16))


def accelerator_shape(runs: int, run_bytes: int) -> Shape:
    """As wide as fits, since launches dominate, with the loop's condition checked seldom."""
    slots = 128
    fit = _floor_power(ACCELERATOR_BYTES / (run_bytes + 16 * slots), 4)
    lanes = min(_floor_power(4 * runs - 1, 4), ACCELERATOR_LANES, fit)
    return Shape(lanes, lanes, max(slots, min(2**22 // lanes, 2**14)), burst=8)


class Cut(NamedTuple):
    """The runs of one tile, by their places among its group's."""

    group: Group
    shape: Shape
    places: range

    def runs(self, seeds: int) -> np.ndarray:
        """The runs' numbers in the plan."""
        places = self.places
        setting, seed = np.divmod(np.arange(places.start, places.stop, places.step), seeds)
        settings = np.array(self.group.settings[setting[0] : setting[-1] + 1])
        return settings[setting - setting[0]] * seeds + seed


def _cut(plan: Plan, group: Group, word: np.dtype, workers: int, platform: str) -> Iterator[Cut]:
    """Tiles of nearly equal size, in a number that the workers can share evenly."""
    runs = len(group.settings) * len(plan.seeds)
    run_bytes = group.table_words * word.itemsize
    if group.table_words >= 2**31:
        raise ValueError("A run's tables would exceed 2**31 entries.")
    size = min(runs, -(-plan.runs // workers))
    if platform == "cpu":
        shape = cpu_shape(size, run_bytes)
    else:
        # An empty lane costs as much as a full one, and a narrow tile as much as a wider.
        shape = accelerator_shape(max(size, min(runs, UNSHARED_RUNS)), run_bytes)
        size = shape.capacity
    # A tile also holds its runs' curves until it is done.
    size = min(size, shape.capacity, max(2**24 // plan.budget.records, shape.lanes))
    count = -(-runs // size)
    if count > 1:
        count = -(-count // workers) * workers
    size = min(size, -(-runs // (count * shape.lanes)) * shape.lanes)
    # Some settings take longer than others, so tiles that refill their lanes are dealt all.
    mixed = len(group.settings) > 1 and shape.capacity > shape.lanes
    hands = min(workers, count) if mixed else 1
    for first in range(0, runs, hands * size):
        deck = range(runs)[first : first + hands * size]
        yield from (Cut(group, shape, deck[i::hands]) for i in range(min(hands, len(deck))))


def cut(
    plan: Plan, found: list[Group], word: np.dtype, workers: int, platform: str
) -> Iterator[Cut]:
    """Every group's tiles. One of each comes first, so that their programs compile side by side."""
    each = [_cut(plan, group, word, workers, platform) for group in found]
    return itertools.chain([next(tiles) for tiles in each], *each)
