"""The functions and methods that make or change lists, arrays and objects."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from spar.excerpts import one_of
from spar.kernel import arrays, attributes, ir, lists, numbers, objects, operators, prelude, sequences
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.handlers import HANDLERS, as_kind, handles
from spar.kernel.values import (
    NONE,
    UNBOUND,
    Array,
    Container,
    Generator,
    Host,
    Known,
    Number,
    Object,
    Owner,
    Scalar,
    Static,
    Tuple,
    View,
    literal,
    options_of,
)

MAX_LENGTHS = 4  # that a tuple may have and stay out of the arena

# Lists and iterables


@handles(iter)
def iterable(cx: Context, value: Known) -> Known:
    """A sequence or a generator, for an object that defines `__iter__` too."""
    own = objects.method(cx, value, "__iter__") if isinstance(value, Object | Host | Tuple) else None
    return cx.call(own) if own else value


def sequence(cx: Context, value: Known) -> Known:
    """Something with a length and items."""
    value = iterable(cx, value)
    return cx.inline(prelude.collected, value) if isinstance(value, Generator) else value


@handles(tuple)
def _tuple(cx: Context, items: Known | None = None) -> Known:
    items = iterable(cx, items or Tuple(()))
    varies = "the length of a tuple varies", cx.site
    if varies in cx.lessons or not (isinstance(items, Generator) or sequences.is_short(cx, items)):
        return cx.flow.dispatch(partial(dataclasses.replace, kind=tuple), _list(cx, items))
    if not isinstance(items, Generator):
        return Tuple(tuple(sequences.unpack(cx, items)))
    collected = Owner(), "a tuple made from a generator"

    def add(value: Known) -> None:
        so_far = cx.flow.variables[collected]
        if len(options_of(so_far)) > MAX_LENGTHS:
            cx.lessons.learn(varies)
        longer = cx.flow.dispatch(lambda option: Tuple((*option.items, cx.named(value))), so_far)
        cx.flow.variables[collected] = longer

    cx.flow.variables[collected] = Tuple(())
    cx.consume(items, add)
    return cx.flow.variables.pop(collected)


@handles(list, list.copy)
def _list(cx: Context, items: Known | None = None) -> Known:
    items = iterable(cx, items or Tuple(()))
    if isinstance(items, Generator):
        return cx.inline(prelude.collected, items)
    return cx.inline(prelude.filled, Number(sequences.length(cx, items), int), items)


@handles(prelude.blank_list)
def _blank_list(cx: Context, count: Known) -> Known:
    return lists.blank(cx, numbers.as_index(cx, count))


@handles(prelude.resize)
def _resize(cx: Context, items: Known, count: Known) -> Known:
    if isinstance(items, View):
        arrays.require_writable(cx, items)
    if not isinstance(items, Container):
        raise Unsupported(f"the length of {one_of(cx.type_of(items))} cannot change in compiled code")
    items.resize(cx, numbers.as_index(cx, count))
    return NONE


@handles(prelude.set_unchecked)
def _set_unchecked(cx: Context, items: Container | View, index: Number, value: Known) -> Known:
    if isinstance(items, View):
        arrays.assign(cx, sequences.fix_axis(cx, items, 0, index.value), value)
    else:
        items.set_item(cx, index.value, value)
    return NONE


for _name in ("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort", "index", "count"):
    HANDLERS[getattr(list, _name)] = getattr(prelude, f"list_{_name}")


# Arrays


def _shape(cx: Context, shape: Known) -> tuple[ir.Value, ...]:
    sizes = [shape] if isinstance(shape, Scalar) else sequences.unpack(cx, shape)
    if not sizes:
        raise Unsupported("an array needs at least one dimension")
    return tuple(
        numbers.as_index(cx, cx.flow.dispatch(lambda n: Number(numbers.as_index(cx, n), int), size))
        for size in sizes
    )


def _kind_of_contents(cx: Context, value: Known) -> type:
    """The dtype that `np.array` would give."""

    def kinds(part: Known) -> list[type]:
        if arrays.is_ndarray(part) and isinstance(part, Array):
            return [arrays.element_kind(cx, part)]
        if cx.type_of(part) is bytes:
            raise Unsupported("NumPy takes bytes for a string")
        if cx.type_of(part) is bytearray:
            return [np.uint8]
        if numbers.is_numeric(part := numbers.plain(part)):
            return [cx.type_of(part)]
        return [kind for item in arrays.examples(cx, part) for kind in kinds(item)]

    found = {np.dtype(kind) for kind in kinds(value)}
    uncertain = isinstance(value, Container) or any(
        len({np.dtype(k) for option in getattr(item, "options", ()) for k in kinds(option)}) > 1
        for item in getattr(value, "items", ())
    )
    result: type = np.result_type(*found or [float]).type
    if (
        result is not np.float64
        and isinstance(value, View | Container)
        and cx.type_of(value) in (list, tuple)
    ):
        cx.guard(cx.ir.lt(0, sequences.length(cx, value)), "an array made of an empty list is of floats")
    if uncertain and len(found) > 1:  # it depends on the items, so one of the widest must be among them
        widest = Static(
            result if result not in (np.float64, np.int64) else float if result is np.float64 else int
        )
        is_there = operators.truth(cx, cx.inline(prelude.holds_one_of, value, widest))
        cx.guard(is_there, "an array's dtype depends on its items")
    return result


@handles(np.empty)
def _empty(cx: Context, shape: Known, dtype: Known = NONE) -> View:
    return arrays.new_array(cx, _shape(cx, shape), as_kind(dtype))


@handles(np.full)
def _full(cx: Context, shape: Known, fill_value: Known, dtype: Known = NONE) -> Known:
    kind = _kind_of_contents(cx, fill_value) if dtype is NONE else as_kind(dtype)
    arrays.fill(cx, made := arrays.new_array(cx, _shape(cx, shape), kind), fill_value)
    return made


def _like(fill: int | None, cx: Context, model: Known, dtype: Known = NONE) -> Known:
    kind = _kind_of_contents(cx, model) if dtype is NONE else as_kind(dtype)
    arrays.note_order(cx, model)
    made = arrays.new_array(cx, arrays.shape_of(cx, model), kind)
    if fill is not None:
        arrays.fill(cx, made, literal(fill))
    return made


@handles(np.array, np.copy, np.ndarray.copy)
def _array(cx: Context, source: Known, dtype: Known = NONE) -> Known:
    if not arrays.depth_of(cx, source):
        raise Unsupported(f"an array is not made of {one_of(cx.type_of(source))} in compiled code")
    made = _like(None, cx, source, dtype)
    assert isinstance(made, View)
    arrays.fill(cx, made, source)
    return made


@handles(np.asarray)
def _asarray(cx: Context, source: Known, dtype: Known = NONE) -> Known:
    if cx.type_of(source) is bytearray:
        raise Unsupported("an array that shares the memory of a bytearray is not compiled")
    is_it = isinstance(source, Array) and arrays.is_ndarray(source)
    return (
        source
        if is_it and (dtype is NONE or as_kind(dtype) is _kind_of_contents(cx, source))
        else _array(cx, source, dtype)
    )


@handles(np.arange)
def _arange(cx: Context, *bounds: Known) -> Known:
    if any(cx.type_of(bound) is not int for bound in bounds):
        raise Unsupported("`np.arange` is compiled for ints only")
    return _array(cx, sequences.make_range(cx, *bounds))


def _bytes(kind: type, cx: Context, source: Known) -> Known:
    is_count = isinstance(source, Number)
    source = source if is_count else sequence(cx, source)
    count = numbers.as_index(cx, source) if is_count else sequences.length(cx, source)
    made = arrays.new_array(cx, (count,), int, kind)
    arrays.fill(cx, made, literal(0) if is_count else source)
    return made


def _zeros_or_ones(fill: int, cx: Context, shape: Known, dtype: Known = NONE) -> Known:
    return _full(cx, shape, literal(fill), Static(float) if dtype is NONE else dtype)


_TABLE: dict[Any, Any] = {
    bytes: partial(_bytes, bytes),
    bytearray: partial(_bytes, bytearray),
    tuple.index: prelude.list_index,
    tuple.count: prelude.list_count,
    np.zeros: partial(_zeros_or_ones, 0),
    np.ones: partial(_zeros_or_ones, 1),
    np.empty_like: partial(_like, None),
    np.zeros_like: partial(_like, 0),
    np.ones_like: partial(_like, 1),
    np.ndarray.fill: prelude.array_fill,
    np.linalg.norm: prelude.norm,
    np.cross: prelude.cross,
    np.argmin: prelude.argmin,
    np.argmax: prelude.argmax,
    np.ndarray.argmin: prelude.argmin,
    np.ndarray.argmax: prelude.argmax,
    object.__init__: lambda cx, receiver: NONE,
}
HANDLERS.update(_TABLE)


# Objects


@handles(super)
def _super(cx: Context, cls: Known | None = None, receiver: Known | None = None) -> Known:
    if cls is None:
        frame = cx.frame
        while frame.parent:
            frame = frame.parent
        cls = cx.host.read_name(frame.function, "__class__")
        receiver = cx.flow.variables.get(
            (frame, [*frame.node.args.posonlyargs, *frame.node.args.args][0].arg)
        )
    if not isinstance(cls, Host) or receiver is None:
        raise Unsupported("this use of `super` is not compiled")
    return objects.Super(cx.host.sample(cls.path), receiver)


def _attribute_name(name: Known) -> str:
    if not (isinstance(name, Static) and type(name.obj) is str and name.obj.isidentifier()):
        raise Unsupported("the name of an attribute must be a constant")
    return name.obj


@handles(object.__setattr__)
def _setattr(cx: Context, receiver: Known, name: Known, value: Known) -> Known:
    objects.set_attribute(cx, receiver, _attribute_name(name), value, plainly=True)
    return NONE


@handles(getattr)
def _getattr(cx: Context, receiver: Known, name: Known, default: Known | None = None) -> Known:
    if default is None:
        return attributes.get(cx, receiver, _attribute_name(name))
    found = attributes.look_for(cx, receiver, _attribute_name(name))
    return cx.flow.dispatch(lambda option: default if option is UNBOUND else option, found)


@handles(hasattr)
def _hasattr(cx: Context, receiver: Known, name: Known) -> Known:
    found = attributes.look_for(cx, receiver, _attribute_name(name))
    return cx.flow.dispatch(lambda option: literal(option is not UNBOUND), found)


@handles(dataclasses.replace)
def _replace(cx: Context, original: Known, /, **changes: Known) -> Known:
    if isinstance(original, Tuple):
        cx.fail("a dataclass is needed")
    return objects.replaced(cx, original, changes)
