"""An `Audit` as sections of text and tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxfront.data.labels import format_label
from jaxfront.report.tables import Section, build_table, format_cell
from jaxfront.report.wording import Wording

if TYPE_CHECKING:
    from jaxfront.audit.results import Audit, GroupMetric


def describe_audit(audit: "Audit", wording: Wording) -> dict[str, Section]:
    """Return the sections of the text output and of the report, by name and in order."""
    metrics = audit.metrics
    level = f"Intervals are at {100 * audit.level:g}%, and hold only if the model was not trained on these rows."
    positive_label = (
        [] if audit.pos_label is None else [f"Scores are taken to predict {format_label(audit.pos_label)}."]
    )
    calibration = (
        "A positive mean residual is under-prediction. The slope of the target on the score is 1 for a calibrated "
        "model, and less if the scores are too spread out."
    )
    risk = metrics["risk"]
    errors = list(map(_format_estimate, *map(wording.convert_risks, (risk.estimate, risk.lower, risk.upper))))
    sections = {
        "finding": Section(
            "Finding",
            [
                _describe_errors(audit, wording),
                " ".join([wording.error_definition, *positive_label, level]),
                *audit.notes,
            ],
            wording.build_table(
                audit.groups, {wording.error_name: errors, "mean residual": _format_metric(metrics["mean_residual"])}
            ),
        ),
        "calibration": Section(
            "Calibration", [calibration], _tabulate(audit, wording, ["mean_residual", "calibration_slope"])
        ),
    }
    if audit.threshold is not None:
        rule = f"A row is selected if its score is at least {audit.threshold:g}."
        sections["selection"] = Section("Selection", [rule], _tabulate(audit, wording, ["selection_rate", "precision"]))
    if "error_rate" in metrics:
        table = _tabulate(audit, wording, ["error_rate", "false_positive_rate", "false_negative_rate"])
        sections["errors"] = Section("Errors at the threshold", [], table)
    sections["gaps"] = _describe_gaps(list(metrics.values()))
    return sections


def _describe_errors(audit: "Audit", wording: Wording) -> str:
    errors = wording.convert_risks(audit.risks)
    largest, smallest = (
        f"{wording.name_group(audit.groups[index])} ({format_cell(errors[index])})"
        for index in (errors.argmax(), errors.argmin())
    )
    is_significant = audit.metrics["risk"].difference_interval[0] > 0
    certainty = "The difference is unlikely to be chance" if is_significant else "The difference may be chance"
    return (
        f"The {wording.error_name} is largest for {largest}, and smallest for {smallest}. {certainty}. A larger error "
        "may only mean that a group's values are more spread out."
    )


def _describe_gaps(metrics: Sequence["GroupMetric"]) -> Section:
    columns = {
        "highest - lowest": [_format_estimate(metric.difference, *metric.difference_interval) for metric in metrics],
        "lowest / highest": [_format_estimate(metric.ratio, *metric.ratio_interval) for metric in metrics],
    }
    paragraph = "Where the interval of a difference starts at 0, the gap between the groups may be chance."
    return Section("Between groups", [paragraph], build_table([metric.label for metric in metrics], columns, "metric"))


def _tabulate(audit: "Audit", wording: Wording, names: Sequence[str]) -> list[list[str]]:
    """Return the table of those metrics among `names` that `audit` has."""
    metrics = (audit.metrics[name] for name in names if name in audit.metrics)
    return wording.build_table(audit.groups, {metric.label: _format_metric(metric) for metric in metrics})


def _format_metric(metric: "GroupMetric") -> list[str]:
    return list(map(_format_estimate, metric.estimate, metric.lower, metric.upper))


def _format_estimate(estimate: float, lower: float, upper: float) -> str:
    if np.isnan(estimate):
        return "-"
    limits = ("no bound" if np.isinf(limit) else format_cell(limit) for limit in (lower, upper))
    return f"{format_cell(estimate)} ({' to '.join(limits)})"
