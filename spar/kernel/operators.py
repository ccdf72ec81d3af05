"""Operators, truth and attributes, on any value that a kernel can hold."""

from __future__ import annotations

import enum
from dataclasses import replace
from functools import cache, partial
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from spar.kernel import arrays, ir, numbers, prelude, sequences
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.host import Place
from spar.kernel.values import (
    NONE,
    UNBOUND,
    Array,
    Closure,
    Complex,
    Elementwise,
    Host,
    Known,
    Method,
    Number,
    Range,
    Scalar,
    Static,
    Tuple,
    View,
    constant,
    leaf_type,
    leaves,
    literal,
)


def truth(cx: Context, value: Known) -> ir.Value:
    def one(option: Known) -> Known:
        if isinstance(option, Scalar):
            return Number(numbers.is_true(cx, option), bool)
        if isinstance(option, Static | Closure | Method):
            return literal(bool(option.obj) if isinstance(option, Static) else True)
        if isinstance(option, Host) and not any(
            hasattr(cx.type_of(option), m) for m in ("__bool__", "__len__")
        ):
            return literal(True)
        if isinstance(option, Tuple | Range | View) and not arrays.is_ndarray(option):
            return Number(cx.ir.lt(0, sequences.count_of(cx, option)), bool)
        raise Unsupported(f"the truth of a {cx.type_of(option).__name__} is not compiled")

    return leaves(cx.flow.dispatch(one, value))[0]


@cache
def _on_elements(function: Any, name: str) -> Any:
    """One object for each operator, so that equal array expressions have equal skeletons."""
    return lambda cx, *scalars: function(cx, name, *scalars)


def unary(cx: Context, name: str, operand: Known) -> Known:
    def one(value: Known) -> Known:
        if arrays.is_ndarray(value):
            return arrays.elementwise(cx, _on_elements(numbers.unary, name), value)
        if not numbers.is_numeric(value) and value is not NONE:
            raise Unsupported(f"`{name}` of a {cx.type_of(value).__name__} is not compiled")
        return numbers.unary(cx, name, value)

    return cx.flow.dispatch(one, operand)


def binary(cx: Context, name: str, left: Known, right: Known) -> Known:
    return cx.flow.dispatch(partial(_binary, cx, name), left, right)


def _binary(cx: Context, name: str, left: Known, right: Known) -> Known:
    if name == "matmul":
        return dot(cx, left, right)
    if arrays.is_ndarray(left) or arrays.is_ndarray(right):
        return arrays.elementwise(cx, _on_elements(numbers.binary, name), left, right)
    if numbers.is_numeric(left) and numbers.is_numeric(right):
        return numbers.binary(cx, name, left, right)
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        if name in numbers.COMPARISONS:
            return _compare_tuples(cx, name, left.items, right.items)
        if name == "add" and left.kind is right.kind is tuple:
            return Tuple(left.items + right.items)
    if name in ("eq", "ne") and all(_is_plain(each) for each in (left, right)):
        same = isinstance(left, Static) and isinstance(right, Static) and left.obj == right.obj
        return literal(bool(same) == (name == "eq"))
    if NONE in (left, right) and all(_is_plain(each) for each in (left, right)):
        cx.fail("an operand is None")
    kinds = " and ".join(f"a {cx.type_of(each).__name__}" for each in (left, right))
    raise Unsupported(f"`{name.rstrip('_')}` between {kinds} is not compiled")


def _is_plain(value: Known) -> bool:
    """Whether the value equals no value of another sort. An `IntEnum` does."""
    if isinstance(value, Static):
        return not isinstance(value.obj, int | float)
    return isinstance(value, Scalar | Tuple)


def _compare_tuples(cx: Context, name: str, left: tuple[Known, ...], right: tuple[Known, ...]) -> Known:
    if not left or not right:
        return numbers.binary(cx, name, literal(len(left)), literal(len(right)))
    equal = truth(cx, binary(cx, "eq", left[0], right[0]))
    if any(leaf.type.kind == "f" for leaf in leaves(left[0])):  # Python asks first if they are one object
        cx.guard(truth(cx, binary(cx, "eq", left[0], left[0])), "tuples that hold a NaN are compared")
    return cx.flow.when(
        equal,
        lambda: _compare_tuples(cx, name, left[1:], right[1:]),
        lambda: literal(name == "ne") if name in ("eq", "ne") else binary(cx, name, left[0], right[0]),
    )


def identical(cx: Context, left: Known, right: Known) -> Known:
    def one(a: Known, b: Known) -> Known:
        if isinstance(a, Host) and isinstance(b, Host):
            return literal(cx.host.ask(f"{a.path} is {b.path}"))
        if isinstance(a, Static) and isinstance(b, Static):
            return literal(a.obj is b.obj)
        if cx.type_of(a) is not cx.type_of(b):
            return literal(False)
        if cx.type_of(a) in (bool, np.bool_):
            return Number(truth(cx, numbers.binary(cx, "eq", a, b)), bool)
        raise Unsupported(f"`is` between two of {cx.type_of(a).__name__} is not compiled")

    return cx.flow.dispatch(one, left, right)


