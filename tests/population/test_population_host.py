"""The host's use of single objects, streams of snapshots, and `spar check`."""

import abc
import copy
import dataclasses
import functools
import gc
import pickle
import random
import runpy
import subprocess
import sys
import textwrap
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import spar


class Car:
    wheels = 4

    def __init__(self, index, route=None):
        self.place, self.ahead = index, None
        self.route = [0, 0] if route is None else route

    @property
    def metres(self):
        return 10 * self.place

    @metres.setter
    def metres(self, value):
        self.place = value // 10

    def drive(self, speed=1):
        self.place += speed
        self.route[0] += speed

    def gap(self):
        return -1 if self.ahead is None else self.ahead.place - self.place


def test_reading_and_changing_objects_between_calls(worlds):
    def scenario(world):
        world.create(Car, 5000)
        cars = world[Car]
        first, last = cars[0], cars[-1]
        world.each(Car).drive()
        assert (first.place, last.metres, last.wheels, last.route) == (1, 50_000, 4, [1, 0])
        first.ahead, last.metres, last.route[1], last.colour = last, 70, 9, "red"
        first.drive(2)
        extra = world.new(Car, -5)
        extra.ahead, cars[1].ahead = first, extra
        world.destroy(cars[2])
        del cars[3].ahead
        assert world.count(Car) == len(cars) == 5000 and cars[-1] is extra and not hasattr(cars[3], "ahead")
        cars[3].ahead = None
        world.each(Car).drive(speed=3)
        assert first.ahead is last and isinstance(last, Car) and last.__class__ is Car
        return world.snapshot(Car, Car.gap)[[0, 1, 2, -1]].tolist(), last.route, vars(last)["colour"]

    assert worlds.same(scenario) == ([4, -7, -1, 8], [4, 9], "red")


def test_a_list_in_one_field_becomes_its_own_and_a_shared_one_stays_shared(cpu_worlds):
    def scenario(world):
        route, common = [5, 5], [1, 1]
        car = world.new(Car, 0, route)
        route[1] = 6
        pair = world.new(Car, 1, common), world.new(Car, 2, common)
        world.apply(Car, lambda each: each.route[1])
        route[0], common[0] = 7, 8
        return (
            car.route,
            pair[0].route is pair[1].route,
            world.snapshot(Car, lambda each: each.route[0]).tolist(),
        )

    assert cpu_worlds.same(scenario) == ([5, 6], True, [5, 8, 8])


def test_a_copy_of_an_object_is_a_plain_one(cpu_worlds):
    def scenario(world):
        world.create(Car, 2)
        world[Car][1].ahead = world[Car][0]
        world.each(Car).drive()
        copies = [
            make(world[Car][1]) for make in (copy.deepcopy, lambda car: pickle.loads(pickle.dumps(car)))
        ]
        world.each(Car).drive()
        return [(type(each) is Car, each in world, each.place, each.ahead.route) for each in copies]

    assert cpu_worlds.same(scenario) == [(True, False, 2, [1, 0])] * 2


def test_a_list_that_the_host_puts_into_a_second_field_is_shared(cpu_worlds):
    def scenario(world):
        world.create(Car, 2)
        first, second = world[Car]
        second.route = first.route
        world.sum(Car, "place")
        first.route[0] = 7
        return second.route

    assert cpu_worlds.same(scenario) == [7, 0]


class Lorry(Car):
    def tow(self, world):
        world.new(Car, self.place + 1000)


@pytest.mark.parametrize("name", ["python", "cpu"])
def test_the_sequence_follows_each_object_that_the_host_makes_or_destroys(name):
    world, chance = spar.Population(name), random.Random(0)
    world.create(Lorry, 150)
    world.each(Lorry).tow(world)
    expected = list(world[Car])
    for turn in range(700):
        if chance.random() < 0.5:
            expected = sorted([*expected, world.new(chance.choice([Car, Lorry]), turn)], key=world.id)
        else:
            world.destroy(gone := expected.pop(chance.randrange(len(expected))))
            assert gone not in world[Car]
        key = slice(chance.randint(-300, 300), None, chance.choice([-40, 40]))
        assert world[Car][key] == tuple(expected[key]) and (expected[0] in world[Lorry]) == (
            isinstance(expected[0], Lorry)
        )
    assert [*reversed(world[Lorry])] == [each for each in expected[::-1] if isinstance(each, Lorry)]


