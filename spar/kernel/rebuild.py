"""Makes Python values again from the scalars that a launch hands back."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from spar.kernel import ir, lists
from spar.kernel.arena import Contents, Located
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.groups import HostList, Member, Original
from spar.kernel.layout import Layout, tag_of
from spar.kernel.lists import List
from spar.kernel.objects import Boxed
from spar.kernel.outcomes import Maker, Scene
from spar.kernel.values import (
    IDENTITY,
    PYTHON_KINDS,
    UNBOUND,
    Complex,
    Host,
    HostTuple,
    Instance,
    Known,
    Method,
    Number,
    Range,
    Records,
    Shared,
    Static,
    Tuple,
    Union,
    View,
    is_complex_kind,
    leaf_type,
    map_leaves,
)

Row = Sequence[Any]
_UNSET = UNBOUND.obj


class _Record(NamedTuple):
    """Reads one item or field from the arena."""

    words: int
    read: Callable[[int, Scene], Any]


class Makers:
    """A maker takes a row of scalars, and the scene in which the launch ran."""

    def __init__(self, cx: Context) -> None:
        self.cx = cx
        self._records: dict[Contents, _Record] = {}

    def of_value(self, example: Known) -> Maker:
        positions = itertools.count()
        return self._make(example, map_leaves(example, lambda _: next(positions)))

    def of_layout(self, layout: Layout) -> Maker:
        return self._make(layout.join(layout.fresh()), layout.join(range(len(layout.slots))))

    def _make(self, like: Any, at: Any) -> Maker:
        """`at` is `like` again, with positions for its leaves."""
        host = self.cx.host
        match like:
            case Number(kind=kind):
                return lambda row, _: kind(row[at.value])
            case Complex(kind=kind):
                return lambda row, _: kind(complex(row[at.real], row[at.imag]))
            case Static(obj):
                return lambda row, _: obj
            case Original():  # a cell is written back only if it has changed
                return lambda row, _: None
            case Host(path):
                kept = host.keep(path)
                return lambda row, scene: scene.objects[kept]
            case Range():
                return lambda row, _: range(
                    row[at.start],
                    row[at.stop] if like.stop else row[at.start] + row[at.count] * row[at.step],
                    row[at.step],
                )
            case Union(options=options):
                tags = [tag_of(option, self.cx.flow.tags).value for option in options]
                cases = dict(zip(tags, map(self._make, options, at.options), strict=True))
                return lambda row, scene: cases[row[at.tag]](row, scene)
            case HostTuple(origin=(origin,)):
                return self._make(origin, at.origin[0])
            case Tuple(items, kind):
                parts = [*map(self._make, items, at.items)]
                return lambda row, scene: tuple.__new__(kind, [part(row, scene) for part in parts])
            case Instance():
                return self._instance(like, at)
            case Located(value):
                inner = self._make(value, at.value)
                return lambda row, scene: inner(row, scene.within(row[at.team], row[at.lane]))
            case Member(group):
                kept = host.keep(group.values)
                return lambda row, scene: scene.objects[kept][row[at.index]]
            case HostList(owner, is_slice=True, step=step):
                kept = host.keep(owner.values)
                return lambda row, scene: scene.objects[kept][row[at.index]][
                    _span(row[at.first], step, row[at.length])
                ]
            case HostList(owner):
                kept = host.keep(owner.values)
                return lambda row, scene: scene.objects[kept][row[at.index]]
            case Records(path):
                kept = host.keep(path)
                return lambda row, scene: scene.objects[kept][tuple(row[n] for n in at.index)]
            case List():
                return self._list(like, at)
            case Boxed():
                return self._boxed(like, at)
            case View():
                return self._view(like, at)
            case Shared():
                raise Unsupported(
                    "the host is handed an object of the population, or its list. Give a number."
                )
        name = "bound method" if isinstance(like, Method) else self.cx.type_of(like).__name__
        raise Unsupported(f"a {name} made in the loop would outlive it; put the loop in a function")

    def _instance(self, like: Instance, at: Any) -> Maker:
        fields = dict(zip(like.names, map(self._make, like.items, at.items), strict=True))
        identity, cls = fields.pop(IDENTITY, None), like.kind

        def make(row: Row, scene: Scene) -> Any:
            key = identity and identity(row, scene)
            if (made := scene.made.get(key)) is None:
                made = object.__new__(cls)
                for name, field in fields.items():
                    if (value := field(row, scene)) is not _UNSET:
                        object.__setattr__(made, name, value)
                if identity:
                    scene.made[key] = made
            return made

        return make

    def _record(self, contents: Contents) -> _Record:
        if contents not in self._records:  # noted first, since a list may hold objects that hold such lists
            layout, types = contents.layout, tuple(contents.layout.slots.values())
            self._records[contents] = _Record(
                len(types), lambda at, scene: make(_words(scene, at, types), scene)
            )
            make: Maker = self.of_layout(layout) if layout.options else lambda row, scene: None
        return self._records[contents]

    def _list(self, like: List, at: Any) -> Maker:
        words, read = self._record(like.contents)
        number = only_number(like)

        def make(row: Row, scene: Scene) -> Any:
            address = row[at.address]
            if (made := scene.made.get(key := (scene.place, address))) is None:
                header = scene.arena()[address : address + 3].tolist()
                count, items = (
                    (header[lists.COUNT], header[lists.ITEMS]) if like.may_grow else (row[at.fixed], address)
                )
                made = scene.made[key] = []
                if number:
                    cells = from_words(scene.arena()[items : items + count], number.value.type)
                    made += numbers_of(cells, number.kind)
                else:
                    made += [read(items + n * words, scene) for n in range(count)]
                if like.kind is tuple:
                    made = scene.made[key] = tuple(made)
            return made

        return make

    def _boxed(self, like: Boxed, at: Any) -> Maker:
        cls = like.kind
        fields = {name: self._record(contents) for name, contents in self.cx.fields.get(cls, {}).items()}

        def make(row: Row, scene: Scene) -> Any:
            address = row[at.address]
            if (made := scene.made.get(key := (scene.place, address))) is None:
                made = scene.made[key] = object.__new__(cls)
                is_set, address = int(scene.arena()[address]), address + 1
                for n, (name, (words, read)) in enumerate(fields.items()):
                    if is_set >> n & 1:
                        object.__setattr__(made, name, read(address, scene))
                    address += words
            return made

        return make

    def _view(self, like: View, at: Any) -> Maker:
        host, buffer = self.cx.host, like.buffer
        order = [sorted(like.axes).index(axis) for axis in like.axes]
        kept = -1 if buffer is ir.ARENA else host.keep(host.stacked.get(buffer) or host.source_of(buffer))

        def make(row: Row, scene: Scene) -> Any:
            key: list[Any] = [row[n] for n in at.origin]
            for axis, step, size in zip(like.axes, like.steps, at.shape, strict=True):
                key[axis] = _span(key[axis], step, row[size])
            if not like.packing:
                whole = scene.objects[kept]
            elif buffer is ir.ARENA:
                whole = _scratch(scene, row[at.packing.start], [row[n] for n in at.packing.shape], like)
            else:
                whole = _member_at(scene.objects[kept], row[at.packing.start])
            if isinstance(whole, np.ndarray):
                part = whole[tuple(key)].transpose(order)
                is_all = (part.shape, part.strides) == (whole.shape, whole.strides) and not like.is_slice
                return whole if is_all else part
            for index in key[: like.axes[0]]:
                whole = whole[index]
            is_all = (row[at.shape[0]], like.steps[0]) == (len(whole), 1) and not like.is_slice
            return whole if is_all else whole[key[like.axes[0]]]

        return make


def _span(start: int, step: int, count: int) -> slice:
    stop = start + step * count
    return slice(start, stop if stop >= 0 else None, step) if count else slice(0, 0)


@cache
def _unpacker(types: tuple[ir.Type, ...]) -> struct.Struct:
    return struct.Struct("=" + "".join(map(ir.slot_format, types)))


def _words(scene: Scene, address: int, types: tuple[ir.Type, ...]) -> Row:
    return _unpacker(types).unpack_from(scene.arena().data, 8 * address)


def only_number(like: List) -> Number | None:
    """What its items are like, if they are numbers of one type."""
    options = [*like.contents.layout.options.values()]
    return options[0] if len(options) == 1 and isinstance(options[0], Number) else None


def from_words(words: np.ndarray[Any, Any], type: ir.Type) -> np.ndarray[Any, Any]:
    return words.astype(f"i{type.itemsize}").view(type)


def numbers_of(column: np.ndarray[Any, Any], kind: type) -> list[Any]:
    if kind not in PYTHON_KINDS:
        return list(column.astype(kind, copy=False))
    values: list[Any] = column.tolist()
    return values if not values or type(values[0]) is kind else [*map(kind, values)]


def _scratch(scene: Scene, start: int, shape: list[int], like: View) -> Any:
    in_bytes = bool(like.packing and like.packing.in_bytes)
    if (made := scene.made.get(key := (scene.place, start // 8 if in_bytes else start))) is None:
        type, is_complex = leaf_type(like.kind), is_complex_kind(like.kind)
        cells = scene.arena().view(np.uint8) if in_bytes else scene.arena()
        words = cells[start : start + int(np.prod(shape)) * (1 + is_complex)]
        values = from_words(words, type)
        made = (values.view(like.kind) if is_complex else values).reshape(shape).astype(like.kind)
        made = scene.made[key] = like.containers[0](made.tolist()) if like.containers else made
    return made


def _member_at(members: list[np.ndarray[Any, Any]], start: int) -> Any:
    for array in members:
        if start == 0 and (array.size or array is members[-1]):
            break
        start -= array.size
    return array
