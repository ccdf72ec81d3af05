"""The observer behind a profile: it hands each event to the stream or the loop that it belongs to.

What needs NumPy is imported at the first event, since a program may make NumPy's settings before that.
"""

from __future__ import annotations

import copy
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter, thread_time
from types import CodeType
from typing import TYPE_CHECKING, Any, cast

from spar import observing
from spar.profiling import advice, figures
from spar.profiling.queues import TimedQueue
from spar.profiling.spans import Spans
from spar.profiling.threads import Threads
from spar.profiling.ticker import Probe, Ticker

if TYPE_CHECKING:
    from spar.devices.base import Device, Jobs, Schedule
    from spar.devices.driver import Queue
    from spar.profiling.loops import LoopTotals
    from spar.profiling.meter import StreamMeter
    from spar.profiling.stages import StageTotals
    from spar.profiling.streams import StreamTotals
    from spar.runtime.launch import Launch
    from spar.runtime.launching import Group
    from spar.runtime.loops import Variant
    from spar.runtime.residency.shortcuts import Shortcut

MOST_STREAMS, MOST_LOOPS = 128, 512
# A young stream is probed often, so that a short one has a verdict on the GIL too.
QUICK_TICKS, QUICK_TICK, SLOW_TICK = 16, 0.02, 0.1
MOST_ENDED = 16
LONG_LOOP_LOG = 1 << 13  # numbers, from which they are summed up and dropped

_NO_CODE = compile("", "other loops", "exec")


