"""Anything with a length and items: ranges, tuples, arrays, and `zip` and its like over them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import reduce

from spar.kernel import ir, numbers
from spar.kernel.context import Context
from spar.kernel.flow import Label, Unsupported
from spar.kernel.ir import I64, Const, Value, const
from spar.kernel.values import (
    NONE,
    Complex,
    Elementwise,
    Iterator,
    Known,
    Number,
    Range,
    Tuple,
    View,
    is_complex_kind,
    leaf_type,
    literal,
)

ZERO: Value = const(I64, 0)
ONE: Value = const(I64, 1)
MAX_UNROLLED = 8  # iterations of a loop of constant length
MAX_COPIES = 64  # of any code, over all the unrolled loops around it


def make_range(cx: Context, *args: Known) -> Range:
    b, bounds = cx.ir, [numbers.as_index(cx, arg) for arg in args]
    if not 1 <= len(bounds) <= 3:
        cx.fail("range takes one to three arguments")
    start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
    cx.guard(b.ne(step, 0), "the step of a range is zero")
    count = numbers.exact(cx, "sub", stop, start)
    if step is not ONE:
        backwards = numbers.exact(cx, "sub", ZERO, count)
        count = numbers.exact(cx, "sub", ZERO, b.floordiv(backwards, step))
    return Range(start, count, step, stop)


def count_of(cx: Context, sequence: Known) -> Value:
    """The number of items. That of an empty range may be below zero."""
    match sequence:
        case Range(count=count) | View(shape=(count, *_)) | Elementwise(shape=(count, *_)):
            return count
        case Tuple(items):
            return const(I64, len(items))
        case Iterator(function, sources) if function is itertools.product:
            return reduce(lambda a, b: numbers.exact(cx, "mul", a, b), [length(cx, s) for s in sources], ONE)
        case Iterator(function, sources):
            counts = [count_of(cx, source) for source in (sources if function is zip else sources[:1])]
            return reduce(cx.ir.minimum, counts) if counts else ZERO
    if sequence is NONE or numbers.is_numeric(sequence):
        cx.fail("the value is not a sequence")
    raise Unsupported(f"a {cx.type_of(sequence).__name__} cannot be iterated or indexed here")


def length(cx: Context, sequence: Known) -> Value:
    count = count_of(cx, sequence)
    return count if isinstance(sequence, View | Elementwise) else cx.ir.maximum(0, count)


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
        case Elementwise():
            return _computed_item(cx, sequence, index)
        case Iterator(function, sources) if function is enumerate:
            place = numbers.binary(cx, "add", Number(index, int), sources[1])
            return Tuple((place, item(cx, sources[0], index)))
        case Iterator(function, (source,)) if function is reversed:
            return item(cx, source, b.exact_sub(b.exact_sub(count_of(cx, source), 1), index))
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
        return Elementwise(array.function, operands, array.shape[1:], array.epoch)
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
    axes, steps, shape = (each[:axis] + each[axis + 1 :] for each in (view.axes, view.steps, view.shape))
    origin = move_origin(cx, view, axis, index)
    return View(view.buffer, origin, axes, steps, shape, view.kind, view.containers[1:])  # type: ignore[arg-type]


def cells(view: View) -> list[list[Value]]:
    """The buffer's indices of a single element: two of them if it is complex."""
    halves = [[ZERO], [ONE]] if is_complex_kind(view.kind) else [[]]
    return [[*view.origin, *half] for half in halves]


def element_or_view(cx: Context, view: View) -> Known:
    if view.shape:
        return view
    parts = []
    for index in cells(view):
        parts.append(Value(view.buffer.type))
        cx.ir.emit(ir.Load(index, parts[-1:], view.buffer))
    if len(parts) == 2:
        return Complex(parts[0], parts[1], view.kind)
    return Number(cx.ir.cast(parts[0], leaf_type(view.kind)), view.kind)


def unpack(cx: Context, sequence: Known, count: int | None = None) -> list[Known]:
    """All the items, of which there must be `count`, or else a constant number."""

    def checked_count(option: Known) -> Known:
        actual = length(cx, option)
        if count is not None:
            cx.guard(cx.ir.eq(actual, count), "the wrong number of values to unpack")
        return literal(count) if count is not None else Number(actual, int)

    def at(n: int) -> Known:
        return cx.flow.dispatch(lambda option: _item_if_any(cx, option, n), sequence)

    total = cx.flow.dispatch(checked_count, sequence)
    assert isinstance(total, Number)
    if not isinstance(total.value, Const) or total.value.value > 256:
        raise Unsupported("only a short sequence of constant length can be unpacked")
    return [at(n) for n in range(total.value.value)]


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


def repeat(
    cx: Context,
    count: Value,
    body: Callable[[Value], object],
    loop: Callable[[object, Callable[[], None]], None],
) -> None:
    """Compiles `body` for each index below `count`. `loop` makes a loop that carries the given counter."""
    if unrolls(cx, count):
        assert isinstance(count, Const)
        unroll(cx, count.value, body)
        return
    counter, flow = object(), cx.flow

    def iteration(done: Label) -> None:
        index = flow.variables[counter]
        assert isinstance(index, Number)
        flow.leave_if(cx.ir.le(count, index.value), done)
        body(index.value)
        flow.variables[counter] = Number(cx.ir.exact_add(index.value, 1), int)

    flow.variables[counter] = literal(0)
    flow.block(lambda done: loop(counter, lambda: iteration(done)))
    del flow.variables[counter]
