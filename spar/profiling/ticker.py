"""A thread that wakes now and then, and finds out on the way how hard the GIL is to get."""

from __future__ import annotations

import _thread
import os
import sys
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from spar.profiling.scheduler import switches


class Probe(NamedTuple):
    """One return from a sleep."""

    woke: float  # or would have, with the GIL free
    waited: float  # for the GIL
    switches: int


class Ticker:
    """`threading` does not know its thread, which a program that counts or joins its threads would notice."""

    def __init__(self, tick: Callable[[Probe], float], seconds: float) -> None:
        """`tick` gives the seconds until the next, or 0 if it was the last."""
        self._tick, self._process = tick, os.getpid()
        self._going, self._gone = _thread.allocate_lock(), _thread.allocate_lock()
        self._going.acquire()
        self._gone.acquire()
        _thread.start_new_thread(self._run, (seconds,))

    def _run(self, seconds: float) -> None:
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)
        try:
            while seconds:
                before, woke = switches(), perf_counter() + seconds
                if self._going.acquire(True, seconds):
                    return
                late, count = perf_counter() - woke, switches() - before
                # Busy cores make a thread late too, but only the GIL makes it wait a second time.
                was_held = count > 1 if count else late > 0.8 * sys.getswitchinterval()
                seconds = self._tick(Probe(woke, max(late, 1e-9) if was_held and has_gil() else 0.0, count))
        finally:
            self._gone.release()

    def stop(self) -> None:
        if self._process == os.getpid():  # a forked child has the object, but not its thread
            self._going.release()
            self._gone.acquire()
