"""Tells whether anything else refers to an object."""

from __future__ import annotations

import sys
from typing import Any

_ONE_HOLDER = next(map(sys.getrefcount, [object()])) + 1


def are_held(parts: list[Any]) -> list[bool]:
    """Whether each has more than one holder besides this list."""
    return [count > _ONE_HOLDER for count in map(sys.getrefcount, parts)]
