"""The user's own model as the baseline of a frontier.

Its predictions are the last feature, on the link's scale, so it is the model whose only nonzero coefficient is a 1
there. No row helped to fit it, so its held-out losses are its plain ones.
"""

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.frontier.model_path import GridFit, HeldOutLosses, ModelPath, Models
from jaxfront.frontier.point import Point
from jaxfront.frontier.score import score_models


def build_base_point(path: ModelPath, dataset: Dataset) -> Point:
    """Return the user's model. It minimizes no weighted risk, so its group weights are NaN."""
    coef, intercept = np.eye(1, dataset.encoding.feature_count, dataset.encoding.feature_count - 1), np.zeros(1)
    models = Models(coef, intercept, *score_models(dataset, path.loss, coef, intercept))
    return path.make_point("base", np.full(len(dataset.groups), np.nan), models, 0, models.risks[0])


class FitWithBase(GridFit):
    """The held-out losses of `fit`, followed by the losses of the user's model."""

    def __init__(self, fit: GridFit) -> None:
        super().__init__(fit.path, fit.dataset, np.pad(fit.group_weights, ((0, 1), (0, 0)), constant_values=np.nan))
        self.risk_unit = fit.risk_unit
        self._fit = fit

    @property
    def floats_per_row(self) -> int:
        return self._fit.floats_per_row + len(self.group_weights)

    def hold_out(self, blocks: list[Block]) -> list[HeldOutLosses]:
        return [
            held_out._replace(losses=np.vstack([held_out.losses, self._compute_base_losses(block)]))
            for block, held_out in zip(blocks, self._fit.hold_out(blocks), strict=True)
        ]

    def _compute_base_losses(self, block: Block) -> Floats:
        base_feature = block.rows[:, -2] + self.dataset.shift[-2]
        linear_predictors = base_feature if block.offset is None else base_feature + block.offset
        return self.path.loss.compute_deviance(block.target, linear_predictors) / self.risk_unit

    def compute_dependence_variance(
        self, gradient_covariances: Floats, index: int, is_baseline_fixed: bool = True
    ) -> Floats | float:
        return self._fit.compute_dependence_variance(gradient_covariances, index, is_baseline_fixed=True)

    def compute_risk_floor(self, index: int) -> float:
        return self._fit.compute_risk_floor(index)
