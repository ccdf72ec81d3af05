"""The first call of a small kernel, in a fresh process with an empty cache, beside Numba's."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Contender, Skipped, Table, byte_compile, options

JOB = str(Path(__file__).with_name("first_call.py"))
NAMES = {"spar": "spar, cpu", "parallel": "Numba `njit(parallel=True)`", "serial": "Numba `njit`"}


def first_call(contender: str, imports: str) -> Contender:
    """Its clock counts only the seconds that each process reports."""
    seconds = 0.0

    def run() -> object:
        nonlocal seconds
        if contender != "spar" and not find_spec("numba"):
            raise Skipped("numba is not installed")
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, JOB, contender, imports]
            taken, counts = json.loads(
                subprocess.check_output(command, env=os.environ | {"SPAR_CACHE_DIR": cache})
            )
        seconds += taken
        return counts

    return Contender(NAMES[contender], run, clock=lambda: seconds)


def main() -> None:
    args = options(__doc__).parse_args()
    byte_compile()
    table = Table(args.runs, ["numba"], kind="cold")
    for imports in ("excluded", "included"):
        table.compare(f"first call, imports {imports}", [first_call(each, imports) for each in NAMES])


if __name__ == "__main__":
    main()
