"""NumPy's ufuncs that are easiest said in Python, by their names. The operands come promoted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

NAMES = "sign signbit fmin fmax deg2rad radians rad2deg degrees positive heaviside".split()
NAMES += "logical_and logical_or logical_xor logical_not".split()


def sign(x: Any) -> Any:
    return x if x != x else type(x)(int(x > 0) - int(x < 0))


def signbit(x: Any) -> Any:
    return np.bool_(math.copysign(1.0, x) < 0)


def fmin(a: Any, b: Any) -> Any:
    return a if a <= b or b != b else b


def fmax(a: Any, b: Any) -> Any:
    return a if a >= b or b != b else b


def radians(x: Any) -> Any:
    return _scaled(x, math.pi, 180)


def degrees(x: Any) -> Any:
    return _scaled(x, 180, math.pi)


def _scaled(x: Any, top: float, bottom: float) -> Any:
    wide: Any = np.float32 if type(x) is np.float16 else type(x)
    return type(x)(wide(x) * (wide(top) / wide(bottom)))


deg2rad, rad2deg = radians, degrees


def positive(x: Any) -> Any:
    return +x


def heaviside(x: Any, at_zero: Any) -> Any:
    return x if x != x else at_zero if x == 0 else type(x)(x > 0)


def logical_and(a: Any, b: Any) -> Any:
    return np.bool_(a) & np.bool_(b)


def logical_or(a: Any, b: Any) -> Any:
    return np.bool_(a) | np.bool_(b)


def logical_xor(a: Any, b: Any) -> Any:
    return np.bool_(a) ^ np.bool_(b)


def logical_not(a: Any) -> Any:
    return ~np.bool_(a)
