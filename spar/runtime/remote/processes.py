"""Starts and stops a pool's processes."""

from __future__ import annotations

import os
import random
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from loky.backend.fork_exec import fork_exec
from loky.backend.popen_loky_posix import Popen

from spar import settings

GRACE_SECONDS = 0.5  # for a process to clean up, before it is killed
_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "SPAR_NUM_WORKERS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"),
)
_START = "import sys; sys.path[:] = sys.argv[2:]; from spar.runtime.remote.replica import main; main()"


class Process(Popen):  # type: ignore[misc]
    """Loky's own way to launch one would leave two resource trackers running, and import loky in each."""

    def __init__(
        self, number: int, files: Sequence[int], tracker: int | None, environment: dict[str, str]
    ) -> None:
        self.returncode: int | None = None
        self.sentinel, held = os.pipe()
        try:
            numbers = " ".join(map(str, (number, os.getpid(), held, *files)))
            command = [sys.executable, "-c", _START, numbers, *map(os.path.abspath, sys.path)]
            self.pid = fork_exec(command, [held, *files, *filter(None, [tracker])], environment)
        except BaseException:
            os.close(self.sentinel)
            raise
        finally:
            os.close(held)


def stop(processes: Sequence[Process], patience: float = 0.0) -> None:
    for seconds, end in ((patience, signal.SIGTERM), (GRACE_SECONDS, signal.SIGKILL)):
        deadline = time.monotonic() + seconds
        for process in processes:
            process.wait(max(deadline - time.monotonic(), 0))
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, end)
    for process in processes:
        process.wait()
        os.close(process.sentinel)


def fate(process: Process) -> str:
    code = process.returncode or 0
    if code >= 0 and code != 128 + signal.SIGTERM:
        return f"exited with status {code}"
    number = abs(code) % 128
    return "was killed by " + next(
        (each.name for each in signal.Signals if each == number), f"signal {number}"
    )


def environment_for(replicas: int) -> dict[str, str]:
    share, environment = settings.workers_each(replicas), {}
    for name in _THREAD_LIMITS:
        given = os.environ.get(name, "")
        environment[name] = str(min(share, int(given)) if given.isdecimal() and int(given) else share)
    if not os.environ.get("PYTHONHASHSEED", "").isdecimal():  # so that the replicas agree on `hash("a")`
        environment["PYTHONHASHSEED"] = str(random.SystemRandom().randrange(1, 2**32))
    # Or glibc would return each frame's memory to the system, and fresh pages cost more than the copying.
    for name, size in (("MALLOC_MMAP_THRESHOLD_", 32 << 20), ("MALLOC_TRIM_THRESHOLD_", 128 << 20)):
        environment[name] = os.environ.get(name, str(size))
    for name, flag in (("PYTHONOPTIMIZE", sys.flags.optimize), ("PYTHONUTF8", sys.flags.utf8_mode)):
        if flag:
            environment[name] = str(flag)
    return environment
