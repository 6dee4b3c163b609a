"""Choosing between the sieve, the plug-in and the randomized plug-in."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxfront.core.transport.repair import tabulate_potentials
from jaxfront.core.transport.solver import SOLVER_TOLERANCE, solve_potentials
from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.formulas.distances import MEAN_SCALED_KS, Sample, compute_ks_distance
from jaxfront.formulas.maps import Map
from jaxfront.formulas.potentials import Problem
from jaxfront.parity.calibration import Calibration
from jaxfront.parity.plug_in import GroupMaps, fit_quantile_maps, fit_splitters
from jaxfront.parity.tails import extend_to_bounds
from jaxfront.runtime.jax_scope import use_host_scope

NEGLIGIBLE_KS = 0.05
"""With ties="auto", ties that leave at most this KS distance are kept, however large the groups. A convention."""
MIN_SLOPE_FRACTION = 1e-3
"""The sieve's outer slope is at least this fraction of the plug-in's.

The map of a group too small to extrapolate is then nearly constant, yet keeps its scores in order.
"""


class MapChoice(NamedTuple):
    """Fitted maps, and how they were chosen.

    Attributes:
        maps: Each group's map.
        level: The sieve's wavelet level, or None for the plug-in.
        reason: Why that method and level were used.
        reaches_parity: False if ties or a fixed level leave more disparity than sampling noise.
    """

    maps: GroupMaps
    level: int | None
    reason: str
    reaches_parity: bool = True


def choose_maps(calibration: Calibration, method: str, level: int | None, ties: str) -> MapChoice:
    """Fit the sieve if `method` asks for it and it applies, and otherwise the plug-in."""
    if tie_probability := max(group.max_tie_probability for group in calibration.scores.samples):
        return _choose_for_ties(calibration, tie_probability, ties)
    if method == "quantile":
        return _choose_plug_in(calibration, "as asked")
    if not calibration.group_weights.all():
        return _choose_plug_in(calibration, "since the sieve cannot fit a group that has no weight in the barycenter")
    return _choose_sieve(calibration, level)


def _choose_plug_in(calibration: Calibration, reason: str) -> MapChoice:
    return MapChoice(fit_quantile_maps(calibration), None, f"Quantile plug-in, {reason}.")


def _choose_sieve(calibration: Calibration, level: int | None) -> MapChoice:
    """Fit the sieve at `level`, or at the lowest that passes the parity test. If it fails, fit the plug-in."""
    problem = Problem.from_sketches(calibration.sketches, calibration.group_weights, calibration.scores.sizes)
    with use_host_scope():
        solution = solve_potentials(problem, level, SOLVER_TOLERANCE)
    if not solution.converged:
        return _choose_plug_in(calibration, "since the sieve did not converge")
    if level is None and not solution.accepted:
        return _choose_plug_in(calibration, "since no level of the sieve passed the parity test")
    stacked = tabulate_potentials(problem, solution, calibration.bounds).maps
    inputs = np.maximum.accumulate(stacked.inputs, axis=1)
    outputs = np.maximum.accumulate(stacked.outputs, axis=1)
    outer_slopes = np.maximum(stacked.outer_slope, MIN_SLOPE_FRACTION * calibration.outer_slopes)
    maps = tuple(map(extend_to_bounds, map(Map, inputs, outputs, outer_slopes, stacked.bounds)))
    level_reason = "the lowest that passes the parity test" if level is None else "as asked"
    reason = f"Sieve at level {solution.level}, {level_reason}."
    if not solution.accepted:
        reason += " It fails the parity test: use a higher level, or none."
    return MapChoice(maps, int(solution.level), reason, bool(solution.accepted))


def _choose_for_ties(calibration: Calibration, tie_probability: float, ties: str) -> MapChoice:
    """Fit the plug-in to scores with a heavy tie. Raise `InputError` if `ties` is "auto" and parity is blocked."""
    cause = f"{tie_probability:.0%} of one group's rows share a score"
    if ties == "split":
        return MapChoice(fit_splitters(calibration), None, f"Quantile plug-in, splitting ties by row id: {cause}.")
    maps = fit_quantile_maps(calibration)
    repaired = [
        Sample(score_map(sample.values), sample.cumulative)
        for score_map, sample in zip(maps, calibration.samples, strict=True)
    ]
    residual_ks = compute_ks_distance(*repaired)
    if ties == "auto" and not _is_negligible(residual_ks, repaired, calibration.scores.sizes):
        raise InputError(
            f"Ties block parity: {cause}, and treating equal scores equally leaves KS {residual_ks:.2f}.",
            remedies=[
                ("choose ", Parameter("ties", "keep"), " to accept that"),
                ("choose ", Parameter("ties", "split"), " to spread equal scores at random, by row id"),
            ],
        )
    return MapChoice(maps, None, f"Quantile plug-in, keeping ties: {cause}, which leaves KS {residual_ks:.3f}.", False)


def _is_negligible(max_ks: float, samples: list[Sample], sizes: Floats) -> bool:
    """Return whether every pair's KS distance is within `NEGLIGIBLE_KS` or the mean for two samples of one law.

    `max_ks` is the largest over the pairs, which spares computing most of them.
    """
    for first, second in itertools.combinations(range(len(samples)), 2):
        limit = max(NEGLIGIBLE_KS, MEAN_SCALED_KS * (1 / sizes[first] + 1 / sizes[second]) ** 0.5)
        if max_ks > limit and compute_ks_distance(samples[first], samples[second]) > limit:
            return False
    return True
