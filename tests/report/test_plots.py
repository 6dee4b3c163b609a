import io

import matplotlib.style
import numpy as np
import pytest
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxfront as jf
from jaxfront.formulas.losses import SquaredError
from tests.oracles import make_figure_5_population, make_random_model, make_random_rows

LABELS = np.array([r"$\bad{$", "_hidden", "z"])


def render_plot(result, **options):
    figure = Figure()
    axes = jf.plot(result, figure.subplots(), **options)
    figure.savefig(io.BytesIO())
    return axes


def get_line_data(axes, label):
    return next(line for line in axes.lines if line.get_label().startswith(label)).get_xydata()


def test_frontier_plot_shows_curves_and_landmarks(rng):
    X, y, groups = make_random_rows(rng, (200, 200))
    frontier = jf.fit_frontier(X, y + 7 * groups * rng.normal(size=400), sensitive_features=groups)
    axes = render_plot(frontier)
    assert_allclose(get_line_data(axes, "leave-one-out"), frontier.loo_risks)
    assert_allclose(get_line_data(axes, "levelling down")[-1], frontier.fairest.risks)
    assert {"equal risk", "recommended, leave-one-out", "minimax, in sample"} <= set(
        axes.get_legend_handles_labels()[1]
    )


def test_sweep_plot_joins_estimator_to_population():
    sweep = jf.sweep(*make_figure_5_population("a"), 3, 500)
    assert_allclose(get_line_data(render_plot(sweep), "empirical: at"), [sweep.population[1], sweep.empirical.mean[1]])


@pytest.mark.parametrize("group_count", [2, 3])
def test_every_result_plots_and_tabulates_with_escaped_labels(rng, group_count):
    X, y, groups = make_random_rows(rng, [150] * group_count)
    group_argument = {"sensitive_features": LABELS[groups]}
    population = jf.GaussianPopulation(
        *(dict(zip(LABELS.tolist(), values, strict=False)) for values in make_random_model(rng, 3, group_count))
    )
    frontier = jf.fit_frontier(X, y, **group_argument)
    repair = jf.ParityTransformer().fit(y, **group_argument)
    results = [
        frontier,
        frontier.score(X, y, **group_argument),
        jf.FrontierRegressor().fit(X, y, **group_argument),
        jf.confidence_band(X, y, **group_argument),
        jf.sweep(population, 20, 4, 100),
        jf.excess_risk(population, 20, frontier.group_weights, method="first_order"),
        jf.allocate(population, 60, estimator="known_covariance"),
        repair,
        repair.tradeoff_,
        jf.disparity(y, **group_argument, level=0.9),
        *([jf.dominance_test(X, y, **group_argument, incumbent=0 * y)] if group_count == 2 else []),
    ]
    for result in results:
        axes = render_plot(result)
        texts = [*axes.get_legend().get_texts(), *axes.get_yticklabels(), axes.yaxis.label]
        assert any("_hidden" in text.get_text() for text in texts)
        assert set(result.to_frame().group) == set(LABELS[:group_count])
        assert len(repr(result)) < 600
        figure = Figure(figsize=(6.5, 2.8), layout="constrained")
        panels = [jf.plot(result, ax) for ax in figure.subplots(1, 2)]
        figure.draw_without_rendering()
        for ax in panels:
            assert min(ax.bbox.size / figure.dpi) > 1.7
            assert all(
                figure.bbox.padded(1).count_contains(part.get_window_extent().corners()) == 4
                for part in (ax.get_legend(), *[ax.title] * bool(ax.get_title()))
            )
    curve = jf.allocate(population, [90, 60], estimator="known_covariance")
    assert_allclose(get_line_data(render_plot(curve), "best plan"), np.c_[curve.budgets, curve.excess_risk][::-1])
    assert_allclose(get_line_data(render_plot(curve, kind="sizes"), "\u200b_hidden")[0], [60, curve[1].sizes[1]])
    assert len(render_plot(repair, kind="maps").lines) == group_count + 1
    assert len(get_line_data(render_plot(jf.study(population, [20, 40], 4, replicates=100)), "empirical")) == 2


@pytest.mark.parametrize("group_count", [2, 3])
def test_axis_label_names_the_loss_of_the_result(rng, monkeypatch, group_count):
    class RenamedLoss(SquaredError):
        name = "Gaussian deviance"

    X, y, groups = make_random_rows(rng, [150] * group_count)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups)
    results = [
        frontier,
        frontier.score(X, y, sensitive_features=groups),
        jf.confidence_band(X, y, sensitive_features=groups),
    ]
    for result in results:
        assert render_plot(result).get_xlabel().startswith("Mean squared error")
        monkeypatch.setattr(type(result), "loss", property(lambda _: RenamedLoss()), raising=False)
        assert render_plot(result).get_xlabel().startswith("Mean Gaussian deviance")


def test_plot_follows_the_style_and_takes_color_label_legend_and_estimators():
    sweep = jf.sweep(*make_figure_5_population("a"), 3, 500)
    with matplotlib.style.context("ggplot"):
        expected_color = matplotlib.rcParams["axes.prop_cycle"].by_key()["color"][0]
        axes = render_plot(sweep, estimators=["known_covariance"], contraction=None, legend=False)
    assert [line.get_label() for line in axes.lines] == ["population", "known covariance", "equal risk"]
    assert same_color(axes.lines[1].get_color(), expected_color)
    assert axes.get_legend() is None
    axes = render_plot(sweep, color="red", label="first")
    jf.plot(sweep, axes, color="blue", label="second", legend="lower left")
    handles, labels = axes.get_legend_handles_labels()
    assert labels == ["first", "second"]
    assert same_color([handle.get_color() for handle in handles], ["red", "blue"])
