"""The threads that help callers with their launches. They belong to no stream, and end when idle."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable
from queue import Empty, SimpleQueue

IDLE_SECONDS = 1.0


class _Pool:
    def __init__(self) -> None:
        self.callers: set[object] = set()  # the launches that keep a core busy with their own thread
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._threads = self._helping = 0
        self._lock = _thread.allocate_lock()

    def lend(self, wanted: int, cores: int, make_task: Callable[[], Callable[[], None]]) -> None:
        """Starts up to `wanted` tasks, but no more than there are idle cores."""
        with self._lock:
            for _ in range(min(wanted, cores - len(self.callers) - self._helping)):
                self._tasks.put(make_task())
                self._helping += 1
            while self._threads < self._helping:
                _thread.start_new_thread(self._serve, ())
                self._threads += 1

    def _serve(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if self._threads > self._helping:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._helping -= 1


helpers = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Pool.__init__(helpers))
