"""What a Dask worker does for a stage: it keeps the parcels, serves batches, and forgets it all."""

from __future__ import annotations

import asyncio
import os
import pickle
import threading
import time
from collections import deque
from contextlib import ExitStack
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

from distributed import get_worker
from distributed.comm import get_address_host

from spar import cancellation, settings
from spar.runtime import stopping
from spar.runtime.cluster.bundle import Bundle, Caller
from spar.runtime.cluster.stage import ClusterStage
from spar.runtime.cluster.workspace import Workspace
from spar.runtime.remote import program
from spar.runtime.remote.packing import Frames
from spar.runtime.remote.serving import Origin, Server

IDLE_SECONDS = 300.0  # then its caller has probably been killed. If not, that sends the parcels again.
LINGER_SECONDS = 60.0  # that a caller's modules are kept for its next stream
SILENT_SECONDS = 10.0  # that a batch waits for the next piece of its parcels
STOP_SECONDS = 2.0  # for running batches to unwind

Lack = tuple[str, int]  # a worker's address, and how many parcels it has


class Shipment(NamedTuple):
    """A parcel, with the modules that have turned up since the one before."""

    caller: Caller
    origin: Origin
    bundle: Bundle
    parcel: Frames


def for_dask(frames: Frames) -> Frames:
    """Dask passes arrays on uncopied. Being read-only, each is copied where it is used, which aligns it."""
    arrays = [each.view() for each in frames[2:]]
    for each in arrays:
        each.flags.writeable = False
    return [*map(bytes, frames[:2]), *arrays]


class _Visit:
    """One run of one stage."""

    def __init__(self) -> None:
        self._pieces: dict[int, dict[int, bytes]] = {}  # by shipment and place
        self._parcels: dict[int, Frames] = {}  # that have not been loaded yet
        self._bundles: list[Bundle] = []  # that the workspace has not got yet
        self._server: Server | None = None
        self._lock = threading.Lock()
        self.workspace: Workspace | None = None
        self.threads: set[threading.Thread] = set()
        self.held, self.used, self._opened = 0, time.monotonic(), 0
        self._complete: set[int] = set()

    def keep(self, number: int, place: int, count: int, piece: bytes) -> None:
        self.used = time.monotonic()
        if number not in self._complete:
            (pieces := self._pieces.setdefault(number, {}))[place] = piece
            if len(pieces) == count:
                self._complete.add(number)
            while self.held in self._complete:
                self.held += 1

    def serve(self, frames: Frames, count: int) -> Frames:
        with ExitStack() as stack:
            with self._lock:
                while self._opened < count:
                    self._open(self._pieces.pop(self._opened))
                if self.workspace:
                    stack.enter_context(self.workspace.entered(self._bundles))
                self._bundles = []
            assert self._server
            reply = self._server.serve(frames, count, self._parcels.__getitem__)
        for number in range(min(count, self._server.loaded)):
            self._parcels.pop(number, None)
        return for_dask(reply)

    def _open(self, pieces: dict[int, bytes]) -> None:
        caller, origin, bundle, parcel = pickle.loads(b"".join(map(pieces.pop, range(len(pieces)))))
        if not self._server:
            self._server = Server(origin._replace(path=[], transforms=False))  # the workspace sees to those
            if (os.getpid(), origin.token) not in program.running:  # or the worker is a thread of the caller
                self.workspace = _workspace_of(caller, bundle)
        self._bundles.append(bundle)
        self._parcels[self._opened] = parcel
        self._opened += 1

    @property
    def stage(self) -> ClusterStage | None:
        return cast("ClusterStage | None", getattr(self._server, "stage", None))


_visits: dict[tuple[str, str], _Visit] = {}  # by token and worker, of which a process may have several
_dropped: deque[tuple[str, str]] = deque(maxlen=1024)
_workspaces: WeakValueDictionary[Caller, Workspace] = WeakValueDictionary()
_workspaces_lock = threading.Lock()


def _workspace_of(caller: Caller, bundle: Bundle) -> Workspace:
    with _workspaces_lock:
        workspace = _workspaces.get(caller)
        if not (workspace and workspace.agrees_with(bundle)):
            workspace = _workspaces[caller] = Workspace(caller)
        return workspace


def serve(token: str, frames: Frames, count: int, sharers: dict[str, int]) -> Frames | Lack:
    """The task. `sharers` has the cluster's threads on each machine that has several."""
    worker, thread = get_worker(), threading.current_thread()
    visit = _awaited((token, worker.address), count)
    if not visit or visit.held < count:
        return worker.address, visit.held if visit else 0
    visit.threads.add(thread)
    try:
        if (os.getpid(), token) not in program.running:
            settings.share_cores(sharers.get(get_address_host(worker.address), 1))
        return visit.serve(frames, count)
    finally:
        visit.used = time.monotonic()
        visit.threads.remove(thread)


def _awaited(key: tuple[str, str], count: int) -> _Visit | None:
    """A new worker is soon supplied. Were the batch handed back, Dask would forget how many it has killed."""
    began = time.monotonic()
    while not ((visit := _visits.get(key)) and visit.held >= count):
        is_dropped = not visit and key in _dropped.copy()
        if is_dropped or time.monotonic() - max(began, visit.used if visit else 0) > SILENT_SECONDS:
            break
        time.sleep(0.005)
    return visit


# These run on the worker's event loop.


def keep(token: str, number: int, place: int, count: int, piece: bytes, dask_worker: Any) -> None:
    """One of the `count` pieces of a shipment."""
    if (key := (token, dask_worker.address)) not in _visits:
        _visits[key] = _Visit()
        asyncio.get_running_loop().call_later(IDLE_SECONDS, _expire, key)
    _visits[key].keep(number, place, count, piece)


def _expire(key: tuple[str, str]) -> None:
    if visit := _visits.get(key):
        if visit.threads or time.monotonic() - visit.used < IDLE_SECONDS:
            asyncio.get_running_loop().call_later(IDLE_SECONDS, _expire, key)
        else:
            _drop(key)


async def forget(token: str, dask_worker: Any) -> bool:
    """Whether the stage's batches have stopped, whose items may be endless ones beyond a `break`."""
    visit, deadline = _drop((token, dask_worker.address)), time.monotonic() + STOP_SECONDS
    while visit and visit.threads and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    return not (visit and visit.threads)


def _drop(key: tuple[str, str]) -> _Visit | None:
    _dropped.append(key)
    if visit := _visits.pop(key, None):
        _end(visit)
    return visit


def _end(visit: _Visit, pause: float = stopping.AGAIN_SECONDS) -> None:
    loop, stage = asyncio.get_running_loop(), visit.stage
    if visit.threads:
        if stage:
            stage.cancel()
        cancellation.stop_cancelled()
        for thread in visit.threads.copy():
            stopping.break_into(thread)
        # Again and again, since an `except` may swallow it, but ever later, since a `finally` needs time.
        loop.call_later(pause, _end, visit, 2 * pause)
        return
    if stage:
        stage.close()
    if visit.workspace:
        visit.workspace.withdraw()
        loop.call_later(LINGER_SECONDS, id, visit.workspace)  # the timer holds it
