"""Whether a stage's numeric pieces run compiled or in the interpreter, by what each way has cost."""

from __future__ import annotations

import statistics
from collections import deque
from typing import NamedTuple

LIGHTEST_SECONDS = 2e-6  # of an item; converting a lighter one takes as long as interpreting it
SAMPLES, FEWEST_SAMPLES = 7, 3  # the median leaves out a batch that had to compile
MARGIN = 1.25
FIRST_PATIENCE = 0.05  # seconds of work before the other way is tried, doubled each time
PARALLEL_SHARE = 0.8  # of its time that a replica is on a core, if the GIL is not in its way


class Cost(NamedTuple):
    """Of a batch, in seconds of its thread."""

    items: int
    elapsed: float
    cpu: float
    native: float  # the part of `cpu` in compiled code


class Choice:
    def __init__(self, compile_seconds: float, uses_arrays: bool) -> None:
        """With `uses_arrays`, NumPy may be quicker than compiled code, and may let go of the GIL too."""
        self.is_compiled = False
        self._uses_arrays, self._patience, self._spent = uses_arrays, compile_seconds, 0.0
        self._later_patience = FIRST_PATIENCE
        self._costs: dict[bool, deque[Cost]] = {way: deque(maxlen=SAMPLES) for way in (False, True)}

    def record(self, is_compiled: bool, cost: Cost, replicas: int, cores: int) -> None:
        """With the stream's lock."""
        if is_compiled != self.is_compiled:
            return
        (own := self._costs[is_compiled]).append(cost)
        self._spent += cost.cpu
        if self._spent < self._patience or (len(own) < FEWEST_SAMPLES and self._costs[not is_compiled]):
            return
        if self._doubts(replicas, cores) if is_compiled else self._hopes(replicas, cores):
            self.switch()

    def switch(self) -> None:
        self.is_compiled, self._spent = not self.is_compiled, 0.0
        self._costs[self.is_compiled].clear()
        self._patience, self._later_patience = self._later_patience, 2 * self._later_patience

    def _hopes(self, replicas: int, cores: int) -> bool:
        costs = self._costs[False]
        if self._costs[True]:
            return MARGIN * self._seconds(True, replicas, cores) < self._seconds(False, replicas, cores)
        cpu, elapsed = sum(each.cpu for each in costs), sum(each.elapsed for each in costs)
        is_parallel = self._uses_arrays and cpu * replicas > PARALLEL_SHARE * elapsed * min(replicas, cores)
        return cpu > LIGHTEST_SECONDS * sum(each.items for each in costs) and not is_parallel

    def _doubts(self, replicas: int, cores: int) -> bool:
        """Compiled scalar code is always quicker, unless it is outweighed by converting its data."""
        costs = [*self._costs[True]]
        if len(costs) < FEWEST_SAMPLES:
            return False
        if not self._uses_arrays and statistics.median(each.cpu - 2 * each.native for each in costs) < 0:
            return False
        compiled = self._seconds(True, replicas, cores)
        return not self._costs[False] or MARGIN * self._seconds(False, replicas, cores) < compiled

    def _seconds(self, is_compiled: bool, replicas: int, cores: int) -> float:
        """From one item of the farm to the next, if it has all that it can take."""

        def seconds(cost: Cost) -> float:
            if is_compiled:
                return max(cost.cpu - cost.native, cost.cpu / min(replicas, cores))
            return max(cost.elapsed / replicas, cost.cpu / cores) if self._uses_arrays else cost.cpu

        return statistics.median(seconds(each) / each.items for each in [*self._costs[is_compiled]])
