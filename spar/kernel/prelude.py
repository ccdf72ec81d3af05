"""Operations that are easiest said in Python. The front end inlines them like any user's helper."""

from __future__ import annotations

import math
import sys
from typing import Any

# The built-in `sum` carries the rounding error of Python floats along.
SUM_COMPENSATES, SUM_COMPENSATES_INTS = sys.version_info >= (3, 12), sys.version_info >= (3, 14)


def power(base: Any, exponent: Any, result: Any) -> Any:
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def int_power(base: int, exponent: int, one: int) -> Any:
    return power(base, exponent, one) if exponent >= 0 else float(base) ** exponent


def builtin_pow(base: Any, exponent: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exponent
    assert exponent >= 0 and type(base) is int and type(exponent) is int and type(mod) is int
    result, base = 1 % mod, base % mod
    while exponent:
        if exponent & 1:
            result = result * base % mod
        exponent >>= 1
        base = base * base % mod
    return result


def builtin_divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


def complex_quotient(a: Any, b: Any, c: Any, d: Any) -> Any:
    """(a + bj) / (c + dj) by Smith's method, as CPython has it."""
    if abs(c) >= abs(d):
        ratio = d / c if c else c
        scale = c + d * ratio if c else abs(c)
        return (a + b * ratio) / scale, (b - a * ratio) / scale
    ratio = c / d
    scale = c * ratio + d
    return (a * ratio + b) / scale, (b * ratio - a) / scale


def gcd(a: int, b: int) -> int:
    a, b = abs(int(a | 0)), abs(int(b | 0))  # `| 0` raises for a float, as math.gcd does
    while b:
        a, b = b, a % b
    return a


def isqrt(n: int) -> int:
    n = int(n | 0)
    root = int(math.sqrt(n))
    return root - 1 if root * root > n else root


def log(x: float, base: Any = None) -> float:
    return natural_log(x) if base is None else natural_log(x) / natural_log(base)


def natural_log(x: float) -> float:
    """Stands for the primitive."""
    return math.log(x)


def radians(x: float) -> float:
    return float(x) * (math.pi / 180)


def degrees(x: float) -> float:
    return float(x) * (180 / math.pi)


def builtin_sum(values: Any, start: Any = 0) -> Any:
    lost = 0.0
    for value in values:
        if SUM_COMPENSATES and type(start) is float:
            if type(value) is float or (SUM_COMPENSATES_INTS and type(value) is int):
                total = start + value
                lost += (start - total) + value if abs(start) >= abs(value) else (value - total) + start
            elif type(value) is not int and type(value) is not bool and lost and math.isfinite(lost):
                start, lost = start + lost, 0.0
        start = start + value
    return start + lost if type(start) is float and lost and math.isfinite(lost) else start


def builtin_any(values: Any) -> bool:
    for value in values:
        if value:
            return True
    return False


def builtin_all(values: Any) -> bool:
    for value in values:
        if not value:
            return False
    return True


def contains(values: Any, wanted: Any) -> bool:
    for value in values:
        if value == wanted:
            return True
        assert wanted == wanted  # Python would look for this very NaN object
    return False


def fold(function: Any, values: Any) -> Any:
    result = values[0]
    for value in values:
        result = function(result, value)
    return result


def fold_array(function: Any, array: Any, result: Any) -> Any:
    for part in array:
        result = function(result, part) if array.ndim == 1 else fold_array(function, part, result)
    return result


def dot(a: Any, b: Any) -> Any:
    assert len(a) == len(b)
    products = a * b
    total = products.dtype.type(0)
    for product in products:
        total += product
    return total
