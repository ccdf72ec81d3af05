"""What is known of an integer during one launch, and how each operation changes it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Bounds(NamedTuple):
    """The value lies in `low..high`. It also equals the sum of `steps[k] * index[k]` and a rest.

    Index 0 counts the items of a batch; the others are the levels of the loop nest.
    """

    low: int
    high: int
    steps: tuple[int, ...] = ()
    rest_low: int = 0
    rest_high: int = 0

    @property
    def rest(self) -> tuple[int, int]:
        return (self.rest_low, self.rest_high) if self.steps else (self.low, self.high)

    def step(self, level: int) -> int:
        return self.steps[level] if level < len(self.steps) else 0


UNDECIDED = Bounds(0, 1)


def point(value: int) -> Bounds:
    return Bounds(value, value)


def index_of(level: int, count: int, start: int = 0, step: int = 1) -> Bounds:
    low, high = sorted((start, start + step * (count - 1)))
    return Bounds(low, high, (0,) * level + (step,), start, start)


def hull(a: Bounds, b: Bounds) -> Bounds:
    low, high = min(a.low, b.low), max(a.high, b.high)
    if a.steps != b.steps:
        return Bounds(low, high)
    return Bounds(low, high, a.steps, min(a.rest_low, b.rest_low), max(a.rest_high, b.rest_high))


def scale(a: Bounds, by: int) -> Bounds:
    if not by:
        return point(0)
    low, high, rest_low, rest_high = a.low * by, a.high * by, a.rest_low * by, a.rest_high * by
    steps = tuple([step * by for step in a.steps])
    return (
        Bounds(low, high, steps, rest_low, rest_high)
        if by > 0
        else Bounds(high, low, steps, rest_high, rest_low)
    )


def add(a: Bounds, b: Bounds, counts: Sequence[int]) -> Bounds:
    low, high = a.low + b.low, a.high + b.high
    if not a.steps and not b.steps:
        return Bounds(low, high)
    steps = tuple([x + y for x, y in itertools.zip_longest(a.steps, b.steps, fillvalue=0)])
    rest_low, rest_high = a.rest[0] + b.rest[0], a.rest[1] + b.rest[1]
    down, up = reach(steps, counts)  # tighter where steps cancel, as in `(i + 8) - i`
    return Bounds(
        max(low, rest_low + down), min(high, rest_high + up), steps if any(steps) else (), rest_low, rest_high
    )


def reach(steps: Sequence[int], counts: Sequence[int]) -> tuple[int, int]:
    """How far down and up the indices move a value."""
    moves = [step * (count - 1) for step, count in zip(steps, counts, strict=False)]
    return sum(move for move in moves if move < 0), sum(move for move in moves if move > 0)


def multiply(a: Bounds, b: Bounds) -> Bounds:
    if a.low == a.high or b.low == b.high:
        return scale(b, a.low) if a.low == a.high else scale(a, b.low)
    return _corners(a, b, int.__mul__)


def _corners(a: Bounds, b: Bounds, function: Callable[[int, int], int]) -> Bounds:
    values = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return Bounds(min(values), max(values))


def _floordiv(a: Bounds, b: Bounds) -> Bounds:
    if b.low == b.high != 0 and a.steps and all(step % b.low == 0 for step in a.steps):
        rest = _corners(Bounds(*a.rest), b, int.__floordiv__)
        return Bounds(*_corners(a, b, int.__floordiv__)[:2], tuple(s // b.low for s in a.steps), *rest[:2])
    if b.low > 0 or b.high < 0:
        return _corners(a, b, int.__floordiv__)
    largest = max(abs(a.low), abs(a.high))
    return Bounds(0 if min(a.low, b.low) >= 0 else -largest, largest)


def _mod(a: Bounds, b: Bounds) -> Bounds:
    if 0 <= a.low and a.high < b.low:
        return a
    return Bounds(min(b.low + 1, 0), max(b.high - 1, 0))


def _shift_right(a: Bounds, b: Bounds) -> Bounds | None:
    return _floordiv(a, Bounds(1 << b.low, 1 << b.high)) if 0 <= b.low and b.high < 64 else None


def _shift_left(a: Bounds, b: Bounds) -> Bounds | None:
    return multiply(a, Bounds(1 << b.low, 1 << b.high)) if 0 <= b.low and b.high < 64 else None


def _and(a: Bounds, b: Bounds) -> Bounds | None:
    if a.low == a.high and b.low == b.high:
        return point(a.low & b.low)
    highs = [each.high for each in (a, b) if each.low >= 0]
    return Bounds(0, min(highs)) if highs else _xor(a, b)


def _or(a: Bounds, b: Bounds) -> Bounds | None:
    if a.low == a.high and b.low == b.high:
        return point(a.low | b.low)
    return Bounds(max(a.low, b.low), _xor(a, b).high) if min(a.low, b.low) >= 0 else _xor(a, b)


def _xor(a: Bounds, b: Bounds) -> Bounds:
    if a.low == a.high and b.low == b.high:
        return point(a.low ^ b.low)
    size = 1 << max(each.bit_length() for each in (*a[:2], *b[:2]))
    return Bounds(0 if min(a.low, b.low) >= 0 else -size, size - 1)


def _decided(always: bool, never: bool) -> Bounds:
    return Bounds(int(always), int(not never))


def _equal(a: Bounds, b: Bounds) -> Bounds:
    return _decided(a.low == a.high == b.low == b.high, a.high < b.low or b.high < a.low)


# Each gives the exact result's bounds, before any wrapping, or None if it knows nothing.
RULES: dict[str, Callable[[Bounds, Bounds], Bounds | None]] = {
    "mul": multiply,
    "floordiv": _floordiv,
    "mod": _mod,
    "shr": _shift_right,
    "shl": _shift_left,
    "and_": _and,
    "or_": _or,
    "xor": _xor,
    "lt": lambda a, b: _decided(a.high < b.low, a.low >= b.high),
    "le": lambda a, b: _decided(a.high <= b.low, a.low > b.high),
    "eq": _equal,
    "ne": lambda a, b: _xor(_equal(a, b), point(1)),
    "within": lambda a, b: _decided(0 <= a.low and a.high < b.low, False),
}
