"""Recalibrating a classifier's group probabilities, given the score, by a multinomial logit."""

from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers

MIN_PROBABILITY = 1e-6
"""The floor before a logarithm is taken, since forests give probabilities of exactly 0."""
FEATURE_LIMIT = 3.0
"""In standard deviations. Products are clipped here, so that they do not extrapolate from a few rows."""
PRODUCT_SCALE = 0.3
"""It gives the products about ten times the ridge of the linear features. Chosen empirically."""
FEATURE_COUNT = 6
SCORE_FEATURE_COUNT = 3
"""The leading features 1, z and z^2, which do not read the probabilities."""
MAX_NEWTON_STEPS = 100
"""A fit usually takes under ten."""
NEWTON_TOLERANCE = 1e-6
"""The Newton decrement in units of log-likelihood, where sampling noise is about 1. One more step follows."""


class Recalibration(NamedTuple):
    """logit_s = log p_s + coefficients_s . (1, z, z^2, a_s, a_s z, a_s^2), with scaled products.

    z is the standardized score, and a_s is the standardized log p_s - mean_t log p_t.

    Attributes:
        centers: (K + 1,) the means behind each a_s, and then behind z.
        scales: (K + 1,) their standard deviations.
        coefficients: (K, 6).
    """

    centers: Floats
    scales: Floats
    coefficients: Floats

    def __call__(self, scores: Floats, probabilities: Floats) -> Floats:
        """Return the recalibrated `probabilities` (n, K) of rows with `scores` (n,)."""
        offsets, inputs = _transform_inputs(scores, probabilities)
        features = _build_features((inputs - self.centers) / self.scales)
        return _compute_softmax(offsets + np.vecdot(features, self.coefficients))


class RecalibrationFit(NamedTuple):
    """The result of `fit_recalibration`.

    Attributes:
        recalibration: The fitted map.
        p_value: Of the likelihood-ratio test that the probabilities predict the group no better than the score does.
    """

    recalibration: Recalibration
    p_value: float


def fit_recalibration(scores: Floats, probabilities: Floats, codes: Integers, row_weights: Floats) -> RecalibrationFit:
    """Fit to the true group `codes` (n,). `row_weights` sum to the effective number of rows.

    The James-Stein factor 1 - df / LR shrinks the coefficients, so that calibrated probabilities stay as they are.
    """
    from scipy.special import chdtrc

    offsets, inputs = _transform_inputs(scores, probabilities)
    centers = np.average(inputs, axis=0, weights=row_weights)
    scales = np.sqrt(np.average((inputs - centers) ** 2, axis=0, weights=row_weights))
    scales[np.ptp(inputs, axis=0) == 0] = 1
    features = _build_features((inputs - centers) / scales)
    coefficients, log_likelihood = _fit_logit(features, offsets, codes, row_weights)
    _, score_log_likelihood = _fit_logit(features[..., :SCORE_FEATURE_COUNT], 0 * offsets, codes, row_weights)

    # The score's features are common to all groups, so one group's are redundant. With two groups, a_1 = -a_0 too.
    group_count = probabilities.shape[1]
    dof = FEATURE_COUNT if group_count == 2 else FEATURE_COUNT * group_count - SCORE_FEATURE_COUNT
    likelihood_ratio = 2 * (log_likelihood - _compute_log_likelihood(_compute_softmax(offsets), codes, row_weights))
    shrinkage = 1 - dof / max(likelihood_ratio, dof)
    score_dof = SCORE_FEATURE_COUNT * (group_count - 1)
    p_value = chdtrc(dof - score_dof, max(2 * (log_likelihood - score_log_likelihood), 0))
    return RecalibrationFit(Recalibration(centers, scales, shrinkage * coefficients), float(p_value))


def _transform_inputs(scores: Floats, probabilities: Floats) -> tuple[Floats, Floats]:
    """Return the centered log-probabilities (n, K), and the same with `scores` as a last column."""
    logs = np.log(np.maximum(probabilities, MIN_PROBABILITY))
    logs -= logs.sum(axis=1, keepdims=True) / logs.shape[1]
    return logs, np.concatenate([logs, scores[:, None]], axis=1)


def _build_features(standardized: Floats) -> Floats:
    """Return each group's features (n, K, 6) from the columns (a_1, ..., a_K, z)."""
    clipped = np.minimum(np.maximum(standardized, -FEATURE_LIMIT), FEATURE_LIMIT)
    log_odds = clipped[:, :-1]
    scores = clipped[:, -1:]
    scaled_squares = PRODUCT_SCALE * clipped * clipped
    features = np.empty((*log_odds.shape, FEATURE_COUNT))
    features[..., 0] = 1
    features[..., 1] = scores
    features[..., 2] = scaled_squares[:, -1:]
    features[..., 3] = standardized[:, :-1]
    features[..., 4] = PRODUCT_SCALE * scores * log_odds
    features[..., 5] = scaled_squares[:, :-1]
    return features


def _compute_softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _compute_log_likelihood(probabilities: Floats, codes: Integers, row_weights: Floats) -> float:
    true_probabilities = probabilities[np.arange(len(codes)), codes]
    return float(row_weights @ np.log(np.maximum(true_probabilities, np.finfo(float).tiny)))


def _fit_logit(features: Floats, offsets: Floats, codes: Integers, row_weights: Floats) -> tuple[Floats, float]:
    """Return the coefficients (K, F) under a unit ridge, by damped Newton steps, and their log-likelihood."""
    row_count, group_count, feature_count = features.shape
    columns = np.ascontiguousarray(features.transpose(1, 2, 0))  # (K, F, n): sums over rows are then BLAS products
    observed = np.matvec(columns, (codes == np.arange(group_count)[:, None]) * row_weights)
    offsets = np.asfortranarray(offsets)
    diagonal = np.arange(group_count)

    def evaluate(coefficients: Floats) -> tuple[Floats, float]:
        probabilities = _compute_softmax(offsets + (coefficients[:, None] @ columns)[:, 0].T)
        penalty = np.vdot(coefficients, coefficients) / 2
        return probabilities, _compute_log_likelihood(probabilities, codes, row_weights) - penalty

    coefficients = np.zeros((group_count, feature_count))
    probabilities, objective = evaluate(coefficients)
    for _ in range(MAX_NEWTON_STEPS):
        expected = columns * probabilities.T[:, None]
        weighted = expected * row_weights
        gradient = (observed - weighted.sum(axis=2) - coefficients).ravel()
        curvature = np.eye(len(gradient)) - weighted.reshape(-1, row_count) @ expected.reshape(-1, row_count).T
        curvature.reshape(2 * coefficients.shape)[diagonal, :, diagonal] += weighted @ columns.mT
        step = np.linalg.solve(curvature, gradient).reshape(coefficients.shape)
        while (candidate := evaluate(coefficients + step))[1] < objective - NEWTON_TOLERANCE:
            step /= 2
        coefficients = coefficients + step
        probabilities, objective = candidate
        if gradient @ step.ravel() < NEWTON_TOLERANCE:
            break
    return coefficients, _compute_log_likelihood(probabilities, codes, row_weights)
