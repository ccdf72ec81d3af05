"""What a population is asked to do, and the ids that put its objects in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from spar.randomness import mix

Purpose = Literal["each", "create", "sum", "min", "max", "snapshot"]

FIRST_BORN_ID = 2**62  # the host numbers its objects from 0, and calls from here
_MASK = 2**64 - 1


class Call:
    """`function` is a method's name for "each", and a field's for the queries, unless it is callable."""

    __slots__ = ("args", "cls", "count", "first_id", "function", "keywords", "number", "purpose")

    def __init__(
        self,
        purpose: Purpose,
        cls: type,
        function: str | Callable[..., Any],
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> None:
        self.purpose, self.cls, self.function = purpose, cls, function
        self.args, self.keywords = args, keywords
        self.number = 0  # among the calls that may change something
        self.count = self.first_id = 0  # of the objects to create

    @property
    def is_query(self) -> bool:
        return self.purpose not in ("each", "create")


def child_id(parent: int, call: int, births: int) -> int:
    """Of an object that is born in a call, after so many others in the visit of the same parent."""
    return mix(mix(parent + call * 0x9E3779B97F4A7C15 & _MASK) + births & _MASK) >> 2 | FIRST_BORN_ID
