"""Errors, side effects and dependences: each item has its turn once, in order."""

import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pytest

import spar
from spar.patterns import callees, functions


@dataclass
class Counter:
    count: int
    divisor: int = 1


def bump(counter):
    counter.count += 1
    return counter.count // counter.divisor


def counters(*zeros):
    return [Counter(n, int(n not in zeros)) for n in range(300)]


def test_the_earliest_error_comes_after_the_changes_before_it(twins):
    error = twins.agree("map", bump, counters(170, 250))
    assert type(error) is ZeroDivisionError
    assert traceback.extract_tb(error.__traceback__)[-1].name == "bump"
    assert twins.oracle.launches and not twins.oracle.warnings


@pytest.mark.parametrize("name", ["map", "filter", "foreach"])
def test_an_int_that_outgrows_64_bits_hands_the_rest_to_the_interpreter(cpu_twins, name):
    def grow(counter):
        counter.count += 1
        counter.divisor = (1 << counter.count // 4) % 3 - 1
        return counter.divisor

    cpu_twins.agree(name, grow, counters())
    assert "went on in the interpreter" in cpu_twins.oracle.warnings[0]


def test_an_array_from_both_sides(cpu_twins):
    cpu_twins.agree("map", lambda n: 1 if n < 100 else float(3 ** int(n)), np.arange(200))
    assert cpu_twins.oracle.launches and cpu_twins.oracle.interpreted


@pytest.mark.parametrize("name", ["map", "filter", "foreach"])
def test_stop_iteration_does_what_it_does_to_the_built_in(cpu_twins, name):
    def until(n):
        if n == 77:
            raise StopIteration
        return n % 3

    cpu_twins.agree(name, until, range(200))
    assert cpu_twins.oracle.launches


def test_one_object_twice_is_changed_twice(twins):
    items = counters()
    twins.agree("map", bump, items + items[::7])
    assert "runs in order" in twins.oracle.warnings[0]


def test_one_object_twice_may_be_read_in_parallel(cpu_twins):
    cpu_twins.compiled("map", lambda counter: (counter, counter.count), counters() * 2)


@pytest.mark.parametrize("name", ["map", "filter"])
def test_a_function_that_changes_other_items(cpu_twins, name):
    def run(mapper):
        values = [*range(1, 100)]

        def spread(n):
            values[n * 7 % 99] = n + 1
            return n % 2

        return list(mapper(spread, values)), values

    with pytest.warns(spar.PerformanceWarning, match="two iterations may use one cell"):
        assert run(getattr(spar, name)) == run({"map": map, "filter": filter}[name])


@pytest.mark.parametrize("name", ["map", "filter", "foreach"])
@pytest.mark.parametrize("count", [5, 3000])
def test_side_effects_happen_once_each_and_in_order(auto_twins, name, count, recwarn):
    seen = []

    def note(n):
        while len(seen) < 0:  # which makes it look worth compiling
            pass
        seen.append(n)
        return n % 2

    for _ in range(3):
        seen.clear()
        getattr(spar, name)(note, range(count))
        assert seen == [*range(count)]
    assert len(recwarn) <= 1


def test_a_list_that_grows_is_followed_to_its_end(auto_twins):
    def run(mapper):
        values = [*range(2000)]
        return list(mapper(lambda n: n < 1500 and values.append(n + 1000), values))

    assert run(spar.map) == run(map)


def test_a_generator_takes_turns_with_the_function(auto_twins, monkeypatch):
    def refilled():
        buffer = [0]
        for buffer[0] in range(2000):
            yield buffer

    assert spar.map(sum, refilled()) == [*range(2000)]
    shared = iter(range(6))
    assert spar.map(lambda a, b: (a, b), shared, shared) == [(0, 1), (2, 3), (4, 5)]
    monkeypatch.setattr(functions, "SLOW_SECONDS", 0.0)
    with pytest.warns(spar.PerformanceWarning, match="`generator`.*Pass a list"):
        assert spar.filter(sum, refilled())[0] == [1999]


@pytest.mark.parametrize("pair", [enumerate, lambda values: zip(range(300), values, repeat(0), strict=False)])
def test_filter_gives_an_item_that_its_own_call_replaces(cpu_twins, pair):
    def run(chooser):
        values = [*range(1000, 1300)]

        def take(item):
            values[item[0]] = 0
            return item[1] % 3

        return list(chooser(take, items := pair(values))), values, [*items]

    assert run(spar.filter) == run(filter)
    assert cpu_twins.oracle.launches and not cpu_twins.oracle.interpreted


def test_a_function_without_source_is_interpreted(auto_twins):
    function = eval("lambda n: sum([k for k in range(n)])")
    with pytest.warns(spar.PerformanceWarning, match="source of `<lambda>` is missing"):
        assert spar.map(function, range(5)) == [0, 0, 1, 3, 6]
    with pytest.raises(spar.CompileError, match="source of `<lambda>` is missing"):
        spar.map(function, range(5), device="cpu")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: spar.map([1], abs), TypeError, "takes a function first, not a list"),
        (lambda: spar.map(abs), TypeError, "at least one collection"),
        (lambda: spar.filter(abs, 5), TypeError, "not iterable"),
        (lambda: spar.foreach(abs, [1], workers=2), TypeError, "no option 'workers'"),
        (lambda: spar.map(abs, [1], device="gpu"), spar.DeviceError, "unknown device 'gpu'"),
        (lambda: spar.map(abs, [1], device="cuda:99"), spar.DeviceError, "(?i)cuda"),
        (lambda: spar.map(abs, [1], [2], device="python"), TypeError, "exactly one argument"),
        (lambda: spar.map(lambda x: x, [1], [2], device="cpu"), TypeError, "takes 1 positional"),
    ],
)
def test_bad_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_several_threads(cpu_twins):
    barrier = threading.Barrier(4)

    def work(factor):
        barrier.wait()
        return [spar.map(lambda n: Counter(n * factor), range(size)) for size in (70, 300)]

    with ThreadPoolExecutor(4) as pool:
        for factor, results in enumerate(pool.map(work, range(4))):
            assert results == [[Counter(n * factor) for n in range(size)] for size in (70, 300)]
    assert len(cpu_twins.oracle.launches) == 8


