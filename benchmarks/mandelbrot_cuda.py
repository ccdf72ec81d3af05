"""Mandelbrot on CUDA: the app's stream, beside numba-cuda and a hand-written kernel. Transfers included."""

from collections.abc import Iterator

import spar
from apps.mandelbrot import render
from benchmarks.harness import Contender, Table, mostly_identical, on_device, options, pair, peer, positive

REHEARSAL = (256, 100)


def contenders(job: tuple[int, int], batches: list[int]) -> Iterator[Contender]:
    stream = spar.parallel(render)
    yield Contender("spar, no batch size", on_device("cuda", stream, *job))
    for batch in batches:
        yield Contender(f"spar, batches of {batch}", on_device("cuda", stream, *job, batch))
    yield Contender("CuPy, hand-written, whole image, no fusing", peer("with_cupy.mandelbrot", *job))
    yield Contender("numba-cuda, whole image", peer("with_numba_cuda.mandelbrot", *job), mostly_identical)
    yield Contender(
        "numba-cuda, a row at a time",
        peer("with_numba_cuda.mandelbrot_by_rows", *job),
        mostly_identical,
        rehearsal=peer("with_numba_cuda.mandelbrot_by_rows", *REHEARSAL),
    )
    yield Contender(
        "spar on the CPU", on_device("cpu", stream, *job), rehearsal=on_device("cpu", stream, *REHEARSAL)
    )


def main() -> None:
    parser = options(__doc__)
    sizes = [(3000, 100_000), (1000, 50_000), (5000, 100_000)]
    parser.add_argument("--sizes", type=pair, nargs="+", default=sizes, help="each as SIZExITERATIONS")
    parser.add_argument("--batches", type=positive, nargs="*", default=[32, 256, 1024], help="rows a launch")
    args = parser.parse_args()

    table = Table(args.runs, ["cupy-cuda12x", "cupy-cuda13x", "numba-cuda"], gpu=True, unit="rows")
    for size, iterations in args.sizes:
        table.compare(
            f"{size}², {iterations:,} iterations", contenders((size, iterations), args.batches), size
        )


if __name__ == "__main__":
    main()
