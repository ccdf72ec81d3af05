"""The processes of `executor="process"`. They belong to one stage, and end with its stream.

Loky starts them. Its executor is not used: that cannot tell which item a dead process had, and passes
every batch through one pipe and two more threads.
"""

from __future__ import annotations

import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from loky.backend import resource_tracker as lokys_tracker
from loky.backend.process import LokyProcess

from spar import settings
from spar.errors import SparError
from spar.runtime.remote import failures, replica, store
from spar.runtime.remote.packing import Frames
from spar.runtime.remote.program import Program
from spar.runtime.remote.serving import Origin

GRACE_SECONDS = 0.5  # for a process to clean up, before it is killed
_POLL_SECONDS = 0.5  # a dead process's children may hold its sentinel open
_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "SPAR_NUM_WORKERS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"),
)


class Pool:
    def __init__(self, program: Program, size: int) -> None:
        self._program, self._size, self._origin = program, size, Origin.of(program)
        self._lock = threading.RLock()
        self._keeper = threading.Thread(target=self._keep, name="spar processes", daemon=True)
        self._files = ExitStack()
        self._pending: dict[int, Future[None]] = {}  # by shelf
        self._free: list[int] = []
        self._shelves = self._parcels = 0
        self._error: SparError | None = None  # once there will be no more replies
        self._is_open = self._keeper_waits = False

    def start(self) -> None:
        try:
            self._requests, self._asking = map(self._files.enter_context, Pipe(duplex=False))
            self._answered, self._replies = map(self._files.enter_context, Pipe(duplex=False))
            files = (
                Connection(store.create_file()) for _ in range(min(2 * self._size + 1, store.MOST_FILES))
            )
            self._memory = [*map(self._files.enter_context, files)]
            self._store, self._is_open = store.Store([each.fileno() for each in self._memory]), True
            self._keeper.start()
        except (OSError, RuntimeError) as error:
            self._fail(self._unstarted(error))

    def send(self, frames: Frames) -> Callable[[], Frames]:
        answered: Future[None] = Future()
        with self._lock:
            if self._error:
                raise self._error
            parcels = self._share_parcels()
            if not self._free:
                self._free.append(store.shelf_of_batch(self._shelves))
                self._shelves += 1
            self._pending[shelf := self._free.pop()] = answered
        self._store.put(shelf, frames)
        os.write(self._asking.fileno(), replica.TICKET.pack(shelf, parcels))

        def receive() -> Frames:
            answered.result()
            reply = self._store.get(shelf)
            self._free.append(shelf)
            return reply

        return receive

    def _share_parcels(self) -> int:
        for parcel in self._program.parcels[self._parcels :]:
            self._store.put(store.shelf_of_parcel(self._parcels), parcel)
            self._parcels += 1
        return self._parcels

    def cancel(self) -> None:
        # The garbage collector may close an abandoned generator on any thread, which then waits for the rest.
        self._keeper_waits |= threading.current_thread() is self._keeper
        self._fail(SparError("the stream has ended"))

    def close(self) -> None:
        self.cancel()
        if self._keeper.ident and not self._keeper_waits:
            self._keeper.join()
        with self._lock:
            self._files.close()
            if self._is_open:
                self._is_open = False
                del self._store  # and its spare buffers

    def _fail(self, error: SparError) -> None:
        with self._lock:
            if not self._error and self._is_open:
                os.write(self._replies.fileno(), replica.TICKET.pack(0, 0))  # wakes the keeper
            self._error = self._error or error
            while self._pending:
                self._pending.popitem()[1].set_exception(self._error)

    def _keep(self) -> None:
        """The one thread that handles the processes. On Linux they cannot outlive it."""
        processes: list[Any] = []
        try:
            self._launch(processes)
            self._collect(dict(enumerate(processes)))
        except Exception as error:
            self._fail(self._unstarted(error))
        finally:
            _stop(processes)

    def _launch(self, processes: list[Any]) -> None:
        with self._lock:
            self._share_parcels()
        # These would unblock the signal, which must not reach a process before that is ready for it.
        for tracker in (lokys_tracker, resource_tracker):
            tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        environment = _environment(self._size)
        while len(processes) < self._size and not self._error:
            arguments = (
                len(processes),
                os.getpid(),
                self._origin,
                self._requests,
                self._replies,
                *self._memory,
            )
            process = LokyProcess(target=replica.main, args=arguments, daemon=True, env=environment)
            process.start()
            processes.append(process)
        for each in (self._requests, self._replies, *self._memory):  # loky leaves them open to any child
            os.set_inheritable(each.fileno(), False)

    def _collect(self, alive: dict[int, Any]) -> None:
        while not self._error:
            ready = wait([self._answered, *(each.sentinel for each in alive.values())], _POLL_SECONDS)
            if self._answered in ready:
                tickets = os.read(self._answered.fileno(), 1024 * replica.TICKET.size)
                with self._lock:
                    for shelf, _ in replica.TICKET.iter_unpack(tickets):
                        if answered := self._pending.pop(shelf, None):
                            answered.set_result(None)
            if ready != [self._answered]:
                for number, process in [*alive.items()]:
                    if process.sentinel in ready or process.exitcode is not None:
                        self._mourn(number, alive.pop(number), is_last=not alive)

    def _mourn(self, number: int, process: Any, is_last: bool) -> None:
        """Fails the batch that the process had, and lets the others finish those of earlier items."""
        _stop([process], patience=GRACE_SECONDS)
        code = process.exitcode or 0
        code = -signal.SIGTERM if code == 128 + signal.SIGTERM else code
        how = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with status {code}"
        fix = "Look for a crash in native code, a call of `os._exit`, or too little memory for all replicas."
        error = failures.stage_error(self._origin.place, f"a worker process of this stage {how}", fix)
        with self._lock:
            if answered := self._pending.pop(self._store.flag(number), None):
                answered.set_exception(error)
            if is_last or not answered:
                self._fail(error)

    def _unstarted(self, error: Exception) -> SparError:
        problem = f"this stage's worker processes could not be started ({failures.describe(error)})"
        return failures.stage_error(self._origin.place, problem, "Use fewer replicas, or use threads.")


def _stop(processes: list[Any], patience: float = 0.0) -> None:
    for seconds, end in ((patience, signal.SIGTERM), (GRACE_SECONDS, signal.SIGKILL)):
        deadline = time.monotonic() + seconds
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
            if process.exitcode is None:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, end)
    for process in processes:
        process.join()


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _environment(replicas: int) -> dict[str, str]:
    share, environment = max(settings.workers() // replicas, 1), {}
    for name in _THREAD_LIMITS:
        given = os.environ.get(name, "")
        environment[name] = str(min(share, int(given)) if given.isdecimal() and int(given) else share)
    if not os.environ.get("PYTHONHASHSEED", "").isdecimal():  # so that the replicas agree on `hash("a")`
        environment["PYTHONHASHSEED"] = str(random.SystemRandom().randrange(1, 2**32))
    # Or glibc would return each frame's memory to the system, and fresh pages cost more than the copying.
    for name, size in (("MALLOC_MMAP_THRESHOLD_", 32 << 20), ("MALLOC_TRIM_THRESHOLD_", 128 << 20)):
        environment[name] = os.environ.get(name, str(size))
    if sys.flags.optimize:
        environment["PYTHONOPTIMIZE"] = str(sys.flags.optimize)
    return environment
