"""Verifies a population's rule for writes, by watching each access to a field in a sequential run."""

from __future__ import annotations

import ast
import itertools
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from spar.checking.records import Breach, Place
from spar.patterns.population.instances import UNSET
from spar.patterns.population.plain import Plain
from spar.updates import read_update

READS, WRITES = "reads", "writes"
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
        self._lists: list[list[Any]] = []  # so that no identity is used twice

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as self._hooks:
            for cls in self.living:
                self._hook(cls)
            try:
                yield
            finally:
                self._hooks, self._hooked, self._accesses, self._lists = None, set(), {}, []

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
            return value
        self._lists.append(value)
        return _Items(self, value, name)

    def note(self, holder: object, key: object, name: str, how: str) -> None:
        if self._is_broken or self._hooks is None:
            return
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        if operator := _reducing(frame.f_code, frame.f_lasti):
            how = f"reduces, with `{operator}`,"
        known = self._accesses.setdefault((id(holder), key), {})
        access = Access(how, self.visited, (frame.f_code.co_filename, frame.f_lineno))
        for other in itertools.chain.from_iterable(known.values()):
            if other.visit != access.visit and (other.how != how or how == WRITES):
                self._is_broken = True
                self._report(Breach(name, other.how, other.place, how, access.place))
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
    return value._items if type(value) is _Items else value


def _forward(name: str, how: str) -> None:
    def method(self: _Items, *args: Any, **keywords: Any) -> Any:
        self._watched.note(self._items, None, self._name, how)
        self._note(slice(None), how)
        return getattr(self._items, name)(*map(_plain, args), **keywords)

    setattr(_Items, name, method)


for _name in (*[f"__{each}__" for each in _LIST_READERS], "copy", "count", "index", *_LIST_WRITERS):
    _forward(_name, WRITES if _name in _LIST_WRITERS else READS)


@cache
def _reducing(code: CodeType, offset: int) -> str | None:
    """The operator, if that instruction reads or writes the target of an update under `reduce`."""
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return _targets(code.co_filename).get((line, column))


@cache
def _targets(file: str) -> dict[tuple[int | None, int | None], str]:
    """By where they end."""
    found = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.With) and any(ast.unparse(each).endswith("reduce()") for each in node.items):
            for statement, update in zip(node.body, map(read_update, node.body), strict=True):
                for part in ast.walk(statement) if update else ():
                    if (
                        update
                        and isinstance(part, ast.expr)
                        and ast.unparse(part) == ast.unparse(update.target)
                    ):
                        found[part.end_lineno, part.end_col_offset] = update.operator.replace("-", "+")
    return found
