"""Sums up the launches of one pure loop."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Hashable
from types import CodeType

from spar.profiling import figures
from spar.profiling.spans import Spans
from spar.profiling.tallies import Histogram, Pauses, drained

LONG_LOG = 1 << 13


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


class LoopTotals:
    def __init__(self, code: CodeType, stage: object, is_automatic: bool, spans: Spans) -> None:
        self.code, self.stage, self._is_automatic, self._spans = code, stage, is_automatic, spans
        self.place = code.co_filename, code.co_firstlineno
        self.name = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
        self._label = spans.label(f"loop {self.name}", "items")
        self.log: list[float] = []  # for each launch: its track, two times, its warm-up and its items
        self.devices: defaultdict[str, int] = defaultdict(int)
        self.runs = self.launches = self.iterations = 0
        self.seconds = self.computing = 0.0
        self.warmup, self.compiling = Pauses(), Pauses()
        self.work: dict[tuple[str, Hashable], Work] = {}  # by its kind and what it is like
        self.warning = ""
        self._latency = Histogram()

    def sum_up(self) -> None:
        """Needs the recorder's lock."""
        track, began, ended, paused, items = drained(self.log, 5)
        seconds = (ended - began - paused).clip(0)
        self.runs, self.launches = self.runs + int(items.sum()), self.launches + items.size
        self.seconds += float(seconds.sum())
        self._latency.add(seconds)
        self._spans.add(track, self._label, began, ended, items)

    def figures(self) -> figures.Loop:
        self.sum_up()
        seconds, nbytes, work = Counter[str](), Counter[str](), self.work.copy()
        for (kind, _), each in work.items():
            seconds[kind] += each.total  # type: ignore[assignment]
            nbytes[kind] += each.nbytes
        return figures.Loop(
            *self.place,
            is_automatic=self._is_automatic,
            devices=dict(Counter(self.devices.copy()).most_common()),
            runs=self.runs,
            launches=self.launches,
            iterations=self.iterations,
            seconds=self.seconds,
            throughput=self.runs / max(self.seconds, 1e-9),
            latency=self._latency.latency(),
            warmup=self.warmup.seconds,
            compile=self.compiling.seconds,
            upload=float(seconds["upload"]),
            kernel=seconds["kernel"] + self.computing,
            download=float(seconds["download"]),
            uploaded_bytes=nbytes["upload"],
            downloaded_bytes=nbytes["download"],
            is_sampled=any([each.was_skipped for each in work.values()]),
            warning=self.warning,
        )
