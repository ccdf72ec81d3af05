"""Anything with a length and items: ranges, tuples, arrays, and `zip` and its like over them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from spar.excerpts import one_of
from spar.kernel import arena, formats, integers, ir, numbers, prelude
from spar.kernel.context import Context
from spar.kernel.flow import Label, Unsupported, Variable
from spar.kernel.ir import I64, Const, Value, const
from spar.kernel.values import (
    NONE,
    Complex,
    Container,
    Elementwise,
    Generator,
    Host,
    Iterator,
    Known,
    Number,
    Object,
    Owner,
    Packing,
    Range,
    Records,
    Slice,
    Static,
    Tuple,
    View,
    is_complex_kind,
    leaf_type,
    leaves,
    literal,
    parts_of,
)

ZERO: Value = const(I64, 0)
ONE: Value = const(I64, 1)
MAX_UNROLLED = 8  # iterations of a loop of constant length
MAX_UNPACKED = 256
MAX_COPIES = 64  # of any code, over all the unrolled loops around it


def make_range(cx: Context, *args: Known) -> Range:
    b, bounds = cx.ir, [numbers.as_index(cx, arg) for arg in args]
    if not 1 <= len(bounds) <= 3:
        cx.fail("range takes one to three arguments")
    start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
    cx.guard(b.ne(step, 0), "the step of a range is zero")
    count = integers.exact(cx, "sub", stop, start)
    if step is not ONE:
        backwards = integers.exact(cx, "sub", ZERO, count)
        count = integers.exact(cx, "sub", ZERO, b.floordiv(backwards, step))
    return Range(start, count, step, stop)


def count_of(cx: Context, sequence: Known) -> Value:
    """The number of items. That of an empty range may be below zero."""
    match sequence:
        case Range(count=count) | View(shape=(count, *_)) | Elementwise(shape=(count, *_)):
            return count
        case Records(shape=(count, *_)):
            return count
        case Tuple(items):
            return const(I64, len(items))
        case Container():
            return sequence.count(cx)
        case Iterator(function, sources) if function is itertools.product:
            return reduce(lambda a, b: integers.exact(cx, "mul", a, b), [length(cx, s) for s in sources], ONE)
        case Iterator(function, (_, Number(count))) if function is reversed:
            return count
        case Iterator(function, sources):
            counts = [count_of(cx, source) for source in (sources if function is zip else sources[:1])]
            return reduce(cx.ir.minimum, counts) if counts else ZERO
    if sequence is NONE or numbers.is_numeric(sequence):
        cx.fail("the value is not a sequence")
    raise Unsupported(f"{one_of(cx.type_of(sequence))} cannot be iterated or indexed here")


def length(cx: Context, sequence: Known) -> Value:
    count = count_of(cx, sequence)
    return count if isinstance(sequence, View | Elementwise | Container) else cx.ir.maximum(0, count)


def item(cx: Context, sequence: Known, index: Value) -> Known:
    """The item at an index that is known to be from 0 up to the length."""
    b = cx.ir
    match sequence:
        case Range(start, _, step, stop):
            value = b.exact_add(start, b.exact_mul(index, step))
            if stop and isinstance(step, Const) and not isinstance(value, Const):
                b.emit(ir.Assume([b.lt(value, stop) if step.value > 0 else b.lt(stop, value)], []))
            return Number(value, int)
        case Tuple(items):
            if isinstance(index, Const):
                return items[int(index.value)]
            chosen = items[-1] if items else cx.fail("an index is out of range")
            for n, candidate in enumerate(items[:-1]):
                chosen = cx.flow.choose(b.eq(index, n), candidate, chosen)
            return chosen
        case View():
            return element_or_view(cx, fix_axis(cx, sequence, 0, index))
        case Container():
            return sequence.item(cx, index)
        case Records(path, chosen_so_far, shape):
            return Records(path, (*chosen_so_far, index), shape[1:])
        case Elementwise():
            return _computed_item(cx, sequence, index)
        case Iterator(function, sources) if function is enumerate:
            place = numbers.binary(cx, "add", Number(index, int), sources[1])
            return Tuple((place, item(cx, sources[0], index)))
        case Iterator(function, (source, Number(count))) if function is reversed:
            index = b.exact_sub(b.exact_sub(count, 1), index)
            if may_grow(source):
                cx.guard(b.lt(index, count_of(cx, source)), "a list shrinks ahead of `reversed`")
            return item(cx, source, index)
        case Iterator(function, sources) if function is zip:
            return Tuple(tuple(item(cx, source, index) for source in sources))
    assert isinstance(sequence, Iterator)
    items_of_product: list[Known] = []
    for source in reversed(sequence.sources):
        count = count_of(cx, source)
        items_of_product.insert(0, item(cx, source, b.mod(index, count)))
        index = b.floordiv(index, count)
    return Tuple(tuple(items_of_product))


def _computed_item(cx: Context, array: Elementwise, index: Value) -> Known:
    if array.epoch != cx.epoch:
        cx.read_late.update(view.buffer for view in views_in(array))

    def part(operand: Known) -> Known:
        if isinstance(operand, View | Elementwise) and len(operand.shape) == len(array.shape):
            return item(cx, operand, ZERO if operand.shape[0] is ONE else index)
        return operand

    operands = tuple(map(part, array.operands))
    if len(array.shape) > 1:
        return Elementwise(array.function, operands, array.shape[1:], array.epoch, array.is_named)
    return cx.flow.dispatch(lambda *scalars: array.function(cx, *scalars), *operands)


def views_in(value: Known) -> list[View]:
    if isinstance(value, Elementwise):
        return [view for operand in value.operands for view in views_in(operand)]
    return [value] if isinstance(value, View) else []


def move_origin(cx: Context, view: View, axis: int, by: Value) -> tuple[Value, ...]:
    origin, moved = list(view.origin), view.axes[axis]
    origin[moved] = cx.ir.exact_add(origin[moved], cx.ir.exact_mul(by, view.steps[axis]))
    return tuple(origin)


def fix_axis(cx: Context, view: View, axis: int, index: Value) -> View:
    return replace(
        view,
        origin=move_origin(cx, view, axis, index),
        axes=view.axes[:axis] + view.axes[axis + 1 :],
        steps=view.steps[:axis] + view.steps[axis + 1 :],
        shape=view.shape[:axis] + view.shape[axis + 1 :],
        containers=view.containers[1:],
        is_slice=False,
    )


def packed_view(
    cx: Context,
    buffer: ir.Buffer,
    path: tuple[Value, ...],
    start: Value,
    shape: tuple[Value, ...],
    kind: type,
) -> View:
    axes = tuple(range(len(shape)))
    return View(
        buffer, (ZERO,) * len(axes), axes, (1,) * len(axes), shape, kind, (), Packing(path, start, shape)
    )


def cells(cx: Context, view: View) -> list[list[Value]]:
    """The buffer's indices of a single element: two of them if it is complex."""
    b, halves = cx.ir, [ZERO, ONE] if is_complex_kind(view.kind) else []
    if view.packing is None:
        return [[*view.origin, half] for half in halves] or [list(view.origin)]
    flat = ZERO
    for index, size in zip(view.origin, view.packing.shape, strict=True):
        flat = b.exact_add(b.exact_mul(flat, size), index)
    start = (
        view.packing.start if view.buffer is ir.ARENA or not halves else b.exact_mul(view.packing.start, 2)
    )
    flat = b.exact_add(start, b.exact_mul(flat, len(halves) or 1))
    return [[*view.packing.path, b.exact_add(flat, half)] for half in halves or [ZERO]]


