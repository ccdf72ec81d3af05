"""The caller's side of a remote stage. Each of its threads sends a batch and waits for the reply."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

from spar.deferred import Deferred
from spar.runtime.batching import BatchSize, Window
from spar.runtime.channel import Channel, Slot
from spar.runtime.history import History
from spar.runtime.inspection import MISSING
from spar.runtime.items import UNBOUND, Break, Exit, Failure, Item, Scope, bound
from spar.runtime.remote import changes, failures
from spar.runtime.remote.links import ExecutorLink, Link
from spar.runtime.remote.packing import BATCH, Known, Unpacker
from spar.runtime.remote.program import Program, pack_items
from spar.runtime.remote.stage import Outcome, Stage
from spar.runtime.remote.surroundings import Replay
from spar.runtime.residency.copies import expose
from spar.runtime.steps import Step
from spar.runtime.workers import Job, StageWorker, Worker

Values = tuple[Any, ...]
Trip = tuple[list[Values], Callable[[], list[Item]]]  # some items, and what waits for the first few of them

_NO_STATE = History()  # of the stage's own: entering it only shows that of earlier stages


class RemoteSizes(BatchSize):
    """Goes by the time that a batch takes in its process, without its wait for one."""

    PLAIN_SECONDS = 0.02
    _least_copying = float("inf")

    def record(self, count: int, seconds: float) -> None:
        pass

    def record_remote(self, count: int, working: float, copying: float) -> None:
        """What every batch costs, such as a model that all its items hold, is no reason for smaller ones."""
        self._least_copying = min(self._least_copying, copying)
        super().record(count, working + max(copying - 2 * self._least_copying, 0))


class Obstructed(Exception):
    """The items of a batch could have run in this process, and nothing of their trip has been kept."""


class RemoteWorker(StageWorker):
    _may_run_here = False

    def __init__(
        self, step: Step, before: list[Worker], output: Channel, window: Window, scope: Scope
    ) -> None:
        super().__init__(step, before, output, window, scope)
        self._steps_state = bool(step.state) and step.replicas == 1  # even with pure loops
        self._connect()
        self._stage, self._replay = self._program.stage, Replay()
        merged = {name: n for n, name in enumerate((*step.takes, *self._stage.returns))}
        self._picks = [merged[name] for name in step.gives]
        self._batches, self._has_started = 0, False

    def _connect(self) -> None:
        step = self.step
        self.sizes = self._sizes = RemoteSizes(step.code, step.batch, step.replicas, False)
        self._program = Program(Stage(step))
        self._link: Link
        if isinstance(step.executor, Executor):
            self._link, self._most_trips = ExecutorLink(step.executor, self._program), 1
        else:
            from spar.runtime.remote.pool import Pool

            self._link, self._most_trips = Pool(self._program, step.replicas), step.replicas
            if step.replicated and not self._steps_state:
                self.threads *= 2  # each process finds its next batch waiting

    def claim(self) -> Job | None:
        if not self._has_started:
            self._has_started = True
            self._link.start()
        job = super().claim()
        self._batches += bool(job)
        return job

    def cancel(self) -> None:
        super().cancel()
        self._link.cancel()

    def close(self) -> None:
        with self.wakeup.lock:
            is_last = not self._batches
        if is_last:
            self._link.close()

    def _work_on(self, items: list[Any], slot: Slot) -> Item:
        try:
            item: Item = ()
            for item in self._in_turn(items) if self._steps_state else self._all(items):
                if self.cancelled:
                    return Break().settle(())
                slot.items.append(item)
                if self.output.hungry:
                    self.output.wake()
                if isinstance(item, Exit) and item.final:
                    break
            return item
        finally:
            with self.wakeup.lock:
                self._batches -= 1

    def _in_turn(self, items: list[Item]) -> Iterator[Item]:
        """The state of a serial stage goes out and comes back with each item."""
        for item in items:
            (result,) = self._all([self._recall(item)])
            self._remember(bound(self.step.gives, result))
            yield result

    def _all(self, items: list[Item]) -> Iterator[Item]:
        results = self._results([item for item in items if isinstance(item, tuple)])
        return (next(results) if isinstance(item, tuple) else item for item in items)

    def _results(self, items: list[Values]) -> Iterator[Item]:
        """Items that turn out slow come back undone, and are shared out among the processes."""
        trips, unsent = deque([self._send(items)]), deque[Values]()
        while trips:
            sent, receive = trips.popleft()
            if not (results := receive()):  # it has been cancelled
                yield Break().settle(())
            yield from results
            size, undone = len(results), sent[len(results) :]
            if undone and trips:  # they come before those under way
                trips.appendleft(self._send(undone))
            else:
                unsent.extendleft(reversed(undone))
            while unsent and len(trips) < self._most_trips:
                trips.append(self._send([unsent.popleft() for _ in range(min(size, len(unsent)))]))

    def _send(self, items: list[Values]) -> Trip:
        arguments = [*map(self._arguments, items)]
        if self.step.seeks_cluster:  # the stream was written for threads, and may keep arrays on a device
            expose(*itertools.chain.from_iterable(arguments))
        try:
            frames, contents = pack_items(self._program, arguments)
        except Exception as error:
            return self._send_up_to_obstacle(items, error)
        try:
            receive = self._link.send(frames)
        except Exception as error:
            return self._failed(items, error)

        def results() -> list[Item]:
            known = Known(self._program.known)
            known.add(BATCH, contents, is_referred_to=False)
            try:
                outcomes = self._read(receive(), known)
            except Obstructed as error:
                return self._obstructed(items, error)[1]()
            except Exception as error:
                return self._failed(items, error)[1]()
            return [*map(self._result, items, arguments, outcomes)]

        return items, results

    def _arguments(self, item: Values) -> Values:
        """What only passes through stays here, and so do the updates of earlier stages."""
        return tuple(
            [
                (Deferred() if type(value) is Deferred else value) if is_sent else None
                for value, is_sent in zip(item, self._stage.sent, strict=True)
            ]
        ) + (self._state_for(item) if self.step.shown else ())

    def _state_for(self, item: Values) -> Values:
        for updates in (each for each in item if type(each) is Deferred):
            _NO_STATE.enter(0, updates)
        return tuple([getattr(holder, name, MISSING) for holder, name in self.step.shown])

    def _send_up_to_obstacle(self, items: list[Values], error: Exception) -> Trip:
        for place, item in enumerate(items):
            names = *self.step.takes, *(name for _, name in self.step.shown)
            for name, value in zip(names, self._arguments(item), strict=True):
                try:
                    pack_items(self._program, value)
                except Exception as found:
                    if place:
                        return items, self._send(items[:place])[1]
                    return self._obstructed(
                        items, failures.cannot_travel(self.step.place, f"`{name}`", "to", found)
                    )
        return self._obstructed(items, failures.cannot_travel(self.step.place, "an item", "to", error))

    def _read(self, reply: Any, known: Known) -> list[Outcome]:
        changed = None
        try:
            outcomes, changed, events, seconds, obstacles = Unpacker(reply, known).load()
            if not (is_obstructed := obstacles and self._may_run_here):
                changes.apply(changed, known)
        except Exception as error:
            problem = f"this stage's results could not be unpickled ({failures.describe(error)})"
            fix = "Give their class a `__reduce__` that works, or leave out `executor` to use threads."
            failure = failures.stage_error(self.step.place, problem, fix)
            raise (Obstructed(failure) if self._may_run_here and not changed else failure) from error
        if is_obstructed:
            raise Obstructed(obstacles[0])
        self._replay(events)
        self._record(len(outcomes), *seconds)
        return [*outcomes]

    def _record(self, count: int, working: float, copying: float) -> None:
        self._sizes.record_remote(count, working, copying)
        self.remote_seconds = self.remote_seconds[0] + working, self.remote_seconds[1] + copying

    def _obstructed(self, items: list[Values], error: Exception) -> Trip:
        """Only their travelling keeps the items from running."""
        return self._failed(items, error)

    def _failed(self, items: list[Values], error: Exception) -> Trip:
        return items, lambda: [self._result(items[0], items[0], [(), Failure, error.with_traceback(None)])]

    def _result(self, item: Values, arguments: Values, outcome: Outcome) -> Item:
        for own, sent in zip(item, arguments, strict=False):
            if type(own) is Deferred and sent is not own and sent:
                own += sent
        if isinstance(outcome, tuple):
            values = item + outcome
            return tuple([values[n] for n in self._picks])
        returned, kind, value = outcome
        ending: Exit = self._explained(_failure(value)) if kind is Failure else kind(value)
        variables = dict(zip((*self.step.takes, *self._stage.returns), item + returned, strict=False))
        ending.settle(())
        ending.values = {
            name: variables[name] for name in self.step.gives if variables.get(name, UNBOUND) is not UNBOUND
        }
        return ending


def _failure(error: BaseException) -> Failure:
    try:
        raise error
    except BaseException as caught:
        return Failure(caught)
