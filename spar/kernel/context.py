"""The state that the parts of the front end share while one loop is compiled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Generator, Hashable
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from spar.kernel import ir
from spar.kernel.builder import Builder
from spar.kernel.flow import Flow, Unreachable, Unsupported
from spar.kernel.host import HostReads
from spar.kernel.values import (
    Closure,
    Complex,
    Elementwise,
    Host,
    Iterator,
    Known,
    Method,
    Number,
    Range,
    Static,
    Tuple,
    View,
    constant,
)

if TYPE_CHECKING:
    from spar.kernel.frames import Frame
    from spar.kernel.reductions import Reductions

Call = Callable[["Context", Known, list[Known], dict[str, Known]], Known]


class Context:
    reductions: Reductions

    def __init__(self, host: HostReads, position: ir.Position, call: Call) -> None:
        self.host = host
        self.ir = Builder()
        self.flow = Flow(self.ir)
        self.position = position
        self.frames: list[Frame] = []
        self.call_sites: list[ir.Position] = []
        self.rebound: list[Hashable] = []  # variables that a nested function may assign
        self.copies = 1  # of the current code, made by unrolling and peeling
        self.deferring: Host | None = None  # the item's list of updates, inside a call of it
        self.epoch = 0  # moves on at every store and every loop
        self.effects = (
            0  # counts stores, updates and loops: what must not be repeated for each inner iteration
        )
        self.stores = 0
        self.read_late: set[ir.Buffer] = set()  # by array arithmetic, after the epoch moved on
        self.copies_rows = False
        self.uses_numpy = False
        self._call = call

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def move_to(self, node: ast.stmt) -> None:
        if not self.frame.is_own:
            self.position = ir.Position(self.frame.file, node.lineno)

    @contextmanager
    def entering(self, frame: Frame) -> Generator[None]:
        """Where the loop is refused inside, the position and the call sites stay for the message."""
        position, depth = self.position, len(self.call_sites)
        self.call_sites += [] if frame.is_own else [position]
        self.frames.append(frame)
        refused = False
        try:
            yield
        except Unsupported:
            refused = True
            raise
        finally:
            if not refused:
                self.frames.pop()
                self.position = position
                del self.call_sites[depth:]

    def call(self, function: Known, /, *args: Known, **keywords: Known) -> Known:
        return self._call(self, function, list(args), keywords)

    def inline(self, function: Callable[..., Any], *args: Known) -> Known:
        """Compiles a call of one of spar's own Python functions."""
        return self.call(Host(self.host.adopt(function)), *args)

    def deferred(self) -> int | None:
        return self.host.keep(self.deferring.path) if self.deferring else None

    def constant(self, value: Known) -> Any:
        """The number that a value is known to be, or None. One from the host is compiled in from here on."""
        if isinstance(value, Number) and value.value in self.host.params and value.kind is int:
            return self.host.fix(self.host.params[value.value], "==")
        return constant(value)

    def guard(self, condition: ir.Value, reason: str) -> None:
        self.ir.require(condition, reason, self.position)
        if condition is ir.FALSE:
            raise Unreachable

    def fail(self, reason: str) -> NoReturn:
        """Python raises here, or does something that only the interpreter can."""
        self.guard(ir.FALSE, reason)
        raise AssertionError

    def type_of(self, value: Known) -> type:
        match value:
            case Number(kind=kind) | Complex(kind=kind) | Tuple(kind=kind) | View(containers=(kind, *_)):
                return kind
            case View() | Elementwise():
                return np.ndarray
            case Static(obj):
                return type(obj)
            case Host(path):
                return type(self.host.sample(path))
            case Range():
                return range
            case Iterator(function=type() as kind):
                return kind
            case Closure() | Method():
                return type(Context.call)
        return slice
