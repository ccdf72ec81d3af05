"""What is left after an error, a shortage of memory or Ctrl-C, and whether the program can go on."""

import inspect
import itertools
import os
import signal
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest

import spar
from spar.devices.driver import OutOfMemory
from spar.patterns.population import space
from tests.population.conftest import dump


class Seed:
    def __init__(self, index, parent=None):
        self.age, self.parents = index, [parent, None]

    def sprout(self, world):
        self.age += 1
        if self.age % 2:
            world.new(Seed, self.age + 1, self)
        if self.age % 3 == 0:
            world.destroy(self)

    def divide(self, by):
        self.age //= by


class Stone:
    def __init__(self, index):
        self.weight = index + 1


def test_a_query_that_raises_leaves_the_step_alone(cpu_worlds):
    def scenario(world):
        world.create(Seed, 9)
        with world.step():
            world.each(Seed).sprout(world)
            with pytest.raises(ValueError, match="no Stone"):
                world.min(Stone, "weight")
            world.each(Seed).sprout(world)

    cpu_worlds.same(scenario)


def sown(name):
    world = spar.Population(name)
    world.create(Seed, 12)
    world.each(Seed).sprout(world)
    return world, world[Seed][0]


def busy_step(world, first, made):
    with world.step():
        world.each(Seed).sprout(world)
        made += [world.new(Stone, 0), world[Seed][-1]]
        first.age, first.parents[1] = 2**40, made[-2]
        world.create(Seed, 2000)
        world.destroy(world[Seed][1])
        made.append(world.new(Seed, 0))
        first.age += 4
        world.each(Seed).sprout(world)


def test_a_shortage_at_any_allocation_takes_the_whole_step_back(cpu_worlds, monkeypatch):
    reference, first = sown("python")
    before = dump(reference)
    busy_step(reference, first, [])
    after = reference.snapshot(Seed, lambda seed: (reference.id(seed), seed.age)).tolist()
    allocate, left = space.Memory.new, [0]

    def scarce(*args, **keywords):
        left[0] -= 1
        if not left[0]:
            raise OutOfMemory("no room")
        return allocate(*args, **keywords)

    monkeypatch.setattr(space.Memory, "new", scarce)
    failures = 0
    for allowed in itertools.count(1):
        (world, first), made = sown("cpu"), []
        left[0] = allowed
        try:
            busy_step(world, first, made)
        except spar.DeviceError:
            failures += 1
            assert not any(each in world for each in made[::2]) and dump(world) == before
            busy_step(world, first, [])
            assert not any(each in world for each in made[::2])
        is_over, left[0] = left[0] > 0, 0
        assert world.snapshot(Seed, lambda seed, w=world: (w.id(seed), seed.age)).tolist() == after
        if is_over:
            break
    assert failures > 10


def test_a_full_accelerator_can_still_be_read(gpu, monkeypatch):
    world = spar.Population()
    world.create(Stone, 2**20)
    gpu.memory.trim(0)
    with monkeypatch.context() as patch, pytest.warns(spar.PerformanceWarning, match="read on the CPU"):
        patch.setattr(gpu.memory, "limit", gpu.memory.reserved)
        assert np.array_equal(world.snapshot(Stone, "weight"), np.arange(2**20) + 1)
    world.create(Stone, 1)
    assert world.device == gpu.name and world.count(Stone) == 2**20 + 1


def press_ctrl_c(moment, work):
    """Python looks for signals as a function begins and as a built-in one returns. Says if it got so far."""
    folder, moments = str(Path(space.__file__).parent), itertools.count()

    def watch(frame, event, _):
        code = frame.f_code
        is_moment = event in ("call", "c_return") and not code.co_flags & inspect.CO_GENERATOR
        if is_moment and code.co_filename.startswith(folder) and next(moments) == moment:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(watch)
    try:
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(moments) > moment


@pytest.mark.parametrize("by", [1, 2**70])
def test_ctrl_c_at_any_moment_leaves_a_call_done_or_undone(cpu_worlds, by):
    def edited(name):
        world, first = sown(name)
        world.destroy(world[Seed][1])
        first.parents[1], first.age = world.new(Seed, 4, first), 8
        return world

    def call(world):
        world.each(Seed).sprout(world) if by == 1 else world.each(Seed).divide(by)

    def go_on(world):
        world.each(Seed).sprout(world)
        return dump(world)

    undone, done, counted = edited("python"), edited("python"), edited("python")
    call(done)
    counted.each(Seed).divide(1)  # a call's number goes into the ids of later births
    allowed, seen = [go_on(undone), go_on(done), go_on(counted)], set()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", spar.PerformanceWarning)
        call(edited("cpu"))
        for moment in itertools.count(0, 1 if os.environ.get("SPAR_TEST_ALL") else 7):
            world = edited("cpu")
            if not press_ctrl_c(moment, lambda world=world: call(world)):
                break
            if by == 1:
                seen.add(allowed.index(go_on(world)))
            else:  # the interpreter stops between two objects
                assert world.count(Seed) == edited("python").count(Seed) and world[Seed][0].age in (0, 8)
                assert all(len(row[2]) == 2 and "unset" not in repr(row) for row in go_on(world))
    assert moment > 500 and (by != 1 or seen >= {0, 1})


# Memory


class Note:
    def __init__(self, text):
        self.text = text


def test_objects_of_the_host_go_when_no_field_holds_them(cpu_worlds):
    def scenario(world):
        world.create(Seed, 40)
        notes = []
        for turn in range(400):
            seed = world[Seed][turn * turn % 40]
            seed.note, seed.labels = Note(turn), [f"turn {turn}", None]
            notes.append(weakref.ref(seed.note))
            world.each(Seed).divide(1)
        assert sum(note() is not None for note in notes) < 80
        texts = [(seed.note.text, seed.labels) for seed in world[Seed] if hasattr(seed, "note")]
        for seed in world[Seed]:
            seed.note = None
        return texts

    cpu_worlds.same(scenario)
    assert len(cpu_worlds.world._director.compiled.engine.schema.kept) < 150


def test_objects_that_the_host_only_takes_and_drops_are_forgotten(cpu_worlds):
    world = spar.Population()
    world.create(Seed, 3000)
    taken = [weakref.ref(world[Seed][n]) for n in range(3000)]
    assert sum(each() is not None for each in taken) < 1500
