"""Holds a stream's `latency=` target, by how many items the source may have in flight.

An item waits for those that were in flight before it, so its latency is at worst proportional to their
number. Each finished item therefore says how many would have met the goal.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import TypeVar

from spar.runtime.batching import Window

T = TypeVar("T")

GOAL = 0.75  # of the target. The rest is for the load to change in before an item is late.
DOUBLING_ITEMS = 32  # up to which the limit doubles with each round of items, and further in a long stream
GROWTH = 0.25  # with each round beyond that
ROOM = 1.1  # that the goal leaves for an item alone
CLOSE = 0.8  # to the goal
CAUTIOUS_ROUNDS = 400  # from a miss to the next try, since only one item in a hundred may be late
HALF_LIFE = 50  # of the memory of a slow item, in targets
PERIODS = 3  # each as long as the target
RECURRING_ROUNDS = 50  # within which more late items are no accident
USEFUL_ROUNDS = 3  # of an item for each thread and a batch, that keep every stage busy
HOPELESS_ITEMS = 3  # in a row that are late although they had the stream to themselves
RESTING_ROUNDS = 100  # before a target that was out of reach is tried again


class _Slowest:
    """The slowest items of late. They may come back, so a run of light ones must not let in many more.

    A pause of the machine makes items slow too, but not for several periods in a row.
    """

    def __init__(self, period: float, now: float) -> None:
        self._period, self._ends = period, now + period
        self._worst = (0.0, math.inf)  # of this period: its seconds, and the limit that it would fit
        self._before: deque[tuple[float, float]] = deque([self._worst], maxlen=PERIODS)
        self._kept, self.fitting = self._worst, math.inf
        self.steady_seconds = 0.0  # that each of the latest periods has reached

    def note(self, now: float, seconds: float, fitting: float) -> None:
        if now > self._ends:
            fading = 0.5 ** min((now - self._ends + self._period) / (HALF_LIFE * self._period), 64)
            self._before.append(self._worst)
            self._worst, self._ends, steady = (0.0, math.inf), now + self._period, min(self._before)
            self.steady_seconds = steady[0]
            self.keep(*max(steady, (self._kept[0] * fading, self._kept[1] / fading)))
        if seconds > self._worst[0]:
            self._worst = seconds, fitting

    def keep(self, seconds: float, fitting: float) -> None:
        self._kept, self.fitting = (seconds, fitting), fitting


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
        self.batch_seconds = math.inf  # that the stages want their batches to take, at most
        self._goal, self._limit = GOAL * target, 1.0
        self._admitted: deque[tuple[float, int, int]] = deque()  # when, under what limit, behind how many
        self._caution = 0.0  # rounds that are left of it
        self._proven = self._trying = 0  # the limit that has lately met the goal, and the next after it
        self._ceiling = Window.MOST_ITEMS  # while it is cautious after a try has failed
        self._slowest = _Slowest(target, clock())
        self._since_late = math.inf  # rounds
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
        elif ROOM * seconds < self._goal:  # so the lone item was only slow to start
            self._goal = max(GOAL * self._target, ROOM * seconds)
        fitting = limit * self._goal / seconds
        self._slowest.note(now, seconds, fitting)
        if seconds > self._goal:
            self._shrink(limit, max(fitting, min(limit / 2, 2 * ahead + 1), 1.0), seconds > self._target)
            return
        self._caution -= 1 / limit
        self._since_late += 1 / limit
        if self._trying < limit <= self._limit:
            self._proven, self._trying = self._trying, limit
        fitting = min(fitting, self._slowest.fitting)
        if 2 * (ahead + 1) >= limit:
            # One more is worth a try: replicas side by side add no latency at all.
            most = min(fitting, self._ceiling) if self._caution > 0 else max(fitting, limit + 1)
            # More would only queue, and all be late if the items became heavier.
            most = min(most, USEFUL_ROUNDS * (self._fewest + self.batch_seconds * limit / seconds))
            is_cheap = limit < max(DOUBLING_ITEMS, self._finished / DOUBLING_ITEMS)  # to overshoot
            grown = self._limit + (1 if is_cheap else GROWTH)
            self._limit = max(self._limit, min(grown, most, Window.MOST_ITEMS))

    def _shrink(self, failed: int, fitting: float, is_late: bool) -> None:
        """A limit that has just held is gone back to. Otherwise the items have become heavier."""
        was_a_try = failed > self._proven > fitting and self._slowest.steady_seconds > CLOSE * self._goal
        if was_a_try:
            fitting = self._ceiling = self._proven
        if fitting < self._limit:
            self._limit, self._trying, self._caution = fitting, int(fitting), CAUTIOUS_ROUNDS
            if not was_a_try:
                self._ceiling, self._proven = Window.MOST_ITEMS, 0
        if is_late and self._since_late > 1:
            if self._since_late < RECURRING_ROUNDS:
                self._slowest.keep(self._goal, self._limit)
            self._since_late = 0

    def _learn_from_lone_item(self, seconds: float) -> None:
        """No limit makes an item quicker than that, so the goal must leave room for it."""
        self._goal = min(max(GOAL * self._target, ROOM * seconds), self._target)
        self._late_alone = self._late_alone + 1 if seconds > self._target else 0
        if self._late_alone == HOPELESS_ITEMS:
            self._late_alone, self._resting = 0, RESTING_ROUNDS * self._fewest
            self._warn(
                f"`latency={self._target:g}` is out of reach: one item alone takes {seconds:.2g} s."
                " Raise the target, or make the items smaller."
            )
