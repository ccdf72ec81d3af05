"""What travels through a stream: a tuple of an item's values, or an `Exit` once it has left the loop body."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

from spar.runtime import ctrl_c
from spar.sources import cells_of

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda self: "UNBOUND"})()
# The item has unbound the name, so no earlier item's value stands in for it.
DELETED: Any = type("Deleted", (), {"__reduce__": lambda self: "DELETED", "__module__": __name__})()


class Exit:
    """An item that runs no more stages. It travels on, so that its values and updates land in order."""

    __slots__ = ("frame", "value", "values")
    final = True  # no item follows it

    def __init__(self, value: Any = None) -> None:
        self.value = value
        self.values: dict[str, Any] = {}
        # Read once the stage has returned, since a `finally` may yet assign its variables.
        self.frame: FrameType | None = sys._getframe(1)

    def settle(self, names: Sequence[str]) -> Exit:
        if self.frame is not None:
            found, self.frame = _with_deleted(self.frame.f_locals), None
            for name in names:
                if name in found and found[name] is not UNBOUND:
                    self.values[name] = found[name]
        return self


class Continue(Exit):
    final = False


class Break(Exit):
    pass


class Return(Exit):
    pass


class End(Exit):
    """The source has run out."""


class Failure(Exit):
    """`value` is an exception, just caught from a call of the source or of a stage."""

    def __init__(self, error: BaseException) -> None:
        if ctrl_c.has_caused(error):
            raise error  # now: an earlier item might be slow, or end the stream in its own way
        trace = error.__traceback__.tb_next if error.__traceback__ else None
        if trace is None and isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
            error = error.__cause__  # the stage is a generator, which the user's code was not
            trace = error.__traceback__
        super().__init__(error.with_traceback(trace))
        self.frame = trace.tb_frame if trace else None


Item = tuple[Any, ...] | Exit


def variables() -> dict[str, Any]:
    """The calling stage's variables, for when some of its outputs may be unbound."""
    return dict(_with_deleted(sys._getframe(1).f_locals))


def _with_deleted(found: Mapping[str, Any]) -> Mapping[str, Any]:
    """Generated code notes in `__deleted__` each name that it unbinds."""
    if "__deleted__" in found:
        return {**dict.fromkeys(found["__deleted__"], DELETED), **found}
    return found


def packed(names: Sequence[str], values: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple([values.get(name, UNBOUND) for name in names])


def bound(names: Sequence[str], item: Item) -> dict[str, Any]:
    if isinstance(item, Exit):
        return item.values
    return {name: value for name, value in zip(names, item, strict=True) if value is not UNBOUND}


class Scope:
    """Reads and writes the variables around a stream, through a function that mentions each of them."""

    def __init__(self, mentions: Callable[[], object]) -> None:
        self.cells = cells_of(mentions)
        self.globals = mentions.__globals__
        self.global_names = frozenset(mentions.__code__.co_names)

    def read(self, names: Sequence[str]) -> dict[str, Any]:
        values = {name: self.globals[name] for name in self.global_names & {*names} if name in self.globals}
        for name in self.cells.keys() & names:
            with suppress(ValueError):  # unbound
                values[name] = self.cells[name].cell_contents
        return values

    def write(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if value is DELETED:
                self._unbind(name)
            elif name in self.cells:
                self.cells[name].cell_contents = value
            elif name in self.global_names:
                self.globals[name] = value

    def _unbind(self, name: str) -> None:
        if name in self.cells:
            del self.cells[name].cell_contents
        elif name in self.global_names:
            self.globals.pop(name, None)
