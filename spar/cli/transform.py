"""`spar transform`: writes the parallel Python that a script becomes."""

from __future__ import annotations

import sys
import tokenize
from pathlib import Path

from spar.errors import SparError
from spar.rules import transform


def transform_file(script: str, output: str | None) -> None:
    try:
        compile(Path(script).read_bytes(), script, "exec", dont_inherit=True)
    except SyntaxError as error:
        error.filename = error.filename or script
        raise
    if output and Path(output).exists() and Path(output).samefile(script):
        raise SparError(f"{output} is the script itself: name another file to write to")
    with tokenize.open(script) as file:
        text, encoding = file.read(), file.encoding
    generated = transform(text, script)
    data = (generated[0] if generated else text).encode(encoding)  # any coding line is still there
    if output:
        Path(output).write_bytes(data)
    else:
        sys.stdout.buffer.write(data)
