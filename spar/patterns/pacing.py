"""Chooses between the interpreter and a launch by timing both.

The interpreter starts on the items, which is right for any function. So a trivial one never pays for a
conversion or a compile, and a heavy one loses only its first items.
"""

from __future__ import annotations

import sys
from collections import deque
from math import inf
from time import perf_counter
from typing import Any

from spar.patterns.callees import Callee
from spar.patterns.inputs import Inputs, is_array
from spar.patterns.jobs import Job

FEWEST_TO_SAMPLE = 1000  # items. Of fewer, one that loops could be too large a share of the work.
GROWTH = 8  # of the chunks that are timed
RELIABLE_SECONDS, LONG_SECONDS = 50e-6, 5e-3  # of a chunk; a long one needs no second opinion
LAUNCH_SECONDS, LEAST_COMPILE_SECONDS = 80e-6, 0.03
# To convert a value, either way, until a launch has been timed.
CELL_SECONDS, NUMBER_SECONDS, OBJECT_SECONDS = 3e-9, 40e-9, 400e-9
MARGIN = 1.25  # by which a launch must promise to win
PATIENCE = 50  # times its cost is spent before the side that has lost is tried again


class Pace:
    """Of one function over items of one type, at one order of size."""

    def __init__(self) -> None:
        self.launches = 0
        self.compiled: deque[float] = deque(maxlen=2)  # seconds an item, of the latest launches
        self.interpreted = inf
        self.credit = 0.0  # seconds of launches, until the interpreter is timed again
        self.debt = 0.0  # seconds in the interpreter, until a launch that has lost is forgotten
        self.missed = 0.0  # seconds that a compile would have saved

    def saving(self, rate: float, left: int, total: int, guess: float) -> float:
        """A launch converts the whole of a list, however many of its items are left."""
        if self.compiled and self.debt >= 0:
            return rate * left - min(self.compiled) * total
        return rate * left - MARGIN * (LAUNCH_SECONDS + guess * total)

    def is_worth_compiling(self, saving: float) -> bool:
        if saving <= 0 or self.launches or saving + self.missed < LEAST_COMPILE_SECONDS:
            return saving > 0 and self.launches > 0
        from spar.runtime.placement.interpreter import compile_seconds

        return saving + self.missed > 2 * compile_seconds()

    def note_launch(self, seconds: float, total: int, has_fallen_back: bool) -> None:
        self.launches += 1
        self.credit -= seconds
        if self.launches > 1 or has_fallen_back:  # the first has compiled
            self.compiled.append(seconds / total * (1 + has_fallen_back))
            self.debt = PATIENCE * seconds
            if has_fallen_back or min(self.compiled) > self.interpreted:
                self.credit = 0.0


def run(job: Job, callee: Callee, inputs: Inputs, marker: dict[str, Any]) -> None:
    total, may_loop = inputs.count, callee.may_loop(job.function, inputs.samples)
    if may_loop and total < FEWEST_TO_SAMPLE:  # then it is placed as a pure loop is, by a bound on its steps
        launch(job, callee, inputs, marker).run()
        return
    key = type(job), total.bit_length() // 2, *map(type, job.collections), *map(type, inputs.samples)
    pace = callee.paces.get(key) or callee.paces.setdefault(key, Pace())
    if pace.credit <= 0:
        if not _interpret_while_quicker(job, pace, inputs, may_loop):
            return
        inputs = Inputs(job.iterators)
    placed = launch(job, callee, inputs, marker)
    placed.is_placed, began = True, perf_counter()
    placed.run()
    pace.note_launch(perf_counter() - began, total, 2 * placed.compiled < placed.count)


def launch(job: Job, callee: Callee, inputs: Inputs, marker: dict[str, Any]) -> Any:
    from spar.patterns.launches import JobLaunch

    return JobLaunch(job, callee, inputs, marker)


def _interpret_while_quicker(job: Job, pace: Pace, inputs: Inputs, may_loop: bool) -> bool:
    """Whether items are left for a launch."""
    total = left = inputs.count
    size, before, saving, missed = 1 if may_loop else GROWTH, inf, 0.0, 0.0
    start = began = perf_counter()
    guess = None
    while size < left:
        job.interpret(size)
        seconds, left = perf_counter() - began, left - size
        if job.is_over:
            return False
        # One chunk may have been slow by chance, or for what the function does only once.
        is_sure = before < inf or (may_loop and seconds > LONG_SECONDS)
        rate, before = min(seconds / size, before), seconds / size
        if is_sure and seconds > RELIABLE_SECONDS:
            guess = _conversion_seconds(job, inputs) if guess is None else guess
            if pace.is_worth_compiling(saving := pace.saving(rate, left, total, guess)):
                pace.interpreted, pace.credit = rate, PATIENCE * (perf_counter() - start)
                return True
            missed = max(missed, saving)
            if saving <= 0 and not may_loop:  # its later items can be no heavier
                break
        size, began = (
            size * (GROWTH if seconds < LONG_SECONDS / GROWTH else 1 + (seconds < LONG_SECONDS)),
            perf_counter(),
        )
    job.interpret()
    pace.missed += missed
    pace.debt -= perf_counter() - start
    return False


def _conversion_seconds(job: Job, inputs: Inputs) -> float:
    """For an item and its result."""
    sequences = [value for name, value in inputs.variables.items() if name.startswith("items")]
    are_cells = [type(each) is range or is_array(each) for each in sequences if each is not None]
    seconds = OBJECT_SECONDS * (len(sequences) - len(are_cells))  # those of a dict, say, have no sample
    for is_cell, sample in zip(are_cells, inputs.samples, strict=False):
        seconds += CELL_SECONDS if is_cell else _seconds_of(sample)
    values = job.results.values
    return seconds + (CELL_SECONDS if job.gives_array or not values else _seconds_of(values[-1]))


def _seconds_of(value: Any, depth: int = 3) -> float:
    kind = type(value)
    if kind in (list, tuple) and depth:
        return 2 * NUMBER_SECONDS + (len(value) * _seconds_of(value[0], depth - 1) if value else 0)
    np = sys.modules.get("numpy")
    if kind in (int, float, bool, type(None)) or (np and issubclass(kind, np.generic)):
        return NUMBER_SECONDS
    return OBJECT_SECONDS + (CELL_SECONDS * value.size if is_array(value) else 0)
