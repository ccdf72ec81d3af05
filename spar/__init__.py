"""Mark a sequential loop; run it as a pipeline, as SIMD on every core, or on a GPU."""

from spar.decorator import parallel
from spar.errors import AnnotationError, CompileError, DeviceError, PerformanceWarning, SparError
from spar.markers import batch, pure, reduce, stage, to_stream
from spar.randomness import random as random  # not in `__all__`: `*` would hide the standard module

__all__ = [
    "AnnotationError",
    "CompileError",
    "DeviceError",
    "PerformanceWarning",
    "SparError",
    "batch",
    "parallel",
    "pure",
    "reduce",
    "stage",
    "to_stream",
]
