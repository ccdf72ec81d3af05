"""The part of the user's program that a remote stage needs, in parcels that reach each process once.

The first holds the stage. Later ones hold the classes and functions that turn up only in its items.
"""

from __future__ import annotations

import contextvars
import dis
import os
import re
import sys
import threading
import uuid
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import cloudpickle

from spar import sources
from spar.loader import is_project_module
from spar.runtime.history import History
from spar.runtime.inspection import contents
from spar.runtime.remote import changes, failures, modules
from spar.runtime.remote.deputies import Deputies
from spar.runtime.remote.packing import Contents, Frames, Key, Known, Packer, pack
from spar.runtime.remote.reducers import is_importable
from spar.runtime.remote.surroundings import Surroundings
from spar.runtime.residency.copies import Copies

if TYPE_CHECKING:
    from spar.runtime.remote.stage import Stage

running: WeakValueDictionary[tuple[int, str], Program] = WeakValueDictionary()  # by process and token
known_here: contextvars.ContextVar[Known] = contextvars.ContextVar("known_here")  # while items are unpacked

_METHOD = re.compile(r"\w\.\w+$")  # in a qualified name
_HEAP = 1 << 9  # flags a class that Python code has made


class Program:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.token, self.context = stage, uuid.uuid4().hex, contextvars.copy_context()
        self.known, self.parcels = Known(), list[Frames]()
        self.importable: dict[str, bool] = {}
        self.files: set[str] = set()  # of the code that has been packed
        self.codes: set[CodeType] = set()  # that the stage can reach
        self.stayed: list[str] = []  # globals and class attributes of modules, which could not be pickled
        self._lock = threading.Lock()
        try:
            self._add((stage, Surroundings(), Deputies.of_observers()))
        except Exception as error:
            raise failures.cannot_travel(stage.place, self._culprit(), "to", error) from None
        running[os.getpid(), self.token] = self

    def include(self, code: Any) -> Key | None:
        with self._lock:
            if not self.known.key(code):
                self._add(code)
        return self.known.key(code)

    def _add(self, value: Any) -> None:
        if _obstacle(packer := _ParcelPacker(self), value):
            (packer := _LenientPacker(self)).dump(value)
        while assignments := [*filter(self._can_travel_whole, packer.reach.assignments())]:
            packer.dump(assignments)
        self.codes |= packer.reach.codes
        packer.dump(None)
        packer.dump([(each, self.context[each]) for each in packer.variables if each in self.context])
        frames, held = packer.finish()
        self.parcels.append(frames)
        self.known.add(len(self.parcels) - 1, held)

    def _can_travel_whole(self, assignment: modules.Assignment) -> bool:
        """What cannot, a lock say, stays as the import has made it."""
        holder, name, value = assignment
        if obstacle := _obstacle(_Outbound(self), value):
            self.stayed.append(f"{holder.__name__}.{name}")
        return not obstacle

    def _culprit(self) -> str:
        """The variable to blame, through the functions that the stage calls."""
        name, value, seen = "the stage", self.stage.function, set[int]()
        while type(value) is FunctionType and id(value) not in seen:
            seen.add(id(value))
            blamed = [each for each in variables_of(value) if _obstacle(_LenientPacker(self), each[1])]
            for variable, value in [each for each in blamed if id(each[1]) not in seen][:1]:  # noqa: B007
                name = f"`{variable}`"
        return name


def _obstacle(packer: Packer, value: Any) -> Exception | None:
    try:
        packer.dump(value)
    except Exception as error:
        return error
    return None


def variables_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    yield from zip(function.__code__.co_freevars, map(contents, function.__closure__ or ()), strict=True)
    for code in sources.nested_code(function.__code__):
        for each in dis.get_instructions(code):
            if each.opname == "LOAD_GLOBAL" and each.argval in function.__globals__:
                yield each.argval, function.__globals__[each.argval]


