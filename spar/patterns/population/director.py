"""Decides where a population lives, and moves it between plain objects and columns."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from spar import settings
from spar.errors import SparError
from spar.observing import preparing
from spar.patterns.population.calls import Call
from spar.patterns.population.plain import Plain

if TYPE_CHECKING:
    from spar.patterns.population.compiled import Compiled

# Under `auto`, each move waits until staying has cost about as much.
COMPILE_SECONDS, VISIT_SECONDS = 0.25, 1.5e-6
GPU_START_SECONDS, WARM_GPU_SECONDS = 1.5, 0.2
SHORTEST_FOR_GPU = 150e-6  # of a call on the CPU

# Each may give a new population another device, or another `plain`.
watchers: list[Callable[[Director], None]] = []


class Director:
    """Callers hold its `lock`."""

    def __init__(self, population: Any, device: str) -> None:
        self.population, self.device, self.plain, self.lock = population, device, Plain(), threading.RLock()
        self.calls = 0  # that may have changed something
        self.compiled: Compiled | None = None  # from the first compiled call on
        self.steps_open = 0
        self._is_held_back = False  # in the interpreter, until the step ends
        self._interpreted, self.patience = 0.0, COMPILE_SECONDS
        for watcher in watchers:
            watcher(self)
        self.kind = settings.parse_device(self.device)[0]
        self._may_try_gpu = self.kind == "auto"
        if self.kind in ("cuda", "opencl"):
            self._compiled()  # so that a missing device is an error at once

    @property
    def columns(self) -> Compiled | None:
        """If they hold the population. No call is under way when it returns."""
        self.settle()
        return self.compiled if self.compiled and self.compiled.is_active else None

    def settle(self) -> None:
        """Waits for the calls under way. One may fail, and leave the population to the interpreter."""
        if self.compiled and self.compiled.is_active:
            self.compiled.settle()

    def holds(self, obj: object) -> bool:
        return id(obj) in self.plain.ids or bool(self.compiled and self.compiled.handles.knows(obj))

    def _compiled(self) -> Compiled:
        if not self.compiled:
            with preparing():
                from spar.patterns.population.compiled import Compiled

            self.compiled = Compiled(self, "cpu" if self.kind == "auto" else self.device)
        return self.compiled

    def perform(self, call: Call) -> Any:
        if self.plain.call:
            raise SparError(
                "a call of a population cannot make another. Loop over `population[cls]` instead."
            )
        if not call.is_query:
            call.number, self.calls = self.calls, self.calls + 1
        if call.count:
            self.settle()  # an earlier call may yet fail
            call.first_id, self.plain.next_id = self.plain.next_id, self.plain.next_id + call.count
        return self.carry_out(call)

    def carry_out(self, call: Call) -> Any:
        if not self._compiles(call):
            return self.interpret(call)
        self._consider_gpu()
        return self._compiled().perform(call)

    def _compiles(self, call: Call) -> bool:
        if self.compiled and self.compiled.is_active:
            return True
        if self.kind == "python" or self._is_held_back:
            return False
        visits = call.count or self.plain.count(call.cls)
        return self.kind != "auto" or self._interpreted + visits * VISIT_SECONDS > self.patience

    def interpret(self, call: Call) -> Any:
        began = perf_counter()
        try:
            return self.plain.run(call)
        finally:
            self._interpreted += perf_counter() - began

    def has_left_columns(self) -> None:
        self._is_held_back, self._interpreted = bool(self.steps_open), 0.0
        self.patience *= 2

    def _consider_gpu(self) -> None:
        if not self._may_try_gpu or self.steps_open or not (compiled := self.columns):
            return
        engine = compiled.engine
        due = WARM_GPU_SECONDS if "cupy" in sys.modules else GPU_START_SECONDS
        if engine.seconds > max(due, SHORTEST_FOR_GPU * engine.calls):
            self._may_try_gpu = False
            compiled.move_to_gpu()

    def begin_step(self) -> None:
        self.lock.acquire()
        try:
            if self.plain.call:
                raise SparError("a call of a population cannot begin a step")
            self._consider_gpu()
            self.steps_open += 1
        except BaseException:
            self.lock.release()
            raise

    def end_step(self, has_raised: bool) -> None:
        """A step inside another is a part of that."""
        try:
            if has_raised or self.steps_open == 1:
                self.settle()
        finally:
            self.steps_open -= 1
            if not self.steps_open:
                self._is_held_back = False
                if self.compiled:
                    self.compiled.end_step()
            self.lock.release()
