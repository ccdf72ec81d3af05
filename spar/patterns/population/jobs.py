"""One launch of a population: the pure loop over a table's slots, and what it does with each."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from spar import markers
from spar.kernel import ir, numbers, sequences
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.handlers import handles
from spar.kernel.ir import I64, Value
from spar.kernel.values import NONE, Array, Container, Host, Known, Number, Range, Static, Tuple
from spar.patterns.generated import Loop, Place, behind, loop_maker, place_of
from spar.patterns.population import guests, instances, lives, pages
from spar.patterns.population.calls import Call, Purpose
from spar.patterns.population.members import Member
from spar.patterns.population.schema import Schema
from spar.patterns.population.scope import Late, Scope, scope_of
from spar.patterns.population.space import Table
from spar.results import Results

NOWHERE = Place("<spar.Population>", 1, __name__)  # of a loop without a function of the user's


def work(index: int) -> None:
    raise NotImplementedError("only compiled code runs a job")


@handles(work)
def _work(cx: Context, index: Number) -> Known:
    scope = scope_of(cx)
    scope.begin()
    changes = scope.plan.changes
    try:
        cx.host.sample("items").emit(cx, index.value)
    finally:
        cx.is_stale |= scope.plan.changes != changes
    return NONE


@lru_cache(maxsize=1024)
def _loop(kind: Hashable, code: Any, module: str) -> Loop:
    """Each kind of job, class and function has a loop of its own, with its own forms and its own warning."""
    place = place_of(code, code.co_firstlineno, {"__name__": module}) if code else NOWHERE
    return loop_maker(["work"], ["for index in indices:", " work(index)"], place)(work)


class Job:
    """It is the loop's `items`, from which the binder reads all else."""

    # The engine sets these.
    population: Any
    schema: Schema
    is_on_gpu: bool
    class_of: Callable[[Any], type | None]

    call: Call  # if the user has made one
    is_dead = staticmethod(instances.is_dead)
    is_users = False  # it changes the population as a call of the user's says

    def __init__(self, cls: type, function: Any = None, variant: Hashable = None) -> None:
        self.cls, self._function, self._variant = cls, function, variant

    def loop(self) -> Loop:
        kind: Any = type(self), self.cls, self._variant, self.is_on_gpu
        inner = self._function
        if type(inner) is not FunctionType or inner.__dict__:
            inner = behind(inner)
        if type(inner) is FunctionType and inner.__code__.co_filename != "<string>":
            return _loop(kind, inner.__code__, inner.__module__)
        return _loop(kind, None, "")

    @staticmethod
    def __spar_known__(cx: Context, path: str) -> Known:
        scope = cx.guest = cx.guest or Scope(cx)
        return Range(sequences.ZERO, cx.host.param(scope.constant(Late("extent"))), sequences.ONE)

    def extent(self, table: Table) -> int:
        return table.capacity if table.is_paged else table.used

    def emit(self, cx: Context, slot: Value) -> None:
        """For a slot that may be empty."""
        scope = scope_of(cx)
        scope.trust(self.cls, slot)

        def visit() -> None:
            scope.take_as_alive(self.cls, slot)
            self.visit(cx, Member(slot, self.cls))

        cx.flow.when(scope.is_present(self.cls, slot), visit, lambda: None)

    def visit(self, cx: Context, member: Member) -> None:
        raise NotImplementedError


def _arguments(cx: Context) -> tuple[list[Known], dict[str, Known]]:
    host = cx.host
    args, keywords = host.path("items.call.args"), host.path("items.call.keywords")
    places, names = range(host.fix(f"len({args})", "==")), host.fix(f"[*{keywords}]", "==")
    return (
        [host.read(host.path(f"{args}[{n}]"), f"argument {n + 1}") for n in places],
        {name: host.read(host.path(f"{keywords}[{name!r}]"), name.lower()) for name in names},
    )


def _function(cx: Context) -> Known:
    return cx.host.read(cx.host.path("items.call.function"), "function")


