"""Untuned pure loops of several kinds, beside Numba. Arrays start and end on the host."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import spar
from benchmarks.harness import Contender, Table, close, identical, on_device, options, peer, positive


def saxpy(out: np.ndarray, a: np.float32, x: np.ndarray, y: np.ndarray) -> None:
    with spar.pure():
        for i in range(len(out)):
            out[i] = a * x[i] + y[i]


def float_sum(out: np.ndarray, x: np.ndarray) -> None:
    total = 0.0
    with spar.pure():
        for i in range(len(x)):
            with spar.reduce():
                total += x[i]
    out[0] = total


def stencil(out: np.ndarray, grid: np.ndarray) -> None:
    height, width = grid.shape
    with spar.pure():
        for y in range(1, height - 1):
            for x in range(1, width - 1):
                out[y, x] = 0.25 * (grid[y - 1, x] + grid[y + 1, x] + grid[y, x - 1] + grid[y, x + 1])


def histogram(out: np.ndarray, values: np.ndarray) -> None:
    out[:] = 0
    with spar.pure():
        for i in range(len(values)):
            with spar.reduce():
                out[values[i]] += 1


def wave(x: float) -> float:
    return math.exp(-x) * math.sin(20.0 * x) + math.log(1.0 + x)


def transcendental(out: np.ndarray, x: np.ndarray) -> None:
    with spar.pure():
        for i in range(len(out)):
            out[i] = wave(x[i])


def collatz_steps(n: int) -> int:
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def collatz(out: np.ndarray) -> None:
    with spar.pure():
        for i in range(len(out)):
            out[i] = collatz_steps(i + 1)


def matmul(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    with spar.pure():
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                total = 0.0
                for k in range(a.shape[1]):
                    total += a[i, k] * b[k, j]
                out[i, j] = total


class Job(NamedTuple):
    kernel: Callable[..., None]
    size: str
    out: np.ndarray
    inputs: tuple[object, ...]


def jobs(n: int) -> list[Job]:
    """The light kernels get `n` elements, and the heavy ones fewer."""
    random = np.random.default_rng(0)
    x, singles = random.random(n), random.random((2, n), np.float32)
    side, order, numbers = math.isqrt(n), math.ceil(2 * math.cbrt(n)), math.ceil(n / 8)
    return [
        Job(saxpy, f"{n:,} float32", np.zeros(n, np.float32), (np.float32(2.5), *singles)),
        Job(float_sum, f"{n:,} float64", np.zeros(1), (x,)),
        Job(stencil, f"{side}² float64", np.zeros((side, side)), (random.random((side, side)),)),
        Job(histogram, f"{n:,} bytes", np.zeros(256, np.int64), (random.integers(0, 256, n, np.uint8),)),
        Job(transcendental, f"{n:,} float64", np.zeros(n), (x,)),
        Job(collatz, f"{numbers:,} numbers", np.zeros(numbers, np.int32), ()),
        Job(matmul, f"{order}² float64", np.zeros((order, order)), tuple(random.random((2, order, order)))),
    ]


def filled(out: np.ndarray, run: Callable[[], None]) -> np.ndarray:
    run()
    return out


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of spar and of Numba")
    parser.add_argument("--sizes", type=positive, nargs="+", default=[10_000, 16_000_000], help="elements")
    parser.add_argument("--only", nargs="+", choices=[job.kernel.__name__ for job in jobs(1)], help="kernels")
    args = parser.parse_args()

    gpu = args.device == "cuda"
    rival, module = ("numba-cuda", "with_numba_cuda") if gpu else ("Numba prange", "with_numba")
    table = Table(args.runs, ["numba", "numba-cuda" if gpu else "tbb"], gpu)
    for n in args.sizes:
        for kernel, size, out, inputs in jobs(n):
            if args.only and kernel.__name__ not in args.only:
                continue
            rivals_out = out.copy()
            ours = partial(filled, out, on_device(args.device, spar.parallel(kernel), out, *inputs))
            theirs = partial(filled, rivals_out, peer(f"{module}.{kernel.__name__}", rivals_out, *inputs))
            check = close if out.dtype.kind == "f" else identical
            contenders = [Contender("spar", ours), Contender(rival, theirs, check)]
            table.compare(f"{kernel.__name__.replace('_', ' ')}, {size}", contenders)


if __name__ == "__main__":
    main()
