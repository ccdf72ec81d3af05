"""A remote stage has its caller's settings, and its prints, warnings and logs reach the caller."""

from __future__ import annotations

import contextvars
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from spar import settings
from spar.errors import PerformanceWarning

Event = tuple[Any, ...]  # a function for the caller to call, and its arguments

_events: contextvars.ContextVar[list[Event] | None] = contextvars.ContextVar("events", default=None)
_files: contextvars.ContextVar[dict[str, bool]] = contextvars.ContextVar("files")
_hooking = threading.Lock()


class Surroundings:
    def __init__(self) -> None:
        numpy, decimal = sys.modules.get("numpy"), sys.modules.get("decimal")
        errors = numpy.geterr() if numpy else None
        is_usual = errors == {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
        self._numpy_errors = None if is_usual else errors
        printing = numpy.get_printoptions() if numpy else None
        is_usual = not numpy or printing == contextvars.Context().run(numpy.get_printoptions)
        self._numpy_printing = None if is_usual else printing
        self._decimal = decimal.getcontext().copy() if decimal else None
        self._device = settings.named_device()
        self._recursion, self._digits = sys.getrecursionlimit(), sys.get_int_max_str_digits()
        # By name, since a filter for a library's own warning is no reason to import that library.
        self._filters = [(a, b, (c.__module__, c.__qualname__), d, e) for a, b, c, d, e in _filters()]
        loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
        self._levels = {each.name: each.level for each in loggers if isinstance(each, logging.Logger)}
        self._disabled = logging.root.manager.disable
        self.files = {  # the standard ones that are not redirected, and whether each flushes at every line
            name: file.line_buffering or file.write_through
            for name in ("stdout", "stderr")
            if (file := getattr(sys, name)) and file is getattr(sys, f"__{name}__")
        }

    def adopt(self, variables: Iterable[tuple[contextvars.ContextVar[Any], Any]]) -> None:
        """In the context in which the stage will run."""
        for variable, value in variables:
            variable.set(value)
        settings.callers_device.set(self._device)
        if self._numpy_errors or self._numpy_printing:
            import numpy

            numpy.seterr(**self._numpy_errors or {})
            numpy.set_printoptions(**self._numpy_printing or {})
        if self._decimal:
            sys.modules["decimal"].setcontext(self._decimal)
        sys.setrecursionlimit(max(self._recursion, sys.getrecursionlimit()))
        sys.set_int_max_str_digits(self._digits)
        for name, level in self._levels.items():
            if level:
                logging.getLogger(name).setLevel(level)
        logging.disable(self._disabled)

    @contextmanager
    def filtering(self) -> Iterator[None]:
        filters = [
            (action, message, category, where, line)
            for action, message, (module, name), where, line in self._filters
            if (category := getattr(sys.modules.get(module), "__dict__", {}).get(name))
        ]
        is_own = getattr(sys.flags, "context_aware_warnings", False)
        with warnings.catch_warnings() if is_own else _process_filters.kept():
            _filters()[:] = filters
            yield


class Shared:
    """A state of the process, which lasts from the first batch that needs it until the last has ended."""

    def __init__(self, state: Callable[[], AbstractContextManager[object]]) -> None:
        self._state, self._lock, self._stack, self._users = state, threading.Lock(), ExitStack(), 0

    @contextmanager
    def kept(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._state())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._stack.close()


_process_filters = Shared(warnings.catch_warnings)


def _filters() -> Any:
    """Python 3.14 may keep them in the context."""
    return vars(warnings).get("_get_filters", lambda: warnings.filters)()


@contextmanager
def recording(events: list[Event], files: dict[str, bool]) -> Iterator[None]:
    """Of this thread only, since an executor's process may be doing other work as well.

    What is flushed to one of `files` is written at once, and the rest goes back with the batch.
    """
    with _hooking:
        _install_hooks()
        for name in ("stdout", "stderr"):
            if not isinstance(getattr(sys, name), _Relay):
                setattr(sys, name, _Relay(name, getattr(sys, name)))
    token = _events.set(events)
    _files.set(files)
    try:
        yield
    finally:
        _events.reset(token)


class _Relay:
    """Stands in for `sys.stdout` or `sys.stderr`."""

    def __init__(self, name: str, file: Any) -> None:
        self._name, self._file = name, file

    def write(self, text: str) -> Any:
        if (events := _events.get()) is None or not isinstance(text, str):
            return self._file.write(text)
        if events and events[-1][:2] == (_write, self._name):
            events[-1][2].append(text)
        else:
            events.append((_write, self._name, [text]))
        if _files.get().get(self._name) and "\n" in text:
            self.flush()
        return len(text)

    def flush(self) -> None:
        if (events := _events.get()) and self._name in _files.get():
            for event in [each for each in events if each[:2] == (_write, self._name)]:
                events.remove(event)
                self._file.write("".join(event[2]))
        self._file.flush()

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


@cache
def _install_hooks() -> None:
    show, call_handlers = warnings.showwarning, logging.Logger.callHandlers

    def on_warning(message: Any, category: Any, file: str, line: int, *others: Any) -> None:
        if (events := _events.get()) is None:
            return show(message, category, file, line, *others)
        events.append((_warn, str(message), category, file, line))

    def on_record(logger: logging.Logger, record: logging.LogRecord) -> None:
        if (events := _events.get()) is None:
            return call_handlers(logger, record)
        fields = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
        if record.exc_info:
            fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
        events.append((_log, fields))

    warnings.showwarning = on_warning  # type: ignore[assignment]
    logging.Logger.callHandlers = on_record  # type: ignore[method-assign, assignment]


class Replay:
    def __init__(self) -> None:
        self.warned: dict[Any, Any] = {}

    def __call__(self, events: Iterable[Event]) -> None:
        for function, *arguments in events:
            function(self, *arguments)


def _write(replay: Replay, name: str, texts: list[str]) -> None:
    if file := getattr(sys, name):
        file.write("".join(texts))
        file.flush()


def _warn(replay: Replay, message: str, category: type[Warning], file: str, line: int) -> None:
    """Every replica warns for itself, so the usual "once for each place" is kept here."""
    seen = replay.warned.setdefault(file, {})
    if category is not PerformanceWarning or replay.warned.setdefault((file, line), message) is message:
        warning = category.__new__(category, message)
        warnings.warn_explicit(warning, category, file, line, registry=seen)


def _log(replay: Replay, fields: dict[str, Any]) -> None:
    logging.getLogger(fields["name"]).handle(logging.makeLogRecord(fields))
