"""The places in objects that a serial stage can keep state in, read and written without the user's code."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from types import CellType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from spar.runtime import ctrl_c
from spar.runtime.inspection import MISSING

CURRENT: Any = object()  # in the place of an item's value: whatever the object holds now

# None of these asks the metaclass.
classes_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
_attributes_of = vars(type)["__dict__"].__get__
_flags_of = vars(type)["__flags__"].__get__
_attribute_of = object.__getattribute__
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_classes_lock = threading.RLock()  # the collector may close an abandoned generator at any time


class Entry:
    """Of a dictionary, which may be an object's or a module's. `MISSING` stands for no value."""

    def __init__(self, holder: Any, name: Any) -> None:
        self.holder, self.name = holder, name

    def read(self) -> Any:
        return dict.get(self.holder, self.name, MISSING)

    def reader(self) -> Callable[[], Any]:
        """The same as `read`, for every item."""
        return partial(dict.get, self.holder, self.name, MISSING) if type(self) is Entry else self.read

    def write(self, value: Any) -> None:
        if value is MISSING:
            dict.pop(self.holder, self.name, None)
        else:
            dict.__setitem__(self.holder, self.name, value)


class Slot(Entry):
    """`name` is the descriptor of a slot, or of a cell's contents."""

    def read(self) -> Any:
        try:
            return self.name.__get__(self.holder)
        except (AttributeError, ValueError):
            return MISSING

    def write(self, value: Any) -> None:
        if value is not MISSING:
            self.name.__set__(self.holder, value)
        elif self.read() is not MISSING:
            self.name.__delete__(self.holder)


class ClassAttribute(Entry):
    def read(self) -> Any:
        return _attributes_of(self.holder).get(self.name, MISSING)

    def write(self, value: Any) -> None:
        if value is not MISSING:
            type.__setattr__(self.holder, self.name, value)
        elif self.read() is not MISSING:
            type.__delattr__(self.holder, self.name)


def field(holder: Any, name: str) -> Entry | None:
    """Where an attribute is stored, or a variable if the holder is a cell or a module's dictionary."""
    kind = type(holder)
    if kind is dict:
        return Entry(holder, name)
    if kind is CellType:
        return Slot(holder, vars(CellType)["cell_contents"])
    if issubclass(kind, type):
        return ClassAttribute(holder, name)
    if type(declared := declaration(classes_of(kind), name)) is MemberDescriptorType:
        return Slot(holder, declared)
    is_computed = declaration(classes_of(type(declared)), "__set__") is not MISSING
    return None if is_computed or (entries := entries_of(holder)) is None else Entry(entries, name)


def entries_of(instance: object) -> dict[str, Any] | None:
    """Its `__dict__`, unless its class computes that, as a proxy does."""
    found = declaration(classes_of(type(instance)), "__dict__")
    is_plain = type(found) is GetSetDescriptorType or type(found) is MemberDescriptorType
    entries: Any = found.__get__(instance) if is_plain else None
    return entries if issubclass(type(entries), dict) else None


def declaration(classes: tuple[type, ...], name: str) -> Any:
    """An attribute of a class, as it is when no stream is running."""
    for each in classes:
        if name in (attributes := _attributes_of(each)):
            found = attributes[name]
            if (found := found.replaced if type(found) is _Viewed else found) is not MISSING:
                return found
    return MISSING


class View:
    """What one object's attribute reads as in each context, unless that is `CURRENT`."""

    def __init__(self, name: str) -> None:
        self.variable: ContextVar[Any] = ContextVar(name, default=CURRENT)
        self.get, self.set = self.variable.get, self.variable.set
        self.overwritten_at: tuple[str, int] | None = None  # by code that was shown an item's value


class _Viewed:
    """Stands in a class while a stream runs, and lets each thread see a value of its own."""

    is_a_streams_view = True  # so the compiler takes the attribute for the plain one that it reads as

    def __init__(self, kind: type, name: str) -> None:
        self.name, self.replaced = name, _attributes_of(kind).get(name, MISSING)
        self.has_replaced = self.replaced is not MISSING
        self.default = declaration(classes_of(kind), name)
        self.slot = self.default if type(self.default) is MemberDescriptorType else None
        self.views: dict[View, object] = {}  # replaced, never changed: other threads read it

    def __get__(self, instance: object, kind: type) -> Any:
        for view, viewed in self.views.items():
            if viewed is instance and (value := view.get()) is not CURRENT:
                break
        else:
            if instance is None:
                value = self.default
            elif self.slot:
                value = Slot(instance, self.slot).read()
            else:
                value = _attribute_of(instance, "__dict__").get(self.name, MISSING)
        if value is MISSING and (self.slot or (value := self.default) is MISSING):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {self.name!r}")
        return value

    def __set__(self, instance: object, value: Any) -> None:
        for view, viewed in self.views.items():
            if viewed is instance and view.get() is not CURRENT:
                view.set(CURRENT)
                writer = sys._getframe(1)
                view.overwritten_at = writer.f_code.co_filename, writer.f_lineno
        if self.slot:
            self.slot.__set__(instance, value)
        else:
            _attribute_of(instance, "__dict__")[self.name] = value

    def __delete__(self, instance: object) -> None:
        entries = None if self.slot else _attribute_of(instance, "__dict__")
        stored = Slot(instance, self.slot) if self.slot else Entry(entries, self.name)
        if stored.read() is MISSING:
            raise AttributeError(f"{type(instance).__name__!r} object has no attribute {self.name!r}")
        stored.write(MISSING)


def can_view(holder: object, name: str) -> bool:
    """Whether it is a plain attribute, of an instance of a class that Python code has made."""
    kind = type(holder)
    declared = type(declaration(classes_of(kind), name))
    is_open = _flags_of(kind) & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    is_plain = declared is MemberDescriptorType or declaration(classes_of(declared), "__get__") is MISSING
    is_stored = declaration(classes_of(kind), "__setattr__") is object.__setattr__ or (
        (found := field(holder, name)) is not None and found.read() is not MISSING
    )
    return bool(is_open and is_plain and is_stored and not issubclass(kind, type))


@contextmanager
def viewing(holder: object, name: str) -> Iterator[View]:
    view = View(name)
    token, place = view.set(CURRENT), ClassAttribute(type(holder), name)
    viewed = None
    try:
        with ctrl_c.Held(), _classes_lock:
            viewed = found if type(found := place.read()) is _Viewed else _Viewed(type(holder), name)
            viewed.views = {view: holder, **viewed.views}
            place.write(viewed)
        yield view
    finally:
        with ctrl_c.Held(), _classes_lock:
            if viewed:
                viewed.views = {each: other for each, other in viewed.views.items() if each is not view}
                if not viewed.views and place.read() is viewed:
                    place.write(viewed.replaced)
        with suppress(ValueError):  # a generator is closed from another context
            view.variable.reset(token)
