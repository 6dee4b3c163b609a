"""The data behind a report's slider, which moves a group's weight or a repair's strength."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.parity.tradeoff import interpolate_price
from jaxfront.report.frontier_findings import Baseline
from jaxfront.report.parity_findings import tabulate_costs
from jaxfront.report.tables import build_table, format_percentages
from jaxfront.report.wording import Wording

if TYPE_CHECKING:
    from jaxfront.frontier.analysis import WeightPaths
    from jaxfront.parity.evaluation import Evaluation

MAX_BAR_CHANGE = 0.5
"""Bars end at this relative change, since a group without weight can have an extreme error."""


class Track(NamedTuple):
    """One range of the slider.

    Attributes:
        name: What the slider moves.
        steps: Each position's index among the explorer's steps.
        values: Each position's description.
        initial: The position of the model that is saved, or the nearest.
    """

    name: str
    steps: list[int]
    values: list[str]
    initial: int


class Explorer(NamedTuple):
    """S models, and the tracks through them.

    Attributes:
        tracks: The ranges that a reader can choose among.
        tables: For each table, its S versions, each with a heading row.
        bars: (S, K) from -1 to 1, drawn beside the rows of the first table.
        bar_heading: What the bars show.
        positions: (S, 2) each model's coordinates in the report's first plot, or None.
    """

    tracks: list[Track]
    tables: list[list[list[list[str]]]]
    bars: Floats
    bar_heading: str
    positions: Floats | None


def build_weight_explorer(
    paths: "WeightPaths", feature_names: Sequence[str], baseline: Baseline, wording: Wording
) -> Explorer:
    """Return tracks that each raise one group's weight, with every group's change against `baseline`."""
    changes = wording.compute_changes(paths.risks, baseline.risks)
    group_tables = [
        wording.build_table(
            paths.groups,
            {
                "weight": [f"{weight:.1%}" for weight in weights],
                wording.error_name: wording.convert_risks(risks),
                "change": format_percentages(step_changes),
                "mean residual": wording.format_differences(residuals, risks),
            },
        )
        for weights, risks, step_changes, residuals in zip(
            paths.group_weights, paths.risks, changes, paths.mean_residuals, strict=True
        )
    ]
    coefficient_tables = [
        build_table(["(intercept)", *feature_names], {"coefficient": row}, "feature") for row in paths.coef
    ]
    tracks = [
        Track(
            f"Weight of {wording.name_group(paths.groups[group])}",
            steps,
            [f"{weight:.1%}" for weight in paths.group_weights[steps, group]],
            steps.index(paths.start),
        )
        for group, steps in paths.steps.items()
    ]
    bars = np.clip(divide_no_nan(changes, np.minimum(np.nanmax(np.abs(changes)), MAX_BAR_CHANGE)), -1, 1)
    positions = paths.risks if len(paths.groups) == 2 else None
    return Explorer(tracks, [group_tables, coefficient_tables], bars, f"error against {baseline.name}", positions)


def build_strength_explorer(repair: Any, evaluation: "Evaluation", wording: Wording) -> Explorer:
    """Return a track over the strengths. A mean score is linear in the strength, and the price quadratic."""
    tradeoff = repair.tradeoff
    strengths = np.unique(np.append(tradeoff.strengths, repair.strength).round(12))
    initial = int(np.argmin(np.abs(strengths - repair.strength)))
    distances = np.interp(strengths, tradeoff.strengths, tradeoff.ks)
    distances[initial] = repair.expected_ks
    initial_means = evaluation.saved.before.means
    means = initial_means + np.outer(strengths, evaluation.full_means - initial_means)
    prices = np.array([interpolate_price(tradeoff, strength) for strength in strengths])
    tables = [
        wording.build_table(repair.groups, {"mean score": step_means, **tabulate_costs(repair, price)})
        for step_means, price in zip(means, prices, strict=True)
    ]
    values = [
        f"{strength:.0%}, for a gap of about {distance:.3f}"
        for strength, distance in zip(strengths, distances, strict=True)
    ]
    deviations = means - (means @ tradeoff.shares)[:, None]
    return Explorer(
        [Track("Strength", list(range(len(strengths))), values, initial)],
        [tables],
        divide_no_nan(deviations, np.abs(deviations).max()),
        "mean score against all rows",
        np.column_stack([distances, prices @ tradeoff.shares]),
    )
