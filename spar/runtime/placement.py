"""Chooses the device for a launch.

`auto` starts on the CPU, so a short job never pays for starting CUDA. A loop that has used a
second of it tries the GPU, if there is one, and then stays where it is faster.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from spar import devices, settings
from spar.devices.base import Device
from spar.errors import DeviceError
from spar.runtime.loops import Form

CPU_SECONDS_FIRST = 1.0
TRIAL_LAUNCHES = 16  # on the GPU, enough for batches to grow


class _Record:
    def __init__(self) -> None:
        self.seconds, self.iterations, self.launches = 0.0, 0, 0


_records: WeakKeyDictionary[Form, dict[Device, _Record]] = WeakKeyDictionary()


def cpu() -> Device:
    return devices.get("cpu", 0)


@cache
def _gpu() -> Device | None:
    try:
        return devices.get("cuda", 0)
    except DeviceError:
        return None


def choose(name: str, form: Form, arrays: Sequence[Any]) -> Device:
    kind, index = settings.parse_device(name)
    for n in form.on_device:
        own = {arrays[m].device.id for m in form.on_device}
        if len(own) > 1 or (kind, index) not in (("auto", 0), ("cuda", *own)):
            where = f"cuda:{arrays[n].device.id}"
            raise DeviceError(
                f"`{form.kernel.buffers[n].name}` is in the memory of {where}, so the loop must run there"
            )
        return devices.get("cuda", *own)
    if kind != "auto":
        return devices.get(kind, index)
    records = _records.get(form, {})
    on_cpu = records.get(cpu())
    if not on_cpu or on_cpu.seconds < CPU_SECONDS_FIRST or not (gpu := _gpu()):
        return cpu()
    on_gpu = records.get(gpu)
    if not on_gpu or on_gpu.launches < TRIAL_LAUNCHES and on_gpu.seconds < on_cpu.seconds:
        return gpu
    return gpu if on_gpu.seconds / on_gpu.iterations < on_cpu.seconds / on_cpu.iterations else cpu()


def record(form: Form, device: Device, seconds: float, iterations: int) -> None:
    own = _records.setdefault(form, {}).setdefault(device, _Record())
    own.seconds, own.iterations, own.launches = (
        own.seconds + seconds,
        own.iterations + iterations,
        own.launches + 1,
    )