def element_or_view(cx: Context, view: View) -> Known:
    if view.shape:
        return view
    parts, type = [], ir.U64 if view.buffer.type == ir.U64 and view.kind is int else leaf_type(view.kind)
    for index in cells(cx, view):
        if view.buffer is ir.ARENA:
            load = arena.load_byte if view.packing and view.packing.in_bytes else arena.load
            parts.append(load(cx, index[0], type))
            continue
        cx.ir.emit(ir.Load(index, [raw := Value(view.buffer.type)], view.buffer))
        parts.append(formats.decode(cx.ir, raw, view.encoding) if view.encoding else cx.ir.cast(raw, type))
    return Complex(parts[0], parts[1], view.kind) if parts[1:] else Number(parts[0], view.kind)


def has_varying_step(cx: Context, key: Known) -> bool:
    return isinstance(key, Slice) and isinstance(key.step, Number) and cx.constant(key.step) is None


def slice_bounds(cx: Context, key: Slice, size: Value) -> tuple[Value, int, Value]:
    """A slice's first index, its step and its length."""
    b, given = cx.ir, 1 if key.step is NONE else cx.constant(key.step)
    if not isinstance(given, int | np.integer) or not 0 < abs(step := int(given)) < 2**31:
        raise Unsupported("the step of a slice must be a constant")
    low, high = (ZERO, size) if step > 0 else (const(I64, -1), b.exact_sub(size, 1))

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
    return start, step, b.floordiv(b.exact_add(distance, abs(step) - 1), abs(step))


