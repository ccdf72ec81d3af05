"""`spar.reduce()` updates, and the variables that outlive the loop, as reductions.

Each is joined in any order on the device. Where order matters, the state holds the iteration's
rank. The host then applies what the launch gave to the target, with Python's own operator.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from spar.kernel import arrays, ir, numbers, operators, statements
from spar.kernel.builder import Builder
from spar.kernel.context import Context
from spar.kernel.expressions import evaluate
from spar.kernel.flow import Unsupported, options_of
from spar.kernel.host import Place
from spar.kernel.ir import BOOL, FALSE, I64, TRUE, U64, Value, const
from spar.kernel.outcomes import ArrayTarget, Choice, Kept, Part, Target, Within
from spar.kernel.values import (
    UNBOUND,
    Complex,
    Host,
    Known,
    Number,
    Range,
    Scalar,
    Static,
    Tuple,
    Union,
    View,
    is_complex_kind,
    is_number_kind,
    leaf_type,
    leaves,
    skeleton,
)
from spar.updates import Update

Join = Callable[[Builder, list[Value], list[Value]], list[Value]]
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
            statements.with_cells(cx, target, partial(self._add_to_array, update))
            return True
        if isinstance(target, ast.Name) and cx.frame.variable(target.id):
            if not isinstance(own := evaluate(cx, target), View):
                return False
            self._add_to_array(update, own)
            return True
        place = self._place(target)
        path = cx.host.peek(place)
        if path is None:
            cx.fail(f"`{ast.unparse(target)}` has no value before the loop")
        if cx.host.fix(f"type({path})") is np.ndarray:
            whole = cx.host.read(path, ast.unparse(target))
            assert isinstance(whole, View)
            self._add_to_array(update, whole)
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
        host, deferring = self.cx.host, self.cx.deferring
        holders = tuple((host.keep(place.holder), place.key, place.in_dict) for place in places)
        made = Target(holders, operator, target_first, host.keep(deferring.path) if deferring else None, [])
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
        join: Join,
        state: list[Value],
    ) -> None:
        """`state[0]` says whether there is an update at all."""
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
        if operator not in operators.SYMBOLS:
            self._pick(self._target((place,), operator, update.target_first), value)
            return
        if not (numbers.is_numeric(value) and is_number_kind(kind)):
            raise Unsupported(f"`{operator}` reduces numbers only, and `{place.key}` is a {kind.__name__}")
        target = self._target((place,), operator.replace("-", "+"))
        total = self._operand(operator, kind, value)
        kinds = {total.kind, *(cx.type_of(part.example) for part in target.parts)}
        if len(kinds) > 1 and not kinds <= _ADDS_LOOSELY:
            raise Unsupported(f"the updates of `{place.key}` have types whose order matters")
        state = leaves(total)
        op = operators.SYMBOLS[target.operator]
        identity = [_identity(op, leaf.type) for leaf in state]
        form, join = "plain", partial(_join_each, op)
        if total.kind is int and op == "add":
            form, join, identity = "wide", _join_wide, [const(U64, 0), const(I64, 0)]
            state = [cx.ir.cast(state[0], U64), cx.ir.shr(state[0], 63)]
        elif total.kind is int and op == "mul":
            form, join, identity, state = "checked", _join_checked, [*identity, TRUE], [*state, TRUE]
        elif isinstance(total, Complex) and op == "mul":
            join, identity = _join_complex_product, [identity[0], const(total.imag.type, 0)]
        self._accumulate(target, form, total, [FALSE, *identity], join, [TRUE, *state])

    def _operand(self, operator: str, kind: type, value: Known) -> Scalar:
        """The operand as it would be converted beside a target of this kind, negated for `-`."""
        cx, name = self.cx, operators.SYMBOLS[operator]
        kind = numbers.common_kind(cx, name, kind, cx.type_of(value))
        if operator in "&|^" and leaf_type(kind).kind == "f":
            cx.fail("a bitwise operator on a float")
        value = numbers.convert(cx, value, kind)
        value = numbers.unary(cx, "neg", value) if operator == "-" else value
        assert isinstance(value, Scalar)
        return value

    def _pick(self, target: Target, value: Known) -> None:
        """`min`, `max`, `and` and `or` keep one operand: the best, and of equals the first or the last."""
        cx, b, present = self.cx, self.cx.ir, TRUE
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
                    present = b.eq(key, key)  # type: ignore[assignment]
                elif key.type.kind == "f":
                    cx.guard(b.eq(key, key), f"a NaN makes `{target.operator}` depend on the order")
        self._keep(target, value, keys, present)

    def _keep(self, target: Target, value: Known, keys: list[Value], present: Value) -> None:
        payload = leaves(example := self._returnable(value))
        state = [present, self.order, *payload, *(keys if target.operator in ("and", "or") else ())]
        ranks = list(range(len(state) - len(keys), len(state)))
        identity = [const(each.type, 0) for each in state]
        self._accumulate(target, "picked", example, identity, partial(_join_best, target, ranks), state)

    def _returnable(self, value: Known) -> Known:
        """The value as the host will rebuild it, with indices into the binder's objects for what stays there."""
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
        raise Unsupported(
            f"a {self.cx.type_of(value).__name__} made in the loop would outlive it; put the loop in a function"
        )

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

    def _add_to_array(self, update: Update, cells: View) -> None:
        for operand in update.operands:
            add = partial(self._add_to_cell, update, bool(cells.shape))
            value = evaluate(self.cx, operand)
            if cells.shape and (cells.containers or update.operator not in operators.SYMBOLS):
                raise Unsupported(f"`{update.operator}` of whole rows or lists is not compiled")
            if cells.shape and not isinstance(update.target, ast.Subscript) and not update.in_place:
                raise Unsupported(f"write `{ast.unparse(update.target)} {update.operator}= ...` for an array")
            self.cx.flow.dispatch(lambda v, add=add: arrays.for_each_element(self.cx, cells, v, add), value)

    def _add_to_cell(self, update: Update, in_place: bool, cell: View, value: Known) -> None:
        cx, b, name = self.cx, self.cx.ir, cell.buffer.name
        if not isinstance(value, Scalar):
            raise Unsupported(f"the cells of `{name}` can be reduced with numbers only")
        operator, listed = update.operator, cx.host.is_table(cell.buffer)
        if not (cx.host.ask(f"{cx.host.buffers[cell.buffer]}.flags.writeable")):
            raise Unsupported(f"`{name}` cannot be written")
        if operator in ("and", "or") and leaf_type(cell.kind) == leaves(value)[0].type == BOOL:
            operator = "&" if operator == "and" else "|"
        if operator in operators.SYMBOLS:
            value = self._operand(operator, cell.kind, value)
            op = operators.SYMBOLS[operator.replace("-", "+")]
            if in_place:
                arrays.require_in_place(cx, cell, value.kind)
            if value.kind is int and op == "add":  # the partial sum must not wrap
                numbers.require_fit(cx, leaves(value)[0], ir.I32)
            order_matters = _class(value.kind) != _class(cell.kind) and not listed
            if order_matters or (op == "mul" and (value.kind is int or isinstance(value, Complex))):
                raise Unsupported(f"`{operator}` of {value.kind.__name__} into `{name}` depends on the order")
        elif operator in ("min", "max") and isinstance(value, Number) and not is_complex_kind(cell.kind):
            op = operator
            if listed and value.kind is not cell.kind:
                raise Unsupported(f"`{operator}` would mix two kinds of number in `{name}`")
            if value.value.type.kind == "f":
                if not update.target_first:
                    cx.guard(b.eq(value.value, value.value), f"a NaN makes `{operator}` depend on the order")
                zero = b.and_(b.eq(value.value, 0), b.lt(b.copysign(1, value.value), 0))
                cx.guard(b.not_(zero), f"-0.0 makes `{operator}` depend on the order")
            elif leaf_type(cell.kind).kind in "iu":
                numbers.require_fit(cx, value.value, leaf_type(cell.kind))
            if (
                _class(cell.kind) == "b" != _class(value.kind)
                or _class(cell.kind) == "i"
                and _class(value.kind) == "f"
            ):
                raise Unsupported(f"`{operator}` of {value.kind.__name__} into `{name}` depends on the order")
            value = numbers.real(cx, value, cell.kind)
        else:
            raise Unsupported(f"`{operator}` on the cells of `{name}` is compiled for bools only")
        arrays.store(cx, cell, self._partial(cell, op, value.kind, update.target_first), value)

    def _partial(self, cell: View, op: str, kind: type, target_first: bool) -> ir.Buffer:
        host, type = self.cx.host, leaf_type(kind)
        if type == BOOL:
            op = {"add": "or_", "max": "or_", "mul": "and_", "min": "and_"}.get(op, op)
        if type.itemsize < 4:  # devices update whole words, and the low bits come out the same
            type = ir.I32
        if (known := self.array_targets.get(cell.buffer)) is None:
            identity = _identity(op, leaf_type(kind) if op in ("min", "max") else type)
            strides = (*[None] * (len(cell.buffer.strides) - 1), type.itemsize)
            buffer = ir.Buffer(cell.buffer.name, type, strides, op, const(type, identity.value))
            host.buffers[buffer] = host.buffers[cell.buffer]
            deferred = host.keep(self.cx.deferring.path) if self.cx.deferring else None
            known = ArrayTarget(buffer, host.keep(host.source_of(cell.buffer)), kind, target_first, deferred)
            self.array_targets[cell.buffer] = known
        same_kind = (
            known.kind is kind or not host.is_table(cell.buffer) and _class(known.kind) == _class(kind)
        )
        if (known.buffer.operator, known.buffer.type, known.target_first) != (
            op,
            type,
            target_first,
        ) or not same_kind:
            raise Unsupported(f"`{cell.buffer.name}` is reduced in two different ways")
        return known.buffer


