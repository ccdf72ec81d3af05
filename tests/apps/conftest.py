"""Runs the apps and benchmarks as a user would: as commands."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

APPS = Path(__file__).parents[2] / "apps"


def has_cuda():
    if not (find_spec("cupy") and shutil.which("nvidia-smi")):
        return False
    return subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).returncode == 0


class App:
    def __init__(self, script, folder):
        self.script, self.folder = script, folder

    def start(self, *arguments, device=None):
        """Runs under plain Python, or under `spar run` on the device."""
        spar = ["-m", "spar", "run", "--device", device] if device else []
        command = [sys.executable, *spar, self.script, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=600)

    def run(self, *arguments, device=None):
        done = self.start(*arguments, device=device)
        assert done.returncode == 0, done.stderr
        assert "PerformanceWarning" not in done.stderr
        return done

    def digest(self, *arguments, device=None):
        (digest,) = re.findall(r"^sha256 ([0-9a-f]{64})$", self.run(*arguments, device=device).stdout, re.M)
        return digest

    def complaint(self, *arguments, device=None):
        """The last line that a run which must fail prints."""
        done = self.start(*arguments, device=device)
        assert done.returncode != 0
        assert "Traceback" not in done.stderr
        assert "sha256" not in done.stdout
        return done.stderr.splitlines()[-1]


@pytest.fixture
def app(request, tmp_path):
    """The app that the test module names as `APP`, run in an empty folder."""
    return App(APPS / request.module.APP, tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def app_device(request):
    if request.param == "cuda" and not has_cuda():
        pytest.skip("needs an NVIDIA GPU and CuPy")
    return request.param
