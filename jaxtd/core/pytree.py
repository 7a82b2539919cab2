"""Frozen dataclasses that JAX can trace."""

import dataclasses
import functools
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that shapes the compiled program and is never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@functools.lru_cache
def _names(cls: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of a class's traced fields, and of its static ones."""
    fixed = {field.name: field.metadata.get("static") for field in dataclasses.fields(cls)}
    return tuple(x for x in fixed if not fixed[x]), tuple(x for x in fixed if fixed[x])


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Node:
    """Every subclass is a frozen dataclass and a pytree whose leaves are its fields."""

    def __init_subclass__(cls) -> None:
        # Fields are looked up on use: cloudpickle fills a class in only after creating it.
        jax.tree_util.register_pytree_node_class(dataclasses.dataclass(frozen=True)(cls))

    def tree_flatten(self) -> tuple[list[Any], Any]:
        traced, fixed = _names(type(self))  # type: ignore[arg-type]
        settings = tuple((name, getattr(self, name)) for name in fixed)
        return [getattr(self, name) for name in traced], (traced, settings)

    @classmethod
    def tree_unflatten(cls, names: Any, leaves: Any) -> Self:
        node = object.__new__(cls)
        vars(node).update([*zip(names[0], leaves, strict=True), *names[1]])
        return node

    @property
    def built_in(self) -> bool:
        """False for a user's subclass, which may compute anything, and so gets no short cuts."""
        return type(self).__module__.startswith("jaxtd.")

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