class Vehicle(abc.ABC):
    kinds, serviced = {}, 0

    def __init_subclass__(cls, /, plate):
        cls.kinds[plate] = cls

    @abc.abstractmethod
    def drive(self): ...


class Van(Vehicle, plate="V"):
    def __init__(self, index):
        self.place = index

    def drive(self):
        self.place += 1

    def service(self):
        type(self).serviced += 1
        return type(self)(self.place)

    @functools.cached_property
    def start(self):
        return self.place

    def __getstate__(self):
        return {"place": -self.place}


@dataclasses.dataclass(frozen=True, slots=True)
class Sign:
    place: int


def test_the_hooks_of_a_class_see_no_stand_in(cpu_worlds):
    def scenario(world):
        world.create(Van, 3)
        sign, van, before = world.new(Sign, 4), world[Van][1], Van.serviced
        spare, start = van.service(), van.start
        world.each(Van).drive()
        world.destroy(world[Van][0])
        assert Vehicle.kinds == {"V": Van} and type(spare) is Van and Van.serviced == before + 1
        assert copy.copy(sign) == sign == Sign(4) and hash(sign) == hash(Sign(4))
        return spare.place, start, van.start, van.place, copy.copy(van).place

    assert cpu_worlds.same(scenario) == (1, 1, 1, 2, -2)
    with pytest.raises(TypeError, match="cannot change its class"):
        cpu_worlds.world[Van][0].__class__ = Car
    with pytest.raises(TypeError, match="snapshot"):
        copy.copy(cpu_worlds.world)


def test_a_list_of_objects_on_the_host_is_not_taken_for_other_objects(cpu_worlds):
    def scenario(world):
        world.create(Car, 9)
        chosen = list(world[Car][::2])
        return world.sum(Car, lambda car: car in chosen)

    cpu_worlds.refused(scenario, "holds objects of a population")


def test_a_pure_loop_over_its_objects_gives_pythons_answer():
    world = spar.Population("cpu")
    world.create(Car, 100)
    world.each(Car).drive()
    assert spar.map(Car.gap, list(world[Car])) == [-1] * 100
    with pytest.raises(spar.CompileError, match="population"):
        spar.map(lambda n: world[Car][n].place, range(100), device="cpu")


def test_the_host_keeps_nothing_for_objects_that_it_has_dropped():
    world = spar.Population("cpu")
    world.create(Car, 5000)
    last = [weakref.ref(car) for car in world[Car] if car.place][-1]
    world.each(Car).drive()
    assert last() is None
    engine = weakref.ref(world._director.compiled.engine)
    del world
    gc.collect()
    assert engine() is None


