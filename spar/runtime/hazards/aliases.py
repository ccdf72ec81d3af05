"""One object may be reached in two ways, and then the accesses through both must be held together."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any

from spar.runtime.hazards.values import (
    CONTENTS,
    PICKED,
    SOME,
    Access,
    Counted,
    Fixed,
    Key,
    Place,
    Value,
    sequence_class,
    wholes_of,
)
from spar.runtime.inspection import MISSING


class Aliases:
    def __init__(self) -> None:
        # What stands for a live object and its like, and which of them it is. None: it is a sample.
        self.homes: dict[Hashable, tuple[Hashable, Key]] = {}
        self.sequences: dict[Hashable, Value] = {}  # live ones, whose elements a loop meets
        self.departed: set[Hashable] = set()  # elements that leave their container once they are picked

    def note_field(self, holder: Value, name: str, field: Value) -> None:
        """A field of a sample stands for that field of all the elements."""
        home, key = self.homes.get(holder.identity, (holder.identity, None))
        if type(home) is tuple and key is None and type(field.identity) is int:
            self.homes.setdefault(field.identity, ((home, name), None))

    def counts(self, place: Place, access: Access) -> bool:
        return access.key != PICKED or self.departed.isdisjoint(wholes_of(place[0]))

    def merge(self, accesses: dict[Place, list[Access]], live: Callable[[Hashable], Any]) -> None:
        buffers: dict[int, Place] = {}
        for place in [each for each in accesses if type(each[0]) is int]:
            identity, field = place
            if self.homes or self.sequences:
                for home, key in dict(self._homes_of(place, accesses, live(identity))).items():
                    accesses[home, field] += [_at(each, key) for each in accesses[place]]
            if field == CONTENTS and (whole := whole_buffer(live(identity))) is not None:
                if (first := buffers.setdefault(id(whole), place)) != place:
                    accesses[first] += accesses[place]

    def _homes_of(
        self, place: Place, accesses: dict[Place, list[Access]], live: object
    ) -> Iterator[tuple[Hashable, Key]]:
        identity, field = place
        for home, sequence in self.sequences.items():
            others = accesses.get((home, field))
            if others and any(each.writes for each in (*others, *accesses[place])):
                elements = sequence_class(sequence).__iter__(sequence.live)
                matches = map(operator.is_, elements, itertools.repeat(live))
                if (index := next(itertools.compress(itertools.count(), matches), None)) is not None:
                    yield home, Fixed(index)
        if identity in self.homes and (self.homes[identity][0], field) in accesses:
            yield self.homes[identity]


def _at(access: Access, key: Key) -> Access:
    is_items_own = access.key == SOME or isinstance(access.key, Counted)  # `agent.history[step]`
    return access if key is None and is_items_own else access._replace(key=key)


def whole_buffer(view: Any) -> object:
    """What owns the bytes of an array or a memory view that shows all of them."""
    array, owner = getattr(sys.modules.get("numpy"), "ndarray", MISSING), view
    if not issubclass(type(view), (memoryview, bytearray, *([] if array is MISSING else [array]))):
        return None
    with suppress(ValueError):  # released
        while type(owner) is memoryview or (type(owner) is array and owner.base is not None):
            owner = owner.obj if type(owner) is memoryview else owner.base
        if type(owner) is array or type(owner) is bytearray:
            size = len(owner) if type(owner) is bytearray else owner.nbytes
            return owner if owner is view or view.nbytes == size else None
    return None
