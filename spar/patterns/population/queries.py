"""Sums, extremes and snapshots over the columns. Each is the same whatever slots the objects have."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from spar.markers import reduce
from spar.patterns.population import plain
from spar.patterns.population.calls import Call
from spar.patterns.population.jobs import Query, Snapshot

if TYPE_CHECKING:
    from spar.patterns.population.engine import Engine

LIMB_BITS, LIMBS = 62, 3
LIMB = float(2**LIMB_BITS)
MOST_EXPONENT = 700  # of the largest float in a sum that is done on the device, either way


def answer(engine: Engine, call: Call) -> Any:
    if call.purpose == "snapshot":
        return plain.numbers_only(_collected(engine, call).as_array())
    if call.purpose == "sum":
        return _sum(engine, call)
    best = _fold(engine, call, _least if call.purpose == "min" else _greatest, _Best()).best
    return plain.answer(call, [] if isinstance(best, _Worst) else [best[0]])


def _fold(engine: Engine, call: Call, fold: Callable[..., None], tally: Any) -> Any:
    engine.ask([Query(cls, call, fold, tally) for cls in engine.inhabited(call.cls)])
    return tally


def _collected(engine: Engine, call: Call) -> Any:
    job = Snapshot(call, engine.rosters.count(call.cls))
    engine.ask([job] * bool(len(job)))
    return job.tally


class _Worst:
    """Whatever it is compared with takes its place."""

    def __lt__(self, other: object) -> bool:
        return True

    __gt__ = __lt__


class _Best:
    best: Any = _Worst()


def _least(tally: _Best, id: int, value: Any) -> None:
    with reduce():
        tally.best = min(tally.best, (value, id))


def _greatest(tally: _Best, id: int, value: Any) -> None:
    with reduce():
        tally.best = max(tally.best, (value, ~id))


class _Sum:
    """Floats are cut into whole multiples of powers of two, which add exactly."""

    whole = high = middle = low = 0
    largest = unit = 0.0
    has_floats = is_inexact = False


def _survey(tally: _Sum, id: int, value: Any) -> None:
    size = abs(float(value))
    with reduce():
        tally.largest = max(tally.largest, size)
    if isinstance(value, (float, np.floating)):  # noqa: UP038
        with reduce():
            tally.has_floats = tally.has_floats or True
            tally.is_inexact = tally.is_inexact or size != size
    else:
        with reduce():
            tally.whole += int(value)


def _cut(tally: _Sum, id: int, value: Any) -> None:
    scaled = float(value) / tally.unit
    high = int(scaled)
    rest = (scaled - high) * LIMB
    middle = int(rest)
    rest = (rest - middle) * LIMB
    low = int(rest)
    with reduce():
        tally.high += high
        tally.middle += middle
        tally.low += low
        tally.is_inexact = tally.is_inexact or bool(rest != low or (scaled == 0.0 and value != 0))


def _sum(engine: Engine, call: Call) -> int | float:
    tally: _Sum = _fold(engine, call, _survey, _Sum())
    if not tally.has_floats:
        return tally.whole
    exponent = math.frexp(tally.largest)[1]
    if math.isfinite(tally.largest) and abs(exponent) < MOST_EXPONENT and not tally.is_inexact:
        tally.unit = math.ldexp(1.0, exponent - LIMB_BITS)
        if not _fold(engine, call, _cut, tally).is_inexact:
            units = (tally.high << 2 * LIMB_BITS) + (tally.middle << LIMB_BITS) + tally.low
            return float(units * Fraction(2) ** (exponent - LIMBS * LIMB_BITS))
    return plain.exact_sum(_collected(engine, call).as_list())
