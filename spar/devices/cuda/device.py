"""Launches a batch on a GPU. Each caller has a stream to itself, so several batches can be in flight."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from spar.devices.base import NO_FAILURE, Array, Job, Layout, Result, Schedule, address
from spar.devices.cuda.source import THREADS, source_of
from spar.devices.cuda.transfers import BOTH, DEVICE, DOWN, Argument, Output, Placed, Transfers
from spar.errors import DeviceError
from spar.kernel import ir

MAX_BLOCKS = 2**22
MAX_REDUCING_BLOCKS = 4096  # each leaves a state to join; a constant, so that sums repeat exactly
MAX_BATCH_BYTES = 2**28  # a larger batch goes in several launches
MAX_BATCH_JOBS = 2**16 - 1  # the rows of a grid
_BYTE: ir.Type = np.dtype(np.uint8)
_INSTALL = (
    "Install an NVIDIA driver, and spar's extra for the CUDA version that `nvidia-smi` shows: "
    '`pip install ".[cuda13]"` or `pip install ".[cuda12]"` in spar\'s folder. Or use `--device cpu`.'
)


class CudaDevice:
    writes_in_place = False

    def __init__(self, index: int) -> None:
        try:
            import cupy

            from spar.devices.cuda import nvrtc

            count = cupy.cuda.runtime.getDeviceCount()
            nvrtc.version()
        except (ImportError, RuntimeError, OSError) as error:
            raise DeviceError(
                f"CUDA is not available: {str(error).strip().splitlines()[0]}. {_INSTALL}"
            ) from None
        if index >= count:
            raise DeviceError(
                f"there is no cuda:{index}: this machine has {count} CUDA device{'s' * (count != 1)}"
            )
        self.cuda, self.index, self._compile = cupy.cuda, index, nvrtc.compile_source
        self._idle: list[_Queue] = []

    def schedule(self, kernel: ir.Kernel, counts: tuple[int, ...]) -> Schedule:
        return Schedule(len(counts))

    def compile(self, kernel: ir.Kernel, schedule: Schedule) -> CudaProgram:
        source = source_of(kernel)
        with self.current() as device:
            module = self.cuda.Module()
            module.load(self._compile(source, int(device.compute_capability)))
            return CudaProgram(self, kernel, source, module.get_function("run"))

    @contextmanager
    def current(self) -> Iterator[Any]:
        cuda = self.cuda
        try:
            with cuda.Device(self.index) as device:
                yield device
        except (
            cuda.runtime.CUDARuntimeError,
            cuda.driver.CUDADriverError,
            cuda.memory.OutOfMemoryError,
        ) as error:
            raise DeviceError(f"cuda:{self.index} failed: {error}") from None

    @contextmanager
    def queue(self) -> Iterator[_Queue]:
        with self.current():
            try:
                queue = self._idle.pop()
            except IndexError:
                queue = _Queue(self.cuda)
            try:
                yield queue
            finally:
                queue.stream.synchronize()
                self._idle.append(queue)


class _Queue:
    """A stream, and the pinned memory through which its small arrays travel."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self.stream = cuda.Stream(non_blocking=True)
        self._staging = np.empty(0, _BYTE)

    def staging(self, size: int) -> Array:
        if size > self._staging.size:  # pinning is slow, so it grows in leaps
            size = 1 << max(size - 1, 2**22).bit_length() if size < MAX_BATCH_BYTES else size
            memory = self._cuda.PinnedMemoryPointer(self._cuda.PinnedMemory(size), 0)
            self._staging = np.frombuffer(memory, _BYTE, size)
        return self._staging


