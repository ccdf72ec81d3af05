"""The built-in, `math` and NumPy functions that kernels may call, by the identity of each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from spar.kernel import arrays, ir, numbers, operators, prelude, sequences
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.ops import UNARY_LIBM
from spar.kernel.values import (
    NONE,
    PYTHON_KINDS,
    Array,
    Complex,
    Host,
    Iterator,
    Known,
    Number,
    Static,
    Tuple,
    is_complex_kind,
    is_number_kind,
    literal,
)

Handler = Callable[..., Known]  # of the context, and arguments that are not unions
HANDLERS: dict[object, Handler] = {range: sequences.make_range}
_FLOAT_FUNCTIONS = dict.fromkeys((*UNARY_LIBM, "sqrt", "fabs"), 1)  # and their numbers of arguments
_FLOAT_FUNCTIONS |= dict.fromkeys(("atan2", "copysign", "fmod", "pow", "hypot"), 2)
_CLASSES = {"isnan": "is_nan", "isinf": "is_inf", "isfinite": "is_finite"}


def _handles(*functions: object) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _inlined(function: Callable[..., Any]) -> Handler:
    return lambda cx, *args, **keywords: cx.call(Host(cx.host.adopt(function)), *args, **keywords)


def _scalar(cx: Context, value: Known) -> Known:
    if value is NONE or isinstance(value, Tuple):
        cx.fail("a number is needed")
    if not numbers.is_numeric(value):
        raise Unsupported(f"a {cx.type_of(value).__name__} stands where only a number is compiled")
    return value


def _as_float(cx: Context, value: Known) -> ir.Value:
    return numbers.real(cx, _scalar(cx, value), float).value


# Conversions


def _construct(kind: type, cx: Context, value: Known | None = None) -> Known:
    if value is None:
        return literal(kind())
    if isinstance(value, Static) and type(value.obj) is str and kind in (int, float):  # float("inf")
        try:
            return literal(kind(value.obj))
        except ValueError as error:
            cx.fail(str(error))
    if arrays.is_ndarray(value) and kind not in PYTHON_KINDS:
        return arrays.elementwise(cx, _converter(kind), value)
    if kind in (bool, np.bool_):
        return Number(operators.truth(cx, value), kind)
    return numbers.fold(cx, kind, _scalar(cx, value)) or numbers.convert(cx, value, kind)


@cache
def _converter(kind: type) -> Handler:
    return partial(_construct, kind)


@_handles(complex)
def _complex(cx: Context, real: Known | None = None, imag: Known | None = None) -> Known:
    if imag is None:
        return _construct(complex, cx, real)
    return Complex(_as_float(cx, real or literal(0)), _as_float(cx, imag), complex)


@_handles(np.ndarray.astype)
def _astype(cx: Context, array: Known, dtype: Known) -> Known:
    return _construct(operators.as_kind(dtype), cx, array)


@_handles(tuple)
def _tuple(cx: Context, items: Known) -> Known:
    return Tuple(tuple(sequences.unpack(cx, items)))


@_handles(type)
def _type(cx: Context, value: Known) -> Known:
    return Static(cx.type_of(value))


@_handles(isinstance)
def _isinstance(cx: Context, value: Known, classes: Known) -> Known:
    def resolved(each: Known) -> Any:
        if isinstance(each, Tuple):
            return tuple(map(resolved, each.items))
        if isinstance(each, Static | Host):
            return each.obj if isinstance(each, Static) else cx.host.sample(each.path)
        cx.fail("isinstance needs a class")

    return literal(issubclass(cx.type_of(value), resolved(classes)))


def _to_int(op: str, cx: Context, value: Known) -> Known:
    """`round`, or `math.floor` and its like, which turn even a NumPy integer into a float first."""
    kind = cx.type_of(_scalar(cx, value))
    if (
        op in ("rint", "trunc")
        and kind is np.bool_
        or op == "trunc"
        and kind not in (*PYTHON_KINDS, np.float64)
    ):
        cx.fail("the type cannot be rounded")
    if kind in (int, bool) or (op == "rint" and issubclass(kind, np.integer)):
        return numbers.real(cx, value, int)
    return numbers.real(cx, Number(cx.ir.compute(op, _as_float(cx, value)), float), int)


# Sequences


@_handles(len)
def _len(cx: Context, sequence: Known) -> Known:
    if isinstance(sequence, Iterator):
        cx.fail("an iterator has no length")
    return Number(sequences.length(cx, sequence), int)


@_handles(enumerate)
def _enumerate(cx: Context, iterable: Known, start: Known | None = None) -> Known:
    return Iterator(enumerate, (iterable, Number(numbers.as_index(cx, start or literal(0)), int)))


@_handles(zip)
def _zip(cx: Context, *sources: Known, strict: Known = NONE) -> Known:
    lax = cx.ir.not_(operators.truth(cx, strict))
    for a, b in itertools.pairwise(sources if lax is not ir.TRUE else ()):
        same = cx.ir.eq(sequences.length(cx, a), sequences.length(cx, b))
        cx.guard(cx.ir.or_(lax, same), "the arguments of zip differ in length")
    return Iterator(zip, sources)


@_handles(reversed)
def _reversed(cx: Context, source: Known) -> Known:
    return (
        cx.fail("an iterator is reversed") if isinstance(source, Iterator) else Iterator(reversed, (source,))
    )


@_handles(itertools.product)
def _product(cx: Context, *sources: Known, repeat: Known | None = None) -> Known:
    times = cx.constant(repeat or literal(1))
    if times not in range(9):
        raise Unsupported("`repeat` must be a constant up to 8")
    cx.read_late.update(view.buffer for view in arrays.views_within(Tuple(sources)))  # product copies them
    return Iterator(itertools.product, sources * times)


@_handles(np.ndindex)
def _ndindex(cx: Context, *shape: Known) -> Known:
    sizes = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    ranges = tuple(sequences.make_range(cx, size) for size in sizes)
    for each in ranges:
        cx.guard(cx.ir.le(0, each.count), "a negative dimension")
    return Iterator(itertools.product, ranges)


def _extreme(function: Any, comparison: str, cx: Context, *args: Known) -> Known:
    def better(best: Known, other: Known) -> Known:
        return cx.flow.choose(operators.truth(cx, operators.binary(cx, comparison, other, best)), other, best)

    if len(args) == 1 and not isinstance(args[0], Tuple):
        return cx.inline(prelude.fold, Static(function), args[0])
    values = args[0].items if len(args) == 1 and isinstance(args[0], Tuple) else args
    return reduce(lambda a, b: cx.flow.dispatch(better, a, b), values) if values else cx.fail("no values")


def _ndarray(cx: Context, value: Known) -> Array:
    if not (isinstance(value, Array) and arrays.is_ndarray(value)):
        raise Unsupported(f"a {cx.type_of(value).__name__} stands where only an array is compiled")
    return value


@_handles(np.sum, np.ndarray.sum)
def _sum(cx: Context, array: Known) -> Known:
    zero = np.zeros(0, arrays.element_kind(cx, _ndarray(cx, array))).sum()
    return cx.inline(prelude.fold_array, Static(np.add), array, literal(zero))


@_handles(np.mean, np.ndarray.mean)
def _mean(cx: Context, array: Known) -> Known:
    zero = np.zeros(1, arrays.element_kind(cx, _ndarray(cx, array))).mean()
    total = cx.inline(prelude.fold_array, Static(np.add), array, literal(zero))
    return operators.binary(cx, "truediv", total, operators.attribute(cx, array, "size"))


def _array_extreme(ufunc: np.ufunc, cx: Context, array: Known) -> Known:
    first = arrays.subscript(cx, array, Tuple((literal(0),) * len(_ndarray(cx, array).shape)))
    return cx.inline(prelude.fold_array, Static(ufunc), array, first)


# math


def _math(op: str, arity: int, cx: Context, *args: Known) -> Known:
    if len(args) != arity:
        raise Unsupported(f"`math.{op}` is compiled with {arity} argument{'s' * (arity > 1)} only")
    return Number(numbers.libm(cx, op, [_as_float(cx, arg) for arg in args], checked=True), float)


@_handles(math.hypot)
def _hypot(cx: Context, *args: Known) -> Known:
    return reduce(partial(_math, "hypot", 2, cx), args) if len(args) > 1 else _math("fabs", 1, cx, *args)


def _classify(test: str, kind: type, cx: Context, value: Known) -> Known:
    return Number(getattr(cx.ir, test)(_as_float(cx, value)), kind)


@_handles(complex.conjugate, np.complex64.conjugate, np.complex128.conjugate)
def _conjugate(cx: Context, z: Known) -> Known:
    return Complex(z.real, cx.ir.neg(z.imag), z.kind) if isinstance(z, Complex) else z


# NumPy's ufuncs, on scalars


def _ufunc(ufunc: np.ufunc, on_scalars: Handler) -> Handler:
    def promoted(cx: Context, *args: Known) -> Known:
        args = tuple(_scalar(cx, arg) for arg in args)
        kind = numbers.resolve(cx, ufunc, *map(cx.type_of, args))
        return on_scalars(cx, *[numbers.convert(cx, arg, kind) for arg in args])

    def handler(cx: Context, *args: Known) -> Known:
        if len(args) != ufunc.nin:
            raise Unsupported(f"`np.{ufunc.__name__}` is compiled without `out` only")
        return (
            arrays.elementwise(cx, promoted, *args)
            if any(map(arrays.is_ndarray, args))
            else promoted(cx, *args)
        )

    return handler


def _numpy_float(op: str, cx: Context, *args: Known) -> Known:
    if is_complex_kind(kind := cx.type_of(args[0])):
        raise Unsupported(f"`{op}` of a complex number is not compiled")
    values = [numbers.real(cx, arg, kind).value for arg in args]
    if values[0].type.kind == "f":
        return Number(numbers.libm(cx, op, values, checked=False), kind)
    if op == "fmod":
        raise Unsupported("`np.fmod` of integers is not compiled")
    return args[0]  # an integer, rounded


def _numpy_extreme(comparison: str, cx: Context, a: Known, b: Known) -> Known:
    keep = operators.truth(cx, numbers.binary(cx, comparison, a, b))
    return cx.flow.choose(cx.ir.or_(keep, operators.truth(cx, numbers.binary(cx, "ne", a, a))), a, b)


@_handles(np.clip)
def _clip(cx: Context, value: Known, low: Known, high: Known) -> Known:
    if cx.type_of(value) in PYTHON_KINDS:
        value = numbers.convert(cx, value, np.dtype(cx.type_of(value)).type)
    return cx.call(Static(np.minimum), cx.call(Static(np.maximum), low, value), high)


def _register_python() -> None:
    kinds: set[Any] = {*PYTHON_KINDS, *np.sctypeDict.values()} - {complex}
    HANDLERS.update({kind: _converter(kind) for kind in kinds if is_number_kind(kind)})
    for builtin in (pow, divmod, sum, any, all):
        HANDLERS[builtin] = _inlined(getattr(prelude, f"builtin_{builtin.__name__}"))
    HANDLERS[abs] = lambda cx, value: operators.unary(cx, "abs", value)
    HANDLERS[min], HANDLERS[max] = partial(_extreme, min, "lt"), partial(_extreme, max, "gt")
    for function, op in ((round, "rint"), (math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc")):
        HANDLERS[function] = partial(_to_int, op)
    for name in ("gcd", "isqrt", "log", "radians", "degrees"):
        HANDLERS[getattr(math, name)] = _inlined(getattr(prelude, name))
    HANDLERS[prelude.natural_log] = partial(_math, "log", 1)
    for op, arity in _FLOAT_FUNCTIONS.items():
        HANDLERS.setdefault(getattr(math, op.replace("tgamma", "gamma")), partial(_math, op, arity))
    for name, test in _CLASSES.items():
        HANDLERS[getattr(math, name)] = partial(_classify, test, bool)


def _register_numpy() -> None:
    on_scalars: dict[np.ufunc, Handler] = {
        np.minimum: partial(_numpy_extreme, "lt"),
        np.maximum: partial(_numpy_extreme, "gt"),
        np.abs: lambda cx, a: numbers.unary(cx, "abs", a),
        np.negative: lambda cx, a: numbers.unary(cx, "neg", a),
        np.invert: lambda cx, a: numbers.unary(cx, "invert", a),
        np.square: lambda cx, a: numbers.binary(cx, "mul", a, a),
        np.conjugate: _conjugate,
    }
    for op in (*_FLOAT_FUNCTIONS, "floor", "ceil", "trunc", "rint"):
        if hasattr(np, op):
            on_scalars[getattr(np, op)] = partial(_numpy_float, op)
    for name, test in _CLASSES.items():
        on_scalars[getattr(np, name)] = partial(_classify, test, np.bool_)
    for name, ufunc in numbers.UFUNCS.items():
        if name not in numbers.COMPARISONS:
            on_scalars[ufunc] = lambda cx, a, b, name=name: numbers.binary(cx, name, a, b)
    HANDLERS.update({ufunc: _ufunc(ufunc, handler) for ufunc, handler in on_scalars.items()})
    HANDLERS[np.min] = HANDLERS[np.ndarray.min] = partial(_array_extreme, np.minimum)
    HANDLERS[np.max] = HANDLERS[np.ndarray.max] = partial(_array_extreme, np.maximum)
    HANDLERS[np.dot] = HANDLERS[np.ndarray.dot] = operators.dot


_register_python()
_register_numpy()
