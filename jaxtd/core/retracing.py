"""Trace a user's method or model, and change the jaxpr to run as the built-in ones do.

Its rows are reduced across runs, and its products round alike at every batch width.
"""

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal, Var

from jaxtd.core.access import rounded
from jaxtd.core.reductions import reduction

T = TypeVar("T")
INNER = ("jaxpr", "call_jaxpr", "body_jaxpr", "branches")  # parameters that hold jaxprs
PRODUCTS = ("mul", "square", "integer_pow", "exp", "exp2")  # as their last operation


def calling(function: Callable[..., Array], equation: JaxprEqn) -> JaxprEqn:
    """A call of a function, in this equation's place."""
    (call,) = jax.make_jaxpr(jax.jit(function))(*(x.aval for x in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _is_product(equation: Any) -> bool:
    name = equation.primitive.name
    scales = name in PRODUCTS or (name == "div" and isinstance(equation.invars[1], Literal))
    return scales and jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating)


def _doubtful(jaxpr: Any) -> set[Var]:
    """The products that XLA might fuse into a sum in one program and not in another.

    It always fuses a scalar that goes nowhere else, unless the sum has two to choose from.
    """
    products = {x.outvars[0] for x in jaxpr.eqns if _is_product(x)}
    uses = Counter(x for x in jaxpr.outvars if isinstance(x, Var))
    uses.update(x for each in jaxpr.eqns for x in each.invars if isinstance(x, Var))
    for equation in jaxpr.eqns:
        taken = [x for x in equation.invars if isinstance(x, Var) and x in products]
        adds = equation.primitive.name in ("add", "sub") and not equation.outvars[0].aval.shape
        if adds and len(taken) == 1 == uses[taken[0]]:
            products.remove(taken[0])
    return products


def rounding(equation: JaxprEqn) -> JaxprEqn:
    """A product's equation, with its result `rounded`."""
    return calling(lambda *x: rounded(equation.primitive.bind(*x, **equation.params)), equation)


def _changed(jaxpr: Any) -> Any:
    bare = getattr(jaxpr, "jaxpr", jaxpr)  # JAX 0.10 wraps one that has constants
    doubtful = _doubtful(bare)

    def replaced(equation: JaxprEqn) -> JaxprEqn:
        if rule := reduction(equation):
            return calling(rule, equation)
        if not doubtful.isdisjoint(equation.outvars):
            return rounding(equation)
        inner = {name: x for name, x in equation.params.items() if name in INNER}
        new = jax.tree.map(_changed, inner)
        same = jax.tree.all(jax.tree.map(operator.is_, inner, new))
        return equation if same else equation.replace(params=equation.params | new)

    equations = list(map(replaced, bare.eqns))
    if all(map(operator.is_, equations, bare.eqns)):
        return jaxpr  # for which JAX may have cached work
    changed = bare.replace(eqns=equations)
    return changed if bare is jaxpr else jaxpr.replace(jaxpr=changed)


def retraced(function: Callable[[], T], built_in: bool = False) -> T:
    """`function()`, so changed unless its code is `built_in`. It may close over traced values."""
    if built_in:
        return function()
    traced, result = jax.make_jaxpr(function, return_shape=True)()
    leaves = jax.core.eval_jaxpr(_changed(traced.jaxpr), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(result), leaves)
