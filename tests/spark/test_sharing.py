"""Functions of one task that share state or items, so that running ahead could change the results."""

import numpy as np
import pytest

import spar
from spar.spark import accelerate
from tests.spark.support import Partition, agree, is_compiled, run


@pytest.mark.parametrize("writer", ["map", "flatMap"])
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("medium", ["list", "cell", "attribute"])
def test_functions_that_talk_to_each_other(writer, is_first, medium, monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "cpu")

    def build(rdd):
        seen, last = [0], 0

        class Notes:
            latest = 0

        def to_cell(x):
            nonlocal last
            last = len(str(x))

        def to_attribute(x):
            Notes.latest = len(str(x))

        note, read = {
            "list": (lambda x: seen.append(len(str(x))), lambda x: x + seen[-1]),
            "cell": (to_cell, lambda x: x + last),
            "attribute": (to_attribute, lambda x: x + Notes.latest),
        }[medium]
        write = (lambda x: note(x) or x) if writer == "map" else (lambda x: note(x) or [x])
        return getattr(rdd, writer)(write).map(read) if is_first else getattr(rdd.map(read), writer)(write)

    error, warned = agree(build, lambda: range(300))
    assert not error and "interpreter" in warned[0]


def test_a_table_that_steps_only_read_ties_nothing():
    table = [1, 2, 3]
    rdd = accelerate(Partition(), device="cpu").flatMap(lambda x: [table[x % 3]])
    assert {*run(rdd.map(lambda x: table[x - 1] and is_compiled()), range(300))} == {True}


def test_fields_of_the_items_tie_nothing():
    class Cell:
        def __init__(self):
            self.is_marked = False

    def mark(cell):
        cell.is_marked = is_compiled()
        return cell

    rdd = accelerate(Partition(), device="cpu").map(lambda cell: mark(cell))
    assert [*run(rdd.flatMap(lambda cell: [cell.is_marked]), [Cell() for _ in range(99)])] == [True] * 99


def refilling(buffers):
    def refill(items):
        ring = [np.zeros(2) for _ in range(buffers)]
        for n in items:
            ring[n % buffers][:] = n
            yield n, ring[n % buffers]

    return lambda rdd: rdd.mapPartitions(refill).map(lambda pair: pair[1][0] * 2)


def test_a_source_that_refills_one_object_is_not_read_ahead():
    assert "may change them" in agree(refilling(1), lambda: range(300), device="cpu")[1][0]


def test_a_source_that_refills_several_is_an_error():
    with pytest.raises(spar.SparError, match=r"test_sharing.py:\d+: .*give copies"):
        [*run(refilling(3)(accelerate(Partition(), device="cpu")), range(300))]


def running_lists(n):
    so_far = []
    for k in range(4 if n == 100 else 1):
        so_far.append(k)
        yield n, so_far


def test_a_source_that_changes_only_a_few_items_is_an_error():
    rdd = accelerate(Partition(), device="cpu").flatMap(running_lists)
    rdd = rdd.map(lambda pair: (len(pair[1]), is_compiled()))
    assert [*run(rdd, range(100))] == [(1, True)] * 100
    with pytest.raises(spar.SparError, match="give copies"):
        [*run(rdd, range(300))]


class Box:
    def __init__(self):
        self.cells = [0]


def bump_second(pair):
    pair[1].cells[0] += len(str(pair[0])) % 2 + 1
    return pair[0]


@pytest.mark.parametrize("reader", ["map", "keyBy"])
def test_a_later_function_that_changes_what_items_share(reader, monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "cpu")

    def build(rdd):
        rdd = getattr(rdd.map(lambda pair: (pair[1].cells[0], pair[1])), reader)(bump_second)
        return rdd if reader == "map" else rdd.keys()

    error, warned = agree(build, lambda: [*enumerate([Box()] * 300)])
    assert not error and any("share an object" in each for each in warned)


def test_a_later_function_may_change_what_is_each_items_own():
    rdd = accelerate(Partition(), device="cpu").map(lambda box: (is_compiled(), box))
    assert [*run(rdd.keyBy(bump_second).keys(), [Box() for _ in range(300)])] == [True] * 300


def test_one_list_twice_is_changed_in_turn():
    def bump(values):
        values[0] += 1
        return values

    agree(lambda rdd: rdd.map(bump).flatMap(list), lambda: [[0, 0]] * 200, device="cpu")
