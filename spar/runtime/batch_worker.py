"""Runs a stage that yields at its pure loops: a batch of items goes from one loop to the next together."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from time import perf_counter
from types import CodeType
from typing import Any
from weakref import WeakSet

from spar import cancellation, turns
from spar.runtime import launch
from spar.runtime.batching import Window
from spar.runtime.channel import Channel, Slot
from spar.runtime.items import Break, Failure, Item, Scope
from spar.runtime.residency.invariants import Invariants
from spar.runtime.steps import Step
from spar.runtime.workers import StageWorker, Worker

SLOW_SECONDS = 300e-6  # of an item's own code between two loops, which may be a call without the GIL
MOST_ROUNDS = 64  # that are told apart
ENOUGH_BATCHES = 3  # under way, to keep an accelerator busy

_offloaded: WeakSet[CodeType] = WeakSet()  # the stages that last ran on an accelerator


class BatchWorker(StageWorker):
    def __init__(
        self,
        step: Step,
        before: list[Worker],
        output: Channel,
        window: Window,
        scope: Scope,
        invariant: Mapping[int, Any],
    ) -> None:
        super().__init__(step, before, output, window, scope)
        self._stage = launch.Stage(step.code, Invariants(invariant), may_linger=not step.main_thread)
        self._slow_rounds: set[int] = set()  # in which the items' own code is best run side by side
        self._note_device(is_offloaded=step.code in _offloaded)

    def share(self, in_flight: int) -> None:
        self.sizes.most = -(-in_flight // min(self.threads, ENOUGH_BATCHES))

    def _holds_out(self, waiting: int) -> bool:
        """With an accelerator busy, more threads would only be in the way, and small batches cost more."""
        is_busy = self._is_offloaded and self.busy >= ENOUGH_BATCHES and not self._slow_rounds
        return is_busy and waiting < min(self.sizes.size, self.sizes.most)

    def _work_on(self, items: list[Any], slot: Slot) -> Item:
        try:
            return self._work_together(items, slot)
        except cancellation.Cancelled:
            return Break().settle(())
        finally:
            turns.give()
            cancellation.abandon_own(in_haste=self.cancelled)

    def _work_together(self, items: list[Any], slot: Slot) -> Item:
        """Advances every item to its next pure loop, launches once for all of them, and resumes them."""
        function = self.step.function
        places = [n for n, item in enumerate(items) if type(item) is tuple]
        stages, replies = [function(*items[n]) for n in places], list[Any]([None] * len(places))
        for number in itertools.count():
            if not stages or self.cancelled:
                break
            requests, began = [], self._begin_round(number)
            running, places, stages = zip(places, stages, replies, strict=True), [], []
            for n, stage, reply in running:
                try:
                    is_error = reply is not None and type(reply) is not bool
                    requests.append(stage.throw(reply) if is_error else stage.send(reply))
                    places.append(n)
                    stages.append(stage)
                    continue
                except StopIteration as stop:
                    result = stop.value
                except BaseException as raised:
                    result = self._explained(Failure(raised))
                if type(result) is not tuple:
                    result = self._as_item(result)
                items[n] = result
                if type(result) is not tuple and result.final:
                    del items[n + 1 :]
                    break
            is_slow = perf_counter() - began > SLOW_SECONDS * len(replies)
            (self._slow_rounds.add if is_slow else self._slow_rounds.discard)(min(number, MOST_ROUNDS))
            replies = self._serve(requests)
        turns.give()
        cancellation.finish_own()  # what lingers, since the next stage has other queues
        if self.cancelled:
            return Break().settle(())
        slot.items.extend(items)
        if self.output.hungry:
            self.output.wake()
        return items[-1]  # type: ignore[no-any-return]

    def _serve(self, requests: list[Any]) -> list[Any]:
        """For each launch its error or None, and for each series whether it is done."""
        replies: list[Any] = []
        for kind, same in itertools.groupby(requests, type):
            some = [*same]
            if kind is launch.Series:
                replies += self._run_series(some)
            elif failed := next((reply for reply in replies if isinstance(reply, BaseException)), None):
                replies += [failed] * len(some)
            else:
                replies += self._launch(some)
                self._learn(some[0])
        return replies

    def _run_series(self, batch: list[launch.Series]) -> list[bool]:
        if len(batch) == 1 or not self._is_offloaded:
            return [False] * len(batch)
        from spar.runtime.residency import series

        done = series.run(batch, self._stage)
        if done[0]:
            self._learn(batch[0])
        return done

    def _begin_round(self, number: int) -> float:
        if self._is_offloaded and min(number, MOST_ROUNDS) not in self._slow_rounds:
            turns.take()
        else:
            turns.give()
        return perf_counter()

    def _launch(self, launches: list[launch.Launch]) -> list[BaseException | None]:
        try:
            return launch.run_batch(launches, self.step.replicated, self._stage)
        except BaseException as error:
            return [error] * len(launches)

    def _learn(self, launched: launch.Launch | launch.Series) -> None:
        self.sizes.limit(launched.enough)
        if launched.is_offloaded != self._is_offloaded:
            self._note_device(launched.is_offloaded)

    def _note_device(self, is_offloaded: bool) -> None:
        self._is_offloaded = is_offloaded
        (_offloaded.add if is_offloaded else _offloaded.discard)(self.step.code)
        if is_offloaded:
            for worker in (*self._before, self):
                worker.window.widen()
