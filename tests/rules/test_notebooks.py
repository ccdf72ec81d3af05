"""`@spar.parallel` in IPython's cells. With a device named, a loop is compiled or raises `CompileError`."""

import os
import subprocess
import sys

import pytest

from tests.streams.oracle import cases

pytest.importorskip("IPython")

SHELL = """
import sys, warnings
from IPython.core.interactiveshell import InteractiveShell
from spar import PerformanceWarning

shell = InteractiveShell.instance()
warnings.simplefilter("error", PerformanceWarning)
for cell in sys.stdin.read().split("--\\n"):
    shell.run_cell(cell, store_history=True).raise_error()
"""
IMPORTS = "import math, numpy as np, spar\n"
FILL = """\
@spar.parallel
def fill():
    out = np.zeros(3)
    with spar.pure():
        for i in range(3):
            out[i] = helper(i) + math.sqrt(4.0)
    return out.tolist()
"""
HELPER = "def helper(i):\n    return math.sqrt(i * i)\n"
CHECK = "assert fill() == [2, 3, 4]\n"
CELLS = f"""
== everything in one cell
{IMPORTS}{HELPER}{FILL}{CHECK}
== helpers in earlier cells, beside their imports
{IMPORTS}{HELPER}--
{FILL}--
{CHECK}
== classes in this cell and an earlier one
{IMPORTS}class Base:
    def __init__(self, x):
        self.x = x
    def size(self):
        return math.sqrt(self.x * self.x)
--
class Point(Base):
    def __add__(self, other):
        return Point(self.x + other.x)
def helper(i):
    return (Point(i - 1.0) + Point(1.0)).size()
{FILL}{CHECK}
== line magics and leading blank lines


%precision 3
{IMPORTS}here = %pwd
{HELPER}{FILL}%time {CHECK}
== cell magics
%%time
{IMPORTS}%precision 3
{HELPER}--
%%time
{FILL}--
%%capture
{CHECK}--
{CHECK}
== cells that are run again, changed or not
{IMPORTS}--
{HELPER}--
{FILL}{CHECK}--
def helper(i):
    return -1.0
--
assert fill() == [1, 1, 1]
--
{FILL.replace("4.0", "9.0")}assert fill() == [2, 2, 2]
--
{HELPER}--
{FILL}{CHECK}
== await at the top level
import asyncio
{IMPORTS}await asyncio.sleep(0)
{HELPER}{FILL}{CHECK}
== lazy annotations from an earlier cell
from __future__ import annotations
{IMPORTS}{HELPER}--
{FILL.replace("    out =", "    def unused(x: Undefined): pass" + chr(10) + "    out =")}{CHECK}
"""
# A loop that only the interpreter can run shows that `fill` is not merely running as plain Python.
PROOF = """
--
def helper(i):
    return len(open(__name__).read())
try:
    fill()
except spar.CompileError:
    print("it is compiled")
"""


@cases("cells", CELLS)
def test_the_loop_is_compiled(cells, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SHELL],
        input=cells + PROOF,
        env=os.environ | {"SPAR_DEVICE": "cpu", "IPYTHONDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "it is compiled" in done.stdout
