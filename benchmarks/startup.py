"""A warm `spar run` of a tiny job, from process start to exit, beside the imports that it cannot avoid."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import Contender, Table, byte_compile, options

JOB = str(Path(__file__).with_name("tiny_job.py"))


def python(*arguments: str) -> Callable[[], bytes]:
    return lambda: subprocess.check_output([sys.executable, *arguments])


def main() -> None:
    args = options(__doc__, runs=15).parse_args()
    byte_compile()
    imports = "import numpy, llvmlite.binding"
    Table(args.runs).compare(
        "8 rows of 64",
        [
            Contender("`spar run --device cpu`", python("-m", "spar", "run", "--device", "cpu", JOB)),
            Contender(f'`python -c "{imports}"`', python("-c", imports), check=lambda *_: "does no work"),
            Contender("plain `python`", python(JOB)),
        ],
    )


if __name__ == "__main__":
    main()
