"""`spar explain`: shows what spar makes of each marked loop, and with `--run`, what became of it."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import decode_source
from types import CodeType
from typing import TextIO

from spar import loader, settings
from spar.cli.report import report
from spar.cli.run import run_script
from spar.errors import SparError
from spar.explaining.modules import Modules
from spar.explaining.outline import Outline, outline_of
from spar.explaining.recorder import Recorder
from spar.explaining.records import Records
from spar.observing import observers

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
    process, search_path = os.getpid(), sys.path[:]

    def note(module: CodeType, text: str, function_line: int | None, known: Mapping[str, str]) -> CodeType:
        """For what no import statement shows, such as a plug-in or a library's `@spar.parallel`."""
        if module.co_filename not in found:
            loaded[module.co_filename, function_line] = text, known
        return module

    def finish() -> None:
        if os.getpid() == process:  # and not a forked child
            observers.remove(recorder)
            sys.path[:] = search_path  # or the project's files could stand in for what the report imports
            with suppress(AttributeError, ValueError, OSError):
                sys.stdout.flush()
            late = [outline_of(text, file, line, known) for (file, line), (text, known) in loaded.items()]
            _show([*found.values(), *late], recorder.records, folder, code, output)

    if code == "llvm":
        import_module("llvmlite.binding")  # at exit, it would be too late for its own exit handler
    loader.adapters.append(note)
    observers.append(recorder)
    atexit.register(finish)  # by when the program's own threads and exit handlers have had their turn
    try:
        status = run_script(*program)
    except KeyboardInterrupt:  # at exit, the report's imports would make Python forget to die by the signal
        atexit.unregister(finish)
        finish()
        raise
    recorder.records.has_failed = bool(status)
    return status


def _show(
    outlines: list[Outline], records: Records | None, folder: str, code: str | None, output: TextIO
) -> None:
    from spar.explaining.view import show  # with NumPy, whose settings the program may want to make first

    with suppress(BrokenPipeError), output:  # as under `| head`
        show(outlines, records, folder, code, output)
