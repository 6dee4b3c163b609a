"""Models that the package does not know get its inference through `ModelPath` alone."""

import dataclasses
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import mean_poisson_deviance

import jaxfront as jf
from jaxfront.data.chunks import Inputs
from jaxfront.data.dataset import Dataset
from jaxfront.data.grid import validate_grid
from jaxfront.formulas.arrays import get_namespace
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.frontier.band import compute_band
from jaxfront.frontier.dominance import run_dominance_test
from jaxfront.frontier.fit import build_frontier
from jaxfront.frontier.model_path import GridFit, HeldOutLosses, ModelPath, Models
from tests.oracles import compute_row_weights

FOLD_COUNT = 4


class PoissonDeviance(Loss):
    name = "Poisson deviance"

    def compute_deviance(self, y, eta):
        xp = get_namespace(y, eta)
        return 2 * (y * xp.log(xp.where(y > 0, y, 1)) - y * eta - y + xp.exp(eta))

    def apply_link(self, mean):
        return get_namespace(mean).log(mean)

    def apply_inverse_link(self, eta):
        return get_namespace(eta).exp(eta)


@dataclasses.dataclass(frozen=True, eq=False)
class ScikitLearnPath(ModelPath):
    """Any linear scikit-learn regressor, refitted at each point."""

    estimator: object
    dataset: Dataset

    @classmethod
    def fit(cls, estimator, dataset, loss=SQUARED_ERROR):
        return cls(dataset.groups, dataset.sizes, dataset.encoding, estimator.alpha, estimator, dataset, loss=loss)

    @property
    def rows(self):
        return self.dataset.only_chunk.table.matrix, self.dataset.encode_target(self.dataset.only_chunk)

    def fit_point(self, group_weights, row_mask=True):
        X, target = self.rows
        row_weights = (group_weights / self.dataset.group_totals)[target.codes] * row_mask
        return clone(self.estimator).fit(X, target.values, row_weights * target.sample_weight)

    def evaluate(self, group_weights):
        X, target = self.rows
        models = list(map(self.fit_point, group_weights))
        return Models(
            coef=np.array([model.coef_ for model in models]),
            intercept=np.array([model.intercept_ for model in models]),
            risks=np.array([target.compute_risks(self.loss, model.predict(X)) for model in models]),
            mean_residuals=np.array([target.compute_means(target.values - model.predict(X)) for model in models]),
        )

    def fit_grid(self, dataset, group_weights):
        return CrossValidatedFit(self, dataset, group_weights)


class CrossValidatedFit(GridFit):
    def __init__(self, path, dataset, group_weights):
        super().__init__(path, dataset, group_weights)
        X, target = path.rows
        folds = np.arange(len(X)) % FOLD_COUNT
        predictions = [
            np.choose(folds, [path.fit_point(point, folds != fold).predict(X) for fold in range(FOLD_COUNT)])
            for point in group_weights
        ]
        self.losses = path.loss.evaluate(target.values, np.array(predictions))

    def hold_out(self, blocks):
        return [HeldOutLosses(self.losses[:, block.row_indices]) for block in blocks]


def make_inputs(rng, group_count=2, row_count=1200):
    """Counts whose slope has the opposite sign in the last group, which is the smallest."""
    X = rng.normal(size=(row_count, 2))
    groups = np.where(rng.random(row_count) < 0.15, group_count - 1, rng.integers(group_count - 1, size=row_count))
    y = rng.poisson(np.exp(1 + np.where(groups == group_count - 1, -0.5, 0.5) * X[:, 0])).astype(float)
    return Inputs(X, y, groups, rng.uniform(1, 2, row_count))


def fit_toy_frontier(inputs, estimator, loss=SQUARED_ERROR):
    dataset = Dataset.from_inputs(inputs)
    path = ScikitLearnPath.fit(estimator, dataset, loss)
    return build_frontier(path, dataset, validate_grid(11, dataset.groups), max_risk_increase=np.inf)


