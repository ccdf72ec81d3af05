"""A replicated stage's numeric loops compile by themselves, and still give Python's last bit."""

import cmath
import io
import math
import threading
import traceback
import warnings
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import spar
from spar.runtime import batching, stopping
from spar.runtime.numeric import worker
from spar.runtime.numeric.choice import Choice, Cost
from spar.runtime.numeric.screen import Screen
from tests.processes import python


@pytest.fixture
def outcomes(monkeypatch):
    """For each item and piece, whether compiled code did it. Compiling is always taken to pay."""
    seen, run = [], worker.NumericWorker._run

    def spy(*arguments):
        results, seconds = run(*arguments)
        seen.extend(each is not None for each in results)
        return results, seconds

    monkeypatch.setenv("SPAR_DEVICE", "auto")
    monkeypatch.setattr(worker, "_plans", type(worker._plans)())
    monkeypatch.setattr(worker.NumericWorker, "_run", spy)
    monkeypatch.setattr(Choice, "record", lambda *_: None)
    monkeypatch.setattr(worker, "compile_seconds", lambda: 0)
    monkeypatch.setattr(worker.NumericWorker, "_is_worth_compiling", always)
    with warnings.catch_warnings(action="ignore", category=spar.PerformanceWarning):
        yield seen


def always(self, *_):
    self.plan.choice.is_compiled = True
    return True


def is_prime(n):
    divisor = 2
    while divisor * divisor <= n:
        if n % divisor == 0:
            return False
        divisor += 1
    return n > 1


@dataclass
class Spring:
    x: float
    v: float = 0.0

    def swing(self, steps):
        for _ in range(steps):
            self.v -= self.x * 0.01
            self.x += self.v * 0.01
        return self.x


def a_test_that_drops_items():
    found = []
    with spar.to_stream():
        for n in range(3000):
            with spar.stage(replicate=2):
                if not is_prime(n):
                    continue
                label = f"prime {n}"
            found.append(label)
    return found, n, label


def updates_inside_a_loop():
    total, digits, largest = 0.1, [0] * 10, 0
    with spar.to_stream():
        for low in range(0, 3000, 250):
            with spar.stage(replicate=2):
                for n in range(low, low + 250):
                    if is_prime(n):
                        with spar.reduce():
                            total += 1 / n
                            digits[n % 10] += 1
                            largest = max(largest, n)
    return total, digits, largest, n


def calls_inside_other_code():
    slots, table = [None] * 40, []
    with spar.to_stream():
        for i in range(40):
            name = f"block {i}"
            with spar.stage(replicate=2):
                slots[i] = sum(is_prime(n) for n in range(9 * i))
                row = {"name": name, "primes": [n for n in range(i) if is_prime(n)]}
                if i == 30:
                    break
            table.append(row)
    return slots[:31], table, i, row


def an_items_own_array_and_object():
    rows, springs = np.zeros((12, 9), np.uint8), [Spring(float(n)) for n in range(12)]
    with spar.to_stream():
        for row, spring in zip(rows, springs, strict=True):
            with spar.stage(replicate=2):
                for j in range(len(row)):
                    row[j] = int(abs(spring.swing(50)) * 9)
    return rows.tolist(), springs


