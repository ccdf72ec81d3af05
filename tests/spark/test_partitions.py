"""A worker's part, in this process, held against the function that the plain RDD gives to Spark."""

import os
import pickle
import random
import subprocess
import sys
from dataclasses import dataclass
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest
from pyspark import TaskContext
from pyspark.serializers import CloudPickleSerializer

import spar
from apps.sort_lists import random_lists, shell_sort
from spar.observing import Observer, observers
from spar.patterns import pacing
from spar.patterns.spark import partitions, shipping, tasks
from spar.runtime import loops
from spar.spark import accelerate
from tests.spark.support import Partition, is_compiled, outcome, run


class Launches(Observer):
    def __init__(self):
        self.sizes, self.threads = [], set()

    def entered(self, launches):
        self.sizes += [len(each.items) for each in launches]
        self.threads.add(spar.settings.workers())


@pytest.fixture
def launches():
    observers.append(own := Launches())
    yield own
    observers.remove(own)


@pytest.fixture
def eager(monkeypatch):
    """Under `auto`, a launch always seems to pay."""
    monkeypatch.setattr(pacing.Pace, "pays_for_compiling", lambda self, saving: True)


def agree(build, make_items, **options):
    """Gives the accelerated side's error and warnings."""
    want = outcome(run(build(Partition()), make_items()))
    got = outcome(run(build(accelerate(Partition(), **options)), make_items()))
    assert got[:2] == want[:2]
    return got[1:]


def test_steps_share_one_launch_for_each_chunk(device, launches):
    rdd = accelerate(Partition()).map(lambda x: x * x).filter(lambda x: x % 3)
    results = [*run(rdd.map(lambda x: (x / 2, is_compiled())), iter(range(1000)))]
    assert results == [(x * x / 2, True) for x in range(1000) if x % 3]
    assert sum(launches.sizes) == 1000 and len(launches.sizes) < 20


def test_lists_are_sorted_in_place(device):
    def in_order(values):
        shell_sort(values)
        return values

    assert agree(lambda rdd: rdd.map(in_order), lambda: iter(random_lists(150, 40, 0))) == (None, [])


def test_keys_that_are_strings_compile_once():
    rdd, compiles = accelerate(Partition(), device="cpu").map(lambda kv: (kv[0], is_compiled())), []
    for task in range(3):
        keys = [f"{task} {n}" for n in range(500)]
        assert [*run(rdd, zip(keys, count()))] == [(key, True) for key in keys]
        compiles.append(loops.compiles)
    assert compiles[0] == compiles[2]


def test_a_filter_gives_the_items_themselves():
    items = [[n] for n in range(300)]
    chosen = [*run(accelerate(Partition(), device="cpu").filter(lambda v: v[0] % 2 and is_compiled()), items)]
    assert [*map(id, chosen)] == [*map(id, items[1::2])]


