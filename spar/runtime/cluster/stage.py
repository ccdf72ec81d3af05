"""A stage as a cluster's worker runs it: with the batched launches and compiling of a local one."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from spar import cancellation
from spar.runtime.batching import Window
from spar.runtime.channel import Bell, Channel
from spar.runtime.items import Exit, Item, Scope
from spar.runtime.local_workers import local_worker
from spar.runtime.remote.stage import Outcome, Stage
from spar.runtime.residency.copies import Hidden, expose
from spar.runtime.steps import Step
from spar.runtime.workers import StageWorker, Worker

_setting_up = threading.RLock()


class _Replica:
    """A stage's local worker between two channels of its own, driven by the thread that calls it."""

    def __init__(self, step: Step, defer: str) -> None:
        bell, window = Bell(threading.RLock()), Window(sys.maxsize)
        self._input, self._output = Channel(bell, True), Channel(bell, True)
        before = Worker(Step(step.function, " ".join(step.takes)), bell, self._input, window)
        self.worker = local_worker(step, [before], self._output, window, Scope(lambda: None), {}, defer)

    def run(self, items: list[Any], deadline: float) -> list[Item]:
        worker, results = self.worker, list[Item]()
        self._input.reserve(len(items)).items.extend(items)
        check = cancellation.is_cancelled.get()
        cancellation.is_cancelled.set(lambda: worker.cancelled)
        try:
            while not worker.cancelled and (job := worker.claim()):
                worker.work(job)
                results += job[1].items
                if not results or _is_final(results[-1]) or perf_counter() > deadline:
                    break
        finally:
            cancellation.is_cancelled.set(check)
            self._input.clear()
            self._output.clear()
            worker.failures.clear()
        return results


def _is_final(item: Item) -> bool:
    return isinstance(item, Exit) and item.final


class ClusterStage(Stage):
    LONGEST_SECONDS = 0.5

    def __init__(self, step: Step, defer: str) -> None:
        super().__init__(step)
        self._gives, self._defer, self._batch = " ".join(step.gives), defer, step.batch
        self._is_stateless = step.replicated and not (step.state or step.shown)
        self._may_compile = not step.sets_up and step.executor != "process"
        self._is_set_up, self.is_cancelled = not step.sets_up, False
        self._replicas: list[_Replica] = []
        self._idle: list[_Replica] = []

    def run(self, items: list[tuple[Any, ...]]) -> list[Outcome]:
        if not self._is_set_up:  # a worker's threads share its copies, and must not use one half made
            with _setting_up:
                if not self._is_set_up:
                    outcomes, self._is_set_up = self._run(items), True
                    return outcomes
        return self._run(items)

    def _run(self, items: list[tuple[Any, ...]]) -> list[Outcome]:
        if self.is_cancelled:
            return []
        if not self._is_stateless:
            return super().run(items)
        with self._replica() as replica:
            if type(replica.worker) is StageWorker:  # which has nothing to gain from its items' company
                return super().run(items)
            results = replica.run(items, perf_counter() + self.LONGEST_SECONDS)
        if Hidden.expose:  # what a later stage was to find on the device
            expose(*(value for each in results for value in _values(each)))
        return [*map(self._outcome, results)]

    @contextmanager
    def _replica(self) -> Iterator[_Replica]:
        try:
            replica = self._idle.pop()
        except IndexError:
            step = Step(self.function, self._gives, replicate=1, batch=self._batch)
            step.may_compile = self._may_compile
            self._replicas.append(replica := _Replica(step, self._defer))
        if self.is_cancelled:
            replica.worker.cancel()
        yield replica
        self._idle.append(replica)  # unless an exception has left it in some other state

    def cancel(self) -> None:
        """Its batches end after the item that they are on."""
        self.is_cancelled = True
        for replica in self._replicas[:]:
            replica.worker.cancel()

    def close(self) -> None:
        """Once no batch is running."""
        while self._replicas:
            self._replicas.pop().worker.forget()
        self._idle.clear()


def _values(item: Item) -> Any:
    return item if isinstance(item, tuple) else (item.value, *item.values.values())
