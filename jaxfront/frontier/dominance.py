"""A cross-fitted test of whether some model has a lower risk for both groups, and a smaller gap, than the incumbent."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import GroupTooSmallError
from jaxfront.data.folds import assign_folds
from jaxfront.data.grouped import mask_sample_weight
from jaxfront.data.labels import quote_label
from jaxfront.data.passes import reduce_by_group
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.formulas.losses import Loss
from jaxfront.formulas.sketch import compute_effective_size
from jaxfront.frontier.model_path import ModelPath
from jaxfront.frontier.point import Point

if TYPE_CHECKING:
    import pandas as pd

FOLD_COUNT = 3
"""With more folds, the challengers share more training rows, and their test losses are more dependent."""
MIN_EFFECTIVE_SIZE = 40
"""Losses are skewed, so the t approximation needs about this many rows or clusters in each group."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DominanceTest(Result):
    """The outcome of `dominance_test`. A large p-value is no evidence that the incumbent is on the frontier.

    Attributes:
        groups: The two group labels, sorted.
        sizes: (2,) rows used.
        p_value: The largest of four one-sided p-values: one for each group's risk, and two for the gap.
        risks_p_value: The larger of the first two: the evidence that both groups could do better, gap aside.
        alternative: The model to use instead: fitted to all rows, at the challengers' mean weights.
        challengers: The model that was tested on each fold, fitted and selected without it.
        incumbent_risks: (2,).
        alternative_risks: (2,) the challengers' risks on their folds.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> test = jf.dominance_test(X, y, sensitive_features=group, incumbent=3 + X.xage / 50)
        >>> test.incumbent_risks.round(1), test.alternative_risks.round(1)
        (array([3.7, 6.4]), array([3.5, 5.2]))
    """

    groups: tuple[Any, ...]
    sizes: Integers
    p_value: float
    risks_p_value: float
    alternative: Point
    challengers: tuple[Point, ...]
    incumbent_risks: Floats
    alternative_risks: Floats

    @property
    def loss(self) -> Loss:
        """The loss that the risks are means of."""
        return self.alternative.loss

    @property
    def finding(self) -> str:
        """The outcome at the 5% level, in a sentence."""
        if self.p_value < 0.05:
            return f"A linear model beats the incumbent for both groups and has a smaller gap (p = {self.p_value:.2g})."
        if self.risks_p_value < 0.05:
            return (
                f"A linear model has a lower error than the incumbent for both groups (p = {self.risks_p_value:.2g}), "
                f"but there is no evidence that its gap is smaller too (p = {self.p_value:.2g})."
            )
        return f"No evidence that a linear model beats the incumbent for both groups (p = {self.p_value:.2g})."

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group."""
        return build_long_frame(
            self.groups, rows=self.sizes, incumbent_risk=self.incumbent_risks, alternative_risk=self.alternative_risks
        )

    def __repr__(self) -> str:
        risks = f"incumbent {format_values(self.incumbent_risks)}, alternative {format_values(self.alternative_risks)}"
        return f"DominanceTest(groups {format_values(self.groups)}: out-of-sample risks of the {risks})\n{self.finding}"


def run_dominance_test(
    fit_path: Callable[[Dataset], ModelPath], dataset: Dataset, grid: Floats, seed: Any
) -> DominanceTest:
    """Test the incumbent of `dataset`, which has two groups and is in memory, against the paths of `fit_path`."""
    from scipy.special import stdtr

    chunk = dataset.only_chunk
    assert chunk.incumbent is not None
    # A sampling unit is a row, or a cluster of rows.
    units = np.arange(len(chunk.target)) if chunk.clusters is None else chunk.clusters.codes
    shares = _compute_row_shares(dataset)
    unit_shares = np.stack([np.bincount(units, group_shares) for group_shares in shares])
    dof = _validate_effective_size(dataset, unit_shares) - 1
    strata = np.array([1, 2]) @ (unit_shares > 0)  # in the first group, the second, or both
    folds = assign_folds(strata, FOLD_COUNT, np.random.default_rng(seed))[units]

    path = fit_path(dataset)
    incumbent_losses = path.loss.evaluate(chunk.target, chunk.incumbent)
    predictions = chunk.incumbent.copy()
    challengers, gap_signs = [], []
    for fold in range(FOLD_COUNT):
        training = dataset.subset(folds != fold)
        challenger, gap_sign = _select_challenger(fit_path(training), training, grid, incumbent_losses)
        np.copyto(predictions, challenger.predict_table(chunk.table, chunk.row_mask), where=folds == fold)
        challengers.append(challenger)
        gap_signs.append(gap_sign)

    losses = np.array([incumbent_losses, path.loss.evaluate(chunk.target, predictions)])
    floor = path.fit_grid(dataset, dataset.pooled_weights[None]).compute_risk_floor(0)
    losses[losses <= floor] = 0  # a difference that is only rounding error is no evidence
    loss_unit = losses.max() or 1.0  # so that the squares do not overflow
    risks, deviations = [], []
    for group_shares, model_losses in itertools.product(shares, losses / loss_unit):
        risks.append(group_shares @ model_losses)
        deviations.append(np.bincount(units, group_shares * (model_losses - risks[-1])))
    covariance = np.inner(deviations, deviations) * (1 + 1 / dof)
    p_values = stdtr(dof, -_compute_z_statistics(np.array(risks), covariance, np.sign(sum(gap_signs)))).tolist()
    mean_weights = np.mean([challenger.group_weights for challenger in challengers], axis=0)
    return DominanceTest(
        groups=dataset.groups,
        sizes=dataset.sizes,
        p_value=max(p_values),
        risks_p_value=max(p_values[:2]),
        alternative=path.solve_point("alternative", mean_weights),
        challengers=tuple(challengers),
        incumbent_risks=np.array(risks[::2]) * loss_unit,
        alternative_risks=np.array(risks[1::2]) * loss_unit,
    )


def _compute_row_shares(dataset: Dataset) -> Floats:
    """Return each row's share (2, n) of each group's weight."""
    target = dataset.encode_target(dataset.only_chunk)
    return (
        mask_sample_weight(target.sample_weight, np.equal.outer([0, 1], target.codes)) / dataset.group_totals[:, None]
    )


def _validate_effective_size(dataset: Dataset, unit_shares: Floats) -> float:
    """Return the smaller group's effective number of sampling units. Raise `GroupTooSmallError` if it is too small."""
    sizes = np.array(list(map(compute_effective_size, unit_shares)))
    if sizes.min() < MIN_EFFECTIVE_SIZE - 1e-6:
        raise GroupTooSmallError(
            f"Group {quote_label(dataset.groups[np.argmin(sizes)])} has {sizes.min():.0f} effective "
            f"{'clusters' if dataset.is_clustered else 'rows'}, and the test needs {MIN_EFFECTIVE_SIZE}."
        )
    return sizes.min()


