"""IR becomes running code. A back end is imported only when its device is first asked for.

The package is also the public function `spar.devices()`.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING

from spar.errors import DeviceError
from spar.observing import preparing
from spar.once import Once

if TYPE_CHECKING:
    from spar.devices.base import Device
    from spar.devices.discovery import Cpu
    from spar.devices.driver import Accelerator

KINDS = ("cuda", "opencl")  # of accelerator


@Once
@preparing()
def get(kind: str, index: int) -> Device:
    if kind == "cpu":
        from spar.devices.cpu.device import CpuDevice

        return CpuDevice()
    found = accelerator(kind, index)
    from spar.devices.gpu.device import GpuDevice

    return GpuDevice(found)


def accelerators(kind: str) -> list[Accelerator]:
    """Those of one kind, the same objects each time. `accelerator` says why there are none."""
    from spar.devices.discovery import search

    return list(search(kind).found)


def accelerator(kind: str, index: int = 0) -> Accelerator:
    from spar.devices.discovery import search

    found, problem = search(kind)
    if not found:
        raise DeviceError(f"{problem} Or use `--device cpu`.")
    if index not in range(len(found)):
        names = ", ".join(each.name for each in found)
        raise DeviceError(f"there is no {kind}:{index}: this machine has {names}")
    return found[index]


class _Package(ModuleType):
    def __call__(self) -> list[Cpu | Accelerator]:
        """The CPU, then each CUDA device, then each OpenCL device."""
        from spar.devices.discovery import cpu

        return [cpu(), *(each for kind in KINDS for each in accelerators(kind))]


sys.modules[__name__].__class__ = _Package
