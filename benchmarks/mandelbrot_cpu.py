"""Mandelbrot on the CPU: the app's stream and a standalone pure loop, beside Numba and Dr.Jit."""

import numpy as np

import spar
from apps.mandelbrot import IMAG_START, REAL_START, SPAN, escape_time, render
from benchmarks.harness import Contender, Table, mostly_identical, on_device, options, pair, peer


def render_whole(size: int, iterations: int) -> np.ndarray:
    counts = np.empty((size, size), np.int32)
    pixel = SPAN / size
    with spar.pure():
        for i in range(size):
            for j in range(size):
                counts[i, j] = escape_time(REAL_START + pixel * j, IMAG_START + pixel * i, iterations)
    return counts


def main() -> None:
    parser = options(__doc__)
    parser.add_argument(
        "--sizes", type=pair, nargs="+", default=[(256, 500), (1000, 5000)], help="each as SIZExITERATIONS"
    )
    args = parser.parse_args()

    stream, loop = spar.parallel(render), spar.parallel(render_whole)
    table = Table(args.runs, ["numba", "tbb", "drjit"])
    for job in args.sizes:
        table.compare(
            f"{job[0]}², {job[1]:,} iterations",
            [
                Contender("spar, stream of rows", on_device("cpu", stream, *job)),
                Contender("spar, one pure loop", on_device("cpu", loop, *job)),
                Contender("Numba prange", peer("with_numba.mandelbrot", *job, 0)),
                Contender("Numba prange, chunks of one row", peer("with_numba.mandelbrot", *job, 1)),
                Contender("Dr.Jit", peer("with_drjit.mandelbrot", *job), mostly_identical),
            ],
        )


if __name__ == "__main__":
    main()
