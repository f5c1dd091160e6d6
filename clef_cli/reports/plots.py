"""A chart as SVG. This is the only place that imports matplotlib."""

import io
import warnings

import matplotlib
from matplotlib.figure import Figure

from clef_cli.errors import printable
from clef_cli.reports.document import Chart

_LEGEND_CHARACTERS = 40


def draw(chart: Chart) -> bytes:
    # Names are literal text, drawn with the browser's fonts; the salt makes the same chart give the same bytes.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "clef"}):
        figure = Figure(figsize=(4.9, 3.5))
        figure.subplots_adjust(left=0.14, bottom=0.14, right=0.97, top=0.97)
        axes = figure.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label, xlim=(0, 1.02))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        if chart.diagonal:
            axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
        marker = "o" if chart.diagonal else "."
        lines = [axes.plot(series.x, series.y, marker=marker, markersize=4)[0] for series in chart.series]
        if len(lines) > 1:
            axes.legend(lines, [printable(series.name[-_LEGEND_CHARACTERS:]) for series in chart.series], frameon=False)
        svg = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # about glyphs that matplotlib's own font lacks
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
