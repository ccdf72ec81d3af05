"""What each field of each class has held so far, from which its columns follow. It only ever widens.

A field is a leaf, and so is each part of a list or a tuple in it. A leaf has a column for each type of
number, and a column of codes unless it holds one kind of number, list or tuple and nothing else. A code
is a slot with its class's tag, or with the tag 0 the number of a kind or of an object of the host.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from spar.errors import SparError
from spar.kernel import ir
from spar.kernel.values import is_complex_kind, is_number_kind, leaf_type

TAG_BITS = 5
MOST_CLASSES, MOST_SLOTS = 2**TAG_BITS - 1, 2 ** (32 - TAG_BITS)
FIRST_KEPT = 128  # the number in the code of the first kept object; kinds have those below
MOST_ITEMS = 64  # of a list or a tuple, with those of the lists around it
MOST_SHAPES, MOST_KEPT = 4, 24  # kinds of list or tuple, and objects of the host, that a leaf tells apart
CODE, BYTE = np.dtype(np.uint32), np.dtype(np.uint8)


class Kind(NamedTuple):
    sort: str  # "number", "member", "list", "record", "kept", "many", "none" or "unset"
    type: Any = None
    detail: Any = None  # a list's length, a record's names, a kept object's number; True for ints from 2**63

    @property
    def is_shape(self) -> bool:
        return self.sort in ("list", "record")


NOTHING, NOT_SET, MANY, INT = Kind("none"), Kind("unset"), Kind("many"), Kind("number", int)


class Column(NamedTuple):
    cls: type
    path: tuple[Any, ...]  # of its leaf; empty for the class's own bookkeeping
    role: Hashable
    dtype: np.dtype[Any]
    width: int = 1  # cells for each slot, which lie side by side
    is_old: bool = False  # from before the compaction that is under way


class Leaf(NamedTuple):
    cls: type
    path: tuple[Any, ...]  # the field's name, then a kind and a part of it for each level
    width: int = 1

    def part(self, kind: Kind, name: Hashable = None) -> Leaf:
        """The items of a list, or one part of a record."""
        width = self.width * (kind.detail if kind.sort == "list" else 1)
        return Leaf(self.cls, (*self.path, (kind, name)), width)

    def parts(self, kind: Kind) -> list[Leaf]:
        return [self.part(kind, name) for name in (kind.detail if kind.sort == "record" else [None])]

    @property
    def codes(self) -> Column:
        return Column(self.cls, self.path, "codes", CODE, self.width)

    def __str__(self) -> str:
        steps = (
            "[]" if name is None else f"[{name}]" if type(name) is int else f".{name}"
            for _, name in self.path[1:]
        )
        return f"{self.cls.__name__}.{self.path[0]}{''.join(steps)}"


def record_kind(cls: type, length: int = 0) -> Kind | None:
    """For the classes whose values are nothing but their parts. `length` is a tuple's."""
    if cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields") and not cls.__dictoffset__):
        return Kind("record", cls, tuple(range(length))) if length <= MOST_ITEMS else None
    if cls is complex:
        return Kind("record", cls, ("real", "imag"))
    options = vars(cls).get("__dataclass_params__")
    if options and options.frozen and options.eq:
        return Kind("record", cls, tuple(field.name for field in dataclasses.fields(cls)))
    return None


def is_plain_number(cls: type) -> bool:
    """Whether a column holds it as it is."""
    return is_number_kind(cls) and not is_complex_kind(cls) and cls is not np.float16


def has_codes(kinds: tuple[Kind, ...]) -> bool:
    return len(kinds) > 1 or any(kind.sort in ("member", "kept") for kind in kinds)


