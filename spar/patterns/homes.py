"""Where a pattern keeps its columns: on the host, or in an accelerator's pool."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from spar import devices, settings

if TYPE_CHECKING:
    from spar.devices.gpu.device import GpuDevice


class Home(NamedTuple):
    """Where an array lies and its kernels run."""

    name: str  # as `device=` takes it
    gpu: GpuDevice | None = None

    @property
    def has_warps(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def on_host(self) -> Home:
        """For work that must go in order, at which one GPU thread is far slower than one core."""
        return home_named("cpu") if self.gpu else self

    def column(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        if not self.gpu:
            return np.empty(shape, dtype)
        from spar.devices.gpu.arrays import DeviceArray

        return DeviceArray(self.gpu, shape, dtype)


@cache
def home_named(name: str) -> Home:
    kind, index = settings.parse_device(name)
    if kind not in devices.KINDS:
        return Home(kind)
    gpu = cast("GpuDevice", devices.get(kind, index))
    return Home(gpu.name, gpu)
