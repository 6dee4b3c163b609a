"""The least-squares models of one grid, as the inference sees them."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.formulas.arrays import get_namespace
from jaxfront.formulas.systems import Systems, compute_group_influence
from jaxfront.frontier.held_out import HoldOutKernel, TraceableFit
from jaxfront.frontier.model_path import GridFit, HeldOutLosses, Models
from jaxfront.models.least_squares.clusters import compute_batch_residuals
from jaxfront.models.least_squares.influence import LeastSquaresInfluences
from jaxfront.models.least_squares.residuals import LeaveOneOut, ResidualOperators, Residuals

if TYPE_CHECKING:
    from jaxfront.models.least_squares.path import LeastSquaresPath


class LeastSquaresFit(TraceableFit):
    """The solutions of `systems`, with exact leave-one-out losses.

    `unresolved` has, by index, the group weights at which `systems` holds only a placeholder.
    """

    path: "LeastSquaresPath"

    def __init__(
        self, path: "LeastSquaresPath", dataset: Dataset, systems: Systems, unresolved: dict[int, Floats] | None = None
    ) -> None:
        # A leverage of 1 is detected only with the very totals that normalized the moments, to the last bit.
        super().__init__(path, dataclasses.replace(dataset, group_totals=path.moments.count), systems.group_weights)
        self.risk_unit = path.summary.unit**2
        self._systems = systems
        self._unresolved = unresolved or {}
        self._working_coef = systems.solve(path.moments.xy)

    @functools.cached_property
    def _leave_one_out(self) -> LeaveOneOut:
        """The state that the passes share. It is built on first use, since that inverts every system."""
        return LeaveOneOut(self.dataset, self.path.summary, self.path.moments, self._systems, self._working_coef)

    @functools.cached_property
    def models(self) -> Models:
        return self.path.summary.describe_models(self._working_coef)

    @property
    def rank(self) -> int:
        return self._systems.rank

    @property
    def floats_per_row(self) -> int:
        cluster_floats = self._working_coef.size if self.dataset.is_clustered else 0
        return super().floats_per_row + self._leave_one_out.forms.floats_per_row + cluster_floats

    def hold_out(self, blocks: list[Block]) -> list[HeldOutLosses]:
        return list(map(_square_residuals, compute_batch_residuals(self._leave_one_out, blocks)))

    def build_hold_out_kernel(self) -> HoldOutKernel:
        return HoldOutKernel(_hold_out_on_device, self._leave_one_out.operators)

    def compute_dependence_variance(
        self, gradient_covariances: Floats, index: int, is_baseline_fixed: bool = False
    ) -> Floats:
        """Return 4 tr((D_k C_k)^2) for each group k.

        C_k is the covariance of the group's mean of x times the residual, and D_k is the difference between the two
        models in w_k S^-1, which takes that mean to the change in the coefficients.
        """
        systems = self._leave_one_out.systems
        pair = [index, -1]
        contrast = np.array([[1.0, 0.0 if is_baseline_fixed else -1.0]])
        variances = []
        for group_weights, covariance in zip(systems.group_weights[pair].T, gradient_covariances, strict=True):
            influences = compute_group_influence(group_weights, systems.inverse[pair], systems.null_projector[pair])
            product = systems.apply(np.tensordot(contrast, influences, 1), covariance)
            variances.append(4 * np.sum(product * product.T))
        return np.maximum(variances, 0)

    def compute_coefficient_influences(self, block: Block) -> Floats:
        systems, operators, summary = self._leave_one_out.systems, self._leave_one_out.operators, self.path.summary
        coordinates = operators.to_coordinates @ block.rows.T
        scores = block.shares * (operators.to_residuals @ block.rows.T) * summary.unit
        influence = systems.compute_influence(block.group)
        to_raw = summary.basis.parameter_matrix @ systems.basis
        steps = to_raw * influence[:, None] if systems.is_diagonal else to_raw @ influence
        return (steps @ coordinates) * scores[:, None]

    def build_influences(self) -> LeastSquaresInfluences:
        return LeastSquaresInfluences(self._leave_one_out)

    def compute_risk_floor(self, index: int) -> float:
        return self.path.summary.compute_risk_floor(self._working_coef[index])

    def find_candidates(self) -> Integers:
        """Exclude unresolved points: they have no paired interval, and a huge risk for the unweighted group.

        If y is linear in X, any risk is only the penalty's bias, and nothing is recommended.
        """
        if self.path.ridge and self.path.summary.is_exact_fit(int(self.dataset.sizes.sum())):
            return np.zeros(0, int)
        return np.delete(super().find_candidates(), list(self._unresolved))

    def iterate_local_fits(self) -> Iterator[tuple[int, GridFit]]:
        for index, group_weights in self._unresolved.items():
            local_path, systems = self.path.localize(group_weights)
            yield index, LeastSquaresFit(local_path, self.dataset, systems)


def _square_residuals(residuals: Residuals) -> HeldOutLosses:
    """Return the losses of `residuals`. NumPy computes them in place of the held-out residuals."""
    losses = residuals.held_out
    gradients = residuals.coordinates * (residuals.shares * losses[-1])
    losses **= 2
    return HeldOutLosses(losses, gradients)


def _hold_out_on_device(operators: ResidualOperators, block: Block) -> HeldOutLosses:
    """Return the held-out losses of `block`, with NaN where a leverage is too near 1 for the plain formula."""
    residuals = operators.apply(block)
    is_accurate = residuals.one_minus_leverage > operators.accuracy_threshold
    held_out = get_namespace(block.rows).where(is_accurate, residuals.held_out, np.nan)
    return _square_residuals(residuals._replace(held_out=held_out))