def _compute_z_statistics(risks: Floats, covariance: Floats, gap_sign: float) -> Floats:
    """Return four z statistics (..., 4) that are all positive if the challenger dominates.

    `risks` (..., 4) holds the incumbent's and the challenger's risk for group 0, and then for group 1. The first two
    statistics are each group's gain. The last two say together that the challenger's gap is smaller in absolute value,
    even if `gap_sign`, the sign of the incumbent's gap, is wrong.
    """
    sign = gap_sign
    contrasts = np.array([[1, -1, 0, 0], [0, 0, 1, -1], [sign, -1, -sign, 1], [sign, 1, -sign, -1]])
    stderr = np.sqrt(np.maximum(np.vecdot(contrasts @ covariance, contrasts), 0))
    return divide_no_nan(risks @ contrasts.T, stderr)


def _select_challenger(
    path: ModelPath, training: Dataset, grid: Floats, incumbent_losses: Floats
) -> tuple[Point, float]:
    """Return the model whose smallest held-out z statistic is largest, and the sign of the incumbent's gap."""
    fit = path.fit_grid(training, grid)

    def sum_block(block: Block) -> Floats:
        shares = block.shares
        old_losses = incumbent_losses[block.row_indices] / fit.risk_unit
        new_losses = fit.hold_out([block])[0].losses
        means = old_losses @ shares, new_losses @ shares
        products = old_losses**2 @ shares, new_losses @ (old_losses * shares), new_losses**2 @ shares
        return np.stack(np.broadcast_arrays(*means, *products, shares @ shares))

    risks = np.zeros((len(grid), 4))
    covariance = np.zeros((len(grid), 4, 4))
    for group, totals in enumerate(reduce_by_group(training, sum_block, floats_per_row=fit.floats_per_row)):
        pair = slice(2 * group, 2 * group + 2)
        risks[:, pair] = means = totals[:2].T
        second_moments = totals[[2, 3, 3, 4]].T.reshape(-1, 2, 2)
        covariance[:, pair, pair] = (second_moments - means[:, None] * means[..., None]) * totals[-1, 0]
    gap_sign = 1.0 if risks[0, 0] >= risks[0, 2] else -1.0
    best = int(np.argmax(_compute_z_statistics(risks, covariance, gap_sign).min(axis=1)))
    return path.solve_point("challenger", fit.group_weights[best], risks[best, 1::2] * fit.risk_unit), gap_sign
