"""Chooses the worker that runs a stage on this process's threads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spar.runtime.batch_worker import BatchWorker
from spar.runtime.batching import Window
from spar.runtime.channel import Channel
from spar.runtime.items import Scope
from spar.runtime.steps import Step
from spar.runtime.workers import StageWorker, Worker


def local_worker(
    step: Step,
    before: list[Worker],
    output: Channel,
    window: Window,
    scope: Scope,
    invariant: Mapping[int, Any],
    defer: str,
) -> StageWorker:
    """`defer` names the item's list of updates."""
    common = step, before, output, window, scope
    if step.launches:
        return BatchWorker(*common, invariant)
    if step.replicated and step.may_compile:
        from spar.runtime.numeric.worker import NumericWorker, plan_for

        if plan := plan_for(step, defer):
            return NumericWorker(*common, plan, defer)
    return StageWorker(*common)
