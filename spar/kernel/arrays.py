"""Indexing, slicing, assignment and arithmetic of arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from spar.kernel import ir, numbers, sequences
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.ir import Const, Value
from spar.kernel.sequences import ONE, ZERO
from spar.kernel.values import (
    NONE,
    Array,
    Complex,
    Elementwise,
    Iterator,
    Known,
    Number,
    Scalar,
    Slice,
    Static,
    Tuple,
    View,
    leaves,
)


def is_ndarray(value: Known) -> bool:
    return isinstance(value, Elementwise) or (isinstance(value, View) and not value.containers)


def checked_index(cx: Context, key: Known, count: Value) -> Value:
    """An index as Python reads it: from the end if negative, and in range."""
    b, index = cx.ir, numbers.as_index(cx, key)
    index = b.select(b.lt(index, 0), b.exact_add(index, count), index)
    cx.guard(b.within(index, count), "an index is out of range")
    return index


def subscript(cx: Context, target: Known, key: Known) -> Known:
    if isinstance(target, View):
        return with_selected(cx, target, key, partial(sequences.element_or_view, cx))
    if isinstance(target, Tuple) and isinstance(key, Slice):
        bounds = [key.start, key.stop, key.step]
        if all(each is NONE or cx.constant(each) is not None for each in bounds):
            return Tuple(target.items[slice(*map(cx.constant, bounds))])
    if (
        isinstance(target, Elementwise)
        and isinstance(key, Tuple)
        and not any(isinstance(k, Slice) for k in key.items)
    ):
        for part in key.items:
            target = cx.flow.dispatch(lambda t, k: subscript(cx, t, k), target, part)
        return target
    count = sequences.length(cx, target)
    if not isinstance(key, Number) or isinstance(target, Iterator):
        raise Unsupported(f"this {cx.type_of(target).__name__} can only be indexed by an integer here")
    return sequences.item(cx, target, checked_index(cx, key, count))


def with_selected(cx: Context, view: View, key: Known, use: Callable[[View], Known | None]) -> Known:
    keys = key.items if isinstance(key, Tuple) else (key,)
    return cx.flow.dispatch(lambda *options: use(_select(cx, view, options)), *keys)


def _select(cx: Context, view: View, keys: tuple[Known, ...]) -> View:
    """`view[keys]`, as a view even if it is of one element."""
    if len(keys) > (1 if view.containers else len(view.shape)):
        if any(isinstance(key, Static) for key in keys):
            raise Unsupported("arrays are indexed by integers and slices only")
        cx.fail("too many indices")
    axis = 0
    for key in keys:
        if isinstance(key, Slice):
            view = _slice(cx, view, axis, key)
            axis += 1
        elif isinstance(key, Number) and (key.value.type != ir.BOOL or view.containers):
            view = sequences.fix_axis(cx, view, axis, checked_index(cx, key, view.shape[axis]))
        elif key is NONE:  # nearly always a case that the code has ruled out
            cx.fail("an index is None")
        else:
            raise Unsupported("arrays are indexed by integers and slices only")
    return view


def _slice(cx: Context, view: View, axis: int, key: Slice) -> View:
    b, size = cx.ir, view.shape[axis]
    given = 1 if key.step is NONE else cx.constant(key.step)
    if not isinstance(given, int | np.integer) or not 0 < abs(step := int(given)) < 2**31:
        raise Unsupported("the step of a slice must be a constant")
    low, high = (ZERO, size) if step > 0 else (ir.const(ir.I64, -1), b.exact_sub(size, 1))

    def clamped(bound: Known, default: Value) -> Value:
        def one(option: Known) -> Known:
            if option is NONE:
                return Number(default, int)
            index = numbers.as_index(cx, option)
            from_end = b.maximum(low, b.exact_add(index, size))
            return Number(b.select(b.lt(index, 0), from_end, b.minimum(index, high)), int)

        return leaves(cx.flow.dispatch(one, bound))[0]

    start, stop = clamped(key.start, low if step > 0 else high), clamped(key.stop, high if step > 0 else low)
    distance = b.maximum(0, b.exact_sub(stop, start) if step > 0 else b.exact_sub(start, stop))
    count = b.floordiv(b.exact_add(distance, abs(step) - 1), abs(step))
    steps = (*view.steps[:axis], view.steps[axis] * step, *view.steps[axis + 1 :])
    shape = (*view.shape[:axis], count, *view.shape[axis + 1 :])
    return replace(view, origin=sequences.move_origin(cx, view, axis, start), steps=steps, shape=shape)


def elementwise(cx: Context, function: Callable[..., Known], *operands: Known) -> Elementwise:
    """`function(cx, *scalars)` over arrays and numbers, broadcast against each other."""
    shape: list[Value] = []
    for operand in operands:
        if not is_ndarray(operand) and not numbers.is_numeric(operand):
            raise Unsupported(f"arithmetic between an array and a {cx.type_of(operand).__name__}")
        for axis, size in enumerate(reversed(operand.shape) if isinstance(operand, Array) else ()):
            if axis == len(shape) or shape[axis] is ONE:
                shape[axis : axis + 1] = [size]
            elif size is not ONE:
                cx.guard(cx.ir.eq(size, shape[axis]), "the shapes of two arrays differ")
                shape[axis] = size if isinstance(size, Const) else shape[axis]
    return Elementwise(function, operands, tuple(reversed(shape)), cx.epoch)


def element_kind(cx: Context, array: Array) -> type:
    if isinstance(array, View):
        return array.kind
    undo = cx.flow.checkpoint()
    element: Known = array
    while isinstance(element, Array):
        element = sequences.item(cx, element, Value(ir.I64))
    undo()
    return cx.type_of(element)


def for_each_element(cx: Context, target: View, source: Known, visit: Callable[[View, Known], None]) -> None:
    """Pairs each element of `target` with its counterpart in `source`, which may be broadcast."""
    depth = _depth(source)
    if depth > len(target.shape):
        cx.fail("a sequence is assigned to an array element")
    if not target.shape:
        cx.flow.dispatch(lambda value: visit(target, value), source)
        return
    count, aligned = target.shape[0], depth == len(target.shape)
    stretched = aligned and sequences.count_of(cx, source) is ONE
    if aligned and not stretched:
        given = sequences.length(cx, source)
        cx.guard(cx.ir.eq(given, count), "the shapes of two arrays differ")
        count = given if isinstance(given, Const) else count

    def step(index: Value) -> None:
        part = sequences.item(cx, source, ZERO if stretched else index) if aligned else source
        row = sequences.fix_axis(cx, target, 0, index)
        cx.flow.dispatch(lambda option: for_each_element(cx, row, option, visit), part)

    sequences.repeat(cx, count, step, lambda counter, once: cx.flow.loop([counter], once, peel=[]))


def _depth(value: Known) -> int:
    if isinstance(value, Tuple):
        return 1 + max(map(_depth, value.items), default=0)
    return len(value.shape) if isinstance(value, Array) else 0


def assign(cx: Context, target: View, source: Known) -> None:
    """`target[...] = source`."""
    if cx.host.is_table(target.buffer):
        raise Unsupported(f"`{target.buffer.name}` is not an array, and only arrays can be written")
    if not cx.host.ask(f"{cx.host.buffers[target.buffer]}.flags.writeable"):
        cx.fail("the array is read-only")
    if isinstance(source, View) and vars(source) == vars(target):
        return
    for view in views_within(source):
        cx.copies_rows = True
        if view.buffer is target.buffer and not (isinstance(source, Array) and _same_or_apart(view, target)):
            raise Unsupported(f"a part of `{target.buffer.name}` is assigned from one that may overlap it")
    from_array = is_ndarray(source)

    def write(cell: View, value: Known) -> None:
        if not numbers.is_numeric(value):
            cx.fail("the value is not a number")
        convert = numbers.convert if from_array else numbers.for_element
        store(cx, cell, cell.buffer, convert(cx, value, cell.kind))

    for_each_element(cx, target, source, write)
    cx.epoch += 1


def views_within(value: Known) -> list[View]:
    parts = value.items if isinstance(value, Tuple) else getattr(value, "options", None)
    return sequences.views_in(value) if parts is None else [v for part in parts for v in views_within(part)]


def _same_or_apart(a: View, b: View) -> bool:
    in_step = (a.axes, a.steps) == (b.axes, b.steps) and all(a.origin[k] is b.origin[k] for k in a.axes)
    return in_step and all(x is y or ONE not in (x, y) for x, y in zip(a.shape, b.shape, strict=True))


def store(cx: Context, cell: View, buffer: ir.Buffer, value: Scalar) -> None:
    parts = [value.real, value.imag] if isinstance(value, Complex) else [value.value]
    cx.effects += 1
    cx.stores += 1
    for index, part in zip(sequences.cells(cell), parts, strict=True):
        cx.ir.emit(ir.Store([*index, cx.ir.cast(part, buffer.type)], [], buffer))


def require_in_place(cx: Context, target: View, kind: type) -> None:
    """NumPy's rule for `array += other`."""
    if not np.can_cast(kind, target.kind, "same_kind"):
        cx.fail(f"{np.dtype(kind)} cannot be cast to {np.dtype(target.kind)} in place")
