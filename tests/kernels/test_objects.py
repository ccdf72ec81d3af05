"""Objects made in the loop, read from the host, and written back."""

import abc
import enum
import math
import random
from dataclasses import InitVar, dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
import pytest

import spar


class Vec:
    def __init__(self, x=0.0, y=0.0):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y) if isinstance(other, Vec) else NotImplemented

    def __radd__(self, other):
        return Vec(self.x + other, self.y + other)

    def __mul__(self, factor):
        return Vec(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return Vec(-self.x, -self.y)

    def __abs__(self):
        return math.sqrt(self.x * self.x + self.y * self.y)

    def __eq__(self, other):
        return isinstance(other, Vec) and (self.x, self.y) == (other.x, other.y)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __bool__(self):
        return bool(self.x or self.y)

    def __iter__(self):
        yield self.x
        yield self.y

    @property
    def area(self):
        return self.x * self.y

    @classmethod
    def diagonal(cls, size):
        return cls(size, size)


def test_operators_properties_and_iteration(oracle):
    def run(singles):
        out = np.zeros((len(singles), 8))
        with spar.pure():
            for i in range(len(singles)):
                v = Vec(i % 7, 0.5) * 2 + singles[i] * Vec.diagonal(0.1)
                for _ in range(i % 4):
                    v += -v * 0.25
                x, y = sum([v, Vec(1, 2)])
                out[i, :4] = x, y, abs(v), (1.5 + v).area
                out[i, 4:] = v == Vec(), v != v, max(v, Vec(3, 3)).x, bool(Vec(i % 2)) + (v > Vec(2, 2))
        return out

    oracle.same(run, np.linspace(0, 9, 90, dtype=np.float32))


class Counter:
    step = 3

    def __init__(self, start):
        self.__count = start

    @property
    def count(self):
        return self.__count

    @count.setter
    def count(self, value):
        self.__count = min(value, 500)

    def tick(self):
        self.count += self.step
        return self

    def __iadd__(self, amount):
        self.step = amount
        return self


def test_a_changed_object_is_seen_through_every_name(oracle):
    def run():
        out = np.zeros((100, 4), np.int64)
        with spar.pure():
            for i in range(100):
                a, b = Counter(i), Counter(-i)
                either = a if i % 3 else b
                for _ in range(i % 9):
                    either.tick().tick()
                    either += 5
                out[i] = a.count, b.count, either is a, b.step
        return out

    oracle.same(run)
    assert oracle.launches[0][0] is not None and oracle.launches[0][1].levels == 1


class Node:
    def __init__(self, value, left=None, right=None):
        self.value, self.left, self.right = value, left, right

    def insert(self, value):
        if value < self.value:
            self.left = self.left.insert(value) if self.left else Node(value)
        else:
            self.right = self.right.insert(value) if self.right else Node(value)
        return self

    def height(self):
        return 1 + max(0 if side is None else side.height() for side in (self.left, self.right))


def test_lists_and_trees_of_objects_made_in_the_loop(oracle, recursion):
    def run():
        out, trees = np.zeros((70, 3), np.int64), [None] * 70
        with spar.pure():
            for i in range(70):
                counters = [Counter(n) for n in range(i % 5 + 1)]
                for counter in counters[::2]:
                    counter.tick()
                trees[i] = root = Node(50)
                chain = None
                for n in range(i):
                    root.insert(n * 37 % 101)
                    chain = Node(n, chain)
                out[i] = sum(c.count for c in counters), root.height(), chain.left.value if i > 1 else -1
        return out, trees

    oracle.same(run)


def test_a_tree_of_the_host_is_walked(oracle, recursion):
    def run(root):
        out = np.zeros((101, 2), np.int64)
        with spar.pure():
            for wanted in range(101):
                node, steps = root, 0
                while node is not None and node.value != wanted:
                    node, steps = node.left if wanted < node.value else node.right, steps + 1
                out[wanted] = steps, node.height() if node else 0
        return out

    root = Node(50)
    for n in range(60):
        root.insert(n * 37 % 101)
    oracle.same(run, root)


class Shape(abc.ABC):
    sides = 0

    def __init__(self, size):
        self.size, self.label = size, object

    @abc.abstractmethod
    def area(self): ...

    def cost(self):
        return 1.0


class Square(Shape):
    sides = 4

    def area(self):
        return self.size * self.size

    def cost(self):
        return super().cost() * 2


class Painted(Shape):
    def __init__(self, size, coats=2, **others):
        super().__init__(size, **others)
        self.coats = coats

    def cost(self):
        return super().cost() + self.coats


class PaintedSquare(Painted, Square):
    def cost(self):
        return super().cost() * 10


class Circle(Shape):
    def area(self):
        return 3.14 * self.size**2


def test_mixed_classes_dispatch_by_their_own_mro(oracle):
    def run(shapes):
        out = np.zeros((len(shapes), 4))
        with spar.pure():
            for i, shape in enumerate(shapes):
                if shape is None:
                    continue
                made = PaintedSquare(i, coats=3) if i % 2 else Square(0.5)
                out[i] = shape.area() + shape.sides, shape.cost(), made.cost(), isinstance(shape, Painted)
                out[i, 3] += 2 * (type(shape) is Square)
        return out

    kinds = [Square, Circle, PaintedSquare, lambda size: None]
    oracle.same(run, [kinds[n * 7 % 4](n / 4 if n % 5 else n) for n in range(90)])


class Phase(enum.Enum):
    SOLID, LIQUID = 1, 2


class Axis(enum.IntEnum):
    X, Y = 0, 1


@dataclass(frozen=True, order=True, slots=True)
class Key:
    major: int
    minor: float = 0.5


@dataclass
class Sample:
    scale: InitVar[float]
    value: float
    phase: Phase = Phase.SOLID
    name: str = "ice"
    notes: list = field(default_factory=list)
    doubled: float = field(init=False)
    unit: ClassVar[float] = 2.0

    def __post_init__(self, scale):
        self.doubled = self.value * scale * self.unit


class Pair(NamedTuple):
    low: int
    high: int

    @property
    def gap(self):
        return self.high - self.low

    def __add__(self, other):
        return Pair(self.low + other.low, self.high + other.high)


def test_dataclasses_slots_named_tuples_enums_and_strings(oracle):
    def run(samples):
        out = np.zeros((len(samples), 6))
        with spar.pure():
            for i in range(len(samples)):
                sample, own = samples[i], Sample(0.5, i, phase=Phase.LIQUID if i % 3 else Phase.SOLID)
                own.notes.append(i)
                out[i, Axis.X] = own.doubled + own.phase.value + len(own.notes)
                out[i, Axis.Y] = (Key(i % 3) < Key(1, i / 50)) + 2 * (Key(i) == Key(i, 0.5)) + Axis.Y
                out[i, 2:5] = sample.phase is own.phase, sample.name == "ice", sample.name in ("fog", "dew")
                out[i, 5] = (Pair(i, 2 * i) + Pair(1, 5)).gap
                if sample.value > 30:
                    sample.phase, sample.name = Phase.LIQUID, "water"
        return out

    oracle.same(run, [Sample(1.0, n / 2, name=("ice", "fog", "hail")[n % 3]) for n in range(80)])


class Body:
    def __init__(self, rng):
        self.mass, self.position = rng.random(), Vec(rng.random(), rng.random())
        self.velocity, self.spin = Vec(0, 0), np.array([rng.random(), 1.0, 2.0])
        self.nearest = self.anything = None


def test_only_what_changes_is_written_back_into_the_users_own_objects(oracle):
    def run(bodies):
        bodies[3].anything = {"never": print}
        before = [(body.position, body.velocity, body.spin, body.mass) for body in bodies]
        with spar.pure():
            for body in bodies:
                pull = Vec()
                for other in bodies:
                    if other is not body:
                        pull += (other.position + -body.position) * other.mass
                        if body.nearest is None or other.mass > body.nearest.mass:
                            body.nearest = other
                if body.mass > 0.5:
                    body.velocity = body.twin = pull
        with spar.pure():
            for body in bodies:
                body.position.x += body.velocity.x
                body.spin *= 0.5
                body.spin[0] += body.mass
        kept = [
            [a is b for a, b in zip(old, (b.position, b.velocity, b.spin, b.mass), strict=True)]
            for old, b in zip(before, bodies, strict=True)
        ]
        twins = [body.velocity is getattr(body, "twin", None) for body in bodies]
        nearest = [bodies.index(vars(body).pop("nearest")) for body in bodies]
        return kept, twins, nearest

    rng = random.Random(1)
    oracle.same(run, [Body(rng) for _ in range(70)])


def test_an_object_that_is_there_twice_gets_its_updates_in_order(oracle):
    def run(counters):
        with spar.pure():
            for i, counter in enumerate(counters):
                counter.count = counter.count * 3 % 101 + i % 7

    oracle.same(run, [Counter(1), Counter(2), Counter(3)] * 40, warns="in order")
    assert not oracle.interpreted


def test_an_object_that_is_reached_two_ways_is_left_to_the_interpreter(cpu_oracle, monkeypatch):
    def run(points):
        first = points[0]
        with spar.pure():
            for point in points:
                point.x += first.x

    monkeypatch.setenv("SPAR_DEVICE", "auto")
    cpu_oracle.same(run, [Vec(1.0, 0.0) for _ in range(70)], warns="another way")


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        (AttributeError, lambda v, i: v.y),
        (AttributeError, lambda v, i: (Vec() if i < 40 else None).x),
        (TypeError, lambda v, i: (Vec() + (Vec() if i < 40 else 2)).x),
        (TypeError, lambda v, i: Shape(1).size if i == 40 else 0),
    ],
)
def test_errors_of_objects(oracle, kind, use):
    def run(points):
        out = np.zeros(70)
        with spar.pure():
            for i in range(70):
                out[i] = use(points[i], i)

    points = [Vec() for _ in range(70)]
    del points[50].y
    oracle.raises(kind, run, points)


def test_entries_of_a_dict_under_constant_keys(oracle):
    def run(settings, totals):
        with spar.pure():
            for i in range(80):
                with spar.reduce():
                    totals["sum"] += i * settings["gain"] + settings[2]

    oracle.same(run, {"gain": 3, 2: 7}, {"sum": 1})


class Level:
    def __init__(self, height):
        self.height = height


def test_a_field_that_a_suspended_stream_keeps_state_in_compiles(oracle):
    def run(levels):
        def rising(tide):
            with spar.to_stream():
                for step in range(6):
                    tide.height += 1.5
                    with spar.stage():
                        yield step

        sums, tide = [], levels[7]
        for step in rising(tide):
            out = np.zeros(len(levels))
            with spar.pure():
                for j in range(len(levels)):
                    out[j] = levels[j].height * step + tide.height
            sums.append(out.tolist())
        return sums

    oracle.same(run, [Level(float(n)) for n in range(70)])
