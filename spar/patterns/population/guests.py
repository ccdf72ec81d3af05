"""What a method may do with its population, and with the objects and rosters that the host hands it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from spar.kernel import lists
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.handlers import handles
from spar.kernel.ir import I64, Value
from spar.kernel.values import NONE, Container, Host, Known, Number, Slice, literal
from spar.patterns.population import lives, pages
from spar.patterns.population.instances import real_class
from spar.patterns.population.members import Member, slot_in
from spar.patterns.population.public import Population
from spar.patterns.population.schema import MOST_CLASSES
from spar.patterns.population.scope import RosterOf, scope_of


@dataclass(eq=False)
class Roster(Container):
    """`population[cls]`, as it was when the call began."""

    cls: type

    kind, is_slice = tuple, False

    def _only_table(self, cx: Context) -> type | None:
        """The class, if its objects are all in one table and in order."""
        plan = scope_of(cx).plan
        classes = plan.classes_of(self.cls)
        return classes[0] if len(classes) == 1 and not plan.is_paged(classes[0]) else None

    def count(self, cx: Context) -> Value:
        only = self._only_table(cx)
        return scope_of(cx).late("used", only) if only else scope_of(cx).late("count", self.cls)

    def item(self, cx: Context, index: Value) -> Known:
        scope, b = scope_of(cx), cx.ir
        if only := self._only_table(cx):
            scope.trust(only, index)
            return Member(index, only)
        if not (classes := scope.plan.classes_of(self.cls)):
            cx.fail("an index is out of range")
        slot = slot_in(cx, code := scope.load(RosterOf(self.cls), index))
        found: Known = Member(slot, classes[-1])
        for cls in classes:
            scope.trust(cls, slot)
            scope.take_as_alive(cls, slot)
        for cls in classes[:-1]:
            found = cx.flow.choose(
                b.eq(b.and_(code, MOST_CLASSES), scope.plan.tag(cls)), Member(slot, cls), found
            )
        return found

    def set_item(self, cx: Context, index: Value, value: Known) -> None:
        cx.fail("a population's items cannot be assigned")

    def sliced(self, cx: Context, key: Slice) -> Known:
        return lists.copy_of_slice(cx, self, key)

    def identity(self, cx: Context) -> Value:
        raise Unsupported("`is` between the members of classes is not compiled")


def _require_own(cx: Context, path: str) -> None:
    scope_of(cx)
    if not cx.host.ask(f"{path} is items.population"):
        raise Unsupported("a call uses another population than its own")


def read_object(cx: Context, path: str) -> Known:
    """One that the host refers to. The launch looks its slot up."""
    scope, host = scope_of(cx), cx.host
    if not (cls := host.fix(f"items.class_of({path})")):
        raise Unsupported("a call uses an object of another population")
    lives.admit_class(cx, cls)
    if host.ask(f"items.is_dead({path})"):
        scope.plan.page(cls)
    return Member(scope.param(path, I64), cls)


def read_members(cx: Context, path: str) -> Known:
    cx.host.fix(f"type({path})")
    _require_own(cx, f"{path}._population")
    return Roster(cx.host.fix(f"{path}._cls"))


def _class(cx: Context, value: Known) -> Any:
    cls = cx.fixed_object(value)
    return real_class(cls) if isinstance(cls, type) else cx.fail("a class is needed")


def _member(cx: Context, value: Known) -> Member:
    return value if isinstance(value, Member) else cx.fail("the value is not in the population")


def _new(population: Any, cls: type, /, *args: Any, **keywords: Any) -> Any:
    """The arguments go on as they are, so that a union among them does not double the birth."""
    return _born(population, cls, args, keywords)


def _born(population: Any, cls: type, args: Any, keywords: Any) -> Any:
    raise NotImplementedError("only compiled code calls it")


@handles(_born)
def _give_birth(cx: Context, population: Host, cls: Known, args: Any, keywords: Any) -> Known:
    _require_own(cx, population.path)
    named = dict(zip(keywords.names, keywords.items, strict=True))
    return lives.give_birth(cx, lives.admit_class(cx, _class(cx, cls)), [*args.items], named)


vars(Population.new)["in_kernels"] = _new


@handles(Population.destroy)
def _destroy(cx: Context, population: Host, obj: Known) -> Known:
    _require_own(cx, population.path)
    lives.destroy(cx, _member(cx, obj))
    return NONE


@handles(Population.__contains__)
def _contains(cx: Context, population: Host, obj: Known) -> Known:
    _require_own(cx, population.path)
    return (
        Number(scope_of(cx).is_alive(obj.kind, obj.slot), bool) if isinstance(obj, Member) else literal(False)
    )


@handles(Population.id)
def _id(cx: Context, population: Host, obj: Known) -> Known:
    _require_own(cx, population.path)
    scope, member = scope_of(cx), _member(cx, obj)
    member.require_alive(cx)
    return Number(scope.load(pages.ids(member.kind), scope.within(member.kind, member.slot)), int)


@handles(Population.__getitem__)
def _members(cx: Context, population: Host, cls: Known) -> Known:
    _require_own(cx, population.path)
    return Roster(_class(cx, cls))


@handles(Population.count)
def _count(cx: Context, population: Host, cls: Known) -> Known:
    _require_own(cx, population.path)
    return Number(Roster(_class(cx, cls)).count(cx), int)


@handles(
    *(Population.each, Population.apply, Population.create, Population.step),
    *(Population.sum, Population.min, Population.max, Population.snapshot),
)
def _not_in_a_call(cx: Context, population: Host, /, *args: Known, **keywords: Known) -> Known:
    _require_own(cx, population.path)
    cx.fail("one call cannot make another")
