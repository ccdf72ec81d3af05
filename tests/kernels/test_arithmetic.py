"""Each operator and function, on each kind of number, beside Python's own answer."""

import itertools
import math
import os
import random
import warnings

import numpy as np
import pytest

import spar

KINDS = [bool, int, float, complex, np.bool_, np.int8, np.uint8, np.int16, np.int32, np.uint32]
KINDS += [np.int64, np.uint64, np.float32, np.float64, np.complex64, np.complex128]
WHOLE = [0, 1, -1, 2, 3, -7, 8, 63, 64, 127, -128, 255, 300, 2**31 - 1, -(2**31), 2**32 - 1, 2**40 + 3]
HUGE = [2**53 + 1, 2**63 - 1, -(2**63), 2**63 + 5, 2**64 - 1]
REAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.5, 0.1, 3.0, 1e-40, 5e-324, 16777217.0, -1e9]
ODD = [1e300, 2.0**53, math.inf, -math.inf, math.nan]

BINARY = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "**": lambda a, b: a**b,
    "<<": lambda a, b: a << b,
    ">>": lambda a, b: a >> b,
    "&": lambda a, b: a & b,
    "|": lambda a, b: a | b,
    "^": lambda a, b: a ^ b,
    "<": lambda a, b: a < b,
    ">=": lambda a, b: a >= b,
    "==": lambda a, b: a == b,
    "!=": lambda a, b: a != b,
    "min": lambda a, b: min(a, b) == a,
    "np.maximum": lambda a, b: np.maximum(a, b) + False,
    "np.add": lambda a, b: np.add(a, b),
}
UNARY = {
    "-": lambda a, _: -a,
    "~": lambda a, _: ~a,
    "abs": lambda a, _: abs(a),
    "not": lambda a, _: not a,
    "int": lambda a, _: int(a),
    "float": lambda a, _: float(a),
    "round": lambda a, _: round(a),
    "floor": lambda a, _: math.floor(a),
    "ceil": lambda a, _: math.ceil(a),
    "trunc": lambda a, _: math.trunc(a),
    "sqrt": lambda a, _: math.sqrt(a),
    "isqrt": lambda a, _: math.isqrt(a),
    "gcd": lambda a, _: math.gcd(a, 360),
    "isfinite": lambda a, _: math.isfinite(a),
    "radians": lambda a, _: math.radians(a),
    "square": lambda a, _: a**2,
    "modular power": lambda a, _: pow(a, 5, 1009),
    "by 7": lambda a, _: a // 7 + a % 7,
    "by -4": lambda a, _: a // -4 + a % 8,
    "np.uint8": lambda a, _: np.uint8(a),
    "np.float32": lambda a, _: np.float32(a),
    "np.floor": lambda a, _: np.floor(a),
    "np.abs": lambda a, _: np.abs(a),
    "np.clip": lambda a, _: np.clip(a, 1, 100),
}
CASES = [(name, a, b) for name in BINARY for a, b in itertools.product(KINDS, repeat=2)]
CASES += [(f"unary {name}", a, bool) for name in UNARY for a in KINDS]
EVERYDAY = [case for case in CASES if {*case[1:]} <= {int, float} or case[1:] == (float, bool)]
SAMPLE = CASES if os.environ.get("SPAR_TEST_ALL") else EVERYDAY + random.Random(0).sample(CASES, 100)


def samples(kind, extreme):
    dtype = np.dtype(kind)
    if dtype.kind == "b":
        return [kind(0), kind(1)]
    if dtype.kind in "iu":
        return [kind(n) for n in WHOLE + HUGE * extreme if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max]
    reals = REAL + ODD * extreme
    return [kind(x if dtype.kind == "f" else complex(x, reals[n * 5 % 9])) for n, x in enumerate(reals)]


def answers(function, left, right, extreme):
    """The operands for which Python gives a number of the usual type, and that number."""
    found = []
    with warnings.catch_warnings(action="ignore"):
        for a, b in itertools.product(samples(left, extreme), samples(right, extreme)):
            if function in (BINARY["**"], BINARY["<<"]) and {left, right} <= {int, bool} and b > 64:
                continue
            try:
                found.append((a, b, function(a, b)))
            except (ArithmeticError, TypeError, ValueError):
                continue
    kinds = [type(result) for *_, result in found]
    usual = max(kinds, key=kinds.count, default=None)
    return [row for row in found if type(row[2]) is usual and (usual is not int or abs(row[2]) < 2**62)]


