"""CUDA source to a binary. It needs no GPU.

CuPy's own compiler is not used, since it always flushes float32 denormals to zero.
"""

from __future__ import annotations

import re
from typing import Any

from cuda.bindings import nvrtc

from spar.cache import cached
from spar.errors import DeviceError


def _checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise DeviceError(f"NVRTC failed: {status.name}")
    return values[0] if len(values) == 1 else values


def version() -> list[int]:
    return list(_checked(nvrtc.nvrtcVersion()))


def stack_frames(binary: bytes) -> list[int]:
    """The frame sizes that a cubin's attributes list, one for each function. PTX lists none."""
    return [
        int.from_bytes(size, "little") for size in re.findall(rb"(?s)\x04\x11\x08\0..\0\0(...\0)", binary)
    ]


def compile_source(source: str, architecture: int, fastmath: bool = False) -> bytes:
    """A cubin, or, for a GPU that this NVRTC does not know, PTX for the driver to finish."""
    known = [each for each in _checked(nvrtc.nvrtcGetSupportedArchs()) if each <= architecture]
    if not known:
        raise DeviceError(
            f"NVRTC {version()[0]} no longer supports this GPU (sm_{architecture}): use the cuda12 extra"
        )
    is_known = max(known) == architecture
    options = [
        f"--gpu-architecture={'sm' if is_known else 'compute'}_{max(known)}",
        *(["--prec-div=false", "--prec-sqrt=false"] if fastmath else ["--fmad=false"]),
        "--std=c++17",
        "--device-as-default-execution-space",
    ]

    def fetch(program: Any, what: str) -> bytes:
        data = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, data))
        return bytes(data)

    def build() -> bytes:
        program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
            if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                raise DeviceError(f"NVRTC rejected spar's source: {fetch(program, 'ProgramLog').decode()}")
            return fetch(program, "CUBIN" if is_known else "PTX")
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    return cached("cuda", (source, *options, str(version())), build)
