"""Recognises functions of two operands whose calls may be regrouped."""

from __future__ import annotations

import ast
import builtins
import math
import operator
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from spar import sources
from spar.runtime.inspection import contents

ARITHMETIC = frozenset("+*&|^")  # as `spar.reduce()` spells them, like "min" and "max"
COMPARES = "compares"  # and gives one operand. So do "min" and "max"; with a NaN, none is associative.
PICKS = "picks"  # one operand
COMPUTES = "computes"  # a new value

_FUNCTIONS: dict[object, str] = {
    **dict.fromkeys((operator.add, np.add), "+"),
    **dict.fromkeys((operator.mul, np.multiply), "*"),
    **dict.fromkeys((operator.and_, np.bitwise_and), "&"),
    **dict.fromkeys((operator.or_, np.bitwise_or), "|"),
    **dict.fromkeys((operator.xor, np.bitwise_xor), "^"),
    **dict.fromkeys((np.minimum, np.maximum, np.fmin, np.fmax, math.gcd, math.lcm), COMPUTES),
    **dict.fromkeys((np.logical_and, np.logical_or, np.logical_xor), COMPUTES),
    min: "min",
    max: "max",
}
_OPERATORS = {ast.Add: "+", ast.Mult: "*", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"}
_bodies: WeakKeyDictionary[CodeType, ast.expr | None] = WeakKeyDictionary()


def recognise(function: Callable[..., Any], columns: int, is_tuple: bool) -> tuple[str, ...] | None:
    """What it does with each number of its operands."""
    if type(function) is FunctionType:
        if not (body := _body_of(function)):
            return None
        first, second = function.__code__.co_varnames[:2]
        if is_tuple and isinstance(body, ast.Tuple) and len(body.elts) == columns:
            parts = [
                _operation(function, e, f"{first}[{n}]", f"{second}[{n}]") for n, e in enumerate(body.elts)
            ]
            return tuple(parts) if all(parts) else None
        found = _operation(function, body, first, second)
    else:
        found = _named(function)
    # `+` would join tuples end to end.
    return (found,) * columns if found and (gives_an_operand(found) or not is_tuple) else None


def gives_an_operand(operation: str) -> bool:
    return operation == PICKS or fears_nan(operation)


def fears_nan(operation: str) -> bool:
    return operation in ("min", "max", COMPARES)


def is_known(function: object) -> bool:
    """Whether it is a library's, so that what it does with given types never changes."""
    return bool(_named(function))


def _named(function: object) -> str:
    return _FUNCTIONS.get(function, "") if isinstance(function, np.ufunc | type(min)) else ""


def _body_of(function: FunctionType) -> ast.expr | None:
    code = function.__code__
    if code not in _bodies:
        found = sources.definition(function)
        body: ast.expr | None = None
        if found and code.co_argcount == 2:
            match found.node:
                case ast.Lambda(body=body):
                    pass
                case ast.FunctionDef(body=[ast.Return(body)] | [ast.Expr(ast.Constant()), ast.Return(body)]):
                    pass
        _bodies[code] = body
    return _bodies[code]


def _operation(function: FunctionType, node: ast.expr, first: str, second: str) -> str:
    """`first` and `second` are the operands, as the source spells them."""

    def are_operands(*nodes: ast.expr, after: str = "") -> bool:
        return sorted(map(ast.unparse, nodes)) == sorted((first + after, second + after))

    match node:
        case ast.BinOp(left, op, right) if are_operands(left, right):
            return _OPERATORS.get(type(op), "")
        case ast.BoolOp(_, values) if are_operands(*values):
            return PICKS
        case ast.Call(called, args, []) if are_operands(*args):
            found = _named(_value_of(function, called))
            return COMPARES if fears_nan(found) and ast.unparse(args[0]) != first else found
        case ast.IfExp(ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]), one, other):
            is_field = isinstance(left, ast.Subscript) and isinstance(left.slice, ast.Constant)
            key = f"[{ast.unparse(left.slice)}]" if is_field and isinstance(left, ast.Subscript) else ""
            is_compared = are_operands(left, right) or are_operands(left, right, after=key)
            return COMPARES if is_compared and are_operands(one, other) else ""
    return PICKS if ast.unparse(node) in (first, second) else ""


def _value_of(function: FunctionType, node: ast.expr) -> object:
    match node:
        case ast.Name(name) if name in function.__code__.co_freevars:
            return contents(sources.cells_of(function)[name])
        case ast.Name(name) if name not in function.__code__.co_varnames:
            return function.__globals__.get(name, vars(builtins).get(name))
        case ast.Attribute(owner, name) if isinstance(module := _value_of(function, owner), ModuleType):
            return vars(module).get(name)
    return None
