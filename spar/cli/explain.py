"""`spar explain`: shows what spar makes of each marked loop, and with `--run`, what became of it."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import decode_source
from types import CodeType
from typing import TextIO

from spar import loader, settings
from spar.cli.report import report
from spar.cli.run import run_script
from spar.errors import SparError
from spar.explaining.code import code_lines
from spar.explaining.modules import Modules
from spar.explaining.outline import Outline, outline_of
from spar.explaining.recorder import Recorder
from spar.explaining.records import Records
from spar.explaining.report import FileReport
from spar.explaining.view import View
from spar.observing import observers
from spar.rules.patterns import LEGEND

_UNREADABLE = (SparError, SyntaxError, OSError)


def explain_script(program: list[str], run: bool, code: str | None) -> int:
    folder = os.getcwd()
    script = os.path.join(folder, program[0])
    outlines, errors = {script: _read(script, program[0])}, []
    search_path = [os.path.dirname(os.path.realpath(script)), *sys.path[1:]]
    for file in Modules(sys.path if sys.flags.safe_path else search_path).reached_from(script)[1:]:
        try:
            outlines[file] = _read(file, file)
        except _UNREADABLE as error:
            errors.append(error)
    # The program may replace or close `sys.stdout`.
    output = open(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    if run or code:
        return _run(program, outlines, folder, code, output)  # which meets the errors that matter
    _show([*outlines.values()], None, folder, None, output)
    for each in errors:
        report(each)
    return int(bool(errors))


def _read(file: str, path: str) -> Outline:
    with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):  # they are the run's to show
        loader.compile_plain(source := stream.read(), file)
        return outline_of(decode_source(source) if b"spar" in source else "", file)


def _run(program: list[str], found: dict[str, Outline], folder: str, code: str | None, output: TextIO) -> int:
    has_option = any(word.startswith("--d") for word in sys.argv[: -len(program)])
    recorder = Recorder(settings.default_device() if has_option else None, wants_code=bool(code))
    loaded: dict[tuple[str, int | None], tuple[str, Mapping[str, str]]] = {}
    process = os.getpid()

    def note(module: CodeType, text: str, function_line: int | None, known: Mapping[str, str]) -> CodeType:
        """For what no import statement shows, such as a plug-in or a library's `@spar.parallel`."""
        if module.co_filename not in found:
            loaded[module.co_filename, function_line] = text, known
        return module

    def show() -> None:
        if os.getpid() == process:  # and not a forked child
            observers.remove(recorder)
            with suppress(AttributeError, ValueError, OSError):
                sys.stdout.flush()
            late = [outline_of(text, file, line, known) for (file, line), (text, known) in loaded.items()]
            _show([*found.values(), *late], recorder.records, folder, code, output)

    loader.adapters.append(note)
    observers.append(recorder)
    atexit.register(show)  # by when the program's own threads and exit handlers have had their turn
    status = run_script(*program)
    recorder.records.has_failed = bool(status)
    return status


def _show(
    outlines: list[Outline], records: Records | None, folder: str, code: str | None, output: TextIO
) -> None:
    reports = [FileReport(each, records, folder) for each in outlines if each.parts or each is outlines[0]]
    with suppress(BrokenPipeError), output:  # as under `| head`
        view = View(output)
        for each in reports:
            view.tree(each.tree)
        if any(outline.parts for outline in outlines):
            view.note(LEGEND)
        for each in reports if code else ():
            view.code(code_lines(each, str(code)))
