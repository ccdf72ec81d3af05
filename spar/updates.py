"""The statements that may stand under `spar.reduce()`, read once for the rules and the compiler."""

from __future__ import annotations

import ast
from typing import NamedTuple

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.And: "and",
    ast.Or: "or",
}


class Update(NamedTuple):
    """`target = target <operator> operand`, for each operand in turn."""

    target: ast.expr
    operator: str
    operands: tuple[ast.expr, ...]
    target_first: bool = True  # False in `best = max(x, best)`
    in_place: bool = False  # True in `total += x`


def read_update(statement: ast.stmt) -> Update | None:
    """The update that a statement makes, or None if it is not one that can be reduced."""
    match statement:
        case ast.AugAssign(target=target, op=op, value=value) if type(op) in _OPERATORS:
            return Update(target, _OPERATORS[type(op)], (value,), in_place=True)
        case ast.Assign(
            targets=[ast.Name() | ast.Attribute() | ast.Subscript() | ast.Tuple() as target], value=value
        ):
            operator, operands = _chain(value)
            if isinstance(target, ast.Tuple) and operator not in ("min", "max"):
                return None
            places = [n for n, operand in enumerate(operands) if ast.unparse(operand) == ast.unparse(target)]
            if len(operands) > 1 and places == [0]:
                return Update(target, operator, tuple(operands[1:]))
            if len(operands) == 2 and places == [1] and operator != "-":
                return Update(target, operator, (operands[0],), target_first=False)
    return None


def _chain(value: ast.expr) -> tuple[str, list[ast.expr]]:
    """Flattens `a + b + c`, `a or b` or `max(a, b)` into an operator and its operands."""
    match value:
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            same = isinstance(left, ast.BinOp) and type(left.op) is type(op)
            return _OPERATORS[type(op)], [*(_chain(left)[1] if same else [left]), right]
        case ast.BoolOp(op=op, values=values):
            return _OPERATORS[type(op)], values
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=args, keywords=[]):
            if not any(isinstance(arg, ast.Starred) for arg in args):
                return name, args
    return "", []
