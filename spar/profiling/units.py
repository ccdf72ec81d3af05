"""Numbers as people read them."""

from __future__ import annotations

import math
import os
from contextlib import suppress

from spar.excerpts import printable


def number(value: float) -> str:
    """To three digits."""
    if value >= 99.95:
        return f"{round(value, 2 - int(math.log10(value))):,.0f}"
    return f"{value:.3g}"


def brief(value: float) -> str:
    """In five characters at most."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return number(value / size) + suffix
    return number(value)


def duration(seconds: float) -> str:
    if seconds < 1e-9:
        return "0"
    for size, unit in ((1, "s"), (1e-3, "ms")):
        if seconds >= size * 0.9995:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds * 1e6)} µs"


def size(nbytes: float) -> str:
    for factor, unit in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if nbytes >= factor * 0.9995:
            return f"{number(nbytes / factor)} {unit}"
    return f"{nbytes:.0f} B"


def share(part: float, whole: float = 1.0) -> str:
    return f"{min(part / whole, 1):.0%}" if whole else "0%"


def times(factor: float) -> str:
    return f"{factor:.1f}x" if factor < 9.95 else f"{number(round(factor))}x"


def place(file: str, line: int) -> str:
    with suppress(OSError):  # the program may have removed its current folder
        file = file.removeprefix(os.getcwd() + os.sep)
    return printable(f"{file}:{line}")
