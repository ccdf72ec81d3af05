"""Forces the timings under which a stream that shares too much goes wrong."""

from __future__ import annotations

import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from time import perf_counter, sleep
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from spar.checking.records import Loop, Mode, Site
from spar.loader import is_project_file

if TYPE_CHECKING:
    from spar.runtime.channel import Channel
    from spar.runtime.workers import Worker

BUDGET_SECONDS = 1.0  # of short pauses, for all the runs of one stream
PAUSE_SECONDS = 0.002
HELD_ENTRIES = 3  # of one stream, in which each stage waits for the one before it to get ahead
QUIET_SECONDS = 0.02  # in which a step that gives no item is taken to have gone as far as it can
LONGEST_ITEM_SECONDS = 0.2  # that is waited for besides
MOST_WAITS = 10
LINGER_SECONDS, LINGERED_LOOPS = 1.1, 4  # enough to change a time in whole seconds
MOST_EVENTS = 200  # that are traced in one job


class _Progress:
    def __init__(self, output: Channel) -> None:
        self.jobs, self.began, self._output = 0, 0.0, output

    def _state(self) -> tuple[int, int]:
        with self._output.readers.lock:
            return self.jobs, self._output.waiting(sys.maxsize)

    def await_stall(self) -> None:
        """Called as the step's first item arrives, which shows how long one takes."""
        quiet = QUIET_SECONDS + min(2 * (perf_counter() - self.began), LONGEST_ITEM_SECONDS)
        for _ in range(MOST_WAITS):
            state = self._state()
            sleep(quiet)
            if self._state() == state:
                return


class Shaker:
    def __init__(self, mode: Mode) -> None:
        self._mode, self._random = mode, random.Random(mode.repeat)
        self._spent: Counter[Loop] = Counter()  # in microseconds
        self._entries: Counter[Loop] = Counter()
        self._awaited: WeakKeyDictionary[object, _Progress] = WeakKeyDictionary()  # by a last stage's entry
        self._loops: WeakKeyDictionary[Worker, Loop] = WeakKeyDictionary()

    def _has_time(self, loop: Loop) -> bool:
        return self._spent[loop] < BUDGET_SECONDS * 1e6

    def _pause(self, loop: Loop, scale: float = 1.0) -> None:
        if self._has_time(loop):
            seconds = self._random.random() * PAUSE_SECONDS * scale
            self._spent[loop] += 100 + int(seconds * 1e6)
            sleep(seconds)

    def hold_caller(self, entry: object, site: Site) -> None:
        """At each site on the calling thread."""
        if self._mode.lingers:
            is_first = site.loop not in self._spent and len(self._spent) < LINGERED_LOOPS
            sleep(LINGER_SECONDS * is_first)
            self._pause(site.loop)
        elif site.kind == "receives" and self._mode.is_parallel and not self._mode.scatters:
            if before := self._awaited.pop(entry, None):
                before.await_stall()
            self._pause(site.loop)

    def shake(self, workers: Sequence[Worker], entry: object, loop: Loop) -> None:
        self._entries[loop] += 1
        holds = self._entries[loop] <= HELD_ENTRIES and not self._mode.scatters
        before = None
        for worker in workers:
            self._loops[worker] = loop
            before = self._delay(worker, loop, before if holds else None, worker is workers[0])
        if before and holds:
            self._awaited[entry] = before

    def _delay(self, worker: Worker, loop: Loop, before: _Progress | None, is_source: bool) -> _Progress:
        work, progress, scatters = worker.work, _Progress(worker.output), self._mode.scatters

        def delayed(job: Any) -> None:
            if before and not progress.jobs:
                before.await_stall()
            elif not is_source:
                # The first replica is the slowest, so that even two items come out in the wrong order.
                self._pause(loop, 1 if progress.jobs or not scatters else 5)
            progress.jobs += 1
            progress.began = progress.began or perf_counter()
            work(job)
            if scatters and not worker.step.batch and self._has_time(loop):
                worker.sizes.size = self._random.choice((1, 1, 2, 3))

        vars(worker)["work"] = delayed
        return progress

    def run(self, work: Callable[[Any], None], job: Any, worker: Worker) -> None:
        """Does a stage's job, pausing between the user's lines: the GIL alone would hardly ever switch."""
        loop, events = self._loops[worker], 0
        if not (self._mode.scatters and self._has_time(loop)) or sys.gettrace():
            return work(job)

        def trace(frame: FrameType, event: str, _: object) -> Any:
            nonlocal events
            if (events := events + 1) > MOST_EVENTS:
                sys.settrace(None)
            elif event == "line":
                self._pause(loop, 0.5)
            return trace if is_project_file(frame.f_code.co_filename) else None

        sys.settrace(trace)
        try:
            work(job)
        finally:
            sys.settrace(None)
