"""Finds functions of one task that may talk to each other through something besides their items.

Taking a chunk through one of them ahead of the other would change what either sees.
"""

from __future__ import annotations

import dis
import inspect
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
_UNCHANGING = (type, ModuleType, FunctionType, partial, Accumulator, Broadcast, tuple)


class Footprint:
    """The objects that a function reaches, and the variables that it reads and assigns."""

    def __init__(self, function: Any) -> None:
        self._function, values = function, [*within_reach(function, ())]
        self._objects = {id(each) for each in values if _may_change(each)}
        self._spaces = [each for each in values if issubclass(type(each), type | ModuleType)]
        self._read, self._assigned, self.yields = set[Hashable](), set[Hashable](), False
        for each in filter(None, reached(function, ())):
            if is_project_file(each.__code__.co_filename):
                self.yields |= inspect.isgeneratorfunction(each)
                for action, variable in self._uses(each):
                    (self._read if action == "LOAD" else self._assigned).add(variable)

    def meets(self, other: Footprint) -> bool:
        return self._may_tell(other) or other._may_tell(self)

    def _may_tell(self, other: Footprint) -> bool:
        return bool(self._assigned & other._read or self._objects & other._objects) and self.acts

    @cached_property
    def acts(self) -> bool:
        return has_side_effects(self._function, 1, ())

    @cached_property
    def changes_arguments(self) -> bool:
        """Or anything else that it has not made."""
        return has_side_effects(self._function, 0, ())

    def _uses(self, function: FunctionType) -> Iterator[tuple[str, Hashable]]:
        """Of globals, cells, and the attributes of classes and modules."""
        cells = sources.cells_of(function)
        for code in sources.nested_code(function.__code__):
            for each in dis.get_instructions(code):
                (action, _, scope), name = each.opname.partition("_"), each.argval
                if scope == "GLOBAL":
                    yield action, name
                elif scope == "DEREF" and name in cells:
                    yield action, id(cells[name])
                elif scope == "ATTR" and any(name in vars(space) for space in self._spaces):
                    if code.co_name not in ("__init__", "__post_init__"):
                        yield action, name


def _may_change(value: Any) -> bool:
    kind = type(value)
    has_fields = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
    is_library = str(kind.__module__).startswith(("numpy", "builtins", "pyspark", "spar."))
    return not issubclass(kind, _UNCHANGING) and (kind.__hash__ is None or (has_fields and not is_library))