def flags_bytes_and_small_integers():
    made = []
    with spar.to_stream():
        for size in range(1, 90, 7):
            with spar.stage(replicate=2):
                flags, signed, data = np.ones(size, bool), np.zeros((2, size), np.int8), bytearray(size)
                wide = np.full(3, size)
                for step in range(2, size):
                    flags[2 * step :: step] = False
                    signed[step % 2, step], data[step] = -step, 255 - step
                count, tail = np.count_nonzero(flags), flags[size // 2 :]
            made.append(repr((flags, signed, data, wide, count, tail)))
    return made


def a_variable_that_the_loop_may_not_assign():
    seen = []
    with spar.to_stream():
        for n in range(40):
            with spar.stage(replicate=2):
                factor = "none"
                divisor = None
                for divisor in range(2, n):
                    if n % divisor == 0:
                        factor = divisor
                        break
            seen.append((factor, divisor))
    return seen


def checksum(data):
    total = 0
    for byte in data:
        total = (31 * total + byte) % 65521
    return total


def inputs_from_code_that_is_not_numeric():
    sums = []
    with spar.to_stream():
        for line in ["12", "x", "27", "97"] * 5:
            with spar.stage(replicate=2):
                try:
                    n = int(line)
                except ValueError:
                    continue
                with io.BytesIO(bytes(range(n))) as file:
                    data = file.read()
                for byte in data:
                    n ^= byte
                key = f"{checksum(line.encode())}"
                for byte in key.encode():
                    n += byte
            sums.append(n)
    return sums


def names_that_hide_globals():
    sums = []
    with spar.to_stream():
        for n in range(20):
            with spar.stage(replicate=2):
                from math import sqrt as is_prime

                match n, 2:
                    case (EXACT, _):
                        total = 0.0
                for k in range(n):
                    total += is_prime(k) * EXACT
            sums.append(total)
    return sums


def variables_that_few_items_assign():
    with spar.to_stream():
        for n in range(2, 98):
            with spar.stage(replicate=2):
                for divisor in range(2, math.isqrt(n) + 1):
                    if (rest := n % divisor) == 0:
                        factor = divisor
                        break
    return divisor, rest, factor


def loops_that_end_in_other_code():
    seen = []
    with spar.to_stream():
        for a in range(1, 60):
            with spar.stage(replicate=2):
                for b in range(a, 40):
                    for c in range(b, 50):
                        if a * a + b * b == c * c and a > 18:
                            return seen, f"{a} {b} {c}"
                    if a * b > 400:
                        label = str(b)
                        break
                else:
                    continue
            seen.append(label)


class Point(namedtuple("Point", "x y")):
    pass


def the_very_tuples_that_it_was_given():
    points, home, seen = [Point(k % 5, 1.0) for k in range(9)], Point(-1, 0.0), []
    with spar.to_stream():
        for n in range(12):
            pairs = [(3, 1.0), (n, 2.0), (3, 1.0)]
            before = pairs[:]
            with spar.stage(replicate=2):
                best = home
                for point in points:
                    if point.x == n:
                        best = point if n else Point(*point)
                pairs[:] = sorted(pairs, reverse=True)
            seen.append(([best is each for each in (home, *points)], [a is b for a in pairs for b in before]))
    return seen


def new_arrays_and_views():
    seen = []
    with spar.to_stream():
        for n in range(5):
            frame = np.arange(6.0)
            with spar.stage(replicate=2):
                view, made = frame[:], np.zeros((2, 3))
                for k in range(n):
                    made[k % 2, k % 3] = view[k]
            seen.append((view is frame, view.base is frame, made.flags.owndata, made))
    return seen


class Model:
    def __init__(self):
        self.__rate = 3.7

    def run(self):
        ends = []
        with spar.to_stream():
            for n in range(1, 200):
                with spar.stage(replicate=2):
                    x = n / 200
                    for _ in range(100):
                        x = self.__rate * x * (1 - x)
                ends.append(x)
        return ends


@pytest.mark.parametrize(
    "function",
    [
        a_test_that_drops_items,
        updates_inside_a_loop,
        calls_inside_other_code,
        an_items_own_array_and_object,
        flags_bytes_and_small_integers,
        a_variable_that_the_loop_may_not_assign,
        inputs_from_code_that_is_not_numeric,
        names_that_hide_globals,
        variables_that_few_items_assign,
        loops_that_end_in_other_code,
        the_very_tuples_that_it_was_given,
        new_arrays_and_views,
    ],
)
def test_it_compiles_and_means_the_same(function, outcomes):
    assert repr(spar.parallel(function)()) == repr(function())
    assert outcomes and all(outcomes)


def test_a_method_reaches_its_private_fields(outcomes):
    assert spar.parallel(Model.run)(Model()) == Model().run()
    assert outcomes == [True] * 199


def mapped(function, values):
    results = []
    with spar.to_stream():
        for x in values:
            with spar.stage(replicate=2):
                ys = [function(x + k) for k in range(4)]
            results.append(ys)
    return repr(results)


EXACT = [
    lambda x: (math.sin(x), math.tan(x), math.exp(x), math.log(x), math.erf(x), math.atan2(x, 0.3)),
    lambda x: (x**2, x**3, x**0.5, x**1.7, 2**x, math.pow(x, 2), math.log(x, 3), math.cbrt(x)),
    lambda x: (np.float64(x) ** 2, np.float32(x) ** 2, np.float32(x) ** 0.5, np.sqrt(x), np.float64(x) ** -1),
    lambda x: (abs(complex(x, 1) ** 2 / complex(1, x)), sum(x / k for k in range(1, 9)), round(x, 3)),
]
APPROXIMATE = [
    lambda x: np.exp(x),
    lambda x: math.hypot(x, 0.3),
    lambda x: math.gamma(x),
    lambda x: cmath.exp(x * 1j),
    lambda x: np.full(300, x).sum(),
    lambda x: np.dot(np.full(40, x), np.full(40, x)),
    lambda x: (np.full(2, x) ** 1.7)[0],
    lambda x: np.full(2, x * 1j + 1).max() * x,
]


@pytest.mark.parametrize("function", [*EXACT, *APPROXIMATE])
def test_only_what_gives_the_last_bit_is_compiled(function, outcomes):
    values = np.random.default_rng(5).uniform(0.01, 9, 3000 if function in EXACT else 50).tolist()
    assert spar.parallel(mapped)(function, values) == mapped(function, values)
    assert outcomes == [True] * len(values) if function in EXACT else not any(outcomes)


def test_numpy_still_warns(outcomes):
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert "inf" in spar.parallel(mapped)(lambda x: np.float64(1) / x, [1.0, -2.0, 1.0])
    assert any(outcomes) and not all(outcomes)


def test_an_int_past_64_bits_is_left_to_the_interpreter(outcomes):
    def power(n):
        return n**9

    assert spar.parallel(mapped)(power, range(200)) == mapped(power, range(200))
    assert any(outcomes) and not all(outcomes)


def test_an_error_comes_from_the_users_line_after_the_earlier_items(outcomes):
    def run(seen):
        with spar.to_stream():
            for n in range(100):
                with spar.stage(replicate=2):
                    total = 0
                    for k in range(3):
                        total += 600 // (n + k - 60)
                seen.append(total)

    ends = []
    for function in (run, spar.parallel(run)):
        with pytest.raises(ZeroDivisionError) as caught:
            function(seen := [])
        ends.append((seen, traceback.extract_tb(caught.tb)[-1][:2]))
    assert ends[0] == ends[1] and any(outcomes)


def test_a_refused_run_is_tried_in_smaller_pieces(outcomes):
    def run():
        results = []
        with spar.to_stream():
            for n in range(60):
                with spar.stage(replicate=1):
                    count = sum(is_prime(k) for k in range(n))
                    size = math.hypot(count, 1)
                results.append(size)
        return results

    assert spar.parallel(run)() == run()
    assert not outcomes[0] and outcomes[-1]


def test_a_new_array_follows_the_order_of_its_model(outcomes):
    def run(frame):
        with spar.to_stream():
            for n in range(2):
                with spar.stage(replicate=2):
                    made = [np.zeros_like(frame) if n else frame * 2 for _ in range(2)]
                yield made[0].strides

    for frame in (np.ones((2, 5)), np.ones((2, 5), order="F")):
        assert [*spar.parallel(run)(frame)] == [*run(frame)]
    assert outcomes[0] and not outcomes[-1]


def test_a_piece_is_not_compiled_for_each_string(outcomes):
    def run():
        with spar.to_stream():
            for job in [(f"job {n}", n) for n in range(100)]:
                with spar.stage(replicate=1), spar.batch(1):
                    name, n = job
                    total = 0
                    for k in range(n):
                        total += k
                yield name, total

    before = worker._compiles()
    assert [*spar.parallel(run)()] == [*run()]
    assert worker._compiles() - before < 2 * worker.FREE_COMPILES and outcomes[-1]


flag = False


def until_a_global(x, _):
    while not flag:
        x = x * 5 % 1024


def until_a_field(x, state):
    while x >= 0 and not state.stop:
        x = x * 5 % 1024


def until_a_cell(x, found):
    for _ in range(10**15):
        if x % 8 == 0 and found[0]:
            break
        if (x := x * 5 % 1024) < 0:
            found[0] = True
            break


def until_its_own_field(_, spring):
    while spring.x > 0:
        spring.swing(1)


@pytest.mark.parametrize("function", [until_a_global, until_a_field, until_a_cell, until_its_own_field])
def test_a_loop_that_waits_for_another_thread_is_interpreted(function):
    assert Screen(function, {})._body(function).is_numeric == (function is until_its_own_field)


def test_no_item_waits_in_a_batch_for_what_an_earlier_one_gives_back(outcomes):
    def run(tokens):
        count = 0
        with spar.to_stream():
            for n in range(500):
                with spar.stage(replicate=1):
                    assert tokens.acquire(timeout=30)
                    found = is_prime(n)
                tokens.release()
                count += found
        return count

    assert spar.parallel(run)(threading.Semaphore(2)) == 95
    assert outcomes == [True] * 500


def test_an_endless_item_after_a_break_is_stopped(outcomes, monkeypatch):
    monkeypatch.setattr(stopping, "STAGE_SECONDS", 60)

    def run(both):
        with spar.to_stream():
            for start in (27, 0):
                with spar.stage(replicate=2):
                    both()
                    n, steps = start, 0
                    while n != 1:
                        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
                if steps:
                    return steps

    before = threading.active_count()
    assert spar.parallel(run)(threading.Barrier(2, timeout=30).wait) == 111
    assert outcomes == [True] and threading.active_count() == before


@pytest.mark.parametrize("endless", [0, -(2**70)])
def test_an_endless_item_does_not_hold_up_those_in_its_batch(endless, outcomes, monkeypatch):
    monkeypatch.setattr(stopping, "STAGE_SECONDS", 0)
    monkeypatch.setattr(batching.Window, "items", property(lambda _: 8, lambda *_: None), raising=False)
    visits = np.zeros((4, 1), int)

    def run():
        with spar.to_stream():
            for i, start in enumerate([6, 7, 27, endless]):
                with spar.stage(replicate=1), spar.batch(4):
                    n, steps = start, 0
                    for k in range(1):
                        visits[i, k] += 1
                    while n != 1:
                        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
                    text = f"{steps}"
                    is_rare = is_prime(steps)
                if steps > 100:
                    return text, is_rare, visits[:3].tolist()

    before = threading.active_count()
    monkeypatch.setattr(worker.NumericWorker, "_holds_out", lambda _, waiting: waiting < 4)
    assert spar.parallel(run)() == ("111", False, [[1]] * 3)
    assert threading.active_count() == before


@pytest.mark.parametrize(
    ("length", "executor", "compiles"), [(9, "auto", 0), (10**7, "auto", 1), (10**6, "thread", 0)]
)
def test_only_a_heavy_stage_is_compiled_and_from_its_first_item(length, executor, compiles, tmp_path):
    (script := tmp_path / "sums.py").write_text(f"""
import sys, spar
with spar.to_stream():
    for i in range(2):
        with spar.stage(replicate=2, executor={executor!r}):
            total = 0
            for k in range({length}):
                total += k
print(total, int("llvmlite" in sys.modules))
""")
    printed = python(f"from spar.cli import main; main(['run', {str(script)!r}])", SPAR_DEVICE="auto")
    assert printed == f"{sum(range(length))} {compiles}\n"


@pytest.mark.parametrize(("size", "is_launched"), [(3, True), (100_000, False)])
def test_arithmetic_on_long_arrays_is_left_to_numpy_at_first(size, is_launched, outcomes):
    def run():
        with spar.to_stream():
            for x in [np.ones(size)]:
                with spar.stage(replicate=2):
                    for _ in range(5):
                        x = x * 0.5 + 1
        return x.tolist()

    assert spar.parallel(run)() == run()
    assert outcomes == [is_launched]


@dataclass
class Link:
    value: int
    rest: object


def test_a_light_walk_is_not_compiled_at_once_over_much_data(monkeypatch):
    def run(chain):
        with spar.to_stream():
            for n in range(3):
                with spar.stage(replicate=2):
                    link = chain
                    while link.value < n:
                        link = link.rest
        return link.value

    monkeypatch.setenv("SPAR_DEVICE", "auto")
    chain, before = None, worker._compiles()
    for value in reversed(range(5000)):
        chain = Link(value, chain)
    assert spar.parallel(run)(chain) == 2 and worker._compiles() == before
    assert spar.parallel(run)(Link(2, None)) == 2 and worker._compiles() > before


def settled(plain, compiled, uses_arrays=False):
    """The share of 3,000 batches that run compiled, given each way's cost."""
    choice, ways = Choice(0.15, uses_arrays), []
    for _ in range(3000):
        ways.append(choice.is_compiled)
        cost = (compiled if choice.is_compiled else plain)._replace(batches=1)
        choice.record(choice.is_compiled, cost, replicas=8, cores=8)
    return sum(ways) / len(ways)


def test_the_quicker_way_is_kept():
    bound_by_the_gil = Cost(items=1, elapsed=0.08, cpu=0.01, native=0)
    assert settled(bound_by_the_gil, Cost(20, 0.01, 0.01, 0.0098)) > 0.99
    assert settled(bound_by_the_gil, Cost(1, 0.02, 0.02, 0.0198), uses_arrays=True) > 0.99
    assert 0 < settled(Cost(100, 0.008, 0.001, 0), Cost(1, 0.03, 0.03, 0.0001)) < 0.01  # a large list
    assert settled(Cost(1000, 0.008, 0.001, 0), Cost(1, 1, 1, 1)) == 0  # too light to gain
    assert settled(Cost(1, 0.01, 0.01, 0), Cost(1, 1, 1, 1), uses_arrays=True) == 0  # NumPy scales already
