"""The first passes of a fit: the working coordinates, the scales and a starting model."""

import dataclasses
from typing import Self

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.passes import Sums
from jaxfront.formulas.losses import Loss
from jaxfront.formulas.pencil import compute_whitening, is_rounding_noise
from jaxfront.models.glm.kernels import select_kernel
from jaxfront.models.glm.objective import Objective
from jaxfront.models.glm.rows import WorkingBlock, WorkingRows
from jaxfront.models.least_squares.summary import Summary, summarize_dataset

PRIOR_STRENGTH = 1e-3
"""The precision of the prior that settles a separation, relative to the information of the data. A category with one
outcome then stops near exp(-b) = 0.001 b: at odds, or a rate, about 200 times from the rest, whatever its size."""


@dataclasses.dataclass(frozen=True)
class Design:
    """The map between working coefficients and the user's.

    Attributes:
        summary: The groups' moments, in the well-conditioned basis of least squares.
        whitening: The map from working coefficients to those of `summary`. Collinear directions have no column.
        objective: The unpenalized objective.
        start: (p,) a rough model.
    """

    summary: Summary
    whitening: Floats
    objective: Objective
    start: Floats

    @classmethod
    def from_dataset(cls, dataset: Dataset, loss: Loss) -> Self:
        """Read the rows. Raise `InputError` if the mean target is at a bound that the link cannot reach."""
        summary = summarize_dataset(dataset, residual_target=False)
        whitening, is_kept = compute_whitening(summary.moments.xx.mean(axis=0))
        if not is_kept.any():
            raise InputError("Every column of ", Parameter("X"), " is 0, and the model has no intercept.")
        whitening = whitening[:, is_kept]
        transform = summary.basis.transform[:-1, :-1] @ whitening
        rows = WorkingRows(dataset, transform, summary.factors is not None).load_cache()
        kernel = select_kernel(loss)
        mean, minimum, maximum = _summarize_target(rows)
        with np.errstate(all="ignore"):
            mean_eta = kernel.loss.apply_link(np.array([mean if minimum < maximum else minimum]))
        if not np.isfinite(mean_eta[0]):
            raise InputError(
                Parameter("y"),
                f" is {minimum:g} in every row, and the {loss.name} has no finite minimizer for one class or value."
                if minimum == maximum
                else f" has the mean {mean:g}, at which the link of the {loss.name} is not finite.",
            )
        curvature = float(kernel.loss.compute_derivatives(np.array([mean]), mean_eta)[1][0])
        if not 0 < curvature < np.inf:
            raise InputError(
                Parameter("loss"), f" must be strictly convex at the mean target; its second derivative is {curvature}."
            )
        start, max_row_norm = _regress_link(rows, kernel.loss, mean)
        eta_unit = summary.unit if type(loss).apply_link is Loss.apply_link else 1.0
        second_moments = whitening.T @ summary.moments.xx @ whitening
        penalty = np.zeros_like(second_moments[0])
        objective = Objective(rows, kernel, penalty, second_moments, curvature, eta_unit, max_row_norm)
        return cls(summary, whitening, objective, start)

    @property
    def parameter_matrix(self) -> Floats:
        """(1 + d, p) the map from working coefficients to the user's intercept and coefficients."""
        return self.summary.basis.parameter_matrix @ self.whitening

    @property
    def standardizing_matrix(self) -> Floats:
        """(d, p) the map from working coefficients to those of standardized features."""
        return self.summary.standardizing_matrix[:, :-1] @ self.whitening

    def build_ridge_penalty(self, ridge: float, features: Mask | slice = slice(None)) -> Floats:
        """Return the matrix (p, p) of `ridge` times the squared standardized coefficients of `features`."""
        root = self.standardizing_matrix[features]
        return ridge * root.T @ root

    def build_prior_penalty(self, features: Mask | slice = slice(None)) -> Floats:
        """Return the matrix (p, p) of the weak Gaussian prior on `features`."""
        return self.build_ridge_penalty(PRIOR_STRENGTH * self.objective.curvature_unit / 2, features)

    def find_moved_features(self, step: Floats) -> Mask:
        """Return the mask (d,) of the features that a diverging `step` changes. The others move by under 1e-9."""
        return np.abs(self.standardizing_matrix @ step) > 1e-4 * np.linalg.norm(step)

    def find_null_projector(self, support: Mask, penalty: Floats) -> Floats | None:
        """Return the projector onto the directions that neither the groups in `support` (K,) nor `penalty` determine.

        It is None if there are none.
        """
        matrix = self.objective.second_moments[support].mean(axis=0) + penalty / self.objective.curvature_unit
        eigenvalues, vectors = np.linalg.eigh(matrix)
        variances = np.linalg.diagonal(self.summary.moments.xx[support]).mean(axis=0)
        is_null = is_rounding_noise(eigenvalues, variances @ (self.whitening @ vectors) ** 2, 0.0)
        return vectors[:, is_null] @ vectors[:, is_null].T if is_null.any() else None


def _summarize_target(rows: WorkingRows) -> tuple[float, float, float]:
    """Return the mean of the groups' mean targets, and the smallest and the largest target."""
    by_group = rows.sum_by_group(
        lambda block: (block.target @ block.shares, [block.target.min(), block.target.max()]), 1
    )
    means, extremes = zip(*by_group, strict=True)
    return float(np.mean(means)), min(map(min, extremes)), max(map(max, extremes))


def _regress_link(rows: WorkingRows, loss: Loss, mean: float) -> tuple[Floats, float]:
    """Return the least-squares fit to the link of targets halfway to their `mean`, and the largest |z|."""

    def sum_block(block: WorkingBlock) -> Sums:
        eta = loss.apply_link((block.target + mean) / 2) - (0 if block.offset is None else block.offset)
        return block.sum_rows(eta * block.shares), [block.squared_norms.max()]

    moments, squared_norms = zip(*rows.sum_by_group(sum_block, 4), strict=True)
    return np.mean(moments, axis=0), float(np.sqrt(max(map(max, squared_norms))))
