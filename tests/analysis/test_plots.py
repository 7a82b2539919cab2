"""Plots show the data, tell lines apart without colour, and keep users' text as text."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxtd as td


@pytest.fixture(scope="module", params=["episodes", "continuing"])
def study(request, maze):
    options = {"method": ["sarsa", "q"], "alpha": [0.1, 0.3, 0.5], "seeds": 8, "evaluate_every": 20}
    if request.param == "episodes":
        return td.sweep(maze, n=100, **options)
    return td.sweep(td.models.garnet(10, 2, 2), steps=200, **options)


def test_learning_curves(study):
    _, ax = plt.subplots()
    assert study.plot_learning_curves(ax=ax) is ax
    curve = study.data["returns" if "returns" in study.data else "rewards"].sel(
        algorithm="q", alpha=0.5
    )
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), curve.mean("seed"), atol=1e-6)
    assert len({(x.get_linestyle(), x.get_marker()) for x in ax.lines}) == len(ax.collections) == 6
    smooth = study.plot_learning_curves(smooth=30, algorithm="q", alpha=0.5).lines[0].get_ydata()
    np.testing.assert_allclose(
        smooth[[0, -1]], [curve[:, :30].mean(), curve[:, 90:].mean()], atol=1e-6
    )


@pytest.mark.parametrize("smooth", [None, 5])
def test_a_sweep_that_was_stopped_before_its_first_record_has_empty_curves(maze, smooth):
    runs = td.sweep(maze, n=100, seeds=8).source
    runs.arrays["episodes"][:] = 0
    (line,) = td.Sweep(runs).plot_learning_curves(smooth=smooth).lines
    assert not len(line.get_ydata())


def test_curves_of_winners_use_their_held_out_seeds(study):
    winners = study.best(by="algorithm")
    line = study.plot_learning_curves(winners, variable="regret").lines[0]
    np.testing.assert_allclose(
        line.get_ydata(), study.data.regret.sel(winners["sarsa"].setting)[4:].mean("seed")
    )


@pytest.mark.parametrize("metric", ["mean", "final", "regret", "value_error"])
def test_sensitivity_and_heat_map(study, metric):
    means = study.scores(metric).mean("seed")
    np.testing.assert_allclose(
        [x.get_ydata() for x in study.plot_sensitivity(metric=metric).lines], means
    )
    np.testing.assert_allclose(
        study.plot_heatmap("alpha", "algorithm", metric=metric).images[0].get_array(), means
    )


def test_gw_plot_shows_values_arrows_and_agreement(maze):
    ax = td.gw_plot(td.solve_MDP(maze))
    assert ax.images[0].get_array()[2, 0] == pytest.approx(0.70530822)
    arrows = ax.collections[-1]
    start = np.flatnonzero((arrows.X == 1) & (arrows.Y == 3)).item()
    assert arrows.U[start] == 0 and arrows.V[start] < 0
    texts = [x.get_text() for x in td.gw_plot(td.sweep(maze, "q", n=200, seeds=10)).texts]
    assert "100%" in texts and sum(x.endswith("%") for x in texts) == 9
    with pytest.raises(ValueError, match="not a gridworld"):
        td.gw_plot(td.models.random_walk())


def test_users_text_stays_text():
    model = td.MDP.from_function(lambda s, a: [(1, s, 1, True)], ["<b>"], ["<i>"], name="<script>")
    study = td.sweep(model, configs={"$\\nope$": {}, "_hidden <u>": {"Q": 1}}, n=3, seeds=2)
    for shown in (
        model,
        study,
        study.solution(config="$\\nope$", seed=0),
        study.best(),
        study.best("config"),
    ):
        assert not any(tag in shown._repr_html_() for tag in ("<b>", "<i>", "<u>", "<script>"))
    for ax in (study.plot_sensitivity(), study.plot_learning_curves()):
        ax.figure.canvas.draw()
    assert len(ax.get_legend().texts) == 2


def test_gw_plot_puts_walls_and_goals_of_a_large_maze_in_their_cells(tmp_path):
    cells = np.random.default_rng(0).choice(list("....#G"), (25, 30))
    cells[0, 0] = "S"
    (tmp_path / "maze.txt").write_text("\n".join(map("".join, cells)))
    ax = td.gw_plot(td.read_maze(tmp_path / "maze.txt"))
    centres = np.argwhere(cells)[:, ::-1] + 1
    assert (ax.patches[0].get_path().contains_points(centres) == (cells == "#").ravel()).all()
    goals = centres[cells.ravel() == "G"]
    assert sorted(ax.collections[0].get_offsets().tolist()) == sorted(goals.tolist())


def drawn(ax):
    return [x.get_ydata() for x in ax.lines]


def test_a_seed_narrows_every_plot(study):
    scores = study.scores().sel(seed=5)
    np.testing.assert_allclose(drawn(study.plot_sensitivity(seed=5)), scores)
    image = study.plot_heatmap("alpha", "algorithm", seed=5).images[0]
    np.testing.assert_allclose(image.get_array(), scores)


@pytest.mark.parametrize("settings", [0.3, [0.5, 0.1], np.array([0.1, 0.3])], ids=str)
def test_a_bare_label_is_of_the_dimension_that_narrowing_leaves(study, settings):
    ax = study.plot_learning_curves(settings, variable="regret", algorithm="q")
    expected = study.data.regret.sel(algorithm="q", alpha=np.atleast_1d(settings))
    np.testing.assert_allclose(drawn(ax), expected.mean("seed"))


def test_labels_narrow_the_winners_too(study):
    winners = study.best(by="algorithm")
    ax = study.plot_learning_curves(winners, variable="regret", algorithm="q", seed=[0, 5, 6])
    expected = study.data.regret.sel(**winners["q"], seed=[5, 6]).mean("seed")
    np.testing.assert_allclose(drawn(ax), [expected])


def test_a_plot_of_nothing_is_refused(study):
    for settings, narrow in ([], {}), (study.best(), {"seed": 0}):
        with pytest.raises(ValueError, match="no run to draw"):
            study.plot_learning_curves(settings, **narrow)
    for plot in study.plot_learning_curves, study.plot_sensitivity, study.plot_heatmap:
        with pytest.raises(ValueError, match="alpha is an empty list"):
            plot(alpha=[])
