"""A chart as SVG. This is the only place that imports matplotlib."""

import io
import math
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clef_cli.errors import printable
from clef_cli.reports.document import Chart

_NAME_CHARACTERS = 40
_WIDTH, _HEIGHT, _WIDTH_OF_A_NAME = 4.9, 3.5, 0.25  # inches


def draw(chart: Chart) -> bytes:
    # Names are literal text, drawn with the browser's fonts; the salt makes the same chart give the same bytes.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "clef"}):
        figure = Figure(figsize=(max(_WIDTH, _WIDTH_OF_A_NAME * len(chart.x_names)), _HEIGHT))
        figure.subplots_adjust(left=0.14, bottom=0.14, right=0.97, top=0.97)
        axes = figure.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label)
        _draw_frame(axes, chart)
        marker = "o" if chart.diagonal else "."
        lines = [axes.plot(series.x, series.y, marker=marker, markersize=4)[0] for series in chart.series]
        if len(lines) > 1:
            axes.legend(lines, [_label(series.name) for series in chart.series], frameon=False)
        svg = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # about glyphs that matplotlib's own font lacks
            bounds = "tight" if chart.x_names else None  # the names hang below the figure
            figure.savefig(svg, format="svg", bbox_inches=bounds, metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _draw_frame(axes: Axes, chart: Chart) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    if chart.x_names:
        names = [_label(name) for name in chart.x_names]
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xlim(0, 1.02)
    if chart.log_y:
        _use_log_scale(axes, chart)
    if chart.diagonal:
        axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
    if chart.limit is not None:
        axes.axhline(chart.limit, color="#cf222e", linestyle="--", linewidth=1)


def _use_log_scale(axes: Axes, chart: Chart) -> None:
    """Linear below the smallest positive value, so that an exact zero has a place."""
    values = [*(y for series in chart.series for y in series.y), chart.limit or 0]
    smallest = min((y for y in values if 0 < y < math.inf), default=1)
    axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(smallest)))
    axes.yaxis.set_major_formatter("{x:g}")  # the default writes powers as TeX, which is turned off


def _label(name: str) -> str:
    return printable(name[-_NAME_CHARACTERS:])