_PLAIN_SETTERS = (object.__setattr__, type.__setattr__)


def _class(kind: type) -> str:
    return np.dtype(kind).kind.replace("u", "i")


def _comparable(value: Known) -> list[Value]:
    if isinstance(value, Tuple):
        return [key for item in value.items for key in _comparable(item)]
    if not isinstance(value, Number):
        raise Unsupported("`min` and `max` reduce real numbers, and tuples of them")
    return [value.value]


def _identity(op: str, type: ir.Type) -> ir.Const:
    if op in ("min", "max"):
        return const(type, ((-np.inf, np.inf) if type.kind == "f" else ir.limits(type))[op == "min"])
    return const(type, {"add": -0.0, "mul": 1, "and_": -1}.get(op, 0))


def _join_each(op: str, b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    if left[1].type == BOOL:
        op = {"add": "or_", "mul": "and_"}.get(op, op)
    return [b.compute(op, x, y) for x, y in zip(left[1:], right[1:], strict=True)]


def _join_wide(b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    """A sum of Python ints, in 128 bits."""
    low = b.add(left[1], right[1])
    return [low, b.add(b.add(left[2], right[2]), b.cast(b.lt(low, right[1]), I64))]


def _join_checked(b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    """A product of Python ints, and whether it still fits."""
    return [b.mul(left[1], right[1]), b.and_(b.and_(left[2], right[2]), b.mul_fits(left[1], right[1]))]


def _join_complex_product(b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    return list(numbers.complex_product(b, *left[1:], *right[1:]))


def _join_best(
    target: Target, keys: list[int], b: Builder, left: list[Value], right: list[Value]
) -> list[Value]:
    later_wins: Value = const(BOOL, not target.target_first)
    if target.operator in ("and", "or") and target.target_first:  # until one of them settles it
        later_wins = b.not_(right[keys[0]])
    take = b.select(later_wins, b.le(left[1], right[1]), b.lt(right[1], left[1]))
    for key in reversed(keys):
        worse, better = (right[key], left[key]) if target.operator == "min" else (left[key], right[key])
        take = b.or_(b.lt(worse, better), b.and_(b.eq(worse, better), take))
    take = b.and_(right[0], b.or_(b.not_(left[0]), take))
    return [b.select(take, y, x) for x, y in zip(left[1:], right[1:], strict=True)]
