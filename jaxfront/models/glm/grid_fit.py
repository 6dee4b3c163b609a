"""The generalized linear models of one grid, as the inference sees them."""

import functools
import threading

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.frontier.model_path import GridFit, HeldOutLosses, ModelPath, Models
from jaxfront.models.glm.influence import GlmInfluences
from jaxfront.models.glm.leave_out import LeaveOut
from jaxfront.models.glm.linearization import LIMIT_WEIGHT, Linearization
from jaxfront.models.glm.pair_path import PairPath
from jaxfront.models.glm.solver import Solver

NODE_TOLERANCE = 1e-6
"""For interpolated held-out losses: the accuracy of the predictions."""
RISK_RESOLUTION = 1e-12
"""A deviance is a difference of terms of about `loss_unit` times a logarithm, so a smaller risk is rounding error."""


class GlmFit(GridFit):
    """The models `coef` (L, p) at `group_weights` (L, K).

    Held-out losses are usually as smooth in lambda as the models. They are then computed at the nodes of `pair_path`
    only, and interpolated by one matrix product.
    """

    def __init__(
        self,
        path: ModelPath,
        dataset: Dataset,
        group_weights: Floats,
        solver: Solver,
        coef: Floats,
        models: Models,
        pair_path: PairPath | None,
    ) -> None:
        super().__init__(path, dataset, group_weights)
        self.models = models
        self.risk_unit = solver.objective.loss_unit
        self._solver = solver
        self._settled_weights = solver.settle_weights(group_weights)
        self._coef = coef
        self._pair_path = pair_path
        self._lock = threading.Lock()

    @functools.cached_property
    def _linearization(self) -> Linearization:
        return self._linearize(self._settled_weights, self._coef)

    def _linearize(self, group_weights: Floats, coef: Floats) -> Linearization:
        group_weights = group_weights.copy()
        for points, _ in self._solver.find_singular_faces(group_weights):
            group_weights[points] = np.maximum(group_weights[points], LIMIT_WEIGHT)
        return Linearization(self._solver.objective, group_weights, coef)

    @functools.cached_property
    def _leave_out(self) -> tuple[LeaveOut, Floats | None]:
        """The held-out rows at M points, and the map (L, M) from those to the grid, or None if they are the grid."""
        pair_path, prior = self._pair_path, self._solver.design.build_prior_penalty()
        # Held-out risks exceed the in-sample ones by a share of about p / n, which interpolation must not blur.
        tolerance = min(NODE_TOLERANCE, 0.02 * self.rank / self.dataset.sizes.sum())
        eta_unit = self._solver.objective.eta_unit
        if pair_path and (node_map := pair_path.build_node_map(self.group_weights, tolerance, eta_unit)):
            node_weights, to_grid = node_map
            nodes = pair_path.evaluate(node_weights)
            linearization = self._linearize(self._solver.settle_weights(node_weights), nodes.coef)
            if leave_out := LeaveOut.try_from_nodes(linearization, nodes.risks, prior):
                return leave_out, to_grid
        return LeaveOut.from_linearization(self._linearization, self.models.risks, prior), None

    @property
    def rank(self) -> int:
        return self._solver.objective.dimension

    @property
    def floats_per_row(self) -> int:
        # Every pass asks for this first, so the passes that `_leave_out` makes never run inside another.
        return self._leave_out[0].linearization.floats_per_row + len(self._coef)

    def hold_out(self, blocks: list[Block]) -> list[HeldOutLosses]:
        leave_out, to_grid = self._leave_out
        results = []
        for rows in leave_out.hold_out(blocks):
            block = rows.steps.block
            last_eta = rows.eta[-1:] if to_grid is None else to_grid[-1:] @ rows.eta
            with np.errstate(all="ignore"):
                gradients = self._solver.objective.kernel.compute_gradients(block.target, last_eta) / self.risk_unit
            scores = block.columns * (block.shares * np.clip(np.nan_to_num(gradients), -1e30, 1e30))
            results.append(HeldOutLosses(rows.losses if to_grid is None else to_grid @ rows.losses, scores))
        return results

    def compute_dependence_variance(
        self, gradient_covariances: Floats, index: int, is_baseline_fixed: bool = False
    ) -> Floats:
        """Return tr((D_k C_k)^2) for each group k.

        C_k is the covariance of the group's gradient, and D_k is the difference between the two models in w_k H^-1,
        which takes that gradient to the change in the coefficients.
        """
        leave_out, to_grid = self._leave_out
        linearization = leave_out.linearization
        contrast = np.zeros(len(self._coef))
        contrast[index] += 1
        contrast[-1] -= not is_baseline_fixed
        contrast = contrast if to_grid is None else contrast @ to_grid
        differences = np.tensordot(linearization.group_weights.T * contrast, linearization.inverse_hessians, 1)
        products = self.risk_unit * differences @ gradient_covariances
        return np.maximum(np.sum(products * products.mT, axis=(1, 2)), 0)

    def compute_coefficient_influences(self, block: Block) -> Floats:
        with self._lock:
            linearization = self._linearization
        objective, weights = linearization.objective, linearization.group_weights[:, block.group]
        rows = objective.rows.convert(block)
        scores = np.zeros((len(weights), len(block.rows)))
        if (is_weighted := weights != 0).any():
            gradients = objective.kernel.compute_gradients(rows.target, rows.predict(self._coef[is_weighted]))
            scores[is_weighted] = -gradients * np.outer(weights[is_weighted], rows.shares)
        influences = self._solver.design.parameter_matrix @ linearization.inverse_hessians @ rows.columns
        influences[self._find_separated_coefficients()] = np.nan
        return influences * scores[:, None]

    def _find_separated_coefficients(self) -> Mask:
        """Return the mask (L, 1 + d) of the coefficients that a prior or a substitute weight sets, and not the rows.

        The intercept counts among them whenever there is a separation, since a baseline category has no feature.
        """
        is_separated = self.find_separated_points()
        features = np.tile(self._solver.prior_features, (len(is_separated), 1))
        for group, group_features in self._solver.separated_features.items():
            features[is_separated & (self.group_weights[:, group] > self._solver.min_weight)] |= group_features
        return np.column_stack([is_separated | features.any(axis=1), features])

    def build_influences(self) -> GlmInfluences:
        return GlmInfluences(*self._leave_out)

    def compute_risk_floor(self, index: int) -> float:
        return RISK_RESOLUTION * self.risk_unit

    def find_separated_points(self) -> Mask:
        return (self._settled_weights > self.group_weights * (1 + 1e-9)).any(axis=1)
