"""Values that pass between the threads of a CUDA warp, for spar's own loops."""

from __future__ import annotations

from typing import Any

from spar.kernel import ir, numbers
from spar.kernel.context import Context
from spar.kernel.handlers import handles
from spar.kernel.values import Known, map_leaves

WARP = 32  # threads


def from_lane(lane: int, value: Any) -> Any:
    """The `value` that iteration `lane % 32` of the innermost parallel loop has here.

    That loop must have 32 iterations, and each must reach every call.
    """
    raise NotImplementedError("only compiled code has lanes")


@handles(from_lane)
def _from_lane(cx: Context, lane: Known, value: Known) -> Known:
    source = cx.ir.cast(numbers.as_index(cx, lane), ir.I32)
    passed: Known = map_leaves(value, lambda leaf: cx.ir.compute("from_lane", source, leaf))
    return passed
