"""Tells from its source whether a function acts on more than its items.

It is asked only about one that does not compile, to choose between an error and a warning. So it errs
towards yes.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from spar import sources
from spar.patterns.generated import behind
from spar.patterns.looping import reached
from spar.runtime.hazards.library import MUTATORS
from spar.runtime.inspection import contents

_ACTIONS = MUTATORS | {
    "print",
    "input",
    "open",
    "next",
    "setattr",
    "write",
    "read",
    "readline",
    "put",
    "send",
}
_STATEFUL = ("random", "numpy.random", "logging", "os", "posix", "sys", "time", "queue", "subprocess", "_io")


def has_side_effects(function: Any, arity: int, samples: Iterable[Any]) -> bool:
    """It is called with `arity` items."""
    inner = behind(function)
    if _is_stateful(inner) or (type(inner) is not FunctionType and _name_of(inner) in _ACTIONS):
        return True
    return any(not each or _acts(each, arity * (each is inner)) for each in reached(function, samples))


def _name_of(value: Any) -> object:
    return getattr(value, "__name__", None)


def _is_stateful(value: Any) -> bool:
    """A module that does I/O or draws random numbers, or one of its functions, objects or their methods."""
    owner = getattr(value, "__self__", value)
    if type(owner) is ModuleType:
        module = owner.__name__
    else:
        module = (owner if type(owner) is FunctionType else type(owner)).__module__
    return any(f"{module}.".startswith(f"{each}.") for each in _STATEFUL)


def _acts(function: FunctionType, arity: int) -> bool:
    if not (found := sources.definition(function)):
        return False
    nodes, code = [*ast.walk(found.node)], function.__code__
    values = function.__globals__ | {
        name: contents(cell) for name, cell in sources.cells_of(function).items()
    }
    parameters = code.co_varnames[: code.co_argcount]
    values |= zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False)
    required = parameters[: len(parameters) - len(function.__defaults__ or ())]
    own = {*(required[-arity:] if arity else ()), *_made(nodes)}
    if code.co_name in ("__init__", "__post_init__"):
        own.update(parameters[:1])
    for node in nodes:
        match node:
            case ast.Global():
                return True
            case ast.Nonlocal(names) if not {*names}.isdisjoint(code.co_freevars):
                return True
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if _root(node) not in own:
                    return True
            case ast.Expr(ast.Call(ast.Attribute() as method)) if _root(method) not in own:
                return True  # nothing else could be the point of it
            case ast.Call(callee) if _root(callee) not in own:
                live = values.get(_root(callee))
                called = {getattr(callee, "attr", None), _root(callee), _name_of(live)}
                if type(live) is ModuleType and live.__name__ == "numpy":  # whose `add` and `sort` only read
                    if ".random." in ast.unparse(callee):
                        return True
                elif _is_stateful(live) or (type(live) is not FunctionType and called & _ACTIONS):
                    return True
    return False


def _made(nodes: list[ast.AST]) -> set[str]:
    """The variables that get a new object, and not one from elsewhere."""
    pairs = [
        (target, node.value) for node in nodes if isinstance(node, ast.Assign) for target in node.targets
    ]
    pairs += [(node.target, node.value) for node in nodes if isinstance(node, ast.AnnAssign) and node.value]
    names = [target for target, value in pairs if not _root(value)]
    return {
        each.id for target in names for each in getattr(target, "elts", [target]) if type(each) is ast.Name
    }


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
