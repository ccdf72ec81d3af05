"""Finds functions of one task that may talk to each other through something besides their items.

Taking a chunk through one of them ahead of the other would change what either sees.
"""

from __future__ import annotations

import dis
from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from types import FunctionType, ModuleType
from typing import Any

from pyspark import Accumulator, Broadcast

from spar import sources
from spar.loader import is_project_file
from spar.patterns.effects import has_side_effects
from spar.patterns.looping import reached, within_reach

# A task cannot read an accumulator, and must not change a broadcast value.
_UNCHANGING = (type, ModuleType, FunctionType, partial, Accumulator, Broadcast, tuple, str, bytes, range)


class Footprint:
    def __init__(self, function: Any) -> None:
        self._function = function
        self._objects = {id(each) for each in within_reach(function, ()) if _may_change(each)}
        self._read, self._assigned = set[Hashable](), set[Hashable]()
        for each in filter(None, reached(function, ())):
            for is_assigned, variable in (
                _variables(each) if is_project_file(each.__code__.co_filename) else ()
            ):
                (self._assigned if is_assigned else self._read).add(variable)

    def meets(self, other: Footprint) -> bool:
        return self._may_tell(other) or other._may_tell(self)

    def _may_tell(self, other: Footprint) -> bool:
        return bool(self._assigned & other._read or self._objects & other._objects) and self.acts

    @cached_property
    def acts(self) -> bool:
        return has_side_effects(self._function, 1, ())


def _may_change(value: Any) -> bool:
    kind = type(value)
    is_users = hasattr(value, "__dict__") or hasattr(kind, "__slots__")
    is_library = str(kind.__module__).startswith(("numpy", "builtins", "pyspark", "spar."))
    return not issubclass(kind, _UNCHANGING) and (kind.__hash__ is None or (is_users and not is_library))


def _variables(function: FunctionType) -> Iterator[tuple[bool, Hashable]]:
    """Its globals, cells and attributes, and whether it assigns them. An attribute is known by name alone."""
    cells = sources.cells_of(function)
    for code in sources.nested_code(function.__code__):
        for each in dis.get_instructions(code):
            action, _, scope = each.opname.partition("_")
            if scope == "GLOBAL":
                yield action != "LOAD", each.argval
            elif scope == "DEREF" and each.argval in cells:
                yield action != "LOAD", id(cells[each.argval])
            elif scope in ("ATTR", "METHOD") and code.co_name not in ("__init__", "__post_init__"):
                yield action != "LOAD", each.argval
