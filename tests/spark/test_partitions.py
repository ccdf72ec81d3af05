"""A worker's part, in this process, held against the function that the plain RDD gives to Spark."""

import os
import pickle
import random
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pyspark import TaskContext
from pyspark.serializers import CloudPickleSerializer

import spar
from apps.sort_lists import random_lists, shell_sort
from spar import edition
from spar.patterns import pacing
from spar.patterns.spark import partitions, tasks
from spar.runtime import loops
from spar.spark import accelerate
from tests.spark.support import Launches, Partition, agree, is_compiled, outcome, run


@pytest.fixture
def launches():
    with Launches() as own:
        yield own


@pytest.fixture
def eager(monkeypatch):
    """Under `auto`, a launch always seems to pay."""
    monkeypatch.setattr(pacing.Pace, "pays_for_compiling", lambda self, saving: True)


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
    assert "cannot import spar" in message and f"driver has {edition.described(edition.EDITION)}" in message


def test_a_worker_with_another_version_says_so(monkeypatch):
    function = CloudPickleSerializer().dumps(accelerate(Partition()).map(abs).func)
    monkeypatch.setattr(edition, "EDITION", (edition.EDITION[0], "source 007"))
    with pytest.raises(ImportError, match=r"has spar.* \(source 007\), but the driver has spar"):
        pickle.loads(function)


def test_a_worker_may_have_spar_as_a_zip(tmp_path):
    root = Path(spar.__file__).parents[1]
    with zipfile.ZipFile(tmp_path / "spar.zip", "w") as archive:
        for file in root.glob("spar/**/*.py"):
            archive.write(file, file.relative_to(root))
    code = f"sys.path.insert(0, {archive.filename!r}); pickle.load(sys.stdin.buffer); print(sys.modules)"
    assert b"spar.zip/spar/edition.py" in in_new_process(code, accelerate(Partition()).map(abs)).stdout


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
