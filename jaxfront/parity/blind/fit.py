"""Fitting a group-blind repair, and the guard that refuses one that would do harm."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxfront.core.kernels import call_compiled
from jaxfront.core.transport.blind_solver import BLOCK_SIZE, pad_rows, solve_dual
from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.formulas.blind import DEFAULT_PENALTY, BlindMap, DualProblem, build_dual_problem, tabulate_blind_map
from jaxfront.formulas.distances import compute_ks_distance
from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.formulas.sketch import compute_effective_size, get_cells
from jaxfront.parity.blind.recalibration import FEATURE_COUNT, Recalibration, fit_recalibration
from jaxfront.parity.blind.result import BlindRepair, apply_blind_map
from jaxfront.parity.drift import Reference, discount_sizes
from jaxfront.parity.fit import RepairSettings
from jaxfront.parity.forecast import compute_barycenter_distance
from jaxfront.parity.outliers import winsorize_scores
from jaxfront.parity.samples import Scores
from jaxfront.parity.ties import Ties
from jaxfront.parity.tradeoff import STRENGTH_COUNT, Tradeoff, measure_price
from jaxfront.runtime.jax_scope import use_host_scope
from jaxfront.runtime.limits import require_memory

MAX_BLIND_GROUPS = 32
"""The time of a Newton step grows with the square of the number of groups."""
MIN_CAPACITY = 2**16
"""Rows are padded to this count times a power of 4, so that few row counts compile a new program."""
PENALTIES = (DEFAULT_PENALTY, 0.03, 0.1, 0.3, 1.0)
"""The guard takes the first whose repair it accepts."""
# The guard's thresholds. Chosen empirically, so that it refuses shuffled probabilities and passes weak true ones.
MIN_GUARD_SIZE = 50
DISPARITY_SIGNIFICANCE = 0.05
PERMUTATION_COUNT = 199
PREDICTION_SIGNIFICANCE = 0.001
MIN_KS_REDUCTION = 1 / 3
MIN_VARIANCE_RATIO = 0.2
"""The share of the scores' variance within groups that must remain. A group-aware repair keeps nearly all of it."""


class _Decision(NamedTuple):
    """What the guard decided. If it refuses, the `changes` in the scores are 0 and the fitted parts are None."""

    reason: str
    changes: Floats | float = 0.0
    penalty: float | None = None
    recalibration: Recalibration | None = None
    map: BlindMap | None = None


def check_blind_group_count(group_count: int) -> None:
    """Raise `InputError` if there are too many groups for a group-blind repair."""
    if group_count > MAX_BLIND_GROUPS:
        raise InputError(
            Parameter("group_aware", False),
            f" takes at most {MAX_BLIND_GROUPS} groups; ",
            Parameter("sensitive_features"),
            f" has {group_count:,}.",
        )


def fit_blind_repair(
    scores: Scores, probabilities: Floats, y: Floats, settings: RepairSettings, refit_scores: Floats | None = None
) -> BlindRepair:
    """Fit to rows that neither the scores' model nor that of the group `probabilities` (n, K) was trained on.

    `refit_scores` are as in `fit_repair`.
    """
    rows = scores.codes >= 0
    require_memory(5 * FEATURE_COUNT * probabilities.size, "The group-blind repair", "Fit it to fewer rows.")
    sample_weight = None if scores.sample_weight is None else scores.sample_weight[rows]
    scores = Scores(scores.groups, scores.values[rows], scores.codes[rows], sample_weight, scores.group_columns)
    pooled = dataclasses.replace(scores, groups=("all",), codes=np.zeros_like(scores.codes))
    sample = winsorize_scores(pooled.samples[0].sample)
    decision = _guard_repair(scores, np.clip(scores.values, *sample.values[[0, -1]]), probabilities[rows], settings)
    drift_size = (pooled.sizes if refit_scores is None else discount_sizes(pooled, refit_scores[rows]))[0]
    return BlindRepair(
        groups=scores.groups,
        sizes=scores.sizes,
        row_counts=np.bincount(scores.codes),
        reason=decision.reason,
        penalty=decision.penalty,
        strength=float(settings.strength),
        risks=dataclasses.replace(scores, values=y[rows]).compute_risks(SQUARED_ERROR, scores.values),
        tradeoff=_measure_tradeoff(scores, np.broadcast_to(decision.changes, scores.values.shape), y[rows]),
        recalibration=decision.recalibration,
        map=decision.map,
        reference=Reference(sample.quantile(get_cells(y).ranks), float(drift_size), Ties.from_scores(pooled)),
    )


