"""What a stage's statements do with its variables and where they jump, and small edits of their trees."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

SCOPES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)


def parsed(text: str, place: ast.AST) -> Any:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def changed(node: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with other children. In a block, `change` may give a list of statements."""
    node = copy.copy(node)
    for name, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            setattr(node, name, change(value))
        elif isinstance(value, list):
            made = [change(each) if isinstance(each, ast.AST) else each for each in value]
            setattr(node, name, [part for each in made for part in (each if type(each) is list else [each])])
    return node


def names(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in own_nodes(nodes) if (name := _bound_by(node))}


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            return name
        case ast.alias(module, other):
            return other or module.partition(".")[0]
        case ast.FunctionDef() | ast.ClassDef() | ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


def surely_assigned(statements: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    for each in statements:
        if isinstance(each, ast.If):
            found |= surely_assigned(each.body) & surely_assigned(each.orelse)
        elif isinstance(each, ast.Assign):
            found |= assigned(each.targets)
        elif isinstance(each, ast.AnnAssign) and each.value:
            found |= assigned([each.target])
    return found


def used_first(nodes: Iterable[ast.AST]) -> set[str]:
    """The names whose earlier values may be read."""
    used, replaced = set[str](), set[str]()
    for node in nodes:
        match node:
            case ast.For(target, sequence, body, orelse):
                own = _read([target, sequence]) | used_first(body) - assigned([target]) | used_first(orelse)
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                own = _read([test]) | used_first(body) | used_first(orelse)
            case ast.Assign() | ast.AnnAssign():
                own = _read([node])
            case _:
                own = names([node])
        used |= own - replaced
        replaced |= surely_assigned([node])
    return used


def _read(nodes: Iterable[ast.AST]) -> set[str]:
    every = (each for node in nodes for each in ast.walk(node))
    return {each.id for each in every if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}


def may_leave(node: ast.AST, in_loop: bool = False) -> bool:
    if isinstance(node, ast.For | ast.While):
        return any(may_leave(each, True) for each in node.body) or any(
            may_leave(each, in_loop) for each in node.orelse
        )
    if isinstance(node, ast.Return) or isinstance(node, ast.Break | ast.Continue) and not in_loop:
        return True
    return not isinstance(node, SCOPES) and any(
        may_leave(each, in_loop) for each in ast.iter_child_nodes(node)
    )
