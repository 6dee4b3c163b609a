"""The colors, labels and axes that the plots share."""

import contextlib
import textwrap
from collections.abc import Sequence
from typing import Any, Protocol

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.rcsetup import cycler

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.labels import spell_label
from jaxfront.data.results import format_values

GRAY = "#777777"
MAX_LINE_LENGTH = 26
MAX_LABEL_LINES = 4
"""A long label is wrapped, and past this many lines loses its middle. Chosen empirically."""


def use_color(color: Any) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which `get_color` gives `color`, unless that is None."""
    return matplotlib.rc_context({} if color is None else {"axes.prop_cycle": cycler(color=[to_rgba(color)])})


def get_color(index: int) -> Any:
    """Return the current style's color for the group or series at `index`."""
    return to_rgba(f"C{index}")


def get_foreground_color() -> Any:
    """Return the current style's color of text, for what is no series."""
    return matplotlib.rcParams["text.color"]


def escape_label(label: Any) -> str:
    """Return a user's label as literal text. matplotlib parses $...$, and omits legend labels that start with _."""
    lines = textwrap.wrap(spell_label(label), MAX_LINE_LENGTH) or [""]
    if len(lines) > MAX_LABEL_LINES:
        lines = [*lines[: MAX_LABEL_LINES - 2], "… " + lines[-2], lines[-1]]
    text = "\n".join(lines)
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")


class HasRiskName(Protocol):
    """A `Loss`, or a result that keeps only the name of its risk."""

    @property
    def risk_name(self) -> str: ...


def format_risk_name(loss: HasRiskName) -> str:
    """Return the name of the risk with a capital first letter, to start an axis label."""
    return loss.risk_name[0].upper() + loss.risk_name[1:]


def format_point_label(quantity: str, group_weights: Floats) -> str:
    """Return the axis label of `quantity` at the grid point `group_weights` (K,)."""
    return f"{quantity} at weights {format_values(group_weights.round(2))}"


def set_up_risk_plane(ax: Axes, groups: Sequence[Any], loss: HasRiskName) -> None:
    """Label the axes with the risks of two `groups`, and add the line of equal risk without changing the limits."""
    ax.set_xlabel(f"{format_risk_name(loss)} of group {escape_label(groups[0])}")
    ax.set_ylabel(f"{format_risk_name(loss)} of group {escape_label(groups[1])}")
    if not any(str(line.get_label()).endswith("equal risk") for line in ax.lines):
        limits = ax.dataLim.frozen()
        ax.axline((limits.x0, limits.x0), slope=1, color=GRAY, linewidth=0.8, linestyle=":", label="equal risk")
        ax.dataLim.set(limits)


def compute_group_positions(group_count: int) -> Floats:
    """Return (K,) the y coordinate of each group, with the first at the top."""
    return -np.arange(group_count, dtype=float)


def set_up_group_axis(ax: Axes, groups: Sequence[Any], x_label: str) -> Floats:
    """Put `groups` on the y axis, and return their (K,) y coordinates."""
    positions = compute_group_positions(len(groups))
    ax.set_yticks(positions, list(map(escape_label, groups)), fontsize=min(10, 300 / len(groups)))
    ax.set_ylim(positions[-1] - 0.6, 0.6)
    ax.set(xlabel=x_label, ylabel="Group")
    return positions


def draw_group_bars(ax: Axes, groups: Sequence[Any], x_label: str, series: dict[str, Any]) -> None:
    """Draw a horizontal bar for each group and each of `series`, (K,) by label. A non-finite value has no bar."""
    positions = set_up_group_axis(ax, groups, x_label)
    bar_height = 0.8 / len(series)
    for index, (label, values) in enumerate(series.items()):
        centers = positions + 0.4 - bar_height * (index + 0.5)
        ax.barh(centers, mask_infinite(values), bar_height, color=get_color(index), label=label)
    ax.axvline(0, color=GRAY, linewidth=0.8)


def mask_infinite(values: Floats) -> Floats:
    """Return `values` with NaN, which matplotlib does not draw, in place of infinities."""
    return np.where(np.isfinite(values), values, np.nan)


def argsort_by_lambda(group_weights: Floats) -> Integers:
    """Return the indices that sort a two-group grid (L, 2) by lambda."""
    return np.argsort(group_weights[:, 0])
