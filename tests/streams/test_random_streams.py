"""A short run of the stress test."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses timers' signals")


def test_random_streams_do_what_plain_python_does():
    command = [sys.executable, "-m", "tests.streams.random_streams", "--streams", "200", "--jobs", "2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "200 streams, 0 failed\n"), done.stderr
