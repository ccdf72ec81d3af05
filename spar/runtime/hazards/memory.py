"""The objects and variables of a rehearsed stream, with a record of who reads and changes which."""

from __future__ import annotations

import ast
import builtins
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Set
from functools import cache, cached_property
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from spar.runtime.fields import classes_of, declaration
from spar.runtime.hazards.values import (
    CYCLIC,
    IMMUTABLE,
    SIZE,
    SOME,
    Closure,
    Counted,
    Fixed,
    Frame,
    Key,
    Value,
    is_immutable,
    own_attribute,
    own_attributes,
    within,
)
from spar.runtime.history import History
from spar.runtime.inspection import MISSING

_MOST_FIELDS = 100  # of an object that is copied or shown whole
_MOST_HELD = 4  # of the values put into one container
CACHED_FUNCTION: type = type(cache(len))
CONTENTS = "[]"
Place = tuple[Hashable, str]  # an object's identity, and an attribute or its contents


class Access(NamedTuple):
    item: int
    stage: int
    writes: bool
    key: Key
    file: str
    node: Any  # the expression that names the object


def _root(identity: Hashable) -> Hashable:
    while type(identity) is tuple:
        identity = identity[0]
    return identity


class Memory:
    def __init__(self, shared: Iterable[object], unsettled: Set[Hashable] = frozenset()) -> None:
        """`unsettled` are the places that the stream is known to change."""
        self.item = self.stage = 0
        self.file = ""
        self.locks = 0  # that are held
        self.log: list[tuple[Place, Access]] = []  # of the accesses, in order
        self.databases: list[tuple[int, int, Value]] = []  # each use of a handle, with its item and stage
        self.history: History | None = None
        self.stages_with_history: set[int] = set()
        self.unsettled = unsettled
        self.relied_on: set[Hashable] = set()  # places whose values have decided a branch
        self.changed_otherwise: set[Place] = set()  # under a lock, or as a generator is closed
        self.augmented: set[Place] = set()
        self.set_up: dict[Place, Access] = {}  # on first use, to the same value whichever item does it
        self.stages_that_set_up: set[int] = set()
        self.read_raw: set[tuple[int, str]] = set()  # attributes by class, where a descriptor would not serve
        self.draws: list[int] = []  # places in the log, of draws from random generators
        self.probed: set[tuple[Hashable, int, int]] = (
            set()
        )  # dictionaries that an item's stage looks a key up in
        self.is_skipping = False  # walking a branch that is not taken
        self.is_closing = False  # walking what the source's generator does last
        self.reads_raw = False
        self.in_launch = False  # walking a pure loop of a batched stage
        self.read_in_launches: set[Hashable] = set()
        self.used_otherwise: set[Hashable] = set()
        self.is_incomplete = False  # some of the user's host code has not been walked
        self._stored: dict[Place, Value] = {}
        self._entries: dict[tuple[Hashable, Key], Value] = {}
        self._held: dict[Hashable, list[Value]] = {}
        self._cells: dict[tuple[str, int], CellType] = {}
        self._seen: dict[int, object] = {}  # kept alive, so that no id is used twice
        self._shared = {id(each): each for each in shared}
        for module in [each for each in self._shared.values() if type(each) is ModuleType]:
            generator = getattr(vars(module).get("random"), "__self__", None)  # of `random`, `np.random`
            self._shared[id(generator)] = generator

    @cached_property
    def accesses(self) -> defaultdict[Place, list[Access]]:
        """Once the rehearsal is over."""
        accesses: defaultdict[Place, list[Access]] = defaultdict(list)
        for place, access in self.log:
            accesses[place].append(access)
        return accesses

    def lift(self, live: Any) -> Value:
        if live is MISSING:
            return Value()
        kind = type(live)
        if is_immutable(kind):
            return Value(kind, live=live, index=Fixed(live))
        if id(live) in self._shared:
            self.note_database(Value(kind, identity=id(live), live=live))
            return Value()
        value = Value(kind, identity=self._identity(live), live=live)
        if kind is MethodType or kind is BuiltinMethodType:
            if type(live.__self__) is not ModuleType:
                function = self.lift(live.__func__) if kind is MethodType else Value()
                value.call = function, self.lift(live.__self__)
        elif kind is not FunctionType and kind is not ModuleType and kind is not type:
            self.note_database(value)
            if value.is_a(threading.local):
                return Value()
        return value

    def _identity(self, live: object) -> int:
        return id(self._seen.setdefault(id(live), live))

    def note_database(self, value: Value) -> None:
        if "sqlite3" in sys.modules and value.comes_from("sqlite3", "Connection", "Cursor"):
            self.databases.append((self.item, self.stage, value))

    def live(self, identity: Hashable) -> Any:
        return self._seen.get(identity, MISSING) if type(identity) is int else MISSING

    def touch(
        self, value: Value, node: ast.AST, writes: bool, field: str = CONTENTS, key: Key = None
    ) -> None:
        if field != CONTENTS:
            if self.reads_raw:
                self.read_raw.add((id(value.kind), field))
        elif key != SIZE:
            only_reads = self.in_launch and not writes and not self.locks
            (self.read_in_launches if only_reads else self.used_otherwise).add(value.identity)
        if self.is_skipping:
            return
        if writes and (self.locks or self.is_closing):
            self.changed_otherwise.add((value.identity, field))
        if not self.locks and not value.is_a(*IMMUTABLE):
            self.note((value.identity, field), writes, within(value.key, key), node)

    def note(self, place: Place, writes: bool, key: Key, node: ast.AST) -> None:
        self.log.append((place, Access(self.item, self.stage, writes, key, self.file, node)))

    def draw(self, generator: Value, node: ast.AST) -> None:
        place = len(self.log)
        self.update(generator, node)
        self.draws += range(place, len(self.log))

    def excuse_draws(self, since: int) -> None:
        """They only decide how long to sleep, so they matter only if other draws do."""
        while self.draws and self.draws[-1] >= since:
            place, access = self.log[draw := self.draws.pop()]
            self.log[draw] = place, access._replace(writes=False)

    def note_set_up(self, since: int) -> None:
        """What has been accessed since that point of the log is done once, on first use."""
        self.draws = [each for each in self.draws if each < since]
        for place, access in self.log[since:]:
            if access.writes:
                self.set_up.setdefault(place, access)
        del self.log[since:]
        self.stages_that_set_up.add(self.stage)

    def changed(self) -> set[Place]:
        written = {place for place, access in self.log if access.writes}
        return written | self.changed_otherwise | self.set_up.keys()

    def lose(self, value: Value) -> None:
        """Host code has the object, and what it does with it may go unseen."""
        if not self.in_launch:
            self.used_otherwise.add(value.identity)
            for part in value.parts.values():
                self.lose(part)

    def live_objects(self, identities: Iterable[Hashable]) -> list[object]:
        """An unknown part of an object stands for all of it."""
        roots = set(map(_root, identities))
        return [live for identity, live in self._seen.items() if identity in roots]

    def changes_only_its_own(self, lasting: list[Value]) -> bool:
        """Whether all that has been changed was made in the stream, and is out of reach of these values."""
        written = [place for place, access in self.log if access.writes]
        changed = {_root(identity) for identity, _ in (*written, *self._stored)}
        for value in lasting:
            if _root(value.identity) in changed or isinstance(value.call, Closure):
                return False
            lasting += (*value.parts.values(), *(value.call or ()))
        return all(type(root) is Value for root in changed)

    def update(self, value: Value, node: ast.AST, field: str = CONTENTS, key: Key = None) -> None:
        """A change that builds on what was there. Indices from the data are bound to repeat for those."""
        key = value.key or key
        key = None if key in (SOME, CYCLIC) else key
        self.touch(Value(identity=value.identity), node, True, field, key)

    def use(self, value: Value, node: ast.AST, depth: int = 2) -> None:
        self.touch(value, node, False)
        if depth:
            for part in (*value.parts.values(), *self.held(value)):
                self.use(part, node, depth - 1)

    def hold(self, container: Value, value: Value, key: Key = None) -> None:
        """The value has been put into the container."""
        if container.key is None and not container.is_array and not self.is_skipping:
            if isinstance(key, Fixed):
                self._entries[container.identity, key] = value
            if not is_immutable(value.kind):
                held = self._held.setdefault(container.identity, [])
                held[_MOST_HELD - 1 :] = [value]

    def held(self, container: Value) -> list[Value]:
        return self._held.get(container.identity, []) if container.key is None else []

    def clear(self, container: Value) -> None:
        if not self.is_skipping:
            self._held.pop(container.identity, None)

    def measure(self, value: Value, node: ast.AST) -> None:
        if not value.is_array:
            self.touch(value, node, False, key=SIZE)

    def attribute(self, base: Value, name: str, node: ast.AST) -> Value:
        if base.kind is ModuleType and base.live is not MISSING:
            return self._read(self._holder(base), name, vars(base.live).get(name, MISSING), node)
        if base.is_a(type) and base.live is not MISSING:
            return self._inherited(classes_of(base.live), name, None, node) or Value()
        own = MISSING if base.live is MISSING else own_attribute(base.live, name)
        if own is not MISSING or (base.identity, name) in self._stored:
            return self._read(base, name, own, node)
        self.touch(base, node, False, name)
        unknown = Value(identity=(base.identity, name), key=base.key)
        return self._inherited(base.classes, name, base, node) or unknown

    def _inherited(
        self, classes: tuple[type, ...], name: str, instance: Value | None, node: ast.AST
    ) -> Value | None:
        for each in classes:
            if (id(each), name) in self._stored:
                return self._read(self.lift(each), name, MISSING, node)
            if (found := declaration((each,), name)) is not MISSING:
                if type(found) is MemberDescriptorType:
                    return None  # a slot of an object that is not at hand
                if declaration(classes_of(type(found)), "__get__") is not MISSING:
                    return self.bind(found, instance, classes[0])
                value = self._read(self.lift(each), name, found, node)
                if instance and value.setting:  # an attribute of its own may come to hide this one
                    is_settled = (
                        instance.live is not MISSING and (instance.identity, name) not in self.unsettled
                    )
                    value.setting = (*value.setting, (instance.identity, name)) if is_settled else None
                return value
        return None

    def _read(self, holder: Value, name: str, live: Any, node: ast.AST) -> Value:
        self.touch(holder, node, False, name)
        if stored := self._stored.get(place := (holder.identity, name)):
            return stored
        value = self.lift(live)
        value.setting = None if place in self.unsettled else (place,)
        return value

    def _holder(self, base: Value) -> Value:
        """A module's attributes are its functions' globals."""
        is_module = base.kind is ModuleType and base.live is not MISSING
        return Value(identity=self._identity(vars(base.live))) if is_module else base

    def field_names(self, value: Value) -> list[str]:
        names = [*own_attributes(value.live)] if value.live is not MISSING else []
        names += (name for identity, name in self._stored if identity == value.identity)
        for each in value.classes:
            names += slots if type(slots := declaration((each,), "__slots__")) is tuple else ()
        return [name for name in dict.fromkeys(names) if type(name) is str][:_MOST_FIELDS]

    def bind(self, found: Any, instance: Value | None, kind: type) -> Value:
        """What an attribute of a class gives through an instance, or through the class."""
        if type(found) is staticmethod:
            return self.lift(found.__func__)
        if type(found) is classmethod:
            return Value(call=(self.lift(found.__func__), self.lift(kind)))
        if type(found) is FunctionType and instance:
            return Value(call=(self.lift(found), instance))
        if type(found) is MethodDescriptorType and instance:
            return Value(live=found, call=(Value(), instance))
        if type(found) is property and instance:
            return Value(property, call=(self.lift(found.fget), instance))
        if type(found) is cached_property and instance:
            return Value(cached_property, call=(self.lift(found.func), instance))
        if type(found) is CACHED_FUNCTION and instance:
            return Value(call=(self.lift(found), instance))
        is_computed = declaration(classes_of(type(found)), "__get__") is not MISSING
        return Value() if instance and is_computed else self.lift(found)

    def store(self, base: Value, name: str, value: Value, node: ast.AST, augments: bool = False) -> None:
        base = self._holder(base)
        self.touch(base, node, True, name)
        if augments:
            self.update(base, node, name)
            self.augmented.add((base.identity, name))
        self.remember(base, name, value)

    def remember(self, base: Value, name: str, value: Value) -> None:
        if base.key is None and not self.is_skipping:
            self._stored[base.identity, name] = value

    def remembered(self, base: Value, name: str) -> Value | None:
        return self._stored.get((base.identity, name))

    def element(self, base: Value, key: Key) -> Value:
        """A part of a list, tuple or dictionary. Unless it can be named, one value stands for all."""
        if isinstance(key, Fixed):
            if named := self._entries.get((base.identity, key)) or base.parts.get(key.value):
                return named
        sample = MISSING
        if base.live is not MISSING and base.is_a(dict):
            if isinstance(key, Fixed) and dict.__contains__(base.live, key.value):
                value = self.lift(dict.get(base.live, key.value))
                is_settled = base.setting and (place := (base.identity, CONTENTS)) not in self.unsettled
                value.setting = (place,) if is_settled else None
                return value
            sample = next(iter(dict.values(base.live)), MISSING)
        elif base.live is not MISSING and (plain := _sequence_class(base)) and plain.__len__(base.live):
            is_named = isinstance(key, Fixed) and type(key.value) is int
            if is_named and 0 <= key.value < plain.__len__(base.live):  # type: ignore[union-attr,operator]
                return self.lift(plain.__getitem__(base.live, key.value))  # type: ignore[union-attr]
            sample = plain.__getitem__(base.live, 0)
        is_own = key == SOME or isinstance(key, Counted)
        if not is_own and (held := self.held(base)) and not (isinstance(key, Fixed) and base.is_a(dict)):
            return held[-1 if key == Fixed(-1) else 0]
        if key is None and base.parts and base.kind is not dict:
            return max(base.parts.values(), key=lambda part: part.may_outlive)
        kind = None if sample is MISSING else type(sample)
        if sample is not MISSING:
            self.note_database(Value(kind, live=sample))
        elif base.live is not MISSING and base.kind is defaultdict:
            kind = factory if type(factory := base.live.default_factory) is type else None
        if is_immutable(kind) or base.is_a(str, bytes, bytearray) or (key == SOME and self.stage == 0):
            return Value(kind)  # what the source picks for an item is the item's
        if kind is FunctionType:  # one entry of a table of functions stands for the others
            return self.lift(sample)
        return Value(kind, identity=(base.identity, CONTENTS), key=within(base.key, key))

    def variable(self, frame: Frame, name: str) -> tuple[Value, Any]:
        """What holds a variable that is not the frame's own, and its live value."""
        if name in frame.cells:
            cell = frame.cells[name]
            try:
                live = cell.cell_contents
            except ValueError:
                live = MISSING
            self._cells[name, id(live)] = cell
            return Value(identity=self._identity(cell)), live
        function = frame.function
        live = function.__globals__.get(name, vars(builtins).get(name, MISSING))
        return Value(identity=self._identity(function.__globals__)), live

    def cell_like(self, name: str, live: object) -> CellType:
        """A running frame does not show its cells, so one is recognised by its name and contents."""
        return self._cells.get((name, id(live))) or CellType(live)

    def load(self, frame: Frame, name: str, node: ast.AST) -> Value:
        holder, live = self.variable(frame, name)
        return self._read(holder, name, live, node)


def _sequence_class(value: Value) -> Any:
    return next((each for each in (list, tuple, deque) if value.is_a(each)), None)
