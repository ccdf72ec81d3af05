"""Classes and fields: inheritance, references, lists, and the values that a field may hold."""

import abc
import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import spar


class Base(abc.ABC):
    def __init__(self, index):
        self.trace = index

    def visit(self):
        self.trace = self.trace * 10 + self.digit()

    @abc.abstractmethod
    def digit(self): ...


class Left(Base):
    def visit(self):
        self.trace = self.trace * 10 + 1
        super().visit()

    def digit(self):
        return 7


class Right(Base):
    def visit(self):
        self.trace = self.trace * 10 + 2
        super().visit()

    def digit(self):
        return 8


class Diamond(Left, Right):
    pass


class Mirrored(Right, Left):
    @property
    def doubled(self):
        return 2 * self.trace


def test_a_call_reaches_subclasses_by_their_own_mro(worlds):
    def scenario(world):
        for cls in (Left, Right, Diamond, Mirrored):
            world.create(cls, 3)
        world.each(Left).visit()
        return world.snapshot(Base, "trace").tolist(), world.count(Right), world.sum(Mirrored, "doubled")

    traces, rights, doubled = worlds.same(scenario)
    assert traces == [17, 117, 217, 0, 1, 2, 127, 1127, 2127, 218, 1218, 2218]
    assert (rights, doubled) == (9, 2 * (218 + 1218 + 2218))


class Node:
    def __init__(self, index):
        self.value, self.next, self.pair = index, None, [self, None]

    def link(self, nodes, stride=1):
        self.next = nodes[(self.value + stride) % len(nodes)]
        self.pair[1] = nodes[-1] if self.value % 2 else None

    def walk(self):
        node, self.hops = self.next, 1
        while node is not self:
            node, self.hops = node.next, self.hops + 1
        self.has_last = any(each is not None and each.value == 99 for each in self.pair)


def test_references_form_cycles_and_may_be_none(worlds):
    def scenario(world):
        world.create(Node, 100)
        world.each(Node).link(world[Node], stride=10)
        world.each(Node).walk()
        return (
            world.max(Node, "hops"),
            world.sum(Node, "has_last"),
            world.snapshot(Node, "next.next.value")[95],
        )

    assert worlds.same(scenario) == (10, 50, 15)


class Mood(enum.Enum):
    CALM, WILD = 1, 2


class Point(NamedTuple):
    x: int
    y: float


@dataclass(frozen=True)
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


class Settings:
    def __init__(self, gain):
        self.gain, self.table = gain, np.arange(5.0)


class Mixed:
    limit = 3

    def __init__(self, index, settings):
        self.index, self.settings, self.name = index, settings, "odd" if index % 2 else "even"
        self.total, self.small, self.byte, self.z = 0, np.float32(index), np.uint8(250), 1j
        self.mood, self.point, self.at = Mood.CALM, Point(index, 0.5), Vector(0.0, 1.0)
        self.state, self.flags = index, [False] * 3

    def change(self):
        if self.name == "odd":
            self.total += 0.5 * self.settings.gain + self.settings.table[self.index % 5]
            self.mood, self.limit = Mood.WILD, self.limit + 1
        self.small, self.byte, self.z = self.small / 3, self.byte + np.uint8(3), self.z * (1 + 1j)
        self.point, self.at = Point(self.point.x + 1, -self.point.y), self.at + Vector(0.25, 0.5)
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) & (2**64 - 1)
        self.flags[self.index % 3] = self.mood is Mood.WILD


@pytest.mark.filterwarnings("ignore:overflow")
def test_fields_keep_the_types_that_python_gives_them(worlds):
    def scenario(world):
        world.create(Mixed, 40, Settings(3))
        for _ in range(3):
            world.each(Mixed).change()
        first, second = world[Mixed][:2]
        return first.total, second.total, first.limit, second.limit, second.small, second.at.y, second.flags

    answer = worlds.same(scenario)
    assert answer[:4] == (0, 7.5, 3, 6) and type(answer[0]) is int and type(answer[4]) is np.float32


@dataclass(slots=True)
class Slotted:
    index: int
    weight: float = 1.5

    def grow(self):
        self.weight *= self.index


def test_a_dataclass_with_slots(worlds):
    def scenario(world):
        world.create(Slotted, 5)
        extra = world.new(Slotted, 7, weight=2.0)
        world.each(Slotted).grow()
        return repr(extra), world.sum(Slotted, "weight")

    assert worlds.same(scenario) == ("Slotted(index=7, weight=14.0)", 29.0)


class Counter:
    def __init__(self, index):
        self.value = index

    def multiply(self, factor):
        self.value *= factor


