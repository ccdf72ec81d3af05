"""What Spark's broadcast variables and accumulators mean in a kernel."""

from __future__ import annotations

from typing import Any

from pyspark.accumulators import Accumulator, AddingAccumulatorParam
from pyspark.core.broadcast import Broadcast, _broadcastRegistry

from spar import markers
from spar.spaces import in_kernels


def _value(broadcast: Any) -> Any:
    return broadcast._value


def _add(accumulator: Any, term: Any) -> None:
    if type(accumulator.accum_param) is AddingAccumulatorParam:
        with markers.reduce():
            accumulator._value += term
    else:  # which is refused, since the order may matter
        accumulator._value = accumulator.accum_param.addInPlace(accumulator._value, term)


def prepare(has_accumulators: bool) -> None:
    """Accumulators may compile only where every item is sure to be wanted, which `take` would not do."""
    in_kernels(_value)(vars(Broadcast)["value"].fget)
    for each in _broadcastRegistry.values():
        each.value  # noqa: B018  (the first use reads its file)
    if has_accumulators:
        in_kernels(_add)(Accumulator.add)
    else:
        vars(Accumulator.add).pop("in_kernels", None)
