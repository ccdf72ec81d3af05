"""Each operation of `PArray` beside its twin in NumPy or the standard library, on every device."""

import collections
import functools
import itertools
import math
import operator

import numpy as np
import pytest

from spar import PArray
from spar.patterns.parray import chains, edges, folding
from tests.patterns.parray_support import SIZES, assert_same, numbers


def compose(first, second):
    """Of maps x -> a x + b modulo a prime: associative, and far from commutative."""
    return first[0] * second[0] % 1009, (first[1] * second[0] + second[1]) % 1009


def pairs(values):
    return [*zip(values | 1, values[::-1], strict=True)]


def records(rows, dtype):
    return np.array(rows, [("f0", dtype), ("f1", dtype)])


def test_map_keeps_numpys_types(watch):
    with watch.compiled():
        for dtype in ("uint8", "float16", "complex64", "bool"):
            values = numbers(dtype, (5, 9))
            with np.errstate(over="ignore"):
                want = np.array([x * x + x for x in values.flat]).reshape(5, 9)
            assert_same(PArray(values).map(lambda x: x * x + x), want)


def test_map_with_more_arrays_and_the_index(watch):
    first, second = numbers("float32", (7, 3, 20)), numbers("int16", (20, 3, 7)).T

    def mix(a, b, i, j, k):
        return a * b + i - j * k

    want = [mix(first[index], second[index], *index) for index in np.ndindex(first.shape)]
    with watch.compiled(launches=1):
        assert_same(PArray(first).map(mix, second, with_index=True), np.reshape(want, first.shape))


def test_new_and_a_dtype(watch):
    with watch.compiled():
        for size in SIZES:
            assert_same(PArray.new(size, lambda i: i * i), np.arange(size) ** 2)
        want = np.subtract.outer(np.arange(4), np.arange(50)).astype(np.float32)
        assert_same(PArray.new((4, 50), operator.sub, dtype=np.float32), want)


def test_filter_keeps_the_order(watch):
    with watch.compiled():
        for size in SIZES:
            values = numbers("int64", size, seed=size)
            for limit in (-200, 0, 200):
                assert_same(PArray(values).filter(lambda x: x > limit), values[values > limit])  # noqa: B023


def test_heavy_filters_and_what_follows_them(watch):
    values = numbers("float64", (40, 30))
    roots = np.sqrt(np.abs(values))
    chain = PArray(values).map(lambda x: math.sqrt(abs(x))).filter(lambda y: y > 0.5)
    chain = chain.map(lambda y: (y, -y)).filter(lambda pair: pair[0] < 1)
    kept = roots[(roots > 0.5) & (roots < 1)]
    with watch.compiled(launches=1):
        assert len(chain) == len(kept)
    with watch.compiled():
        assert_same(chain, records([*zip(kept, -kept, strict=True)], float))


def test_a_chain_into_a_sum_is_one_launch(watch):
    values = numbers("float64", 3000)
    waves = np.sqrt(np.abs(np.sin(values) + np.cos(values)))
    with watch.compiled(launches=0):
        chain = PArray(values).map(lambda x: math.sin(x) + math.cos(x)).map(abs).map(np.sqrt)
        chain = chain.filter(lambda y: y > 0.75)
    with watch.compiled(launches=1):
        assert chain.sum() == pytest.approx(waves[waves > 0.75].sum(), rel=1e-12)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_sum_min_and_max(watch, dtype):
    values = numbers(dtype, (50, 50))
    array = PArray(values)
    with watch.compiled(launches=3):
        assert_same(array.min(), values.min())
        assert_same(array.max(), values.max())
        total = np.sum(array)
    assert type(total) is type(values.sum()) and total == pytest.approx(values.sum(), rel=1e-5)
    assert_same(array.sum(axis=1), values.sum(axis=1))


def test_a_nan_or_nothing_in_max(watch):
    values = numbers("float64", 500)
    values[300] = np.nan
    with watch.compiled():
        assert np.isnan(PArray(values).filter(lambda x: x != 7).max())
        with pytest.raises(ValueError, match="empty PArray has no maximum"):
            PArray(values).filter(lambda x: x == 7).max()
    assert_same(PArray(values[:0]).sum(), np.float64(0))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_extremes_of_floats_whenever_they_are_evaluated(cpu_watch, dtype):
    kinds = [-np.inf, -2, -0.0, 0.0, 1, np.inf, np.nan, -np.nan]
    with cpu_watch.compiled():
        for values in itertools.product(kinds, repeat=2):
            array = PArray(np.array(values, dtype))
            for pick in (min, max):
                want = np.dtype(dtype).type(np.nan if np.isnan(values).any() else pick(values))
                assert_same(
                    [getattr(each, pick.__name__)() for each in (array, array.map(np.positive))], [want] * 2
                )


