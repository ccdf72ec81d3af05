"""Dr.Jit's LLVM back end: a symbolic loop, run as SIMD on every core."""

import drjit as dr
import numpy as np
from drjit.llvm import Float64, Int32, UInt32

from apps.mandelbrot import IMAG_START, REAL_START, SPAN
from benchmarks.harness import Skipped

if not dr.has_backend(dr.JitBackend.LLVM):
    raise Skipped("Dr.Jit found no LLVM; set DRJIT_LIBLLVM_PATH")


@dr.syntax
def _escape_time(real: Float64, imag: Float64, iterations: int) -> Int32:
    a, b = Float64(real), Float64(imag)
    a2, b2 = a * a, b * b
    step = Int32(0)
    while (step < iterations) & (a2 + b2 <= 4.0):
        b = 2.0 * a * b + imag
        a = a2 - b2 + real
        a2, b2 = a * a, b * b
        step += 1
    return step


def mandelbrot(size: int, iterations: int) -> np.ndarray:
    index = dr.arange(UInt32, size * size)
    pixel = SPAN / size
    real = REAL_START + pixel * Float64(index % size)
    imag = IMAG_START + pixel * Float64(index // size)
    return _escape_time(real, imag, iterations).numpy().reshape(size, size)  # .numpy() evaluates and waits
