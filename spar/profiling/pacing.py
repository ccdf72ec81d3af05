"""Lets a source's items fall due at a fixed rate, on a clock that stops for the warm-up."""

from __future__ import annotations

import threading
from time import perf_counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spar.profiling.meter import StreamMeter

POLL_SECONDS = 0.001
MOST_LEAD_SECONDS = 10.0  # that the first item has the stream to itself, since it may be waiting for others


class Pacer:
    def __init__(self, rate: float, meter: StreamMeter) -> None:
        self.rate, self._period, self._meter = rate, 1 / rate, meter
        self._count, self._origin = 0, 0.0
        self.lead_in = 0.0, 0.0  # while the second item was held back
        self._going = threading.Lock()
        self._going.acquire()

    def stop(self) -> None:
        self._going.release()

    def wait(self, may_hold: bool) -> float | None:
        """Until the next item is due. Gives that time, or None if the stream has ended."""
        meter = self._meter
        if not self._count:
            self._origin = perf_counter()
        while True:
            now, due = perf_counter(), self._due()
            # Whatever the first item has to start would otherwise leave a backlog.
            is_held = self._count == 1 and may_hold and not meter.has_finished_an_item
            if now < due:
                seconds = min(due - now, 3600)
            elif meter.preparing:
                seconds = POLL_SECONDS
            elif is_held and now < due + MOST_LEAD_SECONDS:
                seconds, self.lead_in = POLL_SECONDS, (due, now)
            else:
                break
            if self._going.acquire(True, seconds):
                return None
        if self._count == 1 and self.lead_in[0]:
            self.lead_in, self._origin, due = (self.lead_in[0], now), now - self._period, now
        self._count += 1
        return due

    def _due(self) -> float:
        due, since = self._origin + self._count * self._period, max(self._origin, self.lead_in[1])
        for start, end in self._meter.pauses.spans:
            if since < start < due:
                due += end - start
        return due
