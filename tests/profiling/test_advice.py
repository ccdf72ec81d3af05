import os
import sys
import time

import pytest

import spar
from spar import settings
from spar.profiling import advice
from spar.profiling.figures import Latency, Loop, Series, Spread, Stage, Stream

needs_gil = pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="no GIL")
pytestmark = pytest.mark.filterwarnings("ignore::spar.PerformanceWarning")


@spar.parallel
def mistuned(items, sleeps, replicas):
    with spar.to_stream():
        for _ in range(items):
            with spar.stage(name="decode", replicate=replicas.get("decode", 1)):
                time.sleep(sleeps[0])
            with spar.stage(name="enhance", replicate=replicas.get("enhance", 1)):
                time.sleep(sleeps[1])
            with spar.stage(name="write"):
                time.sleep(sleeps[2])


def stream_of(function, *arguments):
    with spar.profile() as report:
        function(*arguments)
    return report.streams[0]


@pytest.mark.parametrize(
    ("sleeps", "changed"), [((0.03, 0.01, 0.002), ["decode"]), ((0.03, 0.03, 0.01), ["decode", "enhance"])]
)
def test_following_the_advice_gives_the_predicted_gain(sleeps, changed):
    before = stream_of(mistuned, 36, sleeps, {})
    changes = before.advice.changes
    assert sorted(changes) == changed and before.advice.speedup > 2
    after = stream_of(mistuned, 36, sleeps, {name: own["replicate"] for name, own in changes.items()})
    assert after.throughput / before.throughput == pytest.approx(before.advice.speedup, rel=0.25)


def spin(seconds):
    ends = time.thread_time() + seconds
    while time.thread_time() < ends:
        str(list(range(500)))


@needs_gil
def test_a_farm_that_the_gil_holds_back_is_sent_to_processes(monkeypatch):
    @spar.parallel
    def farm():
        with spar.to_stream():
            for _ in range(40):
                with spar.stage(name="parse", replicate=4):
                    spin(0.02)

    monkeypatch.setattr(settings, "cores", lambda: 4)
    stream = stream_of(farm)
    assert stream.stages[1].held_by_gil and stream.gil_share > 0.5
    assert stream.advice.changes == {"parse": {"executor": "process"}}


@needs_gil
def test_the_stage_that_holds_the_gil_is_blamed_and_not_the_one_that_waits():
    @spar.parallel
    def neighbours():
        with spar.to_stream():
            for _ in range(100):
                with spar.stage(name="parse"):
                    spin(0.006)
                with spar.stage(name="send"):
                    time.sleep(0.0005)
                    time.sleep(0.0005)

    stream = stream_of(neighbours)
    assert stream.bottleneck == "parse"
    assert [stage.name for stage in stream.stages if stage.held_by_gil] == ["send"]


def test_a_stage_with_state_in_an_object_is_not_told_to_replicate():
    @spar.parallel
    def tracks():
        history = []
        with spar.to_stream():
            for i in range(10):
                with spar.stage(name="track"):
                    time.sleep(0.01)
                    history.append(i)
                with spar.stage():
                    pass

    found = stream_of(tracks).advice
    assert "`track` keeps `history`" in found.text and found.is_upper_bound and not found.changes


