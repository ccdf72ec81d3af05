"""A profile as one HTML file, which loads nothing and runs nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from html import escape

from spar.profiling import charts, tables
from spar.profiling.figures import Figures, Stream
from spar.profiling.units import brief, duration

BATCHES_A_STEP, FEWEST_STEPS = 6, 6  # in the chart of throughput, after the warm-up

STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --faint: #667085; --line: #e3e7ee; --paper: #fff;
  --main: #2563c9; --other: #e08a1e; --mark: #fff3d6 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6eaf0; --faint: #98a2b3; --line: #2c3442;
  --paper: #14181f; --main: #6ea3f7; --mark: #3a3118 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 860px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 14px; color: var(--faint); margin: 0 }
h2 { font-size: 19px; margin: 20px 0 8px; overflow-wrap: anywhere }
dl { display: grid; grid-template-columns: 102px 1fr; gap: 2px 8px; margin: 10px 0 }
dt, th, figcaption { color: var(--faint); font-weight: normal }
dd { margin: 0; overflow-wrap: anywhere }
.verdict { background: var(--mark); padding: 10px 10px 10px 0; border-radius: 6px }
.verdict dt { padding-left: 10px }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; margin: 10px 0; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: 3px 8px; border-bottom: 1px solid var(--line); white-space: pre }
th:first-child, td:first-child { text-align: left; white-space: normal; overflow-wrap: anywhere }
.marked { background: var(--mark); font-weight: 600 }
.heat { table-layout: fixed }
.heat td + td, .heat th + th { text-align: center; border: 2px solid var(--paper) }
.heat td + td { color: #10151c; padding: 8px 4px; white-space: normal }
figure { margin: 14px 0 }
svg { display: block; width: 100% }
text { fill: var(--faint); font-size: 12px }
.grid { stroke: var(--line) }
.band { fill: var(--line) }
.use { fill: var(--main) }
.main { stroke: var(--main); fill: var(--main); fill-opacity: .15; stroke-width: 1.3 }
.other { stroke: var(--other); fill: none }
"""


def page(title: str, parts: Iterable[str]) -> bytes:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{STYLE}</style>'
        f"<h1>{escape(title)}</h1>\n" + "\n".join(parts) + "</html>\n"
    ).encode()


def profile_sections(figures: Figures) -> Iterator[str]:
    for stream in figures.streams:
        yield section(tables.of_stream(stream))
        yield from _charts(stream) if stream.items else ()
    for loop in figures.loops:
        yield section(tables.of_loop(loop))
    for note in tables.notes(figures):
        yield f"<p>{escape(note)}</p>"


def section(of: tables.Section) -> str:
    verdict = _pairs(of.verdict, "verdict") if of.verdict else ""
    return f"<h2>{escape(of.title)}</h2>{_pairs(of.facts, 'facts')}{verdict}{''.join(map(table, of.tables))}"


def _pairs(pairs: list[tuple[str, str]], kind: str) -> str:
    rows = "".join([f"<dt>{name}<dd>{escape(value)}" for name, value in pairs])
    return f'<dl class="{kind}">' + re.sub("`([^`<]+)`", r"<code>\1</code>", rows) + "</dl>"


def table(of: tables.Table) -> str:
    rows = ["<tr>" + "".join([f"<th>{escape(head)}" for head in of.heads])]
    for n, row in enumerate(of.rows):
        rows.append('<tr class="marked">' if n == of.marked else "<tr>")
        rows += [f"<td>{escape(cell)}" for cell in row]
    return f'<div class="wide"><table>{"".join(rows)}</table></div>'


def _charts(stream: Stream) -> Iterator[str]:
    means, title = stream.mean_latency_by_item, "Latency of each item"
    lines = [means]
    if means.step > 1:
        lines, title = (
            [stream.max_latency_by_item, means],
            f"{title}: mean and worst of every {means.step:,.0f}",
        )
    yield charts.steps(title, lines, stream.items, brief, duration, whole=True)
    batches = stream.items / max([1, *[stage.batch.mean for stage in stream.stages[1:-1]]])
    steps = max(batches / BATCHES_A_STEP, FEWEST_STEPS) * stream.elapsed / max(stream.seconds, 1e-9)
    rates = charts.coarser(stream.throughput_over_time, int(steps))
    yield charts.steps("Items a second, with the warm-up", [rates], stream.elapsed, duration, brief)
    rows = [
        (row[0], stage.use) for row, stage in zip(tables.stage_table(stream).rows, stream.stages, strict=True)
    ]
    yield charts.strips("Stage use: the share of replicas that are busy", rows, stream.elapsed, duration)