def solve_blind_map(problem: DualProblem, initial_map: BlindMap, penalty: float) -> BlindMap | None:
    """Return the map that solves `problem`, which holds NumPy arrays, or None if the solver does not converge."""
    row_count = len(problem.scores)
    capacity = MIN_CAPACITY * 4 ** max(0, math.ceil(math.log(row_count / MIN_CAPACITY, 4)))
    with use_host_scope():
        solution = call_compiled(solve_dual, pad_rows(problem, capacity), -(-row_count // BLOCK_SIZE), penalty)
        return (
            tabulate_blind_map(problem, initial_map, np.asarray(solution.coefficients)) if solution.converged else None
        )


def _guard_repair(scores: Scores, winsorized: Floats, probabilities: Floats, settings: RepairSettings) -> _Decision:
    """Fit the repair, unless there is no clear disparity or the probabilities could remove it only by flattening."""

    def refuse(cause: str) -> _Decision:
        return _Decision(f"Not applied, so scores are unchanged: {cause}.")

    is_large = scores.sizes.round() >= MIN_GUARD_SIZE  # an effective size of 50 can be computed just below it
    if is_large.sum() < 2:
        size = np.sort(scores.sizes)[-2]
        return refuse(f"two groups need {MIN_GUARD_SIZE} calibration rows, and the second largest has {int(size)}")
    compared = scores if is_large.all() else scores.subset(is_large[scores.codes])
    initial_ks = _compute_max_ks(compared, scores.values)
    if not _exceeds_sampling_noise(compared, initial_ks, settings.random_state):
        return refuse(f"the KS distance of {initial_ks:.3f} is within sampling noise")

    sample_weight = np.ones(len(winsorized)) if scores.sample_weight is None else scores.sample_weight
    row_weights = sample_weight * (compute_effective_size(sample_weight) / sample_weight.sum())
    recalibration, p_value = fit_recalibration(winsorized, probabilities, scores.codes, row_weights)
    if p_value > PREDICTION_SIGNIFICANCE:
        return refuse(f"the group probabilities predict the group no better than the score does (p = {p_value:.2g})")

    problem, initial_map = build_dual_problem(winsorized, recalibration(winsorized, probabilities), sample_weight)
    max_ks = (1 - MIN_KS_REDUCTION) * initial_ks
    min_variance = MIN_VARIANCE_RATIO * _compute_within_variance(scores, winsorized)
    for penalty in PENALTIES:
        if (blind_map := solve_blind_map(problem, initial_map, penalty)) is None:
            continue
        changes = apply_blind_map(blind_map, recalibration, scores.values, probabilities) - scores.values
        is_flattened = (
            problem.row_shares @ changes**2 >= blind_map.scale**2
            or _compute_within_variance(scores, winsorized + changes) < min_variance
        )
        if not is_flattened and _compute_max_ks(compared, scores.values + changes) <= max_ks:
            reason = f"Spline potentials on recalibrated group probabilities, at penalty {penalty:g}."
            return _Decision(reason, changes, penalty, recalibration, blind_map)
    return refuse(f"no penalty removes a third of the KS distance of {initial_ks:.3f} without flattening the scores")


def _compute_max_ks(scores: Scores, values: Floats) -> float:
    """Return the largest KS distance between two groups of `scores`, if its rows had `values`."""
    return compute_ks_distance(*(group.sample for group in dataclasses.replace(scores, values=values).samples))


def _compute_within_variance(scores: Scores, values: Floats) -> float:
    """Return the mean variance of `values` (n,) within the groups of `scores`."""
    return float(scores.shares @ scores.compute_means((values - scores.compute_means(values)[scores.codes]) ** 2))


def _exceeds_sampling_noise(scores: Scores, ks: float, seed: int) -> bool:
    """Return whether a permutation test of the largest KS distance `ks` rejects at `DISPARITY_SIGNIFICANCE`."""
    # By Kolmogorov's tail bound 2 exp(-2 x^2), summed over pairs, a clear disparity needs no permutations.
    scaled_ks = ks / np.sqrt(np.sum(1 / np.sort(scores.sizes)[:2]))
    if math.comb(len(scores.groups), 2) * 2 * np.exp(-2 * scaled_ks**2) < DISPARITY_SIGNIFICANCE / 10:
        return True
    rng = np.random.default_rng(seed)
    row_mask = scores.codes >= 0
    values = scores.values.copy()
    exceedance_count = 1  # the observed arrangement
    for _ in range(PERMUTATION_COUNT):
        values[row_mask] = rng.permutation(values[row_mask])
        exceedance_count += _compute_max_ks(scores, values) >= ks
        if exceedance_count > DISPARITY_SIGNIFICANCE * (PERMUTATION_COUNT + 1):
            return False
    return True


def _measure_tradeoff(scores: Scores, changes: Floats, y: Floats) -> Tradeoff:
    """Return the disparity and the price on the calibration rows, at every strength of `changes` (n,)."""
    strengths = np.linspace(0, 1, STRENGTH_COUNT)
    ranks = get_cells(changes).ranks
    ks = []
    quantiles = []
    for strength in strengths:
        blended = dataclasses.replace(scores, values=scores.values + strength * changes)
        samples = [group.sample for group in blended.samples]
        ks.append(compute_ks_distance(*samples))
        quantiles.append([sample.quantile(ranks) for sample in samples])
    wasserstein = compute_barycenter_distance(np.array(quantiles), scores.shares)
    price = measure_price(scores, changes, y, strengths)
    return Tradeoff(scores.groups, strengths, np.array(ks), wasserstein, price, scores.shares)
