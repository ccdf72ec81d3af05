"""The caller's side of a stage on a cluster. It has threads for as many batches as keep the cluster busy."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import cast

from spar.arguments import MOST_REPLICAS
from spar.runtime.batching import Window
from spar.runtime.channel import Channel
from spar.runtime.cluster.connection import Cluster
from spar.runtime.cluster.link import DaskLink
from spar.runtime.cluster.placing import lookout_for, stays
from spar.runtime.cluster.stage import ClusterStage
from spar.runtime.items import Item, Scope
from spar.runtime.remote import failures
from spar.runtime.remote.program import Program
from spar.runtime.remote.worker import RemoteSizes, RemoteWorker, Trip, Values
from spar.runtime.steps import Step
from spar.runtime.workers import Job, Worker

DEPTH = 3  # batches for each replica: one runs, one waits at its worker, and one is on its way there or back
ROOM = DEPTH + 1  # in the stream's window, where results also wait for earlier ones
LIGHT_ITEMS = 1024  # in the window for each replica


class _Sizes(RemoteSizes):
    PLAIN_SECONDS = LAUNCH_SECONDS = 0.2  # a task costs its worker a few milliseconds
    LARGEST = RemoteSizes.LARGEST_PLAIN
    GROWTH = 32  # each step takes a round trip, and a batch that turns out too large is handed back

    def __init__(self, step: Step) -> None:
        super().__init__(step.code, None, 1, step.launches)
        self._together = step.batch or 1  # `spar.batch` is for the launches, of which a task may have several
        self.replicas = self.fitting = self.least = 1

    @property
    def full(self) -> int:
        return min(max(self.size, self._together), self.most, self.fitting)

    def take(self, waiting: int) -> int:
        share = max(-(-waiting // self.replicas), self.least, self._together)
        return min(share, self.full, waiting)


class ClusterWorker(RemoteWorker):
    def __init__(
        self,
        step: Step,
        before: list[Worker],
        output: Channel,
        window: Window,
        scope: Scope,
        hire: Callable[[Worker], None],
        *,
        cluster: Cluster,
        program: Program,
    ) -> None:
        """`hire` starts another thread for it."""
        self._cluster, self._program, self._hire = cluster, program, hire
        self._may_run_here, self._local_replicas, self._is_here = not step.is_remote, step.replicas, False
        self._lookout = lookout_for(step)
        step.is_remote = step.is_on_cluster = True
        step.executor = cluster.client
        super().__init__(step, before, output, window, scope)
        step.replicas = 0  # the most that it has had
        self._fit()
        self.threads = self._most_busy

    def _connect(self) -> None:
        self.sizes = self._sizes = self._cut = _Sizes(self.step)
        self._link = DaskLink(self._cluster, self._program, self.step.name, self._refit, self.step.warn)

    def _fit(self) -> None:
        """To the workers that there are now. Batches wait at them only if that cannot exceed `replicate`."""
        step, threads = self.step, max(self._cluster.threads, 1)
        replicas = self._cut.replicas = min(threads, step.most_replicas or MOST_REPLICAS)
        is_deep = replicas == threads and step.replicated and not self._steps_state
        self._most_busy = min(replicas * (DEPTH if is_deep else 1), MOST_REPLICAS)
        self._most_trips = replicas if is_deep else 1
        if replicas > step.replicas:
            for worker in (*self._before, self):
                if not worker.step.waits_for_last:
                    worker.window.extend(ROOM * (replicas - step.replicas), LIGHT_ITEMS * replicas)
            step.replicas = replicas

    def _refit(self) -> None:
        with self.wakeup.lock:
            if not (self.exhausted or self._is_here):
                self._fit()
                while self.threads < self._most_busy:
                    self.threads += 1
                    self._program.context.copy().run(self._hire, self)
                for worker in (*self._before, self):
                    worker.deliver(0)  # which wakes one that a smaller window has held back
                self.wakeup.ring()

    def share(self, in_flight: int) -> None:
        self.sizes.most = -(-in_flight // self._cut.replicas)

    def claim(self) -> Job | None:
        sizes, window = self._cut, min([worker.window.items for worker in (*self._before, self)])
        sizes.fitting = max(window // (ROOM * sizes.replicas), 1)
        sizes.least = min(-(-sizes.size // 4), sizes.full) if self.busy >= sizes.replicas else 1
        return super().claim()

    def _holds_out(self, waiting: int) -> bool:
        """While every replica has a batch, a few more items are not worth a task, nor is an untimed one."""
        most = self._most_busy if any(self.remote_seconds) else self._cut.replicas
        return self.busy >= most or waiting < self._cut.least

    def cancel(self) -> None:
        super().cancel()
        cast(ClusterStage, self._stage).cancel()

    def forget(self) -> None:
        super().forget()
        cast(ClusterStage, self._stage).close()
        self._hire = lambda worker: None

    def _send(self, items: list[Values]) -> Trip:
        if self._is_here:
            return self._run_here(items)
        with self._lookout.lock:
            changed = self._lookout.changed()
        if changed:
            return self._come_back(items, f"`{changed}` has changed since the stream started")
        return super()._send(items)

    def _obstructed(self, items: list[Values], error: Exception) -> Trip:
        """The program has not asked for copies, so what they cannot do is no error."""
        if not self._may_run_here:
            return super()._obstructed(items, error)
        return self._come_back(items, failures.problem_in(str(error), self.step.place))

    def _come_back(self, items: list[Values], reason: str) -> Trip:
        with self.wakeup.lock:
            self._is_here, self._most_trips = True, 1
            self._most_busy = self._cut.replicas = min(self._local_replicas, self.threads)
        try:
            stays(self.step, reason, " from now on")
        except Warning as warning:
            return self._failed(items, warning)
        return self._run_here(items)

    def _run_here(self, items: list[Values]) -> Trip:
        def results() -> list[Item]:
            began, outcomes = perf_counter(), self._stage.run(items)
            self._record(len(outcomes), perf_counter() - began, 0.0)
            return [*map(self._result, items, items, outcomes)]

        return items, results
