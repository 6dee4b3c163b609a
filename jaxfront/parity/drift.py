"""Testing whether new scores still have the distribution that a repair was fitted to."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import get_row_mask, raise_no_rows, split_rows_by_code
from jaxfront.data.precision import FLOAT32_PRECISION, FLOAT64_PRECISION
from jaxfront.data.results import Result, build_long_frame
from jaxfront.data.scalars import validate_level
from jaxfront.formulas.sketch import get_cells
from jaxfront.parity.samples import GroupScores, Scores
from jaxfront.parity.ties import Ties

if TYPE_CHECKING:
    import pandas as pd

MEAN_KUIPER_STATISTIC = (np.pi / 2) ** 0.5
"""The mean range of a Brownian bridge: sqrt(n) times the Kuiper distance due to sampling alone."""
VARIANCE_MARGIN = 1.1
"""It inflates the null variance, so that an asymptotic p-value keeps false alarms clearly under the nominal rate."""
MIN_SIZE_DISCOUNT = 2.5
"""Cross-fitting divides a group's size by at least this, as a fully grown tree needs. Chosen empirically."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Drift(Result):
    """A comparison of a window of new scores with a repair's calibration scores, group by group.

    Attributes:
        groups: The K labels. With control features, they are (stratum, group) pairs.
        sizes: (K,) each group's effective number of rows in the window.
        p_value: The p-value of the hypothesis that no group's distribution has changed.
        level: The confidence level of `has_drifted`.
        has_drifted: Whether `p_value` is below 1 - `level`.
        score_shift: The mean of `group_score_shift` over the window's rows.
        out_of_range_share: The share of the window's rows outside their group's calibration range.
        unrepaired_share: The share of rows with a missing or unknown label. The other figures omit them.
        group_p_values: (K,) each group's p-value, without a correction for multiple tests. Like the following
            arrays, it is NaN for a group that the window lacks.
        group_ks: (K,) the KS distance between each group's window and calibration scores.
        group_score_shift: (K,) each group's mean score in the window minus that at calibration.
        group_out_of_range_share: (K,) `out_of_range_share` for each group.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> scores = np.r_[np.linspace(10, 20, 200), np.linspace(20, 30, 200)]
        >>> groups = np.repeat(["a", "b"], 200)
        >>> repair = jf.ParityTransformer("quantile").fit(scores, sensitive_features=groups).repair_
        >>> drift = repair.check_drift(scores + 3, sensitive_features=groups)
        >>> drift.has_drifted, round(drift.score_shift, 1), round(drift.out_of_range_share, 2)
        (True, 3.0, 0.3)
    """

    groups: tuple[Any, ...]
    sizes: Floats
    p_value: float
    level: float
    score_shift: float
    out_of_range_share: float
    unrepaired_share: float
    group_p_values: Floats
    group_ks: Floats
    group_score_shift: Floats
    group_out_of_range_share: Floats

    @property
    def has_drifted(self) -> bool:
        """Whether the test rejects at `level`."""
        return self.p_value < 1 - self.level

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group."""
        return build_long_frame(
            self.groups,
            size=self.sizes,
            p_value=self.group_p_values,
            ks=self.group_ks,
            score_shift=self.group_score_shift,
            out_of_range_share=self.group_out_of_range_share,
        )

    def __repr__(self) -> str:
        unrepaired = f", {self.unrepaired_share:.1%} unrepaired" if self.unrepaired_share else ""
        return (
            f"Drift({'detected' if self.has_drifted else 'not detected'}: p {self.p_value:.2g}, score shift "
            f"{self.score_shift:+.3g}, {self.out_of_range_share:.1%} of rows out of range{unrepaired})"
        )


class Reference(NamedTuple):
    """One group's calibration scores, as the drift test reads them.

    Attributes:
        quantiles: (R,) the scores at the ranks of `get_cells`.
        size: The number of independent rows that would determine the distribution equally well.
        ties: The scores to which a new score within rounding is moved.
    """

    quantiles: Floats
    size: float
    ties: Ties


class _GroupDrift(NamedTuple):
    """One group's entries of a `Drift`, and its total sample weight in the window."""

    size: float = 0.0
    total_weight: float = 0.0
    p_value: float = np.nan
    ks: float = np.nan
    score_shift: float = np.nan
    out_of_range_share: float = np.nan


