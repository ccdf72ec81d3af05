"""Runs the program in a process of its own, which never outlives the call."""

from __future__ import annotations

import os
import random
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from spar.checking.records import Mode
from spar.checking.replay import Replay
from spar.checking.trace import Run

PATIENCE_SECONDS = 20.0  # with a run that records nothing, besides a multiple of the first run's time
SLOWDOWN = 5
STALLS_IN_ALL = 6  # a run that keeps recording gets this many times as long
GRACE_SECONDS = 2.0  # for the program to clean up after itself
POLL_SECONDS = 0.2

_START = (
    f"import sys; sys.path[: not sys.flags.safe_path] = [{str(Path(__file__).parents[2])!r}];"
    "from spar.checking.child import main; main()"
)


class Runner:
    def __init__(self, program: Sequence[str], folder: Path) -> None:
        self._program, self._folder, self._count = program, folder, 0
        self._replay = Replay(folder / "stdin")
        seed = os.environ.get("PYTHONHASHSEED", "")
        self._environment = os.environ | {
            "PYTHONHASHSEED": seed if seed.isdecimal() else str(random.getrandbits(31))
        }
        self._patience = float("inf")

    def run(self, mode: Mode) -> Run:
        self._count += 1
        (folder := self._folder / str(self._count)).mkdir()
        (trace := folder / "trace").touch()
        command = [sys.executable, "-c", _START, str(folder), repr(tuple(mode)), *self._program]
        named, began = self._named_files(), monotonic()
        with open(folder / "stdout", "ab") as stdout, open(folder / "stderr", "ab") as stderr:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=self._environment,
                start_new_session=True,  # so that its own children can be ended with it
            )
        try:
            assert process.stdin
            self._replay.feed(process.stdin)
            status = self._wait(process, trace)
            seconds, recorded = monotonic() - began, trace.stat().st_size
        finally:
            _end(process)
        if self._count == 1:
            self._patience = PATIENCE_SECONDS + SLOWDOWN * seconds
        os.truncate(trace, recorded)  # what a hung run does once it is interrupted says nothing
        written = [path for path, stamp in self._named_files().items() if named.get(path) != stamp]
        return Run(mode, folder, status, seconds, written)

    def _named_files(self) -> dict[str, int]:
        """When those in the arguments were written, since native code opens files unseen."""
        paths = (os.path.abspath(each.rpartition("=")[2]) for each in self._program[1:])
        return {path: os.stat(path).st_mtime_ns for path in paths if os.path.isfile(path)}

    def _wait(self, process: subprocess.Popen[bytes], trace: Path) -> int | None:
        """None if it does not end."""
        began = moved = monotonic()
        size = 0
        while monotonic() < min(moved + self._patience, began + STALLS_IN_ALL * self._patience):
            with suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_SECONDS)
            if size != (size := trace.stat().st_size):
                moved = monotonic()
        return None


def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        if process.poll() is None and os.name == "posix":
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
    finally:
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
