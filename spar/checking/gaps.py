"""Finds where two snapshots differ."""

from __future__ import annotations

import cmath
import enum
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from spar.checking.records import FILLS
from spar.checking.snapshots import UNKNOWN, Atom, Cells, Node
from spar.checking.trace import Run

WIDEST = 100
# How far apart rounding may take two results, for doubles and for shorter floats: relative and absolute.
_DOUBLE, _SINGLE = (1e-3, 1e-6), (5e-2, 1e-2)

Path = tuple[int | str, ...]


class Distance(enum.IntEnum):
    NEAR = 0  # floats that rounding could have parted
    UNMEASURED = 1
    FAR = 2


class Gap(NamedTuple):
    path: Path
    expected: str
    found: str
    distance: Distance = Distance.UNMEASURED
    cell: str = ""  # within the array that the path leads to


def spelled(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else step for step in path)


def gaps(a: Any, b: Any, path: Path, runs: tuple[Run, Run]) -> Iterator[Gap]:
    if a is UNKNOWN or b is UNKNOWN:
        return
    if type(a) is not type(b) or isinstance(a, Atom | Node | Cells) and a.kind != b.kind:
        yield Gap(path, shown(a), shown(b))
    elif isinstance(a, Node):
        is_cut = UNKNOWN in a.parts or UNKNOWN in b.parts
        if a.size != b.size or not is_cut and a.parts.keys() != b.parts.keys():
            yield Gap(path, shown(a, b), shown(b, a))
        else:
            for step, part in a.parts.items():
                yield from gaps(part, b.parts.get(step, UNKNOWN), (*path, step), runs)
    elif isinstance(a, Cells):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            yield Gap(path, shown(a), shown(b))
        elif (a.digest, a.sample) != (b.digest, b.sample) and (gap := _cell_gap(a, b, path, runs)):
            yield gap
    else:
        x, y = (a.value, b.value) if isinstance(a, Atom) else (a, b)
        if isinstance(x, float | complex):
            if repr(x) != repr(y):
                is_short = isinstance(a, Atom) and a.kind in ("float16", "float32", "complex64")
                yield Gap(path, shown(a), shown(b), distance(x, y, *(_SINGLE if is_short else _DOUBLE)))
        elif x != y:
            yield Gap(path, *(excerpts(x, y) if isinstance(a, str | bytes) else (shown(a), shown(b))))


def distance(x: complex, y: complex, relative: float = _DOUBLE[0], absolute: float = _DOUBLE[1]) -> Distance:
    return Distance.NEAR if cmath.isclose(x, y, rel_tol=relative, abs_tol=absolute) else Distance.FAR


def _cell_gap(a: Cells, b: Cells, path: Path, runs: tuple[Run, Run]) -> Gap | None:
    is_stored = a.offset is not None and b.offset is not None
    x, y = (_read(each, run, is_stored) for each, run in zip((a, b), runs, strict=True))
    step = 1 if is_stored else a.step
    differs, unset = x != y, np.zeros(len(x), bool)
    if x.dtype.kind in "fcmM":
        differs &= (x == x) | (y == y)
    if a.kind == "ndarray":
        fill = np.full(x.itemsize, FILLS[0], np.uint8).view(f"V{x.itemsize}")
        unset = x.view(fill.dtype) == fill
        differs &= ~unset
    if not differs.any():
        is_partial = step > 1 and not unset.any() and not (x.dtype.kind in "fc" and np.isnan(x).any())
        return Gap(path, shown(a), "the same but for some cells") if is_partial else None
    first = int(differs.argmax())
    if a.kind in ("str", "bytes") and step == 1:
        texts = [each.tobytes() for each in (x, y)]
        return Gap(path, *excerpts(*(each.decode() if a.kind == "str" else each for each in texts)))
    cell = f"[{', '.join(map(str, np.unravel_index(first * step, a.shape)))}]" if a.shape else ""
    return Gap(path, str(x[first]), str(y[first]), _distance_of_cells(x, y, differs), cell)


def _read(cells: Cells, run: Run, is_stored: bool) -> Any:
    if is_stored:
        return np.fromfile(
            run.folder / "cells", cells.dtype, math.prod(cells.shape), offset=cells.offset or 0
        )
    return np.frombuffer(cells.sample, cells.dtype)


def _distance_of_cells(x: Any, y: Any, differs: Any) -> Distance:
    if x.dtype.kind not in "fc":
        return Distance.UNMEASURED
    relative, absolute = _DOUBLE if np.finfo(x.dtype).bits >= 64 else _SINGLE
    with np.errstate(all="ignore"):
        is_near = np.allclose(y[differs], x[differs], relative, absolute)
    return Distance.NEAR if is_near else Distance.FAR


def excerpts(a: Any, b: Any) -> tuple[str, str]:
    """Of two strings or two `bytes`, around where they part."""
    first = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    start = 0 if max(len(a), len(b)) <= WIDEST else max(first - WIDEST // 4, 0)
    stop = start + (WIDEST if isinstance(a, str) else WIDEST // 3)
    x, y = ("..." * bool(start) + repr(each[start:stop]) + "..." * (len(each) > stop) for each in (a, b))
    return x, y


def shown(value: Any, beside: Node | None = None, depth: int = 2) -> str:
    """Of a container, the parts that the one `beside` it lacks come first."""
    match value:
        case Atom(kind, inner):
            return str(inner) if kind in ("object", "enum") else f"{kind}({inner})"
        case Cells(kind, dtype, shape):
            return (
                f"{kind} of {np.dtype(dtype)}, shape {shape}"
                if kind == "ndarray"
                else f"{kind} of {shape[0]}"
            )
        case Node(kind, size, parts):
            steps = sorted(parts, key=lambda step: beside is not None and step in beside.parts)[
                : 3 * bool(depth)
            ]
            listed = [_part(kind, step, shown(parts[step], None, depth - 1)) for step in steps]
            return f"{kind} of {size}" + (f" ({', '.join(listed)}{', ...' * (size > 3)})" if listed else "")
    if type(value) is int and value.bit_length() > 4 * WIDEST:
        return f"an int of {value.bit_length()} bits, ending in {abs(value) % 10**20}"
    text = "..." if value is UNKNOWN else repr(value)
    return text if len(text) <= WIDEST else text[:WIDEST] + "..."


def _part(kind: str, step: Any, text: str) -> str:
    if isinstance(step, str) and step.startswith("{"):
        return step[1:-1]
    return text if kind == "tuple" or step is UNKNOWN else f"{spelled((step,))} = {text}"
