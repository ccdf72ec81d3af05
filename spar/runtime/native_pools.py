"""Keeps the thread pools of BLAS and OpenMP from multiplying with a farm's replicas."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from spar import settings

_lock = threading.Condition()
_owner: NativePools | None = None  # of the limit on the pools that the whole process shares


@lru_cache(maxsize=1)
def _libraries(modules: int) -> tuple[Any, Any]:
    """Those with a pool for each calling thread, and those with one for the process. Looking is slow."""
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController()
    kinds = {
        each["filepath"]: each["internal_api"] in ("openmp", "mkl") or each.get("threading_layer") == "openmp"
        for each in found.info()
    }
    own, shared = ([path for path in kinds if kinds[path] is kind] for kind in (True, False))
    return found.select(filepath=own), found.select(filepath=shared)


def _limited(libraries: Any, threads: int) -> Any:
    """Never more than the program has allowed itself."""
    return libraries.limit(
        limits={each.prefix: min(threads, each.num_threads or 1) for each in libraries.lib_controllers}
    )


class NativePools:
    """One farm's. A shared pool obeys one thread, so the first replica sets and restores it for all."""

    def __init__(self, replicas: int) -> None:
        self._share = self._threads = self.wanted = settings.workers_each(replicas)
        self._inside, self._first = 0, 0
        self._shared: Any = None
        self._limit: Any = None

    @contextmanager
    def in_replica(self) -> Iterator[None]:
        global _owner
        if "numpy" not in sys.modules:  # every library with such a pool imports it
            yield
            return
        if torch := sys.modules.get("torch"):
            torch.get_num_threads()  # or its first operation on this thread would undo the limit
        with _lock:
            own, self._shared = _libraries(len(sys.modules))
            if not _owner:
                self._limit = _limited(self._shared, self._threads)
                _owner, self._first = self, threading.get_ident()
            self._inside += 1
        try:
            with _limited(own, self._share):
                yield
        finally:
            with _lock:
                self._inside -= 1
                if not self._inside:
                    _lock.notify_all()
                if self._first == threading.get_ident():
                    _lock.wait_for(lambda: not self._inside)
                    self._limit.restore_original_limits()
                    _owner, self._first = None, 0

    def catch_up(self) -> None:
        """Follows `wanted`: a farm that is mostly idle should not slow a serial stage's matrix products."""
        if self.wanted != self._threads and self._first == threading.get_ident():
            self._limit.restore_original_limits()
            self._threads = self.wanted
            self._limit = _limited(self._shared, self._threads)
