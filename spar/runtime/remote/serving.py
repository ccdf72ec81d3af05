"""What an executor's process does with a batch of items."""

from __future__ import annotations

import contextvars
import io
import os
import re
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from time import perf_counter
from types import GeneratorType
from typing import Any, NamedTuple

from spar.deferred import Deferred
from spar.errors import SparError
from spar.loader import ProjectFinder
from spar.runtime.items import Failure
from spar.runtime.remote import failures, program, surroundings
from spar.runtime.remote.changes import Irreproducible, Watch
from spar.runtime.remote.deputies import Deputies
from spar.runtime.remote.guard import Guard
from spar.runtime.remote.packing import BATCH, Frames, Known, Packer, Unpacker, pack
from spar.runtime.remote.stage import Outcome, Stage, portable

_MOST_PROGRAMS = 8  # that an executor's process keeps


class Origin(NamedTuple):
    """All that a process must know before it can read a program."""

    token: str
    place: failures.Place
    path: list[str]
    transforms: bool

    @classmethod
    def of(cls, shipped: program.Program) -> Origin:
        transforms = any(type(each) is ProjectFinder for each in sys.meta_path)
        return cls(shipped.token, shipped.stage.place, [*map(os.path.abspath, sys.path)], transforms)


class Server:
    """A program in the process that runs it."""

    stage: Stage

    def __init__(self, origin: Origin, has_callers_files: bool = False) -> None:
        self._origin, self._has_callers_files, self._lock = origin, has_callers_files, threading.Lock()
        self._guard: Guard | None = None
        self._deputies = Deputies()
        self._left: dict[tuple[int, type], failures.LeftBehind] = {}  # by variable, and its value's class
        self._own = program.running.get((os.getpid(), origin.token))  # under an executor of threads
        self._known, self._context, self._loaded = Known(), contextvars.Context(), 0
        if self._own:
            self.stage, self._known, self._context = self._own.stage, self._own.known, self._own.context
            return
        sys.path += [each for each in origin.path if each not in sys.path]
        if origin.transforms and not any(type(each) is ProjectFinder for each in sys.meta_path):
            sys.meta_path.insert(0, ProjectFinder())

    @property
    def loaded(self) -> int:
        return len(self._own.parcels) if self._own else self._loaded

    def load(self, count: int, fetch: Callable[[int], Frames]) -> None:
        with self._lock, surroundings.recording([], {}):  # the caller has seen what its imports print
            while self.loaded < count:
                self._load(Unpacker(fetch(self._loaded), self._known))

    def _load(self, parcel: Unpacker) -> None:
        value = parcel.load()
        while assignments := parcel.load():
            for holder, name, assigned in assignments:
                setattr(holder, name, assigned)
        if not self._loaded:
            self.stage, self._surroundings, self._deputies = value
        context = self._context.copy()
        context.run(self._surroundings.adopt, parcel.load())
        self._guard = self._guard or Guard(self.stage.function, self.stage.place)
        self._known.add(self._loaded, parcel.contents())
        self._context, self._loaded = context, self._loaded + 1

    def serve(self, frames: Frames, parcels: int, fetch: Callable[[int], Frames]) -> Frames:
        try:
            if self.loaded < parcels:
                self.load(parcels, fetch)
        except Exception as error:
            return self._refusal("the stage's code and what it uses", error)
        return self._context.copy().run(self._serve, frames)

    def _refusal(self, subject: str, error: Exception) -> Frames:
        problem = f"{subject} could not be unpickled in the executor's process ({failures.describe(error)})"
        fix = "That process must be able to import the same modules, and to rebuild each object."
        refusal = failures.stage_error(self._origin.place, problem, fix)
        refusal.__cause__ = error
        reply: Any = [_failed(refusal)], ([], []), [], (0.0, 0.0), failures.obstacles.get([])
        return pack(reply, Packer(Known()))[0]

    def _serve(self, frames: Frames) -> Frames:
        began, known = perf_counter(), Known(self._known)
        program.known_here.set(known)
        failures.obstacles.set(obstacles := list[str]())
        try:
            items = (batch := Unpacker(frames, known)).load()
        except Exception as error:
            return self._refusal("an item", error)
        known.add(BATCH, contents := batch.contents())
        watch, events = Watch(contents, known), list[surroundings.Event]()
        with ExitStack() as stack:
            if not self._own:
                files = self._surroundings.files if self._has_callers_files else {}
                stack.enter_context(surroundings.recording(events, files))
                stack.enter_context(self._surroundings.filtering())
                stack.enter_context(self._deputies.observing(events))
            start = perf_counter()
            outcomes = self.stage.run(items)
            working = perf_counter() - start
        if "spar.kernel.outcomes" in sys.modules:
            for values in (*items, *(each[0] if type(each) is list else each for each in outcomes)):
                for updates in (each for each in values if type(each) is Deferred):
                    portable(updates)
        try:
            changes = watch.changes()
        except Irreproducible as error:
            problem = f"this stage changes an item's `{error}` in place, which cannot be carried back to it"
            fix = "Change a copy and assign that, or leave out `executor` to use threads."
            outcomes, changes = [_failed(failures.stage_error(self.stage.place, problem, fix))], ([], [])
        if self._guard:
            with self._guard.lock:
                events += self._guard.growth()
                if objection := self._guard.objection():
                    outcomes = [_failed(objection)]
                    if not self._guard.has_seen_all:  # it is too late to run the stage anywhere else
                        obstacles.clear()
        if self._left:
            outcomes = [*map(self._without_left, outcomes)]
        reply = [outcomes, changes, events, (working, perf_counter() - began - working), obstacles]
        try:
            return pack(reply, Packer(known))[0]
        except Exception:
            return pack(self._without_obstacles(reply, known), Packer(known))[0]

    def _without_left(self, outcome: Outcome) -> Outcome:
        """Spares the search for an obstacle that is there for every item, such as a match or a file."""
        if type(outcome) is list:
            return [self._without_left(outcome[0]), *outcome[1:]]
        return tuple([self._left.get((n, type(value)), value) for n, value in enumerate(outcome)])

    def _without_obstacles(self, reply: list[Any], known: Known) -> list[Any]:
        """The reply up to the first item with a value that is needed and cannot be pickled."""

        def obstacle(subject: str, value: Any) -> SparError | None:
            try:
                pack(value, Packer(known))
            except Exception as error:
                return failures.cannot_travel(self.stage.place, subject, "back from", error)
            return None

        outcomes, changes, events, *rest = reply
        events = [each for each in events if not obstacle("", each)]
        if error := obstacle("what the stage has put into an item", changes):
            return [[_failed(error)], ([], []), events, *rest]
        kept: list[Outcome] = []
        for outcome in outcomes:
            outcome = self._without_left(outcome)
            values, *ending = outcome if type(outcome) is list else [outcome]
            values, error = [*values], obstacle("what the stage returns or raises", ending)
            for n, name in enumerate(self.stage.returns):
                is_deferred = type(values[n]) is Deferred
                if found := obstacle("a reduced value" if is_deferred else f"`{name}`", values[n]):
                    left = failures.LeftBehind(found)
                    if name not in self.stage.needed and _never_pickles(values[n]):
                        self._left[n, type(values[n])] = left
                    values[n] = left
                    if is_deferred or name in self.stage.needed and not ending:
                        error = error or found
            if error:
                return [[*kept, _failed(error)], changes, events, *rest]
            kept.append([tuple(values), *ending] if ending else tuple(values))
        return [kept, changes, events, *rest]


def _never_pickles(value: Any) -> bool:
    """Whatever it holds."""
    return isinstance(value, re.Match | io.TextIOWrapper | io.BufferedReader | GeneratorType)


def _failed(error: SparError) -> Outcome:
    failures.obstacles.get([]).append(str(error))
    return [(), Failure, error]


_servers: OrderedDict[tuple[int, str], Server] = OrderedDict()
_servers_lock = threading.Lock()


def serve(origin: Origin, frames: Frames, count: int, parcels: dict[int, Frames]) -> Frames | int:
    """The task that a user's executor is given. Answers with a number if it lacks the parcels from there."""
    key = os.getpid(), origin.token
    if key in program.running:
        server = Server(origin)
    else:
        with _servers_lock:
            server = _servers[key] = _servers.pop(key) if key in _servers else Server(origin)
            if len(_servers) > _MOST_PROGRAMS:
                _servers.popitem(last=False)
    if server.loaded < count and server.loaded not in parcels:
        return server.loaded
    return [*map(bytes, server.serve(frames, count, parcels.__getitem__))]
