"""A chain gives what its steps would have given at once: values, errors and side effects."""

import enum
import functools
import itertools
import math
import operator
import pickle
import sys
import tracemalloc
import types
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import spar
from spar import PArray
from tests.patterns.parray_support import assert_same, numbers

SCALE = 2
Pair = namedtuple("Pair", "low high")


class Settings:
    scale = 2

    def __init__(self):
        self.inner, self.__own = types.SimpleNamespace(scale=2), 2

    def apply(self, x):
        return x * self.__own

    __call__ = apply

    @property
    def computed(self):
        return self.scale

    def change(self):
        Settings.scale = self.inner.scale = self.__own = 9


def scaled(x, by=None):
    return x * (SCALE if by is None else by[0])


def through(settings, x):
    return x * settings.scale


def readers():
    """Functions that double, by whether they can be put off; and what changes all that they read."""
    factor, table, rows, entries = 2, np.array([2]), [[2]], {"scale": 2}
    settings, module, pair = Settings(), types.ModuleType("settings"), Pair(table, 2)
    module.scale, large = 2, np.full(2**18, 2)

    member, Row = enum.Enum("Scales", {"ONE": [2]}).ONE, namedtuple("Row", "cell")

    def own(x):
        return x * own.scale

    own.scale = Row.scale = 2

    def change():
        nonlocal factor
        own.scale = Row.scale = member.value[0] = 9
        factor = table[0] = rows[0][0] = entries["scale"] = module.scale = large[0] = 9
        settings.change()

    lazy = [
        lambda x: x * factor,
        lambda x: scaled(x),
        functools.partial(scaled, by=table),
        lambda x, rows=rows: x * rows[0][0] * entries["scale"] // 2,
        lambda x: x * pair.low[0],
        lambda x: x * module.scale * Settings.scale * settings.inner.scale // 4,
        own,
        lambda x: x * Row.scale,
        settings.apply,
        settings,
    ]
    at_once = [lambda x: through(settings, x), lambda x: x * settings.computed, lambda x: x * large[0]]
    at_once.append(lambda x: x * member.value[0])
    return lazy, at_once, change


def test_later_changes_do_not_reach_a_chain(cpu_watch, monkeypatch):
    monkeypatch.setattr(Settings, "scale", 2)
    values, (lazy, at_once, change) = np.arange(100), readers()
    source = PArray(values)
    with cpu_watch.compiled(launches=0):
        chains = [*map(source.map, lazy)]
    with cpu_watch.compiled(launches=len(at_once)):
        chains += map(source.map, at_once)
    change()
    values[:] = 0
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 9)
    with cpu_watch.compiled(launches=len(lazy)):
        for chain in chains:
            assert_same(chain, np.arange(100) * 2)


def test_each_step_has_the_variables_of_its_own_time(watch):
    indices, chain = np.arange(50)[::-1].copy(), PArray(np.arange(50))
    for k in (1, 2, 3):
        chain = chain.map(lambda x: x * 10 + k).filter(lambda x: x != k)  # noqa: B023
    chain, want = chain.scan(lambda a, b: a % 7 + b + k), np.arange(1, 50) * 1000 + 123
    chain = chain.gather(indices[1:]).scatter([0], 5, lambda a, b: b * k)
    k, indices[:] = 50, 0
    want = np.array([*itertools.accumulate(want, lambda a, b: a % 7 + b + 3)])[::-1]
    with watch.compiled(in_order=True):
        assert_same(chain, np.r_[15, want[1:]])


def test_an_array_cannot_be_changed_from_outside():
    array = PArray(np.arange(5.0), "cpu").map(lambda x: x + 1)
    for view in (np.asarray(array), array[1:], np.from_dlpack(array)):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 7
    np.array(array)[0] = 7
    with pytest.raises(TypeError):
        array[0] = 7
    assert array.tolist() == [1, 2, 3, 4, 5]


def root(x):
    return math.sqrt(x)


