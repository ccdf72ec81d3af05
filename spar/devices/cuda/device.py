"""Launches a batch on a GPU. Each caller has a stream to itself, so several batches can be in flight."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from spar.devices.base import Job, Layout, Result, Schedule
from spar.devices.cuda.batch import Batch, Queue
from spar.devices.cuda.source import source_of
from spar.errors import DeviceError
from spar.kernel import ir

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
        self.idle: list[Queue] = []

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

    def take_queue(self) -> Queue:
        try:
            return self.idle.pop()
        except IndexError:
            return Queue(self.cuda)


class CudaProgram:
    def __init__(self, device: CudaDevice, kernel: ir.Kernel, source: str, function: Any) -> None:
        self.device, self.source, self._function = device, source, function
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
        batch = Batch(self.layout, jobs)
        with self.device.current():
            queue = self.device.take_queue()
            batch.submit(queue, self._function)

        def wait() -> list[Result]:
            with self.device.current():
                results = batch.collect(queue)
            self.device.idle.append(queue)
            return results

        return wait
