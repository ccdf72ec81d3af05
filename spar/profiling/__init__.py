"""`spar.profile` and `spar profile`: where the time of streams and pure loops goes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from spar.errors import SparError
from spar.profiling.recorder import Recorder
from spar.profiling.report import Report

__all__ = ["Report", "profile"]


@contextmanager
def profile(rate: float | None = None, sample: bool = True) -> Iterator[Report]:
    """Measures the streams and pure loops that start inside the block, on any thread.

    `rate` paces each source, in items a second. Without `sample`, every copy and kernel of a GPU is timed.
    """
    if rate is not None and not (isinstance(rate, int | float) and 0 < rate < math.inf):
        raise SparError(f"`rate` cannot be {rate!r:.60}: make it a number of items a second above 0, or None")
    with Recorder(rate, sample) as recorder:
        yield Report(recorder)
