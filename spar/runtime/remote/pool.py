"""The processes of `executor="process"`. They belong to one stage, and end with its stream.

Loky's executor is not used: it cannot tell which item a dead process had, and passes every batch through
one pipe and two more threads.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from multiprocessing import current_process, resource_tracker
from multiprocessing.connection import wait

from spar.errors import SparError
from spar.runtime.remote import failures, processes, replica, store
from spar.runtime.remote.packing import Frames
from spar.runtime.remote.processes import Process
from spar.runtime.remote.program import Program
from spar.runtime.remote.serving import Origin

_POLL_SECONDS = 0.5  # a dead process's children may hold its sentinel open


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
            self._requests, self._asking = map(self._owned, os.pipe())
            self._answered, self._replies = map(self._owned, os.pipe())
            count = min(2 * self._size + 1, store.MOST_FILES)
            self._memory = [self._owned(store.create_file()) for _ in range(count)]
            self._store, self._is_open = store.Store(self._memory), True
            self._keeper.start()
        except (OSError, RuntimeError) as error:
            self._fail(self._unstarted(error))

    def _owned(self, file: int) -> int:
        self._files.callback(os.close, file)
        return file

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
        os.write(self._asking, replica.TICKET.pack(shelf, parcels))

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
                os.write(self._replies, replica.TICKET.pack(0, 0))  # wakes the keeper
            self._error = self._error or error
            while self._pending:
                self._pending.popitem()[1].set_exception(self._error)

    def _keep(self) -> None:
        """The one thread that handles the processes. On Linux they cannot outlive it."""
        alive: dict[int, Process] = {}
        try:
            self._launch(alive)
            self._collect(alive)
        except Exception as error:
            self._fail(self._unstarted(error))
        finally:
            processes.stop([*alive.values()])

    def _launch(self, alive: dict[int, Process]) -> None:
        # With a tracker of its own, a process would unlink the user's shared memory as it ends.
        tracker = resource_tracker.getfd() if "multiprocessing.shared_memory" in sys.modules else None
        parent = replica.Parent(self._origin, sys.argv, bytes(current_process().authkey), tracker)
        with self._lock:
            self._store.put(store.SHELF_OF_PARENT, [pickle.dumps(parent)])
            self._share_parcels()
        for file in (sys.stdout, sys.stderr):  # what the processes write comes after it
            with suppress(AttributeError, ValueError):  # there is none, or it is closed
                file.flush()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # until a process is ready for it
        files = [self._requests, self._replies, *self._memory]
        environment = processes.environment_for(self._size)
        while len(alive) < self._size and not self._error:
            alive[len(alive)] = Process(len(alive), files, tracker, environment)

    def _collect(self, alive: dict[int, Process]) -> None:
        while not self._error:
            ready = wait([self._answered, *(each.sentinel for each in alive.values())], _POLL_SECONDS)
            if self._answered in ready:
                tickets = os.read(self._answered, 1024 * replica.TICKET.size)
                with self._lock:
                    for shelf, _ in replica.TICKET.iter_unpack(tickets):
                        if answered := self._pending.pop(shelf, None):
                            answered.set_result(None)
            if ready != [self._answered]:
                for number, process in [*alive.items()]:
                    if process.sentinel in ready or process.poll() is not None:
                        self._mourn(number, alive.pop(number), is_last=not alive)

    def _mourn(self, number: int, process: Process, is_last: bool) -> None:
        """Fails the batch that the process had, and lets the others finish those of earlier items."""
        processes.stop([process], patience=processes.GRACE_SECONDS)
        problem = f"a worker process of this stage {processes.fate(process)}"
        fix = "Look for a crash in native code, a call of `os._exit`, or too little memory for all replicas."
        error = failures.stage_error(self._origin.place, problem, fix)
        with self._lock:
            if answered := self._pending.pop(self._store.flag(number), None):
                answered.set_exception(error)
            if is_last or not answered:
                self._fail(error)

    def _unstarted(self, error: Exception) -> SparError:
        problem = f"this stage's worker processes could not be started ({failures.describe(error)})"
        return failures.stage_error(self._origin.place, problem, "Use fewer replicas, or use threads.")
