"""The reference: plain objects, visited one after another in the order of their ids.

While the columns hold a population, this has only the objects that the host has made since the last call.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral, Real
from operator import attrgetter
from typing import Any

from spar.errors import SparError
from spar.excerpts import one_of
from spar.patterns.population.calls import Call, child_id
from spar.patterns.population.instances import bury, has_held_lists, own_lists, real_class
from spar.results import array_of

MOST_PATCHES = 16


class Plain:
    def __init__(self) -> None:
        self.living: dict[type, dict[int, Any]] = {}  # by id
        self.ids: dict[int, int] = {}  # by identity
        self.next_id = 0
        self.is_lent = False  # the host has had an object, and so may hold one of its lists
        self.call: Call | None = None  # that is running
        self.visited = 0  # the id of the object that it is at
        self._births = 0  # in this visit
        self._born: list[Any] = []
        self._doomed: dict[int, Any] = {}
        self._rosters: dict[type, list[Any]] = {}
        self._patches = 0  # to the rosters, since one was asked for

    def count(self, cls: type) -> int:
        return sum([len(objects) for kind, objects in self.living.items() if issubclass(kind, cls)])

    def members(self, cls: type) -> list[Any]:
        """Not to be changed, nor kept."""
        self._patches = 0
        if cls not in self._rosters:
            found: dict[int, Any] = {}
            for kind, objects in self.living.items():
                found |= objects if issubclass(kind, cls) else {}
            self._rosters[cls] = [*map(found.__getitem__, sorted(found))]
        return self._rosters[cls]

    def everyone(self) -> Iterable[Any]:
        return (obj for objects in self.living.values() for obj in objects.values())

    def add(self, obj: object, number: int) -> None:
        rosters, objects, identity = self._take_rosters(), self.living.setdefault(type(obj), {}), id(obj)
        objects[number], self.ids[identity] = obj, number
        for cls, roster in rosters.items():
            if issubclass(type(obj), cls):
                insort(roster, obj, key=self._id_of)
        self._rosters = rosters

    def _take_rosters(self) -> dict[type, list[Any]]:
        """To patch and put back. For many changes in a row, sorting anew is quicker."""
        rosters, self._rosters, self._patches = self._rosters, {}, self._patches + 1
        return rosters if self._patches <= MOST_PATCHES else {}

    def _id_of(self, obj: object) -> int:
        return self.ids[id(obj)]

    def add_all(self, cls: type, objects: list[Any], numbers: list[int]) -> None:
        if objects:
            self.ids.update(zip(map(id, objects), numbers, strict=True))
            self.living.setdefault(cls, {}).update(zip(numbers, objects, strict=True))
            self._rosters.clear()

    def forget(self, cls: type) -> None:
        """Its objects have gone to the columns."""
        for obj in self.living.pop(cls).values():
            del self.ids[id(obj)]
        self._rosters.clear()

    def new(self, cls: type, number: int | None = None) -> Any:
        """Without its `__init__`, which the caller runs."""
        obj: Any = object.__new__(cls)
        if not self.call:
            self.next_id, self.is_lent = self.next_id + 1, True
            self.add(obj, self.next_id - 1)
            return obj
        self._refuse_in_query("create")
        if number is None:
            number = child_id(self.visited, self.call.number, self._births)
            self._births += 1
        self.ids[id(obj)] = number
        self._born.append(obj)
        return obj

    def destroy(self, obj: object) -> None:
        if self.call:
            self._refuse_in_query("destroy")
            self._doomed[id(obj)] = obj
            return
        objects, rosters = self.living.get(cls := real_class(type(obj)), {}), self._take_rosters()
        if objects.pop(number := self.ids.get(id(obj), -1), None) is obj:
            for roster in [roster for kind, roster in rosters.items() if issubclass(cls, kind)]:
                del roster[bisect_left(roster, number, key=self._id_of)]
        if not objects:
            self.living.pop(cls, None)
        self._rosters = rosters
        bury(obj)
        self.ids.pop(id(obj), None)

    def _refuse_in_query(self, verb: str) -> None:
        if self.call and self.call.is_query:
            raise SparError(f"the function of `{self.call.purpose}` may only read, and cannot {verb} objects")

    def run(self, call: Call) -> Any:
        if self.is_lent and any(has_held_lists(cls, own.values()) for cls, own in self.living.items()):
            own_lists(self.everyone())
        self.call = call
        try:
            if call.is_query:
                read = attrgetter(call.function) if isinstance(call.function, str) else call.function
                return answer(call, [*map(read, self.members(call.cls))])
            with self.watching():
                return self._create(call) if call.purpose == "create" else self._each(call)
        finally:
            self.call = None
            try:
                self._end_call()
            except KeyboardInterrupt:
                self._end_call()
                raise

    def _end_call(self) -> None:
        """It may be cut short anywhere, and begun again."""
        if self._born:
            self._rosters.clear()
        for obj in self._born:
            self.add(obj, self.ids[id(obj)])
        self._born = []
        for obj in self._doomed.values():
            self.destroy(obj)
        self._doomed = {}

    def watching(self) -> AbstractContextManager[object]:
        """Around the visits of a call, for `spar check`."""
        return nullcontext()

    def _each(self, call: Call) -> None:
        function, args, keywords, ids = call.function, call.args, call.keywords, self.ids
        for obj in self.members(call.cls):
            self.visited, self._births = ids[id(obj)], 0
            if isinstance(function, str):
                getattr(obj, function)(*args, **keywords)
            else:
                function(obj, *args, **keywords)

    def _create(self, call: Call) -> None:
        for index in range(call.count):
            self.visited, self._births = call.first_id + index, 0
            obj = self.new(call.cls, self.visited)
            try:
                obj.__init__(index, *call.args, **call.keywords)
            except BaseException:
                self.destroy(obj)
                raise


def exact_sum(values: list[Any]) -> int | float:
    """It does not depend on their order."""
    kinds = {*map(type, values)}
    whole = [kind for kind in kinds if issubclass(kind, Integral) or kind.__name__ == "bool"]
    for kind in kinds.difference(whole):
        if not issubclass(kind, Real):
            raise TypeError(f"a population sums real numbers, not {one_of(kind)}")
    return sum(map(int, values)) if len(whole) == len(kinds) else math.fsum(values) + 0.0


def numbers_only(array: Any) -> Any:
    if array.dtype.hasobject:
        raise TypeError("a snapshot takes a number from each object, or equally many from each")
    return array


def answer(call: Call, values: list[Any]) -> Any:
    if call.purpose == "snapshot":
        return numbers_only(array_of(values))
    if call.purpose == "sum":
        return exact_sum(values)
    if not values:
        raise ValueError(f"there is no {call.cls.__name__} to take the {call.purpose} of")
    return min(values) if call.purpose == "min" else max(values)
