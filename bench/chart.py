"""Each training step beside its closest peer, as an SVG bar chart of time and of memory."""

from collections.abc import Iterator, Sequence
from html import escape

from .compare import MEMORY, SPEED, Metric
from .results import Entry, closest_peers
from .rows.row import PEERS

WIDTH, MARGIN, TOP, GROUP, BAR = 900, 16, 62, 70, 18
NAMES_END, TIME_LEFT, MEMORY_LEFT, LONGEST = 232, 244, 588, 132  # in pixels
TITLE = "A LoRA training step in heddle and in its closest peer. Shorter is better, and each pair has its own scale."
STYLE = """
text { font-family: system-ui, sans-serif; font-size: 13px; fill: #1f2328 }
.page { fill: #fff } .note { fill: #59636e } .strong { font-weight: bold } .rule { stroke: #d1d9e0 }
.heddle { fill: #2f81f7 } .peer { fill: #9198a1 } .worse { fill: #bc4c00; font-weight: bold }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117 } .note { fill: #9198a1 } .rule { stroke: #3d444d } .worse { fill: #f0883e }
}
"""


def render(entries: Sequence[Entry]) -> str:
    closest = closest_peers(entries)
    shapes = [_text(MARGIN, 26, TITLE), _text(TIME_LEFT, 54, "Time of a step", "strong"), _text(MEMORY_LEFT, 54, "Peak memory", "strong")]
    for i, entry in enumerate(closest):
        shapes += _group(entry, TOP + i * GROUP)
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {TOP + len(closest) * GROUP + 4}" width="{WIDTH}" role="img">',
        f"<title>{escape(TITLE)}</title><style>{STYLE}</style>", '<rect class="page" width="100%" height="100%"/>', *shapes, "</svg>\n",
    ])


def _group(entry: Entry, top: int) -> Iterator[str]:
    assert entry.run
    line, bars = entry.line, top + 26
    yield f'<path class="rule" d="M{MARGIN} {top}H{WIDTH - MARGIN}"/>'
    yield _text(MARGIN, top + 18, line.title, "strong")
    yield _text(WIDTH - MARGIN, top + 18, f"{entry.device}, {entry.run.version}", "note", "end")
    for i, name in enumerate(["heddle", PEERS[line.comparison.peer]]):
        yield _text(NAMES_END, bars + i * BAR + 13, name, anchor="end")
    yield from _bars(entry, SPEED, TIME_LEFT, bars, f"{SPEED.show_score(line.score)} as fast", line.score < 1)
    if share := line.score_by(MEMORY):
        yield from _bars(entry, MEMORY, MEMORY_LEFT, bars, MEMORY.show_score(share), round(share, 2) > 1)
    else:
        yield _text(MEMORY_LEFT, bars + BAR + 4, "not measured", "note")


def _bars(entry: Entry, metric: Metric, left: int, top: int, result: str, worse: bool) -> Iterator[str]:
    values = {"heddle": entry.line.ours[metric.field], "peer": entry.line.theirs[metric.field]}
    for i, (side, value) in enumerate(values.items()):
        y, length = top + i * BAR, round(LONGEST * value / max(values.values()), 1)
        yield f'<rect class="{side}" x="{left}" y="{y + 2}" width="{length}" height="{BAR - 4}"/>'
        yield _text(left + length + 6, y + 13, metric.show(value))
    yield _text(left + LONGEST + 76, top + 13, result, "worse" if worse else "strong")


def _text(x: float, y: float, text: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
