"""Numba's `prange`, without `fastmath`, so that it computes what the Python does."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
from numba import njit, prange

from apps.mandelbrot import IMAG_START, REAL_START, SPAN, escape_time
from benchmarks import kernels

# Numba prefers TBB, its one threading layer that balances load, but does not look where pip puts it.
with suppress(OSError):
    ctypes.CDLL(str(Path(sys.prefix, "lib", "libtbb.so.12")))

_escape_time = njit(escape_time)
_wave = njit(kernels.wave)
_collatz_steps = njit(kernels.collatz_steps)


@njit(parallel=True)
def _mandelbrot(counts: np.ndarray, iterations: int) -> None:
    size = len(counts)
    pixel = SPAN / size
    for i in prange(size):
        for j in range(size):
            counts[i, j] = _escape_time(REAL_START + pixel * j, IMAG_START + pixel * i, iterations)


def mandelbrot(size: int, iterations: int, chunk: int) -> np.ndarray:
    """A `chunk` of 0 is the default schedule: one equal share of the rows for each thread."""
    counts = np.empty((size, size), np.int32)
    with numba.parallel_chunksize(chunk):
        _mandelbrot(counts, iterations)
    return counts


@njit(parallel=True)
def saxpy(out: np.ndarray, a: np.float32, x: np.ndarray, y: np.ndarray) -> None:
    for i in prange(len(out)):
        out[i] = a * x[i] + y[i]


@njit(parallel=True)
def float_sum(out: np.ndarray, x: np.ndarray) -> None:
    total = 0.0
    for i in prange(len(x)):
        total += x[i]
    out[0] = total


@njit(parallel=True)
def stencil(out: np.ndarray, grid: np.ndarray) -> None:
    height, width = grid.shape
    for y in prange(1, height - 1):
        for x in range(1, width - 1):
            out[y, x] = 0.25 * (grid[y - 1, x] + grid[y + 1, x] + grid[y, x - 1] + grid[y, x + 1])


@njit(parallel=True)
def _count_in_parts(parts: np.ndarray, values: np.ndarray) -> None:
    for part in prange(len(parts)):
        for value in values[len(values) * part // len(parts) : len(values) * (part + 1) // len(parts)]:
            parts[part, value] += 1


def histogram(out: np.ndarray, values: np.ndarray) -> None:
    """`out[value] += 1` in a `prange` is a race, so each thread counts on its own."""
    parts = np.zeros((numba.get_num_threads(), len(out)), out.dtype)
    _count_in_parts(parts, values)
    parts.sum(axis=0, out=out)


@njit(parallel=True)
def transcendental(out: np.ndarray, x: np.ndarray) -> None:
    for i in prange(len(out)):
        out[i] = _wave(x[i])


@njit(parallel=True)
def collatz(out: np.ndarray) -> None:
    for i in prange(len(out)):
        out[i] = _collatz_steps(np.int64(i) + 1)  # the index of a prange is unsigned


@njit(parallel=True)
def matmul(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for i in prange(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@njit(parallel=True)
def wave_chain(x: np.ndarray, threshold: float) -> float:
    total = 0.0
    for i in prange(len(x)):
        y = np.sqrt(abs(np.sin(x[i]) + np.cos(x[i])))
        if y > threshold:
            total += y
    return total
