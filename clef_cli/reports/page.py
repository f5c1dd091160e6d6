"""A document as one HTML page that holds everything it shows, with no scripts."""

import base64
import html
from itertools import groupby

from clef_cli.errors import printable
from clef_cli.reports.document import Block, Chart, Document, Heatmap, Line, Note, Table, precise

_DENSE = 16  # options, above which a heatmap's cells shrink and show their counts only on hover
_LEVEL_CHARACTERS = 5  # longer column names are turned upright

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2328; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.05rem; margin: 1.6rem 0 .5rem }
p, h2 { overflow-wrap: anywhere }
section { overflow-x: auto; max-width: 100% }
.side-by-side { display: flex; flex-wrap: wrap; gap: 0 2.5rem }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #e6e9ed }
th { color: #59636e; font-weight: 500 }
.text { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 7rem; max-width: 26rem }
.nested td:first-child { padding-left: 1.7rem }
.strong, .section { font-weight: 600 } .section { background: #f6f8fa } .faint { color: #59636e }
.good { color: #1a7f37 } .bad { color: #cf222e; font-weight: 600 }
.heat td { text-align: center; min-width: 1.4rem; border: 1px solid #e6e9ed }
.heat th { border: 0 } .heat thead th { vertical-align: bottom; text-align: center }
.heat span { display: inline-block; vertical-align: bottom; max-inline-size: 11rem; overflow: hidden;
  text-overflow: ellipsis }
.upright thead th + th span { writing-mode: vertical-rl; rotate: 180deg }
.dense { font-size: 9px; line-height: 10px } .dense th, .dense td { padding: 0; min-width: 10px }
.dense tbody th { padding-right: 4px }
"""


def render(document: Document) -> str:
    body = []
    for block_type, blocks in groupby(document.verdict_first, type):
        rendered = "\n".join(map(_block, blocks))
        body.append(f'<div class="side-by-side">{rendered}</div>' if block_type in (Chart, Heatmap) else rendered)
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>clef {document.command}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
            f"<h1>clef {document.command}</h1>",
            *body,
            "</body>\n</html>\n",
        ]
    )


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _block(block: Block) -> str:
    if isinstance(block, Note):
        return f'<p class="{block.style}">{_escape(block.text)}</p>'
    if isinstance(block, Chart):
        content = _chart(block)
    else:
        content = _table(block) if isinstance(block, Table) else _heatmap(block)
    return f"<section>{f'<h2>{_escape(block.title)}</h2>' if block.title else ''}{content}</section>"


def _table(table: Table) -> str:
    def row(line: Line, tag: str = "td") -> str:
        attributes = [' class="text"'] * table.text_columns + [""] * len(table.columns)
        if line.style == "section":
            attributes[0] += f' colspan="{len(table.columns)}"'
        cells = (f"<{tag}{extra}>{_escape(cell)}</{tag}>" for cell, extra in zip(line.cells, attributes, strict=False))
        return f'<tr class="{line.style}{" nested" * line.nested}">{"".join(cells)}</tr>\n'

    header = row(Line(table.columns), "th") if any(table.columns) else ""
    return f"<table>\n{header}{''.join(map(row, table.lines))}</table>"


def _heatmap(heatmap: Heatmap) -> str:
    """Each row is shaded by its own total: blue on the diagonal and red off it."""
    dense, names = len(heatmap.names) > _DENSE, [_escape(name) for name in heatmap.names]
    heads = [f'<th title="{name}"><span>{name}</span></th>' for name in names]

    def cell(label: int, predicted: int, n: float, total: float) -> str:
        if not n:
            return "<td></td>"
        colour = f"rgb({'56 132 220' if label == predicted else '230 80 70'} / {0.12 + 0.7 * n / total:.2f})"
        title = _escape(f"{heatmap.names[label][:80]} predicted as {heatmap.names[predicted][:80]}: {precise(n)}")
        return f'<td style="background: {colour}" title="{title}">{"" if dense else precise(n)}</td>'

    rows = []
    for label, counts in enumerate(heatmap.counts):
        total = sum(counts)
        rows.append(f"<tr>{heads[label]}{''.join(cell(label, i, n, total) for i, n in enumerate(counts))}</tr>\n")
    header = f"<thead><tr><th>label \\ predicted</th>{''.join(heads)}</tr></thead>"
    upright = dense or max(map(len, heatmap.names)) > _LEVEL_CHARACTERS
    return (
        f'<table class="heat{" dense" * dense}{" upright" * upright}">{header}<tbody>\n{"".join(rows)}</tbody></table>'
    )


def _chart(chart: Chart) -> str:
    from clef_cli.reports.plots import draw  # matplotlib is an extra

    return (
        f'<img alt="{_escape(chart.title)}" src="data:image/svg+xml;base64,{base64.b64encode(draw(chart)).decode()}">'
    )
