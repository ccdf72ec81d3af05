"""IR becomes running code. A back end is imported only when its device is first asked for."""

from __future__ import annotations

from spar.devices.base import Device
from spar.errors import DeviceError
from spar.once import Once


@Once
def get(kind: str, index: int) -> Device:
    if kind == "cuda":
        from spar.devices.cuda.device import CudaDevice

        return CudaDevice(index)
    if kind == "cpu":
        from spar.devices.cpu.device import CpuDevice

        return CpuDevice()
    raise DeviceError(f"this version of spar has no {kind} back end: use cpu or cuda")
