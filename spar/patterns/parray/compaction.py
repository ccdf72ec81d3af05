"""Stores the elements that pass a chain's filters, in order: a running count gives each its place."""

from __future__ import annotations

from functools import cache

import numpy as np

from spar.patterns.parray.cells import Cells
from spar.patterns.parray.chains import Chain, Visit
from spar.patterns.parray.elements import COUNT, FLAG, Element, element_of
from spar.patterns.parray.loops import Loop
from spar.patterns.parray.steps import At
from spar.patterns.parray.sweeps import Join, Sweep

_SMALL_COUNT = element_of(np.dtype(np.int32))


def compact(chain: Chain) -> Cells:
    home, element = chain.home, chain.element
    if not chain.size:
        return Cells.empty(home, (0,), element)
    counter = _SMALL_COUNT if chain.size < 2**31 else COUNT
    staged = None if chain.is_light and not chain.may_raise else _staged(chain)

    def read(loop: Loop) -> tuple[str, str]:
        if staged:
            flag, value = loop.load(staged[0], "offset"), loop.load(staged[1], "offset")
        else:
            flag, value = chain.tested(loop, "offset")
        one = loop.converted(flag, counter)
        return one, loop.let(f"{one}, {value}")

    sweep = Sweep(home, chain.size, read, _adding(counter))
    ends = sweep.ends(with_last=True)
    assert ends
    cells = Cells.empty(home, (int(ends.rows(range(ends.size - 1, ends.size))[-1]),), element)

    def put(loop: Loop) -> None:
        loop.line("passes, value = more")
        # A core would mispredict a test of the flag. The next element that passes overwrites one that fails.
        with loop.block("if passes" if home.gpu else f"if total - passes < {loop.load(ends, 'chunk')}"):
            loop.store(cells, "total - passes", "value")

    if cells.size:
        sweep.run(ends, (), put)
    return cells


@cache
def _adding(counter: Element) -> Join:
    return Join(counter, lambda loop, a, b: loop.let(f"{a} + {b}"), is_commutative=True, is_lasting=True)


def _staged(chain: Chain) -> tuple[Cells, Cells]:
    """Runs the chain once, as a kernel that raises Python's errors. Gives flags and elements by offset."""
    flags, values = (
        Cells.zeros(chain.home, chain.shape, FLAG),
        Cells.empty(chain.home, chain.shape, chain.element),
    )

    def visit(loop: Loop, at: At, value: str) -> None:
        loop.store(*at.within(flags), "True")
        loop.store(*at.within(values), value)

    def begin(loop: Loop) -> Visit:
        return visit

    chain.for_each(begin, is_ordered=False)
    return flags.sealed().flat(), values.sealed().flat()
