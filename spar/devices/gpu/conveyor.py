"""A queue as one caller uses it: with the memory that its work needs, and waits that can be interrupted."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from spar import cancellation, turns
from spar.devices.base import Array, address, memory_at
from spar.devices.gpu.host_copies import HostCopies
from spar.devices.gpu.pools import Block
from spar.errors import DeviceError

if TYPE_CHECKING:
    from spar.devices.gpu.device import GpuDevice

OWN_BYTES = 2**18  # that a conveyor keeps on each side, so that a small launch takes nothing from the pools
CHUNK_BYTES = 2**24  # of a large array, which the cores copy while the bus carries the one before
GRACE_SECONDS = 0.2  # before Ctrl-C stops what is queued
SPIN_SECONDS = 0.002  # of a wait on the main thread; then it naps


def bytes_of(block: Block) -> Array:
    """A block of the host's memory as an array, which keeps it."""
    return memory_at(block.address, block.nbytes, block)


class Conveyor:
    def __init__(self, device: GpuDevice) -> None:
        self.device, self._traffic = device, device.traffic
        self.queue = self.own_queue = device.accelerator.queue()  # an observer may stand in for it
        self.signal = device.accelerator.signal()
        self.held: list[object] = []  # until it is released
        self._staged = 0  # bytes of its own pinned memory that queued work is using
        self.block, self._staging = device.memory.take(OWN_BYTES), bytes_of(device.pinned.take(OWN_BYTES))
        self.backlog = 0  # what launches that linger on it weigh
        self._is_stopped = False

    def staging(self, nbytes: int) -> Array:
        """Pinned memory, until the next `drain` has been acted on."""
        if self._staged + nbytes <= OWN_BYTES:
            self._staged += nbytes
            return self._staging[self._staged - nbytes : self._staged]
        self.held.append(staging := bytes_of(self.device.pinned.take(nbytes)))
        return staging

    def upload(self, target: int, pinned: int, nbytes: int) -> None:
        self._traffic.uploaded += nbytes
        self.queue.raw_upload(target, pinned, nbytes)

    def download(self, pinned: int, source: int, nbytes: int) -> None:
        self._traffic.downloaded += nbytes
        self.queue.raw_download(pinned, source, nbytes)

    def send(self, target: int, array: Array) -> None:
        """Packs an array of any size and layout onto the device. It is free to change afterwards."""
        copies, buffers = HostCopies(), self._buffers(array.nbytes)
        for n, (part, offset) in enumerate(_chunks(array)):
            copies.add(np.ndarray(part.shape, part.dtype, staging := buffers[n % 2]), part)
            copies.run()
            if n:
                self.drain()  # for the other buffer
            self.upload(target + offset, address(staging), part.nbytes)

    def send_all(self, target: int, pitch: int, arrays: Sequence[Array]) -> None:
        """Packs arrays onto the device, one every `pitch` bytes."""
        step = CHUNK_BYTES // pitch
        for first in range(0, len(arrays), step or 1):
            if not step:
                self.send(target + first * pitch, arrays[first])
                continue
            some, copies = arrays[first : first + step], HostCopies()
            staging = self.staging(len(some) * pitch)
            for n, array in enumerate(some):
                copies.add(np.ndarray(array.shape, array.dtype, staging, n * pitch), array)
            copies.run()
            self.upload(target + first * pitch, address(staging), staging.size)

    def fetch(self, array: Array, source: int, flags: int = 0) -> None:
        """The reverse, which waits. With `flags`, a byte for each cell, only the cells that have one."""
        copies, size = HostCopies(), array.itemsize
        buffers = self._buffers(array.nbytes, 2 if flags else 1)
        for n, (part, offset) in enumerate(_chunks(array)):
            self.download(address(staging := buffers[n % 2]), source + offset, part.nbytes)
            if flags:
                self.download(address(staging) + part.nbytes, flags + offset // size, part.size)
            copies.run()
            picks = np.ndarray(part.shape, bool, staging, part.nbytes) if flags else None
            self.drain()
            copies.add(part, np.ndarray(part.shape, part.dtype, staging), picks)
        copies.run()

    def _buffers(self, nbytes: int, factor: int = 1) -> list[Array]:
        take, count = self.device.pinned.take, 1 + (nbytes > CHUNK_BYTES)
        buffers = [bytes_of(take(factor * min(nbytes, CHUNK_BYTES))) for _ in range(count)]
        self.held += buffers
        return buffers

    def drain(self) -> None:
        if threading.current_thread() is threading.main_thread():  # which hears Ctrl-C only in Python
            is_done, began = self.queue.is_done, time.perf_counter()
            while not is_done():
                if (waited := time.perf_counter() - began) > SPIN_SECONDS:
                    time.sleep(min(waited / 128, 0.01))
        else:
            if cancellation.is_cancelled.get()():
                self.stop()
            had_turn = turns.give()
            self.queue.wait()
            if had_turn:
                turns.take()
        self._staged = 0
        if self._is_stopped:
            raise cancellation.Cancelled

    def release(self) -> None:
        """After `drain`."""
        self.held.clear()
        self._staged = self.backlog = 0
        cancellation.end(self)
        self.device.give_back(self, is_usable=not self._is_stopped)

    def stop(self) -> None:
        self._is_stopped = True
        self.signal.set()

    def finish(self) -> None:
        with self:
            pass

    def abandon(self, in_haste: bool) -> None:
        while self in cancellation.under_way:
            with suppress(KeyboardInterrupt):
                with suppress(DeviceError):
                    if in_haste and not self._ends_soon():
                        self.stop()
                    in_haste = True
                    self.queue.wait()
                self.release()

    def _ends_soon(self) -> bool:
        """Earlier steps that nobody has waited for are to be finished, as they would have been in Python."""
        deadline = time.perf_counter() + GRACE_SECONDS
        while not (is_done := self.queue.is_done()) and time.perf_counter() < deadline:
            time.sleep(GRACE_SECONDS / 100)
        return is_done

    def __enter__(self) -> Conveyor:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.drain()
                self.release()
                return
        except BaseException:
            self.abandon(in_haste=True)
            raise
        self.abandon(in_haste=not issubclass(kind, Exception))


def _chunks(array: Array, offset: int = 0) -> Iterator[tuple[Array, int]]:
    """Parts that fit a buffer, each with its offset in the packed array."""
    if array.nbytes <= CHUNK_BYTES:
        if array.size:
            yield array, offset
        return
    row = math.prod(array.shape[1:]) * array.itemsize
    step = CHUNK_BYTES // row
    for start in range(0, len(array), step or 1):
        yield from _chunks(array[start : start + step] if step else array[start], offset + start * row)
