"""Makes the pure loops that call a user's function. They stand at that function's file and line."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

Loop = Callable[[Any], None]


class Place(NamedTuple):
    file: str
    line: int
    module: str


def behind(function: Any) -> Any:
    """What does the work of a partial, a method, a decorated function or a callable object."""
    for _ in range(16):
        kind = type(function)
        if kind is FunctionType:
            inner = function.__dict__.get("__wrapped__")
        elif kind is partial or kind is MethodType:
            inner = function.func if kind is partial else function.__func__
        else:
            inner = getattr(function, "__init__", None) if isinstance(function, type) else kind.__call__
            inner = inner if type(inner) is FunctionType else None
        if inner is None:
            break
        function = inner
    return function


def place_of(code: CodeType, line: int, names: dict[str, Any]) -> Place:
    return Place(code.co_filename, line, str(names.get("__name__")))


def loop_maker(variables: Sequence[str], body: Sequence[str], place: Place) -> Callable[..., Loop]:
    """`body` is the lines of a `for` over `indices`. Given the variables, the result makes the loop."""
    import ast

    from spar import sources

    lines = [f"def make({', '.join(variables)}):", " def loop(indices):", *(f"  {line}" for line in body)]
    tree = ast.parse("\n".join([*lines, " return loop"]))
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=place.line, end_lineno=place.line, col_offset=0, end_col_offset=0)
    code = compile(tree, place.file, "exec", dont_inherit=True)
    sources.register(code, lambda: tree)
    names: dict[str, Any] = {"__name__": place.module}
    exec(code, names)
    make: Callable[..., Loop] = names["make"]
    return make
