"""The memory that a pool's processes share with their parent.

It is in sparse files without names, so it goes with the last of them however they end, and is not limited
by `/dev/shm`. Reading and writing it releases the GIL, and maps no pages into each process.
"""

from __future__ import annotations

import itertools
import os
import struct
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from spar.runtime.remote.packing import Frames

MOST_FILES = 33  # the system lets one thread at a time write to a file
SHELF_OF_PARENT = 0  # what a new process must know first
_SHELF_BYTES = 1 << 37


def create_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("spar")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def shelf_of_batch(number: int) -> int:
    return number + 1


def shelf_of_parcel(number: int) -> int:
    return ~number


class Store:
    """Numbered shelves, each with one message at a time. Pages that have been used once are used again."""

    def __init__(self, files: Sequence[int]) -> None:
        self._first, *self._others = files
        self._spare: deque[Any] = deque(maxlen=len(files))

    def _place(self, shelf: int) -> tuple[int, int]:
        """The first file has a flag for each process, and then the parcels."""
        if shelf < 0:
            return self._first, -shelf * _SHELF_BYTES
        row, column = divmod(shelf, len(self._others))
        return self._others[column], row * _SHELF_BYTES

    def put(self, shelf: int, frames: Frames) -> None:
        file, offset = self._place(shelf)
        views = [memoryview(each) for each in frames]
        sizes = struct.pack(f"{len(views) + 1}q", len(views), *(each.nbytes for each in views))
        for view in (memoryview(sizes), *views):
            while view:
                written = os.pwrite(file, view, offset)
                view, offset = view[written:], offset + written

    def get(self, shelf: int) -> Frames:
        file, offset = self._place(shelf)
        (count,) = struct.unpack("q", os.pread(file, 8, offset))
        sizes = struct.unpack(f"{count}q", os.pread(file, 8 * count, offset + 8))
        frames = [*map(bytearray, sizes[:2]), *map(self._buffer, sizes[2:])]  # pickles, then arrays
        for frame, start in zip(
            frames, itertools.accumulate(sizes, initial=offset + 8 + 8 * count), strict=False
        ):
            view = memoryview(frame)
            while view:
                read = os.preadv(file, [view], start)
                view, start = view[read:], start + read
        return frames

    def _buffer(self, size: int) -> Any:
        """Its memory is used again once every array on it has been dropped."""
        import numpy

        memory = None
        with suppress(IndexError):
            memory = self._spare.pop()
        if memory is None or len(memory) != size:
            memory = numpy.empty(size, numpy.uint8)
        buffer = numpy.frombuffer(memory.data, numpy.uint8)
        weakref.finalize(buffer, _recycle, weakref.ref(self._spare), memory).atexit = False
        return buffer

    def set_flag(self, number: int, value: int) -> None:
        os.pwrite(self._first, value.to_bytes(8, sys.byteorder), 8 * number)

    def flag(self, number: int) -> int:
        return int.from_bytes(os.pread(self._first, 8, 8 * number), sys.byteorder)


def _recycle(spare: weakref.ref[deque[Any]], memory: Any) -> None:
    if (alive := spare()) is not None:
        alive.append(memory)
