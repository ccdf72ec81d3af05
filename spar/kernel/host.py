"""What a kernel reads from the host, and the function that fetches it again for each launch.

Each read is a path from the loop's function or its items. It adds a line to the binder, with the
checks that the kernel relies on: a type, a function's code, a dtype. If one fails, the binder
gives None and the loop is compiled anew, so a kernel always sees current globals and helpers.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from spar.kernel import ir
from spar.kernel.flow import Unsupported
from spar.kernel.values import (
    UNBOUND,
    Complex,
    Host,
    Known,
    Method,
    Number,
    Range,
    Static,
    Tuple,
    View,
    is_complex_kind,
    is_number_kind,
    leaf_type,
    literal,
)

OWN = "own_"  # begins the path of one of spar's own functions
MAX_TUPLE = 32  # a longer tuple is read as an array
MAX_CHANNELS = 4  # a last axis this short is a constant of the kernel

Bound = tuple[tuple[Any, ...], tuple[np.ndarray[Any, Any], ...], tuple[Any, ...]]  # scalars, arrays, objects
Binder = Callable[[Any, Any, int, dict[int, Any]], Bound | None]  # of loop, items, limit and a memo


class Place(NamedTuple):
    """A variable on the host: an attribute of `holder`, or a key of it if it is a module's globals."""

    holder: str
    key: str
    in_dict: bool


class Table(NamedTuple):
    """Nested lists or tuples of one kind of number, as an array."""

    array: np.ndarray[Any, Any]
    containers: tuple[type, ...]
    kind: type
    source: object


def as_table(nested: Any, memo: dict[int, Any]) -> Table | None:
    if id(nested) not in memo:
        memo[id(nested)] = _table(nested)
    table: Table | None = memo[id(nested)]
    return table


def _table(nested: Any) -> Table | None:
    if isinstance(nested, bytes | bytearray):
        return Table(np.frombuffer(bytes(nested), np.uint8), (type(nested),), int, nested)
    level, containers, shape = nested, [type(nested)], [len(nested)]
    while len(kinds := set(map(type, level)) or {int}) == 1 and len(shape) <= 8:
        if is_number_kind(kind := kinds.pop()):
            try:
                return Table(np.array(level, kind).reshape(shape), tuple(containers), kind, nested)
            except OverflowError:
                break
        if kind not in (list, tuple) or len(lengths := set(map(len, level))) > 1:
            break
        containers.append(kind)
        shape.append(lengths.pop())
        level = list(itertools.chain.from_iterable(level))
    return None


