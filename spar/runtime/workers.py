"""Runs the source and the stages. `claim` needs the stream's lock and never waits; `work` runs without it."""

from __future__ import annotations

import threading
from collections.abc import Generator
from time import perf_counter
from typing import Any

from spar.cancellation import is_cancelled
from spar.excerpts import refusal
from spar.runtime.batching import BatchSize, Window
from spar.runtime.channel import Channel, Slot
from spar.runtime.items import Break, End, Exit, Failure, Item, Scope, bound, packed
from spar.runtime.steps import Step

Job = tuple[list[Item], Slot]


class Worker:
    """What the threads of one step share."""

    def __init__(self, step: Step, wakeup: threading.Condition, output: Channel, window: Window) -> None:
        self.step, self.wakeup, self.output, self.window = step, wakeup, output, window
        self.sizes = BatchSize(step.code, step.batch, step.replicas, step.launches)
        self.threads = step.replicas
        self.started = 0  # items that it has claimed
        self.delivered = 0  # items that the last stage is done with
        self.held_back = False
        self.exhausted = False  # it claims no more
        self.cancelled = False  # and leaves what it has claimed

    def room(self) -> int:
        room = self.delivered + self.window.items - self.started
        self.held_back = room <= 0
        return max(room, 0)

    def deliver(self, count: int) -> None:
        self.delivered += count
        if self.held_back and self.started - self.delivered <= self.window.items * 3 // 4:
            self.held_back = False
            self.wakeup.notify()

    def cancel(self) -> None:
        self.exhausted = self.cancelled = True
        self.wakeup.notify_all()

    def claim(self) -> Job | None:
        raise NotImplementedError

    def work(self, job: Job) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Called on each thread that has worked for it, at the end."""

    def run(self) -> None:
        is_cancelled.set(lambda: self.cancelled)
        while True:
            with self.wakeup:
                while not (job := None if self.exhausted else self.claim()):
                    if self.exhausted:
                        self.wakeup.notify_all()
                        return
                    self.wakeup.wait()
            self.work(job)
            del job  # or its items would live for as long as this thread waits

    def _as_item(self, result: Any) -> Item:
        if isinstance(result, Exit):
            return result.settle(self.step.gives)
        return packed(self.step.gives, result)


class SourceWorker(Worker):
    def __init__(
        self, step: Step, wakeup: threading.Condition, output: Channel, window: Window, scope: Scope
    ):
        super().__init__(step, wakeup, output, window)
        state = step.takes[len(step.iterable) :]
        self._items: Generator[Any, None, Exit | None] = step.function(
            *step.iterable, *packed(state, scope.read(state))
        )
        step.iterable.clear()  # the generator alone decides how long the user's iterator lives

    def claim(self) -> Job | None:
        if count := min(self.room(), self.sizes.size):
            self.started += count
            return [()] * count, self.output.reserve(count)
        return None

    def work(self, job: Job) -> None:
        places, slot = job
        output, publish, advance, start = self.output, slot.items.append, self._items.__next__, perf_counter()
        item: Any = ()
        for _ in places:
            if self.cancelled:
                return
            try:
                item = advance()
            except StopIteration as stop:
                item = stop.value or End().settle(())
            except BaseException as error:
                item = Failure(error)
            if type(item) is not tuple:
                item = self._as_item(item)
                if isinstance(item, Exit):
                    self.exhausted = True
                    publish(item)
                    output.wake()
                    return
            publish(item)
            if output.hungry:
                output.wake()
        self.sizes.record(len(places), perf_counter() - start)
        self.window.record(item)

    def close(self) -> None:
        self._items.close()


class StageWorker(Worker):
    def __init__(
        self, step: Step, before: list[Worker], output: Channel, window: Window, scope: Scope
    ) -> None:
        self.input, self._before = before[-1].output, before
        super().__init__(step, self.input.readers, output, window)
        self._state = scope.read(step.state)
        # A stage that assigns its state must recall it item by item; the others can as they claim a batch.
        self._steps_state = bool(step.state) and not (step.replicas > 1 or step.launches)

    def claim(self) -> Job | None:
        waiting = self.input.waiting(self.sizes.size * self.step.replicas + 1)
        count = min(self.sizes.take(waiting), self.room())
        if not count or self._holds_out(waiting):
            return None
        items = self.input.take(count)
        self.started += len(items)
        if self.step.state and not self._steps_state:
            items = [self._recall(item) for item in items]
        job = (items, self.output.reserve(len(items))) if items else None
        if self.input.final:
            self.exhausted = True
            self.output.finish(self.input.final)
        elif waiting > count:
            self.input.hungry = False
            self.wakeup.notify()  # another replica, if one is idle
        return job

    def _holds_out(self, waiting: int) -> bool:
        """For more items than are waiting."""
        return False

    def work(self, job: Job) -> None:
        items, slot = job
        start = perf_counter()
        result = self._work_on(items, slot)
        if isinstance(result, Exit) and result.final:
            with self.wakeup:
                self.exhausted = True
                for worker in self._before:  # every earlier item has passed them
                    worker.cancel()
        else:
            self.sizes.record(len(items), perf_counter() - start)
            self.window.record(result)

    def _work_on(self, items: list[Any], slot: Slot) -> Item:
        function, output, publish, stateful = (
            self.step.function,
            self.output,
            slot.items.append,
            self._steps_state,
        )
        for item in items:
            if self.cancelled:
                return Break().settle(())
            if stateful:
                item = self._recall(item)
            if type(item) is tuple:
                try:
                    item = function(*item)
                except BaseException as error:
                    item = self._explained(Failure(error))
                if type(item) is not tuple:
                    item = self._as_item(item)
                if stateful:
                    self._remember(bound(self.step.gives, item))
            publish(item)
            if output.hungry:
                output.wake()
            if type(item) is not tuple and item.final:
                break
        return item  # type: ignore[no-any-return]

    def _remember(self, values: dict[str, Any]) -> None:
        for name in self.step.state:
            if name in values:
                self._state[name] = values[name]

    def _recall(self, item: Item) -> Item:
        """The stage's arguments: the item's values, and an earlier item's where this one has none."""
        values = bound(self._before[-1].step.gives, item)
        self._remember(values)
        return item if isinstance(item, Exit) else packed(self.step.takes, values | self._state)

    def _explained(self, failure: Failure) -> Failure:
        """Turns the read of a variable that only another item has assigned into a refusal."""
        error = failure.value
        if isinstance(error, NameError) and failure.frame:
            for name in self.step.guards:
                if f"variable '{name}'" in str(error) and error.__traceback__:
                    failure.value = refusal(
                        self.step.place[0],
                        error.__traceback__.tb_lineno,
                        f"`{name}` is read before this item has assigned it",
                        "Assign it for every item, or keep it from item to item in one serial stage.",
                    )
        return failure
