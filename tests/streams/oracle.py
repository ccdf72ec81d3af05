"""Runs a small program in this process, as plain Python or under spar."""

import contextlib
import io
import linecache
import os
import re
import tempfile
import textwrap
import threading
from pathlib import Path
from unittest import mock

import pytest

import spar
from spar.loader import compile_parallel, compile_plain

IMPORTS = "import collections, random, threading, numpy as np, spar; from spar import *\n"


def source_of(text):
    return IMPORTS + textwrap.dedent(text).lstrip("\n")


def farm_stream(items, source, farm, last, arguments=""):
    """The text of a stream over `range(items)`, with a replicated stage and a serial one."""
    source, farm, last = (textwrap.indent(text, " " * n) for text, n in ((source, 8), (farm, 12), (last, 12)))
    return (
        f"with to_stream({arguments}):\n    for i in range({items}):\n{source}\n"
        f"        with stage(replicate=3):\n{farm}\n        with stage():\n{last}\n"
    )


def output(text, compiler=compile_parallel, **names):
    """What the program prints. Pure loops are interpreted: the compiler has tests of its own."""
    source, printed, threads = source_of(text), io.StringIO(), threading.active_count()
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SPAR_DEVICE="python"):
        path = Path(folder, "program.py")
        path.write_text(source, "utf-8")
        try:
            with contextlib.redirect_stdout(printed):
                exec(compiler(source, str(path)), {"__name__": "program", **names})
        finally:
            linecache.clearcache()
            assert threading.active_count() == threads
    return printed.getvalue()


def assert_same(text, **names):
    want = output(text, compile_plain, **names)
    assert want
    assert output(text, **names) == want


def assert_refused(text, words):
    """The refusal must say `words`, show each line that ends in `# !`, and end with a fix."""
    with pytest.raises(spar.AnnotationError, match=re.escape(words)) as caught:
        output(text)
    message = str(caught.value)
    marked = [(n, line) for n, line in enumerate(source_of(text).splitlines(), 1) if line.endswith("# !")]
    assert marked
    for number, line in marked:
        assert re.search(rf"program\.py:{number}: .*\n    {re.escape(line.strip())}\n", message), message
    assert message.endswith(".")


def cases(name, table):
    """Parametrises a test by a text of programs, each under a line `== its title`."""
    titles, programs = zip(
        *(part.split("\n", 1) for part in re.split(r"^== ", table, flags=re.M)[1:]), strict=True
    )
    return pytest.mark.parametrize(
        name, list(zip(titles, programs, strict=True)) if "," in name else programs, ids=titles
    )