class Recorder(observing.Observer):
    def __init__(self, rate: float | None, sample: bool) -> None:
        self.rate, self._sample = rate, sample
        self.lock, self.spans = threading.RLock(), Spans()
        self.threads = Threads(self.spans, self.lock)
        self.latest_loop: LoopTotals | None = None
        self._streams: dict[Hashable, StreamTotals] = {}
        self._running: list[StreamMeter] = []
        self._loops: dict[tuple[StageTotals | None, str, int], LoopTotals] = {}
        self._by_code: dict[tuple[str, int], LoopTotals] = {}  # the latest, for a compile in the background
        self._others: LoopTotals | None = None  # beyond `MOST_LOOPS`
        self._queues: dict[int, int] = {}  # their tracks
        self._queue_counts: Counter[str] = Counter()
        self._ended: list[StreamMeter] = []  # summed up later, so that a program need not wait for that
        self._ticker: Ticker | None = None  # while a stream runs
        self._is_incomplete = False
        self._final: figures.Figures | None = None

    def __enter__(self) -> Recorder:
        observing.observers.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self in observing.observers:  # but not in a forked child
            observing.observers.remove(self)
            with self.lock:
                for meter in self._running[:]:  # of a generator, or another thread
                    self.close(meter)
                self._final = self.figures()
                ticker = self._ticker
            if ticker:
                ticker.stop()

    @property
    def samples(self) -> bool:
        return self._sample or self.spans.is_full

    def _tick(self, probe: Probe) -> float:
        with self.lock:
            for meter in self._running:
                if meter.tick(probe):
                    self._sum_up_ended()  # whose items come first
                    meter.sum_up(meter.totals, keep=False)
            if not self._running:
                self._ticker = None
                return 0
            return (
                QUICK_TICK if min([each.totals.probes for each in self._running]) < QUICK_TICKS else SLOW_TICK
            )

    def figures(self) -> figures.Figures:
        """So far."""
        with self.lock:
            if self._final:
                return self._final
            self._sum_up_ended()
            loops: dict[StageTotals | None, list[figures.Loop]] = {}
            for (stage, *_), loop in sorted(self._loops.items(), key=lambda each: each[1].place):
                if (found := loop.figures()).devices or found.origin != "stage":
                    loops.setdefault(stage, []).append(found)
            streams = []
            for totals in self._streams.values():
                running = [meter for meter in self._running if meter.totals is totals]
                so_far = copy.deepcopy(totals) if running else totals
                for meter in running:
                    meter.sum_up(so_far, keep=True)
                    so_far.add_run(meter, perf_counter())
                streams.append(so_far.figures([loops.get(stage, []) for stage in totals.stages]))
        for stream in streams:
            stream.bottleneck, stream.advice = advice.for_stream(stream)
        for alone in loops.get(None, []):
            alone.advice = advice.for_loop(alone)
        return figures.Figures(streams, loops.get(None, []), self._is_incomplete)

    def meter(self, stream: observing.Outline) -> StreamMeter | None:
        called = perf_counter()
        from spar.profiling.meter import StreamMeter
        from spar.profiling.stages import shapes_of
        from spar.profiling.streams import StreamTotals

        began, shapes = stream.began + perf_counter() - called, shapes_of(stream)  # without those imports
        with self.lock:
            if (key := (stream.place, shapes, stream.latency)) not in self._streams:
                if len(self._streams) >= MOST_STREAMS:
                    self._is_incomplete = True
                    return None
                self._streams[key] = StreamTotals(*key)
            self._running.append(meter := StreamMeter(self, stream, self._streams[key], began))
            self._ticker = self._ticker or Ticker(self._tick, QUICK_TICK)
        return meter

    def close(self, meter: StreamMeter) -> None:
        with self.lock:
            if meter in self._running:
                self._running.remove(meter)
                meter.finish()
                self._ended.append(meter)
                if len(self._ended) > MOST_ENDED:
                    self._sum_up_ended()

    def _sum_up_ended(self) -> None:
        while self._ended:
            meter = self._ended.pop(0)
            meter.sum_up(meter.totals, keep=False)
            meter.totals.add_run(meter, meter.ended)

    @contextmanager
    def preparing(self, loop: CodeType | None) -> Iterator[None]:
        thread, key = self.threads.own, object()
        began, cpu, before, stages = perf_counter(), thread_time(), thread.paused, thread.stages()
        for stage in stages:
            stage.stream.preparing[key] = began
        try:
            yield
        finally:
            thread.paused = before  # this pause covers those inside it
            with self.lock:
                self.prepared(loop, began, perf_counter(), thread_time() - cpu)
                for stage in stages:
                    del stage.stream.preparing[key]

    def prepared(self, loop: CodeType | None, began: float, ended: float, cpu: float = 0.0) -> None:
        """This thread has waited for work that is done once."""
        thread = self.threads.own
        thread.paused += ended - began
        with self.lock:
            for stage in thread.stages():
                stage.stream.paused(began, ended, stage, loop is not None, cpu)
            own = thread.calls[-1][0] if thread.calls else None
            if totals := own or (loop and self._by_code.get((loop.co_filename, loop.co_firstlineno))):
                for pauses in [totals.warmup] * bool(own) + [totals.compiling] * bool(loop):
                    pauses.add(began, ended)
            label = self.spans.label("compile" if loop else "start up", "")
            self.spans.add_one(thread.track, label, began, ended, 0)

    def deputy(self) -> Callable[[], observing.Deputy]:
        from spar.profiling.deputy import Deputy

        return Deputy

    def reported(self, report: object) -> None:
        from spar.profiling.deputy import RemoteWork

        if isinstance(report, RemoteWork) and (stage := self.threads.own.stage):
            now, is_compiling = perf_counter(), any([each.figures.compile for each in report.loops])
            with self.lock:
                for loop, seconds in report.loops:
                    code = _NO_CODE.replace(co_filename=loop.file, co_firstlineno=loop.line)
                    self._totals(code, loop.origin, stage.totals).add_remote(loop, seconds, now)
                if report.warmup:
                    stage.remote_warmup += report.warmup
                    stage.stream.paused(now - report.warmup, now, stage, is_compiling, 0.0)

    def _totals(self, code: CodeType, origin: str, stage: StageTotals | None) -> LoopTotals:
        if not (loop := self._loops.get(key := (stage, code.co_filename, code.co_firstlineno))):
            from spar.profiling.loops import LoopTotals

            with self.lock:
                if len(self._loops) >= MOST_LOOPS:
                    self._is_incomplete = True
                    self._others = self._others or LoopTotals(_NO_CODE, None, "pure", self.spans)
                    return self._others
                loop = self._loops.setdefault(key, LoopTotals(code, stage, origin, self.spans))
                self._by_code[key[1:]] = loop
        return loop

    def entered(self, launches: Sequence[Launch]) -> None:
        thread = self.threads.own
        loop, stage = thread.loop, thread.stage
        if not (loop and loop.code is launches[0].loop.__code__ and loop.stage is (stage and stage.totals)):
            loop = self._own(launches[0])
        self.latest_loop, now = loop, perf_counter()
        if stage:
            if not stage.in_loop:
                stage.in_loop_since = now
            stage.in_loop.add(thread)
        thread.calls.append((loop, stage, now, thread.paused, len(launches)))

    def left(self) -> None:
        thread, now = self.threads.own, perf_counter()
        loop, stage, began, paused, items = thread.calls.pop()
        if stage:
            stage.in_loop.discard(thread)
            stage.in_loops += now - stage.in_loop_since
            stage.in_loop_since = now
        if thread.is_interpreting:
            thread.is_interpreting = False
            loop.interpreted += now - began - (thread.paused - paused)
        loop.log += thread.track, began, now, thread.paused - paused, items
        if len(loop.log) > LONG_LOOP_LOG:
            with self.lock:
                loop.sum_up()

    def _own(self, launch: Launch) -> LoopTotals:
        """The items of a batch may have reached different loops."""
        thread = self.threads.own
        stage = thread.stage.totals if thread.stage else None
        thread.loop = self._totals(launch.loop.__code__, launch.origin, stage)
        return thread.loop

    def launching(
        self, group: Group, device: Device, schedule: Schedule, variant: Variant, batch: list[Jobs]
    ) -> None:
        if not ((loop := self.threads.own.loop) and loop.code is group.form.code):
            loop = self._own(group.launches[0])
        for jobs in batch:
            loop.devices[device.name] += len(jobs.bounds)
            loop.iterations += len(jobs.bounds) * math.prod(jobs.counts)

    def repeating(self, launch: Launch, shortcut: Shortcut) -> None:
        if loop := self.threads.own.loop:
            loop.devices[shortcut.device] += 1
            loop.iterations += shortcut.proof.iterations

    def interpreting(self, launches: Sequence[Launch]) -> None:
        if launches[0].origin != "stage":
            self._own(launches[0]).devices["python"] += len(launches)
            self.threads.own.is_interpreting = True

    def slowed(self, launch: Launch, message: str) -> None:
        if not launch.is_quiet:
            self._own(launch).warning = message

    def computed(self, began: float, ended: float) -> None:
        if loop := self.threads.own.loop:
            loop.computing += ended - began

    def queue(self, queue: Queue) -> Queue:
        own: Any = queue
        while isinstance(own, TimedQueue):  # of another profile
            own = own.inner
        if (track := self._queues.get(id(own))) is None:
            with self.lock:
                self._queue_counts[name := queue.device.name] += 1
                track = self._queues[id(own)] = self.spans.track(name, f"queue {self._queue_counts[name]}", 0)
        return cast("Queue", TimedQueue(queue, self, track))
