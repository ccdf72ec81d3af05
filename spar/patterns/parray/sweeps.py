"""Parallel folds and running totals that keep their operands' order.

The elements are cut into chunks. One launch joins each chunk's elements. The chunks' totals are swept
in the same way. A last launch goes through each chunk again, starting from the total of those before it.
The cut depends on the length and the kind of device alone, so floats add up alike in every run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spar.kernel.warps import from_lane
from spar.patterns.parray.cells import Cells, Home
from spar.patterns.parray.elements import Element
from spar.patterns.parray.loops import Loop

WARP = 32
WARP_CHUNKS = 4096  # at most: a large GPU runs them all at once, and one warp soon sweeps their totals
WARP_ROWS = 8  # that a warp loads together, where joining is light
THREAD_CHUNKS, THREAD_CHUNK = 2**16, 32  # on other accelerators: the most, and the shortest
CORE_CHUNKS, CORE_CHUNK = 60, 2**14  # on the CPU: so few that each has a core and not a vector lane

Read = Callable[[Loop, str], tuple[str, str]]  # of an offset: the operand, and anything more for `Put`
Put = Callable[[Loop, str, str, str, str], None]  # of the chunk, the offset, the running total, and that more


class Join(NamedTuple):
    element: Element
    write: Callable[[Loop, str, str], str]
    is_commutative: bool = False
    may_raise: bool = True
    is_light: bool = True


class Sweep:
    def __init__(self, home: Home, count: int, read: Read, join: Join, is_light: bool = True) -> None:
        """`count` is above 0. `is_light` says that an operand takes little code."""
        self._home, self._count, self._read, self._join = home, count, read, join
        self._rows = WARP_ROWS if is_light and join.is_light and len(join.element.dtypes) <= 2 else 1
        if home.has_warps:
            block = WARP * self._rows
            self._size = max(_up(count, WARP_CHUNKS * block) * block, WARP * WARP_ROWS)
        elif home.gpu:
            self._size = max(_up(count, THREAD_CHUNKS), THREAD_CHUNK)
        else:
            self._size = max(_up(count, CORE_CHUNKS), CORE_CHUNK)
        self.chunks = _up(count, self._size)

    @classmethod
    def over(cls, home: Home, cells: Cells, join: Join) -> Sweep:
        return cls(home, cells.size, lambda loop, offset: (loop.load(cells, offset), ""), join)

    def few_totals(self, most: int) -> Cells:
        """Of consecutive runs of the operands."""
        totals = self._totals(self.chunks)
        return totals if self.chunks <= most else Sweep.over(self._home, totals, self._join).few_totals(most)

    def ends(self, initial: Sequence[Any] = (), with_last: bool = False) -> Cells | None:
        """The running total at the end of each chunk."""
        chunks = self.chunks - (not with_last)
        if not chunks:
            return None
        inner = Sweep.over(self._home, self._totals(chunks), self._join)
        if self._home.has_warps:
            inner._size, inner.chunks = _up(chunks, WARP * WARP_ROWS) * WARP * WARP_ROWS, 1
        return inner.running_totals(initial)

    def running_totals(self, initial: Sequence[Any] = ()) -> Cells:
        """`initial` has the operand before the first, if there is one."""
        cells = Cells.empty(self._home, (self._count,), self._join.element)
        self.run(
            self.ends(initial),
            initial,
            lambda loop, chunk, offset, total, more: loop.store(cells, offset, total),
        )
        return cells.sealed()

    def run(self, ends: Cells | None, initial: Sequence[Any], put: Put, shared: Sequence[Any] = ()) -> None:
        """`shared` are the arrays that `put` writes, unless it does so at the offset."""
        loop = self._loop()
        carry = loop.let(loop.value(initial[0] if initial else self._join.element.zero))
        if ends:
            with loop.block("if chunk"):
                loop.line(f"{carry} = {loop.load(ends, 'chunk - 1')}")
        self._walk(loop, carry, loop.let("True" if initial else "chunk > 0"), put)
        loop.run(range(self.chunks), regroups=True, shared=shared)

    def _totals(self, chunks: int) -> Cells:
        totals, loop = Cells.empty(self._home, (chunks,), self._join.element), self._loop()
        if self._home.has_warps and self._join.is_commutative and chunks * self._size <= self._count:
            total = self._any_order(loop)
        else:
            total = loop.let(loop.value(self._join.element.zero))
            self._walk(loop, total, loop.let("False"), lambda *_: None)
        if self._home.has_warps:
            loop.enter("if lane == 0")
        loop.store(totals, "chunk", total)
        loop.run(range(chunks), regroups=True)
        return totals.sealed()

    def _loop(self) -> Loop:
        loop = Loop(self._home)
        loop.enter("for chunk in indices")
        if self._home.has_warps:
            loop.enter(f"for lane in range(0, {WARP})")
        loop.line(f"count, size = {loop.value(self._count)}, {loop.value(self._size)}")
        loop.line("start = chunk * size")
        return loop

    def _walk(self, loop: Loop, carry: str, has_carry: str, put: Put) -> None:
        """Leaves the last running total in `carry`."""
        (self._walk_in_rows if self._home.has_warps else self._walk_alone)(loop, carry, has_carry, put)

    def _walk_alone(self, loop: Loop, carry: str, has_carry: str, put: Put) -> None:
        value, more = self._read(loop, "start")
        self._join_if(loop, has_carry, carry, total := loop.let(value))
        loop.line(f"{carry} = {total}")
        put(loop, "chunk", "start", carry, more)
        with loop.block("for step in range(1, size)"):
            loop.line("offset = start + step")
            loop.line("if offset >= count: break")
            value, more = self._read(loop, "offset")
            loop.line(f"{carry} = {self._join.write(loop, carry, value)}")
            put(loop, "chunk", "offset", carry, more)

    def _walk_in_rows(self, loop: Loop, carry: str, has_carry: str, put: Put) -> None:
        """A warp takes rows of 32 operands, so that it loads and stores whole lines."""
        block, fetch = WARP * self._rows, loop.shared(from_lane)
        with loop.block(f"for step in range(size // {block})"):
            loop.line(f"first = start + step * {block}")
            loop.line("if first >= count: break")
            offsets = [loop.let(f"first + {row * WARP} + lane") for row in range(self._rows)]
            operands = [self._read(loop, loop.let(f"min({offset}, count - 1)")) for offset in offsets]
            totals = [loop.let(value) for value, _ in operands]
            exists = [f" and {offset} < count" * self._join.may_raise for offset in offsets]
            for total, there in zip(totals, exists, strict=True):
                for gap in (1, 2, 4, 8, 16):
                    before = loop.let(f"{fetch}(lane - {gap}, {total})")
                    self._join_if(loop, f"lane >= {gap}{there}", before, total)
            for row, (offset, total, (_, more)) in enumerate(zip(offsets, totals, operands, strict=True)):
                self._join_if(loop, ("True" if row else has_carry) + exists[row], carry, total)
                with loop.block(f"if {offset} < count"):
                    loop.line("pass")
                    put(loop, "chunk", offset, total, more)
                loop.line(f"last = count - 1 - first - {row * WARP}")
                last = loop.let(f"{fetch}(min(last, {WARP - 1}), {total})")
                loop.line(f"{carry} = {last} if last >= 0 else {carry}")
            loop.line(f"{has_carry} = True")

    def _any_order(self, loop: Loop) -> str:
        """The total of a full chunk, of which each lane joins its own column."""
        block, write = WARP * self._rows, self._join.write

        def column(first: str) -> str:
            offsets = [loop.let(f"{first} + {row * WARP} + lane") for row in range(self._rows)]
            values = [self._read(loop, offset)[0] for offset in offsets]
            while values[1:]:
                values = [write(loop, a, b) for a, b in zip(values[::2], values[1::2], strict=True)]
            return values[0]

        total = loop.let(column("start"))
        with loop.block(f"for step in range(1, size // {block})"):
            loop.line(f"{total} = {write(loop, total, column(loop.let(f'start + step * {block}')))}")
        for gap in (1, 2, 4, 8, 16):
            total = write(loop, total, loop.let(f"{loop.shared(from_lane)}(lane ^ {gap}, {total})"))
        return total

    def _join_if(self, loop: Loop, condition: str, before: str, total: str) -> None:
        with loop.block(f"if {condition}"):
            loop.line(f"{total} = {self._join.write(loop, before, total)}")


def _up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
