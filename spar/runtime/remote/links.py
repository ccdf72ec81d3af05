"""How batches reach an executor, and replies come back."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from typing import Any, Protocol

from spar.runtime.remote import failures, serving
from spar.runtime.remote.packing import Frames
from spar.runtime.remote.program import Program


class Link(Protocol):
    def start(self) -> None:
        """Before the first batch. It does not wait."""

    def send(self, frames: Frames) -> Callable[[], Frames]:
        """Gives a function that waits for the reply, and raises a `SparError` if there will be none."""

    def cancel(self) -> None:
        """Nothing will read the replies. It does not wait."""

    def close(self) -> None:
        """Returns once nothing of the stage is running."""


class ExecutorLink:
    """Uses nothing but `submit`, and leaves the executor running."""

    def __init__(self, executor: Executor, program: Program) -> None:
        self._executor, self._program, self._origin = executor, program, serving.Origin.of(program)
        self._parcels: dict[int, Frames] = {}
        self._pending: set[Future[Any]] = set()
        self._lock, self._is_cancelled = threading.Lock(), False

    def start(self) -> None:
        pass

    def send(self, frames: Frames) -> Callable[[], Frames]:
        frames, count = [*map(bytes, frames)], len(self._program.parcels)
        first = self._submit(frames, count, count)

        def receive() -> Frames:
            reply = self._result(first)
            if isinstance(reply, int):  # with all of them, since it may go to yet another process
                reply = self._result(self._submit(frames, count, 0))
            assert not isinstance(reply, int)
            return reply

        return receive

    def _submit(self, frames: Frames, count: int, first: int) -> Future[Any]:
        with self._lock:
            for n in range(first, count):
                if n not in self._parcels:
                    self._parcels[n] = [*map(bytes, self._program.parcels[n])]
        parcels = {n: self._parcels[n] for n in range(first, count)}
        try:
            future = self._executor.submit(serving.serve, self._origin, frames, count, parcels)
        except Exception as error:
            raise self._broken(error) from error
        self._pending.add(future)
        if self._is_cancelled:
            future.cancel()
        return future

    def _result(self, future: Future[Any]) -> Frames | int:
        try:
            reply: Frames | int = future.result()
        except BaseException as error:
            raise self._broken(error) from error
        finally:
            self._pending.discard(future)
        return reply

    def _broken(self, error: BaseException) -> Exception:
        problem = f"this stage's executor has failed ({failures.describe(error)})"
        fix = "It must stay running until the stream ends, and none of its processes may exit or be killed."
        return failures.stage_error(self._origin.place, problem, fix)

    def cancel(self) -> None:
        self._is_cancelled = True
        for future in self._pending.copy():
            future.cancel()

    def close(self) -> None:
        self.cancel()
        for future in self._pending.copy():
            with suppress(CancelledError):
                future.exception()
