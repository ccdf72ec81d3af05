"""What a worker needs besides the functions: the same spar, their source, and code that stays the same.

The functions themselves go through Spark's own pickler, so that they share their globals and classes with
the rest of the job, and its broadcast variables are registered.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any

from pyspark.cloudpickle import cloudpickle

from spar import edition, sources
from spar.patterns.looping import reached
from spar.patterns.spark.steps import Step

MOST_CODES = 4096

_codes: dict[tuple[CodeType, str], CodeType] = {}


class _Call:
    """Is unpickled as the result of the call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def parcel(value: Any, steps: Sequence[Step]) -> tuple[Any, ...]:
    """For `__reduce__`. A tuple is unpickled in order, so nothing imports spar before it is checked."""
    check = _Call(_checker(), edition.EDITION[1], edition.described(edition.EDITION))
    return operator.getitem, ((check, _Call(_receive, *_sources(steps)), value), -1)


def _checker() -> Callable[[str, str], None]:
    """A nested function travels by value."""

    def check(wanted: str, title: str) -> None:
        import platform
        import sys

        try:
            from spar.edition import EDITION, described
        except ImportError as error:
            has = f"cannot import spar ({error})"
        else:
            if EDITION[1] == wanted:
                return
            has = f"has {described(EDITION)}"
        raise ImportError(
            f"the Spark worker on {platform.node()} {has}, but the driver has {title}. "
            f"Install that for {sys.executable} there, or name another Python in PYSPARK_PYTHON."
        )

    return check


def _sources(steps: Sequence[Step]) -> tuple[set[tuple[str, str]], list[_Call]]:
    """The files and cells of what the steps may call, and the code that spar has rewritten, with its tree."""
    from spar.loader import is_project_module
    from spar.runtime.remote import reducers

    # The driver does not see the items, which may be of any class that its script or notebook has.
    classes = [each for each in vars(sys.modules["__main__"]).copy().values() if issubclass(type(each), type)]
    classes = [each for each in classes if each.__module__ == "__main__"]
    texts, rewritten = set(), []
    for step in steps:
        for function in filter(None, reached(step.function, classes)):
            code, module = function.__code__, str(function.__module__)
            if sources.is_generated(code):
                restore, args = reducers.reduce(code) or ()
                rewritten.append(_Call(restore, *args))
            elif function is step.function or is_project_module(module) or not reducers.is_importable(module):
                if found := sources.source(function):
                    texts.add((code.co_filename, found[0]))
    return texts, rewritten


def _receive(texts: Iterable[tuple[str, str]], rewritten: Iterable[CodeType]) -> None:
    for file, text in texts:
        sources.supply(file, text)
    for code in rewritten:
        _known(code)


def settle_code(function: Any, samples: Iterable[Any]) -> None:
    """Gives whatever it may call the code objects that it had in earlier launches.

    Compiled loops know a function by its code's identity. But each task unpickles new code for the steps,
    and each batch of items for the methods of a script's classes.
    """
    classes = [*cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.values()]  # those that came by value
    for each in reached(function, [*samples, *classes]):
        if type(each) is FunctionType and (code := _known(each.__code__)) is not each.__code__:
            each.__code__ = code


def _known(code: CodeType) -> CodeType:
    if len(_codes) >= MOST_CODES:
        _codes.clear()
    return _codes.setdefault((code, code.co_filename), code)
