"""Writes values into a copy of an array, with the result that a loop over them in order would leave."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from spar.patterns.parray import associativity, calls, evaluation, totals
from spar.patterns.parray.cells import Cells, Shape
from spar.patterns.parray.chains import Chain
from spar.patterns.parray.elements import Element, element_of, holding, kind_of
from spar.patterns.parray.folding import SLICE, in_order, slices
from spar.patterns.parray.freezing import frozen
from spar.patterns.parray.loops import Loop, regrouped
from spar.patterns.parray.signatures import signature_of
from spar.patterns.parray.steps import Constant, Node, Whole

Combine = Callable[[Any, Any], Any]
FEWEST_FOR_EACH_CELL = 16  # values, from which it pays on the CPU that each core has its own copy


def scatter(
    target: Node, offsets: Node, values: Any, combine: Combine | None, is_associative: bool | None
) -> Node:
    """`values` is a `Node` of the offsets' shape, or one element. The target's shape is known."""
    home, element, shape, symbol, copy = target.home, target.element, evaluation.shape_of(target), "", None
    number = () if isinstance(values, Node) else (values,)
    if number:
        number = number if combine else (element.assigned(values, "the value"),)
        values = _repeated(number[0], evaluation.shape_of(offsets), target)
    elif not combine and values.element != element:
        values = _assigned(values, element)
    if combine and signature_of(combine, (element.zero, *(number or [values.element.zero])), home):
        copy, symbol = frozen(combine, shape), _symbol(target, values, combine, is_associative)
    compute = functools.partial(_scatter, target, offsets, values, number, copy or combine, symbol)
    return evaluation.add(
        home, element, Whole([target, offsets, values], shape, compute), bool(copy or not combine)
    )


def _repeated(value: Any, shape: Shape, target: Node) -> Node:
    """It has the elements' type where NumPy's arithmetic with them would give it that."""
    element = target.element
    with suppress(OverflowError), np.errstate(all="ignore"):
        if not element.is_tuple and np.result_type(element.dtype, value) == element.dtype:
            return Node(target.home, element, Constant(shape, element.convert(value)))
    element = holding([kind_of(value)])
    return Node(target.home, element, Constant(shape, element.convert(value)))


def _assigned(values: Node, element: Element) -> Node:
    """As `array[k] = value` converts them. Unlike a cast, that raises where an integer cannot hold one."""
    home, own, shape = values.home, values.element, evaluation.shape_of(values)
    pairs = [*zip(own.dtypes, element.dtypes, strict=False)]
    is_alike = (own.is_tuple, len(own.dtypes)) == (element.is_tuple, len(element.dtypes))
    if not is_alike or all(new.kind not in "iu" or np.can_cast(old, new) for old, new in pairs):
        return calls.mapped(home, _itself, [values], shape, False, element.dtype)
    return evaluation.add(
        home,
        element,
        Whole([values], shape, lambda: evaluation.filled(evaluation.chain_of(values), element)),
        True,
    )


def _itself(value: Any) -> Any:
    return value


def _symbol(target: Node, values: Node, combine: Combine, is_associative: bool | None) -> str:
    """The operator with which cells may be updated in any order, if there is one."""
    element = target.element
    if is_associative is False or not element.is_of("biuf") or evaluation.must_run_now(target.home):
        return ""
    (symbol,) = associativity.recognise(combine, 1, False) or ("",)
    if symbol not in totals.SYMBOLS - {"*"} or not values.element.is_of("biuf"):
        return ""
    is_exact = element.is_of("biu") or symbol in ("min", "max")
    fits = np.can_cast(values.element.dtype, element.dtype)
    return symbol if fits and (is_exact or (is_associative and symbol == "+")) else ""


def _scatter(
    target: Node, offsets: Node, values: Node, number: tuple[Any, ...], combine: Combine | None, symbol: str
) -> Cells:
    home, (old, places, new) = target.home, map(evaluation.chain_of, (target, offsets, values))
    found = None
    if not (old.size and places.size):
        evaluation.evaluate(offsets)  # for its errors
        evaluation.evaluate(values)
        return evaluation.evaluate(target)
    if symbol and (home.gpu or places.size >= FEWEST_FOR_EACH_CELL * old.size):
        found = regrouped(lambda: _in_any_order(old, places, new, symbol))
    elif home.gpu and not combine:
        if not evaluation.may_repeat(new, 1):
            evaluation.evaluate(values)
        found = regrouped(lambda: _by_last_writer(old, places, Chain(values)))
    return found[0] if found else _one_by_one(target, offsets, values, number, combine).moved(home)


def _converted(chain: Chain, element: Element) -> Cells:
    cells, loop = Cells.empty(chain.home, (chain.size,), element), Loop(chain.home)
    loop.enter("for offset in indices")
    loop.store(cells, "offset", loop.converted(chain.at_offset(loop, "offset"), element))
    loop.run(range(chain.size), regroups=True)
    return cells


def _reduce_into(cells: Cells, places: Chain, symbol: str, write_value: Callable[[Loop], str]) -> None:
    loop = Loop(places.home)
    loop.enter("for offset in indices")
    place, value = places.at_offset(loop, "offset"), loop.converted(write_value(loop), cells.element)
    with loop.block("with reduce()"):
        loop.line(totals.update(f"{loop.shared(cells.columns[0])}[{place}]", symbol, value))
    loop.run(range(places.size), regroups=True)


def _in_any_order(old: Chain, places: Chain, new: Chain, symbol: str) -> Cells:
    """In the types that devices update atomically."""
    dtype = old.element.dtype
    wide = element_of(
        np.dtype(np.float64 if dtype.kind == "f" else np.int32 if dtype.itemsize < 4 else dtype)
    )
    if dtype.kind == "b" and symbol == "+":
        symbol = "|"
    cells = _converted(old, wide)
    _reduce_into(cells, places, symbol, lambda loop: new.at_offset(loop, "offset"))
    if wide != old.element:
        cells = _converted(Chain(evaluation.stored(old.home, cells)), old.element)
    return cells.reshaped(old.shape)


def _by_last_writer(old: Chain, places: Chain, new: Chain) -> Cells:
    """Each cell learns the number of the last value that is meant for it, from 1 up, and fetches that."""
    home = old.home
    writers = Cells.zeros(
        home, (old.size,), element_of(np.dtype(np.uint32 if new.size < 2**32 else np.uint64))
    )
    _reduce_into(writers, places, "max", lambda loop: "offset + 1")
    cells, loop = Cells.empty(home, (old.size,), old.element), Loop(home)
    loop.enter("for offset in indices")
    value, writer = loop.let(old.at_offset(loop, "offset")), loop.load(writers.sealed(), "offset")
    with loop.block(f"if {writer}"):
        loop.line(f"{value} = {new.at_offset(loop, loop.let(f'int({writer}) - 1'))}")
    loop.store(cells, "offset", value)
    loop.run(range(old.size), regroups=True)
    return cells.reshaped(old.shape)


def _one_by_one(
    target: Node, offsets: Node, values: Node, number: tuple[Any, ...], combine: Combine | None
) -> Cells:
    """`number` has the value as the user gave it, if there is only one."""
    old, places = (in_order(node, may_filter=False) for node in (target, offsets))
    new = None if number else in_order(values, may_filter=False)
    cells = evaluation.filled(old).flat()
    for span in slices(places.size, max(SLICE, old.size)):  # a launch that may fail saves the cells first
        loop = Loop(old.home)
        loop.enter("for _ in indices")
        loop.enter(f"for offset in {loop.value(span)}")
        place = places.at_offset(loop, "offset")
        value = new.at_offset(loop, "offset") if new else loop.value(number[0])
        if combine:
            value = loop.unpacked(loop.call(combine, loop.load(cells, place), value), old.element)
        loop.store(cells, place, value)
        loop.run(range(1))
    return cells.reshaped(old.shape).sealed()
