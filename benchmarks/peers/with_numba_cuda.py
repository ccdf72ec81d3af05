"""numba-cuda with explicit copies: inputs only go up, and outputs only come down."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from apps.mandelbrot import IMAG_START, REAL_START, SPAN, escape_time
from benchmarks import kernels
from benchmarks.harness import Skipped

if find_spec("numba_cuda") is None:  # or `numba.cuda` would be Numba's older, built-in target
    raise Skipped("numba-cuda is not installed")
if not hasattr(np, "row_stack"):  # NumPy 2.5 removed it, and numba-cuda 0.30 looks it up on import
    np.row_stack = np.vstack

from numba import cuda  # noqa: E402

warnings.filterwarnings("ignore", message=".*Grid size")  # small launches are part of the comparison

BLOCKS = {1: (128,), 2: (16, 16)}

_escape_time = cuda.jit(escape_time, device=True)
_wave = cuda.jit(kernels.wave, device=True)
_collatz_steps = cuda.jit(kernels.collatz_steps, device=True)


def _covering(kernel: Any, shape: tuple[int, ...]) -> Callable[..., None]:
    """The kernel with a thread for each element, and x along the last axis so that loads coalesce."""
    block = BLOCKS[len(shape)]
    return kernel[tuple(-(-n // threads) for n, threads in zip(shape[::-1], block, strict=True)), block]


def _from_host(kernel: Any) -> Callable[..., None]:
    """Makes `run(out, *inputs)` for host arrays of a kernel that writes every element of `out`."""

    def run(out: np.ndarray, *inputs: Any) -> None:
        result = cuda.device_array_like(out)
        uploaded = [cuda.to_device(each) if isinstance(each, np.ndarray) else each for each in inputs]
        _covering(kernel, out.shape)(result, *uploaded)
        result.copy_to_host(out)

    return run


@_from_host
@cuda.jit
def _mandelbrot(counts: np.ndarray, pixel: float, iterations: int) -> None:
    j, i = cuda.grid(2)
    if i < counts.shape[0] and j < counts.shape[1]:
        counts[i, j] = _escape_time(REAL_START + pixel * j, IMAG_START + pixel * i, iterations)


def mandelbrot(size: int, iterations: int) -> np.ndarray:
    counts = np.empty((size, size), np.int32)
    _mandelbrot(counts, SPAN / size, iterations)
    return counts


@cuda.jit
def _mandelbrot_row(row: np.ndarray, imag: float, pixel: float, iterations: int) -> None:
    j = cuda.grid(1)
    if j < len(row):
        row[j] = _escape_time(REAL_START + pixel * j, imag, iterations)


def mandelbrot_by_rows(size: int, iterations: int) -> np.ndarray:
    counts = np.empty((size, size), np.int32)
    pixel = SPAN / size
    row = cuda.device_array(size, np.int32)
    launch = _covering(_mandelbrot_row, row.shape)
    for i in range(size):
        launch(row, IMAG_START + pixel * i, pixel, iterations)
        row.copy_to_host(counts[i])
    return counts


@_from_host
@cuda.jit
def saxpy(out: np.ndarray, a: np.float32, x: np.ndarray, y: np.ndarray) -> None:
    i = cuda.grid(1)
    if i < len(out):
        out[i] = a * x[i] + y[i]


_sum = cuda.reduce(lambda a, b: a + b)


def float_sum(out: np.ndarray, x: np.ndarray) -> None:
    out[0] = _sum(cuda.to_device(x))


@_from_host
@cuda.jit
def stencil(out: np.ndarray, grid: np.ndarray) -> None:
    x, y = cuda.grid(2)
    height, width = grid.shape
    if 0 < y < height - 1 and 0 < x < width - 1:
        out[y, x] = 0.25 * (grid[y - 1, x] + grid[y + 1, x] + grid[y, x - 1] + grid[y, x + 1])
    elif y < height and x < width:
        out[y, x] = 0.0


@cuda.jit
def _histogram(out: np.ndarray, values: np.ndarray) -> None:
    i = cuda.grid(1)
    if i < len(values):
        cuda.atomic.add(out, values[i], 1)


def histogram(out: np.ndarray, values: np.ndarray) -> None:
    counts = cuda.to_device(np.zeros_like(out))
    _covering(_histogram, values.shape)(counts, cuda.to_device(values))
    counts.copy_to_host(out)


@_from_host
@cuda.jit
def transcendental(out: np.ndarray, x: np.ndarray) -> None:
    i = cuda.grid(1)
    if i < len(out):
        out[i] = _wave(x[i])


@_from_host
@cuda.jit
def collatz(out: np.ndarray) -> None:
    i = cuda.grid(1)
    if i < len(out):
        out[i] = _collatz_steps(i + 1)


@_from_host
@cuda.jit
def matmul(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total
