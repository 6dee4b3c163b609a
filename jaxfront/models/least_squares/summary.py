"""The first pass over the rows: each group's moments, in a well-conditioned basis."""

import dataclasses

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.encoding import Encoding
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.passes import reduce_by_group
from jaxfront.data.tables import name_column
from jaxfront.formulas.arrays import are_eigenvalues_above, divide_no_nan
from jaxfront.formulas.moments import Moments, compute_group_risks
from jaxfront.formulas.systems import build_systems
from jaxfront.frontier.model_path import Models
from jaxfront.models.least_squares.basis import Basis, build_basis_from_factor, build_basis_from_gram, standardize_grams
from jaxfront.runtime.limits import require_memory

MIN_GROUP_EIGENVALUE = 1e-7
"""The smallest eigenvalue of a group's standardized moments at which they give its fit and risk to eight digits."""
MAX_DYNAMIC_RANGE = 1e12
"""At this ratio, a column's ordinary values keep four digits beside its root mean square."""


@dataclasses.dataclass(frozen=True)
class Summary:
    """The sufficient statistics of least squares, for raw rows of p columns and d working coefficients.

    Attributes:
        basis: The map from raw rows to working rows.
        moments: Each group's second moments of working rows. `count` is its total sample weight.
        means: (K, d + 1) each group's mean working row.
        deviations: Each feature's standard deviation over all rows, or its root mean square without an intercept.
        unit: The scale of the working target. Sums of higher powers are in this unit, so that they cannot overflow.
        factors: (K, p, p) QR factors of each group's shifted raw rows, where `moments` are too coarse for some group.
        precision: (p,) with `factors`, the relative precision of each raw column.
    """

    basis: Basis
    moments: Moments
    means: Floats
    deviations: Floats
    unit: float = 1.0
    factors: Floats | None = None
    precision: Floats | None = None

    @property
    def shares(self) -> Floats:
        """(K,) each group's share of the sample weight."""
        return self.moments.count / self.moments.count.sum()

    @property
    def standardizing_matrix(self) -> Floats:
        """The matrix that takes (working coefficients, -1) to the coefficients on standardized features."""
        return self.deviations[:, None] * self.basis.transform[1:-1]

    def build_effect_matrix(self, encoding: Encoding) -> Floats:
        """Return the matrix that takes (working coefficients, -1) to the effects. Their least norm determines a
        direction in which no row has data.

        A number's effect is its standardized coefficient. A category's is its distance from the mean of its column's
        categories, so that one with no rows left gets that mean, whichever label is the baseline.
        """
        raw = self.basis.transform[1:-1]
        standardized = self.standardizing_matrix
        effects = []
        for labels, features in zip(encoding.categories, encoding.feature_slices, strict=True):
            if labels is None:
                effects.append(standardized[features])
            else:
                levels = np.pad(raw[features], ((int(encoding.baseline), 0), (0, 0)))
                effects.append((levels - levels.mean(axis=0)) / np.sqrt(len(labels)))
        return np.vstack([*effects, standardized[encoding.feature_slices[-1].stop :]])  # any base predictions

    def penalize_moments(self, ridge: float) -> Moments:
        """Return the moments with `ridge` times the squared standardized coefficients added to every risk."""
        if not ridge:
            return self.moments
        root = self.standardizing_matrix[:, :-1]
        return self.moments.penalised(ridge * root.T @ root)

    def compute_risks(self, working_coef: Floats) -> Floats:
        """Return each group's risk (..., K) under `working_coef` (..., d), without any penalty."""
        if self.factors is None:
            return np.maximum(compute_group_risks(self.moments, working_coef), 0)
        return compute_factor_risks(self.factors, self.basis.to_residual_vectors(working_coef))

    def describe_models(self, working_coef: Floats) -> Models:
        """Return the models with the coefficients `working_coef` (L, d), in the user's units."""
        mean_residuals = self.means[:, -1] - working_coef @ self.means[:, :-1].T
        return Models(*self.basis.to_raw(working_coef), self.compute_risks(working_coef), mean_residuals)

    def compute_risk_floor(self, working_coef: Floats) -> float:
        """Return the risk up to which the residuals of one model (d,) are only the rounding error in the rows."""
        if self.factors is None or self.precision is None:  # well-conditioned moments rule out an exact fit
            return 0.0
        spreads = np.hypot.reduce(self.factors, axis=1).max(axis=0)
        rounding = self.precision * (spreads + np.abs(self.basis.shift))
        return float(np.abs(self.basis.to_residual_vectors(working_coef)) @ rounding) ** 2

    def is_exact_fit(self, row_count: int) -> bool:
        """Return whether y is linear in x but for rounding, on too many rows for that to be mere interpolation."""
        if self.factors is None or row_count <= 2 * self.moments.xy.shape[1]:
            return False
        working_coef = build_systems(self.moments.xx, self.shares[None]).solve(self.moments.xy)[0]
        return bool(self.compute_risks(working_coef).max() <= self.compute_risk_floor(working_coef))


def compute_factor_risks(factors: Floats, residual_vectors: Floats) -> Floats:
    """Return |F_k v|^2 (..., K) for roots F (K, m, p) of the groups' second moments and `residual_vectors` v (..., p).

    Unlike a risk from moments, it does not cancel when it is small.
    """
    return np.stack([np.sum((residual_vectors @ factor.T) ** 2, axis=-1) for factor in factors], axis=-1)


