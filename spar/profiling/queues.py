"""Stands in for an accelerator's queue, and times its copies and kernels with the device's own events."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from spar.devices.driver import Kernel, Queue, Timing
    from spar.profiling.recorder import Recorder

# Timing costs some microseconds, so of brief work that is alike, only the first and then a sample get it.
ALWAYS_TIMED, BRIEF_SECONDS, SAMPLE_SECONDS = 8, 3e-3, 20e-3
PROMPT_SECONDS = 100e-6  # of a call that has not had to wait for the GIL
BUILD_SECONDS = 10e-3  # that a kernel's first launch is late, from which its driver was still compiling it


class Work:
    """Copies or kernels on an accelerator that are alike. One that was not timed counts as the one before."""

    __slots__ = ("count", "doubtful", "due", "label", "latest", "nbytes", "seconds", "untimed", "was_skipped")

    def __init__(self, label: int) -> None:
        self.label, self.count, self.nbytes, self.untimed = label, 0, 0, 0
        self.seconds = self.latest = self.doubtful = self.due = 0.0
        self.was_skipped = False

    def add(self, seconds: float) -> None:
        untimed, self.untimed = self.untimed, 0
        self.seconds += seconds + untimed * (self.latest or seconds)
        self.latest = seconds

    def add_doubtful(self, most_seconds: float) -> None:
        self.untimed += 1
        self.doubtful = min(self.doubtful or most_seconds, most_seconds)

    @property
    def total(self) -> float:
        return self.seconds + self.untimed * (self.latest or self.doubtful)


class Timed(NamedTuple):
    work: Work
    timing: Timing
    called: float
    call_seconds: float
    nbytes: int
    new_loop: CodeType | None  # if this is the first such launch of its kernel


class TimedQueue:
    def __init__(self, queue: Queue, recorder: Recorder, track: int) -> None:
        self.inner, self._recorder, self._track = queue.with_timing(), recorder, track
        self._pending: list[Timed] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def with_timing(self) -> TimedQueue:
        return self

    def raw_upload(self, target: int, host: int, nbytes: int) -> None:
        if nbytes:
            self._do("upload", nbytes.bit_length(), nbytes, self.inner.raw_upload, target, host, nbytes)

    def raw_download(self, host: int, source: int, nbytes: int) -> None:
        if nbytes:
            self._do("download", nbytes.bit_length(), nbytes, self.inner.raw_download, host, source, nbytes)

    def raw_launch(
        self, kernel: Kernel, blocks: tuple[int, ...], threads: tuple[int, ...], args: Sequence[Any]
    ) -> None:
        like = id(kernel), math.prod(blocks).bit_length()
        self._do("kernel", like, 0, self.inner.raw_launch, kernel, blocks, threads, args)

    def _do(self, kind: str, like: Hashable, nbytes: int, raw: Callable[..., None], *args: Any) -> None:
        recorder = self._recorder
        # An array may come back well after its loop, and on another stage's thread.
        if not (loop := recorder.threads.own.loop or recorder.latest_loop):
            return raw(*args)
        if not (work := loop.work.get((kind, like))):
            with recorder.lock:
                label = recorder.spans.label(f"{kind} {loop.name}", "bytes" if nbytes else "")
                work = loop.work.setdefault((kind, like), Work(label))
        work.count += 1
        work.nbytes += nbytes
        now = perf_counter()
        if now < work.due and work.count > ALWAYS_TIMED and work.latest < BRIEF_SECONDS and recorder.samples:
            work.untimed += 1
            work.was_skipped = True
            return raw(*args)
        work.due = now + SAMPLE_SECONDS
        new_loop = loop.code if kind == "kernel" and work.count == 1 else None
        timing = self.inner.measure(raw, *args)
        self._pending.append(Timed(work, timing, now, perf_counter() - now, nbytes, new_loop))

    def wait(self) -> None:
        self.inner.wait()
        self._read()

    def is_done(self) -> bool:
        if is_done := self.inner.is_done():
            self._read()
        return is_done

    def _read(self) -> None:
        pending, self._pending = self._pending, []
        ended = 0.0
        for work, timing, called, call_seconds, nbytes, new_loop in pending:
            ready = max(called, ended)
            began, ended = timing()
            seconds = ended - began
            if new_loop and began - ready > BUILD_SECONDS:
                self._recorder.prepared(new_loop, ready, began)
            # Then the second event was queued late, and the work may have been over long before it.
            if (
                PROMPT_SECONDS < call_seconds
                and call_seconds / 2 < seconds < call_seconds + PROMPT_SECONDS / 2
            ):
                work.add_doubtful(seconds)
                work.was_skipped, ended = True, began + min(work.latest or seconds, seconds)
            else:
                work.add(seconds)
            self._recorder.spans.add_one(self._track, work.label, began, ended, nbytes)
