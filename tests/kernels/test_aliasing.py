"""What the compiler keeps as a view, a formula or a loop must still act as the object that Python makes."""

import itertools

import numpy as np
import pytest

import spar


@pytest.mark.parametrize("rows", [[[1, 2], [3, 4]], [[1], [2, 3]], [bytearray(b"ab"), bytearray(b"c")]])
def test_a_stored_slice_is_one_new_list(oracle, rows):
    def run(rows):
        first, second = [None] * 2, [None] * 2
        with spar.pure():
            for i in range(2):
                first[i] = second[i] = rows[i][:]
        return first, [a is b for a, b in zip(first, rows, strict=True)], first[0] is second[0]

    assert oracle.same(run, rows)[1:] == ([False, False], True)


def test_a_slice_is_not_its_list(oracle):
    def run(rows, row):
        out = [None] * 2
        with spar.pure():
            for i in range(2):
                copy = row[:]
                out[i] = len(copy)
        with spar.pure():
            for i in range(2):
                out[i] = rows[i][:] is rows[i]
        return out, copy is row

    assert oracle.same(run, [[1], [2, 3]], [4, 5]) == ([False, False], False)


def through_a_list(v):
    twice = [v, v]
    twice[0][0, 1] = -1


def through_a_slice(v):
    v[:1][0, 1] = -1


def through_the_transpose(v):
    v.T[1, 0] = -1


@pytest.mark.parametrize("change", [through_a_list, through_a_slice, through_the_transpose])
def test_the_result_of_array_arithmetic_is_one_array(oracle, change):
    def run(a):
        out = np.zeros(5)
        with spar.pure():
            for i in range(5):
                v = w = a[i] * 2
                change(v)
                out[i] = w[0, 1]
        return out

    assert oracle.same(run, np.ones((5, 2, 2))).tolist() == [-1] * 5


class Guarded:
    rate = 2

    def __init__(self):
        self._level = np.zeros(2)

    @property
    def level(self):
        return self._level.copy()

    @level.setter
    def level(self, new):
        self._level[:] = new


def test_an_update_in_place_still_calls_the_setter(oracle):
    def run(things):
        with spar.pure():
            for thing in things:
                thing.level += 1
        return things[0].level.tolist()

    assert oracle.same(run, [Guarded(), Guarded()]) == [1, 1]


def test_an_update_in_place_cannot_assign_to_a_tuple(oracle):
    def run():
        with spar.pure():
            for i in range(3):
                pair = [1], 2
                pair[0] += [i]

    oracle.raises(TypeError, run)


def test_a_new_field_that_equals_the_default_of_its_class_is_set(oracle):
    def run(things):
        with spar.pure():
            for thing in things:
                thing.rate = max(thing.rate, 1)
        return vars(things[0])["rate"]

    assert oracle.same(run, [Guarded(), Guarded()]) == 2


class Unsorted:
    def __init__(self, n):
        self.z, self.a = n, 0


def test_fields_keep_their_order(oracle):
    def run():
        out = [None] * 3
        with spar.pure():
            for i in range(3):
                out[i] = Unsorted(i)
        return list(vars(out[0]))

    assert oracle.same(run) == ["z", "a"]


def counting(drawn):
    while True:
        drawn[0] += 1
        yield drawn[0]


def enumerated(i):
    drawn = [0]
    for n, _ in enumerate(counting(drawn)):
        if n == i:
            return drawn[0]


def zipped(i):
    early, late, chain = [0], [0], [1, 1, 1, 1]
    total = sum(a * b for a, b in zip(counting(early), range(i), strict=False))
    total += sum(a * b for a, b in zip(range(i), counting(late), strict=False))
    for n, double in zip(range(1, 4), (2 * x for x in chain), strict=False):
        chain[n] = double + i
    return total, early[0], late[0], chain[3]


def shrinking(i):
    digits, number = [1, 2, 3, 4, 5, 6], 0
    for digit in reversed(digits):
        number = 10 * number + digit
        if digit % 2 == i % 2:
            digits.pop()
    return number


def multiplied(i):
    factors, total = [1, 2, i], 0
    for a, b in itertools.product(factors, factors):
        total += a * b
        factors[2] += 1
    return total


@pytest.mark.parametrize("use", [enumerated, zipped, shrinking, multiplied])
def test_iterators_read_when_python_does(oracle, use):
    def run():
        out = [None] * 5
        with spar.pure():
            for i in range(5):
                out[i] = use(i)
        return out

    oracle.same(run)


@pytest.mark.parametrize("drawn", [2, 4])
def test_a_strict_zip_with_a_generator_checks_the_lengths(oracle, drawn):
    def run(count):
        out = [0] * 5
        with spar.pure():
            for i in range(5):
                out[i] = sum(a * b for a, b in zip((1, 2, 3), (i + n for n in range(count)), strict=True))
        return out

    assert oracle.same(run, 3)[0] == 8
    oracle.raises(ValueError, run, drawn)


class Counting:
    def __init__(self, items):
        self.items, self.drawn = items, 0

    def __iter__(self):
        for item in self.items:
            self.drawn += 1
            yield item


class Pair:
    def __init__(self, a, b):
        self.a, self.b = a, b

    def __iter__(self):
        yield self.a
        yield self.b


def test_zip_reads_objects_ahead_only_if_nothing_can_tell(cpu_oracle, monkeypatch):
    def run(make):
        out = [0] * 3
        with spar.pure():
            for i in range(3):
                left, right = make(i), make(i + 1)
                for x, y in zip(left, right, strict=False):
                    out[i] += x * y + getattr(right, "drawn" if make is counting else "a")
        return out

    def counting(n):
        return Counting(range(n + 2))

    cpu_oracle.same(run, lambda n: Pair(n, 2))
    monkeypatch.setenv("SPAR_DEVICE", "auto")
    cpu_oracle.same(run, counting, warns="one generator at most")


def test_two_names_for_one_array_or_list_are_still_one_after_the_loop(oracle):
    def run(grid, rows):
        with spar.pure():
            for i in range(2):
                doubled = also_doubled = grid[i] * 2
                tail = also_tail = rows[i][1:]
                other_tail = rows[i][1:]
        return doubled, tail, doubled is also_doubled, tail is also_tail, tail is other_tail

    assert oracle.same(run, np.ones((2, 3)), [[1, 2], [3, 4, 5]])[2:] == (True, True, False)