def test_the_earliest_steps_earliest_error_comes_out(watch):
    values = np.arange(1.0, 3000.0)
    values[[100, 2000, 2500]] = 0, -1, -2
    chain = PArray(values).map(root).map(lambda x: 1 / float(x))
    for use in (
        chain.sum,
        chain.scan().evaluate,
        chain.gather([5]).evaluate,
        lambda: len(chain.filter(bool)),
    ):
        with pytest.raises(ValueError, match="math domain error|nonnegative") as caught:
            use()
        assert (caught.traceback[-1].name, caught.traceback[-1].locals["x"]) == ("root", -1)
    assert watch.launches


def test_an_index_out_of_range(watch):
    array, indices = PArray(np.zeros((4, 5))), np.array([0, -4, 7, -9] * 20)
    for chain in (array.gather(indices), array.scatter(indices, 1.0)):
        with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 4"):
            chain.evaluate()
    assert watch.launches


def test_an_index_is_checked_though_rows_are_empty(watch):
    with pytest.raises(IndexError, match="index 7"):
        PArray(np.zeros((4, 0))).gather([7])
    assert PArray(np.zeros((4, 0))).gather([3]).shape == (1, 0)


def test_an_error_is_pickled_with_its_chain(cpu_watch):
    chain = pickle.loads(pickle.dumps(PArray([4.0, -1.0]).map(root).filter(bool)))
    assert (chain.dtype, chain.nbytes) == (float, 0)
    with pytest.raises(ValueError, match="math.sqrt"):
        chain.map(abs).sum()


def test_python_ints_do_not_wrap(watch):
    array = PArray.new(100, lambda i: i + 1)
    with pytest.warns(spar.PerformanceWarning, match="64 bits"):
        assert array.map(lambda x: int(x) ** 12 % 1009).tolist() == [n**12 % 1009 for n in range(1, 101)]
    with pytest.warns(spar.PerformanceWarning, match="64 bits"):
        assert array.reduce(lambda a, b: int(a) * int(b), 1, associative=True) == math.factorial(100)
    with pytest.raises(OverflowError):
        array.map(lambda x: int(x) ** 12).evaluate()


def test_what_only_the_interpreter_sees_is_not_lost(watch):
    array, missed = PArray(np.arange(-50, 50)), []

    def share(x):
        try:
            return 100 // int(x)
        except ZeroDivisionError:
            missed.append(x)
            return 0.5

    with pytest.raises(
        TypeError, match="returned a float where it was found to return int64: pass a `dtype`"
    ):
        array.map(share)
    with pytest.warns(spar.PerformanceWarning, match="division by zero"):
        shares = array.map(share, dtype=float)
    assert missed == [0, 0] and shares.tolist() == [*map(share, range(-50, 50))]


def test_errstate_counts_where_the_step_is_made(cpu_watch):
    array = PArray(np.arange(100.0))
    inverse = array.map(lambda x: 1 / x)
    with np.errstate(all="raise"):
        assert inverse.map(lambda x: x)[0] == np.inf
        with pytest.raises(FloatingPointError):
            array.map(lambda x: 2 / x)


def test_a_function_with_side_effects_runs_now_and_in_order(monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "auto")
    seen, counts, array = [], np.zeros(1, int), PArray([[1, 2], [3, 4]])

    def count(x):
        counts[0] += 1
        return counts[0] * x

    with pytest.warns(spar.PerformanceWarning, match="runs in the interpreter") as warnings:
        kept = array.map(count).filter(lambda x: seen.append(x) or x > 1)
        assert seen == [1, 4, 9, 16]
        halves = kept.map(lambda x: float(Fraction(int(x), 2))).scan(
            lambda a, b: float(Fraction(a) + Fraction(b))
        )
    assert_same(halves, np.array([2.0, 6.5, 14.5]))
    assert [each.filename for each in warnings] == [__file__] * 4
    with pytest.warns(spar.PerformanceWarning, match="`str` is not among"):
        assert array.reduce(lambda text, x: text + str(x), "") == "1234"
    with pytest.raises(spar.CompileError, match="cannot be compiled for cpu: it changes something"):
        PArray([1], "cpu").map(count)


