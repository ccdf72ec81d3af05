"""Branches, loops, helpers and variables that change type."""

import functools
import itertools
import math
from collections import namedtuple

import numpy as np
import pytest

import spar

SIZES = [1, 7, 63, 64, 101, 1000]
RADIUS = 2
Point = namedtuple("Point", "x y", defaults=[1.5])


def escape(real, imag, limit):
    a = b = 0
    for step in range(limit):
        if a * a + b * b > 4:
            return step
        a, b = a * a - b * b + real, 2 * a * b + imag
    return limit


@pytest.mark.parametrize("n", SIZES)
def test_lanes_leave_a_loop_at_different_times(oracle, n):
    def run(n):
        out = np.empty(n, np.int32)
        with spar.pure():
            for i in range(n):
                out[i] = escape(-2 + 2.5 * i / n, 0.4, 200)
        return out

    oracle.same(run, n)


@pytest.mark.parametrize("n", SIZES)
def test_while_break_continue_and_else(oracle, n):
    def run(n):
        out = np.zeros((n, 3), np.int64)
        with spar.pure():
            for i in range(n):
                if i % 5 == 3:
                    continue
                value, steps = i + 1, 0
                while value != 1 and steps < 40:
                    steps += 1
                    if value % 2:
                        value = 3 * value + 1
                        continue
                    value //= 2
                    if value == 13:
                        break
                else:
                    out[i, 0] = steps
                for d in range(2, i):
                    for e in range(d, 0, -3):
                        if e == 7:
                            break
                        out[i, 2] += e
                    if i % d == 0:
                        break
                else:
                    d = -1
                out[i, 1] = d
        return out

    oracle.same(run, n)


def test_boolean_operators_keep_their_operand_and_stop_early(oracle):
    def run(a):
        out = np.zeros((len(a), 4))
        with spar.pure():
            for i in range(len(a)):
                k = i % 4
                out[i, 0] = k and 12 // k or 0.5
                out[i, 1] = i + 3 < len(a) and a[i + 3] > 0.5
                out[i, 2] = 0 < k < 12 // k if not (k == 2 or i > 90) else -1
                out[i, 3] = (m := k * 2) + m if k in (1, 3) or i not in range(5, 50) else 7
        return out

    oracle.same(run, np.random.default_rng(0).random(100))


def test_a_variable_has_the_type_of_its_value(oracle):
    def run(bytes_, singles):
        out = np.zeros((len(bytes_), 5))
        with spar.pure():
            for i in range(len(bytes_)):
                wraps, single, best = 0, 0.0, 0
                for j in range(i % 9):
                    wraps += bytes_[i, j]
                    single += singles[i, j]
                    if singles[i, j] > best:
                        best = singles[i, j]
                either = 2**60 + i if i % 2 else 0.5
                out[i] = wraps, single / 3, best * 0.1, either % 7, max(single - 30, 0) / 7
        return out

    pixels = np.random.default_rng(1).integers(0, 256, (130, 9)).astype(np.uint8)
    oracle.same(run, pixels, (pixels / 9).astype(np.float32))


def find(values, wanted):
    for place, value in enumerate(values):
        if value == wanted:
            return place
    return None


def scaled(x, *more, by=2, offset=0.5):
    return (x + sum(more)) * by + offset


def test_helpers_closures_and_none(oracle):
    def run(values, factor):
        out = np.zeros((200, 5))
        triple = functools.partial(scaled, 1)

        def shifted(x):
            return x + factor

        with spar.pure():
            for i in range(200):
                place = find(values, i)
                out[i, 0] = -1 if place is None else place + 1
                out[i, 1] = scaled(i) + scaled(i, 1, 2, by=3) + triple(i)
                twice = lambda f, x=i: f(f(x))  # noqa: E731
                out[i, 2] = twice(shifted)
                p = Point(i) if i % 2 else Point(y=2, x=0.25)
                x, y = p
                out[i, 3] = p.x * y - x
                out[i, 4] = (math.floor, math.ceil)[i % 2](i / 3)
        return out

    oracle.same(run, np.arange(0, 150, 7), 0.25)


class Filter:
    gain = 3

    def __init__(self, taps):
        self.taps, self.__bias, self.note = taps, 0.5, {"never": "read"}

    @property
    def order(self):
        return len(self.taps)

    @staticmethod
    def square(x):
        return x * x

    def __call__(self, x):
        total = self.__bias
        for tap in self.taps:
            total = total * x + tap
        return self.square(total) * self.gain + self.order


