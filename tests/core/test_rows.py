"""Maxima, sums and draws over rows whose lengths fall on each side of every change of method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxtd.core import rows

sizes = pytest.mark.parametrize("size", [8, 9, 13, 32, 33, 100, 131, 1100])
WORDS = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint32)


def assert_drawn_by(chosen, chance):
    counts, offered = np.bincount(chosen, minlength=len(chance)), chance > 0
    assert len(counts) == len(chance) and not counts[~offered].any()
    expected = chance[offered] / chance.sum() * len(chosen)
    assert stats.chisquare(counts[offered], expected).pvalue > 1e-3


@sizes
def test_each_action_counts_once(size):
    @jax.jit
    @jax.vmap
    def reduced(row):
        squares = rows.total(row, jnp.square)
        return rows.maximum(row), rows.total(row), squares, rows.total(rows.subtotals(row))

    table = np.random.default_rng(size).integers(-9, 9, (size, size)) + 20 * np.eye(size, dtype=int)
    expected = table.max(1), table.sum(1), (table**2).sum(1), table.sum(1)
    np.testing.assert_array_equal(reduced(table), expected)


@sizes
def test_candidates_are_drawn_uniformly(size):
    choose = jax.jit(jax.vmap(rows.choose_at_least, (None, None, 0)))
    row = np.random.default_rng(size).permutation(size).astype("f4")
    for candidates in 2, 7, size // 2, size:
        action, value = choose(row, np.float32(size - candidates), WORDS)
        assert_drawn_by(action, 1.0 * (row >= size - candidates))
        np.testing.assert_array_equal(value, row[action])


@sizes
def test_a_lone_candidate_is_found_anywhere_unless_an_action_is_held(size):
    choose = jax.jit(jax.vmap(rows.choose_at_least, (0, None, 0, 0)))
    table, places = np.eye(size, dtype="f4"), np.arange(size)
    for words in WORDS[:size], np.zeros(size, "u4"), np.full(size, 2**32 - 1, "u4"):
        np.testing.assert_array_equal(choose(table, 1.0, words, places * 0 - 1)[0], places)
        np.testing.assert_array_equal(choose(table, 1.0, words, places[::-1])[0], places[::-1])


@sizes
def test_actions_are_drawn_by_weight(size):
    row = jnp.asarray(np.random.default_rng(size).integers(4, size=size), "float32")

    def choose(word):
        if size <= rows.UNROLLED:
            return rows.choose_by_weight(row**2, word)
        return rows.choose_in_columns(row, rows.column_sums(row, jnp.square), word, jnp.square)

    action, whole = jax.jit(jax.vmap(choose))(WORDS)
    assert_drawn_by(action, np.asarray(row, float) ** 2)
    np.testing.assert_array_equal(whole, (row**2).sum())
