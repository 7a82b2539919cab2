"""What a user's function computes now, whatever later becomes of the variables that it reads.

JAX knows a function by its identity. It would reuse a program after such a variable had changed,
and compile afresh for an equal function that was defined again.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jaxtd import rewriting

ADDRESS = re.compile(r" at 0x\w+")  # in the name of a callback


@contextlib.contextmanager
def standard_types(x64: bool) -> Iterator[None]:
    """JAX's default rules for types and ranks on this thread, whatever the user has set."""
    with (
        jax.enable_x64(x64),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays that a jaxpr's text leaves out, also those of the functions that it calls."""
    yield from getattr(traced, "consts", ())
    for equation in traced.eqns:
        yield from (x.val for x in equation.invars if isinstance(x, Literal) and np.ndim(x.val))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner) if hasattr(inner, "eqns") else ()


class Digest(NamedTuple):
    """A hash of what a jaxpr computes, which is the same in every process."""

    text: str
    whole: bool  # False if it calls back to Python, since one callback prints as another


def digest(traced: Any, *constants: Any) -> Digest:
    """The digest of a jaxpr, and of any constants that it is given as arguments."""
    text, callbacks = ADDRESS.subn("", str(traced))
    found = hashlib.sha256(text.encode())
    with jax.ensure_compile_time_eval():
        for x in (*constants, *_constants(traced)):
            is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
            found.update(np.asarray(jax.random.key_data(x) if is_key else x).tobytes())
    return Digest(found.hexdigest(), whole=not callbacks)


class Recording:
    """A function traced for arguments of fixed types. Recordings that compute alike are equal.

    With `lift`, a call also takes the `numbers` that were in the function, or others in their
    place, and recordings are equal whatever their numbers.
    """

    def __init__(
        self, function: Callable[..., Any], *arguments: Any, x64: bool, lift: bool = False
    ) -> None:
        self._recipe, self.x64 = (function, arguments, lift), x64
        with standard_types(x64):
            traced: Any = jax.make_jaxpr(lambda *x: function(*x))(*arguments)
        # Copies, also since JAX keeps one dtype for a NumPy array while any program holds it.
        jaxpr = traced.jaxpr
        constants = [
            np.array(x, variable.aval.dtype) if isinstance(x, np.ndarray) else x
            for x, variable in zip(traced.consts, jaxpr.constvars, strict=True)
        ]
        jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        self.numbers: tuple[float, ...] = ()
        if lift:
            jaxpr, self.numbers = rewriting.lifted(jaxpr)
        self.digest = digest(jaxpr, *constants)
        self._key = self.digest, None if self.digest.whole else function
        self._program: tuple[Any, list[Any]] | None = jaxpr, constants

    def _again(self) -> tuple[Any, list[Any]] | None:
        function, arguments, lift = self._recipe
        again = Recording(function, *arguments, x64=self.x64, lift=lift)
        if again.digest != self.digest:
            raise ValueError(
                "Your function reads a variable that has changed since you gave it, so it cannot "
                "go to another process. Bind the value, as with functools.partial."
            )
        return again._program

    def __call__(self, *arguments: Any, tuned: bool = False) -> list[Any]:
        """Its results, as written or as `rewriting.tuned` for the learning loop."""
        self._program = self._program or self._again()
        jaxpr, constants = self._program  # type: ignore[misc]
        pairs = zip(arguments, jaxpr.invars[len(constants) :], strict=True)
        with standard_types(self.x64):
            jaxpr = rewriting.tuned(jaxpr) if tuned else jaxpr
            typed = (lax.convert_element_type(x, variable.aval.dtype) for x, variable in pairs)
            return list(map(jnp.asarray, jax.core.eval_jaxpr(jaxpr, [], *constants, *typed)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_program": None}  # a jaxpr cannot be pickled

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recording) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
