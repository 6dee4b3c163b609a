"""Fitting a repair to calibration scores."""

import dataclasses
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import validate_point
from jaxfront.data.results import format_values
from jaxfront.data.scalars import validate_choice, validate_integer, validate_number
from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.formulas.sketch import get_cells
from jaxfront.formulas.wavelets import LEVELS
from jaxfront.parity.calibration import Calibration
from jaxfront.parity.choice import MapChoice, choose_maps
from jaxfront.parity.drift import discount_sizes
from jaxfront.parity.forecast import Forecast
from jaxfront.parity.plug_in import Splitter
from jaxfront.parity.result import Repair
from jaxfront.parity.row_ids import draw_uniforms
from jaxfront.parity.row_labels import POLICIES
from jaxfront.parity.samples import Scores
from jaxfront.parity.shrinkage import compute_support
from jaxfront.parity.ties import Ties
from jaxfront.parity.tradeoff import STRENGTH_COUNT, Tradeoff, measure_price

MIN_GROUP_SIZE = 2
"""One score says nothing of a group's spread."""


@dataclasses.dataclass(frozen=True)
class RepairSettings:
    """The options of `ParityTransformer`, validated. `fit_repair` checks `group_weights` against the groups."""

    method: str = "sieve"
    strength: float = 1.0
    ties: str = "auto"
    random_state: int = 0
    group_weights: Any = "shares"
    level: int | None = None
    shrink: bool = True
    handle_unknown: str = "error"
    handle_missing: str = "error"

    def __post_init__(self) -> None:
        validate_choice(self.method, "method", ("sieve", "quantile"))
        validate_choice(self.ties, "ties", ("auto", "keep", "split"))
        validate_choice(self.handle_unknown, "handle_unknown", POLICIES)
        validate_choice(self.handle_missing, "handle_missing", POLICIES)
        validate_number(self.strength, "strength", 0, 1)
        validate_integer(self.random_state, "random_state", 0)
        if self.level is not None:
            validate_integer(self.level, "level", LEVELS[0], LEVELS[-1])
        if isinstance(self.group_weights, str) and self.group_weights not in ("shares", "equal"):
            raise InputError(
                Parameter("group_weights"),
                f" must be 'shares', 'equal' or a weight for each group, not {self.group_weights!r}.",
            )


def fit_repair(
    scores: Scores, y: Floats | None, settings: RepairSettings, refit_scores: Floats | None = None
) -> Repair:
    """Fit each group's map, and forecast its effect.

    With the targets `y`, the price is measured against them. After cross-fitting, `refit_scores` are as in
    `discount_sizes`.
    """
    _check_group_sizes(scores)
    is_single_group = len(scores.groups) == 1  # in a stratum
    if is_single_group:
        settings = dataclasses.replace(settings, method="quantile", ties="keep", group_weights="shares")
    group_weights = resolve_group_weights(scores, settings.group_weights)
    ties = Ties.from_scores(scores)
    calibration = Calibration.from_scores(ties.snap_scores(scores), group_weights)
    choice = choose_maps(calibration, settings.method, settings.level, settings.ties)
    if settings.shrink and settings.method == "sieve" and not isinstance(choice.maps[0], Splitter):
        support = compute_support(calibration)
    else:
        support = np.full(len(scores.groups), 0.0 if is_single_group else 1.0)
    repair = _build_repair(calibration, ties, choice, support, settings)
    if is_single_group:
        repair = dataclasses.replace(repair, reason="One group, so its scores are unchanged.")
    if refit_scores is not None:
        repair = dataclasses.replace(repair, drift_sizes=discount_sizes(scores, refit_scores))
    return repair if y is None else _measure_price(repair, calibration.scores, y)


def repair_by_row_index(repair: Repair, scores: Scores, strength: float) -> Floats:
    """Repair `scores`, which have the groups of `repair`, with row indices as ids. Sample weight 0 gives NaN."""
    draws = draw_uniforms(np.arange(len(scores.values)), repair.seed) if repair.splits_ties else None
    return repair.repair_rows(scores.codes, scores.values, draws, strength)


