"""What is known of each function that has been mapped."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any

from spar.patterns.generated import Loop, behind, loop_maker, place_of
from spar.patterns.looping import may_loop

if TYPE_CHECKING:
    from spar.patterns.jobs import Job
    from spar.patterns.pacing import Pace

MOST_CALLEES = 4096


class Callee:
    """All the functions that have one code, such as the closures of one `lambda`."""

    def __init__(self, function: Any, identity: object) -> None:
        self._identity = identity  # keeps its `id` from being reused
        if type(function) is FunctionType and function.__code__.co_filename != "<string>":
            self.place = place_of(function.__code__, function.__code__.co_firstlineno, function.__globals__)
        else:
            frame = sys._getframe()
            while frame.f_back and frame.f_globals.get("__package__") == __package__:
                frame = frame.f_back
            self.place = place_of(frame.f_code, frame.f_lineno, frame.f_globals)
        self.loops: dict[type, bool] = {}  # whether it may, by the type of the items
        self.paces: dict[Hashable, Pace] = {}
        self._makers: dict[str, Callable[..., Loop]] = {}

    def may_loop(self, function: Any, samples: list[Any]) -> bool:
        kind = type(samples[0] if samples else None)
        if kind not in self.loops:
            self.loops[kind] = may_loop(function, samples)
        return self.loops[kind]

    def loop(self, job: Job, arguments: str, variables: dict[str, Any]) -> Loop:
        statement = job.statement.format(f"function({arguments})")
        if not (make := self._makers.get(statement)):
            body = ["for i in indices:", f" {statement}"]
            make = loop_maker(["function", "results", *variables], body, self.place)
            make = self._makers.setdefault(statement, make)
        return make(job.function, job.results, **variables)


_callees: dict[int, Callee] = {}


def callee_of(function: Any) -> Callee:
    inner = behind(function)
    if type(inner) is FunctionType:
        identity: object = inner.__code__
    elif type(inner) is BuiltinFunctionType:  # a bound one is made anew for each use
        identity = sys.intern(inner.__qualname__)
    else:
        identity = inner if isinstance(inner, type) or type(inner).__name__ == "ufunc" else type(inner)
    if not (callee := _callees.get(id(identity))):
        if len(_callees) >= MOST_CALLEES:
            _callees.clear()
        callee = _callees.setdefault(id(identity), Callee(inner, identity))
    return callee
