"""Keep the pure layer's programs between calls that are made outside `jax.jit`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxtd.core.access import by_device
from jaxtd.core.pytree import Node

T = TypeVar("T")


def _built_in(tree: Any) -> bool:
    """False if a part is the user's code, which may read Python values that then change."""
    if isinstance(tree, Node):
        return tree.built_in and all(map(_built_in, tree.tree_flatten()[0]))
    return not callable(tree)


@functools.cache
def _compiled(function: Callable[..., T], device: str, *fixed: str) -> Callable[..., T]:
    # A function of its own for each kind of device, since each is traced with other hints.
    return jax.jit(functools.partial(function), static_argnames=fixed, inline=True)


def reused(function: Callable[..., T], *arguments: Any, **fixed: Any) -> T:
    """Call a function. Without `jit`, JAX would compile its loops again each time."""
    if not all(map(_built_in, arguments)):
        return function(*arguments, **fixed)
    return _compiled(function, by_device("cpu", "accelerator"), *fixed)(*arguments, **fixed)
