"""The built-in, `math` and NumPy functions that kernels may call, by the identity of each."""

from __future__ import annotations

import cmath
import itertools
import math
import operator
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from spar.excerpts import one_of
from spar.kernel import (
    arrays,
    attributes,
    ir,
    numbers,
    objects,
    operators,
    prelude,
    prelude_complex,
    prelude_ufuncs,
    sequences,
)
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.handlers import HANDLERS, Handler, as_kind, handles
from spar.kernel.library_storage import iterable as opened
from spar.kernel.library_storage import sequence
from spar.kernel.ops import UNARY_LIBM
from spar.kernel.values import (
    NONE,
    PYTHON_KINDS,
    Array,
    Complex,
    Container,
    Generator,
    Host,
    Iterator,
    Known,
    Number,
    Object,
    Ref,
    Slice,
    Static,
    Tuple,
    View,
    is_complex_kind,
    is_number_kind,
    literal,
    parts_of,
)

_FLOAT_FUNCTIONS = dict.fromkeys((*UNARY_LIBM, "sqrt", "fabs"), 1)  # and their numbers of arguments
_FLOAT_FUNCTIONS |= dict.fromkeys(("atan2", "copysign", "fmod", "pow", "hypot"), 2)
_COMPLEX_FUNCTIONS = (
    "sqrt exp log log10 sin cos tan sinh cosh tanh phase polar rect isnan isinf isfinite".split()
)
_COMPARISONS = [numbers.UFUNCS[name] for name in numbers.COMPARISONS]
_CLASSES = {"isnan": "is_nan", "isinf": "is_inf", "isfinite": "is_finite"}


def _scalar(cx: Context, value: Known) -> Known:
    value = numbers.plain(value)
    if value is NONE or isinstance(value, Tuple):
        cx.fail("a number is needed")
    if not numbers.is_numeric(value):
        raise Unsupported(f"{one_of(cx.type_of(value))} stands where only a number is compiled")
    return value


def _as_float(cx: Context, value: Known) -> ir.Value:
    own = objects.method(cx, value, "__float__")
    return numbers.real(cx, _scalar(cx, cx.call(own) if own else value), float).value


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
    if own := objects.method(cx, value, f"__{kind.__name__}__"):
        return cx.call(own)
    if kind is int and isinstance(value, Number) and value.value.type == ir.U64:
        return Number(value.value, int)
    return numbers.fold(cx, kind, value := _scalar(cx, value)) or numbers.convert(cx, value, kind)


@handles(operator.index)
def _index(cx: Context, value: Known) -> Known:
    is_whole = issubclass(cx.type_of(value), int | np.integer)
    return _construct(int, cx, value) if is_whole else cx.fail("an integer is needed")


@cache
def _converter(kind: type) -> Handler:
    return partial(_construct, kind)


@handles(complex)
def _complex(cx: Context, real: Known | None = None, imag: Known | None = None) -> Known:
    if imag is None:
        return _construct(complex, cx, real)
    return Complex(_as_float(cx, real or literal(0)), _as_float(cx, imag), complex)


@handles(np.ndarray.astype)
def _astype(cx: Context, array: Known, dtype: Known) -> Known:
    return _construct(as_kind(dtype), cx, array)


@handles(np.generic.item)
def _item(cx: Context, value: Known) -> Known:
    return _construct(type(cx.type_of(value)(0).item()), cx, value)


@handles(ord)
def _ord(cx: Context, character: Known) -> Known:
    if not isinstance(character, Static):
        raise Unsupported("`ord` is compiled for a constant string only")
    return operators.fold_constants(cx, ord, character)


@handles(type)
def _type(cx: Context, value: Known) -> Known:
    if isinstance(value, Object):
        value.require_alive(cx)
    return cx.class_of(value)


@handles(isinstance)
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
        return _construct(int, cx, value)
    held = numbers.real(cx, value, np.float64 if issubclass(kind, np.integer | np.bool_) else kind).value
    return numbers.real(cx, Number(cx.ir.compute(op, held), float), int)


@handles(round)
def _round(cx: Context, number: Known, ndigits: Known = NONE) -> Known:
    if ndigits is NONE:
        return _to_int("rint", cx, number)
    digits, kind = cx.constant(ndigits), cx.type_of(_scalar(cx, number))
    if digits not in range(16) or not isinstance(number, Number) or kind is np.bool_:
        raise Unsupported("`round` is compiled with a constant number of digits, from 0 to 15")
    if number.value.type.kind != "f":
        return operators.unary(cx, "pos", number)
    return cx.inline(
        prelude.round_exactly if kind is float else prelude.round_as_numpy, number, literal(10.0**digits)
    )


# Sequences


