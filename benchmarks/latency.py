"""Mandelbrot rows that arrive at a stepped rate: `latency=`, beside batches of fixed sizes."""

import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator

import numpy as np

import spar
from apps.mandelbrot import IMAG_START, REAL_START, SPAN, escape_time, render
from benchmarks.harness import duration, machine, options, pair, positive, print_row

BATCHES_IN_FLIGHT = 3  # of a fixed size, which keep a GPU busy

Step = tuple[float, int]  # rows a second, and images


class Feed:
    """Hands out rows when they are due, and notes how long after that each reaches the last stage.

    At an unlimited rate a row is due when the stream asks for it.
    """

    def __init__(self, size: int, steps: list[Step], in_flight: int | None) -> None:
        self._size, self._steps = size, steps
        self._room = threading.Semaphore(in_flight) if in_flight else None
        self.latencies: list[float] = []
        self.rate = 0.0  # of the unlimited steps

    def rows(self) -> Iterator[tuple[int, float]]:
        sent = 0
        for rate, images in self._steps:
            began, sent = time.perf_counter(), sent + images * self._size
            for n in range(images * self._size):
                if self._room:
                    self._room.acquire()
                due = began + n / rate if rate < math.inf else time.perf_counter()
                if (early := due - time.perf_counter()) > 0:
                    time.sleep(early)
                yield n % self._size, due
            if rate == math.inf:
                while len(self.latencies) < sent:  # the rows in flight count too
                    time.sleep(1e-4)
                self.rate = images * self._size / (time.perf_counter() - began)

    def receive(self, due: float) -> None:
        self.latencies.append(time.perf_counter() - due)
        if self._room:
            self._room.release()


@spar.parallel
def stream(feed: Feed, size: int, iterations: int, latency: float | None, batch: int | None) -> np.ndarray:
    counts, pixel = np.empty((size, size), np.int32), SPAN / size
    with spar.to_stream(latency=latency, shared=(feed,)):
        for i, due in feed.rows():
            imag = IMAG_START + pixel * i
            row = np.empty(size, np.int32)
            with spar.stage(replicate=True), spar.pure(), spar.batch(batch):
                for j in range(size):
                    row[j] = escape_time(REAL_START + pixel * j, imag, iterations)
            with spar.stage():
                counts[i] = row
                feed.receive(due)
    return counts


def step(text: str) -> Step:
    rate, images = text.split("x")
    return float(rate), positive(images)


def main() -> None:
    parser = options(__doc__, runs=1)
    steps = [(3000.0, 1), (8000.0, 2), (math.inf, 10), (5000.0, 1)]
    parser.add_argument("--device", default="cuda" if shutil.which("nvidia-smi") else "cpu", help="spar's")
    parser.add_argument("--size", type=pair, default=(3000, 100_000), help="as SIZExITERATIONS")
    parser.add_argument("--steps", type=step, nargs="+", default=steps, help="each as RATExIMAGES")
    parser.add_argument("--target", type=float, default=0.02, help="seconds")
    parser.add_argument(
        "--batches", type=positive, nargs="*", default=[16, 32, 48, 64, 128], help="fixed sizes"
    )
    args = parser.parse_args()

    os.environ["SPAR_DEVICE"] = args.device
    expected = spar.parallel(render)(*args.size)
    contenders = [(f"`latency={args.target}`", args.target, None, None), ("no target", None, None, None)]
    for batch in args.batches:
        most = BATCHES_IN_FLIGHT * batch
        contenders.append((f"batches of {batch}, and a semaphore of {most}", None, batch, most))
    print(f"{machine(gpu=args.device != 'cpu')}. Warm runs.\n")
    print_row("stream", "on time", "median", "99th percentile", "rows a second, unlimited")
    print_row(*["---"] * 5)
    for name, latency, batch, in_flight in contenders:
        stream(Feed(args.size[0], [(math.inf, 1)], in_flight), *args.size, latency, batch)
        for _ in range(args.runs):
            counts = stream(feed := Feed(args.size[0], args.steps, in_flight), *args.size, latency, batch)
            if not np.array_equal(counts, expected):
                sys.exit(f"{name}: the results differ")
            on_time = np.mean(np.array(feed.latencies) <= args.target)
            percentiles = map(duration, np.percentile(feed.latencies, [50, 99]))
            print_row(name, f"{on_time:.2%}", *percentiles, f"{feed.rate:,.0f}")


if __name__ == "__main__":
    main()
