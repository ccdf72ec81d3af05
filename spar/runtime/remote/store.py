"""The memory that a pool's processes share with their parent.

It is a sparse file without a name, so it goes with the last of them however they end, and is not limited
by `/dev/shm`. Reading and writing it releases the GIL, and maps no pages into each process.
"""

from __future__ import annotations

import itertools
import os
import struct
import sys
import tempfile
from typing import Any

from spar.runtime.remote.packing import Frames

_SHELF_BYTES = 1 << 36


def create() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("spar")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Store:
    """Numbered shelves, each with one message at a time. Pages that have been used once are used again."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def put(self, shelf: int, frames: Frames) -> None:
        views = [memoryview(each) for each in frames]
        sizes = struct.pack(f"{len(views) + 1}q", len(views), *(each.nbytes for each in views))
        offset = shelf * _SHELF_BYTES
        for view in (memoryview(sizes), *views):
            while view:
                written = os.pwrite(self._descriptor, view, offset)
                view, offset = view[written:], offset + written

    def get(self, shelf: int) -> Frames:
        offset = shelf * _SHELF_BYTES
        (count,) = struct.unpack("q", os.pread(self._descriptor, 8, offset))
        sizes = struct.unpack(f"{count}q", os.pread(self._descriptor, 8 * count, offset + 8))
        offsets = itertools.accumulate(sizes, initial=offset + 8 + 8 * count)
        return [
            self._read(n, size, start) for n, (size, start) in enumerate(zip(sizes, offsets, strict=False))
        ]

    def _read(self, number: int, size: int, offset: int) -> Any:
        if number < 2:  # the pickles
            frame: Any = bytearray(size)
        else:
            import numpy

            frame = numpy.empty(size, numpy.uint8)
        view = memoryview(frame)
        while view:
            count = os.preadv(self._descriptor, [view], offset)
            view, offset = view[count:], offset + count
        return frame

    def set_flag(self, number: int, value: int) -> None:
        """Shelf 0 holds a number for each process."""
        os.pwrite(self._descriptor, struct.pack("q", value), 8 * number)

    def flag(self, number: int) -> int:
        return int.from_bytes(os.pread(self._descriptor, 8, 8 * number), sys.byteorder, signed=True)
