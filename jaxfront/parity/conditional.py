"""A repair to parity within each stratum of the control features."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.grouped import split_rows_by_code
from jaxfront.data.labels import Labels, format_label, index_labels
from jaxfront.data.results import Result, format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.scalars import validate_number
from jaxfront.parity.drift import Drift, measure_drift
from jaxfront.parity.result import Repair
from jaxfront.parity.row_ids import draw_tie_breakers
from jaxfront.parity.row_labels import RowLabels, fill_unrepaired_rows
from jaxfront.parity.strata import concatenate_strata
from jaxfront.parity.tradeoff import Tradeoff

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ConditionalRepair(Result):
    """One repair for each stratum, such as a region or a grade. Differences between the strata remain.

    Attributes:
        groups: The K labels, sorted.
        by_stratum: Each of the S strata's `Repair`, which has the groups that occur in it.
        control_columns: The names of the columns behind intersecting strata. A dataframe is matched to them by name.
        shares: (S, K) each stratum and group's share of the calibration rows.
        strength: From 0, no repair, to 1, parity.
        expected_ks: The largest `expected_ks` of any stratum.
        price: (K,) the increase in each group's mean squared error, over all strata.
        risks: (K,) each group's mean squared error before the repair, or None if the fit had no y.
        tradeoff: `expected_ks` and `price` at every strength.
        reason: The method of the stratum with the largest `expected_ks`. Each `Repair` has its own.
        splits_ties: Whether some stratum splits ties, so that `transform` needs `row_ids`.
        seed: The seed for splitting ties.
        handle_missing: As in `Repair`, for a missing group or stratum.
        handle_unknown: As in `Repair`, for a pair of stratum and group that the fit lacked.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> groups, regions = np.tile(["a", "b"], 200), np.repeat(["north", "south"], 200)
        >>> scores = np.tile(np.linspace(10, 20, 200), 2) + 4 * (groups == "b") + 100 * (regions == "south")
        >>> transformer = jf.ParityTransformer("quantile")
        >>> repair = transformer.fit(scores, sensitive_features=groups, control_features=regions).repair_
        >>> repair.transform([15, 119], sensitive_features=["a", "b"], control_features=["north", "south"]).round()
        array([ 17., 117.])
    """

    groups: tuple[Any, ...]
    by_stratum: dict[Any, Repair]
    control_columns: tuple[Any, ...] | None
    shares: Floats
    seed: int
    handle_missing: str
    handle_unknown: str

    @functools.cached_property
    def _repairs(self) -> list[Repair]:
        return list(self.by_stratum.values())

    @functools.cached_property
    def _cells(self) -> list[tuple[Repair, int]]:
        """The repair and the group index in it of each (stratum, group) pair."""
        return [(repair, index) for repair in self._repairs for index in range(len(repair.groups))]

    @functools.cached_property
    def _cell_indices(self) -> dict[Any, int]:
        return index_labels([(label, group) for label, repair in self.by_stratum.items() for group in repair.groups])

    @property
    def group_columns(self) -> tuple[Any, ...] | None:
        """The names of the columns behind intersecting groups."""
        return self._repairs[0].group_columns

    @property
    def strength(self) -> float:
        """The strength of every stratum's repair."""
        return self._repairs[0].strength

    @functools.cached_property
    def splits_ties(self) -> bool:
        """Whether some stratum's maps are randomized."""
        return any(repair.splits_ties for repair in self._repairs)

    @property
    def expected_ks(self) -> float:
        """The largest of the strata's expected KS distances."""
        return max(repair.expected_ks for repair in self._repairs)

    @property
    def price(self) -> Floats:
        """(K,) the increase in each group's mean squared error."""
        return self._average_over_strata([repair.price for repair in self._repairs])

    @property
    def risks(self) -> Floats | None:
        """(K,) each group's mean squared error before the repair, or None."""
        risks = [repair.risks for repair in self._repairs if repair.risks is not None]
        return self._average_over_strata(risks) if risks else None

    @property
    def reason(self) -> str:
        """The method of the stratum with the largest expected KS distance."""
        label, repair = max(self.by_stratum.items(), key=lambda item: item[1].expected_ks)
        return f"One repair for each stratum. The largest expected KS is in {format_label(label)}: {repair.reason}"

    @property
    def tradeoff(self) -> Tradeoff:
        """The largest KS distance in any stratum, and the price over all strata, at every strength."""
        tradeoffs = [repair.tradeoff for repair in self._repairs]
        return Tradeoff(
            groups=self.groups,
            strengths=tradeoffs[0].strengths,
            ks=np.max([tradeoff.ks for tradeoff in tradeoffs], axis=0),
            wasserstein=np.sqrt(self.shares.sum(axis=1) @ [tradeoff.wasserstein**2 for tradeoff in tradeoffs]),
            price=self._average_over_strata([tradeoff.price for tradeoff in tradeoffs]),
            shares=self.shares.sum(axis=0),
        )

    def _average_over_strata(self, values: list[Floats]) -> Floats:
        """Return each group's mean (..., K) of `values`, whose last axes hold only their stratum's groups."""
        group_indices = index_labels(self.groups)
        totals = np.zeros((*values[0].shape[:-1], len(self.groups)))
        for repair, shares, stratum_values in zip(self._repairs, self.shares, values, strict=True):
            indices = [group_indices[group] for group in repair.groups]
            totals[..., indices] += shares[indices] * stratum_values
        return totals / self.shares.sum(axis=0)

    def with_strength(self, strength: float) -> Self:
        """Change the strength without a refit.

        Args:
            strength: From 0, no repair, to 1, parity.

        Returns:
            A repair with the same maps.

        Raises:
            ValueError: If `strength` is outside [0, 1].
        """
        by_stratum = {label: repair.with_strength(strength) for label, repair in self.by_stratum.items()}
        return dataclasses.replace(self, by_stratum=by_stratum)

    def transform(
        self,
        scores: Any,
        *,
        sensitive_features: Any,
        control_features: Any = None,
        row_ids: Any = None,
        strength: Any = None,
    ) -> Floats:
        """Repair scores. A row's output never depends on the other rows.

        Args:
            scores: One number per row.
            sensitive_features: Each row's group.
            control_features: Each row's stratum. It is required.
            row_ids: A stable id for each row. It is required if `splits_ties` is true.
            strength: From 0 to 1. By default the fitted `strength`.

        Returns:
            (n,) the repaired scores.

        Raises:
            ValueError: As in `Repair.transform`.
        """
        validator = RowValidator()
        values = validator.validate_vector(scores, "scores")
        cells = self._validate_cells(validator, sensitive_features, control_features)
        draws = draw_tie_breakers(validator, row_ids, self.seed, self.splits_ties)
        strength = self.strength if strength is None else validate_number(strength, "strength", 0, 1)

        def repair_cell(code: int, rows: Any) -> Floats:
            repair, group = self._cells[code]
            cell_draws = draws[rows] if draws is not None and repair.splits_ties else None
            return repair.repair_group(group, values[rows], cell_draws, strength)

        if (only_code := self._cell_indices.get(cells.get_only_label())) is not None:  # the fast path for one row
            return repair_cell(only_code, slice(None))
        codes = self._encode_cells(cells)
        repaired = fill_unrepaired_rows(codes, values)
        for code, rows in split_rows_by_code(codes):
            repaired[rows] = repair_cell(code, rows)
        return repaired

    def check_drift(
        self,
        scores: Any,
        *,
        sensitive_features: Any,
        control_features: Any = None,
        sample_weight: Any = None,
        level: float = 0.95,
    ) -> Drift:
        """Test whether each group's new scores in each stratum are distributed like its calibration scores.

        Args:
            scores: As in `Repair.check_drift`.
            sensitive_features: Each row's group.
            control_features: Each row's stratum. It is required.
            sample_weight: Non-negative sampling weights.
            level: As in `Repair.check_drift`.

        Returns:
            A `Drift`, whose groups are (stratum, group) pairs.

        Raises:
            ValueError: As in `Repair.check_drift`.
        """
        validator = RowValidator()
        values = validator.validate_vector(scores, "scores")
        codes = self._encode_cells(self._validate_cells(validator, sensitive_features, control_features))
        references = {
            (label, group): reference
            for label, repair in self.by_stratum.items()
            for group, reference in repair._build_references().items()
        }
        return measure_drift(references, values, codes, validator.validate_sample_weight(sample_weight), level)

    def _validate_cells(self, validator: RowValidator, sensitive_features: Any, control_features: Any) -> RowLabels:
        """Return each row's (stratum, group) pair."""
        policy = self.handle_missing
        groups = RowLabels.validate(validator, sensitive_features, "sensitive_features", policy, self.group_columns)
        strata = RowLabels.validate(validator, control_features, "control_features", policy, self.control_columns)
        group_labels = groups.labels.values
        stratum_labels = strata.labels.values
        if len(group_labels) == len(stratum_labels) == 1:
            pairs: Any = [0]
            codes = groups.labels.codes
        else:
            pair_codes = strata.labels.codes.astype(np.intp) * len(group_labels) + groups.labels.codes
            pairs, codes = np.unique(pair_codes, return_inverse=True)
        values = [(stratum_labels[pair // len(group_labels)], group_labels[pair % len(group_labels)]) for pair in pairs]
        masks = [mask for mask in (groups.is_missing, strata.is_missing) if mask is not None]
        is_missing = np.logical_or.reduce(masks) if masks else None
        return RowLabels("(control_features, sensitive_features)", Labels(values, codes), is_missing)

    def _encode_cells(self, cells: RowLabels) -> Integers:
        return cells.encode(self._cell_indices, self.handle_missing, self.handle_unknown)

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per stratum and group: its size, weight, strength, risk and price."""
        frames = {
            label: repair.to_frame().assign(expected_ks=repair.expected_ks) for label, repair in self.by_stratum.items()
        }
        return concatenate_strata(frames)

    def __repr__(self) -> str:
        return (
            f"ConditionalRepair(groups {format_values(self.groups)} within {format_values(self.by_stratum)}: largest "
            f"KS from {self.tradeoff.ks[0]:.3f} to about {self.expected_ks:.3f} on new rows, price "
            f"{format_values(self.price)})\n{self.reason}"
        )
