"""Writes the source of a pure loop line by line, and launches it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from spar import markers
from spar.patterns.generated import Place, behind, loop_maker, place_of
from spar.patterns.parray.cells import Cells, Home
from spar.patterns.parray.elements import Element
from spar.runtime.launch import Launch, run_batch
from spar.sources import cells_of

# What generated code may name, besides its own variables.
NAMES: dict[str, Any] = {
    **{
        np.dtype(code).name.replace("bool", "bool_"): np.dtype(np.dtype(code).name).type
        for code in "?bBhHiIqQefdFD"
    },
    "as_index": operator.index,
    "reduce": markers.reduce,
}
NOWHERE = Place("<spar.PArray>", 1, __name__)  # of a loop without a function of the user's

# By the lines and the user's functions, which it keeps so that their identities last.
_makers: dict[Hashable, tuple[Callable[..., Any], object]] = {}


class OrderMatters(Exception):
    """A loop that regroups its operands has met a case that only the sequential order settles."""


class Loop:
    """Its values are the loop's closure, so one text serves all launches whatever they hold."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._lines: list[str] = []
        self._indent = ""
        self._values: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._functions: list[Any] = []
        self._assigned: list[str] = []
        self._count = 0

    def variable(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def value(self, value: Any) -> str:
        self._values[name := f"given{len(self._values)}"] = value
        return name

    def shared(self, value: Any) -> str:
        """An array or a function, which has one name however often it is used."""
        if id(value) not in self._names:
            self._names[id(value)] = self.value(value)
        return self._names[id(value)]

    def result(self, first: Any) -> str:
        """A variable that outlives the loop."""
        self._assigned.append(name := self.value(first))
        return name

    def resume(self, results: Iterable[Any]) -> None:
        """From the results of an earlier loop."""
        self._values.update(zip(self._assigned, results, strict=False))

    def call(self, function: Callable[..., Any], *args: str) -> str:
        if id(function) not in self._names:
            self._functions.append(behind(function))
        return f"{self.shared(function)}({', '.join(args)})"

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def let(self, expression: str) -> str:
        self.line(f"{(name := self.variable())} = {expression}")
        return name

    def enter(self, head: str) -> None:
        """What follows stands under the head, until the block around it ends."""
        self.line(f"{head}:")
        self._indent += " "

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        indent = self._indent
        self.enter(head)
        yield
        self._indent = indent

    def converted(self, expression: str, element: Element) -> str:
        kinds = [dtype.name.replace("bool", "bool_") for dtype in element.dtypes]
        if not element.is_tuple:
            return self.let(f"{kinds[0]}({expression})")
        parts = [self.variable() for _ in kinds]
        self.line(f"{listed(parts)} = {expression}")
        return self.let(listed(map("{}({})".format, kinds, parts)))

    def load(self, cells: Cells, index: str) -> str:
        parts = [f"{self.shared(column)}[{index}]" for column in cells.columns]
        return self.let(listed(parts) if cells.element.is_tuple else parts[0])

    def store(self, cells: Cells, index: str, value: str) -> None:
        for n, column in enumerate(cells.columns):
            self.line(f"{self.shared(column)}[{index}] = {value}{f'[{n}]' * cells.element.is_tuple}")

    def function(self) -> FunctionType:
        """It takes the `indices` that its one `for` goes through. Other functions get other code, so that
        each has its own compiled forms and warnings, at its own line."""
        codes = [each.__code__ if type(each) is FunctionType else None for each in self._functions]
        key = *self._lines, *self._assigned, len(self._values), *map(id, codes)
        if not (known := _makers.get(key)):
            known = _makers.setdefault(key, (self._maker(), codes))
        function: FunctionType = known[0](*self._values.values())
        return function

    def _maker(self) -> Callable[..., Any]:
        own = [each for each in self._functions if type(each) is FunctionType]
        places = [place_of(each.__code__, each.__code__.co_firstlineno, each.__globals__) for each in own]
        places = [place for place in places if not place.module.startswith("spar.")]
        body = [*(f"nonlocal {name}" for name in self._assigned), *self._lines]
        make = loop_maker([*self._values], body, places[-1] if places else NOWHERE)
        make.__globals__.update(NAMES)
        return make

    def run(self, items: range, regroups: bool = False, shared: Iterable[object] = ()) -> list[Any]:
        """Gives the results. The interpreter does not take over a loop that `regroups` from a device."""
        function = self.function()
        launch = _Launch(function, items, regroups)
        launch.device = self.home.name
        launch.shared = tuple(shared)
        (error,) = run_batch([launch], independent=True)
        if error:
            try:
                raise error
            finally:
                del error  # or the traceback would keep itself alive through this frame
        cells = cells_of(function) if self._assigned else {}
        return [cells[name].cell_contents for name in self._assigned]

    def interpret(self, items: range) -> None:
        _Launch(self.function(), items, regroups=False).interpret(items)


def listed(parts: Iterable[str]) -> str:
    return f"({', '.join(parts)},)"


class _Launch(Launch):
    def __init__(self, loop: FunctionType, items: range, regroups: bool) -> None:
        super().__init__(loop, items)
        self._regroups = self.is_quiet = regroups

    def interpret(self, items: Iterable[Any]) -> None:
        """Python needs the arrays on the host."""
        if self._regroups and (items is not self.items or ":" in str(self.device)):
            raise OrderMatters
        cells = self.loop.__closure__ or ()
        away = [
            (cell, cell.cell_contents)
            for cell in cells
            if hasattr(type(cell.cell_contents), "is_in_spars_pool")
        ]
        for cell, array in away:
            cell.cell_contents = array.get()
        self.loop(items)
        for cell, array in away:
            if array.is_writable:
                array.set(cell.cell_contents)
            cell.cell_contents = array
