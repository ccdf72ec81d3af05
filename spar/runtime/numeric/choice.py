"""Whether a stage's numeric pieces run compiled or in the interpreter, by what each way has cost."""

from __future__ import annotations

import operator
from typing import NamedTuple

LIGHTEST_SECONDS = 4e-6  # of an item; handing a lighter one to compiled code takes as long as interpreting it
PERIOD_SECONDS, PERIOD_BATCHES = 0.02, 2  # at least, that are judged together
MARGIN = 1.25
LEAST_SPEEDUP, LAUNCH_SECONDS = 8, 40e-6  # of compiled scalar code; and the Python in its measured time
PATIENCE = 20  # times as much work as compiled code last lost on, before it is tried again
TRIAL_LAUNCHES = 8
PARALLEL_SHARE = 0.8  # of its time that a replica is on a core, if the GIL is not in its way


class Cost(NamedTuple):
    """In seconds of the replicas' threads."""

    items: int = 0
    elapsed: float = 0.0
    cpu: float = 0.0
    native: float = 0.0  # the part of `cpu` in compiled code
    batches: int = 0


class Choice:
    def __init__(self, compile_seconds: float, uses_arrays: bool) -> None:
        """With `uses_arrays`, NumPy may be quicker than compiled code, and may let go of the GIL too."""
        self.is_compiled = self.has_compiled = False
        self.uses_arrays = uses_arrays
        self.excuse = "the stage had too little work to repay a compile"  # while it is not compiled
        self._due = compile_seconds  # of interpreting, after which compiled code has its turn
        self._trusted = compile_seconds  # and the reverse
        self._spent, self._period = 0.0, Cost()  # since the last switch, and since the last judgement
        self._latest: dict[bool, Cost] = {}

    def record(self, is_compiled: bool, cost: Cost, replicas: int, cores: int) -> None:
        if is_compiled != self.is_compiled:
            return
        self._spent += cost.cpu
        period = self._period = Cost._make(map(operator.add, self._period, cost))
        if period.cpu >= PERIOD_SECONDS and period.batches >= PERIOD_BATCHES:
            self._latest[is_compiled], self._period = period, Cost()
            if (self._doubts if is_compiled else self._hopes)(period, replicas, cores):
                self.switch()

    def expect(self, conversion_seconds: float) -> None:
        """Of each launch. A trial takes several, and its batches are small."""
        self._due = max(self._due, TRIAL_LAUNCHES * conversion_seconds)

    def start_over_with_arrays(self) -> None:
        self.uses_arrays, self.is_compiled = True, False
        self.excuse = "its arithmetic is on long arrays, at which NumPy is as quick"
        self._spent, self._period = 0.0, Cost()

    def switch(self) -> None:
        if self.is_compiled:
            self._due = max(PATIENCE * min(self._spent, self._due), self._due)
            self.excuse = "compiled code was tried, and did not pay"
        self.is_compiled, self.has_compiled = not self.is_compiled, True
        self._spent, self._period = 0.0, Cost()

    def _hopes(self, plain: Cost, replicas: int, cores: int) -> bool:
        if True in self._latest and self._is_clearly_quicker(True, replicas, cores):
            return True
        is_parallel = plain.cpu * replicas > PARALLEL_SHARE * plain.elapsed * min(replicas, cores)
        is_light = plain.cpu < LIGHTEST_SECONDS * plain.items
        if is_light:
            self.excuse = "an item takes less time than handing it to compiled code would"
        elif self.uses_arrays and is_parallel:
            self.excuse = "its replicas run side by side already, in NumPy"
        return self._spent > self._due and not (is_light or self.uses_arrays and is_parallel)

    def _doubts(self, compiled: Cost, replicas: int, cores: int) -> bool:
        """Compiled scalar code is always quicker, unless it is outweighed by converting its data."""
        interpreted = LEAST_SPEEDUP * (compiled.native - LAUNCH_SECONDS * compiled.batches)
        is_outweighed = interpreted < compiled.cpu - compiled.native
        if is_outweighed and self._spent > self._trusted:  # a pause may have spoilt the interpreter's record
            self._trusted *= PATIENCE
            return True
        if not (is_outweighed or self.uses_arrays):
            return False
        return False not in self._latest or self._is_clearly_quicker(False, replicas, cores)

    def _is_clearly_quicker(self, is_compiled: bool, replicas: int, cores: int) -> bool:
        """By the seconds from one item to the next, in a farm that has all that it can take."""
        plain, compiled = self._latest[False], self._latest[True]
        plain_seconds = max(plain.elapsed / replicas, plain.cpu / cores) if self.uses_arrays else plain.cpu
        compiled_seconds = max(compiled.cpu - compiled.native, compiled.cpu / min(replicas, cores))
        ratio = (plain_seconds / plain.items) / (compiled_seconds / compiled.items)
        return ratio > MARGIN if is_compiled else ratio < 1 / MARGIN
