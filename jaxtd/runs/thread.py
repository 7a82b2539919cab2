"""Set up a worker's thread to learn: its device, JAX's options and the allocator."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from jaxtd.recording import standard_types

RECYCLED_BYTES = 31 * 2**20  # just under the most that glibc will adapt to
_first_use = threading.Lock()


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _calling_thread() -> Any:
    """A CPU device that computes on the thread that calls it.

    JAX's own hands each call to a pool, whose threads are slow to wake and often share a core.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.devices()[0]


@functools.cache
def _reuse_memory() -> None:
    """Free one large block, after which glibc recycles blocks up to its size.

    Otherwise it may map each tile afresh, and the page faults take a fifth of the time.
    """
    np.empty(RECYCLED_BYTES, np.uint8)


def prepare(device: Any) -> Any:
    """Get the process ready for a job that was given this device, and return the one to use."""
    with _first_use:  # Two threads that each made a device would each compile for it.
        _reuse_memory()
        return _calling_thread() if device.platform == "cpu" else device


@contextlib.contextmanager
def settled_options(word: np.dtype, device: Any) -> Iterator[None]:
    """The same JAX options on every worker, whatever the user has set. They are thread-local."""
    with (
        standard_types(x64=word.itemsize == 8),
        jax.default_device(device),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
    ):
        yield
