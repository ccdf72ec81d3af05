"""Gives every run the same standard input."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

CHUNK = 1 << 16


class Replay:
    """Reads no further than some run does, so the input may be endless, or stay open with nothing in it."""

    def __init__(self, spool: Path) -> None:
        spool.touch()
        self._spool, self._size, self._lock = spool, 0, threading.Lock()
        self._has_ended = not sys.stdin or sys.stdin.isatty()  # a prompt would not be seen

    def feed(self, pipe: IO[bytes]) -> None:
        threading.Thread(target=self._feed, args=(pipe,), daemon=True).start()

    def _feed(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe, open(self._spool, "rb", buffering=0) as spool:
            while self._has_more_than(spool.tell()):
                pipe.write(spool.read(CHUNK))
                pipe.flush()

    def _has_more_than(self, size: int) -> bool:
        if self._size <= size:
            with self._lock:  # which an earlier run's thread may hold, while it waits for the input
                if self._size <= size and not self._has_ended:
                    data = os.read(0, CHUNK)
                    with open(self._spool, "ab") as spool:
                        self._size += spool.write(data)
                    self._has_ended = not data
        return self._size > size