def test_inside_a_pure_loop_they_are_ordinary_loops(cpu_oracle, unknown_functions):
    def totals(table, rows):
        out = np.zeros(len(table))
        with spar.pure():
            for i in range(len(table)):
                scaled = spar.map(lambda x, y: x * y, table[i], table[i], fastmath=False)
                spar.foreach(bump, own := spar.map(Counter, spar.filter(lambda n: n % 2, rows[i])))
                out[i] = spar.filter(lambda x: x > 9, scaled).sum() + sum([each.count for each in own])
        return out

    table, rows = np.arange(40.0).reshape(8, 5), [[*range(n)] for n in range(8)]
    want = [(row[row > 3] ** 2).sum() + sum(range(2, n + 1, 2)) for n, row in enumerate(table)]
    assert spar.parallel(totals)(table, rows).tolist() == want
    assert cpu_oracle.launches and not cpu_oracle.interpreted and not callees._callees


def test_inside_a_stream(cpu_oracle):
    @spar.parallel
    def sums(count):
        found = []
        with spar.to_stream():
            for n in range(count):
                own = [Counter(n + k) for k in range(70)]
                with spar.stage(replicate=3):
                    spar.foreach(bump, own)
                    values = spar.map(lambda counter: counter.count * n, own)  # noqa: B023
                with spar.stage():
                    found.append(sum(values))
        return found

    assert sums(9) == [sum((n + k + 1) * n for k in range(70)) for n in range(9)]
    assert len(cpu_oracle.launches) == 18


@pytest.mark.parametrize("name", ["map", "filter", "foreach"])
def test_a_stream_sees_what_the_function_changes(name):
    def by_map(shared):
        with spar.to_stream():
            for _ in range(4):
                with spar.stage(replicate=2):
                    spar.map(bump, shared)

    def by_filter(shared):
        with spar.to_stream():
            for _ in range(4):
                with spar.stage(replicate=2):
                    spar.filter(bump, shared)

    def by_foreach(shared):
        with spar.to_stream():
            for _ in range(4):
                with spar.stage(replicate=2):
                    spar.foreach(bump, shared)

    with pytest.raises(spar.AnnotationError, match="count"):
        spar.parallel(locals()[f"by_{name}"])([Counter(1), Counter(2)])


def test_between_loops_that_keep_an_array_on_a_device(oracle):
    def halves(values):
        seen = []
        for _ in range(3):
            with spar.pure():
                for i in range(len(values)):
                    values[i] += 1
            seen.append(spar.map(lambda x: x / 2, values))
        return seen

    oracle.same(halves, np.arange(70.0))


def test_a_light_call_imports_no_compiler_and_a_star_hides_no_built_in():
    program = """if True:
        import sys, spar
        assert spar.map(lambda n: n + 1, range(5000)) == [*range(1, 5001)]
        assert spar.filter(None, [0, 1]) == [1]
        heavy = {"ast", "numpy", "libcst", "llvmlite", "rich", "spar.runtime"}
        assert not heavy & (set(sys.modules) - before)
        from spar import *
        assert (map, filter) == (__builtins__.map, __builtins__.filter) and foreach and PArray
    """
    subprocess.run([sys.executable, "-c", f"import sys; before = set(sys.modules)\n{program}"], check=True)
