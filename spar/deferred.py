"""The updates that one item of a stream carries to reductions that outlive it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Deferred(list[tuple[Callable[..., None], tuple[Any, ...]]]):
    """`defer(update, *operands)` notes a call; `apply` makes the calls, once the item's turn has come."""

    __slots__ = ()

    def __call__(self, update: Callable[..., None], *operands: Any) -> None:
        self.append((update, operands))

    def apply(self) -> None:
        for update, operands in self:
            update(*operands)