def summarize_dataset(dataset: Dataset, residual_target: bool = True) -> Summary:
    """Read the rows once, or again by QR if their moments, or any one group's, turn out to be ill-conditioned.

    For `residual_target`, see `build_basis_from_factor`.
    """
    column_count, group_count = dataset.column_count, len(dataset.groups)
    subject = f"A fit of {column_count - 2:,} features to {group_count} groups"
    require_memory((4 * group_count + 12) * column_count**2, subject, "Use fewer features or groups.")

    grams = _sum_grams(dataset)
    group_totals = grams[:, 0, 0].copy()
    grams /= group_totals[:, None, None]
    basis = build_basis_from_gram(grams.mean(axis=0), dataset.shift, dataset.has_intercept, dataset.precision)
    factors = None
    if basis is None or not _are_groups_conditioned(joint := standardize_grams(grams, basis), grams):
        factors = _factorize_groups(dataset) / np.sqrt(group_totals)[:, None, None]
        _require_representable(dataset, factors)
        stacked = factors.reshape(-1, column_count) / np.sqrt(group_count)
        basis = basis or build_basis_from_factor(
            stacked, dataset.shift, dataset.has_intercept, residual_target, dataset.precision
        )
        with np.errstate(over="ignore"):
            working_factors = factors @ basis.transform
            joint = working_factors.mT @ working_factors
    if not np.isfinite(joint).all():
        raise InputError("The squares of ", Parameter("y"), " overflow float64. Rescale it.")

    means = grams[:, 0] @ basis.transform
    return Summary(
        basis=basis,
        moments=Moments.from_joint(joint, group_totals),
        means=means,
        deviations=_compute_deviations(basis, joint, means, group_totals / group_totals.sum()),
        unit=float(np.sqrt(joint[:, -1, -1].max())) or 1.0,
        factors=factors,
        precision=None if factors is None else dataset.precision,
    )


def _sum_grams(dataset: Dataset) -> Floats:
    """Return each group's weighted Gram matrix (K, p, p), computed where the features are."""
    if not dataset.is_on_device:
        return np.stack(reduce_by_group(dataset, _compute_gram))
    from jaxfront.data.device_passes import sum_on_device

    return sum_on_device(dataset, _compute_gram, floats_per_row=dataset.column_count)


def _compute_gram(block: Block) -> Floats:
    rows = block.weighted_rows
    with np.errstate(all="ignore"):  # the QR pass handles values whose squares overflow
        return rows.T @ rows


def _compute_deviations(basis: Basis, joint: Floats, means: Floats, shares: Floats) -> Floats:
    """Return `Summary.deviations` from the groups' working moments and means, without squaring any raw scale."""
    covariance = np.tensordot(shares, joint, axes=1) - basis.intercept * np.outer(shares @ means, shares @ means)
    columns = basis.inverse[:, 1:-1] * (np.arange(len(covariance)) >= basis.intercept)[:, None]
    scales = np.maximum(np.abs(columns).max(axis=0), np.finfo(float).tiny)
    columns /= scales
    return scales * np.sqrt(np.maximum(np.sum(columns * (covariance @ columns), axis=0), 0))


def normalize_joint_moments(joint: Floats) -> Floats:
    """Return `joint` (K, p, p) with each column scaled so that its largest second moment over the groups is 1."""
    scales = divide_no_nan(1, np.sqrt(np.linalg.diagonal(joint).max(axis=0)))
    return joint * scales * scales[:, None]


def _are_groups_conditioned(joint: Floats, grams: Floats) -> bool:
    """Return whether each group's standardized moments resolve all of its variation, in the target too.

    A column that is exactly constant in a group has none to resolve. Indicator columns can be exactly collinear, as
    when a group lacks a category, but never nearly so.
    """
    squares = np.linalg.diagonal(grams)
    is_indicator = (np.abs(squares - np.abs(grams[:, 0])) <= 1e-12 * squares).all(axis=0)
    is_indicator[[0, -1]] = False
    allowances = np.where(is_indicator | (squares == 0), 100 * MIN_GROUP_EIGENVALUE, 0)
    normalized = normalize_joint_moments(joint)
    diagonal = np.arange(joint.shape[-1])
    normalized[:, diagonal, diagonal] += allowances[:, -len(diagonal) :]
    return bool(are_eigenvalues_above(normalized, MIN_GROUP_EIGENVALUE))


def _require_representable(dataset: Dataset, factors: Floats) -> None:
    """Raise `InputError` if a column's largest values leave float64 too few digits for its ordinary ones."""
    scales = np.hypot.reduce(factors, axis=1).max(axis=0)
    if 0 < scales[-1] < 1e-140:
        raise InputError(
            "The squares of ", Parameter("y"), f" underflow float64: its scale is {scales[-1]:.1e}. Rescale it."
        )
    # The groups' targets are fitted together, so one group's scale limits the accuracy of the others.
    target_deviations = np.hypot.reduce(factors[:, 1:, -1], axis=1)
    is_varying = target_deviations > dataset.precision[-1] * np.abs(factors[:, 0, -1])
    spreads = np.append(dataset.spreads[:-1], target_deviations[is_varying].min(initial=np.inf))
    if (exceeds_range := scales / MAX_DYNAMIC_RANGE > spreads).any():
        column = np.argmax(exceeds_range)
        raise InputError(
            Parameter("y") if column == len(scales) - 1 else name_column(dataset.encoding.feature_names[column - 1]),
            f" holds values over {MAX_DYNAMIC_RANGE:.0e} times its usual spread, which float64 cannot fit together "
            "with the rest. If they mark missing values, drop those rows.",
        )


def _factorize_groups(dataset: Dataset) -> Floats:
    """Return each group's square R factor (K, p, p) of its weighted rows."""

    def factorize(*matrices: Floats) -> Floats:
        return np.linalg.qr(np.vstack(matrices), mode="r")

    factors = reduce_by_group(dataset, lambda block: factorize(block.weighted_rows), factorize)
    return np.stack([np.pad(factor, ((0, dataset.column_count - len(factor)), (0, 0))) for factor in factors])
