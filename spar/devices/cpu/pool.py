"""The threads that help a caller with its launch. They belong to no stream, and end when idle."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable
from queue import Empty, SimpleQueue

IDLE_SECONDS = 1.0


class _Pool:
    def __init__(self) -> None:
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.threads = 0
        self.lock = _thread.allocate_lock()

    def submit(self, tasks: list[Callable[[], None]]) -> None:
        """The caller must be able to do all the work itself: the helpers may be busy elsewhere."""
        with self.lock:
            for task in tasks:
                self.tasks.put(task)
            while self.threads < len(tasks):
                _thread.start_new_thread(self._serve, ())
                self.threads += 1

    def _serve(self) -> None:
        while True:
            try:
                self.tasks.get(timeout=IDLE_SECONDS)()
            except Empty:
                with self.lock:
                    if self.tasks.empty():
                        self.threads -= 1
                        return


helpers = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Pool.__init__(helpers))
