"""One launch: its copies to the device, the kernel, and the copies back."""

from __future__ import annotations

import ctypes
import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from spar.devices.base import NO_FAILURE, Array, Job, Layout, Result, address
from spar.devices.cuda.source import THREADS, blocks_for
from spar.devices.cuda.transfers import BOTH, DEVICE, DOWN, FOREIGN, Placed, Transfers
from spar.kernel import ir

MAX_BLOCKS = 2**22
MAX_REDUCING_BLOCKS = 4096  # each leaves a state to join; a constant, so that sums repeat exactly
MAX_ARENA_BLOCKS = 2048  # about as many as can run at once
MAX_BYTES = 2**26  # a larger batch goes in several launches
MAX_JOBS = 1024
_BYTE: ir.Type = np.dtype(np.uint8)
# Unlike NumPy's, this copy keeps the GIL: for a small array, getting it back would cost far more.
_copy = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
)


def _with_leeway(size: int) -> int:
    """The driver stalls every stream while it allocates, so a queue's memory grows in leaps."""
    return 1 << max(size - 1, 2**22 - 1).bit_length() if size < 2 * MAX_BYTES else size


class Queue:
    """A stream, its memory on the device, and the pinned memory through which small arrays travel."""

    def __init__(self, cuda: Any) -> None:
        self.cuda = cuda
        self.stream = cuda.Stream(non_blocking=True)
        self._staging, self._memory, self._memory_size = np.empty(0, _BYTE), None, 0

    def staging(self, size: int) -> Array:
        if size > self._staging.size:
            memory = self.cuda.PinnedMemoryPointer(self.cuda.PinnedMemory(size := _with_leeway(size)), 0)
            self._staging = np.frombuffer(memory, _BYTE, size)
        return self._staging

    def memory(self, size: int, may_reuse: bool) -> Any:
        with self.stream:
            if not may_reuse or size > 2 * MAX_BYTES:
                return self.cuda.alloc(size)
            if size > self._memory_size:
                self._memory, self._memory_size = self.cuda.alloc(_with_leeway(size)), _with_leeway(size)
            return self._memory

    def upload(self, target: int, source: int, size: int) -> None:
        self.cuda.runtime.memcpyAsync(
            target, source, size, self.cuda.runtime.memcpyHostToDevice, self.stream.ptr
        )

    def download(self, target: int, source: int, size: int) -> None:
        self.cuda.runtime.memcpyAsync(
            target, source, size, self.cuda.runtime.memcpyDeviceToHost, self.stream.ptr
        )

    def clear(self, target: int, size: int) -> None:
        self.cuda.runtime.memsetAsync(target, 0, size, self.stream.ptr)


