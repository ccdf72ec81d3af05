"""Each program in `corpus/` is its own reference. To add one, put it in the folder that says what must hold.

programs/  prints the same as under plain Python, compiled for the CPU and with no warning but the GIL's
same/      prints the same
hazards/   prints the same, or is refused with its file and line
vouched/   is handled as a hazard is, or `spar check` finds the difference
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "corpus").glob("*/*.py"))


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_program_holds(path):
    kind = path.parent.name
    if "import cv2" in path.read_text():
        pytest.importorskip("cv2")
    want = python(path)
    assert want.returncode == 0, want.stderr
    got = python("-m", "spar", "run", "--device", "cpu", path)
    if kind != "programs" and "CompileError" in got.stderr:
        got = python("-m", "spar", "run", "--device", "auto", path)
    if kind == "vouched" and not got.returncode and got.stdout != want.stdout:
        found = python("-m", "spar", "check", path)
        assert found.returncode == 1, found.stdout + found.stderr
        assert re.search(rf"{re.escape(path.name)}:\d+: `\w+` differs as item 0", found.stdout)
    elif kind in ("hazards", "vouched") and got.returncode:
        assert re.search(rf"AnnotationError: .*{re.escape(path.name)}:\d+", got.stderr)
        assert "Traceback" not in got.stderr
    else:
        assert (got.returncode, got.stdout) == (0, want.stdout), got.stderr
        assert kind != "programs" or not re.search("PerformanceWarning(?!.*GIL)", got.stderr)
