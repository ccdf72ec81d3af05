"""Repeats a lone launch without deciding anything again, as each step of a simulation can.

A shortcut is made only where a failed launch leaves nothing to undo, so it can simply be tried again
the long way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from spar import turns
from spar.devices.base import Result, address
from spar.kernel.binding import Bound
from spar.observing import observers
from spar.runtime import overlap
from spar.runtime.loops import Form, Proof
from spar.runtime.residency.copies import Hidden

if TYPE_CHECKING:
    from spar.runtime.launch import Launch
    from spar.runtime.residency.mirrors import Mirrors

# Under `auto`, placement has to see the first launches and some later ones, and all that a GPU might win.
FIRST_WATCHED, WATCH_EVERY, BRIEF_SECONDS = 4, 64, 100e-6
MOST_SHORTCUTS = 256  # of one region

Repeater = Callable[[Bound], Callable[[], Result]]


class Shortcut:
    def __init__(self, run: Repeater, proof: Proof, device: str, enough: int, may_fail: bool) -> None:
        self.run, self.device, self.enough, self.may_fail = run, device, enough, may_fail
        self.proof = proof  # keeps its identity from being reused
        self.uses, self.seconds = 0, 0.0


def _resident_key(proof: Proof, name: str, arrays: Sequence[Any]) -> tuple[Any, ...]:
    return id(proof), name, *[(address(array), array.shape, array.strides) for array in arrays]


def remember(shortcut: Shortcut, name: str, arrays: Sequence[Any], mirrors: Mirrors | None) -> None:
    """With `mirrors`, those hold all the arrays, and the shortcut ends with the first of any to go."""
    known: dict[Any, Shortcut] = shortcut.proof.shortcuts
    key: Any = name
    if mirrors:
        # Identities are quicker, for arrays that live as long as the shortcut.
        known, key = mirrors.shortcuts, (id(shortcut.proof), name, *map(id, arrays))
        if not {id(mirror.owner) for mirror in mirrors.all}.issuperset(key[2:]):
            key = _resident_key(shortcut.proof, name, arrays)
    if earlier := known.get(key):
        shortcut.uses = earlier.uses
    elif len(known) >= MOST_SHORTCUTS:
        known.clear()
    known[key] = shortcut


def take(launch: Launch, form: Form, bound: Bound, name: str) -> bool | None:
    """Runs the launch to its end, unless a guard fails. None if there is no shortcut for it."""
    proof = form.proof_of(bound[0], form.all_written if launch.is_independent else ())
    arrays, kept = bound[1], launch.kept
    mirrors = None if kept is None else kept.mirrors
    if mirrors:
        shortcut = mirrors.shortcuts.get((id(proof), name, *map(id, arrays)))
        if not (shortcut or form.on_device):
            shortcut = mirrors.shortcuts.get(_resident_key(proof, name, arrays))
    else:
        shortcut = proof.shortcuts.get(name)
    if not shortcut or (mirrors and shortcut.may_fail and form.updated):  # only the long way saves cells
        return None
    if name == "auto":
        shortcut.uses += 1
        if shortcut.uses < FIRST_WATCHED or not shortcut.uses % WATCH_EVERY:
            if mirrors and mirrors.all:
                mirrors.all[0].device.finish()  # or earlier launches would count against this one
            return None
        if not mirrors and shortcut.seconds > BRIEF_SECONDS:
            return None
    if not mirrors and overlap.overlapping(arrays, form.written):
        return None
    for observer in observers:
        observer.repeating(launch, shortcut)
    if mirrors:
        mirrors.catch_up()
        finish = shortcut.run(bound)
        if launch.lands_later and not shortcut.may_fail:
            mirrors.landing = lambda: form.apply(bound, finish())
            return True
        result = finish()
    else:
        if Hidden.expose:
            Hidden.expose(arrays)
        turns.give()
        began, launch.enough = perf_counter(), shortcut.enough
        result = launch.wait(shortcut.run(bound))
        shortcut.seconds = perf_counter() - began
    if result.failure:
        (mirrors.shortcuts if mirrors else proof.shortcuts).clear()
        return False
    form.apply(bound, result)
    return True
