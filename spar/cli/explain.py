"""`spar explain`: shows what spar makes of each marked loop, and with `--run`, what became of it."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import decode_source
from types import CodeType

from spar import loader
from spar.cli.ending import run_then
from spar.cli.report import report
from spar.cli.run import load_script
from spar.cli.screen import Screen
from spar.errors import SparError
from spar.explaining.outline import Outline, outline_of
from spar.explaining.recorder import Recorder
from spar.explaining.records import Records
from spar.imports import Modules
from spar.observing import observers
from spar.patterns import functions

_UNREADABLE = (SparError, SyntaxError, OSError)


def explain_script(program: list[str], run: bool, code: str | None, device_option: str | None) -> int:
    output = _Output(code)
    script = os.path.join(os.getcwd(), program[0])
    outlines, errors = {script: _read(script, program[0])}, []
    search_path = [os.path.dirname(os.path.realpath(script)), *sys.path[1:]]
    for file in Modules(sys.path if sys.flags.safe_path else search_path).reached_from(script)[1:]:
        try:
            outlines[file] = _read(file, file)
        except _UNREADABLE as error:
            errors.append(error)
    if code == "llvm":
        import_module("llvmlite.binding")  # at exit, it would be too late for its own exit handler
    if run or code:  # the run meets the errors that matter
        return _run(program, outlines, Recorder(device_option, wants_code=bool(code)), output)
    output.show([*outlines.values()], None)
    for each in errors:
        report(each)
    return int(bool(errors))


def _read(file: str, path: str) -> Outline:
    with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):  # they are the run's to show
        loader.compile_plain(source := stream.read(), file)
        return outline_of(decode_source(source) if b"spar" in source else "", file)


def _run(program: list[str], found: dict[str, Outline], recorder: Recorder, output: _Output) -> int:
    loaded: dict[tuple[str, int | None], tuple[str, Mapping[str, str]]] = {}

    def note(module: CodeType, text: str, function_line: int | None, known: Mapping[str, str]) -> CodeType:
        """For what no import statement shows, such as a plug-in or a library's `@spar.parallel`."""
        if module.co_filename not in found:
            loaded[module.co_filename, function_line] = text, known
        return module

    def finish() -> None:
        observers.remove(recorder)
        with suppress(AttributeError, ValueError, OSError, RuntimeError):
            sys.stdout.flush()
        late = [outline_of(text, file, line, known) for (file, line), (text, known) in [*loaded.items()]]
        with suppress(OSError):  # the program's ending is its own
            output.show([*found.values(), *late], recorder.records)

    loader.adapters.append(note)
    observers.append(recorder)
    functions.watchers.append(recorder.note_call)
    return run_then(load_script(*program), finish)


class _Output:
    """Takes what the report needs of the process before the program can change it."""

    def __init__(self, code: str | None) -> None:
        self._code, self._folder = code, os.getcwd()
        self._libraries = sys.path[not sys.flags.safe_path :]
        self._screen = Screen(sys.stdout) if sys.stdout else None  # it may have been closed from the start

    def show(self, outlines: list[Outline], records: Records | None) -> None:
        if self._screen:
            with _importing_only_from(self._libraries), suppress(BrokenPipeError):  # as under `| head`
                from spar.explaining.view import rendered  # with NumPy, which the program may set up first

                self._screen.send(rendered(outlines, records, self._folder, self._code, self._screen.console))


@contextmanager
def _importing_only_from(folders: list[str]) -> Iterator[None]:
    """Or a project's `colorsys.py` would stand in for the standard module."""
    standard = [name for name in [*sys.modules] if name.partition(".")[0] in sys.stdlib_module_names]
    hidden = {name: sys.modules.pop(name) for name in standard if loader.is_project_module(name)}
    search_path, sys.path = sys.path, folders
    try:
        yield
    finally:  # after Ctrl-C, the program's exit handlers are still to come
        sys.path = search_path
        sys.modules.update(hidden)
