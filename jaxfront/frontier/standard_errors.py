"""Sandwich standard errors of a model's coefficients.

They take a pass over the rows for each model, which would slow every fit by a large share for the few that need them.
So a frontier refers to its training rows, without copying them, and makes the pass on request.
"""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.passes import Sums, sum_batches
from jaxfront.data.precision import FLOAT64_PRECISION
from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.frontier.score import score_block

if TYPE_CHECKING:
    from jaxfront.frontier.model_path import ModelPath
    from jaxfront.frontier.point import Point

RISK_TOLERANCE = 1e-5
"""The relative change in a root risk that shows that the rows changed. A fit's own error is a hundred times smaller."""


class TrainingRows:
    """The rows `dataset` that `path` was fitted to."""

    def __init__(self, path: "ModelPath", dataset: Dataset) -> None:
        self._path = path
        self._dataset = dataset
        self._stderr_by_weights: dict[bytes, Floats] = {}

    def compute_stderr(self, point: "Point") -> Floats:
        """Return the standard errors (1 + d,) of the intercept and the coefficients of `point`.

        Raises:
            InputError: If the rows were modified after the fit.
        """
        if point.is_base:
            return np.full(1 + len(point.coef), np.nan)
        if (key := point.group_weights.tobytes()) not in self._stderr_by_weights:
            self._stderr_by_weights[key] = self._run_pass(point)
        return self._stderr_by_weights[key]

    def try_compute_stderr(self, point: "Point") -> Floats | None:
        """Return `compute_stderr(point)`, or warn and return None: a model must be storable after its rows are gone."""
        try:
            return self.compute_stderr(point)
        except Exception as error:  # a source of chunks can raise anything
            warnings.warn(f"The model is stored without standard errors. {error}", stacklevel=2)
            return None

    def _run_pass(self, point: "Point") -> Floats:
        """Return the roots of the sums of the squared influences of the rows, or of the clusters.

        Without clusters that is White's HC0. With G clusters of n rows, and p coefficients, the variance is multiplied
        by G (n - 1) / ((G - 1) (n - p)), as in Stata and statsmodels.
        """
        fit = self._path.fit_grid(self._dataset, point.group_weights[None])
        fit = next((local_fit for _, local_fit in fit.iterate_local_fits()), fit)
        dataset, is_weighted = fit.dataset, point.group_weights != 0
        # Relative to these scales, the influences' squares cannot overflow or underflow, whatever the units.
        scales = np.abs(np.append(point.intercept, point.coef))
        scales[scales == 0] = 1

        def sum_batch(blocks: list[Block]) -> Sums:
            risks = np.zeros(len(dataset.groups))
            influences: Any = 0
            cluster_shares: Any = 0
            for block in blocks:
                risks[block.group] += score_block(block, dataset, point.loss, point.coef[None], point.intercept)[0, 0]
                row_influences = fit.compute_coefficient_influences(block)[0] / scales[:, None]
                influences += block.clusters.sum(row_influences) if block.clusters else row_influences
                if block.clusters and is_weighted[block.group]:
                    cluster_shares += block.clusters.sum(block.shares)
            return np.vecdot(influences, influences), np.count_nonzero(cluster_shares), risks

        variances, cluster_count, risks = sum_batches(dataset, sum_batch, 4 * dataset.column_count)
        self._require_unchanged(point, risks)
        if dataset.is_clustered:
            row_count = dataset.sizes[is_weighted].sum()
            dof = (cluster_count - 1) * max(row_count - fit.rank, 0)
            variances = variances * (cluster_count * (row_count - 1) / dof if dof else np.nan)
        return np.where(variances > 0, scales * np.sqrt(variances), np.nan)

    def _require_unchanged(self, point: "Point", risks: Floats) -> None:
        """Raise `InputError` unless `risks` (K,), from reading the rows again, are those of the fit."""
        dataset = self._dataset
        magnitudes = np.abs(dataset.shift) + np.nan_to_num(dataset.spreads, posinf=1)
        rounding = FLOAT64_PRECISION * (abs(point.intercept) + np.append(np.abs(point.coef), 1) @ magnitudes[1:])
        if point.loss != SQUARED_ERROR:  # a deviance is a difference of large terms, and not the square of a small one
            rounding = np.sqrt(rounding)
        roots, expected_roots = np.sqrt(np.abs([risks, point.risks]))
        if not np.allclose(roots, expected_roots, rtol=0, atol=RISK_TOLERANCE * expected_roots.max() + rounding):
            raise InputError(
                "Standard errors are computed from the training rows, and ",
                Parameter("X"),
                " or another argument was modified in place after the fit. Fit again.",
            )