def contains(cx: Context, container: Known, wanted: Known) -> Known:
    if isinstance(container, Array) and len(container.shape) > 1:
        raise Unsupported("`in` looks only in one-dimensional sequences")
    if isinstance(container, Range) and container.step is sequences.ONE and cx.type_of(wanted) is int:
        offset = numbers.exact(cx, "sub", numbers.as_index(cx, wanted), container.start)
        return Number(cx.ir.within(offset, sequences.length(cx, container)), bool)
    return cx.inline(prelude.contains, container, wanted)


def dot(cx: Context, left: Known, right: Known) -> Known:
    if not all(isinstance(v, Array) and arrays.is_ndarray(v) and len(v.shape) == 1 for v in (left, right)):
        raise Unsupported("a dot product is compiled for two one-dimensional arrays only")
    return cx.inline(prelude.dot, left, right)


def attribute(cx: Context, owner: Known, name: str) -> Known:
    match owner:
        case Host():
            return _host_attribute(cx, owner, name)
        case Tuple(items, kind) if name in getattr(kind, "_fields", ()):
            return items[kind._fields.index(name)]  # type: ignore[attr-defined]
        case Complex(real, imag, kind) if name in ("real", "imag"):
            return Number(real if name == "real" else imag, float if kind is complex else real.type.type)
        case Number(kind=kind) if name in ("real", "imag"):
            kind = int if kind is bool else kind
            return numbers.real(cx, owner if name == "real" else literal(0), kind)
        case Static(np.dtype() | enum.Enum() | type() as obj) if hasattr(obj, name):
            return literal(getattr(obj, name))
        case View() | Elementwise() if arrays.is_ndarray(owner):
            if found := _array_attribute(cx, owner, name):
                return found
    if owner is NONE:
        cx.fail("None has no attributes")
    method = getattr(cx.type_of(owner), name, None)
    if not callable(method):
        raise Unsupported(f"`.{name}` of a {cx.type_of(owner).__name__} is not compiled")
    return Method(Static(method), owner)


def _array_attribute(cx: Context, array: Array, name: str) -> Known | None:
    if name == "shape":
        return Tuple(tuple(Number(size, int) for size in array.shape))
    if name == "ndim":
        return literal(len(array.shape))
    if name == "size":
        size = sequences.ONE
        for count in array.shape:
            size = cx.ir.exact_mul(size, count)
        return Number(size, int)
    if name == "dtype":
        return Static(np.dtype(arrays.element_kind(cx, array)))
    if name == "T" and isinstance(array, View):
        return replace(array, axes=array.axes[::-1], steps=array.steps[::-1], shape=array.shape[::-1])
    return None


def _host_attribute(cx: Context, owner: Host, name: str) -> Known:
    """Reads a field. Only code that is inlined may run for it, since a binder reads it once a launch."""
    host, obj = cx.host, cx.host.sample(owner.path)
    if type(member := _member(obj, name)) is property and isinstance(member.fget, FunctionType):
        return cx.call(host.read(host.path(f"type({owner.path}).{name}.fget"), name), owner)
    value = host.read_place(field(cx, owner, name), name)
    return cx.fail(f"there is no attribute `{name}`") if value is UNBOUND else value


def _member(obj: object, name: str) -> Any:
    return next((vars(cls)[name] for cls in type(obj).__mro__ if name in vars(cls)), None)


def field(cx: Context, owner: Host, name: str) -> Place:
    obj = cx.host.sample(owner.path)
    if isinstance(obj, ModuleType) and name in vars(obj):
        return Place(cx.host.path(f"vars({owner.path})"), name, True)
    member = _member(obj, name)
    plain = (FunctionType, staticmethod, classmethod, MemberDescriptorType, GetSetDescriptorType)
    computed = hasattr(type(member), "__get__") and not isinstance(member, plain)
    hooked = isinstance(type(obj).__getattribute__, FunctionType)
    missing = member is None and name not in getattr(obj, "__dict__", ()) and hasattr(obj, "__getattr__")
    if (computed or hooked or missing) and not isinstance(obj, ModuleType | type):
        raise Unsupported(f"`.{name}` of a {type(obj).__name__} is not a plain field, method or property")
    return Place(owner.path, name, False)


def as_kind(value: Known) -> type:
    """The NumPy scalar type that a `dtype` argument names."""
    if not isinstance(value, Static) or constant(value) is not None:
        raise Unsupported("a dtype must be a constant")
    kind: type = np.dtype(value.obj).type
    if leaf_type(kind).kind not in "biuf" or leaf_type(kind) == np.float16:
        raise Unsupported(f"{np.dtype(kind)} is not compiled")
    return kind
