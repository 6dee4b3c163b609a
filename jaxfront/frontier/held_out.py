"""Each group's held-out risk along a grid, and the standard error of its difference from the baseline's."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.passes import Sums, sum_batches_by_group
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.frontier.model_path import GridFit, HeldOutLosses

SKIP_HOLD_OUT = ("pass ", Parameter("loo", False))
MANY_GROUPS = 20
"""With more groups than this, a group of one row usually means that a continuous column was given as the group."""


class HoldOutKernel(NamedTuple):
    """`GridFit.hold_out` for one unclustered block, in a form that JAX can trace.

    Attributes:
        function: `function(operands, block)` gives the losses, with NaN for any that only `hold_out` can compute.
        operands: A pytree of NumPy arrays and hashable constants.
    """

    function: Callable[[Any, Block], HeldOutLosses]
    operands: Any


class TraceableFit(GridFit, abc.ABC):
    """A fit whose held-out losses can be computed on the accelerator that holds the features."""

    @abc.abstractmethod
    def build_hold_out_kernel(self) -> HoldOutKernel:
        """Return the traceable form of `hold_out`."""


class HeldOutRisks(NamedTuple):
    """The held-out risks of a `GridFit`, whose last model is the baseline.

    Attributes:
        risks: (L, K).
        paired_variances: (L, K) the variance of each risk minus the baseline's if the rows' losses were independent,
            in the square of the fit's `risk_unit`.
        effective_sizes: (K,) the number of equally weighted rows, or clusters, that would be as informative.
        gradient_covariances: (K, p, p) the covariance of each group's sum of `HeldOutLosses.gradients`.
    """

    risks: Floats
    paired_variances: Floats
    effective_sizes: Floats
    gradient_covariances: Floats

    def compute_paired_stderr(self, fit: GridFit, index: int) -> Floats:
        """Return the standard error (K,) of the risks at `index` minus the baseline's.

        Each row helps to predict every other, so held-out losses are dependent. Where the groups are alike that
        holds half of the variance, and ignoring it would claim gains that are not there.
        """
        dependence = fit.compute_dependence_variance(self.gradient_covariances, index)
        return np.sqrt(self.paired_variances[index] + dependence) * fit.risk_unit


def estimate_held_out_risks(fit: GridFit) -> HeldOutRisks:
    """Return the held-out risks of `fit`, from one pass over its rows.

    With shares s_i and paired differences D_i of the losses, the variance of their mean D is
    sum_i s_i^2 (D_i - D)^2 m / (m - 1), where m = 1 / sum_i s_i^2 is the effective size.

    Raises:
        InputError: If a group has one row or one cluster.
    """
    _require_two_rows(fit.dataset)
    risks, differences, squared_differences, squared_shares, gradient_covariances = _sum_groups(fit)
    sizes = 1 / squared_shares
    has_variance = sizes > 1 + 1e-9
    if fit.dataset.is_clustered and not has_variance.all():
        raise InputError(
            f"All rows of group {fit.dataset.groups[np.argmin(sizes)]!r} are in one cluster, and leaving a cluster out "
            "requires 2 in each group.",
            remedies=[("check ", Parameter("clusters")), SKIP_HOLD_OUT],
        )
    means = risks.T - risks[:, -1]
    scatter = np.maximum(squared_differences.T - 2 * means * differences.T + means**2 * squared_shares, 0)
    variances = np.where(has_variance, divide_no_nan(scatter * sizes, sizes - 1), np.inf)
    return HeldOutRisks(risks.T * fit.risk_unit, variances, sizes, gradient_covariances)


def _sum_groups(fit: GridFit) -> Sequence[Floats]:
    """Return each group's totals of `_sum_block`: from the accelerator if it can give them all, or else the host."""
    dataset = fit.dataset
    if dataset.is_on_device and not dataset.is_clustered and isinstance(fit, TraceableFit):
        from jaxfront.data.device_passes import sum_on_device

        totals = sum_on_device(dataset, _sum_kernel, fit.build_hold_out_kernel(), floats_per_row=fit.floats_per_row)
        if all(np.isfinite(total).all() for total in totals):
            return totals
    return sum_batches_by_group(
        dataset, lambda blocks: list(map(_sum_block, blocks, fit.hold_out(blocks))), fit.floats_per_row
    )


def _sum_kernel(block: Block, kernel: HoldOutKernel) -> Sums:
    return _sum_block(block, kernel.function(kernel.operands, block))


def _sum_block(block: Block, held_out: HeldOutLosses) -> Sums:
    """Return the sums of s loss, s^2 D and s^2 D^2, each (L,), of s^2, and of the gradients' outer products."""
    shares, losses = block.shares, held_out.losses
    gradients = np.zeros((1, len(shares))) if held_out.gradients is None else held_out.gradients
    if block.clusters:  # a cluster acts as one row, with its total share and its mean loss
        gradients, losses, shares = map(block.clusters.sum, (gradients, shares * losses, shares))
        losses = divide_no_nan(losses, shares)
    risks = losses @ shares
    squared_shares = shares**2
    differences = losses  # NumPy updates this buffer in place, and JAX rebinds the name
    differences -= losses[-1].copy()
    difference_sums = differences @ squared_shares
    differences **= 2
    square_sums = differences @ squared_shares
    return risks, difference_sums, square_sums, squared_shares.sum(), gradients @ gradients.T


def _require_two_rows(dataset: Dataset) -> None:
    if dataset.sizes.min() < 2:
        group_count = len(dataset.groups)
        hint = f" There are {group_count:,} groups: bin a continuous group column first."
        raise InputError(
            f"Group {dataset.groups[np.argmin(dataset.sizes)]!r} has 1 row, and leave-one-out needs 2.",
            hint if group_count > MANY_GROUPS else "",
            remedies=[("drop the group",), SKIP_HOLD_OUT],
        )
