"""How two states of a reduction become one, in any order.

A state's first slot says whether it holds an update at all. A join is given both states whole,
and returns the other slots.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from spar.kernel import errstate, ir, numbers
from spar.kernel.builder import Builder
from spar.kernel.context import Context
from spar.kernel.ir import BOOL, I64, Value, const
from spar.kernel.outcomes import Target
from spar.kernel.values import Known, Number, Scalar, leaf_type

Join = Callable[[Builder, list[Value], list[Value]], list[Value]]
OPS_OF = {"+": "add", "-": "add", "*": "mul", "&": "and_", "|": "or_", "^": "xor"}
ON_BOOLS = {"add": "or_", "max": "or_", "mul": "and_", "min": "and_"}


def operand_for(cx: Context, operator: str, kind: type, value: Known) -> Scalar:
    """The operand as it would be converted beside a target of this kind, negated for `-`."""
    kind = numbers.common_kind(cx, "sub" if operator == "-" else OPS_OF[operator], kind, cx.type_of(value))
    if issubclass(kind, np.generic) and errstate.is_strict(cx):
        cx.fail(errstate.REASON)
    if kind is int and operator in "+&|^" and isinstance(value, Number) and value.value.type == ir.U64:
        return value
    if operator in "&|^" and leaf_type(kind).kind == "f":
        cx.fail("a bitwise operator on a float")
    value = numbers.convert(cx, value, kind)
    value = numbers.unary(cx, "neg", value) if operator == "-" else value
    assert isinstance(value, Scalar)
    return value


def identity_of(op: str, type: ir.Type) -> ir.Const:
    if op in ("min", "max"):
        return const(type, ((-math.inf, math.inf) if type.kind == "f" else ir.limits(type))[op == "min"])
    return const(type, {"add": -0.0, "mul": 1, "and_": -1}.get(op, 0))


def slot_by_slot(op: str, b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    op = ON_BOOLS.get(op, op) if left[1].type == BOOL else op
    return [b.compute(op, x, y) for x, y in zip(left[1:], right[1:], strict=True)]


def wide_sum(b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    """Of Python ints, in 128 bits."""
    low = b.add(left[1], right[1])
    return [low, b.add(b.add(left[2], right[2]), b.cast(b.lt(low, right[1]), I64))]


def checked_product(b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    """Of Python ints, and whether it still fits."""
    return [b.mul(left[1], right[1]), b.and_(b.and_(left[2], right[2]), b.mul_fits(left[1], right[1]))]


def complex_product(b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    return list(numbers.complex_product(b, *left[1:], *right[1:]))


def best(target: Target, keys: int, b: Builder, left: list[Value], right: list[Value]) -> list[Value]:
    """Compares the last `keys` slots. The second slot is the iteration's rank, which settles a tie."""
    later_wins: Value = const(BOOL, not target.target_first)
    if target.operator in ("and", "or") and target.target_first:  # until one of them settles it
        later_wins = b.not_(right[-1])
    take = b.select(later_wins, b.le(left[1], right[1]), b.lt(right[1], left[1]))
    for key in range(-1, -keys - 1, -1):
        worse, better = (right[key], left[key]) if target.operator == "min" else (left[key], right[key])
        take = b.or_(b.lt(worse, better), b.and_(b.eq(worse, better), take))
    take = b.and_(right[0], b.or_(b.not_(left[0]), take))
    return [b.select(take, y, x) for x, y in zip(left[1:], right[1:], strict=True)]
