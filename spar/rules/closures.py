"""Closures over a loop's variables. Sequentially they share one variable; in parallel each has its own."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from spar.rules.flow import Flow, walk_scope
from spar.rules.program import Program
from spar.rules.reductions import root_name

_STORES = {"append", "appendleft", "add", "insert", "setdefault", "put", "put_nowait", "extend", "update"}
FIX = (
    "Bind the value as the function is made, as in `lambda x=x: ...`, or make a list instead of a generator."
)


def holders(program: Program, closure: ast.AST, body: Sequence[ast.AST]) -> set[str]:
    """The variables that visibly come to hold the closure."""
    names = {closure.name} if isinstance(closure, ast.FunctionDef | ast.ClassDef) else set()
    for node in walk_scope(body):
        if isinstance(node, ast.Assign) and _holds(node.value, closure, names):
            names |= {target.id for target in node.targets if isinstance(target, ast.Name)}
    return names


def check_closures(program: Program, moved: Flow, body: Sequence[ast.AST], variables: set[str]) -> None:
    """Refuses a closure of the `moved` code over one of `variables` that `body` stores beyond its item."""
    for closure, free in moved.closures.items():
        if (captured := sorted(free & variables)) and not program.runs_at_once(closure):
            names = holders(program, closure, body)
            for stored in _stored(body, variables):
                if _holds(stored, closure, names):
                    raise program.refuse(
                        getattr(closure, "lineno", stored.lineno),
                        f"this closure over `{captured[0]}` outlives its iteration",
                        FIX,
                        (stored.lineno, "it is kept here, and would see the values of later iterations"),
                    )


def _stored(body: Sequence[ast.AST], variables: set[str]) -> Iterator[ast.expr]:
    for node in walk_scope(body):
        match node:
            case ast.Yield(value=ast.expr() as value):
                yield value
            case ast.Assign(targets=targets, value=value):
                if any(root_name(target) not in {"", *variables} for target in targets):
                    yield value
            case ast.AugAssign(value=ast.List() | ast.Tuple() as value):
                yield value
            case ast.Call(func=ast.Attribute(value=receiver, attr=method), args=args) if method in _STORES:
                if root_name(receiver) not in variables:
                    consumes = method in ("extend", "update")
                    yield from (arg for arg in args if not (consumes and isinstance(arg, ast.Name)))


def _holds(value: ast.expr, closure: ast.AST, names: set[str]) -> bool:
    match value:
        case ast.Name(id=name):
            return name in names
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts) | ast.Dict(values=parts):
            return any(_holds(part, closure, names) for part in parts)
        case ast.ListComp(elt=part) | ast.DictComp(value=part):
            return _holds(part, closure, names)
    return value is closure
