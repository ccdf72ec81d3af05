"""One of a pool's processes. It takes whichever batch is next, so none waits behind a slow one."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import struct
import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple, NoReturn

from spar.runtime.remote.serving import Origin, Server
from spar.runtime.remote.store import SHELF_OF_PARENT, Store, shelf_of_parcel

TICKET = struct.Struct("ii")  # a batch's shelf, and how many parcels it needs; a pipe keeps it whole
_SET_PARENT_DEATH_SIGNAL = 1


class Stopped(BaseException):
    """The stream has ended. It unwinds the stage, so that its `with` and `finally` blocks clean up."""


class Parent(NamedTuple):
    origin: Origin
    arguments: list[str]
    authkey: bytes  # for the proxies of the user's `multiprocessing.Manager`
    tracker: int | None  # of the user's `SharedMemory`


def main() -> None:
    number, parent_id, *files = map(int, sys.argv[1].split())
    _end_with(parent_id)
    for each in files:
        os.set_inheritable(each, False)
    _, requests, replies, *memory = files  # the first is only held, for the parent to notice the end
    store, is_stopped = Store(memory), False
    parent: Parent = pickle.loads(store.get(SHELF_OF_PARENT)[0])
    _take_after(parent, number)

    def stop(*_: object) -> None:
        nonlocal is_stopped
        is_stopped = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise Stopped

    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the parent to act on
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    server = Server(parent.origin, has_callers_files=True)
    with suppress(Exception):  # the first batch will say why
        server.load(1, lambda n: store.get(shelf_of_parcel(n)))
    with suppress(Stopped):
        signal.signal(signal.SIGTERM, stop)
        while not is_stopped and (ticket := os.read(requests, TICKET.size)):
            shelf, parcels = TICKET.unpack(ticket)
            store.set_flag(number, shelf)
            reply = server.serve(store.get(shelf), parcels, lambda n: store.get(shelf_of_parcel(n)))
            if is_stopped:
                break
            with suppress(AttributeError, OSError, ValueError):
                sys.stdout.flush()  # what has gone to its `buffer`
            store.put(shelf, reply)
            del reply
            os.write(replies, ticket)
            store.set_flag(number, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if is_stopped:
        sys.exit(128 + signal.SIGTERM)


def _take_after(parent: Parent, number: int) -> None:
    sys.argv, sys.stdin = parent.arguments, open(os.devnull)
    process = multiprocessing.current_process()
    process.name, process.authkey = f"Replica-{number + 1}", parent.authkey
    if parent.tracker:
        from multiprocessing import resource_tracker

        vars(resource_tracker._resource_tracker)["_fd"] = parent.tracker  # as `multiprocessing.spawn` does


def _end_with(parent: int) -> None:
    if sys.platform == "linux":  # works even while the stage holds the GIL
        import ctypes

        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
