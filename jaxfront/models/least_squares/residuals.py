"""Exact leave-one-out residuals of a whole grid of fits, without refitting.

Leaving a row out drops it from the weighted least squares, and every other row keeps its weight. A row x of group k,
with share s and in-sample residual e, then has the residual e / (1 - h), where h = s w_k x' S^-1 x is its leverage and
S = sum_k w_k xx_k.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.blocks import BLOCK_FLOATS, Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.passes import reduce_by_group
from jaxfront.formulas.arrays import divide_no_nan, get_namespace
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.systems import Systems, compute_group_influence
from jaxfront.models.least_squares.quadratic_forms import QuadraticForms, choose_quadratic_forms
from jaxfront.models.least_squares.summary import Summary

OUTLIER_RATIO = 1e4
"""A value within this many spreads of its column's shift cannot round a leverage to 1."""


class Residuals(NamedTuple):
    """A block's n rows under L fits, in the summary's `unit`. Rows are the last axis, along which NumPy's loops run.

    Attributes:
        shares: (n,) each row's share of its group's weight.
        coordinates: (d, n) the features, in the systems' basis.
        expanded: The coordinates times the roots of the shares, expanded for the quadratic forms.
        in_sample: (L, n) the residuals e.
        held_out: (L, n) the residuals under the fits without the row, or without its cluster.
        one_minus_leverage: (L, n).
        cluster_steps: (C, L, d) how each cluster whose first block this is changes the coefficients.
        cluster_shifts: (L, n) how each row's whole cluster changes its prediction.
    """

    shares: Floats
    coordinates: Floats
    expanded: Floats
    in_sample: Floats
    held_out: Floats
    one_minus_leverage: Floats
    cluster_steps: Floats | None = None
    cluster_shifts: Floats | None = None


class ResidualOperators(NamedTuple):
    """What takes a block to its `Residuals` by the formula e / (1 - h). It is a pytree, so JAX can trace it.

    Attributes:
        forms: The representation of the packed matrices.
        to_coordinates: (d, p) from a block's rows to the systems' basis.
        to_residuals: (L, p) from a block's rows to the in-sample residuals.
        group_weights: (L, K).
        packed_inverses: Each S^-1.
        singular_points: The grid indices at which S is singular.
        packed_projectors: The projectors on those points' null spaces.
        accuracy_threshold: (L, 1) where 1 - h is under this, rounding in the inverse could reach the seventh digit of
            a residual.
    """

    forms: QuadraticForms
    to_coordinates: Floats
    to_residuals: Floats
    group_weights: Floats
    packed_inverses: Floats
    singular_points: Integers
    packed_projectors: Floats
    accuracy_threshold: Floats

    def apply(self, block: Block) -> Residuals:
        """Return the residuals of `block`. A held-out one is valid only where 1 - h exceeds `accuracy_threshold`."""
        xp = get_namespace(block.rows)
        shares = block.shares
        coordinates = self.to_coordinates @ block.rows.T
        in_sample = self.to_residuals @ block.rows.T
        expanded = self.forms.expand(coordinates * xp.sqrt(shares))
        group_weights = self.group_weights[:, block.group]
        # The scales are negated so that NumPy can form 1 - h in place.
        one_minus_leverage: Any = self.forms.evaluate(self.packed_inverses, -group_weights, expanded)
        if len(singular := self.singular_points):
            null_terms = self.forms.evaluate(self.packed_projectors, group_weights[singular] - 1, expanded)
            if xp is np:
                one_minus_leverage[singular] += null_terms
            else:
                one_minus_leverage = one_minus_leverage.at[singular].add(null_terms)
        one_minus_leverage += 1
        with np.errstate(divide="ignore", invalid="ignore"):
            held_out = in_sample / one_minus_leverage
        return Residuals(shares, coordinates, expanded, in_sample, held_out, one_minus_leverage)