def apply(function, left, right, out):
    with spar.pure():
        for i in range(len(out)):
            out[i] = last = function(left[i], right[i])
    return last


@pytest.mark.parametrize(("name", "left", "right"), SAMPLE, ids=lambda each: getattr(each, "__name__", each))
def test_bit_for_bit(oracle, name, left, right):
    function = BINARY.get(name) or UNARY[name.removeprefix("unary ")]
    is_complex = any(np.dtype(kind).kind == "c" for kind in (left, right))
    rows = answers(function, left, right, extreme=False)
    if (
        not rows
        or isinstance(rows[0][2], np.float16)
        or is_complex
        and name not in ("+", "-", "*", "/", "==", "!=", "unary -", "unary abs")
    ):
        pytest.skip("not an operation on these kinds")
    rounds = name in ("**", "unary square", "unary abs", "*", "/") and (
        is_complex or name in ("**", "unary square")
    )
    rounds &= (
        not (left is right is complex and name != "unary abs") and np.dtype(type(rows[0][2])).kind in "fc"
    )
    for extreme in (False, True)[: 1 if rounds and is_complex else 2]:
        a, b, results = zip(*answers(function, left, right, extreme) * 17, strict=True)
        arguments = function, list(a), list(b), np.zeros(len(a), type(results[0]))
        (want, (*_, expected)), (got, (*_, out)) = oracle.both(apply, *arguments)
        assert type(got) is type(want) and oracle.launches
        leaves_64_bits = (
            left is int
            or (left, name) == (bool, "<<")
            or name
            in (
                "unary np.uint8",
                "unary modular power",
                "unary gcd",
                "unary isqrt",
            )
        )
        assert not oracle.interpreted or extreme or (leaves_64_bits and name not in "+ - / // % < >= =="), (
            oracle.warnings
        )
        if rounds:
            usable = np.isfinite(expected) & (abs(expected) < 1e18) | (not is_complex)
            np.testing.assert_allclose(
                out[usable], expected[usable], rtol=30 * np.finfo(out.dtype).eps, atol=1e-37
            )
        else:
            wrong = [
                (x, y, p, q) for x, y, p, q in zip(a, b, out, expected, strict=True) if repr(p) != repr(q)
            ]
            assert not wrong[:3]


MATH = [
    *("sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 expm1 log log2 log10 log1p".split())
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("module", [math, np], ids=["math", "numpy"])
def test_transcendental_functions_agree_to_the_last_few_bits(oracle, module, dtype):
    def run(functions, x):
        out = np.zeros((len(functions) + 3, len(x)), x.dtype if module is np else float)
        with spar.pure():
            for i in range(len(x)):
                n = 0
                for function in functions:
                    out[n, i] = function(x[i])
                    n += 1
                out[-3:, i] = module.atan2(x[i], -0.5), module.hypot(x[i], 2), module.pow(x[i], 1.7)
        return out

    functions = tuple(getattr(module, name) for name in MATH)
    x = np.linspace(0.01, 0.99, 133).astype(dtype)
    want, got = (result for result, _ in oracle.both(run, functions, x))
    assert oracle.launches and not oracle.interpreted
    np.testing.assert_allclose(got, want, rtol=6 * np.finfo(want.dtype).eps)


def test_nothing_is_fused_regrouped_or_flushed(oracle):
    def run(x, squares, tiny):
        out = np.zeros((len(x), 5))
        with spar.pure():
            for i in range(len(x)):
                out[i, :4] = x[i] * x[i] - squares[i], (x[i] + 1e15) - 1e15, x[i] / 10, x[i] * 1e-300 * 1e-15
                out[i, 4] = tiny[i] * 0.5
        return out

    x = 1 + np.arange(1, 301) / 301
    out = oracle.same(run, x, x * x, (x * 1e-40).astype(np.float32))
    assert not out[:, 0].any() and out[:, 3:].all()


def test_sum_rounds_as_this_pythons_own_does(oracle):
    def run(values, array):
        out = np.zeros((len(values), 3))
        with spar.pure():
            for i in range(len(values)):
                out[i] = sum(values[:i]), sum((0.1, 0.2, i, 0.3, array[i], 0.1)), sum(array[:i], 0.1)
        return out

    values = [0.1 * n * (-1) ** n + 1e9 * (n == 5) for n in range(80)]
    oracle.same(run, values, np.array(values))
