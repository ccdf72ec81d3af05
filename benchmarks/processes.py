"""A farm that the GIL holds back, on processes: with small items, and with 6 MB frames in and out."""

import argparse
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import spar
from benchmarks.harness import Contender, Table, byte_compile, identical, options, peer, positive
from spar import settings

Work = Callable[[Any], Any]
Farm = Callable[[Work, Sequence[Any], int, int], Iterable[Any]]

FRAME_SHAPE = (1080, 1920, 3)
CLIP = 8  # different frames
ON_PROCESSES = {
    "`multiprocessing.Pool.imap`": "pool_imap",
    "`ProcessPoolExecutor.map`": "executor_map",
    "joblib": "with_joblib",
    "mpire": "with_mpire",
    "pypeln": "with_pypeln",
    "SPDL": "with_spdl",
}
ON_THREADS = {"`ThreadPool.imap`": "thread_imap", "`ThreadPoolExecutor.map`": "thread_executor_map"}


def commonest_word(seed: int, words: int) -> int:
    """Strings and a dictionary: nothing that a compiler would take off the interpreter."""
    counts: dict[str, int] = {}
    for _ in range(words):
        seed = (seed * 1103515245 + 12345) % 2**31
        word = f"w{seed % 1009}"
        counts[word] = counts.get(word, 0) + 1
    return int(max(counts, key=counts.__getitem__)[1:])


def retouch(frame: np.ndarray, words: int) -> np.ndarray:
    return frame + np.uint8(commonest_word(int(frame[0, 0, 0]), words) % 256)


def plain_loop(work: Work, items: Sequence[Any], *_: int) -> Iterator[Any]:
    for item in items:
        yield work(item)


@spar.parallel
def with_spar(work: Work, items: Sequence[Any], workers: int, _: int) -> Iterator[Any]:
    with spar.to_stream():
        for item in items:
            with spar.stage(replicate=workers, executor="process"):
                result = work(item)
            yield result


def of_peer(name: str) -> Farm:
    return lambda *arguments: peer(f"with_processes.{name}", *arguments)()


def digest(result: Any) -> int:
    """Of a frame, a few bytes from every part."""
    return result if isinstance(result, int) else zlib.crc32(result.reshape(-1)[::4001].tobytes())


def compare(table: Table, title: str, work: Work, items: Sequence[Any], chunk: int, args: Any) -> None:
    """What runs on one core gets a share of the items, and is compared item for item."""

    def contender(name: str, farm: Farm, count: int) -> Contender:
        def run(count: int) -> list[int]:
            return [digest(result) for result in farm(work, items[:count], args.workers, chunk)]

        def check(expected: list[int], results: list[int]) -> str:
            return identical([expected[n % period] for n in range(count)], results)

        rehearsal = partial(run, 2) if args.runs == 1 else None
        return Contender(name, partial(run, count), check, rehearsal, amount=count)

    period = len({*map(id, items)})
    share = min(max(period, len(items) // args.workers), len(items))
    farms = {} if args.alone else ON_PROCESSES
    threads = {} if args.alone else ON_THREADS
    contenders = [contender("plain loop", plain_loop, share), contender("spar", with_spar, len(items))]
    contenders += [contender(name, of_peer(each), len(items)) for name, each in farms.items()]
    contenders += [contender(name, of_peer(each), share) for name, each in threads.items()]
    table.compare(title, contenders)


def small_items(table: Table, args: argparse.Namespace) -> None:
    seeds = [*range(100)]
    items = [seeds[n % len(seeds)] for n in range(args.items or 400 * args.workers)]
    compare(table, f"{len(items)} numbers", partial(commonest_word, words=args.words), items, 4, args)


def frames(table: Table, args: argparse.Namespace) -> None:
    clip = [np.random.default_rng(n).integers(0, 256, FRAME_SHAPE, np.uint8) for n in range(CLIP)]
    items = [clip[n % CLIP] for n in range(args.frames or 30 * args.workers)]
    compare(table, f"{len(items)} frames", partial(retouch, words=args.words // 2), items, 1, args)


WORK = {"numbers": small_items, "frames": frames}


def main() -> None:
    parser = options(__doc__, runs=1)
    add = partial(parser.add_argument, type=positive)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK), help="which to measure")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    add("--workers", default=settings.workers(), help="processes, or threads")
    add("--items", help="numbers; without it, 400 for each worker")
    add("--frames", help="frames; without it, 30 for each worker")
    add("--words", default=30_000, help="steps of Python for each number; a frame has half as many")
    args = parser.parse_args()
    byte_compile()
    packages = ("loky", "joblib", "mpire", "pypeln", "spdl")
    table = Table(args.runs, packages, unit="items", kind="whole")
    for name in args.work:
        WORK[name](table, args)


if __name__ == "__main__":
    main()
