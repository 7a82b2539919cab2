"""Where jobs run: on local threads and devices, or on any `concurrent.futures.Executor`."""

import functools
import threading
import uuid
from collections import deque
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import jax

from jaxtd import checks
from jaxtd.models import MDP
from jaxtd.runs.job import Job, Watcher, learn
from jaxtd.runs.store import Arrays
from jaxtd.runs.thread import cores

REMOTE_SECONDS = 2  # of work before a remote job reports back, which bounds what a stop loses
# The models that this process, as a worker, has been sent most recently.
_installed: deque[tuple[str, MDP]] = deque(maxlen=4)
_installing = threading.Lock()


@functools.lru_cache(maxsize=1)
def _threads(count: int) -> ThreadPoolExecutor:
    """Kept between calls: new threads are slow to start, and their memory is cold."""
    return ThreadPoolExecutor(count, "jaxtd")


def _devices(devices: Any) -> list[Any]:
    local = jax.local_devices()
    if devices is None:
        return local
    if isinstance(devices, str):
        try:
            return jax.local_devices(backend=devices)
        except RuntimeError:
            raise ValueError(
                f"devices={devices!r}: there is no such device; there are {local}."
            ) from None
    listed = list(devices) if isinstance(devices, list | tuple | range) else [devices]
    chosen = [
        x if isinstance(x, jax.Device) else local[checks.count("devices", x, 0, len(local) - 1)]
        for x in listed
    ]
    if len({device.platform for device in chosen}) != 1:
        raise ValueError(
            f"devices must list at least one device, all of one kind, not {devices!r}."
        )
    return chosen


class Local:
    """Threads of this process. They share the model, and can be stopped at any moment."""

    def __init__(
        self, model: MDP, executor: Executor | None, devices: Any, workers: int | None
    ) -> None:
        self.model, self.devices, self.stop = model, _devices(devices), threading.Event()
        self.platform = self.devices[0].platform
        # Two threads keep an accelerator busy while one of them reads results back.
        default = (
            max(cores(), len(self.devices)) if self.platform == "cpu" else 2 * len(self.devices)
        )
        self.workers = workers or getattr(executor, "_max_workers", default)
        self.executor = executor or _threads(self.workers)
        self._load = [0] * len(self.devices)
        self._lock = threading.Lock()

    def submit(self, job: Job, watcher: Watcher) -> Future[Any]:
        return self.executor.submit(self._work, job, watcher._replace(stopped=self.stop.is_set))

    def _work(self, job: Job, watcher: Watcher) -> Arrays | None:
        if self.stop.is_set():
            return None
        with self._lock:
            chosen = self._load.index(min(self._load))
            self._load[chosen] += 1
        try:
            return learn(self.model, job._replace(device=self.devices[chosen]), watcher)
        finally:
            with self._lock:
                self._load[chosen] -= 1

    def close(self) -> None:
        self.stop.set()


def _fetch(token: str) -> MDP | None:
    from distributed import get_client

    return get_client().get_dataset(token, None)


def _learn_remotely(token: str, job: Job, sent: MDP | None, published: bool) -> Arrays | None:
    """Learn with the model that this process has, is sent or can fetch, or else answer None."""
    with _installing:
        model = dict(_installed).get(token)
        if model is None:
            model = _fetch(token) if sent is None and published else sent
            if model is not None:
                _installed.append((token, model))
    return None if model is None else learn(model, job)


class Remote:
    """Workers elsewhere, each of which gets the model once."""

    platform = "cpu"

    def __init__(self, model: MDP, executor: Executor, workers: int | None) -> None:
        self.model, self.executor, self.stop = model, executor, threading.Event()
        self.token = f"jaxtd-model-{uuid.uuid4().hex}"
        self.client = getattr(executor, "_client", None)
        found = (
            sum(self.client.nthreads().values())
            if self.client
            else getattr(executor, "_max_workers", 0)
        )
        self.workers = workers or found or cores()
        self.copies = 0 if self.client else self.workers  # of the model, to send along with jobs
        self._published = False

    def submit(self, job: Job, watcher: Watcher) -> Future[Any]:
        if self.client and not self._published:
            # As an input of the jobs, a worker's copy would be dropped between two and sent again.
            self._published = True
            self.client.publish_dataset(self.model, name=self.token)
        sent = self.model if self.copies else None
        self.copies = max(self.copies - 1, 0)
        job = job._replace(seconds=min(job.seconds, REMOTE_SECONDS))
        return self.executor.submit(_learn_remotely, self.token, job, sent, self._published)

    def close(self) -> None:
        self.stop.set()
        if self._published and self.client and self.client.status == "running":
            self.client.unpublish_dataset(self.token)


def hire(model: MDP, executor: Executor | None, devices: Any, workers: Any) -> Local | Remote:
    """The workers that the options ask for."""
    workers = None if workers is None else checks.count("workers", workers)
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        return Local(model, executor, devices, workers)
    if not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    if devices is not None:
        raise ValueError(
            "devices chooses among local devices; an executor's workers use their own."
        )
    return Remote(model, executor, workers)
