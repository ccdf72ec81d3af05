"""Appends IR statements, folding constants and reusing values that are already computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from spar.kernel import ir
from spar.kernel.ir import BOOL, FALSE, TRUE, Const, Value, const
from spar.kernel.ops import OPS

Operand = Value | int | float
_NEUTRAL = {"add": 0, "exact_add": 0, "or_": 0, "xor": 0, "mul": 1, "exact_mul": 1}
_NEUTRAL_ON_THE_RIGHT = _NEUTRAL | {"sub": 0, "exact_sub": 0, "shl": 0, "shr": 0, "floordiv": 1}


class Builder:
    """Every op is a method: `builder.add(a, 1)`. A Python number takes the other operand's type."""

    def __init__(self) -> None:
        self.body: list[ir.Statement] = []
        self.emitted = self.kept = 0  # statements; the latter without those that were taken back
        self.definitions: dict[Value, ir.Compute] = {}
        self._known: dict[tuple[object, ...], Value] = {}

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if op not in OPS:
            raise AttributeError(op)
        return partial(self.compute, op)

    def emit(self, statement: ir.Statement) -> None:
        self.emitted += 1
        self.kept += 1
        self.body.append(statement)

    def compute(self, op: str, *operands: Operand, type: ir.Type | None = None) -> Value:
        shared = next(each.type for each in reversed(operands) if isinstance(each, Value))
        args = [each if isinstance(each, Value) else const(shared, each) for each in operands]
        type = BOOL if OPS[op].test else shared if type is None else type
        return _simplify(op, args, type) or self.unsimplified(op, args, type)

    def unsimplified(self, op: str, args: list[Value], type: ir.Type) -> Value:
        if (value := self._known.get(key := (op, type, *args))) is None:
            value = self._known[key] = Value(type)
            self.definitions[value] = ir.Compute(args, [value], op)
            self.emit(self.definitions[value])
        return value

    def require(
        self, condition: Value, reason: str, position: ir.Position, protects: Value | None = None
    ) -> None:
        if condition is not TRUE and not {(condition, None), (condition, protects)} & self._known.keys():
            self._known[condition, protects] = TRUE
            self.emit(ir.Guard([condition], [], reason, position, protects))

    def remembered(self, key: tuple[object, ...], make: Callable[[], Value]) -> Value:
        """A value that stays the same throughout an iteration, made once on each path."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def cast(self, value: Value, type: ir.Type) -> Value:
        if value.type == type:
            return value
        return self.ne(value, 0) if type == BOOL else self.compute("cast", value, type=type)

    def not_(self, condition: Value) -> Value:
        made = self.definitions.get(condition)
        return (
            made.args[0] if made and made.op == "xor" and made.args[1] is TRUE else self.xor(condition, TRUE)
        )

    def minimum(self, a: Operand, b: Value) -> Value:
        return self.select(self.le(a, b), a, b)

    def maximum(self, a: Operand, b: Value) -> Value:
        return self.select(self.le(b, a), a, b)

    def is_nan(self, value: Value) -> Value:
        return self.ne(value, value)

    def is_inf(self, value: Value) -> Value:
        return self.eq(self.fabs(value), float("inf"))

    def is_finite(self, value: Value) -> Value:
        return self.lt(self.fabs(value), float("inf"))

    def mark(self) -> tuple[int, int, int]:
        return len(self.body), len(self._known), self.kept

    def forget(self, mark: tuple[int, int, int]) -> None:
        """Stops reusing the values computed since the mark."""
        while len(self._known) > mark[1]:
            self._known.popitem()

    def rewind(self, mark: tuple[int, int, int]) -> None:
        del self.body[mark[0] :]
        self.kept = mark[2]
        self.forget(mark)

    @contextmanager
    def inside(self, body: list[ir.Statement], keep_values: bool = False) -> Iterator[None]:
        outer, mark, self.body = self.body, self.mark(), body
        try:
            yield
        finally:
            self.body = outer
            if not keep_values:
                self.forget(mark)


def _simplify(op: str, args: list[Value], type: ir.Type) -> Value | None:
    first, last = args[0], args[-1]
    if op == "select":
        if (args[1], last) == (TRUE, FALSE):
            return first
        return args[1] if first is TRUE or args[1] is last else last if first is FALSE else None
    numbers = [arg.value for arg in args if isinstance(arg, Const)]
    python = OPS[op].python
    if python and len(numbers) == len(args) and (last.type.kind != "f" or type.kind == "f" and op == "cast"):
        return const(type, python(*numbers))
    if last.type.kind == "f":
        return None
    if first is last and op in ("eq", "ne", "le", "lt"):
        return const(BOOL, op in ("eq", "le"))
    for fixed, other, neutral in ((last, first, _NEUTRAL_ON_THE_RIGHT), (first, last, _NEUTRAL)):
        if isinstance(fixed, Const):
            if neutral.get(op) == fixed.value or (op == "and_" and fixed is TRUE):
                return other
            if (op, fixed) == ("or_", TRUE) or (op in ("and_", "mul", "exact_mul") and not fixed.value):
                return fixed
    return None