def test_reduce_with_what_is_recognised(watch):
    small, values = numbers("uint8", 2500), numbers("float32", 2500)
    cases = [
        (small, lambda a, b: b + a, [np.int64(5)]),  # the total is wider than the elements
        (small, operator.xor, []),
        (values, max, [-math.inf]),
        (values, lambda a, b: a if a < b else b, [0]),
    ]
    with watch.compiled():
        for data, function, initial in cases:
            assert_same(PArray(data).reduce(function, *initial), functools.reduce(function, data, *initial))


def test_reduce_keeps_the_order_of_its_operands(watch):
    rows = pairs(numbers("uint8", 2500).astype(int))
    array = PArray(records(rows, int))
    with watch.compiled():
        assert_same(array.reduce(compose, (1, 0), associative=True), functools.reduce(compose, rows, (1, 0)))
        some = array.filter(lambda pair: pair[1] > 90).reduce(compose, associative=True)
        assert_same(some, functools.reduce(compose, [row for row in rows if row[1] > 90]))


def test_the_first_of_equal_maxima_wins(watch):
    values = numbers("int8", 2500)
    ranked = PArray(values).map(lambda x, i: (x, i), with_index=True)
    with watch.compiled():
        assert ranked.reduce(lambda a, b: a if a[0] >= b[0] else b) == (values.max(), values.argmax())


def test_other_functions_go_in_order(watch, monkeypatch):
    monkeypatch.setattr(folding, "SLICE", 1000)
    values = numbers("float64", 2500)

    def smooth(mean, x):
        return 0.9 * mean + 0.1 * x

    with watch.compiled(in_order=True):
        assert_same(PArray(values).reduce(smooth, 0), functools.reduce(smooth, values, 0))
        assert_same(PArray(values).scan(smooth), np.array([*itertools.accumulate(values, smooth)]))
        assert_same(PArray(values).scan(associative=False), np.cumsum(values))


def test_scan(watch):
    with watch.compiled():
        for size in SIZES:
            values = numbers("int32", size, seed=size)
            assert_same(PArray(values).scan(), np.cumsum(values, dtype=np.int32))
        assert_same(PArray(values).map(abs).scan(initial=0.5), np.cumsum(abs(values)) + 0.5)


def test_scan_keeps_the_order_of_its_operands(watch):
    rows = pairs(numbers("uint8", 2500).astype(int))
    with watch.compiled():
        got = PArray(records(rows, int)).scan(compose, associative=True)
        assert_same(got, records([*itertools.accumulate(rows, compose)], int))


def running(values, function, *initial):
    return [*itertools.accumulate([*initial, *values], function)][len(initial) :]


def test_a_running_total_keeps_its_own_type(watch):
    small, Mean = np.arange(190, 200, dtype=np.uint8), collections.namedtuple("Mean", "count total")

    def halve(total, x):
        return (total + x) / 2  # which wraps only while the total is a byte

    def count(mean, x):
        return Mean(mean.count + 1, mean.total + int(x))

    with watch.compiled(in_order=True), np.errstate(over="ignore"):
        assert_same(PArray(small).scan(halve), np.array(running(small, halve)))
        assert PArray(small).scan(count, Mean(0, 0)).tolist() == running(small, count, Mean(0, 0))
    with pytest.raises(ZeroDivisionError):
        PArray(small).scan(lambda total, _: 1 / (total - 1), 1.5).evaluate()


@pytest.mark.filterwarnings("ignore::spar.PerformanceWarning")
@pytest.mark.parametrize("associative", [None, True])
def test_a_total_that_is_a_python_int_does_not_wrap(watch, associative):
    values = np.arange(1, 200)

    def product(total, x):
        return total * int(x) % (2**61 - 1)

    want = running(values, product, 1)
    assert PArray(values).scan(product, 1, associative=associative).tolist() == want
    assert PArray(values).reduce(product, 1, associative=associative) == want[-1]
    with watch.compiled(in_order=not associative):
        assert PArray([1] * 99).scan(product, 7, associative=associative).tolist() == [7] * 99


def test_a_nan_takes_max_back_to_the_sequential_order(watch):
    values = numbers("float64", 2500)
    with watch.compiled():
        assert_same(PArray(values).scan(max), np.maximum.accumulate(values))
    values[::16] = np.nan  # each would hide the rest of its chunk
    values[0] = -9
    assert_same(PArray(values).scan(max), np.array([*itertools.accumulate(values, max)]))
    assert watch.in_order