def slice_indices(cx: Context, key: Slice, size: Value) -> Range:
    if has_varying_step(cx, key):
        b, stride = cx.ir, numbers.as_index(cx, key.step)
        cx.guard(b.lt(0, stride), "the step of a slice varies, and is not above zero")
        start, _, span = slice_bounds(cx, replace(key, step=NONE), size)
        return Range(start, b.exact_add(b.floordiv(b.exact_sub(span, 1), stride), 1), stride)
    start, step, count = slice_bounds(cx, key, size)
    return Range(start, count, const(I64, step))


def unpack(cx: Context, sequence: Known, count: int | None = None) -> list[Known]:
    """All the items, of which there must be `count`, or else a constant number."""

    def checked_count(option: Known) -> Known:
        actual = length(cx, option)
        if count is not None:
            cx.guard(cx.ir.eq(actual, count), "the wrong number of values to unpack")
        return literal(count) if count is not None else Number(actual, int)

    def at(n: int) -> Known:
        return cx.flow.dispatch(lambda option: _item_if_any(cx, option, n), sequence)

    if isinstance(sequence, Records) and not sequence.shape:
        names = cx.host.sample(sequence.path).dtype.names
        sequence = Tuple(tuple(cx.inline(prelude.get, sequence, Static(name)) for name in names))
    sequence = cx.flow.dispatch(
        lambda option: cx.call(Static(tuple), option) if _is_lazy(option) else option, sequence
    )
    total = cx.flow.dispatch(checked_count, sequence)
    assert isinstance(total, Number)
    if not isinstance(total.value, Const) or total.value.value > MAX_UNPACKED:
        raise Unsupported("only a short sequence of constant length can be unpacked")
    return [at(n) for n in range(total.value.value)]


def is_short(cx: Context, sequence: Known) -> bool:
    """Whether it has a constant number of items, and few enough to unpack."""
    if isinstance(sequence, Records) and not sequence.shape:
        return True
    count = count_of(cx, sequence)
    return isinstance(count, Const) and count.value <= MAX_UNPACKED


def _is_lazy(value: Known) -> bool:
    return isinstance(value, Generator | Object | Host)


def _item_if_any(cx: Context, sequence: Known, n: int) -> Known:
    count = count_of(cx, sequence)
    if isinstance(count, Const) and n >= count.value:
        cx.fail("the wrong number of values to unpack")
    return item(cx, sequence, const(I64, n))


def unrolls(cx: Context, count: Value) -> bool:
    return isinstance(count, Const) and count.value <= MAX_UNROLLED and count.value * cx.copies <= MAX_COPIES


def unroll(cx: Context, count: int, body: Callable[[Value], object]) -> None:
    copies, cx.copies = cx.copies, cx.copies * max(count, 1)
    try:
        for n in range(count):
            body(const(I64, n))
    finally:
        cx.copies = copies


def may_grow(sequence: Known) -> bool:
    return any(isinstance(part, Container) and part.may_grow for part in parts_of(sequence))


def repeat(
    cx: Context,
    count: Callable[[], Value],
    body: Callable[[Value], object],
    loop: Callable[[Variable, Callable[[], None]], None],
) -> None:
    """Compiles `body` for each index below `count`. `loop` makes a loop that carries the given counter."""
    if isinstance(first := count(), Const) and unrolls(cx, first):
        unroll(cx, first.value, body)
        return
    counter, flow = (Owner(), "index"), cx.flow

    def iteration(done: Label) -> None:
        index = flow.variables[counter]
        assert isinstance(index, Number)
        flow.leave_if(cx.ir.le(count(), index.value), done)
        body(index.value)
        flow.variables[counter] = Number(cx.ir.exact_add(index.value, 1), int)

    flow.variables[counter] = literal(0)
    flow.block(lambda done: loop(counter, lambda: iteration(done)))
    del flow.variables[counter]


def for_each(cx: Context, count: Value, body: Callable[[Value], object]) -> None:
    repeat(cx, lambda: count, body, lambda counter, once: cx.flow.loop(once, [counter]))
