"""Streams with known sleeps. A sleep may overrun, so figures are held against what the sleeps really took."""

import gc
import os
import statistics
import threading
import time
import tracemalloc
import weakref
from collections import defaultdict
from itertools import count, zip_longest

import pytest

import spar
from spar import observing
from spar.profiling import meter, spans


class Naps:
    def __init__(self):
        self.taken = defaultdict(list)

    def __call__(self, name, seconds):
        began = time.perf_counter()
        time.sleep(seconds)
        self.taken[name].append(time.perf_counter() - began)


@spar.parallel
def pipeline(items, nap, read=0.001, decode=0.002, enhance=0.002, write=0.001, replicas=2, **options):
    """Gives each item's time from the source to the end."""
    latencies = []
    with spar.to_stream(shared=(nap,), ordered=options.get("ordered", True), latency=options.get("latency")):
        for _ in items:
            nap("source", read)
            born = time.perf_counter()
            with spar.stage(name="decode"):
                nap("decode", decode)
            with spar.stage(name="enhance", replicate=replicas):
                nap("enhance", enhance)
            with spar.stage(name="write"):
                nap("write", write)
                latencies.append(time.perf_counter() - born)
    return latencies


def profiled(function, *arguments, rate=None, **keywords):
    with spar.profile(rate) as report:
        result = function(*arguments, **keywords)
    (stream,) = report.streams
    return stream, {stage.name: stage for stage in stream.stages}, result


def roughly(value, share=0.15):
    return pytest.approx(value, rel=share, abs=0.003)