@handles(len)
def _len(cx: Context, items: Known) -> Known:
    if own := objects.method(cx, items, "__len__"):
        return cx.call(own)
    if isinstance(items, Iterator):
        cx.fail("an iterator has no length")
    return Number(sequences.length(cx, items), int)


@handles(next)
def _next(cx: Context, values: Known, *default: Known) -> Known:
    if not isinstance(values, Generator | Iterator):
        raise Unsupported("`next` is compiled for a generator or an iterator that is made for it")
    return cx.inline(prelude.builtin_next, values, *default)


@handles(enumerate)
def _enumerate(cx: Context, iterable: Known, start: Known | None = None) -> Known:
    source, first = opened(cx, iterable), Number(numbers.as_index(cx, start or literal(0)), int)
    if isinstance(source, Generator):
        return cx.inline(prelude.numbered, source, first)
    return Iterator(enumerate, (source, first))


@handles(zip)
def _zip(cx: Context, *sources: Known, strict: Known = NONE) -> Known:
    must_take_turns = any(isinstance(part, Generator | Ref) for part in parts_of(sources))
    sources = tuple(opened(cx, source) for source in sources)
    lax = cx.ir.not_(operators.truth(cx, strict))
    lazy = [n for n, source in enumerate(sources) if isinstance(source, Generator)]
    if len(lazy) == 1:
        before, (generator, *after) = sources[: lazy[0]], sources[lazy[0] :]
        return cx.inline(prelude.zipped, Tuple(before), generator, Tuple(tuple(after)), Number(lax, bool))
    if lazy and (must_take_turns or not all(_can_be_read_ahead(cx, sources[n]) for n in lazy)):
        raise Unsupported("`zip` is compiled with one generator at most")
    sources = tuple(sequence(cx, source) for source in sources)
    for a, b in itertools.pairwise(sources if lax is not ir.TRUE else ()):
        same = cx.ir.eq(sequences.length(cx, a), sequences.length(cx, b))
        cx.guard(cx.ir.or_(lax, same), "the arguments of zip differ in length")
    return Iterator(zip, sources)


def _can_be_read_ahead(cx: Context, values: Known) -> bool:
    """Whether an object's `__iter__` changes nothing, and reads nothing that the loop may change."""
    undo, start = cx.flow.checkpoint(), len(cx.ir.body)
    cx.inline(prelude.drain, values)
    accesses = [s for s in ir.walk(cx.ir.body[start:]) if isinstance(s, ir.Load | ir.Store | ir.Accumulate)]
    undo()
    buffers = [s.buffer for s in accesses if isinstance(s, ir.Load) and s.buffer is not ir.ARENA]
    cx.read_late.update(buffers)
    return len(buffers) == len(accesses)


@handles(reversed)
def _reversed(cx: Context, source: Known) -> Known:
    if isinstance(source, Iterator | Generator):
        cx.fail("an iterator is reversed")
    return Iterator(reversed, (source, Number(sequences.count_of(cx, source), int)))


@handles(prelude.count_of)
def _count_of(cx: Context, items: Known) -> Known:
    return Number(sequences.count_of(cx, items), int)


@handles(prelude.get_unchecked)
def _get_unchecked(cx: Context, items: Known, index: Number) -> Known:
    return sequences.item(cx, items, index.value)


@handles(itertools.product)
def _product(cx: Context, *sources: Known, repeat: Known | None = None) -> Known:
    times = cx.constant(repeat or literal(1))
    if times not in range(9):
        raise Unsupported("`repeat` must be a constant up to 8")
    sources = tuple(sequence(cx, source) for source in sources)
    # It copies them.
    cx.read_late.update(part.buffer for part in parts_of(sources) if isinstance(part, View))
    everything = Slice(NONE, NONE, NONE)
    sources = tuple(arrays.subscript(cx, s, everything) if isinstance(s, Container) else s for s in sources)
    return Iterator(itertools.product, sources * times)


@handles(np.ndindex)
def _ndindex(cx: Context, *shape: Known) -> Known:
    sizes = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    ranges = tuple(sequences.make_range(cx, size) for size in sizes)
    for each in ranges:
        cx.guard(cx.ir.le(0, each.count), "a negative dimension")
    return Iterator(itertools.product, ranges)


def _extreme(
    comparison: str, cx: Context, *args: Known, key: Known = NONE, default: Known | None = None
) -> Known:
    def better(best: Known, other: Known) -> Known:
        return cx.flow.choose(operators.truth(cx, operators.binary(cx, comparison, other, best)), other, best)

    values = args[0] if len(args) == 1 else Tuple(args)
    if isinstance(values, Tuple) and values.items and key is NONE:
        return reduce(lambda a, b: cx.flow.dispatch(better, a, b), values.items)
    return cx.inline(
        prelude.extreme, literal(comparison == "gt"), values, key, Tuple((default,) if default else ())
    )


