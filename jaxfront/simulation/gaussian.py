"""A population given by a Gaussian linear model."""

from typing import Any

import numpy as np

from jaxfront.core.sampling.samplers import GaussianSampler
from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import order_by_group, validate_group_values
from jaxfront.data.limits import MAX_FEATURES
from jaxfront.data.vectors import as_array, validate_vector
from jaxfront.formulas.moments import InterceptMoments, Moments
from jaxfront.formulas.pencil import compute_whitening, diagonalize_pair
from jaxfront.formulas.theory import FourthMoments, make_gaussian_fourth_moments
from jaxfront.models.least_squares.basis import build_basis_from_factor
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.populations import Population, infer_groups, validate_positive_values

COVARIANCE_TOLERANCE = 1e-6
"""The relative asymmetry allowed, and the smallest relative Cholesky pivot. It is above float32's rounding error."""
MIN_RELATIVE_NOISE = 1e-6
"""A risk from moments loses the digits by which it is smaller than the working target's mean square. Below this
ratio, which costs six digits, risks come from the factors instead."""
RANK_CHECK_SHARE = 1e-9
"""Above this smallest share, far above the rank tolerance, the rank check and its decompositions are skipped."""


class GaussianPopulation(Population):
    """In group k, x is Gaussian and y = intercept_k + x' coef_k + Gaussian noise.

    Any per-group argument may be a mapping by label. The first mapping's keys are then the groups, in that order.
    Otherwise the groups are 0, 1, ...

    Args:
        covariances: (K, d, d) centred covariances of x, positive definite.
        coefs: (K, d) each group's coefficients.
        noise_variances: One for all groups, or (K,).
        means: (K, d) the mean of x. By default 0.
        intercepts: One for all groups, or (K,). By default 0.
        fit_intercept: Whether fitted models have an intercept. By default, if `means` or `intercepts` is given.
        shares: (K,) the groups' relative sizes, for the proportional split in `allocate`. By default equal.

    Raises:
        ValueError: If a shape is wrong, a covariance is not symmetric positive definite, a noise variance or share
            is not positive, or the groups' scales are too far apart for float64.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation({"a": np.eye(2), "b": 4 * np.eye(2)}, np.eye(2), (1, 2))
        >>> population.groups, population.to_frame().best_risk.round(6).tolist()
        (('a', 'b'), [1.0, 2.0])
    """

    sampler: GaussianSampler

    def __init__(
        self,
        covariances: Any,
        coefs: Any,
        noise_variances: Any = 1.0,
        *,
        means: Any = None,
        intercepts: Any = None,
        fit_intercept: bool | None = None,
        shares: Any = 1.0,
    ) -> None:
        groups = infer_groups(
            covariances=covariances,
            coefs=coefs,
            noise_variances=noise_variances,
            means=means,
            intercepts=intercepts,
            shares=shares,
        )
        has_location = means is not None or intercepts is not None
        has_intercept = has_location if fit_intercept is None else bool(fit_intercept)
        coefs = _validate_group_arrays(coefs, groups, "coefs", None)
        group_count, d = coefs.shape
        require_memory(
            20 * group_count * d**2, f"A population of {group_count} groups and {d:,} features", "Use fewer."
        )
        roots = _factorize_covariances(_validate_group_arrays(covariances, groups, "covariances", (d, d)), groups)
        noise_variances = validate_positive_values(noise_variances, groups, "noise_variances")
        means = np.zeros_like(coefs) if means is None else _validate_group_arrays(means, groups, "means", (d,))
        intercepts = validate_group_values(0.0 if intercepts is None else intercepts, groups, "intercepts")

        self.groups = groups
        self.feature_names = tuple(f"x{index}" for index in range(d))
        self._set_shares(shares)
        self.is_well_specified = has_intercept or not intercepts.any()
        self.has_exact_formula = has_intercept or not (intercepts.any() or means.any())
        if self.has_exact_formula:
            self.moments_type = InterceptMoments if has_intercept else Moments

        row_factors = _build_row_factors(roots, coefs, noise_variances, means, intercepts)
        has_constant = has_location or has_intercept
        raw_factors = row_factors[:, not has_constant :, not has_intercept :].mT.copy()
        self.raw_sampler = GaussianSampler(raw_factors, np.bool_(has_constant))
        shift = np.append(0, row_factors[0, 0, 1:]) * has_intercept
        row_factors[:, 0] -= shift
        self.basis = build_basis_from_factor(
            row_factors.reshape(-1, d + 2) / np.sqrt(group_count), shift, has_intercept, residual_target=True
        )
        self._set_working_model(row_factors if has_constant else row_factors[:, 1:], has_constant)
        is_noise_small = (noise_variances < MIN_RELATIVE_NOISE * self.working_moments.yy).any()
        self.factors = self.sampler.factor.mT if is_noise_small else None
        if self.min_share < RANK_CHECK_SHARE:
            self._require_resolvable(d + has_intercept)

    def _set_working_model(self, row_factors: Floats, has_constant: bool) -> None:
        """Diagonalize `basis` if two groups allow it, and set the moments, sampler and means of the working rows."""
        if len(self.groups) == 2 and (pair := diagonalize_pair(self._compute_moments(row_factors).xx)).is_kept.all():
            change = np.eye(len(pair.basis) + 1)
            change[:-1, :-1] = pair.basis
            self.basis = self.basis.compose(change, np.linalg.inv(change))
            self.is_diagonal = True
        self.working_moments = self._compute_moments(row_factors)
        self.min_share = float(pair.shares.min()) if self.is_diagonal else _compute_min_share(self.working_moments.xx)
        self.sampler = GaussianSampler((row_factors @ self.basis.transform).mT, np.bool_(has_constant))
        self.working_means = self.sampler.factor[..., 0] * has_constant

    def _compute_moments(self, row_factors: Floats) -> Moments:
        working_factors = row_factors @ self.basis.transform
        return Moments.from_joint(working_factors.mT @ working_factors, self.shares)

    @property
    def fourth_moments(self) -> FourthMoments:
        return make_gaussian_fourth_moments(self.working_moments, self.working_means, self.compute_risks)

    def _get_defining_rows(self) -> Floats:
        return np.vstack(self.sampler.factor.mT)


