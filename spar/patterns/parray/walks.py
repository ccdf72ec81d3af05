"""How a thread, or a warp, goes through one chunk of a sweep. The compiler inlines all of it.

`read(offset)` gives an operand, and anything more that `put(offset, running total, more)` needs. `carry` is
the total of the chunks before, if `has_carry`. Each walk gives the last running total.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from spar.kernel.warps import WARP, from_lane

Rows = Callable[[Callable[[int], Any]], tuple[Any, ...]]  # calls a function with the number of each row


class Chunk(NamedTuple):
    start: int
    size: int
    end: int  # of all operands, which may come before the chunk's
    read: Callable[[int], tuple[Any, Any]]
    join: Callable[[Any, Any], Any]


def one_row(each: Callable[[int], Any]) -> tuple[Any, ...]:
    return (each(0),)


def eight_rows(each: Callable[[int], Any]) -> tuple[Any, ...]:
    return each(0), each(1), each(2), each(3), each(4), each(5), each(6), each(7)


def alone(chunk: Chunk, carry: Any, has_carry: bool, put: Callable[[int, Any, Any], None]) -> Any:
    total, more = chunk.read(chunk.start)
    if has_carry:
        total = chunk.join(carry, total)
    put(chunk.start, total, more)
    for step in range(1, chunk.size):
        offset = chunk.start + step
        if offset >= chunk.end:
            break
        value, more = chunk.read(offset)
        total = chunk.join(total, value)
        put(offset, total, more)
    return total


def in_rows(
    chunk: Chunk, carry: Any, has_carry: bool, put: Callable[[int, Any, Any], None], lane: int, rows: Rows
) -> Any:
    """A warp takes rows of 32 operands, so that it loads whole lines; and several, to hide the wait."""
    block = WARP * len(rows(int))
    for step in range(chunk.size // block):
        first = chunk.start + step * block
        if first >= chunk.end:
            break
        operands, totals = _sweep_rows(chunk, first, lane, rows)
        for row in range(len(totals)):
            offset, total = first + row * WARP + lane, totals[row]
            if has_carry:
                total = chunk.join(carry, total)
            if offset < chunk.end:
                put(offset, total, operands[row][1])
            last = chunk.end - 1 - first - row * WARP
            total = from_lane(min(last, WARP - 1), total)
            carry, has_carry = total if last >= 0 else carry, True
    return carry


def _sweep_rows(chunk: Chunk, first: int, lane: int, rows: Rows) -> tuple[Any, Any]:
    """Lanes past the end take the last operand again. Nothing uses their totals."""
    operands = rows(lambda row: chunk.read(min(first + row * WARP + lane, chunk.end - 1)))
    return operands, rows(lambda row: _sweep_row(chunk, operands[row][0], lane))


def _sweep_row(chunk: Chunk, total: Any, lane: int) -> Any:
    for gap in (1, 2, 4, 8, 16):
        before = from_lane(lane - gap, total)
        if lane >= gap:
            total = chunk.join(before, total)
    return total


def in_columns(chunk: Chunk, lane: int, rows: Rows) -> Any:
    """Only the total of a full chunk, where operands commute: each lane first joins those of its own."""
    block = WARP * len(rows(int))
    total = _column(chunk, chunk.start + lane, rows)
    for step in range(1, chunk.size // block):
        total = chunk.join(total, _column(chunk, chunk.start + step * block + lane, rows))
    for gap in (1, 2, 4, 8, 16):
        total = chunk.join(total, from_lane(lane ^ gap, total))
    return total


def _column(chunk: Chunk, first: int, rows: Rows) -> Any:
    values = rows(lambda row: chunk.read(first + row * WARP)[0])
    total = values[0]
    for value in values[1:]:
        total = chunk.join(total, value)
    return total


def put_nothing(offset: int, total: Any, more: Any) -> None:
    pass
