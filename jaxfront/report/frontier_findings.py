"""A frontier as sections of text and tables. The first describes the model that is saved."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.grid import find_central_point
from jaxfront.data.labels import format_label, quote_label
from jaxfront.data.results import format_values
from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.report.tables import Section, build_table, format_cell, format_percentages, join_items
from jaxfront.report.wording import Wording

if TYPE_CHECKING:
    from jaxfront.frontier.analysis import FrontierAnalysis
    from jaxfront.frontier.band import Band
    from jaxfront.frontier.point import Point
    from jaxfront.frontier.result import Frontier

BALANCE_SENTENCES = {
    "balanced": "The data is balanced: some weighting gives both groups the same error.",
    "skewed": "The data is skewed: one group has the higher error under every weighting, and only harming a group "
    "closes the gap.",
    "undetermined": "These rows cannot tell whether some weighting gives both groups the same error.",
}

SIGNIFICANCE = 0.05
MAX_LISTED_WEIGHTS = 12


class Baseline(NamedTuple):
    """The model that changes are measured against: its name in a sentence, and its figures (K,) on new rows."""

    name: str
    risks: Floats
    mean_residuals: Floats


def select_baseline(analysis: "FrontierAnalysis") -> Baseline:
    """Return the model in use if its predictions were given, or else the frontier's own baseline."""
    if analysis.incumbent_risks is None or analysis.incumbent_residuals is None:
        return _get_frontier_baseline(analysis.frontier)
    return Baseline("the model in use", analysis.incumbent_risks, analysis.incumbent_residuals)


def _get_frontier_baseline(frontier: "Frontier") -> Baseline:
    return Baseline(name_baseline(frontier), _get_risks(frontier.baseline), frontier.baseline.mean_residuals)


def _get_risks(point: "Point") -> Floats:
    return point.risks if point.loo_risks is None else point.loo_risks


def name_baseline(frontier: "Frontier") -> str:
    """Return the model that gains are measured against, as it reads in a sentence."""
    if frontier.base:
        return "the base model"
    if frontier.loss == SQUARED_ERROR:
        return f"pooled ridge regression (penalty {frontier.ridge:.3g})" if frontier.ridge else frontier.model_name
    return f"the pooled {frontier.model_name}" + (f" (ridge penalty {frontier.ridge:.3g})" if frontier.ridge else "")


def describe_frontier(analysis: "FrontierAnalysis", point: "Point", wording: Wording) -> dict[str, Section]:
    """Return the sections on `point`, the model that is saved, by name and in order."""
    frontier = analysis.frontier
    has_incumbent = analysis.incumbent_risks is not None
    if point is frontier.recommended and not has_incumbent:
        sections = {"finding": describe_recommendation(frontier, wording, analysis.lowered_shares)}
    else:
        recommendation = describe_recommendation(frontier, wording, analysis.lowered_shares, is_lead=False)
        sections = {"finding": _describe_comparison(analysis, point, wording), "recommendation": recommendation}
    return sections | {
        "band": describe_band(analysis.band, wording, analysis.no_band_reason, frontier.notes),
        "coefficients": _describe_coefficients(point, wording),
    }


