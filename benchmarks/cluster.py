"""A farm on a Dask cluster of this machine: scaling, light items, what the caller can feed, and the apps."""

import argparse
import logging
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

import spar
from benchmarks.harness import Contender, Table, byte_compile, identical, options, peer, positive
from benchmarks.processes import CLIP, FRAME_SHAPE, Work, commonest_word, digest, plain_loop
from spar.excerpts import counted

APPS = Path(__file__).parents[1] / "apps"
PEERS = {
    "map": ("`client.map`", "task_each"),
    "chunks": ("`client.map`, chunked by hand", "task_each_chunk"),
    "bag": ("`dask.bag`", "with_bag"),
}
PERIOD = 100  # of the numbers, so that a contender with fewer of them checks all of another's results
MOST_TASKS = 5_000  # that `client.map` is given
POOL_SECONDS = 0.05  # of work in each chunk of the pool


def local_cluster(workers: int, threads: int = 1) -> LocalCluster:
    """Without a dashboard the scheduler still serves its metrics, so that is given an address too."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )


def _host(workers: int, connection: Connection) -> None:
    with local_cluster(workers) as cluster:
        connection.send(cluster.scheduler_address)
        connection.poll(None)


@contextmanager
def scheduler_apart(workers: int) -> Iterator[str]:
    """In a process of its own, as on a real cluster, where it does not share the caller's GIL."""
    own, other = multiprocessing.Pipe()
    (host := multiprocessing.get_context("spawn").Process(target=_host, args=(workers, other))).start()
    other.close()
    try:
        yield own.recv()
    finally:
        own.close()
        host.join()


@spar.parallel
def with_spar(work: Work, items: Sequence[Any], client: Client) -> Iterator[Any]:
    with spar.to_stream():
        for item in items:
            with spar.stage(replicate=True, executor=client.get_executor()):
                result = work(item)
            yield result


def contender(name: str, farm: Any, work: Work, items: Sequence[Any], client: Client) -> Contender:
    def run() -> list[int]:
        return [*map(digest, farm(work, items, client))]

    def check(expected: list[int], results: list[int]) -> str:
        return identical(np.resize(expected, len(items)), results)

    return Contender(name, run, check, amount=len(items))


def numbers(count: float) -> list[int]:
    return [n % PERIOD for n in range(max(int(count), 1))]


def of_dask(name: str, work: Work, items: Sequence[Any], client: Client) -> Contender:
    def farm(*arguments: Any) -> Any:
        return peer(f"with_dask.{PEERS[name][1]}", *arguments)()

    return contender(PEERS[name][0], farm, work, items[:MOST_TASKS] if name == "map" else items, client)


def lasting(seconds: float) -> Work:
    """Python on strings and a dictionary, which takes about so long here."""
    words = 100
    for _ in range(3):
        calls, began = max(1, int(0.05 / seconds)), time.perf_counter()
        for seed in range(calls):
            commonest_word(seed, words)
        words = max(1, round(words * seconds * calls / (time.perf_counter() - began)))
    return partial(commonest_word, words=words)


def compare(table: Table, title: str, seconds: float, client: Client, args: argparse.Namespace) -> None:
    work, items = lasting(seconds), numbers(args.seconds * args.workers / seconds)
    share = items[: max(len(items) // args.workers // 2 // PERIOD, 1) * PERIOD]
    contenders = [contender("plain loop", plain_loop, work, share, client)]
    contenders.append(contender(f"spar, {counted(args.workers, 'worker')}", with_spar, work, items, client))
    contenders += [of_dask(name, work, items, client) for name in args.peers]
    with multiprocessing.get_context("spawn").Pool(args.workers) as pool:

        def pooled(*_: Any) -> list[Any]:
            """What the machine allows: busy cores may run slower than a lone one, or be halves of one."""
            return pool.map(work, items, max(round(POOL_SECONDS / seconds), 1))

        contenders.insert(2, contender("a warm `multiprocessing.Pool`", pooled, work, items, client))
        table.compare(f"{len(items):,} items of {title}", contenders)


def heavy(table: Table, client: Client, args: argparse.Namespace) -> None:
    compare(table, "10 ms", 10e-3, client, args)


def light(table: Table, client: Client, args: argparse.Namespace) -> None:
    compare(table, "100 µs", 100e-6, client, args)


def limits(table: Table, client: Client, args: argparse.Namespace) -> None:
    """Items with no work show what the caller and the scheduler can pass."""
    many, maps = numbers(args.seconds * 50_000), {"map"}.intersection(args.peers)
    for title, items in ("a stream of one number", many[:1]), (f"{len(many):,} numbers", many):
        rivals = [of_dask(name, abs, items[: MOST_TASKS // 5], client) for name in maps]
        table.compare(title, [contender("spar", with_spar, abs, items, client), *rivals])
    clip = [np.random.default_rng(n).integers(0, 256, FRAME_SHAPE, np.uint8) for n in range(CLIP)]
    frames = [clip[n % CLIP].copy() for n in range(max(int(args.seconds * 16), 1))]
    with Client(client.scheduler.address, direct_to_workers=True, set_as_default=False) as direct:
        contenders = [
            contender("spar", with_spar, np.invert, frames, client),
            contender("spar, `direct_to_workers`", with_spar, np.invert, frames, direct),
            *(of_dask(name, np.invert, frames, client) for name in maps),
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            table.compare(f"{len(frames)} frames of 6 MB, in and out", contenders)


def apps(table: Table, client: Client, args: argparse.Namespace) -> None:
    """Whole commands, which print a digest of all their frames."""

    def run(*arguments: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "spar", "run", *arguments, "--frames", str(args.frames)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode or "PerformanceWarning" in done.stderr:
            sys.exit(done.stderr)
        return re.findall(r"^sha256 (\w+)$", done.stdout, re.M)

    for name in ("ray_tracer.py", "lane_detection.py"):
        contenders = [
            Contender(f"{where}, {device}", partial(run, *flags, "--device", device, str(APPS / name)))
            for device in args.devices
            for where, flags in (("alone", ()), ("`--cluster`", ("--cluster", client.scheduler.address)))
        ]
        table.compare(f"{name}, {args.frames} frames", contenders, args.frames)


WORK = {"heavy": heavy, "light": light, "limits": limits, "apps": apps}


def main() -> None:
    parser = options(__doc__, runs=3)
    add = parser.add_argument
    add("--work", nargs="+", choices=WORK, default=list(WORK), help="which to measure")
    add("--workers", type=positive, default=8, help="Dask's, each a process with one thread")
    add("--seconds", type=float, default=3.0, help="of work for each worker")
    add("--frames", type=positive, default=120, help="for each app")
    add("--devices", nargs="+", default=["cpu"], help="for the apps")
    add("--together", action="store_true", help="put the scheduler in this process, as `Client()` does")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="Dask's own ways")
    args = parser.parse_args()
    byte_compile()
    with ExitStack() as stack:
        cluster: Any = stack.enter_context(
            (local_cluster if args.together else scheduler_apart)(args.workers)
        )
        client = stack.enter_context(Client(cluster))
        table = Table(args.runs, ["distributed"], gpu="cuda" in args.devices, unit="items")
        for name in args.work:
            WORK[name](table, client, args)


if __name__ == "__main__":
    main()
