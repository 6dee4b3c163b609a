"""Writing a report: one HTML file that loads no other resource."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from jaxfront.report.explorer import Explorer
from jaxfront.report.layout import finish_axes
from jaxfront.report.tables import Section
from jaxfront.runtime.atomic import write_atomically

FIGURE_WIDTH, FIGURE_HEIGHT = 4.8, 3.7
"""In inches, without the legend. At a phone's width, 10-point text is then still 10 pixels high."""
POINTS_PER_INCH = 72
"""matplotlib's SVG coordinates are in points, so at this dpi they have the scale of its display coordinates."""
STYLE: Any = {
    # Okabe and Ito's palette, which readers with color blindness can distinguish, and three more.
    "axes.prop_cycle": cycler(
        color=[
            "#0072B2",
            "#E69F00",
            "#009E73",
            "#D55E00",
            "#CC79A7",
            "#8C510A",
            "#332288",
            "#999933",
            "#882255",
            "#56B4E9",
        ]
    ),
    # Labels remain text in the browser's fonts, so a glyph that matplotlib's fonts lack is no problem.
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxfront",
}


class Picture(NamedTuple):
    """A heading, a caption, and a function that draws on the axes that it is given."""

    heading: str
    caption: str
    draw: Callable[[Axes], Any]


def write_report(
    path: str | os.PathLike[str],
    template_name: str,
    title: str,
    sections: dict[str, Section],
    pictures: Sequence[Picture],
    explorer: Explorer | None = None,
    **variables: Any,
) -> None:
    """Write `sections`, of which "finding" comes first, with `pictures`. `explorer` marks the first of those."""
    figures, script_data = [], None
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for picture in pictures:
            ax = Figure(figsize=(FIGURE_WIDTH, FIGURE_HEIGHT), dpi=POINTS_PER_INCH, layout="constrained").subplots()
            picture.draw(ax)
            ax.set_title("")
            _format_large_ticks(ax)
            finish_axes(ax, "below", font_size=10)
            figures.append((picture, _render_svg(ax), ax))
    if explorer is not None:
        script_data = {
            "tracks": [track._asdict() for track in explorer.tracks],
            "cells": [[[row[1:] for row in table[1:]] for table in versions] for versions in explorer.tables],
            "bars": explorer.bars.round(3).tolist(),
            "positions": None if explorer.positions is None else _to_svg_coordinates(figures[0][2], explorer.positions),
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxfront.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    variables |= {"title": title, "sections": sections, "figures": figures, "explorer": explorer, "data": script_data}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(environment.get_template(template_name).render(variables), encoding="utf-8")


def _format_large_ticks(ax: Axes) -> None:
    """Give an axis of large numbers fewer ticks, with thousands separators in place of an exponent."""
    for axis in (ax.xaxis, ax.yaxis):
        if (
            isinstance(axis.get_major_formatter(), ScalarFormatter)
            and 1e4 < max(map(abs, axis.get_view_interval())) < 1e12
        ):
            axis.set_major_formatter("{x:,.12g}")
            axis.set_major_locator(MaxNLocator(3 if axis is ax.xaxis else 5))


def _render_svg(ax: Axes) -> Markup:
    """Return the figure of `ax` as inline SVG. It is safe markup, since matplotlib escapes every label."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup("<svg" + buffer.getvalue().partition("<svg")[2])


def _to_svg_coordinates(ax: Axes, positions: Any) -> list[list[float]]:
    """Return the coordinates (S, 2) of data `positions`, after rendering has fixed the layout. SVG's y points down."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return (ax.transData.transform(positions) * [1, -1] + [0, figure.bbox.height]).round(2).tolist()
