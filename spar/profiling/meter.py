"""Follows one run of a stream: when each item set out, and when the last stage was done with it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter, process_time
from typing import TYPE_CHECKING, Any

import numpy as np

from spar.profiling.pacing import Pacer
from spar.profiling.stages import Jobs, Lane, StageMeter
from spar.profiling.tallies import Pauses
from spar.profiling.ticker import Probe

if TYPE_CHECKING:
    from spar.observing import Outline
    from spar.profiling.recorder import Recorder
    from spar.profiling.streams import StreamTotals
    from spar.runtime.channel import Slot
    from spar.runtime.workers import Job, Worker

LONG_LOG = 1 << 14  # numbers, from which they are summed up and dropped


class StreamMeter:
    def __init__(self, recorder: Recorder, stream: Outline, totals: StreamTotals, began: float) -> None:
        self._recorder, self.totals, self._is_ordered = recorder, totals, stream.ordered
        self.began, self.origin = began, began - totals.elapsed  # runs follow each other in time
        self._caller = recorder.threads.own
        self.outer = self._caller.stage  # of another stream, inside which this one runs
        shares = any(step.main_thread for step in stream.steps)
        self.stages = [
            StageMeter(self, each, recorder.threads, shares and each.shape.executor == "caller")
            for each in totals.stages
        ]
        for before, stage in zip(self.stages, self.stages[1:], strict=False):
            stage.before = before
        self.pauses, self.compiling = Pauses(), Pauses()
        self.preparing: dict[object, float] = {}  # since when, for each pause that is not over
        self.pacer = Pacer(recorder.rate, self) if recorder.rate and not self.outer else None
        self._born: list[float] = []  # in the order in which the items reach the last stage
        self._done: list[float] = []
        self.first_done = self.ended = self._unsteady_cpu = self._cpu = 0.0
        self._has_stopped = self._has_summed = False
        self._in_hand: Lane | None = None

    def attach(self, workers: Sequence[Worker]) -> None:
        self._follow_source(workers[0], self.stages[0], self._born)
        for worker, stage in zip(workers[1:], self.stages[1:], strict=False):
            stage.follow(worker, workers[0])
            if not self._is_ordered and worker.step.replicas > 1:
                self._born = _reorder(worker, self._born)
        self.pauses.add(self.began, perf_counter())
        self._cpu = process_time()

    def _follow_source(self, worker: Any, stage: StageMeter, born: list[float]) -> None:
        work, items, pacer, stamp = worker.work, worker.items, self.pacer, born.append
        lane: Lane
        due: float | None = None

        def begin() -> None:
            nonlocal lane
            lane = stage.begin(0)

        def end(is_blocked: bool) -> None:
            stage.given -= lane.items  # which this counts again
            stage.end(lane, is_blocked)

        def timed_work(job: Job) -> None:
            begin()
            try:
                work(job)
            finally:
                end(True)

        def stamped() -> Iterator[Any]:
            for item in items:
                if (type(item) is tuple or type(item) is dict) and not self.ended:  # and not the source's end
                    stamp(due or perf_counter())
                    stage.given += 1
                    lane.items += 1
                yield item

        def paced(pacer: Pacer) -> Iterator[Any]:
            nonlocal due
            while not self.ended:
                end(False)
                due = pacer.wait(may_hold=not is_on_caller)
                begin()
                if due is None:
                    break
                yield next(source)
            if not self._has_stopped:  # only the profile has ended
                yield from source

        stage.belongs_to(worker)
        source, is_on_caller = stamped(), worker.step.main_thread
        vars(worker).update(work=timed_work, items=paced(pacer) if pacer else source)

    def timed(self, items: Iterable[Any], count: int) -> Iterable[Any]:
        return self._timed(items, count) if count and not self.ended else items

    def _timed(self, items: Iterable[Any], count: int) -> Iterator[Any]:
        stage, done = self.stages[-1], self._done.append
        lane = self._in_hand = stage.begin(count)
        lane.items = 0
        for item in items:
            yield item
            done(perf_counter())
            lane.items += 1
        self._in_hand = None
        stage.end(lane, False)

    def stop(self, has_failed: bool) -> None:
        if self._in_hand:  # the last stage has left the loop
            if not has_failed:
                self._done.append(perf_counter())
                self._in_hand.items += 1
            self.stages[-1].end(self._in_hand, False)
        # Generators' streams need not end in the reverse of the order in which they began.
        while self.outer and self.outer.stream._has_stopped and self.outer.stream._caller is self._caller:
            self.outer = self.outer.stream.outer
        self._caller.stage, self._has_stopped = self.outer, True
        self._recorder.close(self)

    def finish(self) -> None:
        """The stream has ended, or the profile has."""
        self.ended, self._cpu = perf_counter(), self.cpu
        self.totals.elapsed += self.ended - self.began
        for stage in self.stages:
            stage.finish(self.ended)
        if self.pacer:
            self.pacer.stop()

    @property
    def cpu(self) -> float:
        if self.ended or not self._cpu:
            return self._cpu
        return max(process_time() - self._cpu - self._unsteady_cpu, 0)

    def paused(self, began: float, ended: float, stage: StageMeter, is_compiling: bool, cpu: float) -> None:
        """One of its threads has warmed up. The stream stood still only once no other replica got on."""
        began = max(began, stage.latest)
        for pauses in (stage.pauses, self.pauses, *[self.compiling] * is_compiling):
            pauses.add(began, ended)
        stage.cpu -= cpu
        self._unsteady_cpu += cpu

    def tick(self, probe: Probe) -> bool:
        """Says whether it is time to sum up."""
        if not self.preparing and self.pauses.spans and probe.woke > self.pauses.spans[-1][1]:
            self.totals.add_probe(probe)
        return max(len(self._done), *[len(stage.log) for stage in self.stages]) > LONG_LOG

    def sum_up(self, totals: StreamTotals, keep: bool) -> None:
        """Adds the finished items and jobs. Needs the recorder's lock."""
        if not self._has_summed:
            self._has_summed = not keep
            for stage in self.stages:
                if cold := stage.cold_start():
                    stage.pauses.add(*cold)
                    self.pauses.add(*cold)
        done = np.array(self._done[:])
        if self.ended:  # a generator's stream may have gone on
            done = done[done <= self.ended]
        born = np.array(self._born[: done.size])
        if done.size and not self.first_done:
            self.first_done = float(done[0])
        if not keep:
            del self._done[: done.size], self._born[: done.size]
        totals.add_items(done - self.origin, self.pauses.net(born, done))
        for stage, own in zip(self.stages, totals.stages, strict=True):
            own.add_jobs(jobs := stage.jobs(keep), stage)
            if not keep:
                self._trace(own.shape.name, jobs)

    def _trace(self, name: str, jobs: Jobs) -> None:
        spans = self._recorder.spans
        spans.add(jobs.track, spans.label(name, "items"), jobs.began, jobs.ended, jobs.items)

    @property
    def has_finished_an_item(self) -> bool:
        return bool(self.first_done or self._done)


class _StampedSlot:
    """Publishes an item's time of birth in the place that the item gets."""

    def __init__(self, slot: Slot, stamps: list[float], born: list[float], lock: threading.Lock) -> None:
        self._publish, self._stamps, self._born, self._lock = slot.items.append, iter(stamps), born, lock

    @property
    def items(self) -> _StampedSlot:
        return self

    def append(self, item: Any) -> None:
        with self._lock:
            self._born.append(next(self._stamps, 0.0))
            self._publish(item)

    def extend(self, items: Iterable[Any]) -> None:
        for item in items:
            self.append(item)


def _reorder(worker: Worker, before: list[float]) -> list[float]:
    """Gives the times of birth in the order in which items leave this unordered farm."""
    claim: Callable[[], Job | None] = worker.claim
    after, lock = list[float](), threading.Lock()

    def stamped_claim() -> Any:
        if not (job := claim()):
            return None
        items, slot = job
        stamps = before[: len(items)]
        del before[: len(items)]
        return items, _StampedSlot(slot, stamps, after, lock)

    vars(worker)["claim"] = stamped_claim
    return after
