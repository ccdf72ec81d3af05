"""Births and deaths inside a kernel."""

from __future__ import annotations

import inspect
from typing import Any

from spar.kernel import attributes, ir, numbers
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.handlers import handles
from spar.kernel.ir import I64, Value, const
from spar.kernel.values import NONE, UNBOUND, Known, Number, Owner, Static, literal
from spar.patterns.population import pages
from spar.patterns.population.calls import child_id
from spar.patterns.population.instances import fault_of, real_class
from spar.patterns.population.members import Member, write
from spar.patterns.population.schema import MOST_CLASSES, NOT_SET, Leaf
from spar.patterns.population.scope import COUNTERS, Newborn, Visit, scope_of

BIRTHS = "births"  # the variable that counts those of the visit


@handles(pages.fetch_add)
def _fetch_add(cx: Context, cells: Static, index: Number) -> Known:
    found = scope_of(cx).update(cells.obj, index.value, "add", const(ir.I32, 1), tells=True)
    return Number(cx.ir.cast(found, I64), int)


def begin_visit(cx: Context, cls: type, slot: Value, id: Value) -> None:
    scope_of(cx).visit, cx.is_unordered = Visit(slot, cls, id), True
    cx.flow.variables[cx.root, BIRTHS] = literal(0)


def page_near(cx: Context, cls: type, slot: Value, last: Value) -> Value:
    """The page that is as far into the class's table as the slot is into another, which ends with `last`."""
    b = cx.ir
    share = b.mul(b.cast(slot, ir.U64), b.cast(scope_of(cx).late("pages", cls), ir.U64))
    return b.cast(b.floordiv(share, b.add(b.cast(last, ir.U64), 1)), I64)


def allocate(cx: Context, cls: type, page: Value, id: Value, counter: int) -> Value:
    scope = scope_of(cx)
    buffers = Static(scope.buffer(pages.fills(cls))), Static(scope.buffer(COUNTERS))
    sizes = const(I64, counter), scope.late("pages", cls), page, id, scope.late("tries")
    slot = numbers.as_index(cx, cx.inline(pages.allocate, *buffers, *[Number(each, int) for each in sizes]))
    scope.trust(cls, slot)
    return slot


def take_slot(cx: Context, cls: type, page: Value, id: Value) -> Value:
    """Where there is none, the host makes room and runs the call again."""
    scope = scope_of(cx)
    slot = allocate(cx, cls, page, id, scope.plan.tag(cls))
    scope.plan.born.add(cls)
    scope.plan.stirred.add(cls)
    scope.plan.too_full[reason := f"the table of {cls.__name__} ({scope.plan.tag(cls)}) is full"] = cls
    cx.guard(cx.ir.le(0, slot), reason)
    scope.store(pages.born(cls), slot, scope.late("clock"))
    return slot


def admit_class(cx: Context, kind: Any) -> type:
    plan = scope_of(cx).plan
    if not isinstance(kind, type) or fault_of(cls := real_class(kind)) or inspect.isabstract(cls):
        cx.fail("a plain class is needed")
    if cls not in plan.classes and len(plan.classes) == MOST_CLASSES:
        raise Unsupported(f"columns hold objects of {MOST_CLASSES} classes at most")
    plan.tag(cls)
    return cls


def give_birth(cx: Context, cls: type, args: list[Known], keywords: dict[str, Known]) -> Known:
    scope, variables = scope_of(cx), cx.flow.variables
    parent, births = scope.require_visit("creates an object"), variables[cx.root, BIRTHS]
    scope.plan.page(cls)
    made = cx.inline(
        child_id, Number(parent.id, int), Number(cx.ir.and_(scope.late("call"), 2**62 - 1), int), births
    )
    id = numbers.as_index(cx, made)
    cx.flow.variables[cx.root, BIRTHS] = Number(cx.ir.add(numbers.as_index(cx, births), 1), int)
    page = page_near(cx, cls, parent.slot, scope.late("last", parent.cls))
    return construct(cx, cls, take_slot(cx, cls, page, id), id, args, keywords)


def construct(
    cx: Context, cls: type, slot: Value, id: Value, args: list[Known], keywords: dict[str, Known]
) -> Known:
    scope, member, newborn = scope_of(cx), Member(slot, cls), Newborn(slot, cls, Owner())
    plan = scope.plan
    scope.take_as_alive(cls, slot)
    scope.store(pages.ids(cls), slot, id)
    for leaf in (Leaf(cls, (name,)) for name in plan.fields(cls)):
        if NOT_SET in plan.kinds(leaf):
            write(cx, leaf, slot, UNBOUND, is_first=True)
    scope.newborns.append(newborn)
    try:
        cx.call(attributes.get(cx, member, "__init__"), *args, **keywords)
    finally:
        scope.newborns.pop()
    for name in plan.fields(cls):
        if cx.flow.variables.pop((newborn.owner, name), None) is not NONE:
            plan.admit(Leaf(cls, (name,)), NOT_SET)
    plan.note_made(cls)
    return member


def destroy(cx: Context, member: Member) -> None:
    scope, cls = scope_of(cx), member.kind
    scope.require_visit("destroys an object")
    scope.plan.page(cls)
    scope.plan.stirred.add(cls)
    member.require_alive(cx)
    scope.store(pages.gone(cls), scope.within(cls, member.slot), scope.late("clock"))
