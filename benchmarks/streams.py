"""What a stream itself costs: time for each item, one item's latency, and memory."""

import argparse
import mmap
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import spar
from benchmarks.harness import (
    Contender,
    Table,
    duration,
    identical,
    machine,
    options,
    peer,
    positive,
    print_row,
)
from benchmarks.peers import with_threads
from spar import settings

CHUNK = 256
IDLE_SECONDS = 0.0005  # after an item has arrived, for every thread to go back to sleep
FRAME_BYTES = 25_000_000
SINK_SECONDS = 0.0015
SAMPLE_SECONDS = 0.01
STATM = Path("/proc/self/statm")


def trivial(number: int) -> int:
    return number + 1


def farm(count: int, workers: int) -> list[int]:
    results = []
    with spar.to_stream():
        for number in range(count):
            with spar.stage(replicate=workers):
                result = trivial(number)
            with spar.stage():
                results.append(result)
    return results


def starts_alike(expected: list[int], result: list[int], count: int) -> str:
    return identical(expected[:count], result)


def farms(count: int, workers: int, most: int) -> Iterator[Contender]:
    def unchunked(name: str, function: str) -> Contender:
        """These would take minutes over a long stream, so they run the start of it, once."""
        run = partial(peer, f"with_threads.{function}", trivial)
        if count <= most:
            return Contender(name, run(count, workers))
        check, rehearsal = partial(starts_alike, count=most), run(workers, workers)
        return Contender(f"{name}, first {most:,}", run(most, workers), check, rehearsal, amount=most)

    yield Contender("spar", partial(spar.parallel(farm), count, workers))
    yield Contender("the same loop in plain Python, with idle markers", partial(farm, count, workers))
    yield unchunked("`ThreadPool.imap`", "imap")
    chunked = peer("with_threads.imap", trivial, count, workers, CHUNK)
    yield Contender(f"`ThreadPool.imap`, `chunksize={CHUNK}`", chunked)
    yield unchunked("`ThreadPoolExecutor.map`", "executor_map")
    yield unchunked("joblib", "with_joblib")
    yield Contender("mpire, which chunks by itself", peer("with_threads.with_mpire", trivial, count, workers))
    yield unchunked("pypeln", "with_pypeln")
    yield unchunked("SPDL", "with_spdl")


def farm_table(args: argparse.Namespace) -> None:
    table = Table(args.runs, ("joblib", "mpire", "pypeln", "spdl"), unit="an item", microseconds=True)
    for workers in args.workers:
        for count in args.items:
            table.compare(
                f"{count:,} items, {workers} workers", farms(count, workers, args.peer_items), count
            )


class Probe:
    """Sends one item at a time, and times it from leaving the source to reaching the last stage."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.results: list[int] = []
        self._empty = threading.Semaphore()

    def send(self, count: int) -> Iterator[tuple[int, float]]:
        for number in range(count):
            self._empty.acquire()
            time.sleep(IDLE_SECONDS)
            yield number, time.perf_counter()

    def receive(self, item: tuple[int, float]) -> None:
        self.seconds.append(time.perf_counter() - item[1])
        self.results.append(item[0])
        self._empty.release()


def hop(item: tuple[int, float]) -> tuple[int, float]:
    return item[0] + 1, item[1]


@spar.parallel
def pipe(items: Iterator[tuple[int, float]], receive: Callable[[tuple[int, float]], None]) -> None:
    with spar.to_stream():
        for item in items:
            with spar.stage():
                item = hop(item)
            with spar.stage():
                item = hop(item)
            with spar.stage():
                receive(item)


def queues(items: Iterator[tuple[int, float]], receive: Callable[[tuple[int, float]], None]) -> None:
    for item in with_threads.queue_chain(items, hop, hop):
        receive(item)


def latency_table(args: argparse.Namespace) -> None:
    print(f"{machine()}. {args.runs} runs of {args.samples:,} items, taken in turns.\n")
    print_row("one item through an idle three-stage pipe", "median", "99th percentile", "result")
    print_row(*["---"] * 4)
    field = [("spar", pipe, Probe()), ("a chain of `queue.Queue`", queues, Probe())]
    for _ in range(args.runs):
        for _, run, probe in field:
            run(probe.send(args.samples), probe.receive)
    expected = [number + 2 for number in range(args.samples)] * args.runs
    for name, _, probe in field:
        print_row(
            name, *map(duration, np.percentile(probe.seconds, [50, 99])), identical(expected, probe.results)
        )


@spar.parallel
def small_items(count: int) -> int:
    total = 0
    with spar.to_stream():
        for number in range(count):
            with spar.stage(replicate=True):
                record = [number, trivial(number)]
            with spar.stage():
                total += record[0]
    return total


@spar.parallel
def large_items(count: int) -> int:
    total = 0
    with spar.to_stream():
        for number in range(count):
            with spar.stage(replicate=True):
                frame = np.empty(FRAME_BYTES // 8, np.int64)
                frame[:: mmap.PAGESIZE // 8] = number  # makes every page resident
            with spar.stage():
                time.sleep(SINK_SECONDS)
                total += int(frame[0])
    return total


def resident_bytes() -> int:
    return int(STATM.read_text().split()[1]) * mmap.PAGESIZE


def memory_row(name: str, count: int) -> list[str]:
    stream, done = STREAMS[name], threading.Event()
    stream(1)
    before, samples = resident_bytes(), []

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(resident_bytes())

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    start, total, seconds = time.perf_counter(), stream(count), time.perf_counter()
    done.set()
    sampler.join()
    peaks = [max(part, default=0) for part in np.array_split(samples, 4)]
    sizes = [f"{size / 1e6:,.0f} MB" if size else "" for size in (before, *peaks, resident_bytes())]
    return [f"{count:,} {name}", duration(seconds - start), *sizes, identical(sum(range(count)), total)]


STREAMS = {"small items": small_items, "items of 25 MB, slow sink": large_items}


def memory_table(args: argparse.Namespace) -> None:
    if not STATM.exists():
        print(f"Memory is skipped: it is read from {STATM}.")
        return
    print(f"{machine()}. Resident size, with its peak in each quarter of the run.\n")
    print_row("stream", "time", "before", "first", "second", "third", "last", "after", "result")
    print_row(*["---"] * 9)
    for name, count in zip(STREAMS, (args.small_items, args.large_items), strict=True):
        # In a fresh process, since a heap that has already grown would hide growth.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print_row(*fresh.submit(memory_row, name, count).result())


TABLES = {"farm": farm_table, "latency": latency_table, "memory": memory_table}


def main() -> None:
    parser = options(__doc__, runs=3)
    add = partial(parser.add_argument, type=positive)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="which to print")
    add("--workers", nargs="+", default=sorted({2, settings.workers()}), help="farm: replicas")
    add("--items", nargs="+", default=[1000, 100_000], help="farm: lengths of the stream")
    add("--peer-items", default=5000, help="farm: the most items for a peer that does not chunk")
    add("--samples", default=400, help="latency: items a run")
    add("--small-items", default=10**7, help="memory: length of the stream of small items")
    add("--large-items", default=10**4, help="memory: length of the stream of large items")
    args = parser.parse_args()
    for name in args.tables:
        TABLES[name](args)
        print()


if __name__ == "__main__":
    main()
