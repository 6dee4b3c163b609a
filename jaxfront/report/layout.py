"""Fitting a plot's legend and labels to the size of its axes."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator

SMALL_AXES_INCHES = 4
"""Narrower axes, such as one of two panels in a paper, get smaller type."""
CHARACTER_WIDTH = 0.56
"""The mean width of a character, over the font size."""


def finish_axes(ax: Axes, legend: Any, font_size: float | None = None) -> None:
    """Wrap the texts of `ax` to its size, and add a legend: inside it at the location `legend`, "below", or none."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    width, height = ax.bbox.width / figure.dpi, ax.bbox.height / figure.dpi
    is_small = width < SMALL_AXES_INCHES and font_size is None
    if is_small:
        ax.title.set_fontsize("medium")
        for label in (ax.xaxis.label, ax.yaxis.label):
            label.set_fontsize("small")
        ax.tick_params(labelsize="x-small")
        if isinstance(locator := ax.xaxis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=4)
        for annotation in ax.texts:
            annotation.set_fontsize("xx-small")
    for text, inches in ((ax.title, width), (ax.xaxis.label, width), (ax.yaxis.label, height)):
        line_length = max(int(72 * inches / (CHARACTER_WIDTH * float(text.get_fontsize()))), 20)
        text.set_text(textwrap.fill(text.get_text(), line_length, break_long_words=False))
    labels = ax.get_legend_handles_labels()[1]
    if not legend or not labels:
        return
    if legend != "below":
        style: dict[str, Any] = (
            {"fontsize": "xx-small", "labelspacing": 0.25, "markerscale": 0.6} if is_small else {"fontsize": "small"}
        )
        ax.legend(loc="best" if legend is True else legend, **style).set_in_layout(False)
        return
    longest_line = max(len(line) for label in labels for line in label.splitlines())
    column_count = (
        2 if 2 * (longest_line + 6) * CHARACTER_WIDTH * (font_size or 8.4) < 72 * figure.get_figwidth() else 1
    )
    below = figure.legend(loc="outside lower center", ncols=column_count, fontsize=font_size or "small", frameon=False)
    figure.set_figheight(figure.get_figheight() + below.get_window_extent().height / figure.dpi)
