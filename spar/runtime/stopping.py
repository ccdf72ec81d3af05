"""Waits for the threads of a stream that has ended, and breaks into user code that will not return.

A stage may be at work on an item that the sequential program never reaches, and that may never end.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from types import FrameType

from spar.cancellation import Cancelled
from spar.loader import is_project_file
from spar.sources import is_generated

STAGE_SECONDS = 5.0  # for a stage to finish its item, after a `break` or an exception
INTERRUPTED_SECONDS = 0.2  # the same after Ctrl-C, which would have broken into the sequential program too
SOURCE_SECONDS = 1.0  # then a source that cannot be broken into is stuck in a blocking call
AGAIN_SECONDS = 0.1

_SPAR = os.path.dirname(os.path.dirname(__file__)) + os.sep


def join(
    stages: Sequence[threading.Thread], source: threading.Thread | None, presses: Callable[[], int]
) -> None:
    """`presses` are those of Ctrl-C so far. The second abandons whatever is still running."""
    if threading.current_thread() in (*stages, source):
        return  # the collector has closed the stream's generator here, and the others may be waiting for this
    began, again = time.monotonic(), 0.0
    while (alive := [*filter(threading.Thread.is_alive, stages)]) and presses() < 2:
        waited = time.monotonic() - began
        if (left := (again or (INTERRUPTED_SECONDS if presses() else STAGE_SECONDS)) - waited) <= 0:
            for thread in alive:
                break_into(thread)
            again = 2 * waited + AGAIN_SECONDS  # a `finally` needs time, and an `except` may swallow it
        else:
            alive[0].join(min(left, AGAIN_SECONDS))
    if source and source.is_alive() and presses() < 2:
        source.join(min(INTERRUPTED_SECONDS, SOURCE_SECONDS) if presses() else SOURCE_SECONDS)
        if source.is_alive():
            break_into(source)
            source.join(max(began + SOURCE_SECONDS - time.monotonic(), AGAIN_SECONDS))


def break_into(thread: threading.Thread) -> None:
    """The exception is raised once the thread next runs Python."""
    import ctypes

    if _is_in_users_item(sys._current_frames().get(thread.ident or 0)):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Cancelled)
        )


def _is_in_users_item(frame: FrameType | None) -> bool:
    """Not in an import, in spar's own code or a library call of it, or in closing the source."""
    has_users_code = False
    while frame:
        code = frame.f_code
        if code.co_filename.startswith("<frozen importlib"):
            return False
        if code.co_filename.startswith(_SPAR):
            if not has_users_code or code.co_name == "close":
                return False
        else:
            has_users_code |= is_generated(code) or is_project_file(code.co_filename)
        frame = frame.f_back
    return has_users_code
