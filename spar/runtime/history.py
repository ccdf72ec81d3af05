"""State that serial stages keep in objects, and the value that it had for each item.

The object itself holds what the assigning stage last put there. Later stages are shown their own item's
value instead, and a stream that ends early puts back that of the last item which counts.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from copy import copy
from operator import call
from typing import Any, NamedTuple

from spar.deferred import Deferred
from spar.runtime.fields import CURRENT, Entry


class State(NamedTuple):
    field: Entry
    view: ContextVar[Any] | None  # if later stages read it
    is_augmented: bool  # `+=` may change the value itself, so each item needs a copy

    def reader(self) -> Callable[[], Any]:
        read = self.field.reader()
        return (lambda: detached(read())) if self.is_augmented and self.view else read


class _Stage:
    """The state of one stage."""

    def __init__(self) -> None:
        self.states: list[State] = []
        self.readers: list[Callable[[], Any]] = []
        self.views: list[tuple[int, ContextVar[Any]]] = []
        self.latest = self.landed = _Moment(self, 0)


class _Moment:
    """A stage's state after one item. It is read when the stage takes the next, however this one ends."""

    __slots__ = ("number", "stage", "values")

    def __init__(self, stage: _Stage, number: int) -> None:
        self.stage, self.number = stage, number
        self.values: list[Any] | None = None

    def show(self) -> None:
        current = self.values or [*map(call, self.stage.readers)]
        values = self.values or current  # unless the stage has gone on meanwhile
        for place, view in self.stage.views:
            view.set(values[place])

    def land(self) -> None:
        """The item has reached the calling thread."""
        stage = self.stage
        if self.number > stage.landed.number:
            stage.landed = self
        if stage.views:
            self.show()


class History(ExitStack):
    """Stands around a stream. The hazard check tells it which state there is, if any."""

    def __init__(self) -> None:
        super().__init__()
        self._stages: defaultdict[int, _Stage] = defaultdict(_Stage)
        self._tables: dict[int, _NewKeys] = {}

    def follow(self, number: int, state: State) -> None:
        stage = self._stages[number]
        if not stage.states:
            self.callback(_rewind, stage)
        if state.view:
            stage.views.append((len(stage.states), state.view))
        stage.states.append(state)
        stage.readers.append(state.reader())

    def enter(self, number: int, updates: Deferred) -> None:
        """The source or a stage starts on an item."""
        for update, operands in updates:
            if update is _Moment.land and operands[0].stage.views:
                operands[0].show()
        if stage := self._stages.get(number):
            for _, view in stage.views:
                view.set(CURRENT)  # it may share the calling thread with the last stage
            stage.latest.values = [*map(call, stage.readers)]
            stage.latest = _Moment(stage, stage.latest.number + 1)
            updates.append((_Moment.land, (stage.latest,)))

    def key(self, updates: Deferred, table: Any, key: Any) -> Any:
        """Stands for `key` in a replicated stage's `table[key] = value`."""
        if getattr(type(table), "__setitem__", None) is dict.__setitem__ or type(table) is OrderedDict:
            if not (keys := self._tables.get(id(table))):
                keys = self._tables.setdefault(id(table), made := _NewKeys(table))
                if keys is made:
                    self.callback(keys.put_in_order)
            if key not in table:
                keys.added.add(key)
            updates.append((keys.land, (key,)))
        return key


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


def _rewind(stage: _Stage) -> None:
    for state, value in zip(stage.states, stage.landed.values or (), strict=False):
        state.field.write(value)
