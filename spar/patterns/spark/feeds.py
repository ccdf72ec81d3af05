"""A partition's items, one by one or in chunks of a bounded size."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from time import perf_counter
from typing import Any

from spar.patterns.spark.mutation import Witness, is_frozen
from spar.patterns.spark.steps import raising

LANES = 64  # items, from which a launch uses vectors
STRIDE, STRIDE_BYTES = 1024, 2**19  # of the items that are read between two looks at their size
PARTS = 8  # of a container, that are looked at


class Changed(Exception):
    """An item has changed while later ones were read."""


class Feed:
    def __init__(self, items: Iterable[Any], is_live: bool, is_suspect: bool) -> None:
        """`is_live` says that Python code makes the items, and so may change one that it has given.

        The first of each chunk is then watched, or all of them if that code `is_suspect`.
        """
        self._is_dry = type(items) is range  # as `SparkContext.range` gives, and a kernel needs no list for
        self._held: Any = items if self._is_dry else []
        self._items: Iterator[Any] = iter(() if self._is_dry else items)
        self.is_live, self._is_suspect = is_live and not self._is_dry, is_suspect and not self._is_dry
        self._spent: Any = []  # the last chunk, backwards
        self.watch_seconds = 0.0  # for the last chunk

    def peek(self) -> Sequence[Any]:
        """The next item. There is none at the end, nor after an error, which only `lazily` raises."""
        if not (self._held or self._is_dry):
            self._read(1)
        first: Sequence[Any] = self._held[:1]
        return first

    def take_held(self, count: int) -> Sequence[Any]:
        taken: Sequence[Any] = self._held[:count]
        self._held = self._held[count:]
        return taken

    def lazily(self, count: int = sys.maxsize) -> Iterable[Any]:
        """Each is read only when it is asked for."""
        held = self.take_held(count)
        rest = self._items if count == sys.maxsize else islice(self._items, count - len(held))
        return held if type(held) is range else chain(held, rest)

    def chunk(self, count: int, room: int, result_bytes: int) -> Sequence[Any]:
        """After `peek`: about so many items, or fewer if they and their results would take `room` bytes."""
        each = bytes_of(self._held[-1]) + result_bytes
        count = max(min(count, room // each), 1)
        spare = LANES if count >= LANES else 0  # a short last chunk joins the one before it
        room += (spare - len(self._held)) * each
        watched = self._held if self._is_suspect else self._held[: self.is_live]
        witnesses = [Witness(item) for item in watched if not is_frozen(item)]
        while not self._is_dry and len(self._held) < count + spare and room >= each:
            stride = min(len(self._held), STRIDE, STRIDE_BYTES // each + 1)
            more = min(count + spare - len(self._held), stride, room // each)
            del self._spent[-more:]  # freed all at once, its pages would have to be mapped again
            self._read(more, witnesses if self._is_suspect else None)
            each = bytes_of(self._held[-1]) + result_bytes
            room -= more * each
        began = perf_counter()
        if any(map(Witness.has_changed, witnesses)):
            raise Changed
        self.watch_seconds = 2 * (perf_counter() - began)  # the first look at each took as long
        if len(self._held) < count + spare and (self._is_dry or len(self._held) < 2 * LANES):
            count += spare
        elif spare:
            count = min(count, len(self._held) - spare)
            count -= count % (LANES // 2)
        chunk = self.take_held(count)
        self._spent = chunk[::-1]
        return chunk

    def _read(self, count: int, witnesses: list[Witness] | None = None) -> None:
        """An error waits until the items before it have been used, since `take` may never get that far."""
        wanted, items = len(self._held) + count, islice(self._items, count)
        try:
            self._held.extend(items if witnesses is None else _watched(items, witnesses))
        except Exception as error:
            self._items = chain(raising(error), self._items)
        self._is_dry = len(self._held) < wanted


def _watched(items: Iterable[Any], witnesses: list[Witness]) -> Iterator[Any]:
    for item in items:
        if not is_frozen(item):
            witnesses.append(Witness(item))
        yield item


def bytes_of(value: Any, depth: int = 4) -> int:
    """Roughly, and with what it holds."""
    kind, own = type(value), object.__sizeof__(value) + 8
    if kind in (int, float) or not depth:
        return own
    if kind in (str, bytes, bytearray):
        return own + len(value)
    if kind.__module__ == "numpy":
        return own + int(getattr(value, "nbytes", 0))
    parts: Any
    if isinstance(value, list | tuple):
        plain: Any = list if isinstance(value, list) else tuple  # a subclass's own methods are not to run
        count = plain.__len__(value)
        parts = plain.__getitem__(value, slice(None, None, count // PARTS + 1))
    else:
        slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
        fields = value.values() if kind is dict else [*getattr(value, "__dict__", {}).values(), *slots]
        count, parts = len(fields), [*islice(fields, 4 * PARTS)]
    return own + (count * sum([bytes_of(each, depth - 1) for each in parts]) // len(parts) if count else 0)