class Facts:
    """What follows from `get` and `set`."""

    def get(self, key: Hashable) -> Any:
        raise NotImplementedError

    def set(self, key: Hashable, value: Any) -> None:
        raise NotImplementedError

    @property
    def classes(self) -> tuple[type, ...]:
        return self.get("classes") or ()

    def classes_of(self, cls: type) -> list[type]:
        return [each for each in self.classes if issubclass(each, cls)]

    def tag(self, cls: type) -> int:
        if cls not in (classes := self.classes):
            if len(classes) == MOST_CLASSES:
                raise SparError(f"a population has objects of {MOST_CLASSES} classes at most")
            self.set("classes", classes := (*classes, cls))
        return classes.index(cls) + 1

    def is_paged(self, cls: type) -> bool:
        """Or else its objects lie in order from slot 0, and none is born or dies in a call."""
        return bool(self.get(("paged", cls)))

    def page(self, cls: type) -> None:
        self.set(("paged", cls), True)

    def fields(self, cls: type) -> tuple[str, ...]:
        return self.get(("fields", cls)) or ()

    def field(self, cls: type, name: str) -> Leaf:
        """For an assignment. The objects that there are already do not have a new one."""
        leaf = Leaf(cls, (name,))
        if name not in self.fields(cls):
            self.set(("fields", cls), (*self.fields(cls), name))
            if self.get(("made", cls)):
                self.admit(leaf, NOT_SET)
        return leaf

    def note_made(self, cls: type) -> None:
        self.set(("made", cls), True)

    def kinds(self, leaf: Leaf) -> tuple[Kind, ...]:
        return self.get(leaf) or ()

    def kinds_in(self, cls: type, name: str) -> tuple[Kind, ...]:
        return self.kinds(Leaf(cls, (name,)))

    def has_room_for(self, leaf: Leaf, shape: Kind) -> bool:
        kinds, length = self.kinds(leaf), shape.detail if shape.sort == "list" else 1
        is_small = leaf.width * length <= MOST_ITEMS and len(leaf.path) < 5
        return shape in kinds or (is_small and sum(kind.is_shape for kind in kinds) < MOST_SHAPES)

    def admit(self, leaf: Leaf, kind: Kind) -> None:
        if kind not in (kinds := self.kinds(leaf)):
            if kind.sort == "kept" and sum(each.sort == "kept" for each in kinds) == MOST_KEPT:
                return self.admit(leaf, MANY)
            self.set(leaf, (*kinds, kind))

    def code(self, leaf: Leaf, kind: Kind) -> int:
        """A member's still lacks its slot."""
        if kind.sort == "member":
            return self.tag(kind.type)
        return (FIRST_KEPT + kind.detail if kind.sort == "kept" else self.kinds(leaf).index(kind)) << TAG_BITS

    def widen(self, leaf: Leaf) -> None:
        """Its ints have 32 bits until one needs more."""
        self.set(("wide", leaf), True)

    def numbers(self, leaf: Leaf, kind: Kind) -> Column:
        dtype = ir.U64 if kind.detail else leaf_type(kind.type)
        if kind == INT and not self.get(("wide", leaf)):
            dtype = ir.I32
        return Column(leaf.cls, leaf.path, kind, dtype, leaf.width)

    def leaves(self, cls: type) -> list[Leaf]:
        found = [Leaf(cls, (name,)) for name in self.fields(cls)]
        for leaf in found:
            found += [part for kind in self.kinds(leaf) if kind.is_shape for part in leaf.parts(kind)]
        return found

    def columns(self, leaf: Leaf) -> list[Column]:
        kinds = self.kinds(leaf)
        return [leaf.codes] * has_codes(kinds) + [self.numbers(leaf, k) for k in kinds if k.sort == "number"]

    def targets(self, leaf: Leaf) -> list[type]:
        return [kind.type for kind in self.kinds(leaf) if kind.sort == "member"]


class Draft(Facts):
    """The facts that one kernel rests on, as it found them and as it has widened them.

    The kernel serves any population whose facts are either.
    """

    def __init__(self, schema: Schema) -> None:
        self._found = dict(schema.facts)
        self.before: dict[Hashable, Any] = {}
        self.after: dict[Hashable, Any] = {}
        self.changes = 0

    def get(self, key: Hashable) -> Any:
        if key not in self.after:
            self.before[key] = self.after[key] = self._found.get(key)
        return self.after[key]

    def set(self, key: Hashable, value: Any) -> None:
        self.changes += self.get(key) != value
        self.after[key] = value


class Schema(Facts):
    def __init__(self) -> None:
        self.facts: dict[Hashable, Any] = {}
        self.current: set[Draft] = set()  # whose facts are known to be these
        self.kept: list[Any] = []  # the strings, functions and other objects of the host that fields hold
        self.kept_numbers: dict[Hashable, int] = {}

    def get(self, key: Hashable) -> Any:
        return self.facts.get(key)

    def set(self, key: Hashable, value: Any) -> None:
        if self.facts.get(key) != value:
            self.facts[key] = value
            self.current.clear()

    def suits(self, draft: Draft) -> bool:
        return draft in self.current or self._has(draft.after) or self._has(draft.before)

    def is_current(self, draft: Draft) -> bool:
        if draft not in self.current and self._has(draft.after):
            self.current.add(draft)
        return draft in self.current

    def _has(self, facts: dict[Hashable, Any]) -> bool:
        return all(self.facts.get(key) == value for key, value in facts.items())

    def adopt(self, draft: Draft) -> None:
        for key, value in draft.after.items():
            self.set(key, value)

    def keep(self, obj: object) -> int:
        key = (type(obj), obj) if type(obj) in (str, bytes, int) else id(obj)
        if key not in self.kept_numbers:
            self.kept_numbers[key] = len(self.kept)
            self.kept.append(obj)
        return self.kept_numbers[key]
