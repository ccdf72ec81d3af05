"""Threads, order, bounds and batches. Events force the awkward orders; their timeouts only end a failure."""

import _thread
import itertools
import threading
import time

import numpy as np
import pytest

import spar
from spar import cancellation
from spar.runtime import launch, stopping
from spar.runtime.batching import BatchSize, Window, weight

PATIENCE = 30


@pytest.fixture(autouse=True)
def no_thread_is_left(monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "python")
    before = threading.active_count()
    yield
    assert threading.active_count() == before


@pytest.fixture
def batches(monkeypatch):
    """The size of each launch, and whether its items were independent."""
    seen, run_batch = [], launch.run_batch

    def record(launches, independent, stage):
        seen.append((len(launches), independent))
        return run_batch(launches, independent, stage)

    monkeypatch.setattr(launch, "run_batch", record)
    return seen


@pytest.mark.parametrize(("ordered", "expected"), [(True, [0, 1]), (False, [1, 0])])
def test_replicas_overlap_and_order_is_as_asked(ordered, expected):
    second_done, arrived = threading.Event(), []

    @spar.parallel
    def run():
        with spar.to_stream(ordered=ordered):
            for i in range(2):
                with spar.stage(replicate=2):
                    assert i == 1 or second_done.wait(PATIENCE)
                    if ordered:
                        second_done.set()
                with spar.stage():
                    arrived.append(i)
                    second_done.set()

    run()
    assert arrived == expected


def test_heavy_items_reach_every_replica(monkeypatch):
    monkeypatch.setenv("SPAR_NUM_WORKERS", "4")
    together, threads = threading.Barrier(4, timeout=PATIENCE), set()

    @spar.parallel
    def run():
        with spar.to_stream():
            for _ in range(4):
                with spar.stage(replicate=True):
                    together.wait()
                    thread = threading.get_ident()
                threads.add(thread)

    run()
    assert len(threads) == 4


def test_no_item_waits_for_the_next():
    @spar.parallel
    def run(turn):
        with spar.to_stream():
            for i in range(300):
                assert turn.acquire(timeout=PATIENCE)
                with spar.stage(replicate=2), spar.batch(64):
                    x = i
                turn.release()
        return x

    assert run(threading.Semaphore(1)) == 299


@pytest.mark.parametrize(("length", "most"), [(1, Window.MOST_ITEMS), (10**8, 8)])
def test_items_in_flight_are_bounded(length, most):
    made = itertools.count()

    @spar.parallel
    def run():
        with spar.to_stream():
            for i in range(3 * most):
                with spar.stage():
                    frame = np.broadcast_to(np.uint8(0), length)  # claims the bytes without using them
                    made.__next__()
                time.sleep(0)
                assert int(repr(made)[6:-1]) - i <= most and len(frame) == length

    run()
    assert next(made) == 3 * most


def test_given_batches_are_full_but_for_the_last(batches, monkeypatch):
    monkeypatch.setattr(Window, "__init__", lambda self, fewest: vars(self).update(items=99))
    monkeypatch.setattr(Window, "record", lambda self, item: None)
    first_taken, all_made = threading.Event(), threading.Event()

    def numbers():
        yield 0
        assert first_taken.wait(PATIENCE)
        yield from range(1, 11)
        all_made.set()

    @spar.parallel
    def run():
        with spar.to_stream():
            for i in numbers():
                with spar.stage(replicate=1), spar.batch(4):
                    first_taken.set()
                    assert all_made.wait(PATIENCE)
                    row = [0, 0]
                    with spar.pure():
                        for j in range(2):
                            row[j] = i
                    with spar.pure():
                        for j in range(2):
                            row[j] += j
                yield row

    assert list(run()) == [[i, i + 1] for i in range(11)]
    assert batches == [(size, True) for size in (1, 1, 4, 4, 4, 4, 2, 2)]


def test_a_serial_pure_stage_is_batched_as_dependent(batches):
    @spar.parallel
    def run(out):
        with spar.to_stream():
            for x in [1, 2, 3]:
                with spar.stage(), spar.pure():
                    for j in range(2):
                        out[j] = out[j] * 10 + x
        return out

    assert run([0, 1]) == [123, 1123]
    assert sum(size for size, independent in batches if not independent) == 3


def test_measured_size_grows_shrinks_and_is_remembered():
    code = compile("0", "<stage>", "eval")
    sizes = BatchSize(code, None, replicas=4, launches=True)
    sizes.record(1, 2.0)  # compiling
    grown = []
    for _ in range(5):
        sizes.record(sizes.size, 0.002)
        grown.append(sizes.take(1000))
    assert grown == [4, 16, 64, 256, 256]
    sizes.record(256, BatchSize.LAUNCH_SECONDS * 4)
    again = BatchSize(code, None, replicas=4, launches=True)
    assert (sizes.size, again.size, again.take(8)) == (64, 64, 2)


def test_weight_looks_inside_containers_and_objects():
    class Frame:
        def __init__(self):
            self.planes = [np.empty(1000, np.uint8)] * 100

    assert 100_000 <= weight({"frame": Frame()}) < 110_000


def test_a_stuck_source_is_abandoned(monkeypatch):
    monkeypatch.setattr(stopping, "SOURCE_SECONDS", 0.01)
    stuck, release = threading.Event(), threading.Event()

    def numbers():
        yield threading.current_thread()
        stuck.set()
        release.wait(PATIENCE)

    @spar.parallel
    def run():
        with spar.to_stream():
            for thread in numbers():
                with spar.stage():
                    assert stuck.wait(PATIENCE)
                    return thread

    thread = run()
    assert thread.daemon and thread.is_alive()
    release.set()
    thread.join()


def test_ctrl_c_that_wakes_nobody_ends_a_stream():
    release = threading.Event()

    @spar.parallel
    def run():
        with spar.to_stream():
            for _ in range(1):
                with spar.stage(replicate=1):
                    time.sleep(0.05)
                    _thread.interrupt_main()
                    while not cancellation.is_cancelled.get()() and not release.is_set():
                        time.sleep(0.01)

    (timer := threading.Timer(PATIENCE, release.set)).start()
    with pytest.raises(KeyboardInterrupt):
        run()
    timer.cancel()
    timer.join()
    assert not release.is_set()
