"""The objects and variables of a rehearsed stream, with a record of who reads and changes which."""

from __future__ import annotations

import ast
import builtins
import itertools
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
from typing import Any

from spar.runtime.fields import classes_of, declaration, entries_of
from spar.runtime.hazards.aliases import Aliases, whole_buffer
from spar.runtime.hazards.populations import Parts, population_of
from spar.runtime.hazards.values import (
    CONTENTS,
    CYCLIC,
    IMMUTABLE_IDS,
    PICKED,
    SIZE,
    SOME,
    Access,
    Closure,
    Counted,
    Fixed,
    Frame,
    Key,
    Place,
    Value,
    is_immutable,
    made_by,
    own_attribute,
    picked_entry,
    sequence_class,
    wholes_of,
    within,
)
from spar.runtime.history import History
from spar.runtime.inspection import MISSING

_MOST_FIELDS = 100  # of an object that is copied or shown whole
_MOST_MEMBERS, _MOST_CLASSES = 64, 12  # of a sequence that a loop goes over
_MOST_HELD = 4  # of the values put into one container
CACHED_FUNCTION: type = type(cache(len))


def _root(identity: Hashable) -> Hashable:
    *_, root = wholes_of(identity)
    return root


class Memory:
    def __init__(self, shared: Iterable[object]) -> None:
        self.item = self.stage = 0
        self.file = ""
        self.locks = 0  # that are held
        self.log: list[tuple[Place, Access]] = []  # of the accesses, in order
        self.databases: list[tuple[int, int, Value]] = []  # each use of a handle, with its item and stage
        self.history: History | None = None
        self.stages_with_history: set[int] = set()
        self.unsettled: Set[Hashable] = frozenset()  # places that the stream is known to change
        self.relied_on: set[Hashable] = set()  # places whose values have decided a branch
        self.changed_otherwise: set[Place] = set()  # under a lock, or as a generator is closed
        # None stands for a value that is not constant.
        self.assigned_values: defaultdict[Place, set[Key]] = defaultdict(set)
        self.shifted: set[Hashable] = set()  # queues that have lost their first element
        self.augmented: set[Place] = set()
        self.set_up: dict[Place, Access] = {}  # on first use, to the same value whichever item does it
        self.stages_that_set_up: set[int] = set()
        self.read_raw: set[Place] = set()  # of an object or a class, where a descriptor would not serve
        self.read_back: list[tuple[Place, Access]] = []  # entries that the item has assigned itself
        self.draws: list[int] = []  # places in the log, of draws from random generators
        # Dictionaries that an item's stage looks a key up in.
        self.probed: set[tuple[Hashable, int, int]] = set()
        self.yields = False  # the last stage does, so code that is not walked sees its item
        self.is_skipping = False  # walking a branch that is not taken
        self.is_closing = False  # walking what the source's generator does last
        self.reads_raw = False
        self.in_launch = False  # walking a pure loop of a batched stage
        self.read_in_launches: set[Hashable] = set()
        self.used_otherwise: set[Hashable] = set()
        self.is_incomplete = False  # some of the user's host code has not been walked
        self.populations = Parts(self)
        self.aliases = Aliases()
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
        for place, access in self.aliases.without_departed(self.log):
            accesses[place].append(access)
        self.aliases.merge(accesses, self.live)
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
        value = Value(kind, identity=self.identity_of(live), live=live)
        if (population := population_of(live)) is not None:
            self.populations.adopt(value, population)
        if kind is MethodType or kind is BuiltinMethodType:
            if type(live.__self__) is not ModuleType:
                function = self.lift(live.__func__) if kind is MethodType else Value()
                value.call = function, self.lift(live.__self__)
        elif kind is not FunctionType and kind is not ModuleType and kind is not type:
            self.note_database(value)
            if value.is_a(threading.local):
                return Value()
        return value

    def identity_of(self, live: object) -> int:
        return id(self._seen.setdefault(id(live), live))

    def note_database(self, value: Value) -> None:
        if "sqlite3" in sys.modules and value.comes_from("sqlite3", "Connection", "Cursor"):
            self.databases.append((self.item, self.stage, value))

    def live(self, identity: Hashable) -> Any:
        return self._seen.get(identity, MISSING) if type(identity) is int else MISSING

    def touch(
        self, value: Value, node: ast.AST, writes: bool, field: str = CONTENTS, key: Key = None
    ) -> None:
        if id(value.kind) in IMMUTABLE_IDS:
            return
        if (wholes := self.populations.wholes) and value.identity in wholes:
            value, field, key = Value(identity=wholes[value.identity]), CONTENTS, None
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
        if not self.locks:
            key = key if value.key is None else picked_entry(value, key) or within(value.key, key)
            self.note((value.identity, field), writes, key, node)

    def note(self, place: Place, writes: bool, key: Key, node: ast.AST) -> None:
        self.log.append((place, tuple.__new__(Access, (self.item, self.stage, writes, key, self.file, node))))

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
                self.stages_that_set_up.add(self.stage)
        del self.log[since:]

    def set_aside(self, since: int, table: Value) -> None:
        """The reads of a table's contents since that point of the log are of the item's own assignment."""
        place, recent = (table.identity, CONTENTS), self.log[since:]
        self.read_back += [each for each in recent if each[0] == place]
        self.log[since:] = [each for each in recent if each[0] != place]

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

    def changes_only_its_own(self, lasting: list[Value], last_stage: int | None) -> bool:
        """Whether all that has been changed was made in the stream, and is out of reach of these values.

        What `last_stage` keeps to itself does not count.
        """
        written = {place for place, access in self.log if access.writes}
        used = {_root(place[0]) for place, access in self.log if access.stage != last_stage}
        has_aliases = self.aliases.homes or self.aliases.sequences
        private = {
            (identity, name)
            for identity, name in written
            if not (has_aliases or _root(identity) in used or whole_buffer(self.live(identity)) is not None)
        }
        changed = {_root(identity) for identity, _ in written.union(self._stored) - private}
        for value in lasting:
            if _root(value.identity) in changed or isinstance(value.call, Closure):
                return False
            lasting += (*value.parts.values(), *(value.call or ()))
        return all(type(root) is Value for root in changed)

    def update(self, value: Value, node: ast.AST, field: str = CONTENTS, key: Key = None) -> None:
        """A change that builds on what was there. Indices from the data are bound to repeat for those."""
        key = picked_entry(value, key) or value.key or key
        key = None if key in (SOME, CYCLIC) else key
        self.touch(Value(identity=value.identity), node, True, field, key)

    def use(self, value: Value, node: ast.AST, depth: int = 2) -> None:
        if id(value.kind) in IMMUTABLE_IDS:
            return
        self.touch(value, node, False)
        if depth:
            if value.kind is not None and value.is_a(list, dict, deque, tuple) and value.may_outlive:
                self.touch(Value(identity=(value.identity, CONTENTS), key=value.key), node, False)
            for part in (*value.parts.values(), *(self._held and self.held(value))):
                self.use(part, node, depth - 1)

    def hold(self, container: Value, value: Value, key: Key = None) -> None:
        """The value has been put into the container."""
        if container.key is None and not container.is_array and not self.is_skipping:
            if isinstance(key, Fixed):
                self._entries[container.identity, key] = value
            if not is_immutable(value.kind):
                held = self._held.setdefault(container.identity, [])
                held[_MOST_HELD - 1 :] = [value]
                if type(_root(container.identity)) is int and type(value.identity) is Value:
                    self.aliases.joined.add(value.identity)

    def holding(self, kind: type | None, *elements: Value) -> Value:
        """A new container, for whose elements these values stand."""
        container = Value(kind)
        for element in sorted(elements, key=lambda each: not self._is_of_many(each)):
            self.hold(container, element)
        return container

    def pick(self, element: Value) -> Value | None:
        """One of the objects that a value stands for. None if it stands for no container's elements."""
        if element.is_a(tuple) and element.parts:
            parts = {place: self.pick(part) for place, part in element.parts.items()}
            if any(parts.values()):
                return Value(element.kind, parts={place: part or Value() for place, part in parts.items()})
        if not self._is_of_many(element):
            return None
        identity = self.aliases.homes.get(element.identity, (element.identity,))[0]
        return Value(element.kind, identity=identity, key=element.key or PICKED)

    def pick_from(self, container: Value) -> Value | None:
        return self.pick(self.element(container, None))

    def _is_of_many(self, value: Value) -> bool:
        home, key = self.aliases.homes.get(value.identity, (value.identity, None))
        if value.identity in self.aliases.joined:
            return True
        if key is not None or not value.may_outlive:
            return False
        if value.identity in self.populations.wholes:
            return True
        *parts, root = wholes_of(home)
        return type(root) is int and any(type(each) is tuple and each[1] == CONTENTS for each in parts)

    def take_from(self, container: Value, key: Key = SOME) -> None:
        """Some element leaves it, and is taken to be the one that was picked, or those of that slice."""
        self.aliases.departed.add((container.identity, CONTENTS))
        self.aliases.departed |= self.aliases.joined & {each.identity for each in self.held(container)}
        if (element := self.aliases.slices.get((container.identity, key))) and self._is_of_many(element):
            element.key = element.key or PICKED

    def note_filter(self, element: Value, since: int) -> None:
        """What has been read since that point of the log decides whether an element is taken."""
        if picked := self.pick(element):
            for each in picked.parts.values() or [picked]:
                self.aliases.tested[each.identity].update(place for place, _ in self.log[since:])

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
            self.aliases.note_field(base, name, found := self._read(base, name, own, node))
            return self.aliases.part_of(base, found)
        self.touch(base, node, False, name)
        if base.identity in self.populations.wholes and (held := self.populations.field(base, name)):
            return held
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
        return Value(identity=self.identity_of(vars(base.live))) if is_module else base

    def field_names(self, value: Value) -> list[str]:
        names = [*(entries_of(value.live) or ())] if value.live is not MISSING else []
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
        base, is_constant = self._holder(base), isinstance(value.index, Fixed)
        place = base.identity, name
        if is_constant and place not in self._stored and base.live is not MISSING:
            if own_attribute(base.live, name) is value.live:
                return  # as when `eval()` is called on a model for every item
        self.assigned_values[place].add(value.index if is_constant else None)
        self.touch(base, node, True, name)
        if augments:
            self.update(base, node, name)
            self.augmented.add((base.identity, name))
        self.remember(base, name, value)

    def remember(self, base: Value, name: str, value: Value) -> None:
        if base.key is None and not self.is_skipping:
            self._stored[base.identity, name] = value

    def stored_objects(self) -> dict[Place, Value]:
        """The attributes and variables that the stream has put something mutable in."""
        return {place: value for place, value in self._stored.items() if not is_immutable(value.kind)}

    def restore(self, stored: dict[Place, Value]) -> None:
        self._stored.update(stored)

    def remembered(self, base: Value, name: str) -> Value | None:
        return self._stored.get((base.identity, name))

    def element(self, base: Value, key: Key) -> Value:
        """A part of a list, tuple or dictionary. Unless it can be named, one value stands for all."""
        if member := self.populations.element(base):
            return member
        if key == Fixed(0) and base.identity in self.shifted:
            return Value()
        if isinstance(key, Fixed):
            if named := self._entries.get((base.identity, key)) or base.parts.get(key.value):
                return self.aliases.part_of(base, named)
        sample = MISSING
        if base.live is not MISSING and base.is_a(dict):
            if isinstance(key, Fixed) and dict.__contains__(base.live, key.value):
                value = self._named_element(base, key, dict.get(base.live, key.value))
                is_settled = base.setting and (place := (base.identity, CONTENTS)) not in self.unsettled
                value.setting = (place,) if is_settled else None
                return value
            sample = next(iter(dict.values(base.live)), MISSING)
        elif base.live is not MISSING and (plain := sequence_class(base)) and plain.__len__(base.live):
            if (
                isinstance(key, Fixed)
                and type(key.value) is int
                and 0 <= key.value < plain.__len__(base.live)
            ):
                return self._named_element(base, key, plain.__getitem__(base.live, key.value))
            sample = plain.__getitem__(base.live, 0)
        is_own = key == SOME or isinstance(key, Counted)
        held = self.held(base)
        if not is_own and held and not (isinstance(key, Fixed) and base.is_a(dict)):
            return held[-1 if key == Fixed(-1) else 0]
        if held and not any(each == base.identity for each, _ in self._entries):
            if picked := self.pick(held[0]):
                return picked
        if key is None and base.parts and base.kind is not dict:
            return max(base.parts.values(), key=lambda part: part.may_outlive)
        if (population := population_of(sample)) is not None and population is not sample:
            return self.populations.member(found := self.lift(sample), found.kind)
        kind = None if sample is MISSING else type(sample)
        if sample is not MISSING:
            self.note_database(Value(kind, live=sample))
        elif base.live is not MISSING and base.kind is defaultdict:
            kind = made_by(base.live.default_factory)
        if is_immutable(kind) or base.is_a(str, bytes, bytearray):
            return Value(kind)
        if key == SOME and self.stage == 0:  # the item's own, unless some stage goes over them all
            return Value(kind, identity=(base.identity, CONTENTS), key=within(base.key, PICKED))
        if kind is FunctionType or kind is MethodType:
            table = dict.values(base.live) if base.is_a(dict) else plain.__iter__(base.live)
            functions = map(self.lift, itertools.islice(table, _MOST_CLASSES))
            return Value(FunctionType, parts=dict(enumerate(functions)))
        return Value(kind, identity=(base.identity, CONTENTS), key=within(base.key, key))

    def _named_element(self, base: Value, key: Fixed, live: object) -> Value:
        value = self.lift(live)
        if value.may_outlive:
            self.aliases.homes[value.identity] = (base.identity, CONTENTS), key
        return value

    def members(self, base: Value) -> list[Value]:
        """What a loop over a sequence meets. One object of each class stands for the others."""
        samples: dict[int, object] = {}
        if base.live is not MISSING and not base.origins and (plain := sequence_class(base)):
            for each in [*itertools.islice(plain.__iter__(base.live), _MOST_MEMBERS)]:
                samples.setdefault(id(each if callable(each) else type(each)), each)
            kinds = {id(type(each)): type(each) for each in samples.values()}
            if len(kinds) == 1:  # else the loop may treat each class in another way
                self.aliases.sequences[base.identity, CONTENTS] = base, kinds.popitem()[1]
        values = [self.lift(each) for each in samples.values()]
        if any(each.identity in self.populations.wholes for each in values):
            return [self.element(base, None)]
        values = [each for each in values if each.call or each.kind is FunctionType or _is_plain_object(each)]
        for value in values:
            value.identity = base.identity, CONTENTS
        return values[:_MOST_CLASSES] or [self.element(base, None)]

    def variable(self, frame: Frame, name: str) -> tuple[Value, Any]:
        """What holds a variable that is not the frame's own, and its live value."""
        if name in frame.cells:
            cell = frame.cells[name]
            try:
                live = cell.cell_contents
            except ValueError:
                live = MISSING
            self._cells[name, id(live)] = cell
            return Value(identity=self.identity_of(cell)), live
        names = frame.function.__globals__
        live = names[name] if name in names else vars(builtins).get(name, MISSING)
        return Value(identity=self.identity_of(names)), live

    def cell_like(self, name: str, live: object) -> CellType:
        """A running frame does not show its cells, so one is recognised by its name and contents."""
        return self._cells.get((name, id(live))) or CellType(live)

    def load(self, frame: Frame, name: str, node: ast.AST) -> Value:
        holder, live = self.variable(frame, name)
        return self._read(holder, name, live, node)


def _is_plain_object(value: Value) -> bool:
    return (
        not value.is_container
        and not value.is_a(tuple)
        and bool(entries_of(value.live) or callable(value.live))
    )