class CudaProgram:
    def __init__(self, device: CudaDevice, kernel: ir.Kernel, source: str, function: Any) -> None:
        self.device, self.kernel, self.source, self._function = device, kernel, source, function
        self.layout = Layout(kernel)

    def run(self, jobs: list[Job]) -> list[Result]:
        results: list[Result] = []
        while len(results) < len(jobs):
            transfers, planned = Transfers(), []
            for job in jobs[len(results) : len(results) + MAX_BATCH_JOBS]:
                planned.append((job, *transfers.add(job, self.kernel.buffers)))
                if sum(transfers.sizes) > MAX_BATCH_BYTES:
                    break
            with self.device.queue() as queue:
                results += self._launch(queue, transfers, planned)
        return results

    def _launch(
        self,
        queue: _Queue,
        transfers: Transfers,
        planned: list[tuple[Job, list[Argument], list[Output], dict[ir.Buffer, Array]]],
    ) -> list[Result]:
        layout, cuda, stream = self.layout, self.device.cuda, queue.stream
        levels, most = len(self.kernel.indices), MAX_REDUCING_BLOCKS if layout.states else MAX_BLOCKS
        blocks = [min(-(-math.prod(job.counts[:levels]) // THREADS), most) for job, *_ in planned]
        rows = transfers.place(BOTH, (len(planned) * layout.row.size,), _BYTE)
        states = transfers.place(DOWN, (len(planned) * layout.state.size,), _BYTE)
        parts = transfers.place(DEVICE, (len(planned) * max(blocks) * layout.state.size,), _BYTE)
        starts = [0, *itertools.accumulate(transfers.sizes)]
        staging = queue.staging(starts[DEVICE])
        with stream:
            memory = cuda.alloc(starts[-1])

        def at(placed: Placed) -> int:
            return starts[placed.zone] + placed.offset

        def staged(placed: Placed) -> Array:
            return np.ndarray(placed.shape, placed.dtype, staging, at(placed))

        def upload(offset: int, source: int, size: int) -> None:
            cuda.runtime.memcpyAsync(
                memory.ptr + offset, source, size, cuda.runtime.memcpyHostToDevice, stream.ptr
            )

        def download(target: int, offset: int, size: int) -> None:
            cuda.runtime.memcpyAsync(
                target, memory.ptr + offset, size, cuda.runtime.memcpyDeviceToHost, stream.ptr
            )

        for n, (job, arguments, _, _) in enumerate(planned):
            places: list[int] = []
            for values, written, shift, strides in arguments:
                flags = at(written) - shift if written else 0
                places += (
                    at(values) - shift * values.dtype.itemsize,
                    flags,
                    *strides[:-1],
                    written is not None,
                )
            offset = at(rows) + n * layout.row.size
            layout.row.pack_into(
                staging, offset, NO_FAILURE, blocks[n], 0, *job.counts[:levels], *job.scalars, *places
            )
        for array, placed in transfers.inputs:
            if placed.zone == DEVICE:
                upload(at(placed), address(array), array.nbytes)
            else:
                staged(placed)[...] = array
        upload(0, address(staging), starts[DOWN])
        if any(placed.zone == DOWN for placed in transfers.blanks):
            cuda.runtime.memsetAsync(memory.ptr + starts[DOWN], 0, transfers.sizes[DOWN], stream.ptr)
        for placed in transfers.blanks:
            if placed.zone == DEVICE:
                cuda.runtime.memsetAsync(
                    memory.ptr + at(placed), 0, math.prod(placed.shape) * placed.dtype.itemsize, stream.ptr
                )
        args = np.uint64(memory.ptr), *(np.int64(at(placed)) for placed in (rows, states, parts))
        self._function((max(blocks), len(planned)), (THREADS,), args, stream=stream)
        download(address(staging) + starts[BOTH], starts[BOTH], starts[DEVICE] - starts[BOTH])
        stream.synchronize()

        results = []
        for n, (_, _, outputs, partials) in enumerate(planned):
            results.append(
                layout.result(
                    staging, at(rows) + n * layout.row.size, at(states) + n * layout.state.size, partials
                )
            )
            for target, values, written, inner in () if results[-1].failure else outputs:
                if values.zone == DEVICE:
                    download(address(target), at(values), target.nbytes)
                elif written is None or (flags_set := staged(written)[inner or ...]).all():
                    target[...] = staged(values)[inner] if inner else staged(values)
                else:
                    np.copyto(target, staged(values)[inner or ...], where=flags_set)
        stream.synchronize()
        return results
