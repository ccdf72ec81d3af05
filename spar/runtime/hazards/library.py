"""What the hazard check knows of the built-in functions and of NumPy. Any other call only reads."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence

from spar.runtime.hazards.memory import Memory
from spar.runtime.hazards.values import CONTAINERS, MISSING, Counted, Fixed, Value

Argument = tuple[Value, ast.expr]

_MUTATORS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "remove", "pop", "popleft", "popitem"),
    *("clear", "sort", "reverse", "rotate", "add", "discard", "update", "setdefault", "subtract"),
    *("move_to_end", "difference_update", "intersection_update", "symmetric_difference_update"),
}
_ARRAY_MUTATORS = {"fill", "sort", "put", "resize", "partition"}
_CERTAIN_MUTATORS = {"append", "extend", "fill"}  # even of an object whose class is not known
_KEYED = {"get", "pop", "setdefault"}
_VIEWS = {"reshape", "ravel", "view", "transpose", "squeeze", "swapaxes", "asarray", "frombuffer", "cast"}
_FILLS = {"readinto", "readinto1", "recv_into", "recvfrom_into", "shuffle", "copyto", "putmask", "at"}
_FILLS |= {"fill_diagonal", "heappush", "heappop", "heapify", "heapreplace", "heappushpop", "insort"}
_NEW_ARRAYS = {"zeros", "ones", "empty", "full", "array", "arange", "zeros_like", "ones_like", "empty_like"}
_READ_NO_CONTENTS = {"isinstance", "type", "id", "zeros_like", "ones_like", "empty_like"}
_OUTPUTS = {"out", "dst"}
VIEW_ATTRIBUTES = {"T", "real", "imag", "flat"}


def call_method(memory: Memory, receiver: Argument, name: str, arguments: Sequence[Argument]) -> Value | None:
    """Notes what a method that is not the user's does to its object. Gives its result, if that is known."""
    value, node = receiver
    key = arguments[0][0].index if arguments and name in _KEYED and value.is_a(dict) else None
    mutators = _ARRAY_MUTATORS if value.is_array else _MUTATORS if value.is_container else ()
    if value.is_array and name in _VIEWS:
        return value.view()
    if name in (mutators if value.kind else _CERTAIN_MUTATORS) and key:
        memory.touch(value, node, True, key=key)
    elif name in (mutators if value.kind else _CERTAIN_MUTATORS) or value.is_random_generator:
        memory.update(value, node)
    elif key:
        memory.touch(value, node, False, key=key)
    else:
        memory.use(value, node)
    if key and name != "pop":
        return memory.element(value, key)
    return Value(value.kind) if name == "copy" and value.is_container else None


def call_function(
    memory: Memory, function: Value, name: str, arguments: Sequence[Argument], keywords: dict[str, Argument]
) -> Value:
    """Notes what a call that is not the user's does to its arguments."""
    first, node = arguments[0] if arguments else (Value(), ast.Constant(None))
    numpy = sys.modules.get("numpy")
    from_numpy = numpy is not None and function.live is vars(numpy).get(name, numpy)
    if function.live is len:
        memory.measure(first, node)
        return Value()
    if function.live is memoryview or (from_numpy and name in _VIEWS and first.is_container):
        return first.view(kind=memoryview) if first.is_array or first.is_a(bytearray) else Value()
    if function.live is range:
        return Value(range, parts={0: _range_element(arguments)})
    if name in _FILLS or (function.live is next and first.live is not MISSING):
        memory.update(first, node)
    for keyword in _OUTPUTS & keywords.keys():
        memory.touch(*keywords[keyword], True)
        return keywords[keyword][0]
    if name not in _READ_NO_CONTENTS:
        for argument in (*arguments, *keywords.values()):
            memory.use(*argument)
    if numpy and from_numpy and name in _NEW_ARRAYS:
        return Value(numpy.ndarray)
    if function.live is int:
        return Value(index=first.index)
    return Value(function.live if function.is_a(type) and function.live in CONTAINERS else None)


def _range_element(arguments: Sequence[Argument]) -> Value:
    """A range with a fixed start sweeps the same indices for every item."""
    start = arguments[0][0].index if len(arguments) > 1 else None
    return Value(
        int, index=Counted() if isinstance(start, Counted) else None if isinstance(start, Fixed) else start
    )
