"""Measures the pure loops of a remote stage where they run, for the caller's profile."""

from __future__ import annotations

from typing import NamedTuple

from spar import observing
from spar.profiling import figures
from spar.profiling.recorder import Recorder


class RemoteLoop(NamedTuple):
    figures: figures.Loop  # of one batch
    seconds: list[float]  # of each launch


class RemoteWork(NamedTuple):
    loops: list[RemoteLoop]
    warmup: float


class Deputy(Recorder, observing.Deputy):
    def __init__(self) -> None:
        super().__init__(rate=None, sample=True)
        self.spans.is_full = True  # another machine's clock has no place in the trace
        self._reported: dict[tuple[str, int], figures.Loop] = {}
        self._paused = 0.0

    def meter(self, stream: observing.Outline) -> None:
        """A stream inside the stage counts as the stage's own work."""

    def report(self) -> RemoteWork | None:
        loops = []
        with self.lock:
            for totals in self._loops.values():
                seconds, now = totals.sum_up(), totals.figures()
                before, self._reported[totals.place] = self._reported.get(totals.place), now
                if now != before:
                    new = now.plus(before, -1) if before else now
                    loops.append(RemoteLoop(new, seconds.tolist()))
        before_pause, self._paused = self._paused, self.threads.own.paused
        return RemoteWork(loops, self._paused - before_pause) if loops else None
