"""Whether a stage's numeric pieces run compiled or in the interpreter, by what each way has cost."""

from __future__ import annotations

import statistics
from collections import deque
from typing import NamedTuple

LIGHTEST_SECONDS = 2e-6  # of an item; converting a lighter one takes as long as interpreting it
SAMPLES, FEWEST_SAMPLES = 7, 3
MARGIN = 1.25
LEAST_SPEEDUP, LAUNCH_SECONDS = 8, 40e-6  # of compiled scalar code; and the Python in its measured time
PATIENCE = 20  # times as much work as the last stretch of compiled code took, before the next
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
        self.is_compiled = self.has_compiled = False
        self._uses_arrays, self._compile_seconds = uses_arrays, compile_seconds
        self._due = compile_seconds  # of interpreting, after which compiled code has its turn
        self._spent = 0.0  # since the last switch
        self._costs: dict[bool, deque[Cost]] = {way: deque(maxlen=SAMPLES) for way in (False, True)}

    def record(self, is_compiled: bool, cost: Cost, replicas: int, cores: int) -> None:
        """With the stream's lock."""
        if is_compiled != self.is_compiled:
            return
        self._costs[is_compiled].append(cost)
        self._spent += cost.cpu
        if self._doubts(replicas, cores) if is_compiled else self._hopes(replicas, cores):
            self.switch()

    def switch(self) -> None:
        if self.is_compiled:
            self._due = max(PATIENCE * min(self._spent, self._due), self._compile_seconds)
        self.is_compiled, self.has_compiled, self._spent = not self.is_compiled, True, 0.0
        self._costs[self.is_compiled].clear()

    def _hopes(self, replicas: int, cores: int) -> bool:
        if self._is_clearly_quicker(True, replicas, cores):
            return True
        costs = self._costs[False]
        cpu, elapsed = sum(each.cpu for each in costs), sum(each.elapsed for each in costs)
        is_parallel = self._uses_arrays and cpu * replicas > PARALLEL_SHARE * elapsed * min(replicas, cores)
        is_light = cpu < LIGHTEST_SECONDS * sum(each.items for each in costs)
        return self._spent > self._due and not (is_light or is_parallel)

    def _doubts(self, replicas: int, cores: int) -> bool:
        """Compiled scalar code is always quicker, unless it is outweighed by converting its data."""
        costs = self._costs[True]
        if len(costs) < FEWEST_SAMPLES:
            return False
        gains = (LEAST_SPEEDUP * (each.native - LAUNCH_SECONDS) - each.cpu for each in costs)
        if not self._uses_arrays and statistics.median(gains) > 0:
            return False
        return len(self._costs[False]) < FEWEST_SAMPLES or self._is_clearly_quicker(False, replicas, cores)

    def _is_clearly_quicker(self, is_compiled: bool, replicas: int, cores: int) -> bool:
        if min(map(len, self._costs.values())) < FEWEST_SAMPLES:
            return False
        own, other = (self._seconds(way, replicas, cores) for way in (is_compiled, not is_compiled))
        return MARGIN * own < other

    def _seconds(self, is_compiled: bool, replicas: int, cores: int) -> float:
        """From one item of the farm to the next, if it has all that it can take."""

        def seconds(cost: Cost) -> float:
            if is_compiled:
                return max(cost.cpu - cost.native, cost.cpu / min(replicas, cores))
            return max(cost.elapsed / replicas, cost.cpu / cores) if self._uses_arrays else cost.cpu

        return statistics.median(seconds(each) / each.items for each in [*self._costs[is_compiled]])
