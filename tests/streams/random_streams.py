"""Runs seeded random streams, and holds each against the same program in plain Python.

A seed fixes the program, its options and its items' fates. The threads' timing is left to chance, so a
failure may take many replays to come back.
"""

import argparse
import collections
import faulthandler
import gc
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from unittest import mock

import spar
from spar.loader import compile_parallel, compile_plain
from spar.runtime.batching import Window
from tests.streams import stream_writer
from tests.streams.fates import ERRORS, Fault, visits

STREAMS_A_PROGRAM = 25
STREAMS_A_SEED = 10**6
PLACES = range(6)
MOST_FAILURES = 5  # of one job
PATIENCE = 30  # seconds for one stream


@dataclass
class Case:
    count: int
    fates: dict
    zeros: tuple  # by place, the item that divides by zero there
    stop: tuple  # after how many items a generator is left, and how
    ctrl_c: float  # seconds until it comes, or 0
    ordered: bool
    latency: float | None
    main: list
    replicas: list
    sizes: list
    executors: list
    device: str
    window: int
    switch_interval: float


@dataclass
class Outcome:
    arrived: list = field(default_factory=list)
    left: dict = field(default_factory=dict)  # the variables after the loop
    ending: tuple = ()
    visits: list = field(default_factory=list)
    interrupted: str = ""  # where Ctrl-C found the calling thread


