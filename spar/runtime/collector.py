"""Keeps Python's cycle collector from mistaking the items in flight for long-lived objects.

Thousands of them wait at a time. They would reach the oldest generation and set off full
collections, during which every stage stands still. Young garbage is found as promptly as ever.
"""

from __future__ import annotations

import gc
import threading

PATIENCE = 10  # times as many young collections before survivors are looked at again

_lock = threading.RLock()
_holders: set[int] = set()
_usual = _raised = 0


def hold(holder: object) -> None:
    global _usual, _raised
    with _lock:
        if not _holders:
            young, _usual, *older = gc.get_threshold()
            gc.set_threshold(young, _raised := min(_usual * PATIENCE, 2**30), *older)
        _holders.add(id(holder))


def release(holder: object) -> None:
    """A threshold that the program has set meanwhile is left alone."""
    with _lock:
        if id(holder) in _holders:
            _holders.remove(id(holder))
            young, middle, *older = gc.get_threshold()
            if not _holders and middle == _raised:
                gc.set_threshold(young, _usual, *older)
