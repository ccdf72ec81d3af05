"""Verifies a population's rule for writes, by watching each access to a field in a sequential run."""

from __future__ import annotations

import ast
import itertools
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from spar import loader, markers
from spar.checking.records import Breach, Place
from spar.patterns.population.instances import UNSET
from spar.patterns.population.plain import Plain
from spar.runtime.fields import entries_of
from spar.updates import read_update

READS, WRITES = "reads", "writes"
DEEPEST = 2  # objects of the host on the way to an array
_is_project_file = cache(loader.is_project_file)
_LIST_READERS = "contains eq ne lt le gt ge add mul rmul repr reversed".split()
_LIST_WRITERS = "__delitem__ __iadd__ __imul__ append extend insert pop remove clear sort reverse".split()


class Access(NamedTuple):
    how: str  # "reads", "writes", or "reduces" with the operator
    visit: int
    place: Place


class Watched(Plain):
    def __init__(self, report: Callable[[Breach], None]) -> None:
        super().__init__()
        self._report, self._is_broken = report, False
        self._hooks: ExitStack | None = None
        self._hooked: set[type] = set()
        self._accesses: dict[tuple[int, object], dict[str, list[Access]]] = {}  # of two visits at most
        self._stand_ins: dict[int, Any] = {}  # they keep their lists and arrays alive, so no identity repeats

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as self._hooks:
            for cls in self.living:
                self._hook(cls)
            self._watch_inputs(self._hooks)
            try:
                yield
            finally:
                self._hooks, self._hooked, self._accesses, self._stand_ins = None, set(), {}, {}

    def _watch_inputs(self, hooks: ExitStack) -> None:
        """The arrays among the arguments, and among the globals of the methods."""
        call = self.call
        assert call
        hooks.callback(setattr, call, "args", call.args)
        hooks.callback(setattr, call, "keywords", call.keywords)
        call.args = tuple(self.cells(each, f"argument {n}") for n, each in enumerate(call.args, 1))
        call.keywords = {name: self.cells(each, name) for name, each in call.keywords.items()}
        classes = {base for cls in (call.cls, *self.living) for base in cls.__mro__}
        functions = [call.function, *(each for cls in classes for each in vars(cls).values())]
        for function in functions:
            if type(function) is FunctionType and _is_project_file(function.__code__.co_filename):
                self._watch_names(function.__globals__, "", DEEPEST)

    def _watch_names(self, names: dict[str, Any], prefix: str, depth: int) -> None:
        if id(names) not in self._stand_ins and self._hooks:
            self._stand_ins[id(names)] = names
            self._hooks.callback(lambda: names.update({name: _plain(each) for name, each in names.items()}))
            names.update({name: self.cells(each, prefix + name, depth) for name, each in [*names.items()]})

    def cells(self, value: Any, name: str, depth: int = DEEPEST) -> Any:
        """Watches an array, or those that an object of the host has, such as a model."""
        is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
        if is_array and self._hooks and not value.dtype.names:
            from spar.checking.cells import Watch, watched

            def note(address: int, is_written: bool) -> None:
                self.note(None, address, name, WRITES if is_written else READS)

            if id(value) not in self._stand_ins:
                self._stand_ins[id(value)] = watched(Watch(value, note))
            return self._stand_ins[id(value)]
        if depth and id(value) not in self.ids and _is_users(type(value).__module__):
            self._watch_names(entries_of(value) or {}, f"{type(value).__name__}.", depth - 1)
        return value

    def new(self, cls: type, number: int | None = None) -> Any:
        self._hook(cls)
        return super().new(cls, number)

    def _hook(self, cls: Any) -> None:
        """In the class itself, since a method may ask for `type(self)`."""
        if self._hooks is None or cls in self._hooked or self._is_broken:
            return
        self._hooked.add(cls)
        get, assign = cls.__getattribute__, cls.__setattr__

        def is_field(obj: Any, name: str) -> bool:
            return (
                type(obj) is cls
                and id(obj) in self.ids
                and not isinstance(getattr(cls, name, None), property)
            )

        def watch_get(obj: Any, name: str) -> Any:
            if not is_field(obj, name):
                return get(obj, name)
            self.note(obj, name, f"{cls.__name__}.{name}", READS)
            return self.items(get(obj, name), f"{cls.__name__}.{name}")

        def watch_set(obj: Any, name: str, value: Any) -> None:
            if is_field(obj, name):
                self.note(obj, name, f"{cls.__name__}.{name}", WRITES)
            assign(obj, name, _plain(value))

        for name, hook in (("__getattribute__", watch_get), ("__setattr__", watch_set)):
            earlier = vars(cls).get(name, UNSET)
            self._hooks.callback(
                *((delattr, cls, name) if earlier is UNSET else (setattr, cls, name, earlier))
            )
            setattr(cls, name, hook)

    def items(self, value: Any, name: str) -> Any:
        if type(value) is not list or self._hooks is None:
            return self.cells(value, name)
        return self._stand_ins.setdefault(id(value), _Items(self, value, name))

    def note(self, holder: object, key: object, name: str, how: str) -> None:
        """The cell of an array has no holder."""
        if self._is_broken or self._hooks is None:
            return
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        if operator := _reducing(frame):
            how = f"reduces, with `{operator}`,"
        known = self._accesses.setdefault((id(holder), key), {})
        access = Access(how, self.visited, (frame.f_code.co_filename, frame.f_lineno))
        for other in itertools.chain.from_iterable(known.values()):
            if other.visit != access.visit and (other.how != how or how == WRITES):
                self._is_broken = True
                self._report(Breach(name, other.how, other.place, how, access.place, holder is None))
                return
        alike = known.setdefault(how, [])
        if len(alike) < 2 and (not alike or alike[0].visit != access.visit):
            alike.append(access)