def test_a_process_farm_is_measured_in_its_processes(tmp_path, monkeypatch):
    # On a quick machine, starting a process would not stand out from an item.
    (tmp_path / "sitecustomize.py").write_text("import time\ntime.sleep(0.5)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    @spar.parallel
    def remote():
        with spar.to_stream():
            for _ in range(40):
                with spar.stage(name="far", replicate=2, executor="process"):
                    time.sleep(0.02)

    stream = stream_of(remote)
    assert (stream.bottleneck, stream.stages[1].executor) == ("far", "process")
    assert 0.02 <= stream.stages[1].item_seconds < 0.035
    assert stream.warmup > 0.4


def stage(name, busy, kind="farm", replicas=1, cpu=0.0, **others):
    """Of 1,000 items in 10 s."""
    quiet = dict.fromkeys(("starved", "blocked", "in_loops", "copying", "core_wait", "gil_wait"), 0.0)
    given = {"executor": "caller" if kind == "last" else "thread", "held_by_gil": False, "batch_limit": None}
    given |= {"queue": Spread(0, 0), "batch": Spread(1, 1), "state": [], "loops": [], "use": Series(1, [])}
    return Stage(name, 1, kind, replicas=replicas, items=1000, busy=busy, cpu=cpu, **quiet | given | others)


def loop(device="cuda:0", launches=10, iterations=10**8, seconds=10, upload=0, kernel=9, **others):
    times = {"warmup": 0, "compile": 0, "upload": upload, "kernel": kernel, "download": 0}
    rest = {"uploaded_bytes": upload * 1e10, "downloaded_bytes": 0, "is_sampled": False, "warning": ""}
    counts = 1000, launches, iterations, seconds, 100, Latency(1, 1, 1, 1)
    return Loop("app.py", 7, "pure", {device: 1000}, *counts, **times, **rest | others)


def advice_for(*stages, source=None, last=0.1, target=None, gil=0.0):
    stages = [source or stage("source", 0.1, "source"), *stages, stage("last", last, "last")]
    times = {"seconds": 10, "elapsed": 10, "throughput": 100, "warmup": 0, "compile": 0, "first_item": 0}
    machine = {"cores": 8, "cpu": sum(each.cpu for each in stages), "gil_share": gil}
    series = dict.fromkeys(("throughput_over_time", "mean_latency_by_item", "max_latency_by_item"))
    rest = {"latency": Latency(*[0.008] * 4), "rate": None, "latency_target": target, "stages": stages}
    return advice.for_stream(Stream("app.py", 1, 1, 1000, **times, **machine, **series, **rest))[1]


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (advice_for(stage("a", 10, cpu=10)), "`a` with `replicate=8`: about 7.9x"),
        (advice_for(stage("a", 10, cpu=10), gil=1), '`replicate=8, executor="process"`'),
        (advice_for(stage("a", 10, replicas=8, cpu=80)), "More replicas would not help"),
        (advice_for(stage("a", 10, replicas=8, cpu=30, core_wait=50)), "Stop what else is running"),
        (advice_for(stage("a", 10, executor="process", copying=8)), "copying its items"),
        (advice_for(stage("a", 10, executor="cluster", replicas=4)), "4 replicas busy. Add workers"),
        (advice_for(stage("a", 4, executor="cluster", replicas=4)), "more would not help. Give each item"),
        (advice_for(stage("a", 2), source=stage("source", 10, "source")), "mostly waits"),
        (advice_for(stage("a", 2), source=stage("source", 10, "source", cpu=10)), "Move the source's work"),
        (advice_for(stage("a", 2), last=10), "`last` runs on the calling thread"),
        (advice_for(stage("a", 10), last=9.5), "about as slow"),
        (advice_for(stage("a", 4), source=stage("source", 1, "source", blocked=9), target=0.01), "Raise it"),
        (advice_for(stage("a", 4), source=stage("source", 1, "source", blocked=9), target=5), "Mark `a`"),
        (advice.for_loop(loop("cpu", kernel=1, interpreted=8)), "`--device cpu` compiles it at once"),
        (advice.for_loop(loop("cpu", kernel=6, interpreted=4)), "kernel of"),
        (advice_for(stage("a", 2, replicas=16, in_loops=10, loops=[loop(seconds=30)]), last=5), "kernel of"),
        (
            advice_for(stage("a", 10, in_loops=10, replicas=2, loops=[loop(seconds=20, upload=7, kernel=2)])),
            "Copies",
        ),
        (
            advice_for(stage("a", 10, "serial", in_loops=10, loops=[loop(upload=4, kernel=5)])),
            "Replicate `a`",
        ),
        (
            advice_for(stage("a", 10, in_loops=10, batch_limit=1, loops=[loop(launches=10**4)])),
            "spar.batch(1)",
        ),
        (
            advice_for(stage("a", 10, in_loops=10, loops=[loop("python", warning="it calls print")])),
            "calls print",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_each_cause_gets_its_own_advice(found, words):
    assert words in found.text
