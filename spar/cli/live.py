"""Shows a profile while its program runs, without coming between the program and its output."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from time import perf_counter, thread_time

from spar.cli.screen import Screen
from spar.excerpts import counted, printable
from spar.profiling import Report, tables, text
from spar.profiling.figures import Figures, Loop, Stream
from spar.profiling.ticker import Probe, Ticker
from spar.profiling.units import duration, number, place

FRAME_SECONDS, LINE_SECONDS = 0.5, 2.0
MOST_SHARE = 0.01  # of the time, that drawing may hold the GIL
_SAVE, _RESTORE, _CLEAR_BELOW = "\x1b7", "\x1b8", "\x1b[J"


class Live:
    """On a terminal it keeps the bottom lines from scrolling, so the program's own progress bars work."""

    def __init__(self, report: Report, screen: Screen) -> None:
        self._report, self._screen = report, screen
        self._interval = FRAME_SECONDS if screen.has_cursor else LINE_SECONDS
        self._reserved = self._rows = 0
        self._counts: dict[Hashable, tuple[int, float]] = {}  # of each stream and loop, and when
        self._shown: Stream | Loop | None = None

    def __enter__(self) -> None:
        self._ticker = Ticker(self._tick, self._interval)

    def __exit__(self, *_: object) -> None:
        self._ticker.stop()
        self._screen.write(self._release())

    def _tick(self, _: Probe) -> float:
        began, screen = thread_time(), self._screen
        with suppress(OSError):  # the terminal has gone
            if line := self._progress(self._report.figures()):
                if screen.has_cursor:
                    self._draw(line)
                else:
                    screen.write(screen.rendered(text.Words(line), width=10**4))
        return max(self._interval, (thread_time() - began) / MOST_SHARE)

    def _progress(self, figures: Figures) -> str:
        """Of the first stream or loop that has got on since the last look."""
        now = perf_counter()
        line = ""
        keyed: list[tuple[Hashable, Stream | Loop]] = [*enumerate(figures.streams)]
        for key, each in [*keyed, *[((loop.file, loop.line), loop) for loop in figures.loops]]:
            count = each.items if isinstance(each, Stream) else each.runs
            before, then = self._counts.get(key, (0, 0.0))
            self._counts[key] = count, now
            if count > before and not line:
                rate = (count - before) / (now - then) if then else each.throughput
                noun = "item" if isinstance(each, Stream) else "run"
                line = f"{place(each.file, each.line)}: {counted(count, noun)}, {number(rate)}/s"
                line += f", p99 {duration(each.latency.p99)}"
                line += printable(f", bottleneck {each.bottleneck}") if isinstance(each, Stream) else ""
                self._shown = each
        return line and f"spar: {line}"

    def _draw(self, line: str) -> None:
        screen, shown = self._screen, self._shown
        columns, rows = screen.size()
        assert shown
        table = tables.stage_table(shown) if isinstance(shown, Stream) else tables.loop_table([shown])
        lines = screen.rendered(text.Words(line.ljust(columns), "reverse"), columns).splitlines()[:1]
        first_columns = screen.rendered(text.Grid(table), columns).partition("\n\n")[0]
        if not (lines := (lines + first_columns.splitlines())[: rows // 2]):
            return
        frame = ""
        if len(lines) > self._reserved or rows != self._rows:
            frame, count = self._release(), len(lines)
            # Scrolls, if the cursor is in the lines to be taken. Setting the region would move the cursor.
            frame += "\x1bD" * count + f"\x1b[{count}A{_SAVE}\x1b[1;{rows - count}r{_RESTORE}"
            self._reserved, self._rows = count, rows
        top = rows - self._reserved + 1
        body = "".join([f"\x1b[{top + n};1H{each}" for n, each in enumerate(lines)])
        screen.write(f"{frame}{_SAVE}\x1b[{top};1H{_CLEAR_BELOW}{body}{_RESTORE}")

    def _release(self) -> str:
        return f"{_SAVE}\x1b[r{_RESTORE}{_CLEAR_BELOW}" if self._reserved else ""
