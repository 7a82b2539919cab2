"""Learn one tile of runs, on whichever thread, process or machine is given the job."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.core import Agent
from jaxtd.core.access import from_words
from jaxtd.core.method import BLOCK
from jaxtd.core.records import Tally
from jaxtd.core.run import Position
from jaxtd.models import MDP
from jaxtd.runs import kernel, store, thread, tile
from jaxtd.runs.evaluations import Evaluations
from jaxtd.runs.kernel import Round
from jaxtd.runs.matrix import Form, pack
from jaxtd.runs.own_code import defines
from jaxtd.runs.plan import Budget
from jaxtd.runs.store import Arrays
from jaxtd.runs.tile import Given, Shape

CALL_SECONDS = 0.1  # the aim for one call of the kernel, between which a job can be stopped
CALL_TICKS = 2**25  # times actions, in the first call
GROWTH = 16  # from one call's work to the next's, at the most
_unfusable: set[Any] = set()


class Job(NamedTuple):
    """A tile's work. Arrays, and the agent's leaves, have one entry a run."""

    agent: Agent
    discount: np.ndarray
    horizon: np.ndarray
    endless: np.ndarray
    seeds: np.ndarray
    initial: Any  # values that broadcast to (runs, states, actions), or a (low, high) pair
    window: int
    persists: bool
    shape: Shape
    budget: Budget
    word: np.dtype
    earlier: Arrays | None = None  # where the runs had got to
    seconds: float = math.inf  # after which to hand back what there is
    device: Any = None


class Watcher(NamedTuple):
    """A local job's line to its caller."""

    stopped: Callable[[], bool] = lambda: False
    progress: Callable[[int], None] = lambda done: None
    events: Callable[[Any], None] | None = None
    # The result's own rows, which hold any `earlier` ones. The job fills them in, to save a copy,
    # but only once `progress` has returned.
    rows: Mapping[str, np.ndarray] = {}


