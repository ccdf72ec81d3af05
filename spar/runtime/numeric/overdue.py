"""Makes a launch of several items give up if it goes on for long.

One of them may never end, and an earlier one, whose result it holds up, may be the stream's last.
"""

from __future__ import annotations

import threading

from spar import cancellation
from spar.devices.cpu.device import Stop


class Watch:
    def __init__(self, seconds: float) -> None:
        """A launch gets that long at least, and at most twice that."""
        self._seconds, self._is_over = seconds, threading.Event()
        self._thread = threading.Thread(target=self._run, name="spar watch", daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._is_over.set()
        self._thread.join()

    def _run(self) -> None:
        seen: set[Stop] = set()
        while not self._is_over.wait(self._seconds):
            running = {
                each for each in cancellation.running.copy() if type(each) is Stop and each.may_give_up
            }
            for launch in running & seen:
                launch.give_up()
            seen = running
