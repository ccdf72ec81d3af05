"""Python ints, which never wrap, in 64 bits.

An int is an int64, or a uint64 once it is known to lie in 0..2**64. An operation that may not fit
gets a guard that lasts only while its exact result is used. A mask uses just the low bits, so it
works them out afresh with wrapping operations, and a hash's overflow guards fall away.
"""

from __future__ import annotations

from spar.kernel import ir
from spar.kernel.context import Context
from spar.kernel.ir import I64, U64, Const, Value, const
from spar.kernel.values import Known, Number, constant

OVERFLOW = "an int outgrows 64 bits"
_LOW, _HIGH = ir.limits(I64)


def _provisional(cx: Context, op: str, args: list[Value], type: ir.Type, *conditions: Value) -> Value:
    needed = [condition for condition in conditions if condition is not ir.TRUE]
    if not needed:
        return cx.ir.compute(op, *args, type=type)
    result = cx.ir.unsimplified(op, args, type)
    for condition in needed:
        cx.ir.require(condition, OVERFLOW, cx.position, protects=result)
    return result


def _between(cx: Context, value: Value, low: int, high: int) -> list[Value]:
    lowest, highest = ir.limits(value.type)
    return [
        cx.ir.le(low, value) if lowest < low else ir.TRUE,
        cx.ir.le(value, high) if highest > high else ir.TRUE,
    ]


def held_as(cx: Context, value: Known, type: ir.Type = I64) -> Value:
    if not isinstance(value, Number):  # a constant past 64 bits
        return _provisional(cx, "exact_cast", [const(U64, constant(value))], type, ir.FALSE)
    if value.value.type == type or (value.value.type.itemsize < 8 and type == I64):
        return cx.ir.cast(value.value, type)
    return _provisional(cx, "exact_cast", [value.value], type, *_between(cx, value.value, *ir.limits(type)))


def exact(cx: Context, op: str, left: Value, right: Value) -> Value:
    """`add`, `sub` or `mul` of two int64."""
    fixed, other = (right, left) if isinstance(right, Const) else (left, right)
    if not isinstance(fixed, Const):
        return _provisional(cx, f"exact_{op}", [left, right], I64, cx.ir.compute(f"{op}_fits", left, right))
    by = fixed.value  # then the test is a plain comparison
    if op == "mul":
        low, high = (_LOW, _HIGH) if by >= 0 else (_HIGH, _LOW)
        low, high = (-(-low // by), high // by) if by else (_LOW, _HIGH)
    elif op == "sub" and fixed is left:
        low, high = by - _HIGH, by - _LOW
    else:
        low, high = (_LOW - by, _HIGH - by) if op == "add" else (_LOW + by, _HIGH + by)
    return _provisional(cx, f"exact_{op}", [left, right], I64, *_between(cx, other, low, high))


def _low_bits(cx: Context, value: Value, bits: int, seen: dict[tuple[Value, int], Value]) -> Value:
    """An int64 that agrees with the exact value in that many low bits."""
    b, made = cx.ir, cx.ir.definitions.get(value)
    if (value, bits) in seen or made is None or made.args[-1].type not in (I64, U64):
        return seen.get((value, bits)) or b.cast(value, I64)
    op, last = made.op, made.args[-1]
    if op == "exact_cast":
        low = _low_bits(cx, last, bits, seen)
    elif op.startswith("exact_") or op in ("and_", "or_", "xor"):
        low = b.compute(op.removeprefix("exact_"), *[_low_bits(cx, arg, bits, seen) for arg in made.args])
    elif op == "select":
        low = b.select(made.args[0], *[_low_bits(cx, arg, bits, seen) for arg in made.args[1:]])
    elif op == "shr" and isinstance(last, Const) and bits + last.value <= 64:
        low = b.shr(_low_bits(cx, made.args[0], bits + last.value, seen), last.value)
    else:
        low = b.cast(value, I64)
    seen[value, bits] = low
    return low


def _is_mask(cx: Context, value: Known) -> bool:
    """Whether the value is known to lie in 0..2**64."""
    if not isinstance(value, Number):
        return False
    held = value.value
    if held in cx.host.params and held.type == I64:
        return cx.host.ask(f"{cx.host.params[held]} >= 0")
    return held.type.kind != "i" or (isinstance(held, Const) and held.value >= 0)


def _masked(cx: Context, value: Known, mask: Value) -> Value:
    bits = int(mask.value).bit_length() if isinstance(mask, Const) else 64
    low = _low_bits(cx, value.value if isinstance(value, Number) else held_as(cx, value), bits, {})
    type = U64 if mask.type == U64 else I64
    return cx.ir.and_(cx.ir.cast(low, type), cx.ir.cast(mask, type))


def binary(cx: Context, name: str, left: Known, right: Known) -> Value:
    b, fixed = cx.ir, constant(right)
    unsigned = [isinstance(each, Number) and each.value.type == U64 for each in (left, right)]
    is_power_of_two = fixed is not None and 0 < fixed <= 2**64 and fixed & (fixed - 1) == 0
    if name == "mod" and is_power_of_two:
        return _masked(cx, left, const(U64 if fixed > 2**63 else I64, fixed - 1))
    if name == "and_":
        for value, mask in sorted([(left, right), (right, left)], key=lambda pair: constant(pair[1]) is None):
            if isinstance(mask, Number) and _is_mask(cx, mask):
                return _masked(cx, value, mask.value)
    if name in ("lshift", "rshift") or (name == "floordiv" and is_power_of_two):
        count = const(I64, int(fixed).bit_length() - 1) if name == "floordiv" else held_as(cx, right)
        return _shift(cx, name == "lshift", left, count, unsigned[0])
    if name in ("add", "sub", "mul"):
        return exact(cx, name, held_as(cx, left), held_as(cx, right))
    type = U64 if any(unsigned) else I64
    x, y = held_as(cx, left, type), held_as(cx, right, type)
    if name in ("floordiv", "mod"):
        cx.guard(b.ne(y, 0), "division by zero")
    if name == "floordiv" and type == I64:
        cx.guard(b.or_(b.ne(y, -1), b.ne(x, _LOW)), OVERFLOW)
    result = b.compute(name, x, y)
    return b.cast(result, I64) if name == "mod" and not unsigned[1] else result


def _shift(cx: Context, is_left: bool, value: Known, count: Value, is_unsigned: bool) -> Value:
    b = cx.ir
    cx.guard(b.le(0, count), "a negative shift count")
    inside, limited = b.lt(count, 64), b.minimum(63, count)
    if is_left:
        factor = _provisional(
            cx, "exact_cast", [b.select(inside, b.shl(1, b.cast(limited, U64)), 0)], I64, b.le(count, 62)
        )
        return exact(cx, "mul", held_as(cx, value), factor)
    if not is_unsigned:
        return b.shr(held_as(cx, value), limited)
    shifted = b.select(inside, b.shr(held_as(cx, value, U64), b.cast(limited, U64)), 0)
    return b.cast(shifted, I64) if isinstance(count, Const) and count.value else shifted
