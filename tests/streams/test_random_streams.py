"""Seeded random streams, held against what the sequential loop does."""

import random
import time

import pytest

from spar import runtime
from spar.runtime.batching import Window


class Fault(Exception):
    pass


@pytest.mark.parametrize("seed", range(4))
def test_random_streams_lose_repeat_and_reorder_nothing(seed, monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "python")
    rng = random.Random(seed)
    for _ in range(60):
        monkeypatch.setattr(Window, "MOST_ITEMS", rng.choice([1, 16, 4096]))
        count, depth = rng.choice([0, 1, 7, 300]), rng.randint(1, 4)
        events = ["drop"] * 8 + ["pause"] * 8 + rng.choice([[], ["break"], ["fail"], ["break", "fail"]])
        fate = {(rng.randrange(depth), rng.randrange(count + 1)): event for event in events}
        ordered = rng.random() < 0.7 or len(events) > 16
        steps = [random_stage(rng, place, fate) for place in range(depth)]
        arrived, end = run_stream(count, steps, ordered, rng.random() < 0.2)
        assert (arrived if ordered else sorted(arrived), end) == sequential(count, depth, fate)


def random_stage(rng, place, fate):
    def plain(i, hops):
        match fate.get((place, i)):
            case "drop":
                return runtime.Continue()
            case "break":
                return runtime.Break()
            case "fail":
                raise Fault(i)
            case "pause":
                time.sleep(0.0005)
        return i, hops + 1

    def nothing(items):
        for _ in items:
            pass

    def launching(i, hops):
        for _ in range(i % 3):
            yield runtime.Launch(nothing, range(1))
        return plain(i, hops)

    replicas = rng.choice([None, 1, 2, 5])
    options = {"batch": rng.choice([None, 1, 3, 64]), "main_thread": not replicas and rng.random() < 0.3}
    return runtime.farm(rng.choice([plain, launching]), "i hops", replicate=replicas, **options)


def run_stream(count, steps, ordered, main_thread):
    def source(items):
        for i in items:
            yield i, 0

    arrived, first = [], runtime.source(source, "i hops", range(count))
    try:
        with runtime.pipe(
            first, *steps, runtime.last("i hops"), ordered=ordered, main_thread=main_thread
        ) as items:
            for item in items:
                arrived.append(item)
    except Fault as fault:
        return arrived, fault.args[0]
    return arrived, "end" if items.exhausted else "break"


def sequential(count, depth, fate):
    arrived = []
    for i in range(count):
        events = (fate.get((place, i)) for place in range(depth))
        event = next((each for each in events if each not in (None, "pause")), None)
        if event in ("break", "fail"):
            return arrived, i if event == "fail" else event
        if event is None:
            arrived.append((i, depth))
    return arrived, "end"
