"""A fitted repair."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError
from jaxfront.data.grouped import split_rows_by_code
from jaxfront.data.labels import index_labels
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.scalars import validate_number
from jaxfront.formulas.maps import Map, blend_within_range
from jaxfront.parity.drift import Drift, Reference, measure_drift
from jaxfront.parity.forecast import Forecast
from jaxfront.parity.plug_in import GroupMaps, Splitter
from jaxfront.parity.row_ids import draw_tie_breakers
from jaxfront.parity.row_labels import RowLabels, fill_unrepaired_rows
from jaxfront.parity.ties import Ties
from jaxfront.parity.tradeoff import Tradeoff, interpolate_price
from jaxfront.runtime.parallel import ROWS_PER_TASK, map_on_threads

if TYPE_CHECKING:
    import pandas as pd

MIN_SORTED_ROWS = 256
"""Below this many scores, the fixed cost of sorting outweighs the faster interpolation. Chosen empirically."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Repair(Result):
    """The maps from each group's scores to fair scores, and what to expect of them.

    Attributes:
        groups: The K labels, sorted.
        group_columns: The names of the columns behind intersections. A dataframe is matched to them by name.
        sizes: (K,) each group's effective number of calibration rows.
        group_weights: (K,) the barycenter's weights.
        method: "sieve" or "quantile".
        level: The sieve's wavelet level, or None.
        reason: Why that method and level were used, and any limit on the repair.
        splits_ties: Whether equal scores can get unequal outputs, so that `transform` needs `row_ids`.
        strength: From 0, no repair, to 1, parity.
        support: (K,) the fraction of that strength that each group's rows justify.
        expected_ks: The largest KS distance between two groups to expect on many new rows.
        price: (K,) the increase in each group's mean squared error. See `Tradeoff`.
        risks: (K,) each group's mean squared error before the repair, or None if the fit had no y.
        tradeoff: `expected_ks` and `price` at every strength.
        bins: (B + 1,) the edges of the histograms.
        histograms: (2, K, B) each group's share of calibration rows in each bin, before and after.
        maps: Each group's map from a score to its full repair.
        seed: The seed for splitting ties.
        handle_missing: Whether a missing group is an "error", gives "nan", or with "passthrough" keeps its score.
        handle_unknown: The same for a group not seen at fit.
        row_counts: (K,) each group's actual number of calibration rows.
        ties: The scores that many calibration rows share. A new score within rounding of one is treated as it.
        quantiles: (K, R) each group's calibration scores at fixed ranks, from which `with_strength` forecasts.
        reaches_parity: False if kept ties or a fixed level can leave more disparity than sampling noise.
        drift_sizes: (K,) the sizes that `check_drift` assumes: `sizes`, discounted after cross-fitting. None for a
            file of format version 1.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> scores = np.r_[np.linspace(10, 20, 200), np.linspace(20, 30, 200)]
        >>> groups = np.repeat(["a", "b"], 200)
        >>> repair = jf.ParityTransformer("quantile").fit(scores, sensitive_features=groups).repair_
        >>> repair.transform([15, 25], sensitive_features=["a", "b"]).round(1).tolist()
        [20.0, 20.0]
        >>> repair.with_strength(0.5).transform([15, 25], sensitive_features=["a", "b"]).round(1).tolist()
        [17.5, 22.5]
    """

    groups: tuple[Any, ...]
    group_columns: tuple[Any, ...] | None
    sizes: Floats
    group_weights: Floats
    method: str
    level: int | None
    reason: str
    strength: float
    support: Floats
    expected_ks: float
    price: Floats
    risks: Floats | None
    tradeoff: Tradeoff
    bins: Floats
    histograms: Floats
    maps: GroupMaps
    seed: int
    handle_missing: str
    handle_unknown: str
    row_counts: Integers
    ties: Ties
    quantiles: Floats
    reaches_parity: bool
    drift_sizes: Floats | None

    @property
    def splits_ties(self) -> bool:
        """Whether the maps are randomized."""
        return isinstance(self.maps[0], Splitter)

    @functools.cached_property
    def _group_indices(self) -> dict[Any, int]:
        return index_labels(self.groups)

    def with_strength(self, strength: float) -> Self:
        """Change the strength without a refit.

        Args:
            strength: From 0, no repair, to 1, parity.

        Returns:
            A repair with the same maps, and the `expected_ks`, `price` and `histograms` of that strength.

        Raises:
            ValueError: If `strength` is outside [0, 1].
        """
        strength = validate_number(strength, "strength", 0, 1)
        tradeoff = self.tradeoff
        if strength == self.strength:
            return self
        forecast = Forecast.from_maps(self.quantiles, self.maps, self.sizes, self.level, self.reaches_parity)
        ks = tradeoff.ks[np.abs(tradeoff.strengths - strength) < 1e-12]
        if not len(ks):
            ks = forecast.predict_unfairness(np.array([strength]), self.support, self.group_weights)[0]
        return dataclasses.replace(
            self,
            strength=strength,
            expected_ks=float(ks[0]),
            price=interpolate_price(tradeoff, strength),
            histograms=forecast.compute_histograms(self.bins, strength * self.support),
        )

    def transform(self, scores: Any, *, sensitive_features: Any, row_ids: Any = None, strength: Any = None) -> Floats:
        """Repair scores. A row's output never depends on the other rows.

        Args:
            scores: One number per row.
            sensitive_features: Each row's group.
            row_ids: A stable id for each row. It is required if `splits_ties` is true.
            strength: From 0 to 1. By default the fitted `strength`.

        Returns:
            (n,) the repaired scores.

        Raises:
            ValueError: If an argument is invalid, if required `row_ids` are missing, or if a group is missing
                or was not seen at fit and its policy is "error".
        """
        validator = RowValidator()
        values = validator.validate_vector(scores, "scores")
        groups = self._validate_groups(validator, sensitive_features)
        draws = draw_tie_breakers(validator, row_ids, self.seed, self.splits_ties)
        strength = self.strength if strength is None else validate_number(strength, "strength", 0, 1)
        if (group := self._group_indices.get(groups.get_only_label())) is not None:  # the fast path for one row
            return self.repair_group(group, values, draws, strength)
        return self.repair_rows(self._encode_groups(groups), values, draws, strength)

    def check_drift(
        self, scores: Any, *, sensitive_features: Any, sample_weight: Any = None, level: float = 0.95
    ) -> Drift:
        """Test whether each group's new scores are distributed like its calibration scores. It needs no targets.

        The test allows for the sampling noise of both. If it rejects, the repair may no longer give parity.

        Args:
            scores: A window of the model's recent scores, before the repair, from independent rows.
            sensitive_features: Each row's group. The window need not hold every group.
            sample_weight: Non-negative sampling weights.
            level: Without drift, `has_drifted` is true in at most a share 1 - `level` of windows.

        Returns:
            A `Drift`.

        Raises:
            ValueError: If an argument is invalid, if a group is missing or was not seen at fit and its policy is
                "error", or if the repair comes from a file of format version 1.
        """
        validator = RowValidator()
        values = validator.validate_vector(scores, "scores")
        codes = self._encode_groups(self._validate_groups(validator, sensitive_features))
        sample_weight = validator.validate_sample_weight(sample_weight)
        return measure_drift(self._build_references(), values, codes, sample_weight, level)

    def _validate_groups(self, validator: RowValidator, values: Any) -> RowLabels:
        return RowLabels.validate(validator, values, "sensitive_features", self.handle_missing, self.group_columns)

    def _encode_groups(self, groups: RowLabels) -> Integers:
        return groups.encode(self._group_indices, self.handle_missing, self.handle_unknown)

    def _build_references(self) -> dict[Any, Reference]:
        if self.drift_sizes is None:
            raise InputError(
                "check_drift requires the calibration quantiles, which a file of format version 1 lacks. Refit."
            )
        return {
            group: Reference(quantiles, size, self.ties)
            for group, quantiles, size in zip(self.groups, self.quantiles, self.drift_sizes, strict=True)
        }

    def repair_group(self, group: int, scores: Floats, draws: Floats | None, strength: float) -> Floats:
        """Repair the scores of one group, without validating them.

        Args:
            group: An index in `groups`.
            scores: (n,) finite float64 values.
            draws: (n,) uniform draws if `splits_ties` is true, and otherwise None.
            strength: From 0 to 1. It is multiplied by the group's `support`.

        Returns:
            (n,) the repaired scores.
        """
        score_map: Any = self.maps[group]
        snapped = self.ties.snap_values(scores)
        repaired = _apply_map(score_map, snapped) if draws is None else score_map(snapped, draws)
        return blend_within_range(scores, repaired, strength * self.support[group])

    def repair_rows(self, codes: Integers, scores: Floats, draws: Floats | None, strength: float) -> Floats:
        """Repair the scores of any groups, without validating them.

        Args:
            codes: (n,) each row's index in `groups`, or negative: -1 for NaN, and -2 for the score itself.
            scores: As in `repair_group`.
            draws: As in `repair_group`.
            strength: As in `repair_group`.

        Returns:
            (n,) the repaired scores.
        """
        repaired = fill_unrepaired_rows(codes, scores) if codes.min(initial=0) < 0 else np.empty(len(scores))
        block_size = ROWS_PER_TASK * max(2, len(self.groups) // 4)

        def repair_block(start: int) -> None:
            for group, block_rows in split_rows_by_code(codes[start : start + block_size]):
                rows = start + block_rows
                group_draws = None if draws is None else draws[rows]
                repaired[rows] = self.repair_group(group, scores[rows], group_draws, strength)

        list(map_on_threads(repair_block, range(0, len(scores), block_size)))
        return repaired

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group: its size, weight, strength, risk and price."""
        columns = {"size": self.sizes, "weight": self.group_weights, "strength": self.strength * self.support}
        return build_long_frame(self.groups, **columns, risk=self.risks, price=self.price)

    def __repr__(self) -> str:
        return (
            f"Repair(groups {format_values(self.groups)}: KS from {self.tradeoff.ks[0]:.3f} to about "
            f"{self.expected_ks:.3f} on new rows, price {format_values(self.price)})\n{self.reason}"
        )


def _apply_map(score_map: Map, scores: Floats) -> Floats:
    """Return `score_map(scores)`, evaluated in approximately sorted order.

    `np.interp` starts each search where the last one ended, which saves more than a 16-bit radix sort costs.
    """
    if len(scores) < MIN_SORTED_ROWS:
        return score_map(scores)
    # The key is the low 8 bits of the exponent and the high 8 bits of the mantissa.
    sort_keys = ((scores - score_map.inputs[0]).view(np.int64) >> 44).astype(np.uint16)
    order = np.argsort(sort_keys, kind="stable")
    repaired = np.empty(len(scores))
    repaired[order] = score_map(scores[order])
    return repaired
