"""Changes to the jaxpr of a user's schedule, which make it run as a built-in one does."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from jaxtd.core.access import rounded
from jaxtd.core.exponential import exponential
from jaxtd.core.retracing import calling, rounding

# These bear a change in the last digits of their floats, unlike `floor`, `<` or a root near 0.
ARITHMETIC = {
    *("add", "sub", "mul", "div", "neg", "abs", "min", "max", "integer_pow", "exp"),
    *("select_n", "convert_element_type", "jit"),
}


def _is_float(atom: Any) -> bool:
    return not atom.aval.shape and jnp.issubdtype(atom.aval.dtype, jnp.floating)


def lifted(jaxpr: Jaxpr) -> tuple[Jaxpr, tuple[float, ...]]:
    """The jaxpr with its floats as further arguments, and those floats."""
    numbers: dict[Var, float] = {}

    def lift(atom: Any) -> Any:
        if not isinstance(atom, Literal) or not _is_float(atom):
            return atom
        numbers[variable := Var(atom.aval)] = float(atom.val)
        return variable

    equations = [x.replace(invars=list(map(lift, x.invars))) for x in jaxpr.eqns]
    results = list(map(lift, jaxpr.outvars))
    jaxpr = jaxpr.replace(invars=[*jaxpr.invars, *numbers], eqns=equations, outvars=results)
    return jaxpr, tuple(numbers.values())


def _power(base: Array, exponent: Array) -> Array:
    """A power is a scalar library call on the CPU, whereas exp and log are vectorised."""
    exponent = exponent.astype(base.dtype)
    size = rounded(exponential(exponent, jnp.where(exponent == 0, 0, jnp.log(jnp.abs(base)))))
    return jnp.where((base < 0) & (jnp.floor(exponent / 2) != exponent / 2), -size, size)


def _is_arithmetic(equation: JaxprEqn) -> bool:
    inner = equation.params["jaxpr"].eqns if equation.primitive.name == "jit" else ()
    return (
        equation.primitive.name in ARITHMETIC
        and all(map(_is_float, equation.outvars))
        and all(map(_is_arithmetic, inner))
    )


def tuned(jaxpr: Jaxpr) -> Jaxpr:
    """Round each product, and speed up each power that only arithmetic depends on."""
    equations: list[JaxprEqn] = []
    exact: set[Var] = set()
    for equation in reversed(jaxpr.eqns):
        free = exact.isdisjoint(equation.outvars) and all(map(_is_float, equation.outvars))
        if not (free and _is_arithmetic(equation)):
            exact.update(x for x in equation.invars if isinstance(x, Var))
        if equation.primitive is lax.mul_p and _is_float(equation.outvars[0]):
            equation = rounding(equation)
        elif equation.primitive is lax.pow_p and free:
            equation = calling(_power, equation)
        equations.append(equation)
    return jaxpr.replace(eqns=equations[::-1])
