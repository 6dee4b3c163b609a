"""`audit_predictions`: validation, and the assembly of an `Audit`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfront.audit.contrasts import compare_groups
from jaxfront.audit.means import Estimates, compute_tail_factors, estimate_means, estimate_slopes
from jaxfront.audit.rates import estimate_rates
from jaxfront.audit.results import Audit, Calibration, GroupMetric
from jaxfront.audit.rows import MAX_BINS, ScoredRows, map_tasks
from jaxfront.audit.strata import Strata
from jaxfront.data.array_types import Floats
from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.data.loss_option import resolve_loss
from jaxfront.data.response import MIN_PROBABILITY
from jaxfront.data.results import format_values
from jaxfront.data.scalars import validate_integer, validate_level, validate_number
from jaxfront.formulas.losses import LOG_LOSS, Loss

SIGNED_METRICS = ("mean_residual", "calibration_slope")
"""These can be negative, so they have no ratio."""
MAX_TAIL_FACTOR = 4
"""That of a tail index of 0.8. In a small group, a higher estimate for the residuals is usually noise."""
UNDEFINED_CAUSES = {
    "calibration_slope": "a constant score, and so no calibration slope",
    "true_positive_rate": "no positive row, and so no true positive or false negative rate",
    "false_positive_rate": "no negative row, and so no false positive rate",
    "precision": "no selected row, and so no precision",
}


def audit_predictions(
    y: Any,
    scores: Any,
    *,
    sensitive_features: Any,
    loss: str | Loss = "squared_error",
    threshold: float | None = None,
    sample_weight: Any = None,
    clusters: Any = None,
    level: float = 0.95,
    bins: int = 10,
    pos_label: Any = None,
) -> Audit:
    """Measure each group's risk, mean residual and calibration under any model, with confidence intervals.

    Args:
        y: The target. Two labels, such as "no" and "yes", count as 0 and 1.
        scores: The model's predicted means, such as probabilities or expected counts. **They must be out of sample**:
            a model looks better on the rows that it was trained on.
        sensitive_features: Each row's group. Several columns mean their intersections.
        loss: "squared_error", "log_loss", "poisson", "gamma", or a `jaxfront.losses.Loss`.
        threshold: Adds the rate at which each group is selected, by a score of at least this value. For a yes/no
            target it adds the error rates too.
        sample_weight: Sampling weights. Their scale never matters, and a zero drops the row.
        clusters: Each row's person or household, where rows are not independent. A cluster may span groups.
        level: The confidence level of the intervals.
        bins: The most bins of the calibration curves, up to 100.
        pos_label: The label of a yes/no `y` whose probability the scores are. By default, the one that sorts last.

    Returns:
        An `Audit`.

    Raises:
        ValueError: If an argument is invalid, or if a target or a score is outside the range of `loss`.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> audit = jf.audit_predictions(y > 0, 0.7 + X.xage / 300, sensitive_features=group, threshold=0.8)
        >>> audit.selection_rates.round(2), round(audit.metrics["selection_rate"].ratio, 2)
        (array([0.38, 0.31]), 0.8)
    """
    loss, level = resolve_loss(loss), validate_level(level)
    threshold = None if threshold is None else validate_number(threshold, "threshold", -np.inf)
    bin_count = validate_integer(bins, "bins", 1, MAX_BINS)
    rows = ScoredRows.validate(y, scores, sensitive_features, sample_weight, clusters, loss, pos_label, bin_count)
    strata, tail_probability = rows.build_strata(rows.sizes), (1 - level) / 2
    # As NumPy compares them: the float32 nearest to 0.7 is below the float64 one.
    is_float32 = threshold is not None and getattr(scores, "dtype", None) == np.float32
    cutoff = float(np.float32(threshold)) if is_float32 else threshold
    tasks: Any = (
        lambda: _measure_calibration(rows, tail_probability),
        lambda: {"risk": _estimate_risks(rows, strata, loss)},
        lambda: {"mean_residual": _estimate_mean_residuals(rows, strata)},
        lambda: {"calibration_slope": estimate_slopes(strata, rows.scores, rows.y, rows.possible_targets)},
        lambda: (
            {}
            if cutoff is None
            else estimate_rates(strata, rows.scores >= cutoff, rows.y > 0 if rows.is_binary else None)
        ),
    )
    calibration, *parts = map_tasks(operator.call, tasks, len(rows.y))
    metrics = {
        name: _build_metric(name, rows.groups, estimates, tail_probability)
        for part in parts
        for name, estimates in part.items()
    }
    return Audit(
        groups=rows.groups,
        sizes=rows.sizes,
        effective_sizes=strata.effective_units,
        loss=loss,
        level=level,
        threshold=threshold,
        pos_label=rows.pos_label,
        metrics=metrics,
        calibration=calibration,
        notes=tuple(_list_notes(metrics)),
    )


def _estimate_risks(rows: ScoredRows, strata: Strata, loss: Loss) -> Estimates:
    possible_targets = rows.possible_targets[np.asarray(loss.is_valid_target(rows.possible_targets[:, 0]))]
    if rows.is_binary and loss == LOG_LOSS:  # one logarithm a row, where the link and the deviance take four
        losses = np.abs(rows.y - 1 + rows.scores).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        np.negative(np.log(losses, out=losses), out=losses)
    else:
        losses = _evaluate_loss(loss, rows.y, rows.scores)
    possible_losses = _evaluate_loss(loss, possible_targets, strata.compute_means(rows.scores))
    tail_factors = np.ones((2, len(rows.groups)))
    if not rows.is_binary:
        tail_factors[1] = compute_tail_factors(strata, losses)
    return estimate_means(strata, losses, possible_losses, 0, tail_factors)


def _evaluate_loss(loss: Loss, y: Floats, scores: Floats) -> Floats:
    """Return float64 losses. Only a user's own loss may compute with JAX, whose import takes longer than an audit."""
    if type(loss).__module__ == Loss.__module__:
        return loss.evaluate(y, scores)
    from jaxfront.runtime.jax_scope import use_host_scope

    with use_host_scope():
        return np.asarray(loss.evaluate(y, scores))


