"""Line charts and heat maps as SVG, which needs no script."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from html import escape

from spar.profiling.figures import Series
from spar.profiling.units import share

WIDTH, HEIGHT = 860, 190
LEFT, RIGHT, TOP, BOTTOM = 110, 24, 10, 26
STRIP = 22
LONGEST_LABEL = 15

Format = Callable[[float], str]


def _ticks(most: float, count: int, smallest: float = 0.0) -> list[float]:
    """Round numbers from 0 to at least `most`."""
    rough = max(most / count, smallest, 1e-12)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    return [n * step for n in range(max(math.ceil(most / step), 1) + 1)]


def _x(value: float, end: float) -> float:
    return LEFT + (WIDTH - LEFT - RIGHT) * min(value / (end or 1), 1)


def _label(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _frame(
    title: str, height: int, end: float, across: Format, parts: list[str], smallest: float = 0.0
) -> str:
    ticks = [tick for tick in _ticks(end, 8, smallest) if tick <= end]
    parts += [_label(_x(tick, end), height - 7, across(tick), "middle") for tick in ticks]
    picture = f'<svg viewBox="0 0 {WIDTH} {height}" role="img">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{escape(title)}</figcaption>{picture}</figure>"


def steps(
    title: str, lines: Sequence[Series], end: float, across: Format, up: Format, whole: bool = False
) -> str:
    """The last line is the main one. A `whole` axis counts."""
    ticks = _ticks(max([value for line in lines for value in line.values], default=0) or 1, 4)

    def y(value: float) -> float:
        return HEIGHT - BOTTOM - (HEIGHT - BOTTOM - TOP) * value / ticks[-1]

    parts = []
    for tick in ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {y(tick):.1f}H{WIDTH - RIGHT}"/>')
        parts.append(_label(LEFT - 8, y(tick) + 4, up(tick), "end"))
    for line in lines:
        path = "".join([f"V{y(v):.1f}H{_x((n + 1) * line.step, end):.1f}" for n, v in enumerate(line.values)])
        kind = "main" if line is lines[-1] else "other"
        parts.append(f'<path class="{kind}" d="M{LEFT} {y(0):.1f}{path}V{y(0):.1f}"/>')
    return _frame(title, HEIGHT, end, across, parts, float(whole))


def strips(title: str, rows: Sequence[tuple[str, Series]], end: float, across: Format) -> str:
    """A band for each row, filled as high as its values from 0 to 1."""
    parts = []
    for n, (name, line) in enumerate(rows):
        base, shown = TOP + (n + 1) * (STRIP + 4), name[: LONGEST_LABEL - 1] + "…"
        parts.append(_label(LEFT - 8, base - 6, name if len(name) <= LONGEST_LABEL else shown, "end"))
        band = f'x="{LEFT}" y="{base - STRIP}" width="{WIDTH - LEFT - RIGHT}" height="{STRIP}"'
        mean = sum(line.values) / max(len(line.values), 1)
        path = "".join(
            [
                f"V{base - STRIP * min(v, 1):.1f}H{_x((m + 1) * line.step, end):.1f}"
                for m, v in enumerate(line.values)
            ]
        )
        parts.append(
            f'<g><title>{escape(name)}: {share(mean)}</title><rect class="band" {band}/>'
            f'<path class="use" d="M{LEFT} {base}{path}V{base}"/></g>'
        )
    return _frame(title, TOP + len(rows) * (STRIP + 4) + BOTTOM, end, across, parts)


def coarser(line: Series, most: int) -> Series:
    """With at most so many values, each the mean of some."""
    size = max(math.ceil(len(line.values) / max(most, 1)), 1)
    parts = [line.values[n : n + size] for n in range(0, len(line.values), size)]
    return Series(line.step * size, [sum(part) / len(part) for part in parts])
