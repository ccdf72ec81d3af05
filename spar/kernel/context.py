"""The state that the parts of the front end share while one loop is compiled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from collections.abc import Iterator as Steps
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import itemgetter
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from spar.kernel import ir
from spar.kernel.builder import Builder
from spar.kernel.flow import Flow, Unreachable, Unsupported, Watcher
from spar.kernel.host import HostReads
from spar.kernel.layout import Tags
from spar.kernel.lessons import EAGER, IDENTITY
from spar.kernel.values import (
    Closure,
    Complex,
    Composite,
    Container,
    Elementwise,
    Generator,
    Host,
    Iterator,
    Known,
    Method,
    Number,
    Object,
    Owner,
    Range,
    Records,
    Slice,
    Static,
    Union,
    View,
    constant,
    options_of,
    parts_of,
)

if TYPE_CHECKING:
    from spar.kernel.arena import Contents
    from spar.kernel.collecting import Collector
    from spar.kernel.frames import Frame
    from spar.kernel.recursion import Recursion
    from spar.kernel.reductions import Reductions
    from spar.sources import Definition

MAX_STATEMENTS = 25_000  # of IR, after inlining and unrolling; a back end takes minutes over more
MAX_EMITTED = 4 * MAX_STATEMENTS  # with those that are taken back while types settle

Call = Callable[["Context", Known, list[Known], dict[str, Known]], Known]


Consume = Callable[["Context", Generator, Callable[[Known], None]], None]


class Context:
    """It lasts through the attempts that only widen what lists and fields may hold; see `begin`."""

    reductions: Reductions

    def __init__(self, host: HostReads, call: Call, consume: Consume) -> None:
        self.is_exact = host.is_exact
        self.longest_arithmetic = 0.0  # in elements of whole arrays, as a guess
        self.host, self.lessons, self._call = host, host.lessons, call
        self.consume = partial(consume, self)
        self.given = ir.Given(*[ir.Value(ir.I64, everywhere=True) for _ in ir.Given._fields])
        self.root = Owner()  # of the arena's top and the count of objects
        self.contents: dict[Hashable, Contents] = {}  # of lists, by where they are made
        self.fields: dict[type, dict[str, Contents]] = {}  # of boxed objects
        self.collector: Collector | None = None
        self.guest: Any = None  # what a pattern keeps for the values that it brings along
        self.tags: Tags = {}
        self.definitions: dict[str, Definition] = {}  # by the function's path; finding one reads its file

    def begin(self, position: ir.Position, watch: Watcher) -> None:
        self.ir = Builder()
        self.flow = Flow(self.ir, self.tags, watch)
        self.position = position
        self.is_stale = False  # some layout has changed, so what was compiled before that is wrong
        self.frames: list[Frame] = []
        self.call_sites: list[ir.Position] = []
        self.recursions: dict[Hashable, Recursion] = {}
        self.copies = 1  # of the current code, made by unrolling
        self.deferring: Host | None = None  # the item's list of updates, inside a call of it
        self.read_late: set[ir.Buffer] = set()  # by array arithmetic, after the epoch moved on
        self.sliced: set[ir.Buffer] = set()  # lists and bytearrays, without the copy that Python makes
        self.copies_rows = False
        self.is_unordered = False  # the order of the iterations is no order of the program's
        # Counters, which tell whether a stretch of code has done such a thing.
        self.epoch = 0  # assignments to arrays, and loops
        self.effects = 0  # whatever must not be repeated for each inner iteration
        self.stores = 0
        self.escapes = 0  # stores of something in the arena

    @property
    def site(self) -> tuple[ast.AST, ...]:
        """The operation that is being compiled, with the calls that led to it."""
        return tuple(frame.at for frame in self.frames)

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def move_to(self, node: ast.stmt) -> None:
        self.frame.at = node
        if not self.frame.is_own:
            self.position = ir.Position(self.frame.file, node.lineno)

    @contextmanager
    def entering(self, frame: Frame) -> Steps[None]:
        """Where the loop is refused inside, the position and the call sites stay for the message."""
        position, depth = self.position, len(self.call_sites)
        self.call_sites += [] if frame.is_own or self.call_sites[-1:] == [position] else [position]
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

    def check_size(self) -> None:
        if self.ir.kept > MAX_STATEMENTS or self.ir.emitted > MAX_EMITTED:
            raise Unsupported(f"the loop comes to more than {MAX_STATEMENTS:,} operations once it is inlined")

    def call(self, function: Known, /, *args: Known, **keywords: Known) -> Known:
        return self._call(self, function, list(args), keywords)

    def inline(self, function: Callable[..., Any], *args: Known) -> Known:
        """Compiles a call of one of spar's own Python functions."""
        return self.call(Host(self.host.constant(function)), *args)

    def require_identities(self) -> None:
        self.lessons.require(IDENTITY)

    def materialise(self, array: Known) -> View:
        """A new array with the same contents."""
        made = self.call(Static(np.array), array)
        assert isinstance(made, View)
        return made

    def in_memory(self, array: Elementwise) -> View:
        """The array itself, to be kept or viewed. One with a name must be there from when it got that."""
        if array.is_named:
            self.lessons.require(EAGER)
        return self.materialise(array)

    def named(self, value: Known, always: bool = False) -> Known:
        """The value as a variable or a field may hold it."""
        if any(isinstance(option, Iterator | Generator) for option in options_of(value)):
            raise Unsupported("an iterator or a generator is compiled only where it is used up at once")
        if not any(isinstance(part, Elementwise) for part in parts_of(value)):
            return value
        if isinstance(value, Composite):
            return replace(value, items=tuple(self.named(item, always) for item in value.items))
        if isinstance(value, Union):
            return self.flow.dispatch(lambda option: self.named(option, always), value)
        if not isinstance(value, Elementwise):
            return value
        if always or EAGER in self.lessons:
            return self.in_memory(value)
        return value if value.is_named else replace(value, is_named=True)

    def class_of(self, value: Known) -> Known:
        return self.host.read(self.host.constant(self.type_of(value)), "")

    def finder(self, path: str) -> Callable[[Sequence[Any]], Any]:
        """Gets an update's target from the binder's objects. A carried one looks it up when it lands."""
        if not self.deferring:
            return itemgetter(self.host.keep(path))
        loop, locate = self.host.keep("loop"), self.host.locator(path)
        return lambda objects: locate(objects[loop])

    def deferred(self) -> int | None:
        return self.host.keep(self.deferring.path) if self.deferring else None

    def constant(self, value: Known) -> Any:
        """The number that a value is known to be, or None. One from the host is compiled in from here on."""
        if isinstance(value, Number) and value.value in self.host.params and value.kind is int:
            return self.host.fix(self.host.params[value.value], "==")
        return constant(value)

    def fixed_object(self, value: Known) -> Any:
        """A constant, or a class of the host. None for anything else."""
        if isinstance(value, Host) and isinstance(obj := self.host.sample(value.path), type):
            return obj
        return value.obj if isinstance(value, Static) else None

    def guard(self, condition: ir.Value, reason: str) -> None:
        self.ir.require(condition, reason, self.position)
        if condition is ir.FALSE:
            raise Unreachable

    def approximate(self, what: str) -> None:
        """What follows may differ from Python's in the last bits."""
        if self.is_exact:
            raise Unsupported(f"{what} could differ in the last bits")

    def fail(self, reason: str) -> NoReturn:
        """Python raises here, or does something that only the interpreter can."""
        self.guard(ir.FALSE, reason)
        raise AssertionError

    def type_of(self, value: Known) -> type:
        match value:
            case Number(kind=kind) | Complex(kind=kind) | Composite(kind=kind) | View(containers=(kind, *_)):
                return kind
            case Object() | Container():
                return value.kind
            case Union(options=options) if len(kinds := {*map(self.type_of, options)}) == 1:
                return kinds.pop()
            case Generator():
                return GeneratorType
            case Records(path, shape=()):
                return type(np.zeros(1, self.host.sample(path).dtype)[0])
            case View() | Elementwise() | Records():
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
        return slice if isinstance(value, Slice) else object
