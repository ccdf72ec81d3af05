"""`spar.reduce()` updates, and the variables that outlive the loop, as reductions.

Each is joined in any order on the device. Where order matters, the state holds the iteration's
rank. The host then applies what the launch gave to the target, with Python's own operator.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from spar.kernel import ir, joins, numbers, operators, statements
from spar.kernel.builder import Builder
from spar.kernel.cell_reductions import add_to_cells
from spar.kernel.context import Context
from spar.kernel.expressions import evaluate
from spar.kernel.flow import Unsupported, options_of
from spar.kernel.host import Place
from spar.kernel.ir import FALSE, I64, TRUE, U64, Value, const
from spar.kernel.outcomes import ArrayTarget, Choice, Kept, Part, Target, Within
from spar.kernel.values import (
    UNBOUND,
    Complex,
    Host,
    Known,
    Number,
    Range,
    Static,
    Tuple,
    Union,
    View,
    is_number_kind,
    leaves,
    skeleton,
)
from spar.updates import Update

_PLAIN_SETTERS: tuple[object, ...] = (object.__setattr__, type.__setattr__)
# Sums of these kinds may be mixed, since only their rounding depends on the order.
_ADDS_LOOSELY = {int, float, complex, np.int64, np.float32, np.float64, np.complex64, np.complex128}


class Reductions:
    def __init__(self, cx: Context, order: Value) -> None:
        self.cx, self.order = cx, order
        self.targets: dict[tuple[Place, ...], Target] = {}
        self.array_targets: dict[ir.Buffer, ArrayTarget] = {}
        self._parts: dict[Hashable, Part] = {}

    def add(self, update: Update) -> bool:
        """Compiles an update. False if its target is the iteration's own, and needs no reduction."""
        cx, target = self.cx, update.target
        cx.effects += 1
        if isinstance(target, ast.Subscript):
            statements.with_cells(cx, target, partial(add_to_cells, cx, update))
            return True
        if isinstance(target, ast.Name) and cx.frame.variable(target.id):
            if not isinstance(own := evaluate(cx, target), View):
                return False
            add_to_cells(cx, update, own)
            return True
        place = self._place(target)
        path = cx.host.peek(place)
        if path is None:
            cx.fail(f"`{ast.unparse(target)}` has no value before the loop")
        if cx.host.fix(f"type({path})") in (np.ndarray, np.memmap):
            whole = cx.host.read(path, ast.unparse(target))
            assert isinstance(whole, View)
            add_to_cells(cx, update, whole)
            return True
        for operand in update.operands:
            stores, value = cx.stores, evaluate(cx, operand)
            if update.operator in ("and", "or") and stores != cx.stores:
                raise Unsupported(f"the operand of `{update.operator}` may write to an array")
            cx.flow.dispatch(partial(self._add_to_scalar, update, place, type(cx.host.sample(path))), value)
        return True

    def _place(self, target: ast.expr) -> Place:
        cx = self.cx
        if isinstance(target, ast.Name):
            return cx.host.place(cx.frame.function, cx.frame.mangled(target.id))
        if not (isinstance(target, ast.Attribute) and isinstance(owner := evaluate(cx, target.value), Host)):
            raise Unsupported(f"`{ast.unparse(target)}` cannot be the target of a reduction")
        place = operators.field(cx, owner, cx.frame.mangled(target.attr))
        if not place.in_dict and type(cx.host.sample(owner.path)).__setattr__ not in _PLAIN_SETTERS:
            raise Unsupported(f"assigning `{ast.unparse(target)}` runs its class's `__setattr__`")
        return place

    def _target(self, places: tuple[Place, ...], operator: str, target_first: bool = True) -> Target:
        holders = tuple((self.cx.host.keep(place.holder), place.key, place.in_dict) for place in places)
        made = Target(holders, operator, target_first, self.cx.deferred(), [])
        known = self.targets.setdefault(places, made)
        if known[:4] != made[:4]:
            raise Unsupported(f"`{places[0].key}` is reduced in two different ways")
        return known

    def _accumulate(
        self,
        target: Target,
        form: str,
        example: Known,
        identity: list[ir.Const],
        join: joins.Join,
        state: list[Value],
    ) -> None:
        key = (id(target), form, skeleton(example))
        if key not in self._parts:
            builder = Builder()
            left, right = ([Value(each.type) for each in identity] for _ in range(2))
            joined = [builder.or_(left[0], right[0]), *join(builder, left, right)]
            self._parts[key] = Part(form, example, ir.Reduction(identity, left, right, builder.body, joined))
            target.parts.append(self._parts[key])
        self.cx.ir.emit(ir.Accumulate(state, [], self._parts[key].reduction))

    def _add_to_scalar(self, update: Update, place: Place, kind: type, value: Known) -> None:
        cx, operator = self.cx, update.operator
        if operator not in joins.OPS_OF:
            self._pick(self._target((place,), operator, update.target_first), value)
            return
        if not (numbers.is_numeric(value) and is_number_kind(kind)):
            raise Unsupported(f"`{operator}` reduces numbers only, and `{place.key}` is a {kind.__name__}")
        target = self._target((place,), operator.replace("-", "+"))
        total = joins.operand_for(cx, operator, kind, value)
        kinds = {total.kind, *(cx.type_of(part.example) for part in target.parts)}
        if len(kinds) > 1 and not kinds <= _ADDS_LOOSELY:
            raise Unsupported(f"the updates of `{place.key}` have types whose order matters")
        state, op = leaves(total), joins.OPS_OF[operator]
        identity = [joins.identity_of(op, leaf.type) for leaf in state]
        form = "plain"
        join: joins.Join = partial(joins.slot_by_slot, op)
        if total.kind is int and op == "add":
            form, join, identity = "wide", joins.wide_sum, [const(U64, 0), const(I64, 0)]
            state = [cx.ir.cast(state[0], U64), cx.ir.shr(state[0], 63)]
        elif total.kind is int and op == "mul":
            form, join, identity, state = "checked", joins.checked_product, [*identity, TRUE], [*state, TRUE]
        elif isinstance(total, Complex) and op == "mul":
            join, identity = joins.complex_product, [identity[0], const(total.imag.type, 0)]
        self._accumulate(target, form, total, [FALSE, *identity], join, [TRUE, *state])

    def _pick(self, target: Target, value: Known) -> None:
        """`min`, `max`, `and` and `or` keep one operand: the best, and of equals the first or the last."""
        cx, b = self.cx, self.cx.ir
        present: Value = TRUE
        if target.operator in ("and", "or"):
            true = operators.truth(cx, value)
            keys = [true if target.operator == "or" else b.not_(true)]
        else:
            if isinstance(value, Tuple) and any(len(options_of(item)) > 1 for item in value.items):
                cx.flow.dispatch(lambda *items: self._pick(target, replace(value, items=items)), *value.items)
                return
            keys = _comparable(value)
            for key in keys:
                if key.type.kind == "f" and isinstance(value, Number) and target.target_first:
                    present = b.eq(key, key)  # a NaN never beats the target
                elif key.type.kind == "f":
                    cx.guard(b.eq(key, key), f"a NaN makes `{target.operator}` depend on the order")
        self._keep(target, value, keys, present)

    def _keep(self, target: Target, value: Known, keys: list[Value], present: Value) -> None:
        payload = leaves(example := self._returnable(value))
        state = [present, self.order, *payload, *(keys if target.operator in ("and", "or") else ())]
        identity = [const(each.type, 0) for each in state]
        self._accumulate(target, "picked", example, identity, partial(joins.best, target, len(keys)), state)

    def _returnable(self, value: Known) -> Known:
        """The value as the host will rebuild it. What stays there is named by its index."""
        host = self.cx.host
        match value:
            case Tuple(items):
                return replace(value, items=tuple(map(self._returnable, items)))
            case Union(options=options):
                tags = tuple(self.cx.flow.holds(value, option) for option in options)
                return Choice(tags, tuple(map(self._returnable, options)))
            case Host(path):
                return Kept(host.keep(path))
            case View():
                return Within(host.keep(host.source_of(value.buffer)), value)
            case Number() | Complex() | Static() | Range():
                return value
        kind = self.cx.type_of(value).__name__
        raise Unsupported(f"a {kind} made in the loop would outlive it; put the loop in a function")

    def export(self, places: dict[str, Place], is_last: Value | None) -> None:
        """Notes the variables at the end of an iteration. One that is always set matters only in the last."""
        cx, flow = self.cx, self.cx.flow
        values = {name: flow.variables.get(cx.frame.variable(name), UNBOUND) for name in sorted(places)}
        always = [name for name, value in values.items() if is_last and UNBOUND not in options_of(value)]

        def keep(names: list[str], *options: Known) -> None:
            if UNBOUND not in options:
                target = self._target(tuple(places[name] for name in names), "=", target_first=False)
                self._keep(target, Tuple(options), [], TRUE)

        if always and is_last:
            flow.when(is_last, lambda: keep(always, *[values[name] for name in always]), lambda: None)
        for name in sorted(values.keys() - always):
            flow.dispatch(partial(keep, [name]), values[name])


def _comparable(value: Known) -> list[Value]:
    if isinstance(value, Tuple):
        return [key for item in value.items for key in _comparable(item)]
    if not isinstance(value, Number):
        raise Unsupported("`min` and `max` reduce real numbers, and tuples of them")
    return [value.value]
