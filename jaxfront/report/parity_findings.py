"""A repair, its strata, and drift as sections of text and tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.parity.blind.result import PROXY_NOTICE
from jaxfront.report.tables import Section, build_table, format_cell, format_percentages, join_items
from jaxfront.report.wording import Wording

if TYPE_CHECKING:
    from jaxfront.parity.conditional import ConditionalRepair
    from jaxfront.parity.drift import Drift
    from jaxfront.parity.evaluation import Effect, Evaluation


def describe_repair(repair: Any, evaluation: "Evaluation", wording: Wording) -> dict[str, Section]:
    """Return the sections on the saved `repair` of any kind, by name and in order."""
    before, after = evaluation.saved.before, evaluation.saved.after
    is_blind = hasattr(repair, "is_applied")
    if is_blind and not repair.is_applied:
        paragraphs = ["Leave the scores as they are: the group-blind repair does not apply.", repair.reason]
    else:
        paragraphs = [
            f"At strength {repair.strength:.0%}, the repair takes the gap between the groups from {before.ks:.3f} to "
            f"{after.ks:.3f} on these rows.",
            _describe_costs(repair, wording),
            f"With each row held out of the fit, the gap is {evaluation.held_out.after.ks:.3f}."
            + ("" if is_blind else f" On many new rows, expect about {repair.expected_ks:.3f}."),
            *_describe_partial_repairs(repair, wording),
        ]
    paragraphs.append(
        "The gap is the KS distance: the largest difference, over all thresholds, in the shares of two groups that "
        "score below the threshold. "
        + (PROXY_NOTICE if is_blind else "The repair needs each row's group whenever it scores.")
    )
    columns = {
        "mean score before": before.means,
        "mean score after": after.means,
        **tabulate_costs(repair, repair.price),
    }
    sections = {"finding": Section("Finding", paragraphs, wording.build_table(repair.groups, columns))}
    if hasattr(repair, "by_stratum"):
        sections["strata"] = _describe_strata(repair, evaluation.saved)
    return sections | {"details": Section("Technical details", [repair.reason])}


def tabulate_costs(repair: Any, price: Floats) -> dict[str, Any]:
    """Return the columns that state the increases `price` (K,) in mean squared error, in the score's units."""
    if repair.risks is None:
        return {"typical change of a score": np.sqrt(np.maximum(price, 0))}
    before, after = np.sqrt(repair.risks), np.sqrt(np.maximum(repair.risks + price, 0))
    changes = format_percentages(divide_no_nan(after - before, before))
    return {"typical error before": before, "typical error after": after, "change": changes}


def _describe_costs(repair: Any, wording: Wording) -> str:
    """Return the groups that pay, ranked by the figure that is quoted."""
    if repair.risks is None:
        sizes = np.sqrt(np.maximum(repair.price, 0))
        figures = list(map(format_cell, sizes))
        opening, closing = "It typically moves the scores of", " Pass --target to measure what that costs in accuracy."
    else:
        sizes = wording.compute_changes(repair.risks + repair.price, repair.risks)
        figures = [f"{abs(size):,.1%}" for size in sizes]
        opening, closing = "It raises the typical error, the root mean squared error, for", ""
    raised, lowered = (
        join_items(
            [
                f"{wording.name_group(repair.groups[index])} by {figures[index]}"
                for index in np.argsort(-sign * sizes)
                if sign * sizes[index] > 0
            ]
        )
        for sign in (1, -1)
    )
    return f"{opening} {raised or 'no group'}.{closing}" + (f" It lowers it for {lowered}." if lowered else "")


def _describe_partial_repairs(repair: Any, wording: Wording) -> list[str]:
    support = getattr(repair, "support", np.ones(1))
    items = [
        f"{wording.name_group(repair.groups[index])} gets {support[index]:.0%}"
        for index in np.argsort(support)
        if support[index] < 0.995
    ]
    return [f"Some groups have too few rows to justify the whole repair: {join_items(items)}."] if items else []


def _describe_strata(repair: "ConditionalRepair", effect: "Effect") -> Section:
    """Return a section with each stratum's KS distance before and after `repair`."""
    columns: dict[str, Any] = {"rows": [round(part.sizes.sum()) for part in repair.by_stratum.values()]}
    for heading, result in (("KS before", effect.before), ("KS after", effect.after)):
        distances = {label: part.ks for label, part in (result.by_stratum or {}).items()}
        columns[heading] = [distances.get(label, "one group") for label in repair.by_stratum]
    paragraph = (
        "Each stratum has its own repair, so differences between the strata remain. The KS distances above are the "
        "largest in any stratum. These are each stratum's."
    )
    return Section("Within each stratum", [paragraph], build_table(list(repair.by_stratum), columns, "stratum"))


def describe_drift(drift: "Drift", notes: Sequence[str]) -> Section:
    """Return a section with the verdict of `drift`, the `notes` on its input, and each group's figures."""
    verdict = (
        "The scores have drifted from the calibration scores (p = {:.2g}), so the repair may no longer give parity. "
        "Refit it."
        if drift.has_drifted
        else "No drift from the calibration scores is detected (p = {:.2g})."
    )
    paragraphs = [
        verdict.format(drift.p_value),
        f"The mean score has moved by {format_cell(drift.score_shift)}, and {drift.out_of_range_share:.1%} of rows "
        "are outside their group's calibration range.",
    ]
    if drift.unrepaired_share:
        paragraphs.append(f"{drift.unrepaired_share:.1%} of rows have an unknown label, and are left out.")
    columns = {
        "rows": drift.sizes.round().astype(int),
        "p-value": drift.group_p_values,
        "KS": drift.group_ks,
        "shift": drift.group_score_shift,
        "out of range": drift.group_out_of_range_share,
    }
    return Section("Drift", [*paragraphs, *notes], build_table(drift.groups, columns))
