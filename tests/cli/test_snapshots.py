"""Where `spar check` finds two values to differ."""

import collections
import dataclasses
import decimal
from types import SimpleNamespace

import numpy as np
import pytest

from spar.checking import snapshots
from spar.checking.gaps import Distance, gaps, spelled


@dataclasses.dataclass(slots=True)
class Point:
    x: object


@pytest.fixture
def differences(tmp_path):
    camera, run = snapshots.Camera(tmp_path / "cells"), SimpleNamespace(folder=tmp_path)
    return lambda *pair: [*gaps(*(camera.snapshot(each, True) for each in pair), (), (run, run))]


def marked(shape, index, value=1, dtype=float):
    array = np.zeros(shape, dtype)
    array[index] = value
    return array


def cycle():
    (own := []).append(own)
    return own


@pytest.mark.parametrize(
    ("a", "b", "path"),
    [
        (1, 1.0, ""),
        (0.0, -0.0, ""),
        (np.float32(1), np.float64(1), ""),
        (decimal.Decimal("0.1"), decimal.Decimal("0.10"), ""),
        ({1, 2}, {1, 3}, ""),
        ({"a": 1}, {"b": 1}, ""),
        ([1], [1, 2], ""),
        ("x" * 999 + "é", "x" * 999 + "e", ""),
        ([Point((1, {"k": 2}))], [Point((1, {"k": 3}))], "[0].x[1]['k']"),
        (collections.deque([1, 2]), collections.deque([1, 3]), "[1]"),
        (ValueError(1), ValueError(2), ".args[0]"),
        ([0] * 999 + [1], [0] * 1000, "[999]"),
        (bytearray(b"ab"), bytearray(b"ac"), "[1]"),
        (np.zeros((90, 70)), marked((70, 90), (3, 80)).T, "[80, 3]"),
        (np.zeros(3, "i1,f8"), marked(3, 2, (0, 5), "i1,f8"), "['f1'][2]"),
        (np.array([None, 1]), np.array([None, 2]), "[1]"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_path_to_a_difference(differences, a, b, path):
    assert differences(a, a) == []
    assert [spelled(gap.path) + gap.cell for gap in differences(a, b)] == [path]


@pytest.mark.parametrize(
    "make",
    [
        cycle,
        object,
        lambda: repr(object()),
        lambda: {object(): 1, "nan": float("nan")},
        lambda: np.broadcast_to(1.0, (10**6, 10**6)),
        lambda: 10**5000,
        lambda: "\ud800" * 999,
    ],
)
def test_awkward_values_equal_their_like(differences, make):
    assert differences(make(), make()) == []


def test_an_iterator_is_not_moved(differences):
    numbers = iter(range(3))
    differences([numbers], [numbers])
    assert [*numbers] == [0, 1, 2]


def test_an_array_that_is_not_stored_still_differs_in_one_cell(differences, monkeypatch, tmp_path):
    monkeypatch.setattr(snapshots, "MOST_STORED", 0)
    assert differences(np.zeros(10**5), marked(10**5, 1))
    assert (tmp_path / "cells").stat().st_size == 0


@pytest.mark.parametrize(("other", "distance"), [(1 + 1e-15, Distance.NEAR), (1.5, Distance.FAR)])
def test_rounding_is_told_from_another_result(differences, other, distance):
    assert [gap.distance for gap in differences([1.0, np.ones(2)], [other, np.full(2, other)])] == [
        distance
    ] * 2