def _check_group_sizes(scores: Scores) -> None:
    for label, group in zip(scores.groups, scores.samples, strict=True):
        if group.row_count < MIN_GROUP_SIZE:
            raise InputError(
                f"A repair requires at least {MIN_GROUP_SIZE} calibration rows per group; ",
                Parameter("sensitive_features"),
                f" group {label!r} has {group.row_count}. Drop or merge it.",
            )


def resolve_group_weights(scores: Scores, group_weights: Any) -> Floats:
    """Return the barycenter's weights (K,) for the option `group_weights`."""
    if not isinstance(group_weights, str):
        return validate_point(group_weights, scores.groups, "group_weights")
    group_count = len(scores.groups)
    return scores.shares if group_weights == "shares" else np.full(group_count, 1 / group_count)


def _describe_limits(calibration: Calibration, support: Floats) -> str:
    """Return the sentences of `Repair.reason` on outliers and on partial repairs, each with a leading space."""
    text = ""
    if calibration.outlier_count:
        text += f" Wild calibration scores set aside: {calibration.outlier_count}."
    if (is_shrunk := support < 1).any():
        labels = [calibration.scores.groups[index] for index in np.flatnonzero(is_shrunk)]
        text += (
            f" The gap of groups {format_values(labels)} is too near sampling noise for a full repair, so they get "
            f"{format_values(support[is_shrunk].round(2))} of it. More calibration rows would allow more."
        )
    return text


def _build_repair(
    calibration: Calibration, ties: Ties, choice: MapChoice, support: Floats, settings: RepairSettings
) -> Repair:
    """Return the repair with its forecasts. Its price is the mean squared change in the scores."""
    scores = calibration.scores
    ranks = get_cells(calibration.sketches).ranks
    quantiles = np.stack([sample.quantile(ranks) for sample in calibration.samples])
    forecast = Forecast.from_maps(quantiles, choice.maps, scores.sizes, choice.level, choice.reaches_parity)
    strength = float(settings.strength)
    strengths = np.append(np.linspace(0, 1, STRENGTH_COUNT), strength)  # the tradeoff's grid, then the fit's value
    ks, wasserstein = forecast.predict_unfairness(strengths, support, calibration.group_weights)
    price = forecast.predict_price(strengths, support)
    bins = forecast.choose_bins()
    return Repair(
        groups=scores.groups,
        group_columns=scores.group_columns,
        sizes=scores.sizes,
        group_weights=calibration.group_weights,
        method="quantile" if choice.level is None else "sieve",
        level=choice.level,
        reason=choice.reason + _describe_limits(calibration, support),
        strength=strength,
        support=support,
        expected_ks=float(ks[-1]),
        price=price[-1],
        risks=None,
        tradeoff=Tradeoff(scores.groups, strengths[:-1], ks[:-1], wasserstein[:-1], price[:-1], scores.shares),
        bins=bins,
        histograms=forecast.compute_histograms(bins, strength * support),
        maps=choice.maps,
        seed=int(settings.random_state),
        handle_missing=settings.handle_missing,
        handle_unknown=settings.handle_unknown,
        row_counts=np.array([group.row_count for group in scores.samples]),
        ties=ties,
        quantiles=quantiles,
        reaches_parity=choice.reaches_parity,
        drift_sizes=scores.sizes,
    )


def _measure_price(repair: Repair, scores: Scores, y: Floats) -> Repair:
    """Return `repair` with its risks and prices measured against `y`."""
    changes = repair_by_row_index(repair, scores, 1) - scores.values
    price = measure_price(scores, changes, y, np.append(repair.tradeoff.strengths, repair.strength))
    return dataclasses.replace(
        repair,
        price=price[-1],
        risks=dataclasses.replace(scores, values=y).compute_risks(SQUARED_ERROR, scores.values),
        tradeoff=dataclasses.replace(repair.tradeoff, price=price[:-1]),
    )
