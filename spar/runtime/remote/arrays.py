"""How NumPy arrays travel: as blocks of memory and views of those, so that what overlaps stays one."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Address = tuple[int, int]  # a message's number, and a block's in it; a plain tuple, for quick pickling

KINDS = (np.ndarray, np.memmap, np.recarray, np.matrix)  # that are nothing but their memory
_MOST_WORK = 1000  # to decide whether two arrays share memory


class Block:
    """The bytes of `array`, or, if that is `scattered`, its elements one after another."""

    __slots__ = ("array", "is_part", "scattered")

    def __init__(self, array: Array, scattered: bool, is_part: bool) -> None:
        """`is_part` says that other items may hold some of the same memory."""
        self.array, self.scattered, self.is_part = array, scattered, is_part


def describe(
    arrays: Sequence[Array], own: int, homes: Callable[[int], Iterable[tuple[Address, Block]]]
) -> tuple[list[Any], list[Block], list[Any], list[Array]]:
    """The arrays as views, and the new blocks that they need: as they are here, their layouts, their bytes.

    `homes` gives the blocks that the other side has too, by the id of their memory's owner.
    """
    places: dict[int, Any] = {}
    owned: defaultdict[int, list[Array]] = defaultdict(list)
    for array in arrays:
        owner = id(owner_of(array))
        for address, block in homes(owner):
            if place := _place_in(block, array):
                places[id(array)] = address, *place
                break
        else:
            owned[owner].append(array)
    blocks, layouts, contents = list[Block](), list[Any](), list[Array]()
    for group in itertools.chain.from_iterable(map(_overlapping, owned.values())):
        first, address = np.asarray(group[0]), (own, len(blocks))
        is_part = first.base is not None and getattr(owner_of(first), "nbytes", 0) != first.nbytes
        if len(group) == 1 and first.flags.forc:
            memory, layout = _bytes_of(first), None
            places[id(group[0])] = address, 0, first.strides
        elif len(group) == 1 and first.nbytes < _span([first]).nbytes:
            compact = first.copy("K")
            memory, layout = _bytes_of(compact), (first.shape, first.dtype, compact.strides)
            places[id(group[0])] = address, None, None
        else:
            memory, layout = _span(group), None
            for each in group:
                places[id(each)] = address, _pointer(each) - _pointer(memory), each.strides
        blocks.append(Block(first if layout else memory, bool(layout), is_part))
        layouts.append((layout, is_part))
        contents.append(memory)
    views = [(*places[id(a)], a.shape, a.dtype, KINDS.index(type(a)), a.flags.writeable) for a in arrays]
    return views, blocks, layouts, contents


def received(layout: Any, contents: Any) -> Block:
    elements, is_part = layout
    memory = contents if type(contents) is np.ndarray else np.frombuffer(contents, np.uint8)
    if not memory.flags.writeable:
        memory = memory.copy()
    if elements:
        return Block(np.ndarray(elements[0], elements[1], memory, 0, elements[2]), True, is_part)
    return Block(memory, False, is_part)


def view(block: Block, start: Any, steps: Any, shape: Shape, dtype: Any, kind: int, writeable: bool) -> Array:
    """`start` and `steps` count bytes, or indices if the block is scattered."""
    whole = block.array
    if not block.scattered:
        array: Array = np.ndarray(shape, dtype, whole, start, steps)
    elif start is None:
        array = whole.view()
    else:
        strides = [int(np.dot(step, whole.strides)) for step in steps]
        array = as_strided(whole[tuple(slice(n, None) for n in start)], shape, strides)
    if not writeable:
        array.flags.writeable = False
    return array.view(KINDS[kind]) if kind else array


def owner_of(array: Any) -> Any:
    while (base := array.obj if type(array) is memoryview else getattr(array, "base", None)) is not None:
        array = base
    return array


def _pointer(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _bytes_of(contiguous: Array) -> Array:
    return contiguous.ravel("K").view(np.uint8)


def _span(arrays: Sequence[Array]) -> Array:
    """All the bytes from the first of the arrays' to the last."""
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    data = min(lows), not any(each.flags.writeable for each in arrays)
    interface = {"data": data, "shape": (max(highs) - min(lows),), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=arrays[0]))


def _overlapping(arrays: list[Array]) -> Iterator[list[Array]]:
    """Groups the views of one owner's memory. Those of different groups share none of it."""
    if len(arrays) == 1:
        yield arrays
        return
    runs, end = list[list[Array]](), 0
    for (low, high), array in sorted(zip(map(byte_bounds, arrays), arrays, strict=True), key=lambda x: x[0]):
        if low >= end:
            runs.append([])
        runs[-1].append(array)
        end = max(end, high)
    for run in runs:
        if any(itertools.starmap(_share_memory, itertools.combinations(run, 2))):
            yield run
        else:  # columns, say
            yield from ([each] for each in run)


def _share_memory(first: Array, second: Array) -> bool:
    try:
        return np.shares_memory(first, second, _MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _place_in(block: Block, array: Array) -> tuple[Any, Any] | None:
    """The `start` and `steps` that make the array from the block, if there are any."""
    whole = block.array
    (low, high), (first, end) = byte_bounds(array), byte_bounds(whole)
    if low < first or high > end:
        return None
    offset = _pointer(array) - first
    if not block.scattered:
        return offset, array.strides
    if array.dtype != whole.dtype or end - first != whole.nbytes or min(whole.strides) <= 0:
        return None

    def index(offset: int) -> Array:
        return np.array([offset // step % n for step, n in zip(whole.strides, whole.shape, strict=True)])

    start = index(offset)
    steps = np.array([index(offset + stride) - start for stride in array.strides], int).reshape(
        -1, whole.ndim
    )
    reach = steps * (np.array(array.shape, int)[:, None] - 1)
    is_inside = (start + reach.clip(max=0).sum(0) >= 0) & (start + reach.clip(min=0).sum(0) < whole.shape)
    return (start.tolist(), steps.tolist()) if is_inside.all() else None  # `ravel` copies what is scattered


class Snapshot(NamedTuple):
    """A received block as it came."""

    address: Address
    block: Block
    before: bytearray

    @classmethod
    def of(cls, address: Address, block: Block) -> Snapshot:
        return cls(address, block, bytearray(_bytes_of(block.array).data))

    def change(self) -> tuple[Address, Array, Array | None] | None:
        """The block's contents, and which of them are new where only those may be written."""
        array = self.block.array
        memory = _bytes_of(array)
        if self.before == memory.data:
            return None
        is_new = memory != np.frombuffer(self.before, np.uint8) if self.block.is_part else None
        if is_new is not None and self.block.scattered:
            strides = [stride // array.itemsize for stride in array.strides]
            is_new = np.ndarray(array.shape, bool, is_new.reshape(-1, array.itemsize).any(1), 0, strides)
        # Under another owner, or it would travel as a reference to the very block that it is to replace.
        contents = np.asarray(SimpleNamespace(__array_interface__=memory.__array_interface__, keeps=memory))
        if self.block.scattered:
            contents = np.ndarray(array.shape, array.dtype, contents, 0, array.strides)
        return self.address, contents, is_new


def write(block: Block, contents: Array, is_new: Array | None) -> None:
    np.copyto(block.array, contents, where=True if is_new is None else is_new)
