"""Results as an SVG bar chart. It has a background of its own, so it reads on any page."""

from html import escape
from statistics import median

from benchmarks.support.figures import number

_MARGIN, _NAMES_WIDTH, _PANEL_WIDTH, _LONGEST_BAR = 20, 150, 230, 160
_TOP, _ROW_HEIGHT, _BAR_HEIGHT = 92, 30, 18
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: bold } .title { font-size: 15px } .faint { font-size: 12px; fill: #59636e }
.page { fill: #ffffff; stroke: #d1d9e0 } .peer { fill: #afb8c1 } .ours { fill: #2f81f7 }
line { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .faint { fill: #9198a1 } line { stroke: #f0f6fc }
  .page { fill: #0d1117; stroke: #3d444d } .peer { fill: #59636e }
}
"""


def draw(title, results, panels):
    """A row for each name in `results`, the first set off. `panels` maps each column shown to its hint."""
    width = 2 * _MARGIN + _NAMES_WIDTH + _PANEL_WIDTH * len(panels)
    bottom = _TOP + _ROW_HEIGHT * len(results)
    rounds = len(next(iter(results.values())))
    note = f"Bars are medians, and lines run from the lowest to the highest. Rounds: {rounds}."
    shapes = [_text(_MARGIN, 30, title, "strong title"), _text(_MARGIN, bottom + 14, note, "faint")]
    for row, name in enumerate(results):
        shapes.append(_text(_MARGIN, _TOP + row * _ROW_HEIGHT + 14, name, "" if row else "strong"))
    for index, (column, hint) in enumerate(panels.items()):
        left = _MARGIN + _NAMES_WIDTH + index * _PANEL_WIDTH
        shapes += [_text(left, _TOP - 28, column, "strong"), _text(left, _TOP - 12, hint, "faint")]
        shapes += _bars(left, [[run[column] for run in runs] for runs in results.values()])
    height = bottom + 30
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img">',
            f"<title>{escape(title)}</title>",
            f"<style>{_STYLE}</style>",
            f'<rect class="page" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bars(left, rows):
    scale = _LONGEST_BAR / max(map(max, rows))
    for row, values in enumerate(rows):
        top, length = _TOP + row * _ROW_HEIGHT, median(values) * scale
        low, high, middle = left + min(values) * scale, left + max(values) * scale, top + _BAR_HEIGHT / 2
        kind = "peer" if row else "ours"
        yield f'<rect class="{kind}" x="{left}" y="{top}" width="{length:.1f}" height="{_BAR_HEIGHT}"/>'
        yield f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{middle}" y2="{middle}"/>'
        yield _text(round(high) + 6, top + 14, number(median(values)), "" if row else "strong")


def _text(x, y, text, classes):
    return f'<text class="{classes}" x="{x}" y="{y}">{escape(text)}</text>'
