"""Which arrays a stream's batched pure loops read, and nothing else in it can change."""

from __future__ import annotations

import array
import gc
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from spar.runtime.hazards.memory import Memory
from spar.runtime.hazards.values import is_immutable
from spar.runtime.inspection import imported

_MOST_OBJECTS = 50_000  # to look through for arrays


class _TooMany(Exception):
    pass


def invariants(memory: Memory, shared: Iterable[object]) -> dict[int, Any]:
    numpy = imported("numpy")
    if numpy is None or memory.is_incomplete:
        return {}
    read = memory.live_objects(memory.read_in_launches - memory.used_otherwise)
    arrays = [each for each in read if type(each) is numpy.ndarray]
    if not arrays:
        return {}
    try:
        others = list(_arrays_in([*memory.live_objects(memory.used_otherwise), *shared], numpy))
    except _TooMany:
        return {}
    return {
        id(each): each for each in arrays if not any(numpy.may_share_memory(each, other) for other in others)
    }


def _arrays_in(roots: list[object], numpy: Any) -> Iterator[Any]:
    """The arrays and other buffers that are the roots or that they hold, however deep."""
    seen: set[int] = set()
    while roots:
        kind = type(value := roots.pop())
        if id(value) in seen or issubclass(kind, type | ModuleType | FunctionType):
            continue
        seen.add(id(value))
        if len(seen) > _MOST_OBJECTS:
            raise _TooMany
        if issubclass(kind, numpy.ndarray):
            yield numpy.asarray(value)
        elif issubclass(
            kind, (bytearray, memoryview, array.array, getattr(sys.modules.get("mmap"), "mmap", ()))
        ):
            try:
                yield numpy.asarray(memoryview(value))  # type: ignore[arg-type]
            except (TypeError, ValueError):  # closed or released
                continue
        else:
            roots += [each for each in gc.get_referents(value) if not is_immutable(type(each))]
