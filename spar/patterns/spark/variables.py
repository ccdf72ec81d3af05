"""What Spark's broadcast variables and accumulators mean in a kernel."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.accumulators import Accumulator, AddingAccumulatorParam

from spar import markers
from spar.spaces import in_kernels


def _value(broadcast: Any) -> Any:
    return broadcast._value


def _add(accumulator: Any, term: Any) -> None:
    if isinstance(accumulator.accum_param, AddingAccumulatorParam):
        with markers.reduce():
            accumulator._value += term
    else:  # which is refused, since the order may matter
        accumulator._value = accumulator.accum_param.addInPlace(accumulator._value, term)


@contextmanager
def compiled(has_accumulators: bool) -> Iterator[None]:
    """Accumulators may compile only where every item is sure to be wanted, which `take` would not do."""
    # Its module is `pyspark.core.broadcast` from Spark 4 on. A client of Spark Connect has none.
    broadcasts = sys.modules.get("pyspark.core.broadcast") or sys.modules.get("pyspark.broadcast")
    if broadcasts:
        in_kernels(_value)(broadcasts.Broadcast.value.fget)
        for each in broadcasts._broadcastRegistry.values():
            each.value  # noqa: B018  (the first use reads its file)
    in_kernels(_add)(Accumulator.add) if has_accumulators else vars(Accumulator.add).pop("in_kernels", None)
    yield
