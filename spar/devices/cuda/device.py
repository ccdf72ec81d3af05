"""Launches a batch on a GPU. Each caller has a stream to itself, so several batches can be in flight."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from spar.devices.base import Job, Layout, Result, Room, Schedule
from spar.devices.cuda.batch import Batch, Queue
from spar.devices.cuda.source import THREADS, TILE_WIDTH, source_of
from spar.errors import DeviceError
from spar.kernel import ir

SHARE_OF_MEMORY = 8  # a launch's arenas may take this fraction of the device's, and so may the stacks
FEWEST_BLOCKS = 8  # arenas so large that fewer would fit are left to the CPU
MAX_STACK_BYTES = 2**18  # of a thread
SPARE_FRAMES = 3  # the kernel's own, and those of the math library
_INSTALL = (
    "Install an NVIDIA driver, and spar's extra for the CUDA version that `nvidia-smi` shows: "
    '`pip install ".[cuda13]"` or `pip install ".[cuda12]"` in spar\'s folder. Or use `--device cpu`.'
)


class CudaDevice:
    appetite, writes_in_place = 3 * 2**18, False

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
        self.cuda, self.index, self._nvrtc = cupy.cuda, index, nvrtc
        self._stack_bytes = 0
        self.idle: list[Queue] = []

    def schedule(self, kernel: ir.Kernel, counts: tuple[int, ...]) -> Schedule:
        is_tiled = (
            len(counts) > 1 and math.prod(counts[:-1]) >= THREADS // TILE_WIDTH and counts[-1] >= TILE_WIDTH
        )
        return Schedule(len(counts), TILE_WIDTH if is_tiled and ir.has(ir.Cycle, kernel.body) else 1)

    def compile(self, kernel: ir.Kernel, schedule: Schedule) -> CudaProgram:
        source = source_of(kernel, is_tiled := schedule.lanes > 1)
        with self.current() as device:
            module = self.cuda.Module()
            code, largest = self._nvrtc.compile_source(
                source, int(device.compute_capability), kernel.fastmath
            )
            module.load(code)
            spare, attributes = device.mem_info[1] // SHARE_OF_MEMORY, device.attributes
            threads = attributes["MultiProcessorCount"] * attributes["MaxThreadsPerMultiProcessor"]
            frame = 0
            if ir.has(ir.Function, kernel.body):
                frame = 16 + (16 * len(list(ir.walk(kernel.body))) if largest is None else largest)
            depth = min(spare // threads, MAX_STACK_BYTES) // (frame or 1) - SPARE_FRAMES
            most = Room(spare // (8 * THREADS * FEWEST_BLOCKS), depth)
            return CudaProgram(self, kernel, source, module.get_function("run"), frame, most, is_tiled)

    def reserve_stack(self, size: int) -> None:
        """Running out of stack would ruin the context, so the depth that is guarded must always fit."""
        runtime = self.cuda.runtime
        if size > self._stack_bytes:
            self._stack_bytes = max(size, runtime.deviceGetLimit(runtime.cudaLimitStackSize))
            runtime.deviceSetLimit(runtime.cudaLimitStackSize, self._stack_bytes)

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

    def take_queue(self) -> Queue:
        try:
            return self.idle.pop()
        except IndexError:
            return Queue(self.cuda)


class CudaProgram:
    def __init__(
        self,
        device: CudaDevice,
        kernel: ir.Kernel,
        source: str,
        function: Any,
        frame: int,
        most: Room,
        is_tiled: bool,
    ) -> None:
        self._is_tiled = is_tiled
        self.device, self.source, self._function, self._frame, self.most = (
            device,
            source,
            function,
            frame,
            most,
        )
        self.layout = Layout(kernel)

    def start(self, jobs: list[Job]) -> Callable[[], list[Result]]:
        first = self._submit(jobs)

        def wait() -> list[Result]:
            results = first()
            while len(results) < len(jobs):
                results += self._submit(jobs[len(results) :])()
            return results

        return wait

    def _submit(self, jobs: list[Job]) -> Callable[[], list[Result]]:
        """Launches as many of the jobs as fit in one batch."""
        batch = Batch(
            self.layout,
            jobs,
            self.most.arena_words * FEWEST_BLOCKS // jobs[0].room.arena_words,
            self._is_tiled,
        )
        with self.device.current():
            if self._frame:
                self.device.reserve_stack((jobs[0].room.depth + SPARE_FRAMES) * self._frame)
            queue = self.device.take_queue()
            batch.submit(queue, self._function)

        def wait() -> list[Result]:
            with self.device.current():
                results = batch.collect(queue)
            self.device.idle.append(queue)
            return results

        return wait