def test_fields_methods_and_properties_of_host_objects(oracle):
    def run(apply):
        out = np.zeros(70)
        with spar.pure():
            for i in range(70):
                out[i] = apply(i / 8)
        return out

    oracle.same(run, Filter((0.5, -1, 2.25)))


def test_each_run_sees_current_globals_and_helpers(oracle, monkeypatch):
    def run():
        out = np.zeros(80)
        with spar.pure():
            for i in range(80):
                for d in range(-RADIUS, RADIUS + 1):
                    out[i] += scaled(d * d * i) * Filter.gain
        return out

    compiled, seen = spar.parallel(run), set()
    changes = [
        *(("RADIUS", r) for r in (2, 1, 3, 9, 4, 5, 0, 6)),
        ("scaled", lambda x: -x),
        ("scaled", lambda x: x / 3),
    ]
    for name, value in changes:
        monkeypatch.setitem(globals(), name, value)
        monkeypatch.setattr(Filter, "gain", Filter.gain + 0.5)
        (want, _), (got, _) = oracle.both(run, compiled=compiled)
        assert oracle.launches and not oracle.interpreted
        assert got.tolist() == want.tolist()
        seen.add(got[-1])
    assert len(seen) == len(changes)


def test_what_a_loop_may_run_over(oracle):
    def run(a, b, pairs):
        out = np.zeros((9, 90))
        grid = np.zeros((2, 6, 15))
        with spar.pure():
            for i in range(89, 3, -4):
                out[0, i] = i
        with spar.pure():
            for i, (x, y) in enumerate(zip(a, b, strict=False), start=2):
                out[1, i] = x * y
        with spar.pure():
            for i, x in enumerate(reversed(a)):
                out[2, i] = x
        with spar.pure():
            for i, (p, q) in enumerate(pairs):
                out[3, i] = p // q
        with spar.pure():
            for y, x in np.ndindex(grid.shape[1:]):
                grid[0, y, x] = y * 100 + x
        with spar.pure():
            for y, x in itertools.product(range(6), range(1, 15, 2)):
                grid[1, y, x] = y - x
        with spar.pure():
            for row in out[4:]:
                for k, (u, v) in enumerate(itertools.product((1, 2.5), range(9))):
                    row[k] = u * v
        with spar.pure():
            for i, byte in enumerate(b"spar" * 20):
                out[8, i] = byte * 300
        return out, grid

    oracle.same(run, np.arange(80.0), np.arange(70, dtype=np.int8), [(n - 30, n % 5 + 1) for n in range(77)])


def test_variables_after_the_loop(oracle):
    def run(data):
        with spar.pure():
            for i in range(3, len(data), 4):
                half, pair, row = data[i, 0] / 2, (i, i % 3 == 0), data[i, ::-2]
                if data[i, 0] > 500:
                    continue
                late = i * 2 if i % 8 == 3 else None
        with spar.pure():
            for r in range(60):
                if r == 59:
                    continue
                scale = r * 0.5
                for c in range(50 - r):
                    cell = c * scale
        with spar.pure():
            for y in range(20):
                if y > 17:
                    continue
                base = y + 0.5
                for x in range(30):
                    corner = complex(base, x)
        return i, half, pair, row, late, r, c, scale, cell, y, x, base, corner

    oracle.same(run, (np.arange(5000) * 7 % 1000).astype(np.float32).reshape(-1, 5))


def divisors(number):
    count = 0
    with spar.pure():
        for d in range(1, number + 1):
            with spar.reduce():
                count += number % d == 0
    return count


@pytest.mark.parametrize("inner", [divisors, spar.parallel(divisors)], ids=["plain", "transformed"])
def test_a_pure_loop_inside_another_is_an_ordinary_loop(oracle, inner):
    def run():
        out = np.zeros(90, np.int64)
        with spar.pure():
            for i in range(90):
                out[i] = inner(i)
        return out

    (want, _), (got, _) = oracle.both(run)
    assert got.tolist() == want.tolist() == [divisors(n) for n in range(90)]
    assert oracle.launches[-1][2] == 1 and not oracle.warnings


def test_an_empty_loop_changes_nothing(oracle):
    def run(grid):
        r = c = "untouched"
        total = 7
        with spar.pure():
            for r in range(grid.shape[0]):
                for c in range(grid.shape[1]):
                    with spar.reduce():
                        total += grid[r, c]
        return r, c, total

    for shape, after in (((0, 4), ("untouched", "untouched", 7)), ((3, 0), (2, "untouched", 7))):
        (want, _), (got, _) = oracle.both(run, np.ones(shape))
        assert repr(got) == repr(want) == repr(after)