def _ndarray(cx: Context, value: Known) -> Array:
    if not (isinstance(value, Array) and arrays.is_ndarray(value)):
        raise Unsupported(f"{one_of(cx.type_of(value))} stands where only an array is compiled")
    return value


@handles(np.sum, np.ndarray.sum)
def _sum(cx: Context, array: Known) -> Known:
    zero = np.zeros(0, arrays.element_kind(cx, _ndarray(cx, array))).sum()
    arrays.note_rounding(cx, array, "the sum of an array")
    return cx.inline(prelude.fold_array, Static(np.add), array, literal(zero))


@handles(prelude.counted)
def _counted(cx: Context, count: Number, value: Known) -> Known:
    return Number(cx.ir.add(count.value, cx.ir.cast(operators.truth(cx, value), ir.I64)), int)


@handles(np.mean, np.ndarray.mean)
def _mean(cx: Context, array: Known) -> Known:
    zero = np.zeros(1, arrays.element_kind(cx, _ndarray(cx, array))).mean()
    cx.approximate("the mean of an array")
    total = cx.inline(prelude.fold_array, Static(np.add), array, literal(zero))
    return operators.binary(cx, "truediv", total, attributes.get(cx, array, "size"))


def _array_extreme(ufunc: np.ufunc, cx: Context, array: Known) -> Known:
    first = arrays.subscript(cx, array, Tuple((literal(0),) * len(_ndarray(cx, array).shape)))
    return cx.inline(prelude.fold_array, Static(ufunc), array, first)


# math


def _math(op: str, arity: int, cx: Context, *args: Known) -> Known:
    if len(args) != arity:
        raise Unsupported(f"`math.{op}` is compiled with {arity} argument{'s' * (arity > 1)} only")
    if op == "hypot":
        cx.approximate("`math.hypot`")
    return Number(numbers.libm(cx, op, [_as_float(cx, arg) for arg in args], checked=True), float)


@handles(math.hypot)
def _hypot(cx: Context, *args: Known) -> Known:
    return reduce(partial(_math, "hypot", 2, cx), args) if len(args) > 1 else _math("fabs", 1, cx, *args)


def _cmath(name: str, cx: Context, *args: Known) -> Known:
    cx.approximate(f"`cmath.{name}`")
    return cx.inline(getattr(prelude_complex, name), *args)


def _classify(test: str, kind: type, cx: Context, value: Known) -> Known:
    return Number(getattr(cx.ir, test)(_as_float(cx, value)), kind)


@handles(complex.conjugate, np.complex64.conjugate, np.complex128.conjugate)
def _conjugate(cx: Context, z: Known) -> Known:
    return Complex(z.real, cx.ir.neg(z.imag), z.kind) if isinstance(z, Complex) else z


# NumPy's ufuncs, on scalars


def _ufunc(ufunc: np.ufunc, on_scalars: Handler) -> Handler:
    def promoted(cx: Context, *args: Known) -> Known:
        args = tuple(_scalar(cx, arg) for arg in args)
        kinds = [*map(cx.type_of, args)]
        if ufunc in _COMPARISONS and all(issubclass(kind, int | np.integer) for kind in kinds):
            return Number(operators.truth(cx, on_scalars(cx, *args)), np.bool_)  # exact, whatever the types
        kind = numbers.resolve(cx, ufunc, *kinds)
        return on_scalars(cx, *[numbers.convert(cx, arg, kind) for arg in args])

    def handler(cx: Context, *args: Known) -> Known:
        args = tuple(numbers.plain(arg, for_numpy=True) for arg in args)
        if len(args) != ufunc.nin:
            raise Unsupported(f"`np.{ufunc.__name__}` is compiled without `out` only")
        if ufunc is np.power:
            cx.approximate("`np.power`")
        return (
            arrays.elementwise(cx, promoted, *args)
            if any(map(arrays.is_ndarray, args))
            else promoted(cx, *args)
        )

    return handler


def _numpy_float(op: str, cx: Context, *args: Known) -> Known:
    if is_complex_kind(kind := cx.type_of(args[0])) and op in _COMPLEX_FUNCTIONS:
        cx.approximate(f"`{op}` of a complex number")
        return numbers.convert(cx, cx.inline(getattr(prelude_complex, op), args[0]), kind)
    if is_complex_kind(kind):
        raise Unsupported(f"`{op}` of a complex number is not compiled")
    values = [numbers.real(cx, arg, kind).value for arg in args]
    if values[0].type.kind == "f":
        return numbers.rounded(cx, op, values, Number(numbers.libm(cx, op, values, checked=False), kind))
    if op == "fmod":
        raise Unsupported("`np.fmod` of integers is not compiled")
    return args[0]  # an integer, rounded