STEPS = [
    ("map", lambda x: x * 3 - 7),
    ("map", lambda x: x / 4 if x % 5 else x),
    ("map", lambda x: x * x * x),
    ("map", lambda x: 1000 // (x - 152)),
    ("map", lambda x: len(str(x))),
    ("map", lambda x: None if x == 413 else x),
    ("filter", lambda x: x % 7),
    ("filter", lambda x: x > 90),
    ("filter", lambda x: "1" in repr(x)),
    ("flatMap", lambda x: [x, x + 1]),
]


@pytest.mark.parametrize("seed", range(24))
def test_random_chains(seed, eager, monkeypatch):
    chance = random.Random(seed)
    steps, size = chance.choices(STEPS, k=chance.randint(1, 4)), chance.choice([0, 1, 63, 64, 129, 700, 5000])
    items = chance.choice([range(size), [chance.randrange(-(2**22), 2**22) for _ in range(size)]])
    monkeypatch.setenv("SPAR_DEVICE", chance.choice(["auto", "cpu"]))
    monkeypatch.setattr(partitions, "CHUNK_BYTES", chance.choice([100, 5000, 2**25]))

    def build(rdd):
        for method, function in steps:
            rdd = getattr(rdd, method)(function)
        return rdd

    agree(build, lambda: items)


def test_an_error_comes_after_the_earlier_results():
    error, _ = agree(lambda rdd: rdd.map(lambda x: 1 // (x - 300)), lambda: range(900), device="cpu")
    assert error[0] is ZeroDivisionError


def test_the_earliest_items_error_wins_over_the_earliest_steps():
    def build(rdd):
        return rdd.map(lambda x: x + 0 // (x - 40)).map(lambda x: [1][x // 30])

    assert agree(build, lambda: range(99), device="cpu")[0][0] is IndexError


def test_an_error_of_the_source_waits_for_its_turn():
    def source():
        yield from range(100)
        raise OSError("torn")

    assert agree(lambda rdd: rdd.map(lambda x: -x), source, device="cpu")[0] == (OSError, "torn")


@pytest.mark.parametrize("device", ["auto", "cpu"])
@pytest.mark.parametrize("period", [3, 150])
def test_code_that_catches_errors_gets_the_later_items(device, period):
    def skipping(results):
        while True:
            try:
                yield next(results)
            except ZeroDivisionError:
                yield "skipped"
            except StopIteration:
                return

    def source():
        return map(lambda x: x + 0 // (x % 500 - 499), range(1200))

    def build(rdd):
        return rdd.map(lambda x: 1000 // (x % period)).mapPartitions(skipping)

    assert not agree(build, source, device=device)[0]


@pytest.mark.parametrize("device", ["auto", "cpu", "python"])
def test_stop_iteration_loses_no_items_silently(device):
    def stop(x):
        if x == 70:
            raise StopIteration
        return x

    assert "STOP_ITERATION" in agree(lambda rdd: rdd.map(stop), lambda: range(99), device=device)[0][1]


def test_ints_past_64_bits():
    error, warned = agree(lambda rdd: rdd.map(lambda x: x**9), lambda: range(400), device="cpu")
    assert not error and "went on in the interpreter" in warned[0]


def test_an_endless_partition_is_read_in_bounded_chunks(monkeypatch):
    monkeypatch.setattr(partitions, "CHUNK_BYTES", 2**20)
    read = count()
    rdd = accelerate(Partition(), device="cpu").map(lambda pair: sum(pair[1]))
    for used, _ in enumerate(islice(run(rdd, ((next(read), [1.5] * 1000) for _ in count())), 500)):
        assert int(repr(read)[6:-1]) - used < 2 * 2**20 / 32_000


def test_large_results_make_chunks_small(launches, monkeypatch):
    monkeypatch.setattr(partitions, "CHUNK_BYTES", 2**20)
    rdd = accelerate(Partition(), device="cpu").map(lambda n: [n] * 4000)
    assert [len(each) for each in run(rdd, range(300))] == [4000] * 300
    assert max(launches.sizes[1:]) < 10


def test_steps_around_one_that_does_not_compile_still_do(eager):
    rdd = accelerate(Partition()).map(lambda x: x + 1).map(lambda x: (x, is_compiled()))
    rdd = rdd.map(lambda pair: (int(str(pair[0])), pair[1])).map(lambda pair: (*pair, is_compiled()))
    with pytest.warns(spar.PerformanceWarning, match="`str` is not among"):
        results = [*run(rdd, range(3000))]
    assert [each[0] for each in results] == [*range(1, 3001)]
    assert results[-1] == (3000, True, True)


def test_side_effects_keep_their_order(capsys, eager):
    def build(rdd):
        return rdd.map(lambda x: x + 1).map(lambda x: print("a", x) or x).filter(lambda x: print("b", x))

    [*run(build(Partition()), range(200))]
    want = capsys.readouterr().out
    outcome(run(build(accelerate(Partition())), range(200)))
    assert capsys.readouterr().out == want


def test_a_named_device_refuses_what_cannot_compile():
    with pytest.raises(spar.CompileError, match=r"test_partitions.py:\d+.*`str` is not among"):
        [*run(accelerate(Partition(), device="cpu").map(lambda x: str(x)), range(9))]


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
    with pytest.raises(spar.SparError, match=r"test_partitions.py:\d+: .*give copies"):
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


def test_later_tasks_and_batches_compile_nothing():
    @dataclass
    class Point:
        x: float

        def doubled(self):
            return 2 * self.x

    serializer = CloudPickleSerializer()
    batch = serializer.dumps([Point(1.0 * n) for n in range(100)])
    rdd = accelerate(Partition(), device="cpu").map(lambda point: (point.doubled(), is_compiled()))
    compiles = []
    for _ in range(3):  # each `loads` gives the class new methods
        results = [*run(rdd, (point for _ in range(9) for point in serializer.loads(batch)))]
        assert results == [(2.0 * n, True) for n in range(100)] * 9
        compiles.append(loops.compiles)
    assert compiles[2] == compiles[1] <= compiles[0] + 1


def test_float32_is_never_interpreted():
    results = run(accelerate(Partition(), float32=True).map(lambda x: x / 3), range(5))
    assert [*results] == [float(np.float32(x) / np.float32(3)) for x in range(5)]


def test_launches_keep_to_the_tasks_cores_and_gpu(launches, monkeypatch):
    gpus = {"gpu": SimpleNamespace(addresses=["3"])}
    task = SimpleNamespace(cpus=lambda: 2, resources=lambda: gpus)
    monkeypatch.setattr(TaskContext, "get", lambda: task)
    monkeypatch.setenv("SPAR_NUM_WORKERS", "16")
    assert [*run(accelerate(Partition(), device="cpu").map(lambda x: -x), range(3))] == [0, -1, -2]
    assert launches.threads == {2} and os.environ["SPAR_NUM_WORKERS"] == "16"
    assert [tasks._allotted({"device": name}) for name in ("cuda", "cuda:1")] == ["cuda:3", "cuda:1"]


def in_new_process(code, rdd, *flags):
    command = [sys.executable, *flags, "-c", f"import pickle, sys\n{code}"]
    function = CloudPickleSerializer().dumps(rdd.func)
    return subprocess.run(command, input=function, capture_output=True, timeout=120)


def test_a_worker_without_spar_says_so():
    code = "sys.modules['spar'] = None; pickle.load(sys.stdin.buffer)"
    message = in_new_process(code, accelerate(Partition()).map(abs)).stderr.decode().splitlines()[-1]
    assert "cannot import spar" in message and f"the driver has spar {shipping.version()}" in message


def test_a_worker_with_another_version_says_so(monkeypatch):
    function = CloudPickleSerializer().dumps(accelerate(Partition()).map(abs).func)
    monkeypatch.setattr(shipping, "version", lambda: "0.0.7")
    with pytest.raises(ImportError, match="has spar 0.0.7, but the driver has spar"):
        pickle.loads(function)


def test_a_light_function_never_starts_the_compiler():
    code = "print(sum(pickle.load(sys.stdin.buffer)(0, range(99))), 'llvmlite' in sys.modules)"
    assert in_new_process(code, accelerate(Partition()).map(lambda x: 2 * x)).stdout == b"9702 False\n"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: accelerate([1]), TypeError, "takes an RDD, not a list"),
        (lambda: accelerate(Partition(), devise="cpu"), TypeError, "no option 'devise'"),
        (lambda: accelerate(Partition(), device="tpu"), spar.DeviceError, "unknown device 'tpu'"),
        (lambda: accelerate(Partition()).map(3), TypeError, "`map` takes a function, not an int"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
