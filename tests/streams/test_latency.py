"""`latency=` against simulated streams, whose clock is exact, and its effect on a real one."""

import heapq
import itertools
import math
import threading

import pytest

import spar
from spar.runtime import stream
from spar.runtime.pace import Pace

TARGET = 0.02


def simulate(cost, count, replicas=1, overhead=0.0):
    """A source that is always ready, and a stage that pays `overhead` for a third of all in flight."""
    now, warned, latencies = 0.0, [], []
    pace = Pace(TARGET, replicas + 2, warned.append, lambda: now)
    pace.batch_seconds = math.inf if overhead else 0.001
    free, in_flight, last = [0.0] * replicas, [], 0.0
    for n in range(count):
        while len(in_flight) >= pace.items:
            began, now = in_flight.pop(0)
            latencies.append(now - began)
            pace.finish()
        pace.admit()
        done = max(now, heapq.heappop(free)) + cost(n) + overhead / math.ceil(pace.items / 3)
        heapq.heappush(free, done)
        in_flight.append((now, last := max(last, done)))
    on_time = sum(each <= TARGET for each in latencies) / len(latencies)
    return on_time, sum(map(cost, range(count))) / replicas / last, warned


@pytest.mark.parametrize(
    ("cost", "replicas", "overhead", "least_use"),
    [
        (lambda n: 0.001, 1, 0, 0.99),
        (lambda n: 0.011, 1, 0, 0.99),  # two in flight are one too many
        (lambda n: 0.018, 8, 0, 0.95),  # replicas side by side do not wait for each other
        (lambda n: 0.0001 if n // 5000 % 2 else 0.002, 4, 0, 0.95),
        (lambda n: 0.0001 * math.sin(n / 1000) ** 2, 1, 0.0005, 0.7),
    ],
)
def test_the_target_is_held_and_the_stage_kept_busy(cost, replicas, overhead, least_use):
    on_time, use, warned = simulate(cost, 60_000, replicas, overhead)
    assert on_time >= 0.99 and use >= least_use and not warned


def test_a_target_out_of_reach_warns_and_keeps_the_replicas_busy():
    on_time, use, warned = simulate(lambda n: 0.05, 20_000, replicas=8)
    assert on_time == 0 and use > 0.95 and "one item alone takes 0.05 s" in warned[0]


def test_no_queue_builds_up_that_a_tenfold_load_would_make_late():
    on_time, use, _ = simulate(lambda n: 0.0004 if n < 2500 else 0.004, 4000, replicas=1)
    assert on_time > 0.99 and use > 0.99


def test_one_pause_is_soon_forgotten():
    on_time, use, _ = simulate(lambda n: 0.02 if n == 100 else 0.0001, 60_000, overhead=0.002)
    assert on_time > 0.99 and use > 0.5  # the goal allows 0.6


def test_a_pause_does_not_keep_the_limit_from_following_a_rising_rate():
    now, in_flight, latencies = 0.0, [], []
    pace = Pace(TARGET, 18, pytest.fail, lambda: now)
    for n in range(9000):
        due = n / 3000 if n < 3000 else 1 + (n - 3000) / 8000
        while in_flight and (len(in_flight) >= pace.items or in_flight[0][1] < due):
            began, done = in_flight.pop(0)
            latencies.append((now := max(now, done)) - began)
            pace.finish()
        now = max(now, due)
        pace.admit()
        in_flight.append((due, now + 0.005 + 0.00005 * len(in_flight) + 0.012 * (n in (0, 2700))))
    assert max(latencies[500:]) <= TARGET


def test_a_slow_first_item_is_soon_forgotten():
    on_time, use, warned = simulate(lambda n: 0.005 if n else 0.3, 8000, replicas=8)
    assert on_time > 0.999 and use > 0.9 and not warned


@pytest.mark.parametrize("main_thread", [False, True])
def test_the_limit_bounds_items_in_flight_and_batches(main_thread, monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "python")
    monkeypatch.setattr(Pace, "items", 6)
    batches, made, lock = [], itertools.count(1), threading.Lock()

    def watch(workers):
        work = workers[1].work
        workers[1].work = lambda job: batches.append(len(job[0])) or work(job)

    monkeypatch.setattr(stream, "watchers", [watch])

    @spar.parallel
    def run():
        with spar.to_stream(latency=1, main_thread=main_thread):
            for i in range(500):
                with lock:
                    next(made)
                with spar.stage(replicate=3), spar.batch(64):
                    if i % 3 == 0:
                        continue
                    row = [0]
                    with spar.pure():
                        for j in range(1):
                            row[j] = i
                with lock:
                    yield row[0], int(repr(made)[6:-1]) - 1 - i

    rows, ahead = zip(*run(), strict=True)
    assert rows == tuple(i for i in range(500) if i % 3)
    assert max(ahead) <= 6 and max(batches) <= 2