class _Outbound(Packer):
    """Sends data as it is now, even if a parcel has held it."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.known)
        self.program = program

    def homes(self, owner: int) -> Iterator[Any]:
        return iter(())

    def reducer_override(self, value: Any) -> Any:
        if type(value) is History:  # a stage that uses what it holds is never sent
            return History, ()
        if issubclass(type(value), Copies):  # each process has its own devices
            return _copies, (type(value), self.program.stage.function.__code__, value.adopts)
        if isinstance(value, FunctionType | type | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if name not in self.program.importable:
                self.program.importable[name] = not is_project_module(name) or is_importable(name)
            if not self.program.importable[name]:
                with modules.by_value(name):
                    if isinstance(value, ModuleType):
                        return cloudpickle.Pickler.dispatch_table[ModuleType](value)
                    return super().reducer_override(value)
        return super().reducer_override(value)


def _copies(kind: type[Copies], site: CodeType, adopts: bool) -> Copies:
    Copies.__init__(copies := object.__new__(kind), site, adopts)
    return copies


class _ParcelPacker(_Outbound):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.reach, self.variables = modules.Reach(), list[contextvars.ContextVar[Any]]()

    def reducer_override(self, value: Any) -> Any:
        self.reach.meet(value)
        if type(value) is contextvars.ContextVar:
            self.variables.append(value)
        elif type(value) is CodeType:
            self.program.files.add(value.co_filename)
        return super().reducer_override(value)


class _LenientPacker(_ParcelPacker):
    """Leaves behind what a stage may have no use for: the lock in `self`, the file of another method."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if _is_the_users_object(value):
            attributes = self._or_left("the attribute `{}`", changes.attributes_of(value))
            return object.__new__, (type(value),), attributes, None, None, _fill
        if reduced is NotImplemented or len(reduced) < 3 or type(reduced[2]) is not tuple:
            return reduced
        # Cloudpickle sends a class or a function by value, with a pair of dictionaries for its state.
        if issubclass(type(value), type):
            data = {name: each for name, each in reduced[2][0].items() if not hasattr(type(each), "__get__")}
            reduced[2][0].update(self._or_left("the attribute `{}`", data))
        elif type(value) is FunctionType and _METHOD.search(value.__qualname__):
            reduced[2][1]["__globals__"] = self._or_left("`{}`", reduced[2][1]["__globals__"])
        return reduced

    def _or_left(self, subject: str, values: dict[str, Any]) -> dict[str, Any]:
        place, left = self.program.stage.place, {}
        for name, value in values.items():
            if error := _obstacle(_TrialPacker(self.program), value):
                left[name] = failures.LeftBehind(
                    failures.cannot_travel(place, subject.format(name), "to", error)
                )
        return values | left


class _TrialPacker(_Outbound):
    """Stops at the objects and classes that can leave parts of their own behind."""

    def refer(self, value: Any) -> Key | None:
        return (
            (0, 0) if issubclass(type(value), type) or _is_the_users_object(value) else super().refer(value)
        )


def _is_the_users_object(value: Any) -> bool:
    """With nothing to it but its attributes."""
    kind: Any = type(value)
    return kind.__new__ is object.__new__ and changes.is_plain(kind) and _is_lasting_code(kind)


def _fill(value: Any, attributes: dict[str, Any]) -> None:
    changes.set_attributes(value, (), attributes.items())


class _ItemPacker(_Outbound):
    def refer(self, value: Any) -> Key | None:
        kind = type(value)
        if kind is FunctionType or issubclass(kind, type):
            if not (key := self.known.key(value)) and _is_lasting_code(value):
                key = self.program.include(value)
            return key
        return self.known.key(value) if kind is object else None

    def reducer_override(self, value: Any) -> Any:
        """A shared object that an item holds is refreshed, and stays the one that the stage knows."""
        if (key := self.known.key(value)) and changes.is_plain(type(value)) and type(value).__flags__ & _HEAP:
            state = self.program.token, changes.attributes_of(value)
            return _shared, (key,), state, None, None, _refresh
        return super().reducer_override(value)


def _is_lasting_code(value: Any) -> bool:
    """Whether it is the user's, and not a closure that is made anew for each item."""
    if type(value) is FunctionType and "<" in value.__qualname__:
        return False
    name = value.__module__
    return name == "__main__" or name not in sys.modules or is_project_module(name)


def _shared(key: Key) -> Any:
    return known_here.get().find(key)


def _refresh(value: Any, state: tuple[str, dict[str, Any]]) -> None:
    token, attributes = state
    if (os.getpid(), token) not in running:  # or it is the original, under an executor of threads
        changes.set_attributes(value, changes.attributes_of(value).keys() - attributes, attributes.items())


def pack_items(program: Program, items: Any) -> tuple[Frames, Contents]:
    return pack(items, _ItemPacker(program))
