"""What a profile says of pure loops, on each device."""

import json
import os
import time

import numpy as np
import pytest

import spar
from spar.profiling import queues
from spar.runtime import loops

SIZE = 200_000


def device_name():
    return {"cpu": "cpu"}.get(kind := os.environ["SPAR_DEVICE"], f"{kind}:0")


def roots(cells):
    out = np.empty(len(cells))
    with spar.pure():
        for i in range(len(cells)):
            out[i] = cells[i] * 0.5 + 1
    return out


def rows(count, weights):
    total = 0.0
    with spar.to_stream():
        for i in range(count):
            row = np.empty(len(weights))
            with spar.stage(name="scale", replicate=2), spar.pure(), spar.batch(8):
                for j in range(len(weights)):
                    row[j] = weights[j] * i
            with spar.stage():
                total += row[7]
    return total


def steps(cells, count):
    for _ in range(count):
        with spar.pure():
            for i in range(len(cells)):
                cells[i] = cells[i] * 0.5 + 1
    return cells


def test_a_lone_loop(oracle):
    function, cells = spar.parallel(roots), np.arange(float(SIZE))
    with spar.profile() as report:
        for _ in range(3):
            assert np.array_equal(function(cells), roots(cells))
    (loop,) = report.loops
    assert (loop.file, loop.line) == (__file__, roots.__code__.co_firstlineno + 2)
    assert (loop.devices, loop.runs, loop.iterations) == ({device_name(): 3}, 3, 3 * SIZE)
    assert oracle.launches and 0 < loop.kernel <= loop.seconds and loop.compile <= loop.warmup
    assert 0 < loop.latency.p50 <= loop.latency.max <= loop.seconds
    moved = loop.uploaded_bytes, loop.downloaded_bytes
    if loop.device == "cpu":
        assert (*moved, loop.upload, loop.download) == (0, 0, 0, 0)
    else:
        assert moved == pytest.approx([3 * cells.nbytes] * 2, rel=0.01)
        assert loop.upload > 0 < loop.download and loop.on_device < loop.seconds


def test_compiling_is_shown_apart(oracle, monkeypatch):
    compile_loop = loops.compile_loop
    monkeypatch.setattr(loops, "_loops", {})
    monkeypatch.setattr(loops, "compile_loop", lambda *a, **k: time.sleep(0.5) or compile_loop(*a, **k))
    with spar.profile() as report:
        spar.parallel(roots)(np.zeros(SIZE))
        spar.parallel(rows)(20, np.ones(1000))
    (loop,), (stream,) = report.loops, report.streams
    assert 0.5 < loop.compile <= loop.warmup
    assert 0.5 < stream.compile <= stream.warmup <= stream.elapsed
    assert stream.stages[1].loops[0].compile > 0.5
    assert max(stream.latency.max, stream.seconds) < stream.elapsed - 0.5


def test_a_driver_that_compiles_at_the_first_launch_is_warming_up(gpu, monkeypatch):
    kind = type(gpu.conveyor().own_queue)
    measure, delays = kind.measure, [1.0]

    def late(queue, raw, *arguments):
        if raw.__name__ == "raw_launch" and delays:
            time.sleep(delays.pop())
        return measure(queue, raw, *arguments)

    spar.parallel(roots)(np.zeros(SIZE))
    monkeypatch.setattr(kind, "measure", late)
    with spar.profile() as report:
        spar.parallel(roots)(np.zeros(SIZE))
    (loop,) = report.loops
    assert loop.compile > 0.5 > loop.latency.max


