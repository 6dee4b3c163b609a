"""The objectives sum_k w_k R_k(b) + b' P b of many points, evaluated together in one pass over the rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.passes import Sums
from jaxfront.models.glm.kernels import LossKernel
from jaxfront.models.glm.rows import WorkingBlock, WorkingRows
from jaxfront.models.least_squares.quadratic_forms import PackedForms, QuadraticForms, choose_quadratic_forms

MAX_BATCH_FLOATS = 2**21
"""The Hessians of one batch of points take at most 16 MB for each group."""
MAX_RELATIVE_RISK = 1e60
"""An unweighted group's losses can overflow. They are clipped here, where sums of their fourth powers are finite."""


class Problems(NamedTuple):
    """L objectives, each of which may leave some rows out.

    Attributes:
        group_weights: (L, K).
        excluded: (2, E) pairs of a problem's index and the id of a row that it leaves out, or None.
    """

    group_weights: Floats
    excluded: Integers | None = None

    def select(self, indices: Integers) -> "Problems":
        """Return the problems at the distinct `indices`."""
        if self.excluded is None:
            return Problems(self.group_weights[indices])
        new_indices = np.full(len(self.group_weights), -1)
        new_indices[indices] = np.arange(len(indices))
        excluded = np.stack([new_indices[self.excluded[0]], self.excluded[1]])
        return Problems(self.group_weights[indices], excluded[:, excluded[0] >= 0])


class Expansions(NamedTuple):
    """Functions to second order, about some coefficients: values (L,), gradients (L, p) and Hessians (L, p, p)."""

    values: Floats
    gradients: Floats
    hessians: Floats


