"""A sweep's table and heat maps, for the terminal and for the page."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from html import escape
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from spar.excerpts import counted, printable
from spar.profiling import page, tables, text
from spar.profiling.sweeps import Estimate, Row, Setting, Sweep
from spar.profiling.units import brief, duration, place

WORST, MIDDLE, BEST = (222, 120, 98), (244, 234, 190), (88, 178, 156)  # told apart without red and green too
MOST_COLUMNS = 5  # that fit 80 characters


class Cell(NamedTuple):
    text: str
    colour: str
    is_best: bool = False


class HeatMap(NamedTuple):
    title: str
    corner: str
    heads: list[str]
    rows: list[tuple[str, list[Cell]]]


def described(setting: Setting) -> str:
    return " ".join([f"{name}={value}" for name, value in setting.items()])


def _alike(settings: list[Setting]) -> str:
    common = {
        name: value for name, value in settings[0].items() if all(each[name] == value for each in settings)
    }
    if not settings[1:]:
        return described(common)
    return f"{len(settings)} settings" + f" with {described(common)}" * bool(common)


def _with_error(estimate: Estimate, show: Callable[[float], str]) -> str:
    if estimate.error is None or not estimate.mean:
        return show(estimate.mean)
    error = estimate.error / estimate.mean
    return f"{show(estimate.mean)} ±{error:.{int(error < 0.0095)}%}"


def _unit(sweep: Sweep) -> str:
    return "items/s" if sweep.kind == "streams" else "runs/s"


def summary(sweep: Sweep) -> tables.Section:
    best = sweep.best
    assert best
    rows = [
        [
            "*" if row is best else "+" * sweep.is_efficient(row),
            *row.setting.values(),
            _with_error(row.throughput, brief),
            _with_error(row.p99, duration),
            _with_error(row.worst, duration),
            printable(row.bottleneck)[:12],
        ]
        for row in sweep.rows
    ]
    heads = "", *best.setting, _unit(sweep), "p99", "worst", "bottleneck" * (sweep.kind == "streams")
    fewest, most = min([row.runs for row in sweep.rows]), max([row.runs for row in sweep.rows])
    runs = f"{fewest} to " * (fewest < most) + counted(most, "run")
    facts = [
        ("figures", f"the mean of {runs}" + ", ± its standard error" * (most > 1)),
        ("marks", "* the best; + no other has more throughput and less latency"),
    ]
    result = f"{brief(best.throughput.mean)} {_unit(sweep)}, worst latency {duration(best.worst.mean)}"
    verdict = [("best", f"{described(best.setting)}: {result}")]
    failures: dict[str, list[Setting]] = {}
    for trial in sweep.trials:
        failures.setdefault(trial.failure, []).append(trial.setting)
    verdict += [("failed", printable(f"{_alike(own)}: {cause}")) for cause, own in failures.items() if cause]
    title = f"Sweep of the {sweep.kind[:-1]} at {place(*sweep.place)}"
    return tables.Section(title, facts, [tables.Table(heads, rows, sweep.rows.index(best))], verdict)


def heat_maps(sweep: Sweep) -> Iterator[HeatMap]:
    """Of throughput, then of the worst latency. Of three names, the one with most values goes across."""
    names = [*sweep.trials[0].setting]
    across = max(reversed(names), key=lambda name: len({row.setting[name] for row in sweep.rows}))
    down = [name for name in reversed(names) if name != across]
    columns = [*dict.fromkeys(trial.setting[across] for trial in sweep.trials)]
    lines: dict[tuple[str, ...], dict[str, Row]] = {}
    for row in sweep.rows:
        lines.setdefault(tuple([row.setting[name] for name in down]), {})[row.setting[across]] = row
    firsts = [*dict.fromkeys(key[:1] for key in lines)]
    for title, field, show in (
        (f"Throughput, {_unit(sweep)}", "throughput", brief),
        ("Worst latency", "worst", duration),
    ):
        scores = {id(row): math.log(max(getattr(row, field).mean, 1e-12)) for row in sweep.rows}
        low, high = min(scores.values()), max(scores.values())
        cells = {}
        for row in sweep.rows:
            # A range under a factor of 2 gets paler colours, or noise would look like a difference.
            score = (2 * scores[id(row)] - low - high) / max(high - low, math.log(2))
            colour = _colour(score if field == "throughput" else -score)
            cells[id(row)] = Cell(_with_error(getattr(row, field), show), colour, row is sweep.best)
        rows = [
            (" ".join(key), [cells[id(line[each])] if each in line else Cell("", "") for each in columns])
            for key, line in sorted(lines.items(), key=lambda each: firsts.index(each[0][:1]))
        ]
        yield HeatMap(title, " ".join(down), [f"{across}={each}" for each in columns], rows)


def _colour(score: float) -> str:
    """From -1 to 1."""
    end = BEST if score > 0 else WORST
    return "#" + "".join([f"{round(a + (b - a) * abs(score)):02x}" for a, b in zip(MIDDLE, end, strict=True)])


def in_terminal(sweep: Sweep) -> RenderableType:
    parts = [text.section(summary(sweep))]
    for each in heat_maps(sweep):
        parts += "", Text(each.title, "bold")
        size = MOST_COLUMNS - (len(each.corner) > 7)
        for first in range(0, len(each.heads), size):
            grid = Table(box=None, padding=0, header_style="dim")
            grid.add_column(f" {each.corner} ")
            for head in each.heads[first : first + size]:
                grid.add_column(f" {head} ", justify="right", overflow="fold")
            for name, cells in each.rows:
                shown = [
                    text.Words(f" {cell.text}{'*' if cell.is_best else ' '}", _style(cell))
                    for cell in cells[first : first + size]
                ]
                grid.add_row(f" {name} ", *shown)
            parts.append(grid)
    return text.Trimmed(*parts)


def _style(cell: Cell) -> str:
    return cell.colour and f"{'bold ' * cell.is_best}#10151c on {cell.colour}"


def on_page(sweep: Sweep) -> Iterator[str]:
    section = summary(sweep)
    yield page.section(section._replace(tables=[]))
    for each in heat_maps(sweep):
        rows = ["<tr>" + "".join([f"<th>{escape(head)}" for head in (each.corner, *each.heads)])]
        for name, cells in each.rows:
            rows.append(f"<tr><td>{escape(name)}")
            for cell in cells:
                shown = f"<b>{escape(cell.text)} *</b>" if cell.is_best else escape(cell.text)
                rows.append(f'<td style="background: {cell.colour or "none"}">{shown}')
        table = f'<table class="heat">{"".join(rows)}</table>'
        yield f"<figure><figcaption>{each.title}</figcaption>{table}</figure>"
    yield from map(page.table, section.tables)
