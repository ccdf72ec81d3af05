"""What the hazard check knows of the built-in functions and of NumPy. Any other call only reads."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence

from spar.runtime.hazards.memory import Memory
from spar.runtime.hazards.values import CONTAINERS, Counted, Fixed, Mutable, Value
from spar.runtime.inspection import MISSING, imported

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
_NEW_ARRAYS |= {"full_like", "linspace", "eye", "copy", "stack", "vstack", "hstack", "concatenate", "tile"}
_NEW_ARRAYS |= {"load", "loadtxt", "fromfile", "asarray", "outer", "pad"}
# Random draws, and how many arguments they have once one of them is a size.
_DRAWS = dict.fromkeys(("random", "rand", "randn", "standard_normal"), 1)
_DRAWS |= dict.fromkeys(("uniform", "normal", "integers", "randint"), 3)
_READ_NO_CONTENTS = {"isinstance", "type", "id", "zeros_like", "ones_like", "empty_like"}
_OUTPUTS = {"out", "dst"}
VIEW_ATTRIBUTES = {"T", "real", "imag", "flat"}
LAYOUT = {"shape", "size", "ndim", "dtype"}


def takes_a_layout(function: Value) -> bool:
    numpy = vars(sys.modules["numpy"]) if "numpy" in sys.modules else {}
    return any(
        function.live is each for each in (len, *map(numpy.get, ("zeros_like", "ones_like", "empty_like")))
    )


def call_method(memory: Memory, receiver: Argument, name: str, arguments: Sequence[Argument]) -> Value | None:
    """Notes what a method that is not the user's does to its object. Gives its result, if that is known."""
    value, node = receiver
    known = value.kind not in (None, Mutable)
    key = arguments[0][0].index if arguments and name in _KEYED and value.is_a(dict) else None
    mutators = _ARRAY_MUTATORS if value.is_array else _MUTATORS if value.is_container else ()
    if value.is_array and name in _VIEWS:
        return value.view()
    if name in (mutators if known else _CERTAIN_MUTATORS) and key:
        memory.touch(value, node, True, key=key)
    elif name in (mutators if known else _CERTAIN_MUTATORS) or value.is_random_generator:
        memory.update(value, node)
    elif key:
        memory.touch(value, node, False, key=key)
    else:
        memory.use(value, node)
    if key and name != "pop":
        return memory.element(value, key)
    if name == "copy" and value.is_container:
        return Value(value.kind)
    if name in ("astype", "copy") and (value.is_array or not known):
        # Programs copy and convert what can change in place, so `+=` on the result will do that.
        return Value(getattr(sys.modules.get("numpy"), "ndarray", None) if name == "astype" else Mutable)
    return None


def call_function(
    memory: Memory, function: Value, name: str, arguments: Sequence[Argument], keywords: dict[str, Argument]
) -> Value:
    """Notes what a call that is not the user's does to its arguments."""
    first, node = arguments[0] if arguments else (Value(), ast.Constant(None))
    numpy = imported("numpy")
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
    is_ufunc = numpy is not None and function.kind is numpy.ufunc and function.live is not MISSING
    output = arguments[function.live.nin :] if is_ufunc else ()  # `np.add(a, b, out)`
    if name not in _READ_NO_CONTENTS:
        for argument in (*arguments, *keywords.values()):
            memory.use(*argument)
    if output:
        memory.touch(*output[0], True)
        return output[0][0]
    draws = name in _DRAWS and (len(arguments) >= _DRAWS[name] or "size" in keywords)
    elementwise = is_ufunc and first.is_array and not function.live.signature
    if numpy and ((from_numpy and name in _NEW_ARRAYS) or draws or elementwise):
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
