"""A user's method or model gives NumPy's reductions, and the same bits at every width."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxtd as td
from jaxtd import core
from jaxtd.core.reductions import LONGEST
from jaxtd.core.retracing import retraced
from tests.helpers import assert_same


def both_ways(xp, logsumexp, row):
    exact = row.max(), row.min(), row.argmax(), row.argmin(), (row > 0).argmax()
    finite = xp.where(xp.isfinite(row), row, 0)
    return exact, (row.sum(), finite @ finite, finite.mean(), logsumexp(row))


def rewritten(row):
    return retraced(lambda: both_ways(jnp, jax.nn.logsumexp, row))


@pytest.mark.parametrize("size", [1, 4, 11, 131])
def test_rewritten_reductions_equal_numpys(size):
    random = np.random.default_rng(size)
    table = random.integers(-9, 9, (200, size)).astype("f4") / 4  # with many ties
    for special_value in np.nan, -np.inf, np.inf:
        table[random.integers(200, size=40), random.integers(size, size=40)] = special_value
    exact, sums = jax.jit(jax.vmap(rewritten))(table)
    with np.errstate(invalid="ignore"):
        expected = [both_ways(np, special.logsumexp, row) for row in table]
    np.testing.assert_array_equal(np.transpose(exact), [x for x, _ in expected])
    np.testing.assert_allclose(np.transpose(sums), [x for _, x in expected], 1e-6, 1e-6)


def test_only_reductions_of_rows_up_to_the_limit_are_rewritten():
    def left(function, shape):
        text = str(jax.make_jaxpr(function)(jnp.zeros(shape)))
        return set(re.findall(r"reduce_(?:max|min|sum)|argm..|dot_general", text))

    assert not left(rewritten, LONGEST)
    assert len(left(rewritten, LONGEST + 1)) == 6
    of_matrices = left(lambda x: retraced(lambda: (x[0] @ x, x.max(0))), (4, 4))
    assert of_matrices == {"dot_general", "reduce_max"}


class Mixed(core.Method):
    weight: float = 0.3

    def read(self, table, state):
        values, visits = table.get(state), table.get(state, column="N")
        return (
            0.9 * values + self.weight / jnp.sqrt(1.0 + visits) + 0.1 * jax.nn.softmax(3 * values)
        )

    def target(self, step):
        soft = jax.nn.logsumexp(7 * step.next_values) / 7
        ahead = self.weight * step.next_value + (1 - self.weight) * soft
        return step.reward / 3 + step.discount * ahead


def products(state, action):
    k, x = jnp.arange(5), state * 0.37 + action * 0.11
    chances, y = jax.nn.softmax(x * k * 0.3 - k * k * 0.21), k * 0.7
    return chances, (state + k + action) % 20, x * y * 0.77 + x + y + chances @ y


def test_a_users_products_round_alike_in_sweeps_of_any_size():
    model = td.MDP.from_function(products, 20, 5, discount=0.9, horizon=50)
    wide = td.sweep(model, Mixed, n=20, seeds=100, matrix=False, workers=1)
    alone = td.solve_MDP_TD(model, Mixed, n=20, seed=70, matrix=False)
    assert_same(wide.solution(seed=70), alone)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_rounded_product_is_numpys(dtype):
    def summed(k):
        return k.astype(dtype) * 0.7 + k.astype(dtype) * 0.11

    whole = np.arange(-500, 500)
    found = jax.jit(lambda k: retraced(lambda: summed(k)))(whole)
    scaled = [whole.astype(found.dtype) * found.dtype.type(x) for x in (0.7, 0.11)]
    assert found.dtype == dtype and (found == scaled[0] + scaled[1]).all()