def _estimate_mean_residuals(rows: ScoredRows, strata: Strata) -> Estimates:
    residuals = rows.y - rows.scores
    possible_residuals = rows.possible_targets - strata.compute_means(rows.scores)
    tail_factors = 1.0 if rows.is_binary else compute_tail_factors(strata, abs(residuals)).clip(max=MAX_TAIL_FACTOR)
    return estimate_means(strata, residuals, possible_residuals, tail_factors=tail_factors)


def _build_metric(name: str, groups: tuple[Any, ...], estimates: Estimates, tail_probability: float) -> GroupMetric:
    limits = estimates.compute_limits(tail_probability)
    difference, ratio = compare_groups(estimates, limits, tail_probability, has_ratio=name not in SIGNED_METRICS)
    is_defined = ~np.isnan(estimates.values)
    totals = estimates.totals[is_defined]
    overall = float(estimates.values[is_defined] @ (totals / totals.sum())) if is_defined.any() else np.nan
    return GroupMetric(name, groups, estimates.values, limits[0], limits[1], overall, *difference, *ratio)


def _measure_calibration(rows: ScoredRows, tail_probability: float) -> Calibration:
    sizes = rows.bin_sizes
    strata = rows.build_strata(sizes[sizes > 0])
    estimates = estimate_means(strata, rows.y, rows.possible_targets)
    limits = estimates.compute_limits(tail_probability)
    table = np.full((4, *sizes.shape), np.nan)
    table[:, sizes > 0] = (
        strata.compute_means(rows.scores),
        estimates.values,
        *(limits.clip(0, 1) if rows.is_binary else limits),
    )
    table[:, sizes < MIN_SHARED_ROWS] = np.nan
    return Calibration(rows.groups, rows.bin_edges, sizes, *table)


def _list_notes(metrics: dict[str, GroupMetric]) -> Iterator[str]:
    """Yield a sentence for each cause of a missing figure or an open limit."""
    risk = metrics["risk"]

    def name_groups(mask: Any) -> str:
        return format_values([group for group, is_named in zip(risk.groups, mask, strict=True) if is_named])

    if (is_open := np.isinf(risk.upper)).any():
        yield (
            f"In groups {name_groups(is_open)}, so few rows or clusters hold so much of the loss that the risk has no "
            "upper limit."
        )
    for name, cause in UNDEFINED_CAUSES.items():
        if name in metrics and (is_undefined := np.isnan(metrics[name].estimate)).any():
            yield f"Groups {name_groups(is_undefined)} have {cause}. Comparisons omit them."
    if "selection_rate" in metrics and "error_rate" not in metrics:
        yield "The target is not yes/no, so the threshold gives no error rates."
