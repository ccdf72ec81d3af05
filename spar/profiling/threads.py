"""What the recorder knows of each thread."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from spar.profiling.spans import THREADS, Spans

if TYPE_CHECKING:
    from spar.profiling.loops import LoopTotals
    from spar.profiling.stages import StageMeter


class Thread:
    __slots__ = ("calls", "is_interpreting", "loop", "native_id", "paused", "stage", "track")

    def __init__(self, track: int) -> None:
        self.track, self.native_id = track, threading.get_native_id()
        self.stage: StageMeter | None = None  # for which it works
        self.loop: LoopTotals | None = None  # that it has reached last
        self.calls: list[tuple[LoopTotals, StageMeter | None, float, float, int]] = []  # that it is inside
        self.is_interpreting = False  # in the latest of them
        self.paused = 0.0  # seconds of warm-up

    def stages(self) -> list[StageMeter]:
        """Its stage, and those of other streams inside which that one runs."""
        stages, stage = [], self.stage
        while stage:
            stages.append(stage)
            stage = stage.stream.outer
        return stages


class Threads(threading.local):
    def __init__(self, spans: Spans, lock: threading.RLock) -> None:
        thread = threading.current_thread()
        with lock:
            self.own = Thread(spans.track(THREADS, thread.name, thread.ident))
