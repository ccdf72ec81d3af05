"""The process of one run: sets the probes up, and runs the program."""

from __future__ import annotations

import ast
import atexit
import io
import os
import sys
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from spar import loader, settings
from spar.checking import chance, probes
from spar.checking.instrument import instrument
from spar.checking.recorder import Recorder
from spar.checking.records import FILLS, Failed, Mode, Opened, Place, Written
from spar.checking.rounding import note_compiled
from spar.cli.report import describe
from spar.cli.run import load_script
from spar.errors import SparError
from spar.runtime import stream


def main() -> None:
    _, folder, fields, *program = sys.argv
    mode = Mode(*ast.literal_eval(fields))
    probes.recorder = recorder = Recorder(Path(folder), mode)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(setattr, probes, "recorder", None))
    loader.adapters.append(partial(instrument, recorder))
    if mode.is_parallel:
        stream.watchers.append(lambda workers: recorder.watch(workers, sys._getframe(1)))
        atexit.register(note_compiled, recorder.write_once)
    else:
        sys.meta_path.insert(0, chance.EmptyFiller(FILLS[bool(mode.repeat)]))
    if mode.repeat:
        chance.hurry_clocks(mode.repeat)
    if mode.interprets:
        settings.default_device = lambda: "python"
    sys.stdout = io.TextIOWrapper(_Output(), sys.stdout.encoding, sys.stdout.errors, write_through=True)
    sys.addaudithook(_note_files)
    try:
        load_script(*program)()
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            recorder.write(Failed(str(stop.code), _place_of(stop), False))
        raise
    except BaseException as error:
        is_refusal = isinstance(error, SparError | SyntaxError)
        text = describe(error) if is_refusal else traceback.format_exception_only(error)[0].strip()
        recorder.write(Failed(text, _place_of(error), is_refusal))
        sys.exit(1)


def _place_of(error: BaseException) -> Place:
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((place for place in reversed(places) if loader.is_project_file(place[0])), ("", 0))


class _Output(io.RawIOBase):
    """Records each write to standard output with the line that makes it."""

    name, mode = "<stdout>", "wb"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        if not (recorder := probes.recorder):
            return os.write(1, data)
        frame = sys._getframe()
        while frame.f_back and not loader.is_project_file(frame.f_code.co_filename):
            frame = frame.f_back
        place, data = (frame.f_code.co_filename, frame.f_lineno or 0), bytes(data)
        recorder.write(Written(place, recorder.is_aside(frame), data))
        return len(data)


def _note_files(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        path, appends = arguments[0], arguments[2] & os.O_APPEND
    elif event == "os.rename":
        path, appends = arguments[1], False
    else:
        return
    caller = sys._getframe(1)
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(caller)]
    own = next((n for n, file in enumerate(files) if loader.is_project_file(file)), len(files))
    if probes.recorder and not isinstance(path, int) and not any(map(loader.is_machinery, files[:own])):
        with suppress(OSError, ValueError):
            path = os.path.abspath(os.fsdecode(path))
            probes.recorder.write(
                Opened(path, os.path.getsize(path) if appends and os.path.isfile(path) else 0)
            )
