"""What each thread of a launch has to itself: an arena, and copies of the arrays that are reduced into."""

from __future__ import annotations

import math

import numpy as np

from spar.devices.base import Array, address
from spar.kernel import ir
from spar.kernel.outcomes import UFUNCS

MAX_THREADS = 1024
MAX_BYTES = 2**32  # over all threads
_PADDING = 16  # elements, which keep a copy on cache lines of its own


class ThreadMemory:
    def __init__(self, shapes: dict[ir.Buffer, tuple[int, ...]]) -> None:
        self._shapes, self.seconds, size = shapes, 0.0, 0
        self.copies: dict[ir.Buffer, list[Array]] = {}
        self._addresses: dict[ir.Buffer, Array] = {}
        self._blocks: dict[ir.Buffer, list[tuple[int, Array]]] = {buffer: [] for buffer in shapes}
        for buffer, shape in shapes.items():
            size += (own := math.prod(shape) * buffer.type.itemsize)
            self.seconds += own * 2e-10 * bool(buffer.operator)  # to fill a copy, and to join it
            self.copies[buffer], self._addresses[buffer] = [], np.empty(MAX_THREADS, np.int64)
        self.most_threads = min(1 + MAX_BYTES // (size or 1), MAX_THREADS)
        self.provide_for(1)

    def provide_for(self, threads: int) -> None:
        """All new copies are one block, since each call into NumPy may hand the GIL to another replica."""
        for buffer, copies in self.copies.items():
            if threads > (had := len(copies)):
                shape = self._shapes[buffer]
                padded = np.empty((threads - had, math.prod(shape) + 2 * _PADDING), buffer.type)
                if buffer.identity:
                    padded.fill(buffer.identity.value)
                else:
                    padded[:, _PADDING : _PADDING + shape[-1]] = 0  # the arena has kept nothing yet
                block = padded[:, _PADDING:-_PADDING].reshape(len(padded), *shape)
                self._blocks[buffer].append((had, block))
                copies.extend(block)
                self._addresses[buffer][had:threads] = [address(copy) for copy in copies[had:]]

    def table(self, buffer: ir.Buffer) -> int:
        """The address of the threads' addresses."""
        return address(self._addresses[buffer]) if buffer in self._addresses else 0

    def joined(self, threads: int) -> dict[ir.Buffer, Array]:
        reduced = {buffer: copies[0] for buffer, copies in self.copies.items() if buffer.operator}
        for buffer, first in reduced.items():
            join = UFUNCS[str(buffer.operator)]
            for start, block in self._blocks[buffer][1:]:
                if start < threads:
                    with np.errstate(all="ignore"):
                        join(
                            first,
                            join.reduce(block[: threads - start], dtype=buffer.type, initial=None),
                            out=first,
                        )
        return reduced