@dataclasses.dataclass(frozen=True)
class Objective:
    """The loss, the penalty and the scales of a fit.

    Attributes:
        rows: The rows.
        kernel: The loss.
        penalty: (p, p) the matrix P.
        second_moments: (K, p, p) each group's mean of z z'.
        curvature_unit: The loss's second derivative at the mean target.
        eta_unit: A large change in a linear predictor: 1, or for the identity link the target's spread.
        max_row_norm: The largest |z|, so that a step s moves no linear predictor by more than |s| times this.
    """

    rows: WorkingRows
    kernel: LossKernel
    penalty: Floats
    second_moments: Floats
    curvature_unit: float
    eta_unit: float
    max_row_norm: float

    @property
    def dimension(self) -> int:
        """p, the number of working coefficients."""
        return len(self.penalty)

    @property
    def loss_unit(self) -> float:
        """The scale of the loss, in the target's units."""
        return self.curvature_unit * self.eta_unit**2

    def add_penalty(self, penalty: Floats) -> Self:
        """Return this objective with `penalty` (p, p) added to P."""
        return dataclasses.replace(self, penalty=self.penalty + penalty)

    def replace_cache(self, is_loaded: bool) -> Self:
        """Return this objective with the rows read into a new cache, or without a cache."""
        rows = dataclasses.replace(self.rows, cache=None)
        return dataclasses.replace(self, rows=rows.load_cache() if is_loaded else rows)

    def split_batches(self, point_count: int) -> list[Integers]:
        """Return the indices of each batch of points whose Hessians may be held at once."""
        size = max(MAX_BATCH_FLOATS // (self.dimension**2 + 128), 1)
        return [np.arange(start, min(start + size, point_count)) for start in range(0, point_count, size)]

    def compute_gradients(self, group_weights: Floats, coef: Floats) -> Floats:
        """Return the gradients (L, p) at `coef` (L, p). That takes two matrix products for all points."""

        def sum_block(block: WorkingBlock, is_active: Mask) -> Sums:
            gradients = self.kernel.compute_gradients(block.target, block.predict(coef[is_active]))
            gradients *= block.shares
            return (block.sum_rows(gradients),)

        (gradients,) = self._sum_weighted(sum_block, group_weights, 4 * len(coef))
        return gradients + 2 * coef @ self.penalty

    def expand(self, problems: Problems, coef: Floats) -> Expansions:
        """Return the expansions of the objectives at `coef` (L, p)."""
        forms = self.choose_forms(len(coef))

        def sum_block(block: WorkingBlock, is_active: Mask) -> Sums:
            terms = self._compute_terms(block, coef[is_active])
            if problems.excluded is not None:
                matches, rows = block.locate_rows(problems.excluded[1])
                points = problems.excluded[0, matches]
                for values in terms:
                    values[(np.cumsum(is_active) - 1)[points[is_active[points]]], rows[is_active[points]]] = 0
            return _sum_terms(block, forms, *terms)

        sums = self._sum_weighted(sum_block, problems.group_weights, 6 * len(coef) + forms.floats_per_row)
        return self._penalize(Expansions(sums[0], sums[1], forms.unpack(sums[2])), coef)

    def expand_groups(self, coef: Floats) -> Expansions:
        """Return the expansion of each group's risk plus the penalty, at the group's own row of `coef` (K, p)."""
        forms = self.choose_forms(0)

        def sum_block(block: WorkingBlock) -> Sums:
            return _sum_terms(block, forms, *self._compute_terms(block, coef[block.group, None]))

        by_group = self.rows.sum_by_group(sum_block, 6 + forms.floats_per_row)
        return self._penalize(Expansions(*map(np.concatenate, zip(*by_group, strict=True))), coef)

    def compute_hessians(self, group_weights: Floats, coef: Floats) -> tuple[Floats, Floats]:
        """Return the Hessians (L, p, p), and the largest w s |z|^2 max(|g| / `eta_unit`, h) (L,) of any row.

        Times |H^-1|, that bounds every row's leverage, and its effect on its own linear predictor.
        """
        forms = self.choose_forms(len(coef))
        block_maxima = []

        def sum_block(block: WorkingBlock, is_active: Mask) -> Sums:
            gradients, curvatures = self.kernel.compute_derivatives(block.target, block.predict(coef[is_active]))
            sizes = np.maximum(np.abs(gradients) / self.eta_unit, curvatures)
            sizes *= block.shares * block.squared_norms
            maxima = group_weights[:, block.group].copy()
            maxima[is_active] *= sizes.max(axis=1)
            block_maxima.append(maxima)
            return (sum_outer_products(block, forms, curvatures * block.shares),)

        (sums,) = self._sum_weighted(sum_block, group_weights, 5 * len(coef) + forms.floats_per_row)
        return forms.unpack(sums) + 2 * self.penalty, np.max(block_maxima, axis=0)

    def measure(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return each group's risks and mean residuals (L, K) under the models `coef` (L, p)."""

        def sum_block(block: WorkingBlock) -> Sums:
            losses, means = self.kernel.compute_losses_and_means(block.target, block.predict(coef))
            return losses @ block.shares, block.target @ block.shares - means @ block.shares

        risks, mean_residuals = np.transpose(self.rows.sum_by_group(sum_block, 5 * len(coef)), (1, 2, 0))
        limit = MAX_RELATIVE_RISK * self.loss_unit
        return np.fmin(np.maximum(risks, 0), limit), np.clip(mean_residuals, -limit, limit)

    def find_long_steps(self, steps: Floats, max_shift: float) -> Mask:
        """Return whether each of `steps` (L, p) moves any row of each group (L, K) by over `max_shift` `eta_unit`."""
        limit = max_shift * self.eta_unit
        if np.linalg.norm(steps, axis=1).max() * self.max_row_norm <= limit:
            return np.zeros((len(steps), len(self.second_moments)), bool)
        counts = self.rows.sum_by_group(
            lambda block: (np.abs(block.multiply(steps)).max(axis=1) > limit,), 2 * len(steps)
        )
        return np.concatenate(counts).T

    def invert(self, hessians: Floats) -> Floats:
        """Return the inverses of `hessians` (L, p, p). A few eps of the diagonal keep a singular one invertible."""
        jitter = 1e-15 * np.linalg.diagonal(hessians) + 1e-30 * self.curvature_unit
        return np.linalg.inv(hessians + jitter[:, None] * np.eye(self.dimension))

    def choose_forms(self, point_count: int) -> QuadraticForms:
        """Return the fastest representation of `point_count` matrices (p, p)."""
        return _choose_forms(point_count, self.dimension)

    def _compute_terms(self, block: WorkingBlock, coef: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the losses and their two derivatives (L, n), times the shares."""
        eta = block.predict(coef)
        gradients, curvatures = self.kernel.compute_derivatives(block.target, eta)
        losses = self.kernel.compute_losses(block.target, eta)
        return losses * block.shares, gradients * block.shares, curvatures * block.shares

    def _penalize(self, risks: Expansions, coef: Floats) -> Expansions:
        products = coef @ self.penalty
        with np.errstate(all="ignore"):
            values = risks.values + np.vecdot(products, coef)
        return Expansions(values, risks.gradients + 2 * products, risks.hessians + 2 * self.penalty)

    def _sum_weighted(
        self, function: Callable[[WorkingBlock, Mask], Sums], group_weights: Floats, floats_per_row: int
    ) -> list[Floats]:
        """Return sum_k w_k (group k's sums of `function`), which takes the mask of the points where w_k is not 0."""
        masks = group_weights.T != 0
        has_points = masks.any(axis=1)
        by_group = self.rows.sum_by_group(
            lambda block: function(block, masks[block.group]) if has_points[block.group] else (), floats_per_row
        )
        totals = [np.zeros((len(group_weights), *sums.shape[1:])) for sums in by_group[has_points.argmax()]]
        with np.errstate(all="ignore"):
            for weights, is_active, group_sums in zip(group_weights.T, masks, by_group, strict=True):
                for total, sums in zip(totals, group_sums, strict=False):
                    total[is_active] += (weights[is_active] * sums.T).T
        return totals


@functools.lru_cache(64)
def _choose_forms(point_count: int, dimension: int) -> QuadraticForms:
    return choose_quadratic_forms(np.broadcast_to(0.0, (point_count, dimension, dimension)))


def sum_outer_products(block: WorkingBlock, forms: QuadraticForms, row_weights: Floats) -> Floats:
    """Return sum_i max(row_weights[l, i], 0) z_i z_i' for each l, in the form that `forms.unpack` reads."""
    row_weights = np.maximum(row_weights, 0)
    if isinstance(forms, PackedForms):
        return forms.sum_outer_products(row_weights, forms.expand(block.columns))
    # The product of a matrix with its own transpose takes half the work of a general one.
    roots = (block.columns * point_weights for point_weights in np.sqrt(row_weights))
    return np.stack([root @ root.T for root in roots])


def _sum_terms(
    block: WorkingBlock, forms: QuadraticForms, losses: Floats, gradients: Floats, curvatures: Floats
) -> Sums:
    return losses.sum(axis=1), block.sum_rows(gradients), sum_outer_products(block, forms, curvatures)
