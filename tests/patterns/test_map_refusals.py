"""Only a call's own `device=` can give a `CompileError`, and not for a function with side effects."""

import io
import logging
import os
import random
from functools import partial
from random import randrange

import numpy as np
import pytest

import spar

total = 0


class Tally:
    def __init__(self):
        self.seen = {}

    def note(self, n):
        self.seen[f"{n}"] = n


def label(n):
    parts = []
    parts.append(f"{np.add(n, 1)}")
    return Tally() and parts


def relabel(row):
    row[0] = f"{row[0]}"


def add_up(n):
    global total
    total += n


def append_to(values, n):
    values.append(str(n))


def counter():
    count = 0

    def bump(n):
        nonlocal count
        count += 1

    return bump


def depth(n):
    return 1 + depth(n - 1) if n else 0


def with_side_effects():
    seen, log, file, chance = [], logging.getLogger(__name__), io.StringIO(), random.Random(0)
    return {
        "print": print,
        "print of what does not compile": lambda n: print(f"{n:3}"),
        "bound append": seen.append,
        "append": lambda n: seen.append(n),
        "helper": lambda n: append_to(seen, n),
        "partial": partial(append_to, seen),
        "method": Tally().note,
        "global": add_up,
        "nonlocal": counter(),
        "log": lambda n: log.error("%d", n),
        "file": lambda n: file.write("n"),
        "random": lambda n: random.random(),
        "imported random": lambda n: randrange(5),
        "generator as a default": lambda n, own=chance: own.random(),
        "numpy random": lambda n: np.random.rand(),
    }


@pytest.mark.parametrize("name", with_side_effects())
def test_side_effects_are_interpreted_even_on_the_device_asked_for(cpu_twins, name):
    with pytest.warns(spar.PerformanceWarning, match="in the interpreter") as caught:
        for _ in range(2):
            assert len(spar.map(with_side_effects()[name], range(5), device="cpu")) == 5
    assert (len(caught), cpu_twins.oracle.interpreted) == (1, 2)


def test_a_generator_takes_turns_with_the_function_on_any_device(twins):
    def run(mapper, **options):
        seen = []
        return list(
            mapper(lambda n: seen.append(n), (seen.append(-1) or n for n in range(5)), **options)
        ), seen

    with pytest.warns(spar.PerformanceWarning, match="`generator`") as caught:
        assert run(spar.map) == run(spar.map, device=os.environ["SPAR_DEVICE"]) == run(map)
    assert len(caught) == 1


@pytest.mark.parametrize(("function", "items"), [(label, [1, 2]), (relabel, [[1], [2]]), (str, [1, 2])])
def test_what_does_not_compile_is_an_error_only_for_the_calls_own_device(twins, function, items):
    name, before = os.environ["SPAR_DEVICE"], repr(items)
    with pytest.raises(spar.CompileError, match=rf"test_map_refusals.py:\d+: .* compiled for {name}"):
        spar.map(function, items, device=name)
    assert repr(items) == before
    assert isinstance(twins.agree("map", function, items), list)
    assert len(twins.oracle.warnings) == 1


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_recursion_leaves_opencl_for_the_cpu_unless_the_call_names_it(twins):
    assert twins.agree("map", depth, range(9)) == [*range(9)]
    assert [device.name for device, *_ in twins.oracle.launches] == ["cpu"]
    assert "runs on the CPU" in twins.oracle.warnings[0]
    with pytest.raises(spar.CompileError, match="recurs"):
        spar.map(depth, range(9), device="opencl")


def test_each_line_that_maps_a_built_in_has_its_own_warning(cpu_twins):
    with pytest.warns(spar.PerformanceWarning) as caught:
        spar.map(str, [1])
        spar.map(str, [2])
    assert caught[1].lineno == caught[0].lineno + 1
