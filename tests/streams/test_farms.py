"""What a farm on threads does about the GIL and about native thread pools, and items that never end."""

import _thread
import sys
import threading
import time
import warnings

import numpy
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import spar
from spar.runtime import load, stopping

PATIENCE = 30


@pytest.fixture(autouse=True)
def no_thread_is_left(monkeypatch):
    monkeypatch.setenv("SPAR_NUM_WORKERS", "4")
    monkeypatch.setattr(load, "SAMPLE_SECONDS", 0.05)
    before = threading.active_count()
    yield
    assert threading.active_count() == before


def count_words():
    counts = {}
    for n in range(60_000):
        counts[str(n % 7)] = counts.get(str(n % 7), 0) + 1


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
def test_a_farm_that_is_held_back_by_the_gil_warns_once():
    @spar.parallel
    def run(work, executor, caught, most):
        with spar.to_stream():
            for _ in range(most):
                with spar.stage(replicate=3, executor=executor):
                    work()
                if caught:
                    break

    with warnings.catch_warnings(record=True, action="always") as caught:
        run(count_words, "thread", caught, 12)
        run(lambda: time.sleep(0.01), "auto", caught, 40)
        assert not caught
        run(count_words, "auto", caught, 2000)
        run(count_words, "auto", [], 12)
    (warning,) = caught
    assert warning.category is spar.PerformanceWarning and warning.filename == __file__
    assert warning.lineno == run.__code__.co_firstlineno + 4
    assert "GIL" in str(warning.message) and 'executor="process"' in str(warning.message)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def four_blas_threads():
    """Set on another thread, since a pool obeys only the first that has set it."""
    if not (before := blas_threads()):
        pytest.skip("NumPy's BLAS has no thread pool that can be limited")

    def limit(threads):
        (thread := threading.Thread(target=threadpool_limits, args=[threads])).start()
        thread.join()

    limit(4)
    yield
    assert blas_threads() == {4}
    limit(max(before))


@pytest.mark.parametrize(
    ("replicas", "executor", "threads"), [(2, "auto", 2), (5, "auto", 1), (2, "thread", 4)]
)
def test_replicas_share_the_cores_of_native_pools(
    replicas, executor, threads, four_blas_threads, monkeypatch
):
    monkeypatch.setattr(load, "SAMPLE_SECONDS", PATIENCE)

    @spar.parallel
    def run(seen):
        with spar.to_stream():
            for n in range(20):
                with spar.stage(replicate=replicas, executor=executor):
                    found = blas_threads(), 1 / (n - 15)
                seen |= found[0]

    with pytest.raises(ZeroDivisionError):
        run(seen := set())
    assert seen == {threads}


class LazyModel:
    weights = None

    def predict(self):
        if self.weights is None:
            self.weights = numpy.ones(3)
        return blas_threads()


def test_a_farm_that_loads_its_model_on_first_use_is_limited_too(four_blas_threads, monkeypatch):
    monkeypatch.setattr(load, "SAMPLE_SECONDS", PATIENCE)

    @spar.parallel
    def run(model):
        with spar.to_stream():
            for _ in range(6):
                with spar.stage(replicate=4):
                    threads = model.predict()
                yield from threads

    assert list(run(LazyModel())) == [1] * 6


def test_an_idle_farm_leaves_the_pool_to_a_serial_stage(four_blas_threads):
    @spar.parallel
    def run(turn, deadline):
        with spar.to_stream():
            while time.monotonic() < deadline:
                turn.acquire(timeout=0.1)
                with spar.stage(replicate=4):
                    time.sleep(0.001)
                turn.release()
                if (threads := blas_threads()) != {1}:
                    return threads

    assert run(threading.Semaphore(), time.monotonic() + PATIENCE) in ({2}, {4})


def spin(spinning, cleaned):
    try:
        spinning.set()
        while True:
            time.sleep(0)
    finally:
        cleaned.append(True)


@pytest.mark.parametrize("ending", ["break", "error", "ctrl-c"])
def test_an_item_that_the_sequential_program_never_reaches_cannot_hang_it(ending, monkeypatch):
    monkeypatch.setattr(stopping, "STAGE_SECONDS", 0.01 if ending != "ctrl-c" else PATIENCE * 99)

    @spar.parallel
    def run(spinning, cleaned):
        with spar.to_stream(shared=(cleaned,)):
            for n in range(2):
                with spar.stage(replicate=2, executor="thread"):
                    if n:
                        spin(spinning, cleaned)
                assert spinning.wait(PATIENCE)
                if ending == "break":
                    break
                _thread.interrupt_main() if ending == "ctrl-c" else 1 / n
                time.sleep(PATIENCE)

    with pytest.raises(
        {"break": StopIteration, "error": ZeroDivisionError, "ctrl-c": KeyboardInterrupt}[ending]
    ):
        run(threading.Event(), cleaned := [])
        raise StopIteration
    assert cleaned == [True]


def test_a_source_that_polls_is_ended_and_not_abandoned(monkeypatch):
    monkeypatch.setattr(stopping, "SOURCE_SECONDS", 0.01)
    monkeypatch.setattr(stopping, "AGAIN_SECONDS", PATIENCE)
    polling, cleaned = threading.Event(), []

    def readings():
        yield 1
        spin(polling, cleaned)

    @spar.parallel
    def run():
        with spar.to_stream():
            for reading in readings():
                with spar.stage():
                    assert polling.wait(PATIENCE)
                    return reading

    assert run() == 1 and cleaned == [True]
