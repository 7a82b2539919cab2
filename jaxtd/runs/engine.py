"""Carry out a plan: hand tiles to workers, gather their rows, and stop cleanly on Ctrl-C."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.planning import quality
from jaxtd.runs import store, tiles
from jaxtd.runs.checkpoint import Checkpoint
from jaxtd.runs.job import Job, Watcher
from jaxtd.runs.own_code import typed
from jaxtd.runs.plan import Plan
from jaxtd.runs.store import Arrays, Rows
from jaxtd.runs.workers import Local, Remote
from jaxtd.text import progress_bar

GRACE_SECONDS = 0.7


class Ticket(NamedTuple):
    """A tile in flight."""

    number: int
    rows: Rows
    job: Job


def _job(plan: Plan, cut: tiles.Cut, runs: np.ndarray, word: np.dtype) -> Job:
    numbers, seed = np.divmod(runs, len(plan.seeds))
    distinct, which = np.unique(numbers, return_inverse=True)
    settings = [plan.settings[i] for i in distinct]

    def per_run(*values: Any, dtype: Any = None) -> np.ndarray:
        return (np.array(values, dtype) if dtype else typed(values, plan.budget.dtype))[which]

    agents = [plan.agents[i] for i in distinct]
    _, discount, horizon, endless, _, initial = zip(*settings, strict=True)
    values: Any
    if isinstance(initial[0], np.ndarray):
        values = initial[0].astype(plan.budget.dtype)[None]
    elif isinstance(initial[0], tuple):
        values = tuple(
            per_run(*bound, dtype=plan.budget.dtype) for bound in zip(*initial, strict=True)
        )
    else:
        values = per_run(*initial, dtype=plan.budget.dtype)[:, None, None]
    seeds = (
        seed if isinstance(plan.seeds, range) else np.array([plan.seeds[i] for i in seed.tolist()])
    )
    limits = per_run(*discount, dtype=float), per_run(*horizon), per_run(*endless)
    group = cut.group
    agent, seeds = jax.tree.map(per_run, *agents), seeds.astype(np.uint32)
    return Job(
        agent,
        *limits,
        seeds,
        values,
        group.kind.window,
        group.persists,
        cut.shape,
        plan.budget,
        word,
    )


class _Execution:
    """The state of one call. Its steps can be repeated safely, since Ctrl-C may cut any short."""

    def __init__(
        self, plan: Plan, arrays: Arrays, crew: Local | Remote, saver: Checkpoint | None
    ) -> None:
        self.plan, self.arrays, self.crew, self.saver = plan, arrays, crew, saver
        self.flying: dict[Future[Any], Ticket] = {}
        self.gained: dict[int, int] = {}  # by tiles in flight, beyond what `arrays` holds
        self.events: Callable[[Any], None] | None = None
        self.lock, self.closing = threading.Lock(), False
        self.stored = int(store.progress(plan.budget, arrays).sum())

    def tickets(self, cuts: Iterator[tiles.Cut], resumed: bool) -> Iterator[Ticket]:
        plan = self.plan
        for number, cut in enumerate(cuts):
            runs = cut.runs(len(plan.seeds))
            rows, earlier = store.index(runs), self.saver.load(number) if self.saver else None
            if earlier is not None:
                self._put(rows, earlier)
            if store.progress(plan.budget, self.arrays)[rows].min() == plan.budget.size:
                continue
            job = _job(plan, cut, runs, self.arrays["steps"].dtype)
            if earlier is None and resumed and self.arrays["clock"][runs].any():
                earlier = store.take(self.arrays, runs)
            yield Ticket(number, rows, job._replace(earlier=earlier))

    def _put(self, rows: Rows, piece: Arrays) -> None:
        budget = self.plan.budget
        self.stored += int(
            store.progress(budget, piece).sum() - store.progress(budget, self.arrays)[rows].sum()
        )
        store.put(self.arrays, rows, piece)

    def submit(self, ticket: Ticket) -> None:
        before = int(store.progress(self.plan.budget, self.arrays)[ticket.rows].sum())

        def report(done: int) -> None:
            # A job that an interrupt keeps from being collected must not write its rows.
            with self.lock:
                listed = any(x is ticket for x in list(self.flying.values()))
                if not listed or (self.closing and ticket.number not in self.gained):
                    raise CancelledError
                self.gained[ticket.number] = done - before

        job = ticket.job._replace(
            seconds=self.saver.seconds(ticket.job) if self.saver else math.inf
        )
        rows = store.views(self.arrays, ticket.rows)
        watcher = Watcher(progress=report, events=self.events, rows=rows)
        with self.lock:
            self.flying[self.crew.submit(job, watcher)] = ticket

    def collect(self, future: Future[Any]) -> None:
        answer, (number, rows, job) = future.result(), self.flying[future]
        if answer is not None:
            self._put(rows, answer)
            self.gained.pop(number, None)
            if self.saver:
                self.saver.save(number, answer)
            job = job._replace(earlier=answer)
        elif isinstance(self.crew, Remote):
            self.crew.copies += 1  # the worker did not have the model
        del self.flying[future]
        unfinished = answer is None or store.progress(job.budget, answer).min() < job.budget.size
        if unfinished and not self.crew.stop.is_set():
            self.submit(Ticket(number, rows, job))

    def work(self, tickets: Iterator[Ticket], show: bool) -> None:
        total = self.plan.runs * self.plan.budget.size
        with progress_bar(total, f" {self.plan.budget.unit}s", show, self.stored) as bar:
            while True:
                # Two tiles a worker, so that none waits for this thread.
                while len(self.flying) < 2 * self.crew.workers and (ticket := next(tickets, None)):
                    self.submit(ticket)
                if not self.flying:
                    return
                for future in wait(self.flying, 0.2, FIRST_COMPLETED).done:
                    self.collect(future)
                bar.update(self.stored + sum(list(self.gained.values())) - bar.n)

    def wind_down(self) -> None:
        """Take what local jobs have learned, and what remote ones have already reported."""
        self.crew.stop.set()
        if isinstance(self.crew, Local):
            # A job that has not reported yet may be compiling, and has next to nothing to lose.
            wait(self.flying, GRACE_SECONDS)
            with self.lock:
                self.closing = True
            wait([x for x, ticket in self.flying.items() if ticket.number in self.gained])
        for future in list(self.flying):
            if future.done() and not future.exception():
                self.collect(future)


def _first_rows(plan: Plan, arrays: Arrays, previous: tuple[Plan, Arrays] | None) -> None:
    if previous is None:
        return
    before, rows = previous
    store.put(arrays, slice(None), rows)
    if "memory" in rows:
        pairs = zip(before.settings, plan.settings, strict=True)
        changed = [not tiles.same_memory(old, new) for old, new in pairs]
        arrays["remembered"][np.repeat(changed, len(plan.seeds))] = 0


def execute(
    plan: Plan,
    previous: tuple[Plan, Arrays] | None,
    crew: Local | Remote,
    checkpoint: str | os.PathLike[str] | None,
    progress: bool,
    events: Callable[[Any], None] | None,
) -> Arrays:
    """Learn every run of the plan, or as much as there is time for before Ctrl-C."""
    with contextlib.ExitStack() as stack:
        stack.callback(crew.close)
        budget, word, groups = plan.budget, store.word_for(plan), tiles.groups(plan)
        remembering = [x for x in groups if x.persists or (x.kind.window and budget.by_steps)]
        arrays = store.allocate(plan, word, max((x.table_words for x in remembering), default=0))
        _first_rows(plan, arrays, previous)
        with jax.enable_x64(budget.dtype == "float64"):
            plan.model.task(dtype=budget.dtype, matrix=budget.matrix)
        if budget.evaluate_every:
            for discount in {setting.discount for setting in plan.settings}:
                quality.optimal_values(plan.model, discount)

        saver, division = None, (crew.workers, crew.platform)
        if checkpoint is not None:
            saver = stack.enter_context(
                Checkpoint(checkpoint, plan, previous and previous[1], division)
            )
            division = saver.division
        cuts = tiles.cut(plan, groups, word, *division)
        execution = _Execution(plan, arrays, crew, saver)
        execution.events = events
        stack.callback(lambda: [future.cancel() for future in execution.flying])
        try:
            execution.work(execution.tickets(cuts, previous is not None), progress)
        except KeyboardInterrupt:
            execution.wind_down()
            store.blank_unfinished(budget, arrays)
        return arrays
