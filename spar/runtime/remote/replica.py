"""One of a pool's processes. It takes whichever batch is next, so none waits behind a slow one."""

from __future__ import annotations

import multiprocessing
import os
import signal
import struct
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from spar.runtime.remote.serving import Origin, Server
from spar.runtime.remote.store import Store, shelf_of_parcel

TICKET = struct.Struct("ii")  # a batch's shelf, and how many parcels it needs; a pipe keeps it whole
_SET_PARENT_DEATH_SIGNAL = 1


class Stopped(BaseException):
    """The stream has ended. It unwinds the stage, so that its `with` and `finally` blocks clean up."""


def main(
    number: int, parent: int, origin: Origin, requests: Connection, replies: Connection, *files: Connection
) -> None:
    """The store's files come as connections, since those can be handed to a new process."""
    store, is_stopped = Store([each.fileno() for each in files]), False

    def stop(*_: object) -> None:
        nonlocal is_stopped
        is_stopped = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise Stopped

    for each in (requests, replies, *files):
        os.set_inheritable(each.fileno(), False)
    _end_with(parent)
    multiprocessing.current_process().daemon = False  # the stage may start processes of its own
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the parent to act on
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    server = Server(origin, has_callers_files=True)
    with suppress(Exception):  # the first batch will say why
        server.load(1, lambda n: store.get(shelf_of_parcel(n)))
    with suppress(Stopped):
        signal.signal(signal.SIGTERM, stop)
        while not is_stopped and (ticket := os.read(requests.fileno(), TICKET.size)):
            shelf, parcels = TICKET.unpack(ticket)
            store.set_flag(number, shelf)
            reply = server.serve(store.get(shelf), parcels, lambda n: store.get(shelf_of_parcel(n)))
            if is_stopped:
                break
            store.put(shelf, reply)
            del reply
            os.write(replies.fileno(), ticket)
            store.set_flag(number, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if is_stopped:
        sys.exit(128 + signal.SIGTERM)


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