def test_an_int_column_widens_when_it_must(worlds):
    def scenario(world):
        world.create(Counter, 3000)
        with world.step():
            for _ in range(5):
                world.each(Counter).multiply(-1000)
        return world.min(Counter, "value")

    assert worlds.same(scenario) == -2999 * 1000**5


def test_an_int_past_64_bits_is_pythons(worlds):
    def scenario(world):
        world.create(Counter, 3)
        for _ in range(2):
            world.each(Counter).multiply(10**12)
        return world[Counter][2].value

    assert worlds.same(scenario, warns="outgrows 64 bits") == 2 * 10**24


class Lists:
    def __init__(self, index, size):
        own = [index] * size
        self.items = own
        own[0] = -1  # still the field's list
        self.squares = [n * n for n in range(3)]

    def shuffle(self):
        items = self.items
        items[1], items[0] = items[0], items[1] + 1
        self.squares.reverse()
        self.odd = sum([n for n in self.items if n % 2]) + len(self.items[1:]) + self.squares.index(4)

    def reset(self):
        self.squares = [0, 0, self.squares[0]]


def test_lists_in_fields(worlds):
    def scenario(world):
        world.create(Lists, 70, 12)
        world.each(Lists).shuffle()
        world.each(Lists).reset()
        return world[Lists][3].items, world.snapshot(Lists, "squares").shape

    assert worlds.same(scenario) == ([4, -1, *[3] * 10], (70, 3))


def share(obj, others):
    obj.items = others[0].squares


def alias(obj):
    earlier = obj.squares
    obj.squares = [1, 2, 3]
    obj.odd = earlier[2]


def append(obj):
    obj.items.append(1)


def own_object(obj):
    obj.settings = Counter(1)


def use_a_dict(obj):
    obj.odd = {1: 2}[1]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (share, "something else holds too"),
        (alias, "replaced while a variable"),
        (append, "length of `Lists.items` is fixed"),
        (own_object, r"population.new\(Counter"),
        (use_a_dict, "not among the forms"),
    ],
)
def test_what_columns_cannot_hold_is_left_to_the_interpreter(cpu_worlds, function, reason):
    def scenario(world):
        world.create(Lists, 4, 2)
        world.apply(Lists, function, *[world[Lists]] * (function is share))
        world.each(Lists).reset()

    cpu_worlds.refused(scenario, reason)


class Named:
    def __init__(self, index):
        self.name, self.notes, self.age = f"number {index}", {"index": index}, 0

    def grow(self):
        self.age += 1

    def is_first(self):
        return self.name == "number 0"


def test_a_field_that_no_method_touches_may_hold_anything(worlds):
    def scenario(world):
        objects = [world.new(Named, n) for n in range(30)]
        world.each(Named).grow()
        return objects[29].name, objects[29].notes, objects[29].age

    assert worlds.same(scenario) == ("number 29", {"index": 29}, 1)
    with pytest.raises(spar.CompileError, match="more than 24 different strings"):
        worlds.world.sum(Named, Named.is_first)


def read_late(obj):
    obj.value = obj.late


def set_late(obj):
    if obj.value > 1:
        obj.late = obj.value


def test_a_field_that_is_not_set_raises(worlds):
    def scenario(world):
        world.create(Counter, 4)
        world.apply(Counter, set_late)
        world.apply(Counter, read_late)

    assert "late" in str(worlds.raise_alike(AttributeError, scenario))


def test_bad_arguments_name_the_cause():
    world = spar.Population("python")
    for call, kind, words in [
        (lambda: world.create(Counter(1), 2), TypeError, "a class is needed"),
        (lambda: world.create(Counter, -1), ValueError, "cannot be -1"),
        (lambda: world.create(Counter, 1.5), TypeError, "integer"),
        (lambda: world.new(Point, 1, 2), TypeError, "extends a built-in"),
        (lambda: world.new(Mood), TypeError, "metaclass"),
        (lambda: world.new(Base, 1), TypeError, "abstract"),
        (lambda: world.apply(Counter, "multiply"), TypeError, "a function is needed"),
        (lambda: world.sum(Counter, 3), TypeError, "name or a function"),
        (lambda: world.max(Counter, "value"), ValueError, "no Counter"),
        (lambda: world.destroy(Counter(1)), ValueError, "not in this population"),
        (lambda: world[Counter][0], IndexError, "there are 0"),
        (lambda: spar.Population("gpu"), spar.DeviceError, "unknown device"),
    ]:
        with pytest.raises(kind, match=words):
            call()
    assert world.count(object) == 0