def halves(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A complex array as a view of floats, with a last axis for the two parts."""
    return array[..., None].view(array.real.dtype)


def _is_unique(obj: object) -> bool:
    """Whether the object is a singleton, or a function or class that is known by its identity."""
    if isinstance(obj, type):
        return obj.__module__ in ("builtins", "numpy", "itertools")
    if isinstance(obj, BuiltinFunctionType):
        return isinstance(obj.__self__, ModuleType | None)
    return isinstance(obj, (type(None), bool, enum.Enum, np.dtype, np.ufunc, type(np.dot)))


def _is_empty(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return True
    return False


class HostReads:
    def __init__(self, loop: FunctionType, items: Any, bake_constants: bool) -> None:
        self.params: dict[ir.Value, str] = {}
        self.buffers: dict[ir.Buffer, str] = {}
        self.objects: list[str] = []
        self.places_read: list[Place] = []
        self._bake_constants = bake_constants
        self._lines: list[str] = []
        self._fixed: dict[str, Any] = {"as_table": as_table, "halves": halves, "is_empty": _is_empty}
        self._samples: dict[str, Any] = {"loop": loop, "items": items, "memo": {}, **self._fixed}
        self._paths: dict[str, str] = {}
        self._values: dict[str, Known] = {}
        self._arrays: dict[str, View] = {}
        self._sources: dict[str, str] = {}
        self._answers: dict[str, bool] = {}

    def sample(self, path: str) -> Any:
        return self._samples[path]

    def path(self, expression: str) -> str:
        """Names the value of an expression over other paths."""
        if expression not in self._paths:
            path = f"v{len(self._paths)}"
            self._samples[path] = eval(expression, self._samples)
            self._paths[expression] = path
            self._lines.append(f"{path} = {expression}")
        return self._paths[expression]

    def ask(self, question: str) -> bool:
        """Answers for the sample; every launch of this kernel will have the same answer."""
        if question not in self._answers:
            answer = self._answers[question] = bool(eval(question, self._samples))
            self._lines.append(f"if {'not ' if answer else ''}({question}): return None")
        return self._answers[question]

    def fix(self, expression: str, same: str = "is") -> Any:
        """The sample's value of an expression, which every launch will share."""
        if f"{expression} {same}" not in self._paths:
            name = self._paths[f"{expression} {same}"] = f"k{len(self._fixed)}"
            self._fixed[name] = self._samples[name] = eval(expression, self._samples)
            self._lines.append(f"if not {expression} {same} {name}: return None")
        return self._fixed[self._paths[f"{expression} {same}"]]

    def adopt(self, function: Callable[..., Any]) -> str:
        """The path of one of spar's own functions."""
        path = OWN + function.__name__
        self._fixed[path] = self._samples[path] = function
        return path

    def param(self, expression: str, type: ir.Type = ir.I64) -> ir.Value:
        value = ir.Value(type, everywhere=True)
        self.params[value] = expression
        return value

    def keep(self, path: str) -> int:
        """Has the binder hand out an object, and says at which index."""
        if path not in self.objects:
            self.objects.append(path)
        return self.objects.index(path)

    def place(self, function: str, name: str) -> Place:
        """Where a name that is not local to the function lives."""
        free = self.sample(function).__code__.co_freevars
        if name in free:
            return Place(self.path(f"{function}.__closure__[{free.index(name)}]"), "cell_contents", False)
        return Place(self.path(f"{function}.__globals__"), name, True)

    def peek(self, place: Place) -> str | None:
        """The path of a place's contents, or None if it is unbound."""
        holder, key, in_dict = place
        if in_dict:
            read, exists = f"{holder}[{key!r}]", f"{key!r} in {holder}"
        else:
            read = f"{holder}.{key}"
            exists = f"not is_empty({holder})" if key == "cell_contents" else f"hasattr({holder}, {key!r})"
        # Where it is there, reading it is check enough.
        return self.path(read) if eval(exists, self._samples) or self.ask(exists) else None

    def read_place(self, place: Place, name: str) -> Known:
        self.places_read.append(place)
        path = self.peek(place)
        return UNBOUND if path is None else self.read(path, name)

    def read_name(self, function: str, name: str) -> Known:
        place = self.place(function, name)
        value = self.read_place(place, name)
        if value is UNBOUND and place.in_dict:
            return self.read_place(Place(self.path(f"{function}.__builtins__"), name, True), name)
        return value

    def read(self, path: str, name: str) -> Known:
        if path not in self._values:
            self._values[path] = self._read(path, name)
        return self._values[path]

    def _read(self, path: str, name: str) -> Known:
        obj = self.sample(path)
        if _is_unique(obj):
            return literal(self.fix(path))
        kind = self.fix(f"type({path})")
        if kind is str:
            return Static(self.fix(path, "=="))
        if kind is int and (not self.ask(f"{-(2**63)} <= {path} < {2**63}") or self._is_baked(name)):
            return literal(self.fix(path, "=="))
        if is_number_kind(kind):
            if is_complex_kind(kind):
                real, imag = (self.param(f"{path}.{half}", leaf_type(kind)) for half in ("real", "imag"))
                return Complex(real, imag, kind)
            return Number(self.param(path, leaf_type(kind)), kind)
        if kind in (np.ndarray, np.memmap):
            return self._array(path, name)
        if kind is range:
            return self._range(path)
        if issubclass(kind, tuple) and self.ask(f"len({path}) <= {MAX_TUPLE}"):
            count = self.fix(f"len({path})", "==")
            return Tuple(tuple(self.read(self.path(f"{path}[{n}]"), name) for n in range(count)), kind)
        if kind in (list, tuple, bytes, bytearray):
            return self._table(path, name)
        if kind is MethodType:
            function, receiver = (self.read(self.path(f"{path}.{p}"), name) for p in ("__func__", "__self__"))
            return Method(function, receiver)
        if kind is FunctionType:
            self.fix(f"{path}.__code__")
        elif isinstance(obj, ModuleType | type):
            self.fix(path)
        return Host(path)

    def _is_baked(self, name: str) -> bool:
        """An int named like a constant is compiled in, which unrolls loops and cheapens division."""
        return self._bake_constants and name.isupper()

    def _range(self, path: str) -> Range:
        if not self.ask(
            f"{-(2**62)} < {path}.start < {2**62} > abs({path}.stop) and abs({path}.step) < {2**62}"
        ):
            raise Unsupported("a range goes past 62 bits")
        step = ir.const(ir.I64, 1) if self.ask(f"{path}.step == 1") else self.param(f"{path}.step")
        return Range(self.param(f"{path}.start"), self.param(f"len({path})"), step)

    def _table(self, path: str, name: str) -> View:
        table = self.path(f"as_table({path}, memo)")
        if self.ask(f"{table} is None"):
            raise Unsupported(f"`{name}` holds more than one kind of number, or rows of different lengths")
        containers, kind = self.fix(f"{table}[1:3]", "==")
        view = self._array(self.path(f"{table}.array"), name)
        self._sources[self.buffers[view.buffer]] = path
        return View(view.buffer, view.origin, view.axes, view.steps, view.shape, kind, containers)

    def _array(self, path: str, name: str) -> View:
        for other, view in self._arrays.items():
            if self.sample(other) is self.sample(path) and self.ask(f"{other} is {path}"):
                return view
        dtype, ndim = self.fix(f"{path}.dtype", "=="), self.fix(f"{path}.ndim", "==")
        if not (is_number_kind(dtype.type) and dtype.isnative and ndim):
            raise Unsupported(f"`{name}` is a {ndim}-dimensional array of {dtype}")
        memory = self.path(f"halves({path})") if dtype.kind == "c" else path
        shape, steps = self.path(f"{path}.shape"), self.path(f"{memory}.strides")
        lengths = [self.param(f"{shape}[{axis}]") for axis in range(ndim - 1)]
        if ndim > 1 and self.ask(f"{shape}[-1] <= {MAX_CHANNELS}"):
            lengths.append(ir.const(ir.I64, self.fix(f"{shape}[-1]", "==")))
        else:
            lengths.append(self.param(f"{shape}[-1]"))
        type = leaf_type(dtype.type)
        strides: list[int | None] = [None] * len(self.sample(steps))
        for axis in range(len(strides))[:-3:-1]:
            if not self.ask(f"abs({steps}[{axis}]) <= {MAX_CHANNELS * type.itemsize}"):
                break
            strides[axis] = self.fix(f"{steps}[{axis}]", "==")
        buffer = ir.Buffer(name, type, tuple(strides))
        self.buffers[buffer] = memory
        self._sources[memory] = path
        origin = (ir.const(ir.I64, 0),) * ndim
        view = View(buffer, origin, tuple(range(ndim)), (1,) * ndim, tuple(lengths), dtype.type)
        self._arrays[path] = view
        return view

    def source_of(self, buffer: ir.Buffer) -> str:
        """The path of the array, or of the list, that a buffer stands for."""
        return self._sources[self.buffers[buffer]]

    def is_table(self, buffer: ir.Buffer) -> bool:
        return not isinstance(self.sample(self.source_of(buffer)), np.ndarray)

    def binder(self, params: list[ir.Value], buffers: list[ir.Buffer]) -> Binder:
        groups = [self.params[p] for p in params], [self.buffers[b] for b in buffers], self.objects
        result = ", ".join("(" + "".join(f"{each}, " for each in group) + ")" for group in groups)
        body = "".join(f"        {line}\n" for line in [*self._lines, f"return {result}"])
        names = dict(self._fixed)
        exec(
            f"def bind(loop, items, limit, memo):\n    try:\n{body}    except Exception:\n        pass", names
        )
        bind: Binder = names["bind"]
        return bind
