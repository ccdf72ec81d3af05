"""`spar run`: runs a script as `python` would, with its marked loops in parallel."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType, TracebackType

from spar.cli.report import report
from spar.errors import SparError
from spar.loader import ParallelLoader, ProjectFinder, compile_parallel, is_machinery


def load_script(script: str, *arguments: str) -> Callable[[], None]:
    """Makes it this process's main module, and gives the function that runs it."""
    path = os.path.join(os.getcwd(), script)
    with open(script, "rb") as file:
        source = file.read()
    code = compile_parallel(source, path)
    module = ModuleType("__main__")
    loader = ParallelLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"] = module
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    sys.meta_path.insert(0, ProjectFinder(path))
    return partial(exec, code, vars(module))


def run_script(script: str, *arguments: str) -> int:
    return run_loaded(load_script(script, *arguments))


def run_loaded(execute: Callable[[], None]) -> int:
    try:
        execute()
    except SystemExit:
        raise
    except SparError as error:
        report(error)
        return 1
    except BaseException as error:
        trace = _users_frames(error)
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        if not isinstance(error, KeyboardInterrupt):
            return 1
        sys.excepthook = lambda *_: None
        raise  # for Python to end the process by the signal, as a shell expects
    return 0


def _users_frames(error: BaseException) -> TracebackType | None:
    """Without spar's frames on the way to the user's. Any beyond them stay, to show a fault of spar's own."""
    entries, trace = [], error.__traceback__
    while trace:
        entries.append(trace)
        trace = trace.tb_next
    passed_users = isinstance(error, SyntaxError | KeyboardInterrupt)
    for entry in reversed(entries):
        own = is_machinery(entry.tb_frame.f_code.co_filename)
        passed_users |= not own
        if not (own and passed_users):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace
