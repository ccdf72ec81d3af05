"""State that serial stages keep in objects, and the value that it had for each item.

The object itself holds what the assigning stage last put there. Later stages are shown their own item's
value instead, and a stream that ends early puts back that of the last item which counts.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from contextvars import ContextVar
from copy import copy
from functools import partial
from operator import call
from threading import get_ident
from typing import Any, NamedTuple

from spar.array_types import is_array_type
from spar.deferred import Deferred
from spar.excerpts import refusal
from spar.runtime.fields import CURRENT, Entry, View

# The history and the updates of the item that a replica is at work on.
_filling: ContextVar[tuple[History, Deferred] | None] = ContextVar("filling", default=None)


class State(NamedTuple):
    field: Entry
    view: View | None  # if later stages read it
    is_augmented: bool  # `+=` may change the value itself, so each item needs a copy

    def reader(self) -> Callable[[], Any]:
        read = self.field.reader()
        return (lambda: detached(read())) if self.is_augmented and self.view else read


# A stage's state after one item. It is filled when the stage takes the next, however this one ends.
_Moment = list[Any]


class _Stage:
    """The state of one stage."""

    def __init__(self) -> None:
        self.states: list[State] = []
        self.readers: list[Callable[[], Any]] = []
        self.views: list[tuple[int, View]] = []
        self.count = self.landed_count = 0  # of items
        self.latest: _Moment = []
        self.landed = self.latest

    def show(self, moment: _Moment) -> None:
        current = moment or [*map(call, self.readers)]
        values = moment or current  # unless the stage has gone on meanwhile
        for place, view in self.views:
            if view.overwritten_at:
                raise refusal(
                    *view.overwritten_at,
                    f"`{view.variable.name}` is changed here, but it is an earlier stage's state",
                    "Change it only in that stage, or after the stream has ended.",
                )
            view.set(values[place])

    def land(self, count: int, moment: _Moment) -> None:
        """The item has reached the calling thread."""
        if count > self.landed_count:
            self.landed_count, self.landed = count, moment
        if self.views:
            self.show(moment)

    def rewind(self) -> None:
        for state, value in zip(self.states, self.landed, strict=False):
            if not (state.view and state.view.overwritten_at):
                state.field.write(value)


_LAND = _Stage.land


class History(ExitStack):
    """Stands around a stream. The hazard check tells it which state there is, if any."""

    def __init__(self) -> None:
        super().__init__()
        self._stages: defaultdict[int, _Stage] = defaultdict(_Stage)
        self._tables: dict[int, _NewKeys] = {}
        self.lasting: set[Hashable] = set()  # by id, what the stream fills, other than caches
        self.set_once: set[Hashable] = set()  # by id, what nothing but one assignment changes
        self._undoing: dict[Callable[[], object], None] = {}  # for the items that are under way
        self.callback(_undo, self._undoing)
        self._caller = get_ident()

    def follow(self, number: int, state: State) -> None:
        stage = self._stages[number]
        if not stage.states:
            self.callback(stage.rewind)
        if state.view:
            stage.views.append((len(stage.states), state.view))
        stage.states.append(state)
        stage.readers.append(state.reader())

    def enter(self, number: int, updates: Deferred) -> None:
        """The source or a stage starts on an item."""
        for update, operands in updates:
            if update is _LAND and operands[0].views:
                operands[0].show(operands[2])
        if stage := self._stages.get(number):
            for _, view in stage.views:
                view.set(CURRENT)  # it may share the calling thread with the last stage
            stage.latest += [*map(call, stage.readers)]  # whole or not at all, for other threads
            moment: _Moment = []
            stage.latest = moment
            stage.count += 1
            updates.append((_LAND, (stage, stage.count, moment)))

    def key(self, updates: Deferred, value: Any, table: Any, key: Any) -> Any:
        """Stands for `key` in a replicated stage's `table[key] = value`."""
        if getattr(type(table), "__setitem__", None) is dict.__setitem__ or type(table) is OrderedDict:
            if not (keys := self._tables.get(id(table))):
                keys = self._tables.setdefault(id(table), made := _NewKeys(table))
                if keys is made:
                    self.callback(keys.put_in_order)
            if key not in table:
                keys.added.add(key)
            updates.append((keys.land, (key,)))
            if id(table) in self.set_once:  # again in item order, as another replica may have the same key
                updates.append((table.__setitem__, (key, value)))
        return key

    def entry(self, table: Any, key: Any, assigned: Any) -> Any:
        """Stands for `table[key]` after the item's `table[key] = assigned`, as another may have that key."""
        return assigned if id(table) in self.set_once else table[key]

    def fill(self, updates: Deferred) -> None:
        """A replica starts on an item, and may come to call `new_key`."""
        if get_ident() != self._caller:  # which takes the items in order, and has other work
            _filling.set((self, updates))

    def save(self, updates: Deferred, target: Any, operator: str = "", operand: Any = None) -> Any:
        """Stands for the operand of a serial stage's update, which may change the target in place."""
        if type(target).__hash__ is None and (undo := _restorer(target, operator, operand)):
            self._undo_unless_landed(updates, undo)
        return operand

    def save_at(self, updates: Deferred, table: Any, key: Any) -> Any:
        """The same for the key in an update of `table[key]`."""
        if isinstance(table, dict) and key not in table:
            self._undo_unless_landed(updates, partial(table.pop, key, None))
        else:
            self._undo_unless_landed(updates, partial(table.__setitem__, key, old := table[key]))
            if type(old).__hash__ is None:
                self._undo_unless_landed(
                    updates, _restorer(old) or partial(table.__setitem__, key, copy(old))
                )
        return key

    def _undo_unless_landed(self, updates: Deferred, undo: Callable[[], object]) -> None:
        self._undoing[undo] = None
        updates.append((self._undoing.__delitem__, (undo,)))


def new_key(value: Any, table: Any, key: Any) -> Any:
    """Stands for `key` in `table[key] = value`, in a function that a replicated stage may be calling."""
    if (filling := _filling.get()) and id(table) in filling[0].lasting:
        filling[0].key(filling[1], value, table, key)
    return key


def _restorer(target: Any, operator: str = "", operand: Any = None) -> Callable[[], object] | None:
    """What gives a container its present contents again, after updates that add to it or work in place."""
    if isinstance(target, list | bytearray):
        return partial(target.__delitem__, slice(len(target), None))
    if isinstance(target, set) and operator == "|" and isinstance(operand, set | frozenset):
        return partial(target.difference_update, operand - target)
    if isinstance(target, set | dict | deque):
        return partial(_refill, target, copy(target))
    is_array = is_array_type(type(target)) and hasattr(target, "__setitem__")
    return partial(target.__setitem__, ..., copy(target)) if is_array else None


def _refill(target: Any, contents: Any) -> None:
    target.clear()
    (target.extend if isinstance(target, deque) else target.update)(contents)


def _undo(undoing: dict[Callable[[], object], None]) -> None:
    while undoing:
        undoing.popitem()[0]()


class _NewKeys:
    """Replicas add keys to a dictionary as they finish, but its order must be that of the items."""

    def __init__(self, table: dict[Any, Any]) -> None:
        self.table = table
        self.added: set[Any] = set()  # for items that are still under way
        self.landed: dict[Any, None] = {}

    def land(self, key: Any) -> None:
        if key in self.added:
            self.added.discard(key)
            self.landed[key] = None
            if len(self.landed) > 2 * len(self.table) + 1024:  # a later stage takes them out again
                self.landed = {each: None for each in self.landed if each in self.table}

    def put_in_order(self) -> None:
        for key in self.added.difference(self.landed):
            self.table.pop(key, None)
        for key in self.landed:
            if key in self.table:
                self.table[key] = self.table.pop(key)


def detached(total: Any) -> Any:
    """For a total that starts as a number. Once it is an array, `+=` would change an earlier item's too."""
    return copy(total) if type(total).__hash__ is None else total
