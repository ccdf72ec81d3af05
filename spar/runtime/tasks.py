"""What remains of a launch for the host, and what the user is told about it."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from spar.devices.base import Jobs, Result, Room
from spar.errors import CompileError, PerformanceWarning
from spar.kernel.binding import Bound
from spar.kernel.frontend import Refused
from spar.observing import observers
from spar.runtime import loops, undo
from spar.runtime.loops import Form

if TYPE_CHECKING:
    from spar.runtime.launch import Launch


class Task:
    """What remains to be done for a launch. Without a `result`, that is to interpret it."""

    result: Result | None = None
    excuse = ""  # for interpreting, where that is worth a warning
    bound: Bound
    jobs: Jobs  # that it was one of
    most: Room  # that its program could give
    had_most_room: bool
    saved: undo.Saved = ()

    def __init__(self, launch: Launch, form: Form | Refused | None, device: str) -> None:
        self.launch, self.form, self.device = launch, form, device

    def restore(self) -> None:
        for each in self.saved:
            each.restore()


def place_of(launch: Launch) -> str:
    return f"{launch.loop.__code__.co_filename}:{launch.loop.__code__.co_firstlineno}"


def uncompiled(launch: Launch, device: str, reason: str) -> CompileError:
    return CompileError(f"{place_of(launch)}: this loop cannot be compiled for {device}: {reason}")


def warn(launch: Launch, message: str) -> None:
    """Once for each loop."""
    code = launch.loop.__code__
    for observer in observers:
        observer.slowed(launch, message)
    if not launch.is_quiet and loops.first_warning(code):
        module = launch.loop.__globals__.get("__name__")
        warnings.warn_explicit(message, PerformanceWarning, code.co_filename, code.co_firstlineno, module)