def _build_row_factors(
    roots: Floats, coefs: Floats, noise_variances: Floats, means: Floats, intercepts: Floats
) -> Floats:
    """Return F (K, d + 2, d + 2), such that group k's raw row (1, x, y) is (1, standard normals) @ F[k]."""
    group_count, d = coefs.shape
    factors = np.zeros((group_count, d + 2, d + 2))
    factors[:, 0] = np.column_stack([np.ones(group_count), means, intercepts + np.vecdot(means, coefs)])
    factors[:, 1:-1, 1:-1] = roots.mT
    factors[:, 1:-1, -1] = (coefs[:, None] @ roots)[:, 0]
    factors[:, -1, -1] = np.sqrt(noise_variances)
    return factors


def _compute_min_share(xx: Floats) -> float:
    """Return the smallest eigenvalue of any group's second moments (K, d, d), in a basis in which they sum to I."""
    whitening = compute_whitening(xx.sum(axis=0))[0]
    return float(np.linalg.eigvalsh(whitening.T @ xx @ whitening).min())


def _validate_group_arrays(values: Any, groups: tuple[Any, ...], name: str, shape: tuple[int, ...] | None) -> Floats:
    """Return one array of `shape` for each group, stacked. If `shape` is None, vectors of any one length."""
    array = as_array(order_by_group(values, groups, name))
    if array.shape != (len(groups), *(shape or array.shape[-1:])) or not 0 < array.shape[-1] <= MAX_FEATURES:
        expected_shape = (len(groups), *shape) if shape else f"({len(groups)}, d), with d from 1 to {MAX_FEATURES:,}"
        raise InputError(Parameter(name), f" must have shape {expected_shape}, not {array.shape}.")
    return validate_vector(array.ravel(), name).reshape(array.shape)


def _factorize_covariances(covariances: Floats, groups: tuple[Any, ...]) -> Floats:
    """Return the lower Cholesky factors (K, d, d). Raise `InputError` unless all are symmetric positive definite."""
    roots = np.empty_like(covariances)
    for group, covariance, root in zip(groups, covariances, roots, strict=True):
        scales = np.sqrt(np.abs(np.diagonal(covariance)))
        if (np.abs(covariance - covariance.T) > COVARIANCE_TOLERANCE * np.outer(scales, scales)).any():
            raise InputError("In ", Parameter("covariances"), f", the matrix of group {group!r} is not symmetric.")
        try:
            root[:] = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            root[:] = 0
        if not (np.diagonal(root) > COVARIANCE_TOLERANCE * scales).all():
            raise InputError(
                "In ",
                Parameter("covariances"),
                f", the matrix of group {group!r} is not positive definite. Drop collinear features.",
            )
    return roots
