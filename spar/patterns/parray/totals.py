"""Reductions that `spar.reduce()` can spell, each as one pure loop with the chain inside."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from spar.patterns.parray.associativity import ARITHMETIC
from spar.patterns.parray.cells import Cells, home_named
from spar.patterns.parray.chains import Chain, Visit
from spar.patterns.parray.elements import Element, element_of
from spar.patterns.parray.loops import Loop, Recipe
from spar.patterns.parray.steps import At, Node, Stored

SYMBOLS = ARITHMETIC | {"min", "max"}


class _Update(NamedTuple):
    symbol: str
    operand: str = "{0}"  # a template of the element


_ADD, _COUNT = (_Update("+"),), (_Update("+", "1"),)
_SEEN = _Update("|", "int32(3 if {0} != {0} else 1)")  # bit 0 for an element, and bit 1 for a NaN


def update(target: str, symbol: str, value: str) -> str:
    if symbol in ARITHMETIC:
        return f"{target} {symbol}= {value}"
    return f"{target} = {symbol}({target}, {value})"


def _reduce(chain: Chain, updates: tuple[_Update, ...], firsts: list[Any], element: Element) -> list[Any]:
    """The chain's elements become `element`s first."""
    if not chain.size:
        return firsts
    if cells := chain.cells:
        values = *firsts, *cells.flat().columns
        return _over_cells(cells.element, updates, element).run(chain.home, values, range(chain.size))
    begin = partial(_begin, updates, firsts, None if element == chain.element else element)
    return chain.for_each(begin, is_ordered=updates[0].symbol not in ARITHMETIC)


@cache
def _over_cells(given: Element, updates: tuple[_Update, ...], element: Element) -> Recipe:
    """To write the loop again would take a GPU as long as to go through 60 MB."""
    home = home_named("cpu")
    chain = Chain(Node(home, given, Stored(Cells.empty(home, (0,), given))))
    begin = partial(_begin, updates, [None] * len(updates), None if element == given else element)
    return chain.start_loop(begin, [range(0)])[0].recipe()


def _begin(updates: tuple[_Update, ...], firsts: list[Any], element: Element | None, loop: Loop) -> Visit:
    targets = [*map(loop.result, firsts)]

    def visit(loop: Loop, at: At, value: str) -> None:
        value = loop.converted(value, element) if element else value
        with loop.block("with reduce()"):
            for target, (symbol, operand) in zip(targets, updates, strict=True):
                loop.line(update(target, symbol, operand.format(value)))

    return visit


def reduce(chain: Chain, symbol: str, initial: Any) -> Any:
    return _reduce(chain, (_Update(symbol),), [initial], chain.element)[0]


def count(chain: Chain) -> int:
    if not chain.is_filtered:
        return chain.size
    return int(_reduce(chain, _COUNT, [np.int64(0)], chain.element)[0])


def add_up(chain: Chain) -> Any:
    gpu = chain.home.gpu
    result, wide, zero = _sum_types(chain.element.dtypes[0], not gpu or gpu.accelerator.has_float64)
    return result(_reduce(chain, _ADD, [zero], wide)[0])


@cache
def _sum_types(own: np.dtype[Any], has_float64: bool) -> tuple[type, Element, Any]:
    """The result's is NumPy's. Floats are added in float64, which is more exact than pairs of float32."""
    result = np.dtype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(own.kind, own))
    wide = result if own.kind in "biu" else np.promote_types(own, np.float64 if has_float64 else np.float32)
    return result.type, element_of(wide), wide.type(0)


def extreme(chain: Chain, symbol: str) -> list[Any]:
    """As NumPy's: a NaN wins. The list is empty if the array is."""
    dtype = chain.element.dtype
    if dtype.kind == "f":
        ends: Any = -np.inf, np.inf
    else:
        ends = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    first = dtype.type(ends[symbol == "min"])
    if dtype.kind == "f" or chain.is_filtered:
        best, seen = _reduce(chain, (_Update(symbol), _SEEN), [first, np.int32(0)], chain.element)
    else:
        best, seen = reduce(chain, symbol, first), int(chain.size > 0)
    return [dtype.type(np.nan) if seen & 2 else best] if seen else []