@pytest.mark.parametrize("group_count", [2, 3])
@pytest.mark.parametrize(
    ("estimator", "loss", "compute_loss"),
    [
        (Ridge(0.01), SQUARED_ERROR, lambda y, mean: (y - mean) ** 2),
        (
            PoissonRegressor(alpha=0.01, solver="newton-cholesky", tol=1e-10),
            PoissonDeviance(),
            lambda y, mean: 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, mean)),
        ),
    ],
    ids=["ridge", "poisson"],
)
def test_scikit_learn_path_gets_the_recommendation_of_plain_cross_validation(
    rng, group_count, estimator, loss, compute_loss
):
    X, y, groups, sample_weight, *_ = inputs = make_inputs(rng, group_count)
    frontier = fit_toy_frontier(inputs, estimator, loss)

    def cross_validate(group_weights):
        row_weights, losses = compute_row_weights(groups, group_weights, sample_weight), np.empty(len(y))
        for fold in range(FOLD_COUNT):
            is_test = np.arange(len(y)) % FOLD_COUNT == fold
            model = clone(estimator).fit(X[~is_test], y[~is_test], row_weights[~is_test])
            losses[is_test] = compute_loss(y[is_test], model.predict(X[is_test]))
        return np.bincount(groups, sample_weight * losses) / np.bincount(groups, sample_weight)

    expected = np.array(list(map(cross_validate, frontier.group_weights)))
    best = expected.max(axis=1).argmin()
    assert_allclose(frontier.loo_risks, expected, rtol=1e-7)
    assert_allclose(frontier.recommended.group_weights, frontier.group_weights[best])
    assert_allclose(
        frontier.gain.estimate,
        cross_validate(np.bincount(groups, sample_weight) / sample_weight.sum()) - expected[best],
        rtol=1e-6,
    )
    assert frontier.gain.significant
    assert frontier.minimax.risks.max() <= frontier.risks.max(axis=1).min()


def test_default_landmarks_equal_those_of_exact_least_squares(rng):
    inputs = make_inputs(rng)
    skewed = inputs._replace(y=inputs.y + 20 * inputs.sensitive_features * rng.normal(size=len(inputs.y)))
    for case, balance in ((inputs, "balanced"), (skewed, "skewed")):
        toy = fit_toy_frontier(case, Ridge(0.0))
        exact = jf.fit_frontier(
            case.X, case.y, sensitive_features=case.sensitive_features, sample_weight=case.sample_weight
        )
        assert toy.balance == exact.balance == balance
        assert_allclose(toy.minimax.coef, exact.minimax.coef, rtol=1e-7)


def test_loss_reaches_predictions_scores_plots_and_files(rng):
    X, y, groups, *_ = inputs = make_inputs(rng)
    frontier = fit_toy_frontier(inputs, PoissonRegressor(alpha=0.01), PoissonDeviance())
    predictions = frontier.predict(X)
    assert_allclose(predictions, np.exp(X @ frontier.recommended.coef + frontier.recommended.intercept))
    expected = [mean_poisson_deviance(y[groups == group], predictions[groups == group]) for group in (0, 1)]
    assert_allclose(frontier.score(X, y, sensitive_features=groups).recommended, expected)
    axes = jf.plot(frontier)
    assert axes.get_xlabel() == "Mean Poisson deviance of group 0"
    assert "pooled regression, leave-one-out" in axes.get_legend_handles_labels()[1]
    with pytest.warns(UserWarning, match="ScikitLearnPath has no standard errors"):
        jf.save(frontier.recommended, file := io.BytesIO())
    assert_allclose(jf.load(file).predict(X), predictions)


def test_dominance_test_takes_any_path_and_band_names_what_is_missing(rng):
    inputs = make_inputs(rng)
    dataset = Dataset.from_inputs(inputs._replace(incumbent=np.full(len(inputs.y), 9.0)))
    grid = validate_grid(5, dataset.groups)

    def fit_path(dataset):
        return ScikitLearnPath.fit(PoissonRegressor(alpha=0.01), dataset, PoissonDeviance())

    test = run_dominance_test(fit_path, dataset, grid, 0)
    is_first = inputs.sensitive_features == 0
    expected = mean_poisson_deviance(
        inputs.y[is_first], dataset.incumbent[is_first], sample_weight=inputs.sample_weight[is_first]
    )
    assert test.incumbent_risks[0] == pytest.approx(expected)
    assert test.risks_p_value < 1e-6
    with pytest.raises(NotImplementedError, match="ScikitLearnPath has no influences"):
        compute_band(fit_path(dataset), dataset, grid, 0.95, 0)


@pytest.mark.usefixtures("x64")
def test_loss_derivatives_equal_their_closed_forms(rng):
    y, eta = rng.poisson(2, 20).astype(float), rng.normal(size=20)
    assert_allclose(SQUARED_ERROR.compute_derivatives(y, eta), [2 * (eta - y), np.full(20, 2)])
    assert_allclose(PoissonDeviance().compute_derivatives(y, eta), [2 * (np.exp(eta) - y), 2 * np.exp(eta)])
