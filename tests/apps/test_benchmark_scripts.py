"""The benchmarks run, and refuse a wrong result. Nothing here looks at a time."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import harness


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