def test_the_python_device_compiles_nothing(cpu_watch):
    values = numbers("int16", (6, 5))
    array = PArray(values, "python").stencil(lambda w: w[0, 0] + w[0, 9]).filter(lambda x: x > 0).scan(max)
    want = values + values[:, -1:]
    assert_same(array, np.maximum.accumulate(want[want > 0]))
    assert array.reduce(operator.xor) == np.bitwise_xor.reduce(array) and array.max() == want.max()
    assert not cpu_watch.launches


def test_thousands_of_steps(cpu_watch):
    chain = doubled = PArray(np.arange(100))
    with cpu_watch.compiled():
        for _ in range(3000):
            chain = chain.map(lambda x: x + 1)
        for _ in range(40):
            doubled = doubled.map(operator.add, doubled)
        assert_same(chain, np.arange(100) + 3000)
        assert_same(doubled, np.arange(100) << 40)
    assert cpu_watch.launches < 150


def test_a_chain_keeps_only_the_arrays_that_it_still_needs(cpu_watch):
    def smooth(chain):
        for _ in range(20):
            chain = chain.stencil(lambda w: w[-1] + w[1])
        return chain.evaluate()

    ones = smooth(PArray(np.ones(100_000)))
    tracemalloc.start()
    try:
        assert smooth(ones)[0] == 2**40
        assert tracemalloc.get_traced_memory()[1] < 4 * ones.nbytes
    finally:
        tracemalloc.stop()


def test_threads_may_evaluate_one_chain(watch):
    values = numbers("int64", 5000)
    with ThreadPoolExecutor(4) as threads, watch.compiled():
        for _ in range(10):
            kept = PArray(values).filter(lambda x: x > 0)
            uses = [kept.map(abs).sum, lambda: np.sum(np.asarray(kept))] * 3  # noqa: B023
            assert {*threads.map(operator.call, uses)} == {values[values > 0].sum()}


@pytest.mark.parametrize(
    ("use", "kind", "message"),
    [
        (lambda p: PArray(["a"]), TypeError, "holds numbers"),
        (lambda p: PArray(5), TypeError, "array or a sequence"),
        (lambda p: PArray(np.ma.array([1])), TypeError, "no mask"),
        (lambda p: PArray([1], "tpu"), spar.DeviceError, "unknown device"),
        (lambda p: PArray.new((2, -1), max), ValueError, "cannot have the shape"),
        (lambda p: PArray.new(2.5, abs), TypeError, "whole number"),
        (lambda p: p.map(3), TypeError, "a function is needed"),
        (lambda p: p.map(max, [1, 2]), ValueError, r"one shape, not \(3,\) and \(2,\)"),
        (lambda p: p.map(lambda x: None), TypeError, "not NoneType"),
        (lambda p: p.map(lambda x: [x]), TypeError, "holds numbers"),
        (lambda p: p.map(lambda x: (x, x) if x else x), TypeError, "all tuples of one length"),
        (lambda p: p.map(lambda x, y: x), TypeError, "missing 1 required"),
        (lambda p: p.stencil(sum), TypeError, "window has no end"),
        (lambda p: p.stencil(lambda w: w[0], "nearest"), ValueError, "one of constant, edge"),
        (lambda p: p.gather([0.5]), IndexError, "must be integers"),
        (lambda p: p.gather([0], [0]), IndexError, "1 to 1 arrays"),
        (lambda p: p.scatter([0, 1], [5]), ValueError, r"values of shape \(2,\)"),
        (lambda p: p.filter(lambda x: x > 9).reduce(max), TypeError, "empty"),
        (lambda p: p.scan(max, associative="yes"), TypeError, "True, False or None"),
        (lambda p: p[3], IndexError, "out of bounds"),
    ],
)
def test_bad_input_is_named(use, kind, message):
    with pytest.raises(kind, match=message):
        use(PArray([1, 2, 3], "cpu"))