class _Items:
    """Stands for a field's list, each item of which is a field of its own."""

    __class__, __hash__ = list, None  # type: ignore[assignment]

    def __init__(self, watched: Watched, items: list[Any], name: str) -> None:
        self._watched, self._items, self._name = watched, items, name

    def _note(self, key: Any, how: str) -> None:
        places = range(len(self._items))
        for place in places[key] if isinstance(key, slice) else [places[key]]:
            self._watched.note(self._items, place, f"{self._name}[{place}]", how)

    def __len__(self) -> int:
        self._watched.note(self._items, None, self._name, READS)
        return len(self._items)

    def __getitem__(self, key: Any) -> Any:
        found = self._items[key]
        self._note(key, READS)
        return found if isinstance(key, slice) else self._watched.items(found, f"{self._name}[]")

    def __setitem__(self, key: Any, value: Any) -> None:
        self._items[key] = _plain(value)
        self._note(key, WRITES)

    def __radd__(self, other: Any) -> Any:
        return other + self[:]


def _plain(value: Any) -> Any:
    if type(value) is _Items:
        return value._items
    cells = sys.modules.get("spar.checking.cells")
    return cells.plain(value) if cells else value


@cache
def _is_users(module: str) -> bool:
    """Or that of `SimpleNamespace`."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "types" or bool(file and _is_project_file(file))


def _forward(name: str, how: str) -> None:
    def method(self: _Items, *args: Any, **keywords: Any) -> Any:
        length = len(self._items)
        self._note(slice(None), how)
        result = getattr(self._items, name)(*map(_plain, args), **keywords)
        self._watched.note(self._items, None, self._name, READS if length == len(self._items) else WRITES)
        return result

    setattr(_Items, name, method)


for _name in (*[f"__{each}__" for each in _LIST_READERS], "copy", "count", "index", *_LIST_WRITERS):
    _forward(_name, WRITES if _name in _LIST_WRITERS else READS)


def _reducing(frame: FrameType) -> str | None:
    """The operator, if the frame is reading or writing the target of an update under `reduce`."""
    marker, operator = _target_at(frame.f_code, frame.f_lasti) or ("", None)
    name, *attributes = marker.split(".")
    found = frame.f_locals.get(name, frame.f_globals.get(name)) if marker else None
    return (
        operator
        if reduce(lambda each, name: getattr(each, name, None), attributes, found) is markers.reduce
        else None
    )


@cache
def _target_at(code: CodeType, offset: int) -> tuple[str, str] | None:
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return _targets(code.co_filename).get((line, column))


@cache
def _targets(file: str) -> dict[tuple[int | None, int | None], tuple[str, str]]:
    """The function of the `with` around each update's target, and its operator, by where the target ends."""
    found = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        match node:
            case ast.With([ast.withitem(ast.Call(marker))], body):
                for statement, update in zip(body, map(read_update, body), strict=True):
                    for part in ast.walk(statement):
                        if (
                            update
                            and isinstance(part, ast.expr)
                            and ast.unparse(part) == ast.unparse(update.target)
                        ):
                            operator = update.operator.replace("-", "+")
                            found[part.end_lineno, part.end_col_offset] = ast.unparse(marker), operator
    return found
