"""Numbers as arrays store them, where that is not how a machine holds them: float16, and swapped bytes."""

from __future__ import annotations

from functools import reduce

import numpy as np

from spar.kernel import ir
from spar.kernel.builder import Builder
from spar.kernel.ir import F32, F64, I64, Value

_EXPONENT, _HALF_INFINITY = 0x7FF << 52, 0x7C00
_TO_HALF_EXPONENT = 2.0**-1008  # lines a double's exponent and fraction up with a float16's


def round_to_half(b: Builder, value: Value) -> Value:
    """The nearest float16, as a float32. Adding and removing a large number drops the low bits."""
    size = b.fabs(wide := b.cast(value, F64))
    power = b.compute("bits", b.and_(b.compute("bits", size, type=I64), _EXPONENT), type=F64)
    large = b.mul(b.select(b.lt(power, 2.0**-14), 2.0**-14, power), 2.0**42)
    rounded = b.select(b.le(65520.0, size), float("inf"), b.sub(b.add(size, large), large))
    return b.cast(b.copysign(rounded, wide), F32)


def _swap(b: Builder, value: Value) -> Value:
    top = 8 * (value.type.itemsize - 1)
    return reduce(b.or_, [b.shl(b.and_(b.shr(value, low), 255), top - low) for low in range(0, top + 1, 8)])


def decode(b: Builder, raw: Value, stored: ir.Type) -> Value:
    """`raw` is an unsigned integer with the element's bytes."""
    raw = raw if stored.isnative else _swap(b, raw)
    if stored.type is not np.float16:
        type = np.dtype(stored.type)
        return b.compute("bits", raw, type=type) if type.kind == "f" else b.cast(raw, type)
    size = b.cast(b.and_(raw, 0x7FFF), I64)
    finite = b.div(b.compute("bits", b.shl(size, 42), type=F64), _TO_HALF_EXPONENT)
    odd = b.select(b.eq(size, _HALF_INFINITY), ir.const(F64, float("inf")), float("nan"))
    value = b.cast(b.select(b.lt(size, _HALF_INFINITY), finite, odd), F32)
    return b.select(b.lt(raw, 0x8000), value, b.neg(value))


def encode(b: Builder, value: Value, stored: ir.Type) -> Value:
    type = np.dtype(f"u{stored.itemsize}")
    if stored.type is np.float16:
        size = b.compute("bits", b.mul(b.fabs(b.cast(value, F64)), _TO_HALF_EXPONENT), type=I64)
        odd = b.select(b.is_nan(value), ir.const(I64, 0x7E00), _HALF_INFINITY)
        sign = b.select(b.lt(b.copysign(1, value), 0), ir.const(I64, 0x8000), 0)
        raw = b.cast(b.or_(b.select(b.is_finite(value), b.shr(size, 42), odd), sign), type)
    else:
        raw = b.compute("bits", value, type=type) if value.type.kind == "f" else b.cast(value, type)
    return raw if stored.isnative else _swap(b, raw)
