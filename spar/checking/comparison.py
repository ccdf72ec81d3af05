"""Compares a run with the sequential one, leaving out what is known to differ between sequential runs."""

from __future__ import annotations

import signal
from typing import NamedTuple

from spar.checking import texts, values
from spar.checking.gaps import Distance, Gap
from spar.checking.records import ANYTHING, FLOATS, ROUNDS, Compiled
from spar.checking.snapshots import ADDRESS
from spar.checking.trace import Run


class Differences(NamedTuple):
    run: Run
    mismatches: list[values.Mismatch]
    discord: texts.Discord | None
    ending: Gap | None

    def __bool__(self) -> bool:
        """A mismatch that is not firm only explains another difference."""
        return bool(self.discord or self.ending or any(each.is_firm for each in self.mismatches))


class Oracle:
    def __init__(self, first: Run) -> None:
        self.first, self.repeats = first, 0
        self.values, self.texts = values.Noise(), texts.Noise()
        self.ending: Gap | None = None  # if the sequential runs end differently
        self._is_status_steady = True

    def learn(self, repeat: Run) -> None:
        self.repeats += 1
        self.values.learn(self.first, repeat)
        self.texts.learn(self.first, repeat)
        if repeat.status != self.first.status or not self.ending:
            self.ending = _ending_gap(self.first, repeat)
        self._is_status_steady &= repeat.status == self.first.status

    def compare(self, run: Run) -> Differences:
        if run.mode.reverses:
            return Differences(run, self._in_vouched_arrays(run), None, None)
        is_excused = self.ending and (run.status == self.first.status or not self._is_status_steady)
        return Differences(
            run,
            values.mismatches(self.first, run, self.values),
            next(texts.discords(self.first, run, self.texts), None),
            None if is_excused and run.status is not None else _ending_gap(self.first, run),
        )

    def _in_vouched_arrays(self, run: Run) -> list[values.Mismatch]:
        """Only if that is where the runs part: a reduction may well depend on the order."""
        every = values.mismatches(self.first, run, self.values)
        earliest = (each for each in every if each.when == every[0].when and not each.site.loop.is_stream)
        return [each for each in earliest if each.gap.path and each.gap.path[0] in each.site.loop.shared]

    @property
    def is_swamped(self) -> bool:
        """Whether the program differs from itself so much that its loops cannot be judged."""
        is_silent = not (self.first.written or self.first.unplaced or self.first.files)
        shows = self.texts.first is not None or is_silent
        return not self._is_status_steady or shows and self.values.swamps(self.first)

    def rounding(self, differences: Differences) -> Compiled | None:
        """A compiled loop that may have caused the differences, by the first of them: the rest follow."""
        loops = [*differences.run.compiled, *self.first.compiled] if differences.run.compiled else []
        gaps = [each.gap for each in differences.mismatches[:1] or filter(None, [differences.discord])]
        distance = gaps[0].distance if gaps else Distance.UNMEASURED
        needed = {Distance.NEAR: FLOATS, Distance.UNMEASURED: ROUNDS, Distance.FAR: ANYTHING}[distance]
        allowed = [each for each in loops if each.latitude >= needed]
        places = [each.site.loop[:2] for each in differences.mismatches[:1]]
        return max(allowed, key=lambda each: (each.place in places, each.latitude), default=None)


def _ending_gap(first: Run, other: Run) -> Gap | None:
    a, b = ending(first), ending(other)
    return None if a == b else Gap((), a, b)


def ending(run: Run) -> str:
    if run.status is None:
        return "never: it was stopped"
    if run.failure:
        return ADDRESS.sub("...", run.failure.text)
    return f"killed: {signal.strsignal(-run.status)}" if run.status < 0 else f"exit status {run.status}"
