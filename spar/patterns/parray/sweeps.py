"""Parallel folds and running totals that keep their operands' order.

The elements are cut into chunks. One launch joins each chunk's elements. The chunks' totals are swept
in the same way. A last launch goes through each chunk again, starting from the total of those before it.
The cut depends on the length and the kind of device alone, so floats add up alike in every run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spar.patterns.parray import walks
from spar.patterns.parray.cells import Cells, Home
from spar.patterns.parray.elements import Element, Kind
from spar.patterns.parray.loops import Loop
from spar.patterns.parray.walks import WARP

WARP_CHUNKS = 4096  # at most: a large GPU runs them all at once, and one warp soon sweeps their totals
WARP_CHUNK = 8 * WARP  # a chunk's size is a multiple of it
THREAD_CHUNKS, THREAD_CHUNK = 2**16, 32  # on other accelerators: the most, and the shortest
CORE_CHUNKS, CORE_CHUNK = 60, 2**15  # on the CPU: so few that each has a core and not a vector lane

Read = Callable[[Loop], tuple[str, str]]  # at `offset`: the operand, and anything `more` for `Put`
Put = Callable[[Loop], None]  # uses `chunk`, `offset`, the running `total`, and `more`


class Join(NamedTuple):
    element: Element
    write: Callable[[Loop, str, str], str]
    is_commutative: bool = False
    is_light: bool = True
    result: Kind | None = None  # of the user's function, if it has only one


class Sweep:
    def __init__(self, home: Home, count: int, read: Read, join: Join, is_light: bool = True) -> None:
        """`count` is above 0. `is_light` says that an operand takes little code."""
        self._home, self._count, self._read, self._join = home, count, read, join
        is_light &= join.is_light and len(join.element.dtypes) <= 2
        self._rows = walks.eight_rows if is_light else walks.one_row
        if home.has_warps:
            self._size = (
                _up(count, WARP_CHUNKS * WARP_CHUNK if count > WARP_CHUNKS else WARP_CHUNK) * WARP_CHUNK
            )
        elif home.gpu:
            self._size = max(_up(count, THREAD_CHUNKS), THREAD_CHUNK)
        else:
            self._size = max(_up(count, CORE_CHUNKS), CORE_CHUNK)
        self._chunks = _up(count, self._size)

    def _over(self, totals: Cells) -> Sweep:
        return Sweep(self._home, totals.size, lambda loop: (loop.load(totals, "offset"), "None"), self._join)

    def few_totals(self, most: int) -> Cells:
        """Of consecutive runs of the operands."""
        totals = self._totals(self._chunks)
        return totals if self._chunks <= most else self._over(totals).few_totals(most)

    def ends(self, initial: Sequence[Any] = (), with_last: bool = False) -> Cells | None:
        """The running total at the end of each chunk."""
        chunks = self._chunks - (not with_last)
        if not chunks:
            return None
        totals = self._totals(chunks)
        return self._over(totals).running_totals(initial) if chunks > 1 or initial else totals

    def running_totals(self, initial: Sequence[Any] = ()) -> Cells:
        """`initial` has the operand before the first, if there is one."""
        cells = Cells.empty(self._home, (self._count,), self._join.element)
        self.run(self.ends(initial), initial, lambda loop: loop.store(cells, "offset", "total"))
        return cells.sealed()

    def run(self, ends: Cells | None, initial: Sequence[Any], put: Put) -> None:
        """No two chunks may `put` into one cell."""
        loop = self._loop()
        with loop.block("def put(offset, total, more)"):
            put(loop)
        carry = loop.let(loop.value(initial[0] if initial else self._join.element.zero))
        if ends:
            with loop.block("if chunk"):
                loop.line(f"{carry} = {loop.load(ends, 'chunk - 1')}")
        self._walk(loop, carry, "True" if initial else "chunk > 0", "put")
        loop.run(range(self._chunks), regroups=True)

    def _totals(self, chunks: int) -> Cells:
        totals, loop = Cells.empty(self._home, (chunks,), self._join.element), self._loop()
        if self._home.has_warps and self._join.is_commutative and chunks * self._size <= self._count:
            total = loop.let(f"{loop.shared(walks.in_columns)}(own, lane, {loop.shared(self._rows)})")
        else:
            total = self._walk(
                loop, loop.value(self._join.element.zero), "False", loop.shared(walks.put_nothing)
            )
        if self._home.has_warps:
            loop.enter("if lane == 0")
        loop.store(totals, "chunk", total)
        loop.run(range(chunks), regroups=True)
        return totals.sealed()

    def _loop(self) -> Loop:
        loop = Loop(self._home)
        loop.enter("for chunk in indices")
        if self._home.has_warps:
            loop.enter(f"for lane in range({WARP})")
        with loop.block("def read(offset)"):
            loop.line(f"return {', '.join(self._read(loop))}")
        with loop.block("def join(first, second)"):
            loop.line(f"return {self._join.write(loop, 'first', 'second')}")
        size, count = loop.value(self._size), loop.value(self._count)
        loop.line(f"own = {loop.shared(walks.Chunk)}(chunk * {size}, {size}, {count}, read, join)")
        return loop

    def _walk(self, loop: Loop, *args: str) -> str:
        if self._home.has_warps:
            return loop.let(
                f"{loop.shared(walks.in_rows)}(own, {', '.join(args)}, lane, {loop.shared(self._rows)})"
            )
        return loop.let(f"{loop.shared(walks.alone)}(own, {', '.join(args)})")


def _up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