def draw(rng, program, ctrl_c):
    count = rng.choices([0, 1, 2, 7, 40, 300, 5000], [1, 1, 1, 6, 12, 10, 0.5])[0]
    if "nested" in program.places.values():
        count = min(count, 40)  # each starts threads
    stops = rng.choices(["break", "return", *ERRORS], k=rng.choice([0, 0, 0, 1, 1, 2, 4]))
    pauses = rng.choices([0.0, 1e-5, 3e-4, 2e-3], k=rng.choice([0, 3, 12]))
    drops = ["continue"] * rng.choice([0, 1, count // 4, count * 2])
    places, crowded = list(program.places), rng.randrange(count + 1)

    def item():
        """Often near one item, so that fates race."""
        return rng.choice([rng.randrange(count + 1), crowded + rng.randrange(3)])

    return Case(
        count=count,
        fates={(rng.choice(places), item()): fate for fate in drops + pauses + stops},
        zeros=tuple(item() if rng.random() < 0.1 else -1 for _ in PLACES),
        stop=(item(), rng.choice(["close", "abandon", "throw", None])) if program.yields else (0, None),
        ctrl_c=10 ** rng.uniform(-4, -1.7) * (rng.random() < ctrl_c),
        ordered=rng.random() < 0.75,
        latency=rng.choice([None, None, None, 1e-5, 0.002, 1]),
        main=[rng.random() < 0.2 for _ in PLACES],
        replicas=rng.choices([1, 2, 3, 8, True], k=len(PLACES)),
        sizes=rng.choices([None, 1, 3, 64], k=len(PLACES)),
        executors=rng.choices(["auto", "thread", "pool", "process"], [60, 30, 9, 0.5], k=len(PLACES)),
        device=rng.choice(["python", "python", "cpu"]),
        window=rng.choice([1, 16, Window.MOST_ITEMS, Window.MOST_ITEMS]),
        switch_interval=rng.choice([1e-6, 1e-5, 2e-4, 0.005]),
    )


@lru_cache(1)
def load(number, folder):
    """A program, with its plain and its parallel function."""
    program = stream_writer.write(random.Random(f"program {number}"))
    path, plain, parallel = (
        Path(folder, f"program_{number}.py"),
        {"__name__": "plain"},
        {"__name__": "marked"},
    )
    path.write_text(program.text, "utf-8")
    exec(compile_plain(program.text, str(path)), plain)
    exec(compile_parallel(program.text, str(path)), parallel)
    return program, plain["run"], parallel["run"]


def play(run, program, case, outcome=None):
    outcome = outcome or Outcome()
    arguments = case.count, case.fates, case.zeros, case, outcome.arrived, outcome.left
    with ctrl_c_after(case.ctrl_c, run.__code__, outcome):
        try:
            result = (
                consume(run(*arguments), outcome.arrived, *case.stop) if program.yields else run(*arguments)
            )
            outcome.ending = "returned", result
        except (*ERRORS, ZeroDivisionError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not isinstance(error.__cause__, StopIteration):
                raise
            outcome.ending = type(error), () if isinstance(error, ZeroDivisionError) else error.args
    outcome.visits = [visits.get() for _ in range(visits.qsize())]
    return outcome


def consume(generator, arrived, count, how):
    try:
        while not how or len(arrived) < count:
            arrived.append(next(generator))
    except StopIteration as stop:
        return stop.value
    if how == "close":
        generator.close()
    if how == "throw":
        generator.throw(Fault("thrown"))
    return how


@contextmanager
def ctrl_c_after(seconds, code, outcome):
    """A timer's signal needs no GIL, so it finds the calling thread anywhere. It counts inside `code`."""

    def ring(number, frame):
        stack = [(each.f_code, line) for each, line in traceback.walk_stack(frame)]
        if any(each is code for each, _ in stack):
            outcome.interrupted = " < ".join(f"{each.co_qualname}:{line}" for each, line in stack[:8])
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def surroundings(case):
    """Sets what the case asks of the process, and checks that the stream leaves all as it was."""

    def state():
        handler, children = signal.getsignal(signal.SIGINT), multiprocessing.active_children()
        return set(threading.enumerate()), children, gc.get_threshold(), sys.getswitchinterval(), handler

    unraised = []
    sys.setswitchinterval(case.switch_interval)
    before = state()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, SPAR_DEVICE=case.device))
        stack.enter_context(mock.patch.object(Window, "MOST_ITEMS", case.window))
        stack.enter_context(mock.patch.object(threading, "excepthook", unraised.append))
        stack.enter_context(mock.patch.object(sys, "unraisablehook", unraised.append))
        pool = stack.enter_context(ThreadPoolExecutor(3))
        yield replace(case, executors=[pool if each == "pool" else each for each in case.executors]), unraised
    same("the process's state", before, state())


def same(what, want, got):
    assert want == got, f"{what}:\n  wanted {want!r:.1000}\n  got    {got!r:.1000}"


def check_visits(program, case, got):
    """No step has seen an item twice, and each serial one has kept to its thread."""
    seen = collections.Counter(visit[:2] for visit in got.visits)
    same("repeated visits", [], [visit for visit, times in seen.items() if times > 1])
    if not got.interrupted:
        same("times that the source's generator was closed", seen["opened", 0], seen["closed", 0])
    for place, kind in program.places.items():
        threads = {thread for where, _, thread in got.visits if where == place}
        if kind in ("source", "serial", "last"):
            assert len(threads) <= 1, f"place {place} ran on {len(threads)} threads"
            if kind == "last" or case.main[max(place, 0)]:
                assert threads <= {threading.get_ident()}, f"place {place} left the calling thread"


def check_ordered(want, got):
    if got.interrupted:
        same("the items before Ctrl-C", want.arrived[: len(got.arrived)], got.arrived)
        return
    same("the ending", want.ending, got.ending)
    same("the items", want.arrived, got.arrived)
    same("the variables", want.left, got.left)


def check_unordered(plain, program, case, want, got):
    """Any item's stop may come first. Without one, only what depends on the order may differ."""
    arrived = sorted(item[:2] for item in got.arrived)
    same("the items, each once", sorted(set(arrived)), arrived)
    alone = [play(plain, program, only(item, case)) for item in stopping_items(case)]
    if not (alone or case.stop[1] or got.interrupted):
        same("the items", [item[:2] for item in want.arrived], arrived)
        same("the ending", want.ending, got.ending)
        for name, value in want.left.items():
            if name.startswith(("made", "total", "ended", "passed")):
                same(name, value, got.left[name])
        return
    rest = play(plain, program, only(None, case))
    possible = {item[:2] for outcome in (rest, *alone) for item in outcome.arrived}
    same("items that should not have arrived", set(), set(arrived) - possible)
    endings = [outcome.ending for outcome in (want, rest, *alone)]
    if case.stop[1] and len(arrived) == case.stop[0]:
        endings = [(Fault, ("thrown",)), ("returned", case.stop[1])]
    assert got.interrupted or got.ending in endings, f"{got.ending} is none of {endings}"


def stopping_items(case):
    stops = ["break", "return", *ERRORS]
    items = {item for (place, item), fate in case.fates.items() if place > 0 and fate in stops}
    return {item for item in items | set(case.zeros) if 0 <= item < case.count}


def only(item, case):
    """The case in which no other item gets to stop the stream in a stage."""
    dropped = {(0, other): "continue" for other in stopping_items(case) - {item}}
    return replace(case, fates=case.fates | dropped, stop=(0, None))


@spar.parallel
def next_stream():
    squares = []
    with spar.to_stream():
        for number in range(3):
            with spar.stage(replicate=2):
                square = number * number
            squares.append(square)
    return squares


def check(program, plain, parallel, case, got):
    with surroundings(case) as (with_pool, unraised):
        play(parallel, program, with_pool, got)
    # Python itself drops a Ctrl-C that lands in a finalizer.
    is_dropped = got.interrupted and [each.exc_type for each in unraised] == [KeyboardInterrupt]
    if not is_dropped:
        same("errors that nobody could catch", [], unraised)
        if got.interrupted:
            same("the ending after Ctrl-C", KeyboardInterrupt, got.ending[0])
    check_visits(program, case, got)
    unpaused = {key: None if isinstance(fate, float) else fate for key, fate in case.fates.items()}
    case = replace(case, fates=unpaused, ctrl_c=0)
    want = play(plain, program, case)
    if case.ordered:
        check_ordered(want, got)
    else:
        check_unordered(plain, program, case, want, got)
    same("the next stream", [0, 1, 4], next_stream())


def run_seeds(seeds, progress, folder, ctrl_c):
    """Ends its process at the first failure, which may have spoilt it."""
    warnings.simplefilter("ignore", spar.PerformanceWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for progress.value, seed in enumerate(seeds):
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        program, plain, parallel = load(seed // STREAMS_A_PROGRAM, folder)
        case, got = draw(random.Random(seed), program, ctrl_c), Outcome()
        try:
            check(program, plain, parallel, case, got)
        except BaseException:
            print(f"{program.text}\n{case!r:.3000}\n{traceback.format_exc()}", file=sys.stderr, flush=True)
            if got.interrupted:
                print("Ctrl-C came in", got.interrupted, file=sys.stderr, flush=True)
            faulthandler.dump_traceback()
            os._exit(1)


def supervise(seeds, ctrl_c):
    """How many of the seeds have run, and those that failed, hung or crashed."""
    context, failed, done = multiprocessing.get_context("spawn"), [], 0
    while done < len(seeds) and len(failed) < MOST_FAILURES:
        with tempfile.TemporaryDirectory() as folder:
            progress = context.RawValue("q")
            process = context.Process(target=run_seeds, args=(seeds[done:], progress, folder, ctrl_c))
            process.start()
            process.join()
        done += progress.value + 1
        if process.exitcode:
            failed.append(seeds[done - 1])
            print(f"Stream {failed[-1]} failed. Run it again with --replay {failed[-1]}\n", file=sys.stderr)
    return done, failed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--streams", type=int, default=1000, help="how many to run")
    parser.add_argument("--seed", type=int, default=0, help="each gives other streams")
    parser.add_argument("--jobs", type=int, default=1, help="processes that share them")
    parser.add_argument("--replay", type=int, help="run this one stream, --streams times")
    parser.add_argument("--ctrl-c", type=float, default=0.1, help="the share of streams that are sent SIGINT")
    args = parser.parse_args()
    first, share = args.seed * STREAMS_A_SEED, -(-args.streams // args.jobs)
    seeds = range(first, first + args.streams) if args.replay is None else [args.replay] * args.streams
    shares = [seeds[start : start + share] for start in range(0, args.streams, share)]
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(args.jobs) as jobs:
        os.environ["SPAR_CACHE_DIR"] = cache
        counts, failures = zip(*jobs.map(supervise, shares, [args.ctrl_c] * args.jobs), strict=True)
    failed = sum(failures, [])
    print(f"{sum(counts)} streams, {len(failed)} failed", *failed)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
