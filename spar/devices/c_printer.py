"""Prints a kernel's statements as C. A dialect lists what one GPU language spells its own way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from spar.kernel import ir
from spar.kernel.ir import BOOL, F32, Const, Value
from spar.kernel.ops import OPS, spelling

MAX_INLINED_STATEMENTS = 2000  # of a recursive function


class Dialect(NamedTuple):
    """Templates. The preamble defines `i8` to `u64`, `INFINITY`, `NAN` and the `*_fits` functions."""

    read_only_load: str  # of an address
    atomics: dict[tuple[str, str], str]  # by operator and type: of an address and a value
    narrow_result: str  # of a 32-bit result that is about to wrap to a signed 8 or 16 bits
    keep_function: str  # of a recursive lambda, and its parameters' types
    any_atomic: str  # of an address, and an expression in `old`


def type_name(type: ir.Type) -> str:
    return {"b1": "bool", "f4": "float", "f8": "double"}.get(
        type.str[1:]
    ) or f"{type.kind}{8 * type.itemsize}"


def stored_type_name(type: ir.Type) -> str:
    return "u8" if type == BOOL else type_name(type)


class Printer:
    """Names are numbered, so no text of the user's reaches the source."""

    def __init__(self, dialect: Dialect, guard_numbers: dict[ir.Guard, int]) -> None:
        self.dialect, self.guard_numbers = dialect, guard_numbers
        self.function_start = self.inner_loop_start = ""  # the latter for loops that call nothing
        self.lines: list[str] = []
        self._depth = self._functions = 0
        self._names: dict[object, str] = {}

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def braces(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + tail)

    def name(self, thing: object) -> str:
        if isinstance(thing, Const):
            return _literal(thing)
        prefix = {ir.Buffer: "array", ir.Block: "end", ir.Reduction: "state", ir.Function: "function"}.get(
            type(thing), "v"
        )
        return self._names.setdefault(thing, f"{prefix}{len(self._names)}")

    def declare(self, value: Value, text: str | None = None) -> None:
        self.line(f"{type_name(value.type)} {self.name(value)}{f' = {text}' if text else ''};")

    def compute(self, s: ir.Compute) -> None:
        type = s.args[-1].type
        template = spelling(OPS[s.op].c, type.kind)
        assert template, f"{s.op} of {type}"
        unsigned = "u64" if type.itemsize == 8 else "u32"
        text = template.format(
            *map(self.name, s.args), f="f" * (type == F32), U=unsigned, T=type_name(s.results[0].type)
        )
        if s.op in ("add", "sub", "mul") and type.kind == "i" and type.itemsize < 4:
            text = self.dialect.narrow_result.format(text)
        self.declare(s.results[0], text)

    def cell(self, buffer: ir.Buffer, index: list[Value]) -> str:
        """An array that is copied to a device is packed, so its last stride is one element."""
        if buffer.on_device:
            return " + ".join(
                f"{self.name(part)} * {self.name(buffer)}_stride{n}" for n, part in enumerate(index)
            )
        outer = [f"{self.name(part)} * {self.name(buffer)}_stride{n}" for n, part in enumerate(index[:-1])]
        return " + ".join([*outer, self.name(index[-1])])

    def statements(
        self, body: list[ir.Statement], written: set[ir.Buffer], fail: Callable[[int], str]
    ) -> None:
        name = self.name
        for s in body:
            if isinstance(s, ir.Compute):
                self.compute(s)
            elif isinstance(s, ir.Load):
                address = f"{name(s.buffer)} + ({self.cell(s.buffer, s.args)})"
                self.declare(
                    s.results[0],
                    f"*({address})" if s.buffer in written else self.dialect.read_only_load.format(address),
                )
            elif isinstance(s, ir.Store):
                self._store(s)
            elif isinstance(s, ir.Accumulate):
                state = name(s.reduction)
                self.line(f"{state} = join({state}, {state}_t{{{', '.join(map(name, s.args))}}});")
            elif isinstance(s, ir.Guard):
                self.line(f"if (!{name(s.args[0])}) {{ {fail(self.guard_numbers[s])} }}")
            elif isinstance(s, ir.Exit):
                moves = "".join(
                    f"{name(r)} = {name(a)}; " for r, a in zip(s.block.results, s.args[1:], strict=True)
                )
                test = "" if s.args[0] is ir.TRUE else f"if ({name(s.args[0])}) "
                self.line(f"{test}{{ {moves}goto {name(s.block)}; }}")
            elif isinstance(s, ir.Function):
                self._function(s, written, fail)
            elif isinstance(s, ir.Call):
                self.line(
                    f"auto {name(s)} = {name(s.function)}({', '.join(map(name, [s.function, *s.args]))});"
                )
                for n, result in enumerate(s.results):
                    self.declare(result, f"{name(s)}.f{n}")
            elif isinstance(s, ir.Block):
                for result in s.results:
                    self.declare(result)
                with self.braces("", f" {name(s)}:;"):
                    self.statements(s.body, written, fail)
            else:
                assert isinstance(s, ir.Loop)
                for variable, first in zip(s.results, s.args, strict=True):
                    self.declare(variable, name(first))
                if self.inner_loop_start and not ir.has(ir.Call, s.body):
                    self.line(self.inner_loop_start)
                if self._functions:
                    self.line("#pragma unroll 1")  # more registers would be more to save at each call
                with self.braces("for (;;)"):
                    self.statements(s.body, written, fail)
                    for variable, value in zip(s.results, s.following, strict=True):
                        self.line(f"{type_name(value.type)} {name(variable)}_next = {name(value)};")
                    self.line(" ".join(f"{name(v)} = {name(v)}_next;" for v in s.results))

    def _function(self, s: ir.Function, written: set[ir.Buffer], fail: Callable[[int], str]) -> None:
        """A C++ lambda that is passed to itself. Its first levels are inlined, since a real call saves
        dozens of registers to memory, and most calls of most threads are shallow."""
        own = self.name(s)
        fields = "".join(f" {type_name(value.type)} f{n};" for n, value in enumerate(s.following))
        params = "".join(f", {type_name(value.type)} {self.name(value)}" for value in s.results)
        args = "".join(f", {self.name(value)}" for value in s.results)

        def head(name: str, attribute: str) -> str:
            return f"auto {name} = [=](const auto& {own}{params}) __attribute__(({attribute})) -> {own}_t"

        def define(name: str, attribute: str) -> None:
            with self.braces(head(name, attribute), ";"):
                self.line(self.function_start)
                self.statements(s.body, written, fail)
                self.line(f"return {{{', '.join(map(self.name, s.following))}}};")

        levels = 0 if self._functions else _levels_to_inline(s)
        names = [f"{own}_{level}" for level in range(levels)] + [own]
        self.line(f"struct {own}_t {{{fields} }};")
        self._functions += 1
        define(names[0], "noinline")
        types = "".join(f", {type_name(value.type)}" for value in s.results)
        self.line(self.dialect.keep_function.format(names[0], types))
        if levels:
            define(f"{own}_body", "always_inline")
        self._functions -= 1
        for deeper, name in itertools.pairwise(names):
            self.line(f"{head(name, 'always_inline')} {{ return {own}_body({deeper}{args}); }};")

    def _store(self, s: ir.Store) -> None:
        array, value, op = self.name(s.buffer), self.name(s.args[-1]), s.buffer.operator
        cell, type = self.cell(s.buffer, s.args[:-1]), s.buffer.type
        if op is None:
            self.line(f"{array}[{cell}] = {value};")
            if not (s.buffer.on_device or s.buffer is ir.ARENA):
                self.line(f"if ({array}_tracked) {array}_written[{cell}] = 1;")
        elif native := self.dialect.atomics.get((op, type_name(type))):
            self.line(native.format(f"&{array}[{cell}]", value) + ";")
        else:
            picks = {"min": "{1} < {0} ? {1} : {0}", "max": "{0} < {1} ? {1} : {0}"}
            template = picks.get(op) or spelling(OPS[op].c, type.kind) or ""
            joined = template.format("old", value, U="u64" if type.itemsize == 8 else "u32")
            self.line(self.dialect.any_atomic.format(f"&{array}[{cell}]", joined) + ";")

    def reduction(self, reduction: ir.Reduction, qualifier: str) -> None:
        """The state's type, and the function that joins two of them."""
        state = f"{self.name(reduction)}_t"
        fields = " ".join(f"alignas(8) {type_name(v.type)} f{n};" for n, v in enumerate(reduction.identity))
        self.line(f"struct {state} {{ {fields} }};")
        with self.braces(f"{qualifier} {state} join({state} left, {state} right)"):
            for side, values in (("left", reduction.left), ("right", reduction.right)):
                for n, value in enumerate(values):
                    self.declare(value, f"{side}.f{n}")
            for s in reduction.code:
                assert isinstance(s, ir.Compute)
                self.compute(s)
            self.line(f"return {state}{{{', '.join(map(self.name, reduction.joined))}}};")


def _levels_to_inline(function: ir.Function) -> int:
    body = list(ir.walk(function.body))
    if any(isinstance(s, ir.Function) for s in body):
        return 0
    calls = sum(isinstance(s, ir.Call) for s in body)
    return sum(copies * len(body) <= MAX_INLINED_STATEMENTS for copies in (1, 1 + calls))


def _literal(constant: Const) -> str:
    type, value = constant.type, constant.value
    if type == BOOL:
        return str(value).lower()
    if type.kind == "f":
        text = repr(abs(value)) if math.isfinite(value) else "NAN" if math.isnan(value) else "INFINITY"
        return f"({type_name(type)})({'-' * (math.copysign(1, value) < 0)}{text})"
    if type == ir.I32 and abs(value) < 2**31:
        return f"({value})" if value < 0 else str(value)
    return (
        f"({type_name(type)}){value}" if 0 <= value < 2**31 else f"({type_name(type)}){value % 2**64:#x}ull"
    )
