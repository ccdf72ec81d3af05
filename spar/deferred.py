"""The updates that one item of a stream carries to reductions that outlive it."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any


class Deferred(list[tuple[Callable[..., None], tuple[Any, ...]]]):
    """`defer(update, *operands)` notes a call; `apply` makes the calls, once the item's turn has come."""

    __slots__ = ()

    def __call__(self, update: Callable[..., None], *operands: Any) -> None:
        if not hasattr(update, "selects"):
            # The item may yet change an operand. Python's mutable values are the ones that it will not hash.
            operands = tuple([copy(each) if type(each).__hash__ is None else each for each in operands])
        self.append((update, operands))

    def apply(self) -> None:
        for update, operands in self:
            update(*operands)


def selecting(update: Callable[..., None]) -> Callable[..., None]:
    """Marks an update whose result is one of its operands, which must therefore not be copied."""
    vars(update)["selects"] = True
    return update
