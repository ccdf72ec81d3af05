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

PATIENCE_SECONDS = 20.0  # with a run that does nothing, besides a multiple of the first run's time
SLOWDOWN = 5
STALLS_IN_ALL = 4  # a run that keeps busy gets this many times as long
GRACE_SECONDS = 2.0  # for the program to clean up after itself
POLL_SECONDS = 0.2


def python_calling(module: str) -> list[str]:
    """The command that runs `main` of one of this spar's modules, whatever the current folder holds."""
    path = f"sys.path[: not sys.flags.safe_path] = [{str(Path(__file__).parents[2])!r}]"
    return [sys.executable, "-c", f"import sys; {path}; from {module} import main; sys.exit(main())"]


class Runner:
    def __init__(self, program: Sequence[str], folder: Path) -> None:
        self._program, self._folder, self._count = program, folder, 0
        self._replay = Replay(folder / "stdin")
        seed = os.environ.get("PYTHONHASHSEED", "")
        self._environment = os.environ | {
            "PYTHONHASHSEED": seed if seed.isdecimal() else str(random.getrandbits(31))
        }
        self._patience = float("inf")
        # Native code and other processes open files unseen, so these are watched. Some are appended to.
        self._files = {os.path.abspath(each.rpartition("=")[2]): False for each in program[1:]}

    def run(self, mode: Mode) -> Run:
        self._count += 1
        (folder := self._folder / str(self._count)).mkdir()
        (trace := folder / "trace").touch()
        command = [*python_calling("spar.checking.child"), str(folder), repr(tuple(mode)), *self._program]
        before, began = self._stamps(), monotonic()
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
            end(process)
        os.truncate(trace, recorded)  # what a hung run does once it is interrupted says nothing
        written = {
            path: before.get(path, (0, 0))[1] if self._files[path] else None
            for path, stamp in self._stamps().items()
            if before.get(path) != stamp
        }
        run = Run(mode, folder, status, seconds, written)
        if self._count == 1:
            self._patience = PATIENCE_SECONDS + SLOWDOWN * seconds
            self._files |= {path: file.is_appended for path, file in run.files.items()}
        return run

    def _stamps(self) -> dict[str, tuple[int, int]]:
        found = {path: os.stat(path) for path in self._files if os.path.isfile(path)}
        return {path: (each.st_mtime_ns, each.st_size) for path, each in found.items()}

    def _wait(self, process: subprocess.Popen[bytes], trace: Path) -> int | None:
        """None if it does not end."""
        began = moved = monotonic()
        activity = 0, 0
        while monotonic() < min(moved + self._patience, began + STALLS_IN_ALL * self._patience):
            with suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_SECONDS)
            if activity != (activity := (trace.stat().st_size, _busy_seconds(process.pid))):
                moved = monotonic()
        return None


def _busy_seconds(pid: int) -> int:
    """So that a long compile is not taken for a hang. Only Linux tells."""
    with suppress(OSError):
        user, system = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
        return (int(user) + int(system)) // os.sysconf("SC_CLK_TCK")
    return 0


def end(process: subprocess.Popen[bytes]) -> None:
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
