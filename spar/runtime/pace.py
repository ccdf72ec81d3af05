"""Holds a stream's `latency=` target, by how many items the source may have in flight.

An item waits for those that were in flight before it, so its latency is at worst proportional to their
number. Each finished item therefore says how many would have met the goal.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import TypeVar

from spar.runtime.batching import Window

T = TypeVar("T")

GOAL = 0.7  # of the target. The rest is for the load to change in before an item is late.
DOUBLING_ITEMS = 32  # up to which the limit doubles with each round of items, and further in a long stream
GROWTH = 0.25  # with each round beyond that
CLOSE = 0.8  # to the goal
CAUTIOUS_ROUNDS = 400  # from a miss to the next try, since only one item in a hundred may be late
HALF_LIFE = 50  # of the memory of a slow item, in targets
HOPELESS_ITEMS = 3  # in a row that are late although they had the stream to themselves
RESTING_ROUNDS = 100  # before a target that was out of reach is tried again


class Pace:
    def __init__(
        self,
        target: float,
        fewest: int,
        warn: Callable[[str], None],
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        """`fewest` items keep every thread busy, which is all there is to do for a target out of reach."""
        self._target, self._fewest, self._warn, self._clock = target, fewest, warn, clock
        self._goal, self._limit = GOAL * target, 1.0
        self._admitted: deque[tuple[float, int, int]] = deque()  # when, under what limit, behind how many
        self._caution = 0.0  # rounds that are left of it
        self._proven = self._trying = 0  # the limit that has lately met the goal, and the next after it
        self._was_close = False  # the latest item that met it
        self._ceiling = Window.MOST_ITEMS  # while it is cautious after a try has failed
        self._slowest = clock(), 0.0, 0.0  # of late: when, its seconds, and the limit that it would fit
        self._finished = self._late_alone = self._resting = 0

    @property
    def items(self) -> int:
        return self._fewest if self._resting else int(self._limit)

    def admit(self) -> None:
        """From the source's thread, for each item."""
        self._admitted.append((self._clock(), int(self._limit), len(self._admitted)))

    def timed(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            self.finish()

    def finish(self) -> None:
        began, limit, ahead = self._admitted.popleft()
        seconds = max((now := self._clock()) - began, 1e-9)
        self._finished += 1
        if self._resting:
            self._resting -= 1
            return
        if limit == 1 and not ahead:
            self._learn_from_lone_item(seconds)
        fitting = limit * self._goal / seconds
        if seconds > self._goal:
            self._shrink(now, limit, max(fitting, min(limit / 2, 2 * ahead + 1), 1.0))
            return
        self._caution, self._was_close = self._caution - 1 / limit, seconds > CLOSE * self._goal
        if self._trying < limit <= self._limit:
            self._proven, self._trying = self._trying, limit
        fitting = self._fitting_the_slowest(now, seconds, fitting)
        if 2 * (ahead + 1) >= limit:
            # One more is worth a try: replicas side by side add no latency at all.
            most = min(fitting, self._ceiling) if self._caution > 0 else max(fitting, limit + 1)
            is_cheap = limit < max(DOUBLING_ITEMS, self._finished / DOUBLING_ITEMS)  # to overshoot
            grown = self._limit + (1 if is_cheap else GROWTH)
            self._limit = max(self._limit, min(grown, most, Window.MOST_ITEMS))

    def _fitting_the_slowest(self, now: float, seconds: float, fitting: float) -> float:
        """Heavy items may come back, so a run of light ones must not let in many more."""
        then, slowest, its_fitting = self._slowest
        fading: float = 0.5 ** ((now - then) / (HALF_LIFE * self._target))
        if seconds < slowest * fading:
            return its_fitting / fading
        self._slowest = now, seconds, fitting
        return fitting

    def _shrink(self, now: float, failed: int, fitting: float) -> None:
        """A limit that has just held is gone back to. Otherwise the items have become heavier."""
        was_a_try = failed > self._proven > fitting and self._was_close
        if was_a_try:
            fitting = self._ceiling = self._proven
        if fitting < self._limit:
            self._limit, self._trying, self._caution = fitting, int(fitting), CAUTIOUS_ROUNDS
            self._slowest = now, self._goal, fitting
            if not was_a_try:
                self._ceiling, self._proven = Window.MOST_ITEMS, 0

    def _learn_from_lone_item(self, seconds: float) -> None:
        """No limit makes an item quicker than that, so the goal must leave room for it."""
        self._goal = min(max(GOAL * self._target, 1.1 * seconds), self._target)
        self._late_alone = self._late_alone + 1 if seconds > self._target else 0
        if self._late_alone == HOPELESS_ITEMS:
            self._late_alone, self._resting = 0, RESTING_ROUNDS * self._fewest
            self._warn(
                f"`latency={self._target:g}` is out of reach: one item alone takes {seconds:.2g} s."
                " Raise the target, or make the items smaller."
            )
