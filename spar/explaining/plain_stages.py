"""Says whether a replicated stage without pure loops was compiled, and why not."""

from __future__ import annotations

from collections.abc import Iterator

from spar import settings
from spar.runtime.numeric.worker import Plan
from spar.runtime.steps import Step


def obstacle(step: Step) -> str:
    """For a stage that the runtime has made no plan to compile."""
    if step.executor != "auto":
        return "that needs executor='auto'"
    if not step.may_compile:
        return "its first item sets up what the others share"
    if settings.default_device().startswith("python"):
        return "the device is python"
    return "it has no loop of plain numeric code"


def verdicts(plan: Plan) -> Iterator[tuple[str, str]]:
    """Labels, each with a remark."""
    if not plan.cut:
        yield "compiled", "no: the compiler refused its numeric code"
    elif plan.choice.is_compiled:
        yield "compiled", "yes: its numeric code runs on the CPU without the GIL"
    else:
        yield "compiled", f"no: {plan.choice.excuse}"
    for excuse in dict.fromkeys(plan.excuses):
        yield "refused", excuse
