"""The benchmarks run, and refuse a wrong result. Nothing here looks at a time."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import first_call, first_compile, harness


def rows_of(module, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{module}", "--runs", "1", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "PerformanceWarning" not in done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith("|")][2:]


@pytest.mark.parametrize("check", [harness.identical, harness.close, harness.mostly_identical])
@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_a_wrong_result_stops_the_run(check, wrong):
    right = harness.Contender("right", lambda: np.ones(4))
    with pytest.raises(SystemExit, match="job, wrong: .*differ"):
        harness.Table(1).compare("job", [right, harness.Contender("wrong", lambda: np.full(4, wrong), check)])


def test_a_missing_peer_is_shown_as_skipped(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "drjit", None)
    harness.Table(1).compare(
        "job", [harness.Contender("Dr.Jit", harness.peer("with_drjit.mandelbrot", 8, 8))]
    )
    assert "skipped: drjit is not installed" in capsys.readouterr().out


def test_spar_mandelbrot(app_device):
    rows = rows_of(f"mandelbrot_{app_device}", "--sizes", "50x30")
    assert "spar" in rows[1]
    assert "identical" in rows[1]


def test_spar_startup():
    assert "identical" in rows_of("startup")[-1]


def test_spar_lanes(app_device):
    rows = rows_of("lanes", "--devices", app_device, "--frames", "3", "--sizes", "160x90")
    assert "6 of 6 lines in both" in rows[-1]


def test_spar_kernels(app_device):
    assert len(rows_of("kernels", "--device", app_device, "--sizes", "300")) == 14


def test_spar_ray_tracer(app_device):
    rows = rows_of("ray_tracer", "--device", app_device, "--frames", "2", "--sizes", "40x24")
    assert "identical" in rows[-1]


def test_the_hand_written_ray_tracer_compiles():
    pytest.importorskip("cuda.bindings")
    from benchmarks.peers.ray_tracer_cupy import source
    from spar.devices.cuda import nvrtc

    assert b"shade" in nvrtc.compile_source(source(), 90).code


def test_a_contender_is_timed_by_its_own_clock():
    ticks = iter(range(0, 100, 5))
    assert harness.measure(harness.Contender("", lambda: "done", clock=lambda: next(ticks)), 3) == (5, "done")


def test_spar_first_call():
    counts = first_compile.first_call("spar", "excluded").run()
    assert (counts[32][32], counts[0][0]) == (first_call.ITERATIONS, 0)
