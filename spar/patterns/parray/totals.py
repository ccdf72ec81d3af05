"""Reductions that `spar.reduce()` can spell, each as one pure loop with the chain inside."""

from __future__ import annotations

from typing import Any

import numpy as np

from spar.patterns.parray.associativity import ARITHMETIC
from spar.patterns.parray.chains import Chain, Visit
from spar.patterns.parray.elements import Element, element_of
from spar.patterns.parray.loops import Loop
from spar.patterns.parray.steps import At

SYMBOLS = ARITHMETIC | {"min", "max"}


def update(target: str, symbol: str, value: str) -> str:
    return (
        f"{target} {symbol}= {value}" if symbol in ARITHMETIC else f"{target} = {symbol}({target}, {value})"
    )


def _reduce(chain: Chain, *parts: tuple[str, Any, str], element: Element | None = None) -> list[Any]:
    """Each part is an operator, its first operand, and the others as a template of the element."""
    if not chain.size:
        return [first for _, first, _ in parts]

    def begin(loop: Loop) -> Visit:
        targets = [loop.result(first) for _, first, _ in parts]

        def visit(loop: Loop, at: At, value: str) -> None:
            value = loop.converted(value, element) if element and element != chain.element else value
            with loop.block("with reduce()"):
                for target, (symbol, _, operand) in zip(targets, parts, strict=True):
                    loop.line(update(target, symbol, operand.format(value)))

        return visit

    return chain.for_each(begin, is_ordered=parts[0][0] not in ARITHMETIC)


def reduce(chain: Chain, symbol: str, initial: Any) -> Any:
    return _reduce(chain, (symbol, initial, "{0}"))[0]


def count(chain: Chain) -> int:
    return int(_reduce(chain, ("+", np.int64(0), "1"))[0])


def add_up(chain: Chain) -> Any:
    """With NumPy's types. Floats are added in float64, which is more exact than NumPy's pairs of float32."""
    own = chain.element.dtype
    result = np.dtype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(own.kind, own))
    has_float64 = not chain.home.gpu or chain.home.gpu.accelerator.has_float64
    wide = result if own.kind in "biu" else np.promote_types(own, np.float64 if has_float64 else np.float32)
    return result.type(_reduce(chain, ("+", wide.type(0), "{0}"), element=element_of(wide))[0])


def extreme(chain: Chain, symbol: str) -> list[Any]:
    """As NumPy's: a NaN wins. The list is empty if the array is."""
    dtype = chain.element.dtype
    if dtype.kind == "f":
        ends: Any = -np.inf, np.inf
    else:
        ends = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    parts = [(symbol, dtype.type(ends[symbol == "min"]), "{0}")]
    if dtype.kind == "f" or chain.is_filtered:  # bit 0 says that there is an element, and bit 1 a NaN
        parts.append(("|", np.int32(0), "int32(3 if {0} != {0} else 1)"))
    best, found = [*_reduce(chain, *parts), int(chain.size > 0)][:2]
    return [dtype.type(np.nan) if found & 2 else best] if found else []
