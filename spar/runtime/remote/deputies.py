"""The caller's observers have deputies where a remote stage runs, whose reports go back with each batch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from spar.observing import Deputy, Observer, observers
from spar.runtime.remote.surroundings import Event, Replay, Shared


class _OfThread(threading.local):
    """Stands for each thread's own deputy, since the process may be running other stages as well."""

    observer = Observer()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.observer, name)


_of_thread = _OfThread()


@contextmanager
def _listening() -> Iterator[None]:
    observers.append(observer := cast(Observer, _of_thread))
    try:
        yield
    finally:
        observers.remove(observer)


_listener = Shared(_listening)


class Deputies:
    """One for each thread. Nested profiles share it."""

    def __init__(self, make: Callable[[], Deputy] | None = None) -> None:
        self._make = make
        self._own: dict[int, Deputy] = {}

    @classmethod
    def of_observers(cls) -> Deputies:
        return cls(next(filter(None, [observer.deputy() for observer in observers]), None))

    @contextmanager
    def observing(self, events: list[Event]) -> Iterator[None]:
        if not self._make:
            yield
            return
        if (thread := threading.get_ident()) not in self._own:
            self._own[thread] = self._make()
        _of_thread.observer = deputy = self._own[thread]
        try:
            with _listener.kept():
                yield
        finally:
            del _of_thread.observer
        if (report := deputy.report()) is not None:
            events.append((_tell, report))


def _tell(_: Replay, report: object) -> None:
    for observer in observers:
        observer.reported(report)
