"""Slots that can hold any of several values: where paths meet, across a loop or a call, and in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from spar.kernel import ir
from spar.kernel.values import Composite, Known, Union, leaves, map_leaves, options_of, skeleton

TAG = "tag"
Tags = dict[Hashable, int]  # numbers each family, for a whole kernel


def family(option: Known) -> Hashable:
    """Two tuples of one length, or two objects of one class, are one option whose items may be unions."""
    if isinstance(option, Composite):
        return skeleton(option.with_parts(())), len(option.items)
    return skeleton(option)


def tag_of(option: Known, tags: Tags) -> ir.Const:
    return ir.const(ir.I32, tags.setdefault(family(option), len(tags)))


class Layout:
    """Simple options share slots by type, which makes `float | np.float64` nearly free."""

    def __init__(self, values: Iterable[Known], tags: Tags) -> None:
        self._tags = tags
        families: dict[int, list[Known]] = {}
        for value in values:
            for option in options_of(value):
                families.setdefault(tag_of(option, tags).value, []).append(option)
        self.options = {tag: members[0] for tag, members in families.items()}
        self.slots: dict[Hashable, ir.Type] = {TAG: ir.I32} if len(families) > 1 else {}
        self.size = len(families)  # grows whenever it can hold more
        self._items: dict[int, list[Layout]] = {}
        for tag, members in families.items():
            if not isinstance(members[0], Composite):
                self.slots |= {slot: leaf.type for slot, leaf in _simple_slots(members[0]).items()}
                continue
            columns = zip(*[each.parts for each in members if isinstance(each, Composite)], strict=True)
            self._items[tag] = [Layout(column, tags) for column in columns]
            for n, item in enumerate(self._items[tag]):
                self.slots |= {(tag, n, slot): type for slot, type in item.slots.items()}
                self.size += item.size

    def held(self, value: Known) -> dict[Hashable, ir.Value]:
        """What the value puts in the slots that it uses."""
        held: dict[Hashable, ir.Value] = {
            TAG: value.tag if isinstance(value, Union) else tag_of(value, self._tags)
        }
        for option in options_of(value):
            if not isinstance(option, Composite):
                held |= _simple_slots(option)
                continue
            tag = tag_of(option, self._tags).value
            for n, (layout, item) in enumerate(zip(self._items[tag], option.parts, strict=True)):
                held |= {(tag, n, slot): leaf for slot, leaf in layout.held(item).items()}
        return held

    def split(self, value: Known) -> list[ir.Value | None]:
        return [*map(self.held(value).get, self.slots)]

    def filled(self, value: Known) -> list[ir.Value]:
        held = self.held(value)
        return [held.get(slot) or ir.const(type, 0) for slot, type in self.slots.items()]

    def fresh(self) -> list[ir.Value]:
        return [ir.Value(type) for type in self.slots.values()]

    def join(self, contents: Sequence[Any]) -> Known:
        held = dict(zip(self.slots, contents, strict=True))

        def refill(tag: int, option: Known) -> Known:
            if isinstance(option, Composite):
                items = enumerate(self._items[tag])
                return option.with_parts(tuple(i.join([held[tag, n, s] for s in i.slots]) for n, i in items))
            slots = iter(_simple_slots(option))
            filled: Known = map_leaves(option, lambda _: held[next(slots)])
            return filled

        options = tuple(refill(tag, option) for tag, option in self.options.items())
        return options[0] if len(options) == 1 else Union(held[TAG], options)

    def widened(self, value: Known) -> Layout:
        """This layout itself, if it can hold the value already."""
        wider = Layout([*([self.join(self.fresh())] if self.options else []), value], self._tags)
        return wider if wider.size > self.size else self


def _simple_slots(option: Known) -> dict[Hashable, ir.Value]:
    seen: Counter[ir.Type] = Counter()
    slots: dict[Hashable, ir.Value] = {}
    for leaf in leaves(option):
        seen[leaf.type] += 1
        slots[leaf.type, seen[leaf.type]] = leaf
    return slots
