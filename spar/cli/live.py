"""Shows a profile while its program runs, without coming between the program and its output."""

from __future__ import annotations

import os
from collections.abc import Hashable
from contextlib import suppress
from time import perf_counter, thread_time

from rich.console import Console, RenderableType
from rich.segment import Segments

from spar.excerpts import printable
from spar.profiling import Report, tables, text
from spar.profiling.figures import Figures, Loop, Stream
from spar.profiling.ticker import Probe, Ticker
from spar.profiling.units import counted, duration, number, place

FRAME_SECONDS, LINE_SECONDS = 0.5, 2.0
MOST_SHARE = 0.01  # of the time, that drawing may hold the GIL
_SAVE, _RESTORE, _CLEAR_BELOW = "\x1b7", "\x1b8", "\x1b[J"


class Live:
    """On a terminal it keeps the bottom lines from scrolling, so the program's own progress bars work."""

    def __init__(self, report: Report, console: Console) -> None:
        self._report, self._console = report, console
        self._has_screen = console.is_terminal and not (console.is_dumb_terminal or console.legacy_windows)
        self._reserved = self._rows = 0
        self._counts: dict[Hashable, tuple[int, float]] = {}  # of each stream and loop, and when
        self._shown: Stream | Loop | None = None

    def __enter__(self) -> None:
        self._interval = FRAME_SECONDS if self._has_screen else LINE_SECONDS
        self._ticker = Ticker(self._tick, self._interval)

    def __exit__(self, *_: object) -> None:
        self._ticker.stop()
        if self._reserved and self._ticker.is_own:
            with suppress(OSError):
                self._write(self._release())

    def _tick(self, _: Probe) -> float:
        began = thread_time()
        with suppress(OSError):  # nobody is reading any more
            if line := self._progress(self._report.figures()):
                if self._has_screen:
                    self._draw(line)
                else:
                    self._write(self._rendered(text.Words(line), width=10**4))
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
        columns, rows = os.get_terminal_size(self._console.file.fileno())
        columns, rows, shown = columns or 80, rows or 24, self._shown
        assert shown
        table = tables.stage_table(shown) if isinstance(shown, Stream) else tables.loop_table([shown])
        lines = self._rendered(text.Words(line.ljust(columns), "reverse"), columns).splitlines()[:1]
        lines = (lines + self._rendered(text.Grid(table), columns).splitlines())[: rows // 2]
        frame = ""
        if len(lines) > self._reserved or rows != self._rows:
            frame, count = self._release(), len(lines)
            # Scrolls, if the cursor is in the lines to be taken. Setting the region would move the cursor.
            frame += "\x1bD" * count + f"\x1b[{count}A{_SAVE}\x1b[1;{rows - count}r{_RESTORE}"
            self._reserved, self._rows = count, rows
        top = rows - self._reserved + 1
        body = "".join([f"\x1b[{top + n};1H{each}" for n, each in enumerate(lines)])
        self._write(f"{frame}{_SAVE}\x1b[{top};1H{_CLEAR_BELOW}{body}{_RESTORE}")

    def _release(self) -> str:
        return f"{_SAVE}\x1b[r{_RESTORE}{_CLEAR_BELOW}" if self._reserved else ""

    def _rendered(self, what: RenderableType, width: int) -> str:
        with self._console.capture() as captured:
            self._console.print(
                Segments(self._console.render(what, self._console.options.update_width(width))), crop=False
            )
        return captured.get()

    def _write(self, frame: str) -> None:
        """In one piece, so that the program's output cannot land inside it."""
        os.write(self._console.file.fileno(), frame.encode(self._console.encoding, "replace"))
