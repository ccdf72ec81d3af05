"""Stores that need a check first: an int that may outgrow its column, and a `reduce` into a field."""

from __future__ import annotations

from spar.excerpts import one_of
from spar.kernel import integers, ir, numbers
from spar.kernel.cell_reductions import refuse_minus_zero
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.ir import I32, I64, Const, Value
from spar.kernel.joins import OPS_OF
from spar.kernel.values import Known, Number
from spar.patterns.population.schema import INT, Kind, Leaf
from spar.patterns.population.scope import scope_of
from spar.updates import Update

_ON_BOOLS = dict.fromkeys(("or", "|", "max"), True) | dict.fromkeys(("and", "&", "min"), False)  # what sticks


def require_fit(cx: Context, leaf: Leaf, value: Value) -> None:
    """Where the guard fails, the host widens the column and runs the call again."""
    plan, (low, high) = scope_of(cx).plan, ir.limits(I32)
    if isinstance(value, Const) and not low <= value.value <= high:
        plan.widen(leaf)
    if plan.numbers(leaf, INT).dtype == I32:
        known = next((reason for reason, each in plan.too_narrow.items() if each == leaf), None)
        reason = known or f"`{leaf}` outgrows 32 bits (column {len(plan.too_narrow)})"
        plan.too_narrow[reason] = leaf
        numbers.require_between(cx, value, low, high, reason)


def reduce(cx: Context, leaf: Leaf, index: Value, update: Update, operand: Known) -> None:
    """Only where every order of the updates leaves the very same number."""
    scope, b, operator = scope_of(cx), cx.ir, update.operator
    scope.require_visit(f"updates `{leaf}`")
    kinds, no_number = scope.plan.kinds(leaf), f"`{leaf}` is reduced before it has been given a number"
    if not (held := [kind for kind in kinds if kind.sort == "number"]):
        if any(kind.is_shape for kind in kinds):
            raise Unsupported(
                f"only a real number is reduced, and `{leaf}` is none. Pack its parts into one int."
            )
        cx.fail(no_number)
    kind, operand = held[0], numbers.plain(operand)
    is_whole = kind == INT and operator in "+-" and cx.type_of(operand) is bool
    if (
        held[1:]
        or kind.detail
        or not (isinstance(operand, Number) and (operand.kind is kind.type or is_whole))
    ):
        types = " or ".join(one_of(each.type) for each in held)
        raise Unsupported(
            f"`{leaf}` is {types}, and is reduced with {one_of(cx.type_of(operand))}. Use one type."
        )
    if kinds[1:]:
        cx.guard(b.eq(scope.load(leaf.codes, index), scope.plan.code(leaf, kind)), no_number)
    value, dtype = operand.value, scope.plan.numbers(leaf, kind).dtype
    if dtype == ir.BOOL and operator in _ON_BOOLS:
        column, sticks = scope.plan.numbers(leaf, kind), ir.const(ir.BOOL, _ON_BOOLS[operator])
        cx.flow.when(b.eq(value, sticks), lambda: scope.store(column, index, sticks), lambda: None)
    elif dtype.kind == "f" and operator in ("min", "max"):
        for each in (value, scope.load(scope.plan.numbers(leaf, kind), index)):
            cx.guard(b.eq(each, each), f"a NaN makes `{operator}` depend on the order")
            refuse_minus_zero(cx, each, operator)
        scope.update(scope.buffer(scope.plan.numbers(leaf, kind)), index, operator, value)
    elif dtype.kind in "iu" and dtype.itemsize >= 4 and operator not in ("*", "and", "or"):
        _reduce_integer(cx, leaf, index, kind, operator, operand)
    else:
        fix = "Add ints, in fixed point if need be, or have each object sum up its own." * (operator in "+-")
        raise Unsupported(
            f"`{operator}` into `{leaf}`, which is {one_of(kind.type)}, depends on the order. {fix}".strip()
        )


def _reduce_integer(
    cx: Context, leaf: Leaf, index: Value, kind: Kind, operator: str, operand: Number
) -> None:
    scope, b, op = scope_of(cx), cx.ir, OPS_OF.get(operator, operator)
    value = integers.held_as(cx, operand) if kind == INT else operand.value
    if operator == "-":
        value = integers.exact(cx, "sub", ir.const(I64, 0), value) if kind == INT else b.sub(0, value)
    if kind == INT:
        require_fit(cx, leaf, value)
    may_overflow = kind == INT and op == "add"
    earlier = scope.update(scope.buffer(scope.plan.numbers(leaf, kind)), index, op, value, tells=may_overflow)
    if may_overflow:
        cx.guard(b.add_fits(earlier := b.cast(earlier, I64), value), integers.OVERFLOW)
        require_fit(cx, leaf, b.exact_add(earlier, value))
