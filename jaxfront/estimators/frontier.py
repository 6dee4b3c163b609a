"""The entry points of the frontier. Each validates its input, selects the model, and calls the inference."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.chunks import Inputs
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import GroupTooSmallError, InputError, Parameter
from jaxfront.data.grid import check_grid_memory, validate_grid
from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.data.loss_option import resolve_loss
from jaxfront.data.scalars import derive_seed_words, validate_level, validate_number, validate_ridge
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.frontier.analysis import FrontierAnalysis, compute_lowered_shares
from jaxfront.frontier.band import Band, check_band_size, compute_band
from jaxfront.frontier.dominance import DominanceTest, run_dominance_test
from jaxfront.frontier.fit import build_frontier
from jaxfront.frontier.model_path import ModelPath
from jaxfront.frontier.result import Frontier
from jaxfront.models.glm.path import GlmPath
from jaxfront.models.least_squares.path import fit_least_squares


def select_model(loss: Loss, ridge: float | str) -> Callable[[Dataset], ModelPath]:
    """Validate the options that describe a model, and return the function that fits its path to a dataset.

    The options have no defaults, so that no entry point can omit a new one and silently fit another model.
    """
    if loss != SQUARED_ERROR:
        return functools.partial(GlmPath.from_dataset, loss=loss, ridge=validate_ridge(ridge))
    return functools.partial(fit_least_squares, ridge=validate_ridge(ridge))


def fit_frontier(
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    lambdas: Any = 101,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    ridge: float | str = 0.0,
    loo: bool = True,
    clusters: Any = None,
    min_frequency: int = MIN_SHARED_ROWS,
    max_risk_increase: float | None = None,
    loss: str | Loss = "squared_error",
    offset: Any = None,
    exposure: Any = None,
    base_predictions: Any = None,
) -> Frontier:
    """Fit the linear models that minimise each weighted sum of the groups' risks, or mean losses.

    Args:
        X: An array, sparse matrix or dataframe. Text and categorical columns are one-hot encoded. For data larger
            than memory, a function that yields chunks, each a dict or tuple of X, y, sensitive_features and
            any other argument that has a value for each row. It is called once for each pass over the rows.
        y: The target. For the log loss it may be booleans, or two text labels, of which the later in the alphabet
            counts as 1.
        sensitive_features: Each row's group. Several columns mean their intersections.
        lambdas: A count of evenly spread points, an array of weights on the first group, or (L, K) weights.
        sample_weight: Sampling weights. Their scale never matters, and a zero drops the row.
        fit_intercept: Whether the model has an intercept, which is never penalised.
        ridge: The penalty on the squared coefficients of standardised features, added to every group's risk,
            or "loo" to choose it by leave-one-out.
        loo: Whether to compute leave-one-out risks. Without them the recommended model is the baseline.
        clusters: Each row's person or household, where rows are not independent. A whole cluster is then left
            out at a time.
        min_frequency: Categories with fewer rows are merged, so that no coefficient describes one person.
        max_risk_increase: The largest share by which the recommended model may raise any group's risk, such as
            0.05, or infinity for no limit. By default, the share by which it lowers the worst risk.
        loss: "squared_error", "log_loss", "poisson", "gamma", or a `Loss` such as `jaxfront.losses.Tweedie(1.5)`.
        offset: What each row adds to the linear predictor, on the link's scale. Predictions then need it too.
        exposure: Each row's time or amount at risk, which multiplies the mean under a log link. Predictions then
            need it too.
        base_predictions: The predicted means of a model that you already have, **made out of sample**. They become
            one more feature, and that model replaces the pooled one as the baseline. Predictions then need them too.

    Returns:
        A `Frontier`, with the models of the grid, the landmarks and the recommendation.

    Raises:
        ValueError: If an argument is invalid, if y is outside the loss's range, if the result cannot fit in memory,
            or if `loo` is set and a group has one row or one cluster.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> frontier = jf.fit_frontier(X, y, sensitive_features=group)
        >>> frontier.recommended.lam
        0.36
    """
    loss = resolve_loss(loss)
    fit_path, max_risk_increase = select_model(loss, ridge), _validate_max_risk_increase(max_risk_increase)
    inputs = Inputs(X, y, sensitive_features, sample_weight, clusters, None, offset, exposure, base_predictions)
    dataset = Dataset.from_inputs(inputs, fit_intercept, min_frequency, loss)
    grid = _prepare_grid(lambdas, dataset)
    return build_frontier(fit_path(dataset), dataset, grid, bool(loo), max_risk_increase)


def confidence_band(
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    lambdas: Any = 101,
    level: float = 0.95,
    seed: int = 0,
    sample_weight: Any = None,
    clusters: Any = None,
    fit_intercept: bool = True,
    min_frequency: int = MIN_SHARED_ROWS,
    loss: str | Loss = "squared_error",
    offset: Any = None,
    exposure: Any = None,
    base_predictions: Any = None,
) -> Band:
    """Compute a band for the population frontier, over every lambda and group at once.

    The linear model need not be right.

    Args:
        X: The features, or a source of chunks, as in `fit_frontier`.
        y: The target.
        sensitive_features: Each row's group. Several columns mean their intersections.
        lambdas: The grid, as in `fit_frontier`.
        level: The probability that the whole population frontier is inside the band.
        seed: Fixes the draws behind the critical value.
        sample_weight: Sampling weights.
        clusters: Each row's person or household, where rows are not independent. A cluster may span groups.
        fit_intercept: Whether the model has an intercept.
        min_frequency: Categories with fewer rows are merged.
        loss: The loss, as in `fit_frontier`.
        offset: What each row adds to the linear predictor.
        exposure: Each row's time or amount at risk, under a log link.
        base_predictions: Another model's out-of-sample predictions, as one more feature. The band treats that model
            as fixed.

    Returns:
        A `Band`.

    Raises:
        ValueError: If an argument is invalid, or if a group is too small. Each needs 100 rows, 50 effective rows,
            25 effective clusters, and 2.5 of each for every coefficient.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> jf.confidence_band(X, y, sensitive_features=group).balance
        'undetermined'
    """
    level, seed_words, loss = validate_level(level), derive_seed_words(seed), resolve_loss(loss)
    inputs = Inputs(X, y, sensitive_features, sample_weight, clusters, None, offset, exposure, base_predictions)
    dataset = Dataset.from_inputs(inputs, fit_intercept, min_frequency, loss)
    grid = _prepare_grid(lambdas, dataset)
    check_band_size(dataset, grid)
    return compute_band(select_model(loss, ridge=0.0)(dataset), dataset, grid, level, seed_words)


def dominance_test(
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    incumbent: Any,
    seed: int = 0,
    lambdas: Any = 101,
    sample_weight: Any = None,
    clusters: Any = None,
    fit_intercept: bool = True,
    ridge: float | str = 0.0,
    min_frequency: int = MIN_SHARED_ROWS,
    loss: str | Loss = "squared_error",
    offset: Any = None,
    exposure: Any = None,
    base_predictions: Any = None,
) -> DominanceTest:
    """Test whether some linear model has a lower risk for both groups, and a smaller gap, than the model in use.

    Each third of the rows tests a challenger that was fitted and selected on the other two thirds.

    Args:
        X: The features, as an array, a sparse matrix or a dataframe.
        y: The target.
        sensitive_features: Each row's group, of two.
        incumbent: The predictions of the model in use for these rows. **They must be out of sample**: a model that
            was trained on these rows looks better than it is, and the test will miss that it is dominated.
        seed: Fixes the split. Choose it before seeing the result.
        lambdas: The grid from which challengers are selected, as in `fit_frontier`.
        sample_weight: Sampling weights.
        clusters: Each row's person or household. A cluster stays in one fold.
        fit_intercept: Whether the challengers have an intercept.
        ridge: Their penalty, as in `fit_frontier`.
        min_frequency: Categories with fewer rows are merged.
        loss: The loss, as in `fit_frontier`. `incumbent` holds predicted means, such as probabilities.
        offset: What each row adds to a challenger's linear predictor.
        exposure: Each row's time or amount at risk, under a log link.
        base_predictions: Out-of-sample predictions that the challengers take as one more feature, such as `incumbent`.

    Returns:
        A `DominanceTest`.

    Raises:
        ValueError: If an argument is invalid, if there are more than two groups, or if a group has under 40
            effective rows or clusters.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> jf.dominance_test(X, y, sensitive_features=group, incumbent=3 + X.xage / 50).risks_p_value < 0.05
        True
    """
    loss = resolve_loss(loss)
    fit_path, seed_words = select_model(loss, ridge), derive_seed_words(seed)
    inputs = Inputs(X, y, sensitive_features, sample_weight, clusters, incumbent, offset, exposure, base_predictions)
    if inputs.is_chunk_source:
        raise InputError("dominance_test requires ", Parameter("X"), " to be in memory; got a source of chunks.")
    if incumbent is None:
        raise InputError(Parameter("incumbent"), " is required; got None.")
    dataset = Dataset.from_inputs(inputs, fit_intercept, min_frequency, loss)
    if len(dataset.groups) != 2:
        raise InputError(
            "Dominance is defined by the gap between two groups, and ",
            Parameter("sensitive_features"),
            f" has {len(dataset.groups)}.",
        )
    return run_dominance_test(fit_path, dataset, _prepare_grid(lambdas, dataset), seed_words)


def analyze_dataset(
    dataset: Dataset, lambdas: Any, loss: Loss, ridge: float | str, seed: int, max_risk_increase: float | None
) -> FrontierAnalysis:
    """Return the frontier of `dataset`, its 95% band and the test of any incumbent, as far as its groups allow."""
    fit_path, max_risk_increase = select_model(loss, ridge), _validate_max_risk_increase(max_risk_increase)
    grid, seed_words = _prepare_grid(lambdas, dataset), derive_seed_words(seed)
    path = fit_path(dataset)
    frontier = build_frontier(path, dataset, grid, max_risk_increase=max_risk_increase)

    band, no_band_reason = None, ""
    try:
        check_band_size(dataset, grid)
        band = compute_band(
            select_model(loss, ridge=0.0)(dataset) if path.ridge else path, dataset, grid, 0.95, seed_words
        )
    except GroupTooSmallError as error:
        no_band_reason = str(error)

    incumbent_risks, incumbent_residuals, test, no_test_reason = None, None, None, ""
    if (incumbent := dataset.incumbent) is not None:
        target = dataset.encode_target(dataset.only_chunk)
        incumbent_risks = target.compute_risks(path.loss, incumbent)
        incumbent_residuals = target.compute_means(target.values - incumbent)
        if len(dataset.groups) > 2:
            no_test_reason = "Dominance is defined for two groups."
        else:
            try:
                test = run_dominance_test(fit_path, dataset, grid, seed_words)
            except GroupTooSmallError as error:
                no_test_reason = str(error)
    lowered_shares = compute_lowered_shares(dataset, frontier)
    return FrontierAnalysis(
        frontier, lowered_shares, band, no_band_reason, incumbent_risks, incumbent_residuals, test, no_test_reason
    )


def _prepare_grid(lambdas: Any, dataset: Dataset) -> Floats:
    grid = validate_grid(lambdas, dataset.groups)
    check_grid_memory(grid, dataset.column_count)
    return grid


def _validate_max_risk_increase(value: Any) -> float | None:
    return value if value is None or value == np.inf else validate_number(value, "max_risk_increase", 0)
