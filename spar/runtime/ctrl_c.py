"""Keeps Ctrl-C out of the items' order, and out of what it would break.

That is `Thread.start`, `Thread.join` and, on Python 3.14, the start of a `with`, which would keep its lock.
"""

from __future__ import annotations

import opcode
import signal
import threading


class Held:
    """Counts the presses inside `with`, and raises afterwards. A program's own handler is left alone."""

    def __init__(self) -> None:
        self.presses = 0
        self._is_held = _hears_signals() and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def __enter__(self) -> Held:
        if self._is_held:
            signal.signal(signal.SIGINT, self._count)
        return self

    def _count(self, *_: object) -> None:
        self.presses += 1

    def __exit__(self, *_: object) -> None:
        if self._is_held:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.presses:
            signal.default_int_handler(signal.SIGINT, None)


def has_caused(error: BaseException) -> bool:
    """As opposed to a `raise KeyboardInterrupt`, which belongs to its item like any other error."""
    if type(error) is not KeyboardInterrupt or not _hears_signals() or not (trace := error.__traceback__):
        return False
    while trace.tb_next:
        trace = trace.tb_next
    return trace.tb_frame.f_code.co_code[trace.tb_lasti] != opcode.opmap["RAISE_VARARGS"]


def _hears_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