@pytest.mark.parametrize("mode", edges.MODES)
def test_a_stencil_has_the_edges_of_np_pad(watch, mode):
    grid = numbers("int32", (3, 40))  # it reaches past the other edge too
    padded = np.pad(grid + 1, 7, mode, **({"constant_values": 5} if mode == "constant" else {}))
    want = padded[:3, 7:47] * 2 + padded[11:14, 6:46] - padded[7:10, 9:49]
    with watch.compiled(launches=1):
        source = PArray(grid).map(lambda x: x > 0).map(lambda _, x: x + 1, grid)
        assert_same(source.stencil(lambda w: w[-7, 0] * 2 + w[4, -1] - w[0, 2], mode, fill=5), want)


def test_the_inside_of_a_large_stencil_has_a_kernel_of_its_own(cpu_watch, monkeypatch):
    monkeypatch.setattr(chains, "FEWEST_TO_SPLIT", 100)
    grid, weights = numbers("int64", (20, 70)), numbers("int64", (3, 4), seed=1)

    def convolve(window):
        return sum(weights[y, x] * window[y - 1, x - 2] for y in range(3) for x in range(4))

    padded = np.pad(grid, ((1, 1), (2, 1)), "reflect")
    want = sum(weights[y, x] * padded[y : y + 20, x : x + 70] for y in range(3) for x in range(4))
    with cpu_watch.compiled(launches=10):
        assert_same(PArray(grid).stencil(convolve, "reflect").sum(), want.sum())
        assert_same(PArray(grid).stencil(convolve, "reflect"), want)


@pytest.mark.filterwarnings("ignore::spar.PerformanceWarning")
def test_a_stencil_finds_the_edge_however_it_reaches_it(cpu_watch, monkeypatch):
    monkeypatch.setattr(chains, "FEWEST_TO_SPLIT", 100)
    values = np.arange(5, 1005)

    def rescued(window):
        try:
            return 1 // int(window[0] - 6)
        except ZeroDivisionError:
            return window[-5]

    with cpu_watch.compiled():
        for offset, function in ((values % 7, lambda w: w[-(w[0] % 7)]), (300, lambda w: w[-300])):
            assert_same(PArray(values).stencil(function), np.maximum(values - offset, 5))
    assert PArray(values).stencil(rescued)[1] == 5


def test_a_stencil_of_one_axis_inside_any_kernel(watch):
    values, indices = numbers("int64", 100), np.arange(100)[::-1]
    want = np.roll(values, -3) - np.roll(values, 1)

    def shifted():
        return PArray(values).stencil(lambda w: w[3] - w[-1], "wrap")

    with watch.compiled(in_order=None):
        assert shifted().reduce(operator.xor) == np.bitwise_xor.reduce(want)
        assert shifted().reduce(operator.sub) == np.subtract.reduce(want)
        assert_same(shifted().scan(), np.cumsum(want))
        assert_same(shifted().filter(lambda x: x > 0), want[want > 0])
        assert_same(
            shifted().scatter(indices[50:], shifted().gather(indices[:50])), np.r_[want[50:], want[50:]]
        )
        assert_same(shifted().scatter(indices, shifted()), want[::-1].copy())


def test_gather(watch):
    table, rows, columns = numbers("float32", (100, 100)), numbers("int8", (4, 30)), numbers("uint8", (4, 30))
    with watch.compiled(launches=2):
        assert_same(PArray(table).map(lambda x: x * 2).gather(rows), (table * 2)[rows])
        assert_same(PArray(table).gather(PArray(rows).map(operator.invert), columns), table[~rows, columns])


def test_the_last_of_repeated_indices_wins(watch):
    table, indices, values = numbers("float32", (100, 3)), numbers("int64", 900), numbers("int16", (900, 3))
    want = table.copy()
    for index, row in zip(indices, values, strict=True):
        want[index] = row
    with watch.compiled(in_order=None):
        assert_same(PArray(table).scatter(indices, values), want)
    assert bool(watch.in_order) == (PArray(table).device == "cpu")


def test_scatter_combines_as_the_loop_would(watch):
    indices, values = numbers("int64", 4000), numbers("float32", 4000)

    def loop(start, values, combine):
        cells = np.full(100, start)
        with np.errstate(over="ignore"):
            for index, value in zip(indices, values, strict=False):
                cells[index] = combine(cells[index], value)
        return cells

    with watch.compiled():
        counts = PArray(np.zeros(100, np.uint8)).scatter(indices, 9, operator.add)
        assert_same(counts, loop(np.uint8(0), itertools.repeat(9), operator.add))
        assert_same(PArray(np.zeros(100)).scatter(indices, values, min), loop(0.0, values, min))
    with watch.compiled(in_order=True):  # or floats would round otherwise
        sums = PArray(np.ones(100, np.float32)).scatter(indices, values, operator.add)
        assert_same(sums, loop(np.float32(1), values, operator.add))