class Batch:
    """Takes as many of the jobs as fit, and at least one."""

    def __init__(self, layout: Layout, jobs: list[Job], most_arenas: int, is_tiled: bool) -> None:
        self.layout, self.transfers, self.planned = layout, Transfers(), []
        transfers, buffers = self.transfers, [*layout.buffers]
        most = MAX_REDUCING_BLOCKS if layout.states else MAX_BLOCKS
        most = min(most, most_arenas, MAX_ARENA_BLOCKS) if layout.has_arena else most
        self.arenas: list[Placed] = []
        self._fetched: dict[tuple[Placed, int], Array] = {}
        for job in jobs[:MAX_JOBS]:
            blocks = min(blocks_for(job.counts[: layout.levels], is_tiled), most)
            self.planned.append((job, blocks, *transfers.add(job, buffers)))
            if layout.has_arena:
                self.arenas.append(transfers.place(DEVICE, (blocks, job.room.arena_words, THREADS), ir.I64))
            if sum(transfers.sizes) > MAX_BYTES:
                break
        count, self.blocks = len(self.planned), max([each[1] for each in self.planned])
        rows = transfers.place(BOTH, (count * layout.row.size,), _BYTE)
        states = transfers.place(DOWN, (count * layout.state.size,), _BYTE)
        parts = transfers.place(DEVICE, (count * self.blocks * layout.state.size,), _BYTE)
        self.starts = [0, *itertools.accumulate(transfers.sizes)]
        self.rows, self.states, self.parts = map(self._at, (rows, states, parts))

    def _at(self, placed: Placed) -> int:
        return self.starts[placed.zone] + placed.offset

    def _staged(self, placed: Placed) -> Array:
        return np.ndarray(placed.shape, placed.dtype, self.staging, self.starts[placed.zone] + placed.offset)

    def submit(self, queue: Queue, kernel: Any) -> None:
        starts, transfers, at = self.starts, self.transfers, self._at
        self.staging = queue.staging(starts[DEVICE])
        self.memory = queue.memory(starts[-1], may_reuse=not self.arenas)  # a result may point into an arena
        device, host = self.memory.ptr, address(self.staging)
        starts[FOREIGN] = -device
        if transfers.has_foreign:  # whatever the user has queued must have filled them
            queue.cuda.get_current_stream().synchronize()
        self._write_rows()
        for array, placed in transfers.inputs:
            if placed.zone == DEVICE:
                queue.upload(device + at(placed), address(array), array.nbytes)
            else:
                self._staged(placed)[...] = array
        queue.upload(device, host, starts[DOWN])
        if any(placed.zone == DOWN for placed in transfers.blanks):
            queue.clear(device + starts[DOWN], transfers.sizes[DOWN])
        for placed in transfers.blanks:
            if placed.zone == DEVICE:
                queue.clear(device + at(placed), math.prod(placed.shape) * placed.dtype.itemsize)
        args = np.uint64(device), np.int64(self.rows), np.int64(self.states), np.int64(self.parts)
        kernel((self.blocks, len(self.planned)), (THREADS,), args, stream=queue.stream)
        queue.download(host + starts[BOTH], device + starts[BOTH], starts[DEVICE] - starts[BOTH])

    def _write_rows(self) -> None:
        row, levels, at, staging = self.layout.row, self.layout.levels, self._at, self.staging.data
        for n, (job, blocks, arguments, _, _) in enumerate(self.planned):
            places: list[int] = []
            for values, written, shift, strides in arguments:
                flags = at(written) - shift if written else 0
                last = strides[-1] if values.zone == FOREIGN else written is not None
                places += at(values) - shift * values.dtype.itemsize, flags, *strides[:-1], last
            offset, arena = self.rows + n * row.size, at(self.arenas[n]) if self.arenas else 0
            row.pack_into(
                staging,
                offset,
                NO_FAILURE,
                blocks,
                0,
                arena,
                *job.room,
                *job.counts[:levels],
                *job.scalars,
                *places,
            )

    def _fetch_arena(self, cuda: Any, memory: Any, arenas: Placed, team: int) -> Array:
        if (arenas, team) not in self._fetched:
            arena = self._fetched[arenas, team] = np.empty(arenas.shape[1:], arenas.dtype)
            source = memory.ptr + self._at(arenas) + team * arena.nbytes
            cuda.runtime.memcpy(address(arena), source, arena.nbytes, cuda.runtime.memcpyDeviceToHost)
        return self._fetched[arenas, team]

    def collect(self, queue: Queue) -> list[Result]:
        """A job that has failed leaves the host's arrays as they were."""
        layout, staged, host, results = self.layout, self._staged, address(self.staging), []
        queue.stream.synchronize()
        for n, (_, _, _, outputs, partials) in enumerate(self.planned):
            row, state = self.rows + n * layout.row.size, self.states + n * layout.state.size
            arenas = (
                partial(self._fetch_arena, queue.cuda, self.memory, self.arenas[n]) if self.arenas else None
            )
            results.append(result := layout.result(self.staging, row, state, partials, arenas))
            for target, values, written, inner in () if result.failure else outputs:
                if values.zone == DEVICE:
                    queue.download(address(target), self.memory.ptr + self._at(values), target.nbytes)
                elif written is None and not inner and target.flags.c_contiguous:
                    _copy(address(target), host + self._at(values), target.nbytes)
                elif written is None or (is_written := staged(written)[inner or ...]).all():
                    target[...] = staged(values)[inner] if inner else staged(values)
                else:
                    np.copyto(target, staged(values)[inner or ...], where=is_written)
        if self.transfers.sizes[DEVICE]:
            queue.stream.synchronize()
        del self.memory
        return results
