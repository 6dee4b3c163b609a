"""`plot`, which dispatches on the type of a result."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import same_color
from matplotlib.lines import Line2D

from jaxfront.report import audit_plots, frontier_plots, parity_plots, plan_plots, simulation_plots
from jaxfront.report.drawing import get_color, use_color
from jaxfront.report.layout import finish_axes

FIGURE_SIZE = (7, 5.2)  # inches
# Keyed by class name, so that plotting one result does not import the dependencies of all the others.
DRAW_FUNCTIONS: dict[str, Any] = {
    "Frontier": frontier_plots.draw_frontier,
    "Score": frontier_plots.draw_score,
    "Band": frontier_plots.draw_band,
    "DominanceTest": frontier_plots.draw_dominance_test,
    "Audit": audit_plots.draw_audit,
    "GroupMetric": audit_plots.draw_group_metric,
    "Calibration": audit_plots.draw_calibration,
    "Sweep": simulation_plots.draw_sweep,
    "Study": simulation_plots.draw_study,
    "ExcessRisk": simulation_plots.draw_excess_risk,
    "Plan": plan_plots.draw_plan,
    "BudgetCurve": plan_plots.draw_budget_curve,
    "Repair": parity_plots.draw_repair,
    "ConditionalRepair": parity_plots.draw_conditional_repair,
    "BlindRepair": parity_plots.draw_blind_repair,
    "Drift": parity_plots.draw_drift,
    "Tradeoff": parity_plots.draw_tradeoff,
    "Disparity": parity_plots.draw_disparity,
    "ParitySweep": parity_plots.draw_parity_sweep,
}


def plot(
    result: Any,
    ax: Axes | None = None,
    *,
    color: Any = None,
    label: str | None = None,
    legend: bool | str = True,
    **options: Any,
) -> Axes:
    """Plot a result with matplotlib. Results about one data set can share axes. Colors follow the current style.

    Args:
        result: A `Frontier`, `Score`, `Band`, `DominanceTest`, `Sweep`, `Study`, `ExcessRisk`, `Plan`, `BudgetCurve`,
            `Repair`, `ConditionalRepair`, `BlindRepair`, `Tradeoff`, `Disparity`, `Drift` or `ParitySweep`, an `Audit`
            or one of its parts, or a fitted estimator of this package.
        ax: The axes to draw on. By default, those of a new pyplot figure.
        color: One color for everything that would take its color from the style, to tell results on shared axes apart.
        label: The result's one entry in the legend, in place of those of its parts.
        legend: Whether to draw the legend, inside the axes, or else its location as in `Axes.legend`.
        **options: For a `Sweep` or a `Study`, `estimators` lists those to draw. For a `Sweep`, `contraction` is the
            lambda at which a segment joins each estimator to the population: 0.5 by default, or None for no segment.
            For a `Repair` or a parity estimator, `kind` is "distributions" (the default), "maps" or "tradeoff".
            For a `Band`, `kind` is "plane" (the default) or "gap".
            For a `Plan`, `kind` is "sizes" (the default) or "excess". For a `BudgetCurve`, it is "excess" (the
            default), "groups" or "sizes".
            For a `ParitySweep`, `kind` is "map_error" (the default), "ks", "cost" or "levels".
            For an `Audit`, `kind` is a metric's name ("risk" by default), "calibration" or "rates".

    Returns:
        The axes.

    Raises:
        TypeError: If `result` cannot be plotted, or does not take one of `options`.
        ValueError: If `kind` is not one of its choices, or `result` is an estimator that is not fitted.

    Example:
        >>> import jaxfront as jf
        >>> from matplotlib.figure import Figure
        >>> X, y, black = jf.load_example()
        >>> frontier = jf.fit_frontier(X, y, sensitive_features=black)
        >>> ax = jf.plot(frontier, Figure().subplots())
        >>> ax.get_xlabel()
        'Mean squared error of group 0'
    """
    result = _unwrap_estimator(result)
    _find_draw_function(result)  # before a figure is opened
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=FIGURE_SIZE, layout="constrained")[1]
    earlier_handles = ax.get_legend_handles_labels()[0]
    with use_color(color):
        draw_result(result, ax, **options)
        if label is not None:
            handles = [handle for handle in ax.get_legend_handles_labels()[0] if handle not in earlier_handles]
            _keep_one_label(handles, label)
    finish_axes(ax, legend)
    return ax


def draw_result(result: Any, ax: Axes, **options: Any) -> None:
    """Draw `result` on `ax`, without a legend."""
    _find_draw_function(result)(result, ax, **options)
    ax.spines[["top", "right"]].set_visible(False)


def _unwrap_estimator(result: Any) -> Any:
    if not hasattr(result, "get_params"):
        return result
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(result)
    return getattr(result, "repair_", None) or getattr(result, "frontier_", result)


def _find_draw_function(result: Any) -> Any:
    class_name = next((cls.__name__ for cls in type(result).__mro__ if cls.__name__ in DRAW_FUNCTIONS), None)
    if class_name is None:
        raise TypeError(f"Cannot plot a {type(result).__name__}. These can be plotted: {', '.join(DRAW_FUNCTIONS)}.")
    return DRAW_FUNCTIONS[class_name]


def _keep_one_label(handles: list[Any], label: str) -> None:
    """Give `label` to the first line in the first color, or else to the first handle, and hide the others' labels."""
    main_lines = (
        handle for handle in handles if isinstance(handle, Line2D) and same_color(handle.get_color(), get_color(0))
    )
    main_handle = next(main_lines, handles[0] if handles else None)
    for handle in handles:
        handle.set_label(label if handle is main_handle else f"_{handle.get_label()}")
