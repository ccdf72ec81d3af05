"""The quick ways in which long lists become columns and go back."""

import random

import numpy as np
import pytest

import spar
from apps.sort_lists import bubble_sort, shell_sort
from spar.kernel import interleaving, plain_numbers
from spar.kernel.plain_numbers import CHUNK, packed
from spar.runtime import undo


@pytest.fixture
def grids(monkeypatch):
    """Grows for each column that is interleaved."""
    made, make = [], interleaving._grid
    monkeypatch.setattr(interleaving, "_grid", lambda *args: made.append(args) or make(*args))
    return made


def lists(count, shortest, longest, value=lambda chance: chance.randrange(-99, 99)):
    chance = random.Random(count)
    return [[value(chance) for _ in range(chance.randint(shortest, longest))] for _ in range(count)]


@pytest.mark.parametrize(("sort", "shortest"), [(bubble_sort, 40), (shell_sort, 0)])
def test_many_lists_are_sorted_side_by_side(twins, grids, sort, shortest):
    twins.compiled("foreach", sort, lists(131, shortest, 40))
    assert grids


def test_interleaved_lists_of_mixed_numbers(cpu_twins, grids):
    rows = lists(70, 30, 40, lambda chance: chance.choice([True, 2, 0.5, np.float32(7), -3.5]))
    cpu_twins.compiled("foreach", bubble_sort, rows)
    assert grids


def test_lanes_that_are_switched_off_leave_other_lists_alone(cpu_oracle, grids):
    def sort_some(rows, first, stop):
        with spar.pure():
            for n in range(first, stop):
                if n >= 3 and n % 5:
                    bubble_sort(rows[n - 3])

    for first, stop in (0, 99), (7, 75):
        cpu_oracle.same(sort_some, lists(96, 20, 20), first, stop)
    assert grids


def test_the_items_of_a_batch_each_have_their_own_interleaved_lists(oracle, grids):
    def sort_each(tables):
        with spar.to_stream():
            for table in tables:
                with spar.stage(replicate=2), spar.batch(3), spar.pure():
                    for row in table:
                        bubble_sort(row)

    oracle.same(sort_each, [lists(count, 20, 20) for count in range(64, 70)])
    assert grids


def test_an_error_among_interleaved_lists_leaves_the_later_ones(cpu_twins, grids, monkeypatch):
    monkeypatch.delattr(undo, "protect")  # its stand-ins have no spare cells for lanes that are off

    def sort_and_check(values):
        bubble_sort(values)
        assert len(values) != 33

    rows = lists(70, 20, 30) + lists(1, 33, 33) + lists(9, 20, 30)
    assert type(cpu_twins.agree("foreach", sort_and_check, rows)) is AssertionError
    assert grids


def test_the_attempts_of_a_compile_share_one_reading_of_the_lists(cpu_twins, grids, monkeypatch):
    readings, pack = [], plain_numbers._pack
    monkeypatch.setattr(plain_numbers, "_pack", lambda *args: readings.append(1) or pack(*args))
    cpu_twins.compiled("foreach", bubble_sort, lists(70, 20, 20))
    assert grids and len(readings) == 2  # the other is the launch's


def test_one_long_list_among_short_ones_is_not_padded(cpu_twins, grids):
    cpu_twins.compiled("foreach", shell_sort, lists(70, 0, 3) + lists(1, 900, 900))
    assert not grids


def test_items_that_have_not_changed_are_not_replaced(cpu_twins):
    def double_the_start(values):
        for n in range(100):
            values[n] *= 2

    rows = lists(3, 150, 200, lambda chance: chance.random())
    before = [[*row] for row in rows]
    spar.foreach(double_the_start, rows)
    for row, old in zip(rows, before, strict=True):
        assert row[:100] == [2 * x for x in old[:100]]
        assert [*map(id, row[100:])] == [*map(id, old[100:])]


@pytest.mark.parametrize("usual", [7, 0.5])
@pytest.mark.parametrize(
    "odd", [True, 1, 1.0, None, np.float64(2), np.int64(2), 2**31, -(2**63), 2**63, "g", [1]]
)
@pytest.mark.parametrize("length", [3, CHUNK + 9])
def test_a_list_is_packed_only_if_nothing_would_be_lost(usual, odd, length):
    rows = [[usual] * length for _ in range(2 + 300 // length)]
    rows[1][1] = odd
    numbers = packed(rows)
    assert (numbers is not None) == (type(odd) is type(usual) and odd != 2**63)
    assert numbers is None or [*numbers] == [value for row in rows for value in row]
