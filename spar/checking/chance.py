"""Makes sure that what can differ between two sequential runs does: the clock, and memory that was never set.

Otherwise a timing printed as `0.1 s`, or an `np.empty` that happens to be zero, would be blamed on spar.
"""

from __future__ import annotations

import functools
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from spar.loader import is_project_file

FIRST_JUMP = 1.37  # seconds; each later reading adds less
LARGEST_FILLED = 1 << 30


def _for_the_project(module: ModuleType, name: str, change: Callable[[Any], Any]) -> None:
    """Changes the function's result, for the calls that the user's own code makes."""
    function = getattr(module, name)

    class Changed:  # not a function, which would become a method if a class kept it
        def __call__(self, *args: Any, **keywords: Any) -> Any:
            result = function(*args, **keywords)
            return change(result) if is_project_file(sys._getframe(1).f_code.co_filename) else result

        def __eq__(self, other: object) -> bool:  # for libraries' tables of NumPy's functions
            return other is self or other is function

        def __hash__(self) -> int:
            return hash(function)

        def __reduce__(self) -> str:
            return name

    setattr(module, name, functools.update_wrapper(Changed(), function))


def hurry_clocks(repeat: int) -> None:
    readings, skew = itertools.count(1), 0.0

    def skewed(unit: int, now: Any) -> Any:
        nonlocal skew
        skew += FIRST_JUMP * repeat / next(readings)
        return now + type(now)(skew * unit)

    for name in ("time", "perf_counter", "monotonic", "process_time", "thread_time"):
        _for_the_project(time, name, functools.partial(skewed, 1))
        _for_the_project(time, f"{name}_ns", functools.partial(skewed, 10**9))


class EmptyFiller:
    """An import hook, after which `np.empty` gives arrays that are full of one byte."""

    def __init__(self, byte: int) -> None:
        self._byte = byte

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name != "numpy" or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(numpy: ModuleType) -> None:
            execute(numpy)
            for function in ("empty", "empty_like"):
                _for_the_project(numpy, function, self._filled)

        vars(spec.loader)["exec_module"] = execute_and_change
        return spec

    def _filled(self, array: Any) -> Any:
        np = sys.modules["numpy"]
        if type(array) is np.ndarray and array.dtype.kind in "biufcV" and not array.dtype.hasobject:
            if 0 < array.nbytes <= LARGEST_FILLED:
                array.ravel("K").view(np.uint8).fill(self._byte)
        return array
