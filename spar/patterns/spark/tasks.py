"""Launches a loop inside a Spark task: within the task's cores and GPU, and with its shared variables."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyspark import TaskContext

from spar import settings
from spar.patterns.functions import Options
from spar.patterns.generated import Loop, loop_maker
from spar.patterns.spark import variables
from spar.patterns.spark.shipping import settle_code
from spar.patterns.spark.steps import Step
from spar.runtime.launch import Launch, run_one

MOST_LOOPS = 1024
_WORKERS = "SPAR_NUM_WORKERS"

_makers: dict[Hashable, Callable[..., Loop]] = {}


class TaskLaunch(Launch):
    origin, may_run_in_order = "function", False
    arity = 1  # of the steps' functions

    def __init__(
        self,
        steps: Sequence[Step],
        body: Sequence[str],
        values: dict[str, Any],
        count: int,
        options: Options,
    ) -> None:
        """`body` is the lines for item `i`. They call the steps `step0`, `step1` and so on."""
        values = {f"step{n}": step.function for n, step in enumerate(steps)} | values
        key = *body, *values, *[step.key for step in steps]
        if not (make := _makers.get(key)):
            if len(_makers) >= MOST_LOOPS:
                _makers.clear()
            lines = ["for i in indices:", *(f" {line}" for line in body)]
            make = _makers[key] = loop_maker([*values], lines, steps[0].place)
        marker: dict[str, Any] = {**options, "device": _allotted(options)}
        super().__init__(make(**values), range(count), **marker)
        self._steps = steps
        self.samples: Sequence[Any] = ()  # of the items

    def must_compile(self) -> bool:
        """As for `spar.map`."""
        from spar.patterns.effects import has_side_effects

        def acts(step: Step) -> bool:
            return has_side_effects(step.function, self.arity, self.samples)

        return bool(self.device) and not any(map(acts, self._steps))

    def run(self) -> None:
        with self._in_task():
            run_one(self)

    def compiles(self) -> bool:
        """It runs nothing."""
        from spar.runtime import loops
        from spar.runtime.residency.copies import asked

        with self._in_task():
            asked.device = self.device or settings.default_device()
            form, _ = loops.bind(self.loop, self.items, self.options, len(self.samples), {})
        return isinstance(form, loops.Form)

    @contextmanager
    def _in_task(self) -> Iterator[None]:
        for step in self._steps:
            settle_code(step.function, self.samples)
        variables.prepare(has_accumulators=self._steps[-1].kind == "foreach")
        with _own_cores():
            yield


def _allotted(options: Options) -> str | None:
    """Without an index, CUDA means the GPU that Spark has given to the task, if it schedules them."""
    device, task = options.get("device"), TaskContext.get()
    if device == "cuda" and task and (gpus := task.resources().get("gpu")):
        return next((f"cuda:{address}" for address in gpus.addresses if address.isdecimal()), device)
    return device


@contextmanager
def _own_cores() -> Iterator[None]:
    """The machine's other cores belong to other tasks."""
    task, before = TaskContext.get(), os.environ.get(_WORKERS)
    if task:
        os.environ[_WORKERS] = str(min(settings.workers(), max(task.cpus(), 1)))
    try:
        yield
    finally:
        os.environ.pop(_WORKERS, None)
        if before is not None:
            os.environ[_WORKERS] = before