def test_scatter_combines_one_number_as_it_is(watch):
    cases = [
        (np.uint8(5), 1000, lambda cell, value: value // 10),
        (np.uint8(5), -3, max),
        (np.float32(1), 0.1, lambda cell, value: cell * (value * value * 1e9 % 1)),
        (np.float32(1), np.array(2), lambda cell, value: (7, 8, 9)[value]),
    ]
    with watch.compiled(in_order=True):
        for cell, value, combine in cases:
            want = np.array([combine(cell, value), cell], cell.dtype)
            assert_same(PArray([cell, cell]).scatter([0], value, combine), want)


@pytest.mark.parametrize(
    ("values", "combine", "kind"),
    [
        (np.array([300, 1]), None, OverflowError),  # though the second takes its place
        ([300, 1], None, OverflowError),
        (np.int64(300), None, OverflowError),
        (np.array([np.nan, 1]), None, ValueError),
        (np.array([100, 100]), operator.add, OverflowError),
    ],
)
def test_scatter_raises_where_an_assignment_would(watch, values, combine, kind):
    with pytest.raises(kind):
        PArray(np.zeros(2, np.int8)).scatter([0, 0], values, combine).evaluate()


def test_scatter_converts_its_values(watch):
    with watch.compiled(in_order=None):
        assert_same(PArray(np.zeros(3, np.int8)).scatter([2, 0], np.array([-1.5, 7.9])), np.int8([7, 0, -1]))
        rows = PArray(records([(1, 2), (3, 4)], np.int8))
        assert rows.scatter([1], [(5, 6)]).scatter([0], (7, 8)).tolist() == [(7, 8), (5, 6)]
        assert rows.scatter([1, 1], (1, 2), lambda a, b: (a[0] + b[1], b[0])).tolist() == [(1, 2), (7, 1)]


STEPS = [
    (lambda p: p.map(lambda x: x * 3 % 101), lambda a: a * 3 % 101),
    (lambda p: p.map(lambda x, i: x - i, with_index=True), lambda a: a - np.arange(len(a))),
    (lambda p: p.map(operator.add, p), lambda a: a + a),
    (lambda p: p.filter(lambda x: x % 5), lambda a: a[a % 5 != 0]),
    (lambda p: p.scan(), np.cumsum),
    (lambda p: p.stencil(lambda w: w[-1] - w[2], "wrap"), lambda a: np.roll(a, 1) - np.roll(a, -2)),
    (lambda p: p.gather(p.map(lambda x: x % 7 - 3)), lambda a: a[a % 7 - 3]),
    (lambda p: p.scatter([2, -1, 2], [7, 8, 9]), lambda a: np.r_[a[:2], 9, a[3:-1], 8]),
]


def test_random_chains_whenever_they_are_evaluated(watch):
    random = np.random.default_rng(1)
    for seed in range(3):
        want = numbers("int64", 600, seed)
        lazy, eager, reference = PArray(want), PArray(want), PArray(want, "python")
        for ours, theirs in (STEPS[n] for n in random.permutation(len(STEPS))[:6]):
            reference, want = ours(reference), theirs(want)
            lazy, eager = ours(lazy), ours(eager).evaluate()
        with watch.compiled(in_order=None):
            assert lazy.sum() == reference.sum() == want.sum()
            for each in (lazy, eager, reference):
                assert_same(each, want)


def test_the_type_of_a_reduction_is_that_of_its_function(cpu_watch):
    array = PArray(np.arange(1, 9, dtype=np.uint8) * 6)
    with cpu_watch.compiled(in_order=None):
        assert_same(array.reduce(math.gcd), 6)
        assert_same(array.filter(lambda x: x > 40).reduce(math.gcd), 6)
        assert_same(array.filter(lambda x: x > 45).reduce(math.gcd), np.uint8(48))


def test_both_axes_of_a_stencil_run_in_parallel_without_checks(cpu_oracle):
    PArray(np.zeros((50, 50))).stencil(lambda w: w[1, -1]).evaluate()
    assert [(schedule.levels, has_guards) for _, schedule, _, has_guards in cpu_oracle.launches] == [
        (2, False)
    ]


def test_a_named_tuple_is_plain_whenever_it_is_evaluated(cpu_watch):
    Span = collections.namedtuple("Span", "low high")
    with cpu_watch.compiled(launches=1):
        assert PArray(np.arange(9)).map(lambda x: Span(x, x)).map(lambda s: isinstance(s, Span)).sum() == 0
