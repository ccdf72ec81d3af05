"""What the front end knows about a Python value: its structure, with IR scalars as the leaves."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from spar.kernel import ir

if TYPE_CHECKING:
    from spar.kernel.frames import Frame

PYTHON_KINDS = (bool, int, float, complex)


class Known:
    """A value inside a kernel. The fields of a subclass are leaves, other `Known`s, tuples or facts."""


@dataclass(eq=False)
class Number(Known):
    value: ir.Value
    kind: type  # bool, int, float or a NumPy scalar type


@dataclass(eq=False)
class Complex(Known):
    real: ir.Value
    imag: ir.Value
    kind: type


@dataclass(eq=False)
class Tuple(Known):
    items: tuple[Known, ...]
    kind: type = tuple


@dataclass(eq=False)
class Static(Known):
    """An object fixed at compile time: None, a string, a library function, an int past 64 bits."""

    obj: Any


@dataclass(eq=False)
class Host(Known):
    """An object that stays on the host: a module, a function, an instance whose fields are read."""

    path: str


@dataclass(eq=False)
class Closure(Known):
    """A function defined inside the kernel."""

    node: ast.FunctionDef | ast.Lambda
    frame: Frame
    defaults: tuple[tuple[str, Known], ...]


@dataclass(eq=False)
class Method(Known):
    function: Known
    receiver: Known


@dataclass(eq=False)
class Slice(Known):
    start: Known
    stop: Known
    step: Known


@dataclass(eq=False)
class Range(Known):
    start: ir.Value
    count: ir.Value  # below zero when it is empty
    step: ir.Value
    stop: ir.Value | None = None


@dataclass(eq=False)
class Iterator(Known):
    """`enumerate`, `zip`, `reversed` or `itertools.product` of sequences."""

    function: Callable[..., Any]
    sources: tuple[Known, ...]


@dataclass(eq=False)
class View(Known):
    """Part of a buffer. Axis k moves along the buffer's axis `axes[k]`, by `steps[k]`."""

    buffer: ir.Buffer
    origin: tuple[ir.Value, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    shape: tuple[ir.Value, ...]
    kind: type  # of an element
    containers: tuple[type, ...] = ()  # for nested lists and tuples, the type at each level


@dataclass(eq=False)
class Elementwise(Known):
    """Array arithmetic, computed an element at a time where it is used."""

    function: Callable[..., Known]
    operands: tuple[Known, ...]
    shape: tuple[ir.Value, ...]
    epoch: int  # the context's, when it was made


@dataclass(eq=False)
class Union(Known):
    """One of several structures; `tag` is the number that the flow gave to its skeleton."""

    tag: ir.Value
    options: tuple[Known, ...]


Scalar = Number | Complex
Array = View | Elementwise
NONE = Static(None)
UNBOUND = Static(type("Unbound", (), {})())


def leaf_type(kind: type) -> ir.Type:
    """How a number, or one half of a complex number, is held."""
    dtype: ir.Type = np.dtype(kind)
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def is_number_kind(kind: type) -> bool:
    if kind in PYTHON_KINDS:
        return True
    if kind.__module__ != "numpy" or not issubclass(kind, np.generic):
        return False
    return np.dtype(kind).kind in "biu" or kind in (np.float32, np.float64, np.complex64, np.complex128)


def is_complex_kind(kind: type) -> bool:
    return issubclass(kind, complex | np.complexfloating)


def literal(obj: Any) -> Known:
    kind = type(obj)
    if kind is tuple:
        return Tuple(tuple(map(literal, obj)))
    if obj is None:
        return NONE
    if not is_number_kind(kind) or (kind is int and not -(2**63) <= obj < 2**63):
        return Static(obj)
    if is_complex_kind(kind):
        return Complex(ir.const(leaf_type(kind), obj.real), ir.const(leaf_type(kind), obj.imag), kind)
    return Number(ir.const(leaf_type(kind), obj), kind)


def constant(value: Known) -> Any:
    """The Python number that a value is known to be, or None."""
    match value:
        case Number(ir.Const() as number, kind):
            return kind(number.value)
        case Complex(ir.Const() as real, ir.Const() as imag, kind):
            return kind(complex(real.value, imag.value))
        case Static(int() as big) if type(big) is int:
            return big
    return None


def map_leaves(value: Any, change: Callable[[ir.Value], Any]) -> Any:
    if isinstance(value, ir.Value):
        return change(value)
    if type(value) is tuple:
        return tuple([map_leaves(part, change) for part in value])
    if isinstance(value, Known) and not isinstance(value, Static):
        return type(value)(*[map_leaves(part, change) for part in vars(value).values()])
    return value


def leaves(value: Known) -> list[ir.Value]:
    found: list[ir.Value] = []
    map_leaves(value, found.append)
    return found


def skeleton(value: Any) -> Hashable:
    """Equal for two values that differ in nothing but the contents of their leaves."""
    if isinstance(value, ir.Value):
        return value.type.str
    if isinstance(value, Static):
        return Static, (value.obj if type(value.obj) in (str, int) else id(value.obj))
    if type(value) is tuple:
        return tuple([skeleton(part) for part in value])
    if isinstance(value, Known):
        return type(value), *[skeleton(part) for part in vars(value).values()]
    fact: Hashable = value
    return fact