def test_threads_take_turns(worlds):
    world = spar.Population()
    world.create(Car, 100)

    def work():
        for _ in range(50):
            with world.step():
                world.each(Car).drive(1)
                world.each(Car).drive(-1)
            seen.append(world.sum(Car, "place"))

    seen, threads = [], [threading.Thread(target=work) for _ in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert seen == [4950] * 150


# Streams


@spar.parallel
def film(world, steps):
    frames = []
    with spar.to_stream():
        for _ in range(steps):
            world.each(Car).drive()
            places, lead = world.snapshot(Car, "place"), world[Car][-1].place
            with spar.stage(replicate=2):
                total = int(places.sum()) + lead
            with spar.stage():
                frames.append(total)
    return frames


def test_snapshots_go_down_a_stream(worlds):
    def scenario(world):
        world.create(Car, 10)
        return film(world, 50)

    assert worlds.same(scenario) == [54 + 11 * step for step in range(1, 51)]


@spar.parallel
def count_late(world, car, picture, seen):
    with spar.to_stream():
        for _ in range(3):
            world.each(Car).drive()
            with spar.stage():
                seen.append(world.sum(Car, "place"))


@spar.parallel
def read_late(world, car, picture, seen):
    with spar.to_stream():
        for _ in range(3):
            world.each(Car).drive()
            with spar.stage():
                seen.append(car.place)


@spar.parallel
def pass_an_object(world, car, picture, seen):
    with spar.to_stream():
        for _ in range(3):
            world.each(Car).drive()
            first = world[Car][0]
            with spar.stage():
                seen.append(first.place)


def paint(car, picture):
    picture[car.place] = 1


@spar.parallel
def refill(world, car, picture, seen):
    with spar.to_stream():
        for _ in range(3):
            world.apply(Car, paint, picture)
            with spar.stage():
                seen.append(picture.sum())


@pytest.mark.parametrize("name", ["python", "cpu"])
@pytest.mark.parametrize("stream", [count_late, read_late, pass_an_object, refill])
def test_a_later_stage_may_not_see_the_living_population(stream, name):
    world, seen = spar.Population(name), []
    world.create(Car, 3)
    with pytest.raises(spar.AnnotationError, match="stage"):
        stream(world, world[Car][0], np.zeros(9), seen)
    assert not seen


class Totals:
    count = 0


def add_one(totals):
    with spar.reduce():
        totals.count += 1


@spar.parallel
def reduce_in_a_helper(totals):
    with spar.to_stream():
        for _ in range(3):
            with spar.stage(replicate=2):
                add_one(totals)


def test_reduce_in_a_helper_does_not_excuse_a_replicated_stage():
    with pytest.raises(spar.AnnotationError, match="count"):
        reduce_in_a_helper(Totals())


# spar check

PROGRAM = """\
import spar

class Ant:
    def __init__(self, index):
        self.index, self.food, self.trail, self.seen = index, 1, [0, 0], 0

    def act(self, ants):
        other = ants[(self.index + 1) % len(ants)]
{}

world = spar.Population()
world.create(Ant, 6)
world.each(Ant).act(world[Ant])
print(world.sum(Ant, "food"), world[Ant][0].trail)
"""


def check(tmp_path, body):
    (tmp_path / "ants.py").write_text(PROGRAM.format(textwrap.indent(body, " " * 8)))
    command = [sys.executable, "-m", "spar", "check", "ants.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("ants[0].food = 1", ["ants.py:9: the visit of one object writes `Ant.food`", "another writes"]),
        ("self.seen = other.food\nself.food = 1", ["ants.py:9: the visit of one object reads", "ants.py:10"]),
        ("ants[0].trail[1] = 0", ["writes `Ant.trail[1]`"]),
        ("with spar.reduce():\n    other.food += self.food", ["reduces, with `+`,", "reads"]),
        (
            "with spar.reduce():\n    other.food += 1\n    self.food = max(self.food, 0)",
            ["with `+`", "with `max`"],
        ),
    ],
)
def test_check_finds_two_visits_that_use_one_field(tmp_path, body, words):
    status, report = check(tmp_path, body)
    assert status == 1 and all(each in report for each in words), report


def test_check_accepts_one_writer_and_reductions(tmp_path):
    body = """\
other.trail[0], self.trail[1] = self.index, other.index
self.seen += type(other) is Ant
with spar.reduce():
    ants[0].food += 2
    other.food = other.food - 1"""
    assert check(tmp_path, body) == (0, "Same: the writes of 1 population and the output.\n")


def test_the_manuals_example(worlds, tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs/population.md").read_text(encoding="utf-8")
    (script := tmp_path / "rabbits.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    assert runpy.run_path(str(script))["world"].count(object) > 1500 and not worlds.interpreted
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPAR_DEVICE", "python")
        runpy.run_path(str(script))
    compiled, plain = capsys.readouterr().out.splitlines()
    assert compiled == plain
