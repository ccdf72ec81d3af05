"""The driver layer on CUDA, through CuPy. Importing it fails where CuPy or NVRTC is missing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from time import perf_counter
from typing import Any

import numpy as np
from cupy import cuda

from spar.cancellation import restore_signals
from spar.devices.base import Array, address
from spar.devices.cuda import nvrtc
from spar.devices.driver import Accelerator, Kernel, Memory, OutOfMemory, Queue, Signal, Timing, byte_count
from spar.devices.prelude import PRELUDES
from spar.errors import DeviceError
from spar.once import Once

runtime = cuda.runtime
_ERRORS = runtime.CUDARuntimeError, cuda.driver.CUDADriverError
_OUT_OF_MEMORY, _NOT_FOUND, _NOT_READY = 2, 500, 600  # the same in the runtime's and the driver's API
_UP, _DOWN, _ACROSS = 1, 2, 3  # cudaMemcpyKind
_EPOCH_SECONDS = 5.0  # after which the float32 milliseconds from one event to another get coarse
_get_device, _copy = runtime.getDevice, runtime.memcpyAsync


def find() -> list[Accelerator]:
    count = runtime.getDeviceCount()
    nvrtc.version()
    return [CudaAccelerator(index) for index in range(count)]


class CudaAccelerator(Accelerator):
    kind, is_gpu, has_float64, reaches_pinned = "cuda", True, True, True

    def __init__(self, index: int) -> None:
        facts = runtime.getDeviceProperties(index)
        self.index, self.name, self.model = index, f"cuda:{index}", facts["name"].decode(errors="replace")
        self.memory_bytes = self.largest_allocation = facts["totalGlobalMem"]
        self.architecture: int = 10 * facts["major"] + facts["minor"]
        self.resident_threads: int = facts["multiProcessorCount"] * facts["maxThreadsPerMultiProcessor"]
        self._stack_bytes, self._stack_lock = 0, Lock()
        self._side = Once(self._make_side)
        self._epoch: tuple[Any, float] | None = None

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls CuPy with this device current, and leaves the thread's own as it was."""
        try:
            if (current := _get_device()) == self.index:
                return function(*args)
            runtime.setDevice(self.index)
            try:
                return function(*args)
            finally:
                runtime.setDevice(current)
        except _ERRORS as error:
            if error.status == _OUT_OF_MEMORY:
                raise OutOfMemory(f"{self.name} is out of memory") from None
            raise DeviceError(f"{self.name} failed: {error}") from None

    def _allocate(self, nbytes: int) -> Memory:
        self._check_size(nbytes)
        owner = _Owner(self, self.call(runtime.malloc, nbytes or 1), runtime.free)
        pointer = cuda.MemoryPointer(cuda.UnownedMemory(owner.address, nbytes, owner, self.index), 0)
        return Memory(self, owner.address, nbytes, pointer)

    def slab(self, nbytes: int) -> Memory:
        return self._allocate(byte_count(nbytes))

    def pinned(self, nbytes: int) -> Array:
        self._check_size(nbytes := byte_count(nbytes))
        start = self.call(runtime.hostAlloc, nbytes or 1, runtime.hostAllocPortable)
        owner = _Owner(self, start, runtime.freeHost)
        owner.__array_interface__ = {
            "version": 3,
            "data": (start, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }
        return np.asarray(owner)

    def queue(self) -> Queue:
        return CudaQueue(self)

    def signal(self) -> Signal:
        return CudaSignal(self, *self._side())

    def _make_side(self) -> tuple[Any, Array]:
        """Its priority keeps this stream out of the hardware queues in which other streams' work waits."""
        words = self.pinned(8).view(np.uint32)
        words[:] = 0, 1
        return self.call(lambda: cuda.Stream(non_blocking=True, priority=-1)), words

    def epoch(self) -> tuple[Any, float]:
        """A recent event, and the host's time of it."""
        if not self._epoch or perf_counter() - self._epoch[1] > _EPOCH_SECONDS:
            event, stream = cuda.Event(), self._side()[0]
            event.record(stream)
            self._epoch = event, perf_counter()
            event.synchronize()
        return self._epoch

    def compile(self, source: str, name: str, fastmath: bool = False) -> Kernel:
        binary = nvrtc.compile_source(PRELUDES["cuda"] + source, self.architecture, fastmath)
        kernel: Kernel = self.call(self._load, binary.code, source, name)
        restore_signals()  # the driver compiles too, where it is given PTX
        kernel.largest_frame = binary.largest_frame
        return kernel

    def _load(self, code: bytes, source: str, name: str) -> Kernel:
        module = cuda.Module()
        module.load(code)
        try:
            function = module.get_function(name)
        except cuda.driver.CUDADriverError as error:
            if error.status != _NOT_FOUND:
                raise
            raise DeviceError(f"the source has no `KERNEL void {name}(...)`") from None
        most = cuda.driver.funcGetAttribute(cuda.driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function.ptr)
        return Kernel(self, source, name, most, function)

    def reserve_stack(self, nbytes: int) -> None:
        """Gives each thread at least this much stack. Running out of it would ruin the context."""
        if nbytes > self._stack_bytes:
            with self._stack_lock:
                reserved = self.call(runtime.deviceGetLimit, runtime.cudaLimitStackSize)
                if nbytes > reserved:
                    self.call(runtime.deviceSetLimit, runtime.cudaLimitStackSize, nbytes)
                self._stack_bytes = max(nbytes, reserved)


class _Owner:
    """Frees an allocation when nothing refers to it any more."""

    __array_interface__: dict[str, Any]

    def __init__(self, device: CudaAccelerator, address: int, free: Callable[[int], None]) -> None:
        self.device, self.address, self.free = device, address, free

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            try:
                self.device.call(self.free, self.address)
            except DeviceError:
                pass  # a ruined context, or a forked child: the memory is gone either way


class CudaSignal(Signal):
    """Written by a copy: a memset is a kernel, which would wait for room beside the running one."""

    device: CudaAccelerator

    def __init__(self, device: CudaAccelerator, stream: Any, words: Array) -> None:
        self.device, self.handle = device, device.allocate(4).handle
        self._stream, self._words = stream, words
        self._write(0)
        device.call(stream.synchronize)

    def set(self) -> None:
        self._write(1)

    def _write(self, value: int) -> None:
        self.device.call(_copy, self.handle.ptr, address(self._words) + 4 * value, 4, _UP, self._stream.ptr)


class CudaQueue(Queue):
    def __init__(self, device: CudaAccelerator) -> None:
        super().__init__(device)
        self.stream = device.call(lambda: cuda.Stream(non_blocking=True))
        self._call, self._pointer, self._epoch = device.call, self.stream.ptr, device.epoch
        self._spare_events: list[tuple[Any, Any]] = []

    def raw_upload(self, target: int, host: int, nbytes: int) -> None:
        self._call(_copy, target, host, nbytes, _UP, self._pointer)

    def raw_download(self, host: int, source: int, nbytes: int) -> None:
        self._call(_copy, host, source, nbytes, _DOWN, self._pointer)

    def raw_move(self, target: int, source: int, nbytes: int) -> None:
        self._call(_copy, target, source, nbytes, _ACROSS, self._pointer)

    def raw_clear(self, target: int, nbytes: int) -> None:
        self._call(runtime.memsetAsync, target, 0, nbytes, self._pointer)

    def raw_launch(
        self, kernel: Kernel, blocks: tuple[int, ...], threads: tuple[int, ...], args: Sequence[Any]
    ) -> None:
        values = [getattr(each, "handle", each) for each in args]
        self._call(kernel.handle, blocks, threads, values, 0, self.stream)

    def measure(self, raw: Callable[..., None], *args: Any) -> Timing:
        timing: Timing = self._call(self._measure, raw, args)
        return timing

    def _measure(self, raw: Callable[..., None], args: tuple[Any, ...]) -> Timing:
        epoch, zero = self._epoch()
        first, last = pair = self._spare_events.pop() if self._spare_events else (cuda.Event(), cuda.Event())
        runtime.eventRecord(first.ptr, self._pointer)
        raw(*args)
        runtime.eventRecord(last.ptr, self._pointer)

        def read() -> tuple[float, float]:
            began = zero + runtime.eventElapsedTime(epoch.ptr, first.ptr) / 1e3
            ended = began + runtime.eventElapsedTime(first.ptr, last.ptr) / 1e3
            self._spare_events.append(pair)
            return began, ended

        return partial(self._call, read)

    def follow_user(self) -> None:
        self._call(self._follow_user)

    def _follow_user(self) -> None:
        event = cuda.Event(disable_timing=True)
        event.record(cuda.get_current_stream())
        self.stream.wait_event(event)

    def is_done(self) -> bool:
        return bool(self._call(runtime.streamQuery, self._pointer) != _NOT_READY)

    def _finish(self) -> None:
        self._call(runtime.streamSynchronize, self._pointer)
