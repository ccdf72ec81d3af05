"""Sends the rest of a job down the launch path of pure loops."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from spar.patterns.callees import Callee
from spar.patterns.inputs import Inputs, Opaque
from spar.patterns.jobs import Job
from spar.runtime.launch import Launch, run_one


class JobLaunch(Launch):
    def __init__(self, job: Job, callee: Callee, inputs: Inputs, marker: dict[str, Any]) -> None:
        super().__init__(callee.loop(job, inputs.arguments, inputs.values()), range(inputs.count), **marker)
        self.job, self.may_run_in_order = job, job.may_run_in_order
        self.count, self.compiled = inputs.count, inputs.count  # of the items
        self._taken = 0

    def interpret(self, items: Iterable[Any]) -> None:
        assert isinstance(items, range)
        if not self.job.is_over:
            self.compiled = min(self.compiled, items.start)
            self.job.pass_over(items.start - self._taken, are_last=False)
            self._taken = items.stop
            self.job.interpret(None if items.stop == self.count else len(items))

    def run(self) -> None:
        run_one(self)
        if not self._taken:
            self.job.pass_over(self.count, are_last=True)
        if not self.job.is_over:  # the built-in asks once more, and may draw on some of the iterators
            self.job.interpret()


def refuse(job: Job, callee: Callee, opaque: Opaque, device: str) -> None:
    """An error for a named device, or else a warning."""
    from spar.runtime.tasks import uncompiled, warn

    launch = Launch(callee.loop(job, "", {}), ())
    reason = f"its items come from {opaque}, whose own code would run between the calls. Pass a list."
    if device != "auto":
        raise uncompiled(launch, device, reason)
    warn(launch, f"this loop runs in the interpreter: {reason}")
