"""Hand-written CUDA through CuPy: what the hardware allows for the same arithmetic."""

import cupy
import cupyx
import numpy as np

from apps.mandelbrot import IMAG_START, REAL_START, SPAN

TILE = 16
SOURCE = """
extern "C" __global__ void mandelbrot(
    int* counts, int size, int iterations, double real_start, double imag_start, double pixel)
{
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= size || j >= size) return;
    double real = real_start + pixel * j, imag = imag_start + pixel * i;
    double a = real, b = imag;
    int step = 0;
    for (; step < iterations; step++) {
        double a2 = a * a, b2 = b * b;
        if (a2 + b2 > 4.0) break;
        b = 2.0 * a * b + imag;
        a = a2 - b2 + real;
    }
    counts[(long long)i * size + j] = step;
}
"""
_kernel = cupy.RawKernel(SOURCE, "mandelbrot", options=("--fmad=false",))


def mandelbrot(size: int, iterations: int) -> np.ndarray:
    counts = cupy.empty((size, size), np.int32)
    tiles = -(-size // TILE)
    scalars = (np.int32(size), np.int32(iterations), *np.array([REAL_START, IMAG_START, SPAN / size]))
    _kernel((tiles, tiles), (TILE, TILE), (counts, *scalars))
    return counts.get(out=cupyx.empty_pinned((size, size), np.int32))