class LeaveOneOut:
    """The working coefficients `coef` (L, d) that solve `systems` for `moments`, prepared for blocks of `dataset`."""

    def __init__(self, dataset: Dataset, summary: Summary, moments: Moments, systems: Systems, coef: Floats) -> None:
        self.dataset = dataset
        self.summary = summary
        self.moments = moments
        self.coef = coef
        self.systems = systems = systems.with_inverse()
        self.forms = choose_quadratic_forms(systems.inverse)
        self._squared_basis_norms = np.sum(systems.basis**2, axis=0)
        singular_points = np.flatnonzero(systems.ranks < systems.rank)
        self.operators = ResidualOperators(
            forms=self.forms,
            to_coordinates=systems.project(summary.basis.transform[:, :-1]).T,
            to_residuals=summary.basis.to_residual_vectors(coef) / summary.unit,
            group_weights=systems.group_weights,
            packed_inverses=self.forms.pack(systems.inverse),
            singular_points=singular_points,
            packed_projectors=self.forms.pack(systems.null_projector[singular_points]),
            accuracy_threshold=1e5 * self._bound_rounding(systems.get_diagonals(systems.inverse)[..., None]),
        )

    @functools.cached_property
    def residual_moments(self) -> Floats:
        """(K, L, d) each group's E[x e], in the systems' basis and the summary's unit."""
        return self.systems.project(self.moments.xy[:, None] - self.coef @ self.moments.xx) / self.summary.unit

    @functools.cached_property
    def second_moments(self) -> Floats:
        """(K, d, d) each group's E[x x'], in the systems' basis."""
        return self.systems.basis.T @ self.moments.xx @ self.systems.basis

    @functools.cached_property
    def effect_matrix(self) -> Floats:
        """The matrix from `Summary.build_effect_matrix`."""
        return self.summary.build_effect_matrix(self.dataset.encoding)

    def compute_residuals(self, block: Block) -> Residuals:
        """Return the residuals of `block`, with each row left out alone."""
        residuals = self.operators.apply(block)
        shares, coordinates, _, in_sample, held_out, one_minus_leverage, *_ = residuals
        if one_minus_leverage.min() > self.operators.accuracy_threshold.max():
            return residuals

        is_inaccurate = one_minus_leverage <= self.operators.accuracy_threshold
        scaled = coordinates * np.sqrt(shares)
        rows = np.flatnonzero(is_inaccurate.any(axis=0))
        all_points = np.flatnonzero(is_inaccurate.any(axis=1))
        has_outlier = (np.abs(block.rows[rows]) > OUTLIER_RATIO * self.dataset.spreads)[:, 1:-1].any(axis=1)
        batch_size = 1 + BLOCK_FLOATS // max(1, scaled[:, rows].size)
        for start in range(0, len(all_points), batch_size):
            points = all_points[start : start + batch_size]
            cells = np.ix_(points, rows)
            one_minus_leverage[cells], is_isolated, limits = self._solve_high_leverage(
                block.group, points, scaled[:, rows]
            )
            if (is_outlier := has_outlier & is_isolated.any(axis=0)).any():
                outliers = scaled[:, rows[is_outlier]]
                limits[:, is_outlier] = self._refit_without_outliers(
                    block.group, points, outliers, limits[:, is_outlier]
                )
            regular = in_sample[cells] / np.where(is_isolated, 1, one_minus_leverage[cells])
            held_out[cells] = np.where(is_isolated, limits / np.sqrt(shares[rows]), regular)
        return residuals

    def _bound_rounding(self, squared_steps: Floats) -> Floats:
        """Return a bound (L, n) on the rounding error in leverages, from the squares (L, d, n) of S^-1 x."""
        norms = self._squared_basis_norms
        return 200 * np.finfo(float).eps * np.maximum(norms @ squared_steps, len(norms))

    def _solve_high_leverage(self, group: int, points: Integers, scaled: Floats) -> tuple[Floats, Mask, Floats]:
        """Return 1 - leverage, a mask of leverage 1, and the leave-one-out residuals where it is set, each (P, m).

        `scaled` (d, m) holds coordinates times the roots of the shares, the residuals are scaled alike, and `points`
        holds P grid indices. At leverage 1 the refit leaves one direction undetermined. As in any fit, the groups
        without weight determine it if they have data in it. If no other row has, the least norm of the effects does.
        """
        moments, systems, coef = self.moments, self.systems, self.coef[points]
        curvature, null_projector = systems.curvature[points], systems.null_projector[points]
        if systems.is_diagonal:
            solved = scaled / curvature[..., None]
            null_components = null_projector[..., None] * scaled
        else:  # solving is accurate where multiplying by an inverse is not
            solved = np.linalg.solve(curvature, scaled)
            null_components = null_projector @ scaled
        steps = compute_group_influence(systems.group_weights[points, group], solved, null_components)
        one_minus_leverage = 1 - np.sum(steps * scaled, axis=1)
        rounding = self._bound_rounding(steps * solved)

        total_gradients = systems.project(coef @ moments.xx.sum(axis=0) - moments.xy.sum(axis=0))
        by_other_groups = divide_no_nan((total_gradients[:, None] @ steps)[:, 0], np.sum(steps**2, axis=1) - 1)
        effects = self.effect_matrix
        directions = effects[:, :-1] @ (systems.basis @ scaled)
        fitted_effects = coef @ effects[:, :-1].T - effects[:, -1]
        by_least_norm = divide_no_nan(fitted_effects @ directions, np.sum(directions**2, axis=0))
        is_only_row = 1 - np.sum(scaled**2, axis=0) <= rounding
        limits: Any = np.where(is_only_row, by_least_norm, by_other_groups)
        return one_minus_leverage, one_minus_leverage <= rounding, limits / self.summary.unit

    def _refit_without_outliers(self, group: int, points: Integers, scaled: Floats, limits: Floats) -> Floats:
        """Return the scaled residuals (P, m) of rows whose leverage rounds to 1 only because they hold an outlier.

        Without such a row x the fit moves along u = S^-1 x, to where the other rows' weighted loss is least. One more
        pass sums that over those rows directly, since subtracting x from the moments would cancel. Where they have no
        data along u, the result is `limits`.
        """
        systems = self.systems
        directions = systems.apply(systems.inverse[points], scaled.T[:, None])
        norms = np.vecdot(directions, scaled.T[:, None])

        def sum_other_rows(block: Block) -> Floats:
            rows = block.weighted_rows.T / np.sqrt(block.group_total)
            overlaps = directions @ (self.operators.to_coordinates @ rows)
            is_same_row = (block.group == group) & (np.abs(overlaps) > norms[..., None] / 2)
            overlaps[is_same_row] = 0
            sums = np.vecdot(overlaps, self.operators.to_residuals[points] @ rows), np.vecdot(overlaps, overlaps)
            return systems.group_weights[points, block.group] * np.array(sums)

        slope, curvature = np.sum(reduce_by_group(self.dataset, sum_other_rows, floats_per_row=3 * norms.size), axis=0)
        return np.where(curvature > 1e-29 * norms, -divide_no_nan(slope, curvature) * norms, limits.T).T
