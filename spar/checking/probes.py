"""What instrumented code calls. In a process that the program itself has started, they do nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spar.checking.recorder import Recorder

recorder: Recorder | None = None


def enter(loop: int) -> None:
    if recorder:
        recorder.enter(loop, sys._getframe(1))


def release(loop: int) -> None:
    if recorder and (entry := recorder.entry(loop, sys._getframe(1))):
        entry.release()


def advance(loop: int) -> None:
    if recorder and (entry := recorder.entry(loop, sys._getframe(1))):
        entry.item += 1


def arrive(loop: int, site: int, is_visible: bool) -> bool:
    """Whether to `see` the site's variables, and then `leave`."""
    if not recorder or site in recorder.full or not (entry := recorder.entry(loop, sys._getframe(1))):
        return False
    recorder.shaker.hold_caller(entry, recorder.probes[site].site)
    return recorder.arrive(entry, site, entry.count(site), is_visible)


def see(name: str, box: list[Any]) -> None:
    """The value comes in a list, so that the references to it can be counted."""
    if recorder:
        recorder.see(name, box)


def leave() -> None:
    if recorder:
        recorder.leave()


def raised(loop: int) -> None:
    if recorder:
        recorder.note_raised(loop)


def vouch(loop: int, items: Iterable[Any], shared: Any) -> Iterable[Any]:
    return recorder.vouch(loop, items, shared, sys._getframe(1)) if recorder else items