def assert_latencies(stream, seen):
    seen = sorted(seen)
    for name, share in ("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("max", 1):
        assert getattr(stream.latency, name) == roughly(seen[-int(len(seen) * (1 - share)) - 1]), name


@pytest.mark.parametrize(
    ("slow", "sleeps"),
    [
        ("source", {"read": 0.02}),
        ("decode", {"decode": 0.02}),
        ("enhance", {"enhance": 0.04}),
        ("write", {"write": 0.02}),
    ],
)
def test_the_bottleneck_the_rate_and_the_latency(slow, sleeps):
    stream, stages, seen = profiled(pipeline, range(30), nap := Naps(), **sleeps)
    assert (stream.bottleneck, stream.items, stream.runs) == (slow, 30, 1)
    assert [*stages] == ["source", "decode", "enhance", "write"]
    assert [stage.replicas for stage in stream.stages] == [1, 1, 2, 1]
    assert stream.throughput <= 50
    assert stream.throughput == roughly(stages[slow].replicas / statistics.fmean(nap.taken[slow]))
    assert_latencies(stream, seen)
    assert stages[slow].item_seconds == roughly(statistics.fmean(nap.taken[slow]))
    assert not any(stage.held_by_gil for stage in stream.stages)


def test_stages_behind_the_bottleneck_starve_and_its_queue_is_long():
    stream, stages, _ = profiled(pipeline, range(30), Naps(), read=0, decode=0.02)
    assert stages["write"].starved > 0.6 * stream.seconds and stages["write"].blocked == 0
    assert stages["decode"].queue.max > 15 > stages["enhance"].queue.max
    assert stages["decode"].queue.mean == roughly(14.5, 0.3)
    assert stages["decode"].batch.max == 1


def test_stages_before_the_bottleneck_are_blocked(monkeypatch):
    monkeypatch.setattr("spar.runtime.batching.Window.MOST_ITEMS", 8)
    stream, stages, _ = profiled(pipeline, range(50), Naps(), read=0, decode=0, enhance=0, write=0.01)
    for name in ("source", "decode", "enhance"):
        assert stages[name].blocked > 0.5 * stream.seconds > stages[name].starved, name


def test_an_unordered_item_keeps_its_own_latency():
    @spar.parallel
    def overtaken():
        seen = []
        with spar.to_stream(ordered=False):
            for i in range(40):
                time.sleep(0.005)
                born = time.perf_counter()
                with spar.stage(replicate=4):
                    time.sleep(0.15 if i in (10, 20) else 0.001)
                with spar.stage():
                    j = i
                with spar.stage(replicate=2):
                    time.sleep(0.001)
                with spar.stage():
                    seen.append((j, time.perf_counter() - born))
        return seen

    stream, _, seen = profiled(overtaken)
    assert [j for j, _ in seen] != sorted(j for j, _ in seen)
    slow = [n for n, seconds in enumerate(stream.mean_latency_by_item.values) if seconds >= 0.15]
    assert slow == [n for n, (j, _) in enumerate(seen) if j in (10, 20)]
    assert stream.latency.max == roughly(max(seconds for _, seconds in seen))


def test_a_paced_source_keeps_its_rate_and_no_queue_forms():
    stream, stages, seen = profiled(pipeline, range(25), nap := Naps(), decode=0.008, rate=40)
    assert stream.throughput == roughly(40, 0.1) and stream.rate == 40
    assert stream.latency.p50 == roughly(
        statistics.median(seen) + statistics.median(nap.taken["source"]), 0.25
    )
    assert stages["source"].starved > 0.7 * stream.seconds
    assert stream.bottleneck == "decode" and "keeps up with 40" in stream.advice.text


def test_latency_counts_from_when_an_item_was_due():
    """The source itself is too slow, which a clock that starts as it gives an item would never show."""
    stream, _, seen = profiled(pipeline, range(30), nap := Naps(), read=0.02, rate=100)
    late = sum(nap.taken["source"][1:]) - 28 / 100
    assert late > 0.3 and stream.latency.max == roughly(late + seen[-1])
    assert "keeps up" not in stream.advice.text


def test_a_paced_stream_ends_without_waiting_for_the_next_item():
    @spar.parallel
    def first_only():
        with spar.to_stream():
            for i in count():
                with spar.stage(replicate=2):
                    j = i
                with spar.stage():
                    break
        return j

    before = threading.active_count()
    stream, _, result = profiled(first_only, rate=1e-6)
    assert (result, stream.items, threading.active_count()) == (0, 1, before)


def test_a_slow_start_is_shown_apart():
    @spar.parallel
    def loads_a_model():
        with spar.to_stream():
            for i in range(20):
                with spar.stage(name="infer"):
                    time.sleep(0.005 if i else 0.6)
                with spar.stage():
                    pass

    stream, _, _ = profiled(loads_a_model)
    assert 0.55 < stream.warmup < stream.first_item
    assert stream.seconds + stream.warmup == roughly(stream.elapsed)
    assert stream.latency.max < stream.elapsed - 0.55


def test_after_an_error_only_finished_items_count():
    def items():
        yield from range(400)

    @spar.parallel
    def fails():
        with spar.to_stream():
            for i in items():
                time.sleep(0.001)  # as busy as `slow`, since it runs far ahead
                with spar.stage(name="slow"):
                    time.sleep(0.02)
                with spar.stage():
                    assert i < 15

    with pytest.raises(AssertionError), spar.profile() as report:
        fails()
    (stream,) = report.streams
    assert (stream.items, stream.bottleneck) == (15, "slow")
    assert stream.advice.changes["slow"]["replicate"] > 3
    assert not observing.observers


def test_dropped_items_count_and_runs_of_one_stream_add_up():
    @spar.parallel
    def odd(items):
        kept = []
        with spar.to_stream():
            for i in range(items):
                with spar.stage(replicate=2):
                    if i % 2 == 0:
                        continue
                with spar.stage():
                    kept.append(i)
        return kept

    stream, stages, results = profiled(lambda: [odd(n) for n in range(40)])
    assert results == [[*range(1, n, 2)] for n in range(40)]
    assert (stream.runs, stream.items) == (40, 780)
    assert [stage.items for stage in stream.stages] == [780] * 3


def test_a_job_counts_although_the_stream_ends_before_its_thread_comes_back(monkeypatch):
    end = meter.StageMeter.end

    def late_end(stage, lane, is_blocked):
        if stage.totals.shape.kind != "last":
            time.sleep(0.3)
        end(stage, lane, is_blocked)

    @spar.parallel
    def one_item():
        with spar.to_stream():
            for _ in range(1):
                with spar.stage(replicate=2):
                    pass

    monkeypatch.setattr(meter.StageMeter, "end", late_end)
    stream, _, _ = profiled(one_item)
    assert [stage.items for stage in stream.stages] == [1, 1, 1]


def test_nested_streams_and_nested_profiles():
    @spar.parallel
    def outer():
        with spar.to_stream():
            for _ in range(3):
                with spar.stage(name="inner", replicate=2):
                    pipeline(range(4), Naps(), ordered=False)

    with spar.profile() as first:
        with spar.profile() as second:
            outer()
        outer()
    assert [(each.runs, each.items) for each in second.streams] == [(1, 3), (3, 12)]
    assert [(each.runs, each.items) for each in first.streams] == [(2, 6), (6, 24)]


def test_generators_that_end_out_of_order_leave_no_stage_behind():
    @spar.parallel
    def some():
        with spar.to_stream():
            for i in range(3):
                with spar.stage():
                    yield i

    with spar.profile(rate=1000) as report:
        assert len([*zip_longest(some(), some())]) == 3
        pipeline(range(2), Naps())
    assert report.streams[1].rate == 1000  # as only an outermost stream is paced


def test_stages_of_one_name_are_told_apart():
    @spar.parallel
    def twins():
        with spar.to_stream():
            for _ in range(8):
                with spar.stage(name="step"):
                    pass
                with spar.stage(name="step"):
                    time.sleep(0.03)
                with spar.stage(name="source"):
                    pass

    stream, stages, _ = profiled(twins)
    assert [*stages] == ["source #2", "step", "step #2", "source"] and stream.bottleneck == "step #2"


def test_steps_on_the_calling_thread():
    @spar.parallel
    def at_home():
        with spar.to_stream(main_thread=True):
            for _ in range(15):
                with spar.stage(name="draw", main_thread=True):
                    time.sleep(0.01)
                with spar.stage(replicate=2):
                    pass

    stream, stages, _ = profiled(at_home, rate=1000)
    assert (stream.items, stream.bottleneck, stages["draw"].executor) == (15, "draw", "caller")
    assert "calling thread" in stream.advice.text


@spar.parallel
def numbers():
    with spar.to_stream():
        for i in count():
            with spar.stage(replicate=2):
                j = i + 1
            with spar.stage():
                yield j


@pytest.mark.parametrize("rate", [None, 1000])
def test_a_stream_that_outlives_the_profile_goes_on_unwatched(rate):
    with spar.profile(rate) as report:
        going = numbers()
        assert [next(going) for _ in range(10)] == [*range(1, 11)]
        assert report.streams[0].items == 9  # so far
    assert [next(going) for _ in range(20_000)] == [*range(11, 20_011)]
    going.close()
    assert report.streams[0].items == 9


def test_an_endless_stream_takes_bounded_memory(monkeypatch):
    monkeypatch.setattr(meter, "LONG_LOG", 100)
    monkeypatch.setattr(spans, "MOST_SPANS", 100)
    with spar.profile() as report:
        going, held = numbers(), []
        tracemalloc.start()
        try:
            for _ in range(4):
                for _ in range(40_000):
                    next(going)
                time.sleep(0.3)  # for the profile to sum up
                mine = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/profiling/*")])
                held.append(sum(trace.size for trace in mine.traces))
        finally:
            tracemalloc.stop()
        going.close()
    assert min(held[2:]) < held[0] + 500_000  # of 2.5 MB that each round notes
    assert report.streams[0].items == 160_000 and len(report.streams[0].max_latency_by_item.values) <= 2048


def test_a_report_keeps_none_of_the_programs_objects():
    class Frame:
        pass

    @spar.parallel
    def keeps_previous():
        previous, references = None, []
        with spar.to_stream():
            for _ in range(5):
                frame = Frame()
                with spar.stage():
                    is_first, previous = previous is None, frame
                with spar.stage():
                    references.append((weakref.ref(frame), is_first))
        return references

    with spar.profile() as report:
        references = keeps_previous()
        gc.collect()
        assert [each() for each, _ in references] == [None] * 5
    assert report.streams[0].stages[1].state == ["previous"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_not_profiled():
    with spar.profile():
        pipeline(range(2), Naps())
        if not (child := os.fork()):
            os._exit(len(observing.observers))
    assert os.waitpid(child, 0)[1] == 0


def test_without_a_stream_the_report_says_why():
    with spar.profile() as report, spar.to_stream():
        pass
    assert report.to_dict()["streams"] == [] and "spar.parallel" in str(report)


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf"), "30"])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(spar.SparError, match="`rate` cannot be"), spar.profile(rate):
        pass
