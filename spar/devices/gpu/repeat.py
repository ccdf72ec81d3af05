"""A job whose arrays are all on the device, run again and again with other scalars."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, cast

from spar.devices.base import NO_FAILURE, PASSED, Held, Jobs, Result, address
from spar.devices.gpu.build import Binary
from spar.devices.gpu.conveyor import SPIN_SECONDS, bytes_of
from spar.devices.gpu.pools import aligned
from spar.kernel.binding import Bound

if TYPE_CHECKING:
    from spar.devices.gpu.arrays import DeviceArray
    from spar.devices.gpu.device import GpuDevice
    from spar.devices.gpu.pools import Block

_UNWRITTEN = bytes.fromhex("5ad3c1e7a5b2f7ff")  # a result that equals it is merely waited for
AHEAD_SECONDS, MOST_AHEAD = 0.01, 64  # of launches that the host does not wait for


class Repeat:
    def __init__(self, device: GpuDevice, binary: Binary, job: Jobs, is_steady: bool) -> None:
        """`is_steady` says that it always takes about as long."""
        self._device, self._binary, self._room, layout = device, binary, job.room, binary.layout
        counts = job.counts[: layout.levels]
        self._blocks = binary.blocks(counts, job.room)
        self._head = layout.head.pack(NO_FAILURE, self._blocks, 0, 0, *job.room, *counts)
        self._tail = b"".join([cast(Held, job.kept[n])[0] for n in sorted(job.kept)])
        self._state = aligned(layout.row.size)
        self._parts = self._state + aligned(layout.state.size)
        self._block: Block | None = None
        self._row = b""  # as it is on the device
        # A copy less to wait for, if the kernel can put its results where the host reads them.
        self._is_direct = device.accelerator.reaches_pinned and not layout.guards
        self._unwritten = _UNWRITTEN * (layout.state.size // len(_UNWRITTEN))
        self._is_sure = is_steady and not layout.guards
        self._seconds = math.inf  # of the last one that was waited for at once

    def __call__(self, bound: Bound) -> Callable[[], Result]:
        device, layout = self._device, self._binary.layout
        if not self._block:
            self._results = bytes_of(device.pinned.take(self._parts))
            self._memory, self._host = self._results.data, address(self._results)
            self._block = device.memory.take(self._parts + self._blocks * layout.state.size)
        tail = self._tail or b"".join([cast("DeviceArray", array).slots for array in bound[1]])
        conveyor, start, row = device.conveyor(), self._block.address, layout.scalars.pack(*bound[0]) + tail
        conveyor.held.append(self)
        if row != self._row or not row:
            staging = conveyor.staging(layout.row.size)
            staging.data[:] = self._head + row
            conveyor.upload(start, address(staging), layout.row.size)
        self._memory[self._state : self._state + layout.state.size] = self._unwritten
        state, parts = (self._host if self._is_direct else start) + self._state, start + self._parts
        self._binary.launch(conveyor.queue, conveyor.signal, self._blocks, 1, start, state, parts, self._room)
        if not self._is_direct and (layout.guards or layout.states):
            conveyor.download(self._host, start, self._parts)
        self._row, self._began = b"" if layout.guards else row, perf_counter()
        return self._finish

    def _finish(self) -> Result:
        conveyor, layout = self._device.conveyor(), self._binary.layout
        if self._is_sure and not layout.states and len(conveyor.held) * self._seconds < AHEAD_SECONDS:
            if len(conveyor.held) < MOST_AHEAD:
                return PASSED  # the next step's Python runs beside it
        if self._is_direct and layout.states and len(conveyor.held) < MOST_AHEAD and self._has_landed():
            return layout.result(self._memory, 0, self._state, {}, None)
        waited_for = len(conveyor.held) or 1
        conveyor.drain()
        conveyor.held.clear()
        self._seconds = (perf_counter() - self._began) / waited_for
        return layout.result(self._memory, 0, self._state, {}, None)

    def _has_landed(self) -> bool:
        """Watches the results themselves, which show well before the driver calls the queue idle."""
        if threading.current_thread() is not threading.main_thread():
            return False  # it would keep the GIL from other replicas
        words, deadline = self._memory[self._state :][: len(self._unwritten)], self._began + SPIN_SECONDS
        while _UNWRITTEN in words.tobytes():
            if perf_counter() > deadline:
                return False
        return True


class PooledRepeat:
    """The same for other `DeviceArray`s each time, and for any thread. Each run is waited for."""

    def __init__(self, device: GpuDevice, binary: Binary, job: Jobs) -> None:
        self._device, self._new = device, partial(Repeat, device, binary, job._replace(bounds=()), False)
        self._idle: list[Repeat] = []

    def __call__(self, bound: Bound) -> Callable[[], Result]:
        try:
            repeat = self._idle.pop()
        except IndexError:
            repeat = self._new()
        return partial(self._finish, repeat, repeat(bound))

    def _finish(self, repeat: Repeat, finish: Callable[[], Result]) -> Result:
        result = finish()
        self._device.finish()
        self._idle.append(repeat)
        return result