def _real_ufunc(name: str, cx: Context, *args: Known) -> Known:
    if is_complex_kind(cx.type_of(args[0])):
        raise Unsupported(f"`np.{name}` of a complex number is not compiled")
    return cx.inline(getattr(prelude_ufuncs, name), *args)


def _numpy_extreme(comparison: str, cx: Context, a: Known, b: Known) -> Known:
    keep = operators.truth(cx, numbers.binary(cx, comparison, a, b))
    return cx.flow.choose(cx.ir.or_(keep, operators.truth(cx, numbers.binary(cx, "ne", a, a))), a, b)


@handles(np.round, np.around, np.ndarray.round)
def _numpy_round(cx: Context, value: Known) -> Known:
    is_whole = issubclass(
        arrays.element_kind(cx, value) if isinstance(value, Array) else cx.type_of(value), int | np.integer
    )
    if is_whole:
        raise Unsupported("`np.round` of integers is not compiled")
    return cx.call(Static(np.rint), value)


@handles(np.clip)
def _clip(cx: Context, value: Known, low: Known, high: Known) -> Known:
    if cx.type_of(value) in PYTHON_KINDS:
        value = numbers.convert(cx, value, np.dtype(cx.type_of(value)).type)
    return cx.call(Static(np.minimum), cx.call(Static(np.maximum), low, value), high)


def _where(cx: Context, condition: Known, yes: Known, no: Known) -> Known:
    if not any(map(arrays.is_ndarray, (condition, yes, no))):
        raise Unsupported("`np.where` is compiled for arrays only; use `a if condition else b`")
    return arrays.elementwise(cx, _choose, condition, yes, no)


def _choose(cx: Context, condition: Known, *choices: Known) -> Known:
    kind = numbers.resolve(cx, np.maximum, *map(cx.type_of, choices))
    return cx.flow.choose(
        operators.truth(cx, condition), *[numbers.convert(cx, each, kind) for each in choices]
    )


def _register_python() -> None:
    kinds: set[Any] = {*PYTHON_KINDS, *np.sctypeDict.values()} - {complex}
    HANDLERS.update({kind: _converter(kind) for kind in kinds if is_number_kind(kind)})
    for builtin in (pow, divmod, sum, any, all, sorted, map, filter):
        HANDLERS[builtin] = getattr(prelude, f"builtin_{builtin.__name__}")
    for name in _COMPLEX_FUNCTIONS:
        HANDLERS[getattr(cmath, name)] = partial(_cmath, name)
    HANDLERS[range] = sequences.make_range
    HANDLERS[abs] = lambda cx, value: operators.unary(cx, "abs", value)
    HANDLERS[min], HANDLERS[max] = partial(_extreme, "lt"), partial(_extreme, "gt")
    for function, op in ((math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc")):
        HANDLERS[function] = partial(_to_int, op)
    for name in ("gcd", "isqrt", "lcm", "log", "radians", "degrees", "dist", "prod", "isclose", "factorial"):
        HANDLERS[getattr(math, name)] = getattr(prelude, name)
    for other in (math.comb, math.perm, math.modf, int.bit_length, int.bit_count, float.is_integer):
        HANDLERS[other] = getattr(prelude, other.__name__)
    HANDLERS[reduce], HANDLERS[operator.getitem] = prelude.fold, prelude.get
    for name in numbers.UFUNCS:
        HANDLERS[getattr(operator, name)] = lambda cx, a, b, name=name: operators.binary(cx, name, a, b)
    for name in ("neg", "pos", "invert", "abs"):
        HANDLERS[getattr(operator, name)] = lambda cx, a, name=name: operators.unary(cx, name, a)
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
        on_scalars[ufunc] = lambda cx, a, b, name=name: numbers.binary(cx, name, a, b)
    for name in prelude_ufuncs.NAMES:
        on_scalars[getattr(np, name)] = partial(_real_ufunc, name)
    HANDLERS.update({ufunc: _ufunc(ufunc, handler) for ufunc, handler in on_scalars.items()})
    HANDLERS[np.min] = HANDLERS[np.ndarray.min] = partial(_array_extreme, np.minimum)
    HANDLERS[np.max] = HANDLERS[np.ndarray.max] = partial(_array_extreme, np.maximum)
    for name in ("any", "all"):
        HANDLERS[getattr(np, name)] = HANDLERS[getattr(np.ndarray, name)] = getattr(prelude, f"array_{name}")
    HANDLERS[np.ndarray.tolist] = prelude.array_tolist
    HANDLERS[np.count_nonzero] = prelude.count_nonzero
    HANDLERS[np.where] = _where
    HANDLERS[np.dot] = HANDLERS[np.ndarray.dot] = operators.dot


def register() -> None:
    _register_python()
    _register_numpy()
