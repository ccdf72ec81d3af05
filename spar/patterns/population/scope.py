"""What the compiler knows of a population while it compiles one kernel, and what it leaves for the launches.

A kernel names no population. Its binder gives descriptions of columns and sizes, which are looked up as it
is launched, so it survives growth and compaction, and serves the next population with the same schema.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from spar.kernel import ir
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported, Variable
from spar.kernel.ir import I32, I64, Value
from spar.kernel.values import Number, Owner, literal
from spar.patterns.population import pages
from spar.patterns.population.schema import BYTE, CODE, Column, Draft, Leaf

if TYPE_CHECKING:
    from spar.patterns.population.launching import Route

Size = Literal["extent", "clock", "call", "last", "old last", "pages", "used", "count", "tries"]


class Late(NamedTuple):
    """A number that is known only as the kernel is launched."""

    what: Size
    cls: Any = None


class RosterOf(NamedTuple):
    """The codes of the objects of a class and its subclasses, in order."""

    cls: type


COUNTERS = "the samples of the allocations, by tag"


class Plan(Draft):
    """The facts, and what else the host must know of the kernel."""

    route: Route | None = None

    def __init__(self, schema: Any) -> None:
        super().__init__(schema)
        self.born: set[type] = set()
        self.stirred: set[type] = set()  # whose objects are born or destroyed
        self.too_narrow: dict[str, Leaf] = {}  # by the reasons of guards
        self.too_full: dict[str, type] = {}


class Newborn(NamedTuple):
    """An object whose `__init__` is being compiled. Its owner has a variable for each field that is set."""

    slot: Value
    cls: type
    owner: Owner


class Visit(NamedTuple):
    slot: Value
    cls: type
    id: Value


class Scope:
    def __init__(self, cx: Context) -> None:
        host = cx.host
        host.pins_methods = True
        self.cx, self.plan = cx, Plan(host.sample("items").schema)
        host.keep(host.constant(self.plan))
        host.ask(f"items.schema.suits({host.constant(self.plan)})")
        self._buffers: dict[Hashable, ir.Buffer] = {}
        self._params: dict[Hashable, Value] = {}
        self._lates: dict[Late, str] = {}
        self._versions: dict[Leaf, Variable] = {}  # by the items of each list that is replaced
        self.list_numbers: dict[Leaf, int] = {}

    def begin(self) -> None:
        """Another attempt."""
        self.visit: Visit | None = None  # unless the kernel only reads
        self.newborns: list[Newborn] = []
        self.cx.flow.variables.update(dict.fromkeys(self._versions.values(), literal(0)))

    def buffer(self, what: Column | RosterOf | str) -> ir.Buffer:
        if what not in self._buffers:
            host = self.cx.host
            type = what.dtype if isinstance(what, Column) else CODE if isinstance(what, RosterOf) else I32
            name = str(Leaf(*what[:2])) if isinstance(what, Column) and what.path else "the population"
            buffer = self._buffers[what] = host.column(name, type, 0, host.constant(what))
            buffer.is_managed, buffer.on_device = True, host.sample("items").is_on_gpu
            if isinstance(what, Column) and what.role != "fills":
                buffer.table = what.cls, what.width, what.is_old
        return self._buffers[what]

    def load(self, column: Column | RosterOf, index: Value) -> Value:
        buffer = self.buffer(column)
        self.cx.ir.emit(ir.Load([index], [found := Value(buffer.type)], buffer))
        return found

    def store(self, column: Column, index: Value, value: Value) -> None:
        self._note_change()
        self.cx.ir.emit(ir.Store([index, self.cx.ir.cast(value, column.dtype)], [], self.buffer(column)))

    def update(self, buffer: ir.Buffer, index: Value, op: str, value: Value, tells: bool = False) -> Value:
        """If it `tells`, gives what was in the cell."""
        self._note_change()
        found = Value(buffer.type)
        self.cx.ir.emit(ir.Update([index, self.cx.ir.cast(value, buffer.type)], [found] * tells, buffer, op))
        return found

    def _note_change(self) -> None:
        self.cx.effects += 1
        self.cx.stores += 1

    def require_visit(self, verb: str) -> Visit:
        if not self.visit:
            raise Unsupported(f"a function that only reads {verb}")
        return self.visit

    def late(self, what: Size, cls: Any = None) -> Value:
        """A clock is a byte, like the dates."""
        type = BYTE if what == "clock" else I64 if what == "call" else I32
        value = self.param(self.constant(Late(what, cls)), type)
        return value if what == "clock" else self.cx.ir.cast(value, I64)

    def constant(self, late: Late) -> str:
        return self._lates.setdefault(late, self.cx.host.constant(late))

    def param(self, expression: str, type: ir.Type) -> Value:
        if expression not in self._params:
            self._params[expression] = ir.Unforeseen(type, everywhere=True)
            self.cx.host.params[self._params[expression]] = expression
        return self._params[expression]

    # Lists

    def version(self, items: Leaf) -> Value:
        """How often the visit has replaced a list of these items."""
        count = self.cx.flow.variables.get(self._versions[items]) if items in self._versions else None
        return count.value if isinstance(count, Number) else ir.const(I64, 0)

    def outdate(self, items: Leaf) -> None:
        cx, count = self.cx, self.version(items)
        if items not in self._versions:
            self._versions[items], cx.is_stale = (cx.root, f"version {len(self._versions)}"), True
        cx.flow.variables[self._versions[items]] = Number(cx.ir.add(count, 1), int)

    # Slots

    def within(self, cls: type, slot: Value) -> Value:
        """Methods that break the rule for writes may read a torn reference. It still stays in the columns."""
        b = self.cx.ir
        return b.remembered(("within", cls, slot), lambda: b.minimum(slot, self.late("last", cls)))

    def trust(self, cls: type, slot: Value) -> None:
        self.cx.ir.remembered(("within", cls, slot), lambda: slot)

    def is_alive(self, cls: type, slot: Value) -> Value:
        """An object that is destroyed in a call lives until that ends."""
        if not self.plan.is_paged(cls):
            return ir.TRUE
        b = self.cx.ir
        return b.remembered(
            ("alive", cls, slot),
            lambda: b.le(self.load(pages.gone(cls), self.within(cls, slot)), self.late("clock")),
        )

    def take_as_alive(self, cls: type, slot: Value) -> None:
        self.cx.ir.remembered(("alive", cls, slot), lambda: ir.TRUE)

    def is_present(self, cls: type, slot: Value) -> Value:
        """Whether the slot had a living object as the call began."""
        if not self.plan.is_paged(cls):
            return ir.TRUE
        b, clock = self.cx.ir, self.late("clock")
        born, gone = (self.load(column, slot) for column in (pages.born(cls), pages.gone(cls)))
        return b.and_(b.lt(clock, born), b.le(gone, clock))


def scope_of(cx: Context) -> Scope:
    if not isinstance(cx.guest, Scope):
        raise Unsupported("a population and its objects are compiled only in its own calls")
    return cx.guest
