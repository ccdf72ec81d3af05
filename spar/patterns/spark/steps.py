"""The calls of `map`, `filter` and `foreach` that a partition goes through."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pyspark.util import fail_on_stopiteration

from spar import settings
from spar.excerpts import one_of
from spar.patterns.callees import callee_of
from spar.patterns.functions import Options, check_options
from spar.patterns.generated import Place, behind

Kind = Literal["map", "filter", "foreach"]


class Step(NamedTuple):
    kind: Kind
    function: Callable[..., Any]
    place: Place  # on the driver

    @property
    def key(self) -> Hashable:
        """Equal in every task, although each unpickles the function anew."""
        inner = behind(self.function)
        code: Hashable = getattr(inner, "__code__", None)
        return self.kind, self.place, code


def step_of(kind: Kind, function: Any, name: str) -> Step:
    """For the public function or method `name` to call directly."""
    if not callable(function):
        raise TypeError(f"`{name}` takes a function, not {one_of(type(function))}")
    return Step(kind, function, callee_of(function, sys._getframe(2)).place)


def checked(name: str, options: Options) -> Options:
    """On the driver, where a mistake shows at once."""
    check_options(f"spark.{name}", options)
    settings.parse_device(options.get("device") or "auto")
    return options


class Interpreter:
    """Takes each item through all the steps before it asks for the next, as the plain RDD does."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._calls = [(step.kind, _guarded(step.function)) for step in steps]

    def of_each(self, items: Iterable[Any]) -> Iterable[Any]:
        for kind, call in self._calls:
            items = (map if kind == "map" else filter if kind == "filter" else _visit)(call, items)
        return items

    def of_one(self, item: Any) -> tuple[Any, ...]:
        """Its result, if it has one."""
        for kind, call in self._calls:
            result = call(item)
            if kind == "map":
                item = result
            elif kind == "foreach" or not result:
                return ()
        return (item,)


def raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _guarded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Spark's own guard gives the error, but is slow to call for each item."""

    def call(item: Any) -> Any:
        try:
            return function(item)
        except StopIteration as stop:

            def again(stop: StopIteration = stop) -> None:
                raise stop

            return fail_on_stopiteration(again)()

    return call


def _visit(call: Callable[[Any], object], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        call(item)
    yield from ()
