"""CUDA source to a binary. It needs no GPU.

CuPy's own compiler is not used, since it always flushes float32 denormals to zero.
"""

from __future__ import annotations

import marshal
import re
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from spar.cache import cached
from spar.cancellation import restore_signals
from spar.errors import DeviceError


def _checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise DeviceError(f"NVRTC failed: {status.name}")
    return values[0] if len(values) == 1 else values


def version() -> list[int]:
    return list(_checked(nvrtc.nvrtcVersion()))


class Binary(NamedTuple):
    code: bytes  # a cubin, or, for a GPU that this NVRTC does not know, PTX for the driver to finish
    largest_frame: int | None  # of any function, in bytes of stack; PTX does not say


def compile_source(source: str, architecture: int, fastmath: bool = False) -> Binary:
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
        "--ptxas-options=-v",  # the log is the only place that gives a recursive function's frame
        *(["--no-cache"] if version() >= [12, 9] else []),  # a hit in NVRTC's own cache has no log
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
                log = fetch(program, "ProgramLog").decode(errors="replace").strip("\0\n ")
                raise DeviceError(f"the source does not compile for CUDA:\n{log}")
            frames = map(int, re.findall(rb"(\d+) bytes stack frame", fetch(program, "ProgramLog")))
            return marshal.dumps((fetch(program, "CUBIN" if is_known else "PTX"), max(frames, default=None)))
        finally:
            nvrtc.nvrtcDestroyProgram(program)
            restore_signals()

    return Binary(*marshal.loads(cached("cuda", (source, *options, str(version())), build)))
