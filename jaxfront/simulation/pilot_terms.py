"""What each row and cluster of a pilot sample contributes to a first-order excess risk."""

from typing import NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.simulation.clusters import ClusterFrame

MAX_LEVERAGE = 0.75
"""A row that alone determines a coefficient has a leverage of 1 and a residual of 0. The cap avoids that 0 / 0."""


class GroupFit(NamedTuple):
    """One group's n pilot rows, under the model that the pilot gives at one grid point.

    Attributes:
        x: (n, d) the working features.
        residuals: (n,) minus half of the loss's derivative in the linear predictor.
        curvatures: (n,) half of its second derivative, or one value for all rows.
        probabilities: (n,) each row's share of its group.
        influence: (d, d) the matrix from this group's mean score to the model that `residuals` belong to.
    """

    x: Floats
    residuals: Floats
    curvatures: Floats | float
    probabilities: Floats
    influence: Floats


class PilotTerms(NamedTuple):
    """Contributions to the mean squared distance of a fit from the population's model.

    The pilot's model is fitted to the same rows, which makes their residuals too small. So each term comes twice, on
    its first axis: as it is, and divided by 1 - leverage, which is unbiased if the noise variance is constant.

    Attributes:
        rows: (2, n) for the rows in group order. Their sum over group k is the coefficient of 1 / n_k.
        clusters: (2, C, K, K) for each cluster and pair of groups, or None. Their sum is the coefficient of 1 / m
            for m whole clusters.
    """

    rows: Floats
    clusters: Floats | None

    @classmethod
    def from_fits(
        cls, fits: list[GroupFit], group_weights: Floats, inverse: Floats, metric: Floats, frame: ClusterFrame | None
    ) -> Self:
        """Compute the terms in `metric` (d, d), where `inverse` is that of half the weighted risk's Hessian."""
        errors, leverages = [], []
        for fit, weight in zip(fits, group_weights, strict=True):
            scores = fit.x * fit.residuals[:, None]
            errors.append((scores - fit.probabilities @ scores) @ (weight * inverse))
            leverages.append(fit.probabilities * fit.curvatures * np.einsum("nd,nd->n", fit.x @ fit.influence, fit.x))
        row_terms = [
            fit.probabilities * np.einsum("nd,nd->n", error @ metric, error)
            for fit, error in zip(fits, errors, strict=True)
        ]
        rows = _add_leverage_correction(np.concatenate(row_terms), np.concatenate(leverages))
        return cls(rows, None if frame is None else _compute_cluster_terms(fits, errors, group_weights, metric, frame))


def _add_leverage_correction(terms: Floats, leverages: Floats) -> Floats:
    return np.array([terms, terms / (1 - np.minimum(leverages, MAX_LEVERAGE))])


def _compute_cluster_terms(
    fits: list[GroupFit], errors: list[Floats], group_weights: Floats, metric: Floats, frame: ClusterFrame
) -> Floats:
    """Return `PilotTerms.clusters`. A cluster's leverage is its share of the curvature along its own error."""
    group_codes = np.split(frame.codes, np.cumsum([len(fit.x) for fit in fits])[:-1])
    totals = np.zeros((len(frame), len(fits), len(metric)))
    for group, (fit, error, codes) in enumerate(zip(fits, errors, group_codes, strict=True)):
        np.add.at(totals[:, group], codes, fit.probabilities[:, None] * error)
    directions = totals.sum(axis=1)
    own_curvatures, total_curvatures = np.zeros((2, len(frame)))
    for fit, weight, codes in zip(fits, group_weights, group_codes, strict=True):
        row_weights = weight * fit.probabilities * fit.curvatures
        own_curvatures += np.bincount(codes, row_weights * np.vecdot(fit.x, directions[codes]) ** 2, len(frame))
        total_curvatures += np.vecdot(directions @ (fit.x.T * row_weights @ fit.x), directions)
    terms = totals @ metric @ totals.mT / frame.probabilities[:, None, None]
    return _add_leverage_correction(terms, divide_no_nan(own_curvatures, total_curvatures)[:, None, None])