class Each(Job):
    is_users = True

    def __init__(self, cls: type, call: Call) -> None:
        name = call.function if isinstance(call.function, str) else None
        super().__init__(cls, getattr(cls, name, None) if name else call.function, name)
        self.call = call

    def visit(self, cx: Context, member: Member) -> None:
        function, (args, keywords) = _function(cx), _arguments(cx)
        lives.begin_visit(cx, self.cls, member.slot, scope_of(cx).load(pages.ids(self.cls), member.slot))
        if isinstance(function, Static) and isinstance(function.obj, str):
            cx.call(_attribute(cx, member, function.obj), *args, **keywords)
        else:
            cx.call(function, member, *args, **keywords)


def _attribute(cx: Context, value: Known, name: str) -> Known:
    return cx.call(Static(getattr), value, Static(name))


class Create(Job):
    is_users = True

    def __init__(self, call: Call) -> None:
        super().__init__(call.cls, call.cls)
        self.call = call

    def extent(self, table: Table) -> int:
        return self.call.count

    def emit(self, cx: Context, index: Value) -> None:
        scope, b, cls = scope_of(cx), cx.ir, lives.admit_class(cx, self.cls)
        id = b.add(scope.param("items.call.first_id", I64), index)
        if scope.plan.is_paged(cls):
            last = b.cast(scope.param("items.call.count - 1", ir.I32), I64)
            slot = lives.take_slot(cx, cls, lives.page_near(cx, cls, index, last), id)
        else:
            slot = b.exact_add(scope.late("used", cls), index)
            scope.trust(cls, slot)
        lives.begin_visit(cx, cls, slot, id)
        args, keywords = _arguments(cx)
        lives.construct(cx, cls, slot, id, [Number(index, int), *args], keywords)


class Query(Job):
    """`fold(self, id, value)` takes in what the call's function gives for each object."""

    def __init__(self, cls: type, call: Call, fold: Callable[..., None], tally: Any) -> None:
        name = call.function if isinstance(call.function, str) else None
        super().__init__(cls, None if name else call.function, (name, fold))
        self.call, self.fold, self.tally = call, fold, tally

    def visit(self, cx: Context, member: Member) -> None:
        self._fold(cx, scope_of(cx).load(pages.ids(self.cls), member.slot), member)

    def _fold(self, cx: Context, key: Value, member: Known) -> None:
        function, value = _function(cx), member
        if isinstance(function, Static) and isinstance(function.obj, str):
            for name in function.obj.split("."):
                value = _attribute(cx, value, name)
        else:
            value = cx.call(function, member)
        if cx.reductions.targets or cx.reductions.array_targets:
            raise Unsupported("a function that only reads reduces into a variable")
        tally = cx.host.read(cx.host.path("items.tally"), "tally")
        cx.inline(self.fold, tally, Number(key, int), _numbers(cx, self.call.purpose, value))


def _numbers(cx: Context, purpose: Purpose, value: Known) -> Known:
    """Anything else is for the interpreter to answer, or to raise for."""

    def one(option: Known) -> Known:
        if numbers.is_numeric(numbers.plain(option)):
            return option
        if purpose == "snapshot" and isinstance(option, Container | Array):
            if isinstance(option, Array) or not sequences.is_short(cx, option):
                return option
            option = Tuple(tuple(sequences.unpack(cx, option)))
        if purpose == "sum" or not isinstance(option, Tuple):
            cx.fail("a number is needed")
        return Tuple(tuple(_numbers(cx, purpose, item) for item in option.items), option.kind)

    return cx.flow.dispatch(one, value)


class Snapshot(Query):
    """Over the roster of a class and its subclasses, and not a table."""

    def __init__(self, call: Call, count: int) -> None:
        super().__init__(call.cls, call, Results.put, Results())
        self._count = count

    def __len__(self) -> int:
        return self._count

    def extent(self, table: Table) -> int:
        return self._count

    def emit(self, cx: Context, index: Value) -> None:
        self._fold(cx, index, guests.Roster(self.cls).item(cx, index))


class Count(Job):
    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        self.total = np.int32(0)

    def emit(self, cx: Context, slot: Value) -> None:
        cx.inline(_add_one, Host("items"), Number(cx.ir.cast(self.counts(cx, slot), ir.I32), np.int32))

    def counts(self, cx: Context, slot: Value) -> Value:
        return scope_of(cx).is_present(self.cls, slot)


def _add_one(job: Count, one: Any) -> None:
    with markers.reduce():
        job.total += one
