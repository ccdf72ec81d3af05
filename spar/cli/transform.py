"""`spar transform`: writes the parallel Python that a script becomes."""

from __future__ import annotations

import sys
import tokenize
from pathlib import Path

from spar.errors import SparError
from spar.loader import compile_plain
from spar.rules import transform


def transform_file(script: str, output: str | None) -> None:
    compile_plain(Path(script).read_bytes(), script)
    if output and Path(output).exists() and Path(output).samefile(script):
        raise SparError(f"{output} is the script itself: name another file to write to")
    with tokenize.open(script) as file:
        text, encoding = file.read(), file.encoding
    generated = transform(text, script)
    # Any coding line is still there.
    data = (generated[0] if generated else text).encode(encoding, "backslashreplace")
    if output:
        Path(output).write_bytes(data)
    else:
        sys.stdout.buffer.write(data)