def test_a_stages_loop_and_its_trace(oracle, tmp_path):
    weights = np.arange(50_000.0)
    with spar.profile(sample=False) as report:
        assert spar.parallel(rows)(64, weights) == rows(64, weights)
    stage = report.streams[0].stages[1]
    (loop,) = stage.loops
    assert not report.loops and loop.devices == {device_name(): 64} and loop.iterations == 64 * 50_000
    assert stage.batch.max <= 8 and loop.launches == round(64 / stage.batch.mean)
    assert 0 < stage.in_loops <= report.streams[0].seconds
    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    groups = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    spans = [each for each in events if each["ph"] == "X"]
    assert sum(each["args"]["items"] for each in spans if each["name"] == "scale") == 64
    queued = [each for each in spans if groups[each["pid"]] == loop.device]
    if loop.device != "cpu":
        assert loop.uploaded_bytes < 2 * weights.nbytes  # an invariant goes up once
        assert (
            sum(each["args"]["bytes"] for each in queued if "download" in each["name"])
            == loop.downloaded_bytes
        )
        assert sum(each["name"].startswith("kernel") for each in queued) == loop.launches
        end = max(each["ts"] + each["dur"] for each in spans if each["name"] == "last")
        assert all(0 < each["ts"] < end + 1000 for each in queued)


def test_sampled_times_stand_for_all_of_the_work(gpu, monkeypatch):
    monkeypatch.setattr(queues, "BRIEF_SECONDS", 60)
    monkeypatch.setattr(queues, "SAMPLE_SECONDS", 60)
    before = gpu.traffic.uploaded, gpu.traffic.downloaded
    with spar.profile() as report:
        assert np.array_equal(spar.parallel(steps)(np.zeros(SIZE), 100), np.full(SIZE, 2.0))
    (loop,) = report.loops
    assert loop.is_sampled and loop.devices == {gpu.name: 100}
    assert loop.uploaded_bytes == gpu.traffic.uploaded - before[0] < 3 * 8 * SIZE
    assert loop.downloaded_bytes == gpu.traffic.downloaded - before[1] >= 8 * SIZE
    assert not isinstance(gpu.conveyor().queue, queues.TimedQueue)
    gpu.finish()


def test_work_that_was_not_timed_counts_as_the_one_before():
    work = queues.Work(0)
    work.add_doubtful(0.005)
    assert work.total == 0.005
    work.add(2.0)
    work.untimed += 3
    work.add(1.0)
    work.untimed += 1
    assert work.total == 2 * 2.0 + 3 * 2.0 + 2 * 1.0


def test_an_interpreted_loop_has_the_reason_as_its_advice(monkeypatch):
    def chatty(cells):
        with spar.pure():
            for i in range(len(cells)):
                cells[i] = len(f"{i}".encode("utf-16"))

    monkeypatch.setenv("SPAR_DEVICE", "auto")
    monkeypatch.setattr("spar.runtime.placement.interprets", lambda launches: False)
    with pytest.warns(spar.PerformanceWarning) as warned, spar.profile() as report:
        spar.parallel(chatty)(np.zeros(1000))
    (loop,) = report.loops
    assert loop.devices == {"python": 1} and str(warned[0].message).rstrip(".") in loop.advice.text


def test_time_in_the_interpreter_is_told_from_compiled_runs(monkeypatch):
    function = spar.parallel(roots)
    with spar.profile() as report:
        monkeypatch.setenv("SPAR_DEVICE", "python")
        function(np.zeros(SIZE))
        (before,) = report.loops
        monkeypatch.setenv("SPAR_DEVICE", "cpu")
        function(np.zeros(SIZE))
    (loop,) = report.loops
    assert loop.devices == {"python": 1, "cpu": 1}
    assert loop.interpreted == pytest.approx(before.seconds) and loop.compiled_seconds >= loop.kernel > 0


def test_the_launches_of_map_and_parray_stand_at_their_functions(oracle):
    cells = np.arange(5000.0)
    with spar.profile() as report:
        assert np.array_equal(spar.map(halve := lambda x: x / 2, cells), cells / 2)
        assert spar.PArray(cells).map(double := lambda x: x * 2).sum() == 2 * cells.sum()
    found = {(loop.origin, loop.line, loop.device) for loop in report.loops}
    lines = halve.__code__.co_firstlineno, double.__code__.co_firstlineno
    assert found == {("function", lines[0], device_name()), ("PArray", lines[1], device_name())}
