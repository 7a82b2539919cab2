"""Outcomes are drawn with their probabilities, however their lists are packed."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxtd as td
from jaxtd.core import bits
from jaxtd.core.draws import Draw

STATES = 12


@pytest.mark.parametrize("starts", [1, 3])
@pytest.mark.parametrize(
    "lengths",
    [[3] * 12, [7] * 12, [1, 2, 4, *[8] * 9], [12, 1, *[2] * 10]],
    ids=["short", "alike", "nearly alike", "ragged"],
)
def test_each_list_is_drawn_from_by_its_probabilities(lengths, starts):
    random, places = np.random.default_rng(0), np.arange(STATES)
    chance = random.uniform(0.2, 1, (STATES + 1, STATES)) * (places < np.c_[[*lengths, starts]])
    chance /= chance.sum(1, keepdims=True)
    paid = 1 + random.random((STATES, 1, STATES), "f4")
    ahead = np.broadcast_to(places, paid.shape)
    table = td.MDP.from_outcomes(ahead, chance[:-1, None], paid, start=chance[-1]).task().outcomes

    def draw(state, words):
        return table.sample(state % STATES, 0, 1, state == STATES, Draw(*words))

    lists = np.arange(130_000) % (STATES + 1)
    words = random.integers(2**32, size=(len(lists), 3), dtype=np.uint32)
    state, reward, _ = jax.device_get(jax.jit(jax.vmap(draw))(lists, words))
    np.testing.assert_array_equal(reward, np.vstack([paid[:, 0], 0 * places])[lists, state])
    counts = np.bincount(lists * STATES + state, minlength=chance.size).reshape(chance.shape)
    assert not counts[chance == 0].any()
    fit = stats.chisquare(counts[chance > 0], 10_000 * chance[chance > 0], ddof=STATES)
    assert fit.pvalue > 1e-3


@pytest.mark.parametrize("size", [8, 17, 130, 1100])
def test_a_draw_in_several_stages_follows_its_weights(size):
    random = np.random.default_rng(size)
    weights = random.uniform(0.2, 1, size).astype("f4")
    words = random.integers(2**32, size=(100_000, 3), dtype=np.uint32)
    drawn = jax.jit(jax.vmap(lambda x: Draw(*x).among(weights)))(words)
    expected = len(words) * weights.astype(float) / weights.sum(dtype=float)
    assert stats.chisquare(np.bincount(drawn, minlength=size), expected).pvalue > 1e-3


def test_noise_is_the_normal_quantile_of_its_word_out_to_both_tails():
    near = np.arange(1000)
    words = np.r_[near, 2**31 - 1 - near, np.random.default_rng(0).integers(2**31, size=10**5)]
    lower, upper = (jax.jit(bits.normal)(x.astype(np.uint32)) for x in (words, ~words))
    np.testing.assert_allclose(lower, stats.norm.ppf((words + 0.5) / 2**32), atol=1e-6, rtol=0)
    np.testing.assert_array_equal(upper, -lower)
