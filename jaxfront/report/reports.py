"""Each command's HTML report: its pictures, and what its slider moves."""

import functools
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes

from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.report.explorer import build_strength_explorer, build_weight_explorer
from jaxfront.report.frontier_findings import name_baseline, select_baseline
from jaxfront.report.frontier_plots import draw_incumbent
from jaxfront.report.page import Picture, write_report
from jaxfront.report.parity_plots import draw_histograms
from jaxfront.report.plots import draw_result
from jaxfront.report.tables import Section
from jaxfront.report.wording import Wording
from jaxfront.runtime.atomic import FilePath

if TYPE_CHECKING:
    from jaxfront.audit.results import Audit
    from jaxfront.frontier.analysis import FrontierAnalysis, WeightPaths
    from jaxfront.parity.drift import Drift
    from jaxfront.parity.evaluation import Evaluation
    from jaxfront.simulation.planning.curve import BudgetCurve
    from jaxfront.simulation.planning.plan import Plan
    from jaxfront.simulation.sweep_result import Sweep

type Sections = dict[str, Section]


def _make_picture(heading: str, caption: str, result: Any, **options: Any) -> Picture:
    return Picture(heading, caption, functools.partial(draw_result, result, **options))


def write_frontier_report(
    path: FilePath, wording: Wording, sections: Sections, analysis: "FrontierAnalysis", paths: "WeightPaths"
) -> None:
    """Write a report with a slider over each group's weight and, for two groups, the frontier with its band."""
    frontier = analysis.frontier

    def draw_frontier(ax: Axes) -> None:
        for result in filter(None, (frontier, analysis.band)):
            draw_result(result, ax)
        if analysis.incumbent_risks is not None:
            draw_incumbent(ax, analysis.incumbent_risks)
            ax.autoscale()

    caption = "Each model on the curve is the best for some weights. Lower is better. The ring follows the slider."
    write_report(
        path,
        "frontier.html",
        wording.title,
        sections,
        [Picture("The frontier", caption, draw_frontier)] if len(frontier.groups) == 2 else [],
        build_weight_explorer(paths, frontier.feature_names, select_baseline(analysis), wording),
        risk_name=frontier.loss.risk_name,
        baseline_name=name_baseline(frontier),
        is_least_squares=frontier.loss == SQUARED_ERROR,
    )


def write_parity_report(
    path: FilePath, wording: Wording, sections: Sections, repair: Any, evaluation: "Evaluation"
) -> None:
    """Write a report with a slider over the strength, and plots of the tradeoff, the scores and any maps."""
    effect, is_blind = evaluation.saved, hasattr(repair, "is_applied")
    pictures = [
        _make_picture(
            "The price",
            "A weaker repair costs less, and leaves a larger gap. The ring follows the slider.",
            repair,
            kind="tradeoff",
        ),
        Picture(
            "Before and after",
            "Each group's scores before the saved repair (shaded) and after it (lines).",
            functools.partial(draw_histograms, groups=repair.groups, bins=effect.bins, histograms=effect.histograms),
        ),
    ]
    if not is_blind:
        pictures.append(
            _make_picture(
                "The maps", "Within a group, a higher score never gets a lower repaired score.", repair, kind="maps"
            )
        )
    explorer = build_strength_explorer(repair, evaluation, wording)
    write_report(path, "parity.html", wording.title, sections, pictures, explorer, is_blind=is_blind)


def write_audit_report(path: FilePath, wording: Wording, sections: Sections, audit: "Audit") -> None:
    """Write a report with plots of the risks, the calibration curves and any rates."""
    intervals = f"Estimates and {100 * audit.level:g}% intervals."
    pictures = [
        _make_picture("Each group's risk", intervals, audit),
        _make_picture("Calibration curves", "A calibrated model follows the dotted line.", audit, kind="calibration"),
    ]
    if audit.threshold is not None:
        pictures.append(_make_picture("Rates at the threshold", intervals, audit, kind="rates"))
    write_report(path, "audit.html", wording.title, sections, pictures)


def write_plan_report(path: FilePath, wording: Wording, sections: Sections, plan: "Plan", curve: "BudgetCurve") -> None:
    """Write a report with plots of each group's excess, the budget curve and the rules' sizes."""

    def draw_curve(ax: Axes) -> None:
        draw_result(curve, ax)
        ax.plot(plan.budget, plan.excess_risk, "o", color="black", fillstyle="none", markersize=12, label="this budget")

    pictures = [
        _make_picture(
            "Each group",
            "How much higher a group's error is expected to be than with unlimited rows.",
            plan,
            kind="excess",
        ),
        Picture("More or less money", "The best plan at each budget.", draw_curve),
        _make_picture(
            "The plan beside simpler rules", "Eq 17 is the rule of Fallah, Jordan and Ulichney for large samples.", plan
        ),
    ]
    write_report(path, "plan.html", wording.title, sections, pictures, plan=plan)


def write_sweep_report(path: FilePath, wording: Wording, sections: Sections, sweep: "Sweep") -> None:
    """Write a report with a plot of each estimator's expected risks."""
    picture = _make_picture(
        "Expected errors", "Each estimator's mean over the samples, beside unlimited rows.", sweep, contraction=None
    )
    write_report(path, "sweep.html", wording.title, sections, [picture])


def write_drift_report(path: FilePath, wording: Wording, sections: Sections, drift: "Drift") -> None:
    """Write a report with a plot of each group's distance from its calibration scores."""
    picture = _make_picture("Each group", "How far the new scores are from those that the repair was fitted to.", drift)
    write_report(path, "drift.html", wording.title, sections, [picture])