class _Learner:
    def __init__(self, model: MDP, job: Job, watcher: Watcher, device: Any) -> None:
        self.model, self.job, self.watcher, self.platform = model, job, watcher, device.platform
        self.budget, self.runs, self.device = job.budget, len(job.seeds), device
        self.structure = jax.tree.structure(job.agent), self.budget.matrix
        self.fused = (
            self.platform == "cpu" and not watcher.events and self.structure not in _unfusable
        )
        may_loop = not job.agent.method.built_in and defines(job.agent.method, "update")
        ticks = CALL_TICKS // GROWTH**2 if may_loop else CALL_TICKS
        self.fuel = max(
            ticks // (BLOCK * (job.shape.lanes + 4) * len(model.actions)), job.shape.burst
        )
        self.deadline = time.monotonic() + job.seconds
        threads = 1 if self.platform == "cpu" else thread.cores()  # on a CPU each core has a tile
        self.evaluations = Evaluations(model, (job.discount, job.horizon, job.endless), threads)

        def place() -> Any:
            # Each run brings its own discount and horizon.
            task = model.task(horizon=1, dtype=self.budget.dtype, matrix=self.budget.matrix)
            return jax.device_put(task.replace(discount=None, horizon=None, endless=None), device)

        self.task = model.cached(("placed", self.budget.dtype, self.budget.matrix, device), place)
        rows = store.layout(self.budget, (), job.word, resumable=True)
        del rows["Q"], rows["Q_N"]
        own = rows.keys() - watcher.rows.keys()
        self.piece = {name: np.zeros((self.runs, *rows[name][0]), rows[name][1]) for name in own}
        if job.earlier is not None:
            store.put(self.piece, slice(None), {name: job.earlier[name] for name in own})
        self.piece |= watcher.rows
        self.piece["length"][self.piece["clock"] == 0] = -1
        self._start()

    def _start(self) -> None:
        job, every = self.job, self.budget.record_every
        piece: dict[str, Any] = self.piece
        earlier, saved = None, None
        if job.earlier is not None:
            earlier = job.earlier["Q"], job.earlier["Q_N"].astype(job.word, copy=False)
            if piece["remembered"].any():
                saved = job.earlier["memory"].astype(job.word, copy=False), piece["remembered"]
        # Seed k is jax.random.key(k), whose two words are 0 and k.
        key: Any = np.zeros_like(job.seeds), job.seeds
        position = Position(key, *(piece[name] for name in Position._fields[1:]))
        self.done = store.progress(self.budget, piece)
        span = piece["span_sum"], piece["span_error"], piece["span_steps"]
        tally = Tally(*span, every - self.done % every, self.done // every)
        given = Given(job.agent, job.discount.astype(self.budget.dtype), job.horizon, job.endless)
        tables = job.initial, earlier, saved
        if self.runs < job.shape.capacity:
            # The padding copies the last run, and counts as finished.
            rows = np.minimum(np.arange(job.shape.capacity), self.runs - 1)
            given, position, tally, tables = jax.tree.map(
                lambda x: x[rows] if len(x) == self.runs else x, (given, position, tally, tables)
            )
            position.steps[self.runs :] = position.episodes[self.runs :] = np.iinfo(job.word).max
            position.length[self.runs :] = 0
        form, scalars = Form.of((given, position, tally)), pack((given, position, tally), job.word)
        inputs, fixed = (self.task, scalars, *tables), (form, job.window, job.shape)
        program = self.structure, *fixed, self.budget.dtype, self.device
        with self.model.cached(("compiling", program), threading.Lock):
            self.model.cached(("compiled", program), lambda: self._compile(*inputs, *fixed))
        self.tile = tile.start(*inputs, *fixed)

    def _compile(self, *inputs: Any) -> None:
        """Compile each of the three programs on a second core while the next one is traced."""

        def finish(lowered: jax.stages.Lowered) -> None:
            with thread.settled_options(self.job.word, self.device):
                lowered.compile()

        start, place = tile.start.trace(*inputs), self.task.terminal.sharding
        laid = self.task, jax.tree.map(lambda x: x.update(sharding=place), start.out_info)
        work = np.zeros(len(Round._fields), self.job.word)
        options = {"fused": self.fused, "events": bool(self.watcher.events)}
        # A failure comes again when the program is called, and is dealt with there.
        with ThreadPoolExecutor(1) as helper:
            helper.submit(finish, start.lower())
            helper.submit(finish, kernel.advance(self.platform).lower(*laid, work, **options))
            finish(tile.read.lower(*laid, names=self._kept(finished=True)[1]))

    def _call(self, work: Round) -> None:
        events, advance = self.watcher.events, kernel.advance(self.platform)
        try:
            self.tile, seen = advance(
                self.task,
                self.tile,
                np.array(work, self.job.word),
                fused=self.fused,
                events=bool(events),
            )
        except jax.errors.JaxRuntimeError as error:
            # Only a failure to compile leaves the tile whole: a user's function holds an
            # operation that cannot go in one kernel.
            if not self.fused or self.tile.words.is_deleted() or "RESOURCE_EXHAUSTED" in str(error):
                raise
            self.fused = False
            _unfusable.add(self.structure)
            return self._call(work)
        if events:
            events(jax.device_get(seen))

    def _reach(self, until: int, first: int) -> bool:
        """Advance every run to `until`, and say whether it was allowed to."""
        budget = self.budget
        while True:
            work = Round(
                self.runs, until, np.bool_(budget.by_steps), budget.record_every, first, self.fuel
            )
            began = time.monotonic()
            self._call(work)
            self.moving = self.tile.forms[1].unpack(np.array(self.tile.moving)[:, : self.runs])
            self.done = store.progress(budget, self.moving.position._asdict())
            waiting, took = kernel.wanted(work, self.moving), time.monotonic() - began
            self.watcher.progress(int(self.done.sum()))
            if not waiting.any():
                return True
            # A run that owes updates looks finished from outside, so it must not be left there.
            if not (waiting & (self.done >= until)).any() and self._out_of_time():
                return False
            if took < CALL_SECONDS / 2:
                growth = int(CALL_SECONDS / max(took, CALL_SECONDS / GROWTH))
                self.fuel = min(growth * self.fuel, 2**22)
            elif took > 3 * CALL_SECONDS:
                self.fuel = max(self.fuel // 2, self.job.shape.burst)

    def _out_of_time(self) -> bool:
        return self.watcher.stopped() or time.monotonic() > self.deadline

    def _round(self) -> bool:
        """Learn until the record slots are full or an evaluation is due, and collect both."""
        budget, shape, every = self.budget, self.job.shape, self.budget.record_every
        behind = int(self.done.min())
        first = behind // every
        until = min(budget.size, (first + shape.slots) * every)
        if budget.evaluate_every:
            until = min(until, (behind // budget.evaluate_every + 1) * budget.evaluate_every)
        begun, ongoing = self.done // every - first, self.done < until
        complete = self._reach(until, first)

        ended = np.where(ongoing, self.done // every - first, 0)
        count = int(ended.max())
        records: Any = np.asarray(self.tile.records).reshape(shape.capacity, -1, 2)[
            : self.runs, :count
        ]
        sums: Any = from_words(records[..., 0], budget.dtype)
        written: Any = True
        if begun.any() or (ended != count).any():
            written = (np.arange(count) >= begun[:, None]) & (np.arange(count) < ended[:, None])
        self._file(slice(first, first + count), sums, records[..., 1], every, written)
        if budget.evaluate_every and until % budget.evaluate_every == 0:
            runs = np.flatnonzero(ongoing & (self.done == until))
            self._evaluate(runs, until // budget.evaluate_every - 1)
        return complete

    def _file(
        self, columns: slice, sums: np.ndarray, steps: np.ndarray, span: int, where: Any
    ) -> None:
        """Store the means of records that each cover `span` episodes or steps."""
        for name, totals in (("returns", sums), ("rewards", sums), ("lengths", steps)):
            if name in self.piece:
                means = totals if span == 1 else totals / np.float64(span)
                store.fill(self.piece[name][:, columns], means, where)

    def _evaluate(self, runs: np.ndarray, column: int) -> None:
        tables = np.asarray(tile.read(self.task, self.tile, names=("Q",))["Q"])
        self.evaluations.add(runs, column, tables[runs])
        if self.evaluations.full:
            self.evaluations.settle(self.piece)

    def _kept(self, finished: bool) -> tuple[set[str], tuple[str, ...]]:
        """The arrays to hand back, and those of them that are read from the tile."""
        job, resumable = self.job, self.budget.resumable or not finished
        between_episodes = finished and not self.budget.by_steps
        kept = set(store.layout(self.budget, (), job.word, resumable))
        if resumable and (job.persists or (job.window > 0 and not between_episodes)):
            kept.add("memory")
        return kept, tuple(name for name in ("Q", "Q_N", "diverged", "memory") if name in kept)

    def learn(self) -> Arrays:
        budget, piece = self.budget, self.piece
        while self.done.min() < budget.size and self._round() and not self._out_of_time():
            pass
        self.evaluations.settle(piece)
        finished = self.done == budget.size
        position, tally = self.moving.position, self.moving.tally
        piece |= {name: x for name, x in position._asdict().items() if name != "key"}
        piece["span_sum"], piece["span_error"], piece["span_steps"] = tally[:3]
        if span := budget.size % budget.record_every:
            last = piece["span_sum"][:, None], piece["span_steps"][:, None]
            self._file(slice(-1, None), *last, span, finished[:, None])

        kept, names = self._kept(finished.all())
        found = tile.read(self.task, self.tile, names=names)
        for name, values in found.items():
            if name in self.watcher.rows:
                store.fill(piece[name], np.asarray(values)[: self.runs])
            else:
                piece[name] = np.asarray(values)[: self.runs]
        piece["remembered"][:] = piece["memory"].shape[1] if "memory" in kept else 0
        return {name: x for name, x in piece.items() if name in kept}


def learn(model: MDP, job: Job, watcher: Watcher | None = None) -> Arrays:
    """Work until the job is done, stopped or out of time, and return its runs' rows."""
    device = thread.prepare(job.device or jax.local_devices()[0])
    with thread.settled_options(job.word, device):
        return _Learner(model, job, watcher or Watcher(), device).learn()