def measure_drift(
    references: dict[Any, Reference], scores: Floats, codes: Integers, sample_weight: Floats | None, level: float
) -> Drift:
    """Compare `scores` (n,) with `references`, by label. `codes` are indices in them, or negative for no group."""
    level = validate_level(level)
    if not len(scores) or (sample_weight is not None and not sample_weight.any()):
        raise_no_rows("scores", len(scores))
    if sample_weight is not None:
        sample_weight = sample_weight / sample_weight.max()
    groups = [_GroupDrift()] * len(references)
    reference_list = list(references.values())
    for code, rows in split_rows_by_code(np.where(get_row_mask(sample_weight), codes, -1)):
        reference = reference_list[code]
        group_weight = None if sample_weight is None else sample_weight[rows]
        window = GroupScores.from_rows(reference.ties.snap_values(scores[rows]), group_weight)
        groups[code] = _compare_group(reference, window)
    columns = _GroupDrift(*np.array(groups).T)
    if not (present_count := np.count_nonzero(columns.size)):
        raise InputError(Parameter("sensitive_features"), " has no row of a group that was seen at fit.")
    shares = columns.total_weight / np.sum(columns.total_weight)
    return Drift(
        groups=tuple(references),
        sizes=np.asarray(columns.size),
        p_value=min(1.0, float(present_count * np.nanmin(columns.p_value))),  # Bonferroni's correction
        level=level,
        score_shift=float(np.nansum(shares * columns.score_shift)),
        out_of_range_share=float(np.nansum(shares * columns.out_of_range_share)),
        unrepaired_share=float(np.average(codes < 0, weights=sample_weight)),
        group_p_values=np.asarray(columns.p_value),
        group_ks=np.asarray(columns.ks),
        group_score_shift=np.asarray(columns.score_shift),
        group_out_of_range_share=np.asarray(columns.out_of_range_share),
    )


def discount_sizes(scores: Scores, refit_scores: Floats) -> Floats:
    """Return each group's size (K,) for the drift test, if `scores` are cross-fitted.

    The folds' models distribute scores a little differently from the final one, which counts as further sampling
    noise. It is measured between `refit_scores` (n, 2), the final model's and one fold's scores of rows that both
    were trained on, so that memorized targets cancel.
    """
    final_groups, fold_groups = (dataclasses.replace(scores, values=column).samples for column in refit_scores.T)
    distances = []
    for final, fold in zip(final_groups, fold_groups, strict=True):
        points = np.concatenate([final.sample.values, fold.sample.values])
        distances.append(np.ptp(final.sample.cdf(points) - fold.sample.cdf(points)))
    discounts = 1 + scores.sizes * (np.array(distances) / MEAN_KUIPER_STATISTIC) ** 2
    return scores.sizes / np.maximum(discounts, MIN_SIZE_DISCOUNT)


def _compare_group(reference: Reference, window: GroupScores) -> _GroupDrift:
    """Run Kuiper's two-sample test, max(G - F) + max(F - G). Unlike KS, it is as sensitive to scale as to location.

    The calibration distribution function F passes rank u at its quantile q(u). The window's, G, differs there by at
    least the distance from u to [G(q-), G(q)]. That lower bound keeps the test valid for ties and for any row count.
    """
    quantiles = reference.quantiles
    sample = window.sample
    cells = get_cells(quantiles)
    # A score may have passed through float32. The cap keeps the test's power for scores with a large offset.
    spread = np.ptp(np.interp([0.1, 0.9], cells.ranks, quantiles))
    magnitudes = np.abs(quantiles)
    tolerances = np.minimum(FLOAT32_PRECISION * magnitudes, 1e-3 * spread) + FLOAT64_PRECISION * magnitudes
    lower_ranks = sample.cdf(quantiles - tolerances, "left")
    upper_ranks = sample.cdf(quantiles + tolerances)
    differences = np.clip(cells.ranks, lower_ranks, upper_ranks) - cells.ranks
    statistic = max(differences.max(), 0) - min(differences.min(), 0)
    return _GroupDrift(
        size=window.size,
        total_weight=window.total_weight,
        p_value=_compute_kuiper_tail(statistic / np.sqrt(VARIANCE_MARGIN * (1 / reference.size + 1 / window.size))),
        ks=np.abs(differences).max(),
        score_shift=sample.probabilities @ sample.values - cells.probabilities @ quantiles,
        out_of_range_share=lower_ranks[0] + 1 - upper_ranks[-1],
    )


def _compute_kuiper_tail(statistic: float) -> float:
    """Return P(range of a Brownian bridge > x) = 2 sum_j (4 j^2 x^2 - 1) exp(-2 j^2 x^2), at x = `statistic`."""
    if statistic < 0.4:  # the probability is within 1e-10 of 1, and the series converges slowly
        return 1.0
    squares = (np.arange(1, 16) * statistic) ** 2
    return min(1.0, float(2 * (4 * squares - 1) @ np.exp(-2 * squares)))