def describe_recommendation(
    frontier: "Frontier", wording: Wording, lowered_shares: Floats | None = None, is_lead: bool = True
) -> Section:
    """Return a section on whether to weight the groups, with who gains and who pays.

    `lowered_shares` (K,) is the share of each group's rows whose prediction the recommended model lowers.
    """
    gain = frontier.gain
    assert gain is not None
    baseline, recommended = _get_frontier_baseline(frontier), frontier.recommended
    worst_name = wording.name_group(frontier.groups[gain.target])
    title = "Finding" if is_lead else "The recommended weighting"
    explanations = _explain_figures(frontier, wording) if is_lead else []
    if not gain.found:
        paragraphs = [
            f"No evidence of a gain; keep {baseline.name}."
            if is_lead
            else f"No weighting improves on {baseline.name}.",
            f"Its error is largest for {worst_name}, but no other weighting of the groups lowers the largest error "
            "beyond chance, at an acceptable cost to the other groups.",
        ]
        columns = {
            wording.error_name: wording.convert_risks(baseline.risks),
            "mean residual": wording.format_differences(baseline.mean_residuals, baseline.risks),
        }
        return Section(title, paragraphs + explanations, wording.build_table(frontier.groups, columns))

    lower, upper = (
        format_percentages(wording.compute_changes(baseline.risks - limit, baseline.risks))
        for limit in (gain.upper, gain.lower)
    )
    intervals = list(map("{} to {}".format, lower, upper))
    shift = wording.format_differences(baseline.mean_residuals - recommended.mean_residuals, baseline.risks)[
        gain.target
    ]
    lowered = "" if lowered_shares is None else f", and lowers them for {lowered_shares[gain.target]:.1%} of its rows"
    action = "Use the recommended model, which gives" if is_lead else "The recommended model gives"
    paragraphs = [
        f"{action} {recommended.group_weights[gain.target]:.0%} of the weight to {worst_name}.",
        _describe_changes(recommended, baseline, wording),
        f"The gain is unlikely to be chance: the 95% interval for {worst_name} is {intervals[gain.target]}. The model "
        f"moves that group's predictions by {shift} on average{lowered}.",
    ]
    return Section(title, paragraphs + explanations, _tabulate_changes(recommended, baseline, wording, intervals))


def _describe_comparison(analysis: "FrontierAnalysis", point: "Point", wording: Wording) -> Section:
    """Return the first section for a model that the user chose, or that competes with the model in use."""
    frontier, baseline = analysis.frontier, select_baseline(analysis)
    name = f"{point.name.replace('_', ' ')} model"
    paragraphs = [] if analysis.incumbent_risks is None else [_judge_incumbent(analysis, point, name)]
    if point is not frontier.recommended:
        paragraphs.append(f"The {name} is not the recommended one, which is described below.")
    if point.loo_risks is None and analysis.incumbent_risks is None:
        baseline = baseline._replace(risks=frontier.baseline.risks)  # so that both are in sample
    paragraphs.append(_describe_changes(point, baseline, wording))
    if point.loo_risks is None:
        paragraphs.append("This model's errors are from the rows that it was fitted to, which flatters it.")
    if (point.group_weights < 0).any() or (point.name == "fairest" and point.group_weights.max() == 1):
        paragraphs.append("It levels down: it narrows the gap by harming a group, and helps none.")
    if analysis.incumbent_risks is not None:
        test = analysis.dominance_test
        certainty = test.finding if test else f"There is no test of whether this is chance. {analysis.no_test_reason}"
        paragraphs.append(f"{certainty} These figures hold only if the model in use was not trained on these rows.")
    return Section(
        "Finding", paragraphs + _explain_figures(frontier, wording), _tabulate_changes(point, baseline, wording)
    )


def _judge_incumbent(analysis: "FrontierAnalysis", point: "Point", name: str) -> str:
    is_better = _get_risks(point) < select_baseline(analysis).risks
    if not is_better.any():
        return f"Keep the model in use: the {name} is better for no group."
    if not is_better.all():
        return f"Keep the model in use, unless you accept a trade-off: the {name} is worse for some groups."
    test = analysis.dominance_test
    if test and test.risks_p_value < SIGNIFICANCE and point.loo_risks is not None:
        return f"Replace the model in use: the {name} is better for every group."
    return f"The {name} appears better than the model in use for every group, but that is not shown beyond chance."


def _describe_changes(point: "Point", baseline: Baseline, wording: Wording) -> str:
    """Return who gains and who pays, each by descending relative change."""
    before, after = wording.convert_risks(baseline.risks), wording.convert_risks(_get_risks(point))
    changes = wording.compute_changes(_get_risks(point), baseline.risks)

    def list_groups(sign: int) -> str:
        items = [
            f"{wording.name_group(point.groups[index])} by {abs(changes[index]):,.1%} "
            f"({format_cell(before[index])} to {format_cell(after[index])})"
            for index in np.argsort(-sign * changes)
            if sign * changes[index] > 0
        ]
        return join_items(items) or "no group"

    return (
        f"Against {baseline.name}, the {wording.error_name} falls for {list_groups(-1)}. It rises for {list_groups(1)}."
    )


