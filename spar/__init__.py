"""Mark a sequential loop; run it as a pipeline, as SIMD on every core, or on a GPU."""

from typing import TYPE_CHECKING

from spar.decorator import parallel
from spar.errors import (
    AnnotationError,
    CompileError,
    DestroyedError,
    DeviceError,
    PerformanceWarning,
    SparError,
)
from spar.markers import batch, pure, reduce, stage, to_stream
from spar.randomness import random as random  # not in `__all__`: `*` would hide the standard module

__all__ = [
    "AnnotationError",
    "CompileError",
    "DestroyedError",
    "DeviceError",
    "PArray",
    "PerformanceWarning",
    "Population",
    "SparError",
    "batch",
    "devices",
    "foreach",
    "parallel",
    "pure",
    "reduce",
    "stage",
    "to_stream",
]

if TYPE_CHECKING:
    from spar import devices
    from spar import spark as spark  # not in `__all__`: it needs PySpark

    # Nor these, which would hide two built-ins and a standard module.
    from spar.patterns.functions import filter as filter
    from spar.patterns.functions import foreach
    from spar.patterns.functions import map as map
    from spar.patterns.parray import PArray
    from spar.patterns.population import Population
    from spar.profiling import profile as profile
else:
    _HOMES = dict.fromkeys(("map", "filter", "foreach"), "spar.patterns.functions")
    _HOMES |= {"Population": "spar.patterns.population"}
    _HOMES |= {"PArray": "spar.patterns.parray", "profile": "spar.profiling"}
    _MODULES = ("devices", "spark")

    def __getattr__(name):
        from importlib import import_module

        if name in _MODULES:
            return import_module(f"spar.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'spar' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__():
        return sorted({*globals(), *_HOMES, *_MODULES})
