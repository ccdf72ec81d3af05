"""Finds items that other code of the task may change while they wait in a chunk."""

from __future__ import annotations

import gc
import io
import pickle
from collections.abc import Iterable, Sequence
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

_ATOMS = frozenset((int, float, bool, complex, str, bytes, range, type(None)))
_CONSTANTS = (type, FunctionType, BuiltinFunctionType, ModuleType, Enum)


def is_frozen(item: Any) -> bool:
    """As far as a quick look shows."""
    return type(item) in _ATOMS or (type(item) is tuple and _ATOMS.issuperset(map(type, item)))


def share_parts(items: Sequence[Any]) -> bool:
    """Whether two of them hold one object that can change, as the pairs of a join do."""
    seen = set[int]()
    for item in () if type(items) is range else items:
        if not is_frozen(item):
            if not seen.isdisjoint(own := _changeable_parts(item)):
                return True
            seen.update(own)
    return False


def _changeable_parts(item: Any) -> Iterable[int]:
    """Their identities."""
    found: dict[int, Any] = {}
    level = [item]
    while not _ATOMS.issuperset(map(type, level)):
        new = {id(each): each for each in level if type(each) not in _ATOMS and id(each) not in found}
        found |= (new := {key: each for key, each in new.items() if not isinstance(each, _CONSTANTS)})
        bases = [each.base for each in new.values() if type(each).__name__ == "ndarray"]
        level = gc.get_referents(*new.values()) + bases
    return [key for key, each in found.items() if not isinstance(each, tuple | frozenset)]


class Witness:
    """Remembers all that an item holds."""

    def __init__(self, item: Any) -> None:
        self._item, self._state = item, _state_of(item)

    def has_changed(self) -> bool:
        return self._state != _state_of(self._item)

    @property
    def is_blind(self) -> bool:
        return self._state is None


class _StatePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A script's classes cannot be imported here."""
        return (id, (id(value),)) if isinstance(value, type | FunctionType) else NotImplemented


def _state_of(item: Any) -> bytes | None:
    try:
        _StatePickler(file := io.BytesIO()).dump(item)
    except Exception:
        return None
    return file.getvalue()
