"""Every form of `spar.reduce()`."""

import math

import numpy as np
import pytest

import spar
from spar.array_types import is_array_type

RNG = np.random.default_rng(3)


@pytest.mark.parametrize("n", [1, 50, 1001, 70_000])
def test_every_operator_on_python_ints(oracle, n):
    def run(n):
        total, debt, product, both, either, parity = 2**70, 5, 3, -1, 0, 5
        low, high, first_set, last_set, latest = 10**6, -1, 0, 1, 0
        with spar.pure():
            for i in range(n):
                with spar.reduce():
                    total += i * 2**46 - 2**61
                    debt = debt - i - 1
                    product *= -7 if i % 5000 == 0 else 1
                    both &= i | 0x5000
                    either |= 1 << (i % 40)
                    parity = (i * i) ^ parity
                    low = min(low, abs(i - 400) - 3, 900)
                    high = max(i % 977, high)
                    first_set = first_set or (i if i % 41 == 40 else 0)
                    last_set = last_set and i + 2
                    latest = i % 7 // 6 * i or latest
        return total, debt, product, both, either, parity, low, high, first_set, last_set, latest

    oracle.same(run, n)


def test_the_result_has_the_type_that_python_gives_it(oracle):
    def run(pixels, singles):
        wraps, single, untouched, count, any_, turns, mixed = 0, 0.0, 0, False, False, 1, 0
        with spar.pure():
            for i in range(len(pixels)):
                with spar.reduce():
                    wraps += pixels[i]
                    single += singles[i]
                    count += i % 3 == 0
                    any_ |= pixels[i] > 250
                    turns *= 1j
                    mixed += 0.5 if i % 2 else 1
                if pixels[i] > 255:
                    with spar.reduce():
                        untouched += 0.5
        return wraps, single, untouched, count, any_, abs(turns.real), abs(turns.imag), mixed

    pixels = RNG.integers(0, 256, 999).astype(np.uint8)
    oracle.same(run, pixels, pixels.astype(np.float32))


def test_ties_keep_the_first_and_tuples_give_argmin(oracle):
    def run(values):
        best, worst, zero, top, last = (math.inf, -1), (-math.inf, 0), 1.0, 0, 0
        with spar.pure():
            for i in range(len(values)):
                with spar.reduce():
                    best = min(best, (values[i], i))
                    worst = max(worst, (values[i], -i))
                    zero = min(zero, -0.0 if i == 70 else 0.0 if i > 70 else math.nan)
                    top = max(top, 2.0 if i == 100 else 2 if i > 100 else 1)
                    last = max(2.0 if i == 100 else 2 if 100 < i < 200 else 1, last)
        return best, worst, zero, top, last

    oracle.same(run, RNG.integers(0, 20, 5000) * 0.5)


def test_a_float_sum_is_close_and_the_same_for_any_number_of_workers(oracle, monkeypatch):
    def run(values):
        total = 0.0
        with spar.pure():
            for value in values:
                with spar.reduce():
                    total += value
        return total

    values, sums = RNG.normal(size=200_001), set()
    for workers in "1", "2", "5":
        monkeypatch.setenv("SPAR_NUM_WORKERS", workers)
        sums.add(oracle.same(run, values, tolerance=1e-10))
    assert len(sums) == 1


class Totals:
    def __init__(self):
        self.count, self.rows = 0, np.ones(3)


@pytest.mark.parametrize("n", [30, 40_000])
def test_cells_rows_lists_and_fields(oracle, n):
    def run(keys, rows, totals):
        counts, small, sums = np.full(8, 100), np.zeros(2, np.uint8), np.ones((8, 3), np.float32)
        low, high, bits = np.full(8, 50, np.int16), np.full(9, -1.5), np.zeros((8, 2), np.uint32)
        seen, listed, signs, waves = np.zeros(9, bool), [0] * 9, np.ones(8), np.zeros(8, complex)
        alias = counts[4:]
        with spar.pure():
            for i in range(len(keys)):
                k = keys[i]
                with spar.reduce():
                    counts[k] += 1
                    counts[0] -= 2
                    small[i % 2] += 3
                    sums[k] += rows[i]
                    low[k] = min(low[k], i % 91 - 20)
                    high[k] = max(high[k], rows[i, 0] + 1)
                    bits[k, i % 2] ^= i
                    seen[k] = seen[k] or i % 9 == 0
                    listed[k] += 2
                    signs[k] *= -1.0
                    waves[k] += 1 - 2j
                    totals.count += 1
                    totals.rows += rows[i]
        return counts, alias, small, sums, low, high, bits, seen, listed, signs, waves

    oracle.same(run, np.arange(n) ** 2 % 7 - 3, RNG.integers(0, 9, (n, 3)).astype(np.float32), Totals())


def test_a_large_target(oracle):
    def run(points):
        votes, weights = np.ones((300, 400), np.int32), np.ones((300, 400))
        with spar.pure():
            for y, x in points:
                with spar.reduce():
                    votes[y, x] += 1
                    weights[y, x] += 0.5
        return votes, weights

    oracle.same(run, RNG.integers(0, 300, (5000, 2)))


def test_what_does_not_fit_a_reduction_gets_pythons_answer(oracle):
    def factorial(a):
        product = 1
        with spar.pure():
            for i in range(len(a)):
                a[i] += 1
                with spar.reduce():
                    product *= i + 1
        return product

    def restarting(values):
        best = 0.0
        with spar.pure():
            for value in values:
                with spar.reduce():
                    best = max(value, best)
        return best

    assert oracle.same(factorial, np.zeros(100), warns="outgrows 64 bits") == math.factorial(100)
    assert (
        oracle.same(restarting, np.where(np.arange(300) == 200, np.nan, -np.arange(300.0)), warns="NaN")
        == -201
    )


def test_a_numpy_scalar_that_speaks_dlpack_is_still_a_number(oracle):
    class Exported(np.float64):  # as every scalar is from NumPy 2.6 on
        __dlpack__ = None

    def total_of(cells):
        total = np.float64(0)
        with spar.pure():
            for i in range(len(cells)):
                with spar.reduce():
                    total += cells[i]
        return total

    assert is_array_type(np.ndarray) and not is_array_type(Exported) and not is_array_type(np.float64)
    assert spar.parallel(total_of)(np.ones(500)) == 500 and oracle.launches and not oracle.interpreted
