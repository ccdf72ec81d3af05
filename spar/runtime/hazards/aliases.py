"""One object may be reached in two ways, and then the accesses through both must be held together."""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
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
    PickedEntry,
    Place,
    Value,
    is_immutable,
    sequence_class,
    wholes_of,
)
from spar.runtime.inspection import MISSING


class Aliases:
    def __init__(self) -> None:
        # What stands for a live object and its like, and which of them it is. None: it is a sample.
        self.homes: dict[Hashable, tuple[Hashable, Key]] = {}
        # Live ones whose elements a loop meets, with the one class of those.
        self.sequences: dict[Hashable, tuple[Value, type]] = {}
        self.singled_out: set[Hashable] = set()  # objects that a loop may pass over: `each is not leader`
        self.tested: defaultdict[Hashable, set[Place]] = defaultdict(set)  # by a filter of those elements
        self.slices: dict[tuple[Hashable, Key], Value] = {}  # what stands for the elements of a fixed one
        self.slots: set[tuple[Hashable, str]] = set()  # lists that are picked from, with the index as written
        self.joined: set[Hashable] = set()  # made in the stream, and put in a container from before it
        self._owners: dict[Hashable, Hashable] = {}  # of what picked objects were given in the stream
        self.departed: set[Hashable] = set()  # elements that leave their container once they are picked

    def note_field(self, holder: Value, name: str, field: Value) -> None:
        """A field of a sample stands for that field of all the elements."""
        home, key = self.homes.get(holder.identity, (holder.identity, None))
        if type(home) is tuple and key is None and type(field.identity) is int:
            self.homes.setdefault(field.identity, ((home, name), None))

    def part_of(self, holder: Value, part: Value) -> Value:
        """What the stream has made for an object is picked along with it, and leaves with it."""
        if holder.key != PICKED or type(part.identity) is not Value or is_immutable(part.kind) or part.call:
            return part
        self._owners[part.identity] = self._owners.get(holder.identity, holder.identity)
        return Value(part.kind, identity=part.identity, key=PICKED)

    def without_departed(self, log: Sequence[tuple[Place, Access]]) -> Iterator[tuple[Place, Access]]:
        """Leaves out the accesses to a picked element that no later item can come upon."""
        writes = [(place, access) for place, access in log if access.writes] if self.tested else []
        swept = {place for place, access in writes if not _is_picked(access)}
        marked = {place for place, access in writes if _is_picked(access)}
        marked |= {place for place in swept if type(place[0]) is int and place[1] == CONTENTS}
        # `job.taken = True`, or `taken.add(job.name)`, hides a job from the filter that it was picked by.
        claimed = {home for home, places in self.tested.items() if not places.isdisjoint(marked)}
        exposed = swept | {place for home in claimed for place in self.tested[home] if place[1] != CONTENTS}
        hidden = self.departed | claimed
        for place, access in log:
            gone = self.departed if place in exposed else hidden
            if not _is_picked(access) or gone.isdisjoint(self._wholes(place[0])):
                yield place, access

    def _wholes(self, identity: Hashable) -> list[Hashable]:
        wholes = [*wholes_of(identity)]
        return [*wholes, self._owners.get(wholes[-1])]

    def merge(self, accesses: dict[Place, list[Access]], live: Callable[[Hashable], Any]) -> None:
        buffers: dict[int, Place] = {}
        places = [each for each in accesses if type(each[0]) is int]
        for place, more in [*self._named_members(places, accesses, live)]:
            accesses[place] += more
        for place in places:
            identity, field = place
            home, key = self.homes.get(identity, (None, None))
            if (home, field) in accesses:
                accesses[home, field] += [_at(each, key) for each in accesses[place]]
            if field == CONTENTS and (whole := whole_buffer(live(identity))) is not None:
                if (first := buffers.setdefault(id(whole), place)) != place:
                    accesses[first] += accesses[place]

    def _named_members(
        self, places: list[Place], accesses: dict[Place, list[Access]], live: Callable[[Hashable], Any]
    ) -> Iterator[tuple[Place, list[Access]]]:
        """The accesses to objects with names of their own, that a loop over a sequence gets in the way of."""
        for home, (sequence, kind) in self.sequences.items():
            met = {}
            for identity, field in places:
                others = accesses.get((home, field))
                if others and type(live(identity)) is kind and identity not in self.singled_out:
                    sweeps = any(each.writes for each in others)
                    if own := [each for each in accesses[identity, field] if sweeps or each.writes]:
                        met[identity, field] = own
            indices = _indices(sequence, {identity for identity, _ in met}) if met else {}
            for (identity, field), own in met.items():
                if identity in indices and self.homes.get(identity, (None,))[0] != home:
                    yield (home, field), [_at(each, Fixed(indices[identity])) for each in own]


def _indices(sequence: Value, ids: set[Hashable]) -> dict[Hashable, int]:
    """One pass for all the objects, and in C, since the sequence may be long."""
    elements = sequence_class(sequence).__iter__
    matches = map(ids.__contains__, map(id, elements(sequence.live)))
    return {id(each): n for n, each in [*itertools.compress(enumerate(elements(sequence.live)), matches)]}


def _is_picked(access: Access) -> bool:
    return access.key == PICKED or type(access.key) is PickedEntry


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
