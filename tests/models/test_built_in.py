"""The built-in models, and what every model promises about its outcomes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxtd as td
from jaxtd.core.draws import Draw
from jaxtd.models import functions
from jaxtd.models.packing import alias_tables

MAZE_VALUES = [
    0.81155822, 0.76155822, 0.70530822, 0.86780822, 0.65530822, 0.91780822,
    0.66027397, 0.61141553, 0, 0, 0.38792491,
]  # fmt: skip


@pytest.mark.parametrize(
    ("build", "states", "start", "value"),
    [
        (td.models.maze, 11, "s(3,1)", 0.70530822),
        (td.models.cliff_walking, 38, "s(4,1)", -13),
        (td.models.windy_gridworld, 70, "s(4,1)", -15),
        (td.models.dyna_maze, 47, "s(3,1)", 0.95**13),
        (td.models.maximization_bias, 3, "A", 0),
    ],
)
def test_exact_start_values(build, states, start, value):
    model = build()
    assert len(model.states) == states and model.states[model.start > 0].tolist() == [start]
    assert td.policy(td.solve_MDP(model)).V[start] == pytest.approx(value, abs=1e-8)


def test_maze_values(maze):
    np.testing.assert_allclose(td.solve_MDP(maze).policy.V, MAZE_VALUES, atol=1e-8)


def test_random_walk_values():
    values = td.solve_MDP(td.models.random_walk()).policy.V
    np.testing.assert_allclose(values[1:-1], np.arange(-9, 10) / 10, atol=1e-12)


def test_garnet_has_distinct_successors_and_follows_its_seed():
    table = td.models.garnet(20, 3, 18, seed=1).to_table()
    assert (table.groupby(["state", "action"]).next_state.nunique() == 18).all()
    assert table.equals(td.models.garnet(20, 3, 18, seed=1).to_table())
    assert not table.equals(td.models.garnet(20, 3, 18, seed=2).to_table())


def sampler(model, matrix=True):
    outcomes = model.task(horizon=1, matrix=matrix).outcomes

    def draw(coarse, fine, restart):
        return outcomes.sample(0, 0, len(model.actions), restart, Draw(coarse, fine, fine))

    return jax.jit(jax.vmap(draw, (0, 0, None)))


def lottery(probability, as_function=False, **options):
    """Every state moves to state i, for a reward of i, with the given probability."""
    probability, states = np.asarray(probability), np.arange(len(probability))
    if as_function:
        return td.MDP.from_function(
            lambda s, a: (probability, states, states + 0.0), len(states), 1, **options
        )
    return td.MDP.from_arrays(
        np.tile(probability, (1, len(states), 1)), np.tile(states, (1, len(states), 1)), **options
    )


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("size", [2, 3, 4, 5, 100])
def test_outcomes_and_starts_have_their_probabilities(size, as_function):
    chance, start = np.random.default_rng(size).dirichlet(np.full(size, 2), 2)
    draw = sampler(lottery(chance, as_function, start=start), matrix=not as_function)
    words = jax.random.bits(jax.random.key(0), (2, 200_000))
    moved, started = draw(*words, False), draw(*words, True)
    np.testing.assert_array_equal(moved.reward, moved.state)
    for states, expected in ((moved.state, chance), (started.state, start)):
        assert (
            stats.chisquare(np.bincount(states, minlength=size), expected * len(states)).pvalue
            > 1e-3
        )


@pytest.mark.parametrize("form", ["even start", "rare start", "function"])
@pytest.mark.parametrize(("size", "rare"), [(2, 0), (2, 1), (3, 1), (7, 6)])
def test_an_outcome_of_one_in_a_billion_is_neither_lost_nor_inflated(size, rare, form):
    chance = np.full(size, (1 - 1e-9) / (size - 1))
    chance[rare] = 1e-9
    start = {"start": chance} if form == "rare start" else {}
    draw = sampler(lottery(chance, form == "function", **start), matrix=form != "function")
    # Count it exactly: over the lowest coarse words and a grid of fine ones, and nowhere else.
    coarse, fine = np.meshgrid(
        np.arange(256, dtype=np.uint32), np.arange(1024, dtype=np.uint32) << 22
    )
    hits = (draw(coarse.ravel(), fine.ravel(), False).state == rare).sum()
    assert int(hits) / 1024 / 2**32 == pytest.approx(1e-9, rel=0.002, abs=0)
    others = jnp.concatenate(
        [jax.random.bits(jax.random.key(0), (10**5,)), ~jnp.arange(256, dtype=jnp.uint32)]
    )
    assert not (draw(others, others, False).state == rare).any()


@pytest.mark.parametrize("size", [9, 65, 600])
def test_a_functions_many_outcomes_have_their_probabilities_zeros_included(size):
    random = np.random.default_rng(size)
    chance = random.uniform(0.2, 1, size) * (random.random(size) < 0.6)
    chance[: size // 4] = 0  # whole groups
    chance /= chance.sum()
    words = jax.random.bits(jax.random.key(0), (2, 100_000))
    words = jnp.hstack([words, jnp.array([[0, 2**32 - 1]] * 2, jnp.uint32)])
    drawn = sampler(lottery(chance, True), matrix=False)(*words, False).state
    counts = np.bincount(drawn, minlength=size)
    assert len(counts) == size and not counts[chance == 0].any()
    assert stats.chisquare(counts[chance > 0], chance[chance > 0] * len(drawn)).pvalue > 1e-3


@pytest.mark.parametrize("likely", [3, 12], ids=["in another column", "in its column"])
def test_one_in_a_billion_keeps_its_chance_beside_a_likely_outcome_among_many(monkeypatch, likely):
    chance = np.zeros(20)
    chance[[likely, 4]] = 1 - 1e-9, 1e-9
    # Left unscrambled, the words that choose within a group can be counted through.
    monkeypatch.setattr(Draw, "fresh", lambda draw: draw)
    coarse, fine = np.mgrid[:256, :1024].reshape(2, -1).astype(np.uint32)
    drawn = sampler(lottery(chance, True), matrix=False)(coarse, fine << 22, False).state
    assert int((drawn == 4).sum()) / 1024 / 2**32 == pytest.approx(1e-9, rel=0.002, abs=0)


@pytest.mark.parametrize("concentration", [0.01, 1, 1e9])
def test_alias_tables_give_back_their_shares(concentration):
    shares = np.sort(np.random.default_rng(0).dirichlet(np.full(16, concentration), 500), 1) * 16
    kept, alias = alias_tables(shares)
    rebuilt = kept.copy()
    np.add.at(rebuilt, (np.arange(500)[:, None], alias), 1 - kept)
    np.testing.assert_allclose(rebuilt, shares, atol=1e-12)


@pytest.mark.parametrize("matrix", [True, False])
def test_each_outcome_has_its_own_noise(matrix):
    means, spreads, shares = [0, 100, 200], [3, 1, 2], [0.5, 0.2, 0.3]
    model = td.MDP.from_outcomes([[[0, 0, 0]]], [[shares]], [[means]], noise=[[spreads]], ends=True)
    if not matrix:
        outcomes = list(zip(shares, [0] * 3, means, [True] * 3, spreads, strict=True))
        model = td.MDP.from_function(lambda state, action: outcomes, 1, 1)
    paid = td.solve_MDP_TD(model, n=20_000, matrix=matrix).returns.to_numpy()
    for mean, spread, share in zip(means, spreads, shares, strict=True):
        near = paid[abs(paid - mean) < 50]
        assert len(near) / len(paid) == pytest.approx(share, abs=0.015)
        assert near.std() == pytest.approx(spread, rel=0.05)


def test_a_function_keeps_noise_that_only_its_first_state_has(monkeypatch):
    monkeypatch.setattr(functions, "CHUNK", 2)
    model = td.MDP.from_function(lambda s, a: [(1, s, 1, True, 2 * (s == 0))], 9, 1, start=0)
    assert td.solve_MDP_TD(model, n=5000, matrix=False).returns.std() == pytest.approx(2, rel=0.05)


def test_reward_noise_is_gaussian():
    model = td.MDP.from_outcomes([[[0]]], 1, 3, noise=2, ends=True)
    assert (
        stats.kstest(td.solve_MDP_TD(model, n=20_000).returns, stats.norm(3, 2).cdf).pvalue > 1e-3
    )


def test_one_long_list_does_not_pad_the_others():
    size = 5000

    def outcomes(state, action):
        return [(1 / size, x, 0) for x in range(size)] if state == 0 else [(1, state - 1, 1)]

    model = td.MDP.from_function(outcomes, size, 1, discount=0.9)
    assert len(model.outcomes.reward) == 2 * size - 1
    assert sum(x.nbytes for x in jax.tree.leaves(model.task().outcomes)) < 200 * size