def _tabulate_changes(
    point: "Point", baseline: Baseline, wording: Wording, intervals: Sequence[str] | None = None
) -> list[list[str]]:
    risks = _get_risks(point)
    columns = {
        "error before": wording.convert_risks(baseline.risks),
        "error after": wording.convert_risks(risks),
        "change": format_percentages(wording.compute_changes(risks, baseline.risks)),
        "95% interval": intervals,
        "mean residual before": wording.format_differences(baseline.mean_residuals, baseline.risks),
        "mean residual after": wording.format_differences(point.mean_residuals, risks),
    }
    return wording.build_table(point.groups, columns)


def _explain_figures(frontier: "Frontier", wording: Wording) -> list[str]:
    sentences = [
        f"This is about prediction errors, not about a gap in {format_label(wording.target)}: a larger error may only "
        "mean that a group's values are more spread out.",
        wording.error_definition,
    ]
    if frontier.classes:
        sentences.append(f"Predictions are the probability of {quote_label(frontier.classes[1])}.")
    if frontier.base:
        sentences.append("These figures hold only if the base model was not trained on these rows.")
    return [" ".join(sentences), *frontier.notes]


def describe_band(
    band: "Band | None", wording: Wording, no_band_reason: str = "", shown_notes: Sequence[str] = ()
) -> Section:
    """Return a section with the limits of `band` nearest to equal group weights, or with `no_band_reason`.

    The band's notes that are among `shown_notes` are not repeated.
    """
    title = "How sure is the frontier"
    if band is None:
        return Section(title, [f"There is no band. {no_band_reason}"])
    index = find_central_point(band.group_weights)
    paragraphs = [note for note in band.notes if note not in shown_notes]
    if band.balance:
        paragraphs.append(BALANCE_SENTENCES[band.balance])
    weights = band.group_weights[index]
    position = f"weights {format_values(weights)}" if np.ptp(weights) > 1e-9 else "equal weights"
    paragraphs.append(f"The {100 * band.level:g}% band holds the population's whole frontier at once. At {position}:")
    limits = {f"lowest {wording.error_name}": band.estimate, "at least": band.lower, "at most": band.upper}
    columns = {heading: wording.convert_risks(risks[index]) for heading, risks in limits.items()}
    return Section(title, paragraphs, wording.build_table(band.groups, columns))


def _describe_coefficients(point: "Point", wording: Wording) -> Section:
    """Return a section with the group weights of `point`, and its coefficients with their errors and effects."""
    if point.is_base:
        return Section("Model", [f"The {point.name} model returns the base predictions unchanged."])
    weights = [
        f"{wording.name_group(group)}: {weight:.1%}"
        for group, weight in zip(point.groups, point.group_weights, strict=True)
    ]
    listed_weights = "; ".join(weights[:MAX_LISTED_WEIGHTS])
    paragraph = f"The {point.name.replace('_', ' ')} model has these weights on the groups: {listed_weights}."
    paragraph += " The others are in --json." * (len(weights) > MAX_LISTED_WEIGHTS)
    summary = point.summarize_coefficients()
    columns: dict[str, Any] = {
        "coefficient": summary.coef,
        "robust standard error": ["not estimated" if np.isnan(stderr) else stderr for stderr in summary.stderr],
    }
    if effect_name := point.loss.effect_name:
        columns[effect_name] = summary[effect_name.replace(" ", "_")]
    elif wording.log_offset is not None:
        effects = format_percentages(np.expm1(np.minimum(point.coef, 30)))
        columns["effect of one unit"] = [""] * (len(summary) - len(effects)) + effects
    return Section("Model", [paragraph], build_table(summary.index, columns, "feature"))


def describe_merged_categories(point: "Point") -> list[str]:
    """Return a sentence for each column whose rare categories were merged. Naming them could identify rows."""
    encoding = point.encoding
    return [
        f"In column {quote_label(column)}, categories with too few rows ({len(merged):,}) count as "
        f"{quote_label(labels[next(iter(merged.values()))])}. See --min-frequency."
        for column, labels, merged in zip(encoding.column_names, encoding.categories, encoding.merged, strict=True)
        if merged and labels
    ]
