"""Outcomes are drawn with their probabilities, however their lists are packed."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxtd as td
from jaxtd.core import bits
from jaxtd.core.draws import Draw
from jaxtd.core.task import OutcomeCodes

STATES = 12


@pytest.mark.parametrize(("starts", "by_pair"), [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize(
    "lengths",
    [[3] * 12, [7] * 12, [1, 2, 4, *[8] * 9], [12, 1, *[2] * 10]],
    ids=["short", "alike", "nearly alike", "ragged"],
)
def test_each_list_is_drawn_from_by_its_probabilities(lengths, starts, by_pair):
    random, places = np.random.default_rng(0), np.arange(STATES)
    chance = random.uniform(0.2, 1, (STATES + 1, STATES)) * (places < np.c_[[*lengths, starts]])
    chance /= chance.sum(1, keepdims=True)
    paid = 1 + random.random((STATES, 1, STATES), "f4")
    paid = paid[..., [0] * STATES] if by_pair else paid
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


def slippery(random, chances, rewards, starts):
    """Each pair has these chances, in an order of its own, with the last two merged in some."""
    shape = STATES, 2, len(chances)
    chance = random.permuted(np.broadcast_to(chances, shape), axis=2)
    if len(chances) > 2:
        chance[::3, :, -2:] = np.stack([chance[::3, :, -2:].sum(2), 0 * chance[::3, :, 0]], 2)
    ahead = random.random((STATES, 2, STATES)).argsort(2)[..., : len(chances)]
    paid = random.choice(random.normal(size=rewards), shape)
    start = (np.arange(STATES) < starts) / starts
    return td.MDP.from_outcomes(ahead, chance, paid, start=start, terminal=[1])


@pytest.mark.parametrize(
    ("chances", "rewards", "starts"),
    [([1.0], 1, 1), ([1.0], 16, 7), ([0.1, 0.1, 0.8], 3, 3), ([0.05] * 4 + [0.3, 0.5], 5, 12)],
)
def test_outcomes_coded_in_a_word_are_those_of_the_model(chances, rewards, starts):
    random = np.random.default_rng(0)
    model = slippery(random, chances, rewards, starts)
    table, listed, each = model.task().outcomes, model.outcomes, 5000
    assert isinstance(table, OutcomeCodes)

    @jax.jit
    @jax.vmap
    def draw(pair, words):
        return table.sample(pair // 2 % STATES, pair % 2, 2, pair == 2 * STATES, Draw(*words))

    pairs = np.repeat(np.arange(2 * STATES + 1), each)
    words = random.integers(2**32, size=(len(pairs), 3), dtype=np.uint32)
    state, reward, ends = jax.device_get(draw(pairs, words))
    chance, paid = np.zeros((2, 2 * STATES + 1, STATES))
    chance[listed.pair, listed.next_state], chance[-1] = listed.probability, model.start
    paid[listed.pair, listed.next_state] = listed.reward
    np.testing.assert_array_equal(reward[:-each], paid[pairs, state][:-each].astype("f4"))
    np.testing.assert_array_equal(ends, state == 1)
    counts = np.bincount(pairs * STATES + state, minlength=chance.size).reshape(chance.shape)
    assert (np.abs(counts - each * chance) <= 4 * np.sqrt(each * chance * (1 - chance))).all()


@pytest.mark.parametrize("chance", [2**-16, 2e-5, 1e-4])
def test_the_rarest_outcome_that_is_coded_has_its_chance_to_five_digits(chance):
    table = td.MDP.from_outcomes([[[0, 0]]], [[[chance, 1 - chance]]], [[[1, 0]]]).task().outcomes
    assert isinstance(table, OutcomeCodes)
    words = np.r_[: 2**19, 2**32 - 1].astype(np.uint32)
    paid = jax.jit(jax.vmap(lambda x: table.sample(0, 0, 1, False, Draw(x, x, x)).reward))(words)
    assert paid.sum().item() / 2**32 == pytest.approx(chance, rel=2**-16) and not paid[-2:].any()


@pytest.mark.parametrize("count", [2, 300, 10**6 + 3])
def test_a_uniform_start_is_exact_to_64_bits(count):
    random = np.random.default_rng(count)
    near = (random.integers(1, count, 1000) << 32) // count  # where the fine word decides
    coarse = np.r_[near, 0, 2**32 - 1].astype(np.uint32)
    fine = np.r_[random.integers(2**32, size=1000), 0, 2**32 - 1].astype(np.uint32)
    expected = [(int(a) << 32 | int(b)) * count >> 64 for a, b in zip(coarse, fine, strict=True)]
    np.testing.assert_array_equal(Draw(coarse, fine, fine).below(np.uint32(count)), expected)
