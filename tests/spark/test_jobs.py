"""Whole jobs on a real Spark. `is_compiled` says of each item whether a worker ran it in a kernel."""

import operator
import os
import runpy
import signal
import sys
from argparse import Namespace

import pytest
from py4j.protocol import Py4JJavaError
from pyspark import RDD
from pyspark.accumulators import AddingAccumulatorParam
from pyspark.errors import PythonException

import spar
from apps.pi import is_inside
from benchmarks import spark as benchmark
from spar.spark import accelerate, filter_in_arrow, map_in_arrow
from tests.spark.support import is_compiled

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")


def test_steps_are_lazy_fused_and_compiled_on_the_workers(sc):
    def worker(results):
        from spar.runtime import loops

        yield os.getpid(), [*results], loops.compiles

    sc.setJobGroup("lazy", "")
    rdd = accelerate(sc.range(3000), device="cpu").map(lambda x: x * x).filter(lambda x: x % 3)
    rdd = rdd.map(lambda x: (x, is_compiled()))
    assert len(rdd.func.__closure__[0].cell_contents.steps) == 3
    assert not sc.statusTracker().getJobIdsForGroup("lazy")
    pids, parts, compiles = zip(*rdd.mapPartitions(worker).collect(), strict=True)
    assert sum(parts, []) == [(x * x, True) for x in range(3000) if x % 3]
    assert os.getpid() not in pids and all(compiles)


def test_auto_goes_over_to_compiled_code(sc):
    rdd = accelerate(sc.range(10**6)).map(lambda n: (is_inside(0, n), is_compiled()))
    counts = rdd.countByValue()
    assert counts[True, True] + counts[True, False] == spar.PArray.new(10**6, lambda n: is_inside(0, n)).sum()
    assert counts[True, True] > counts[True, False]


def test_other_methods_are_the_plain_rdds(spark, sc):
    def uses(rdd):
        pairs = rdd.map(lambda x: (x % 5, x)).cache()
        keyed = pairs.partitionBy(3)
        yield pairs.reduceByKey(operator.add).map(lambda pair: pair[1] / 2).sortBy(float).collect()
        yield keyed.filter(lambda pair: pair[1] > 9).partitioner == keyed.partitioner
        yield keyed.map(lambda pair: pair).filter(bool).partitioner
        yield pairs.is_cached, str(pairs.getStorageLevel()), pairs.setName("pairs").name(), pairs.first()
        yield sc.union([pairs, rdd]).count(), sc.range(50).zip(pairs).take(2), (rdd + rdd).count()
        yield spark.createDataFrame(pairs, "a long, b long").head(), pairs.mapValues(str).lookup(1)
        yield pairs.unpersist().is_cached, rdd.getNumPartitions()

    assert [*uses(accelerate(sc.range(50), device="cpu"))] == [*uses(sc.range(50))]


def test_rdds_made_by_other_methods_stay_accelerated(sc):
    rdd = accelerate(sc.range(40), device="cpu").flatMap(lambda x: [x, x]).repartition(2)
    (part,) = rdd.randomSplit([1])
    assert isinstance(part, RDD)
    assert part.map(lambda x: is_compiled()).collect() == [True] * 80
    assert rdd.barrier().mapPartitions(iter).map(lambda x: is_compiled()).collect() == [True] * 80


def test_an_action_ties_no_later_job(sc):
    weights = [1]
    rdd = accelerate(sc.range(40), device="cpu").map(lambda x: weights[0] * is_compiled())
    assert rdd.fold(0, lambda total, x: weights.append(x) or total + x) == 0
    assert rdd.sum() == 40


def test_a_cached_step_is_not_done_again(sc):
    calls = sc.accumulator(0)
    counted = accelerate(sc.range(30)).map(lambda x: calls.add(1) or x).cache()
    assert (counted.map(lambda x: -x).sum(), counted.filter(bool).count(), calls.value) == (-435, 29, 30)


def test_broadcast_variables_and_accumulators_compile(sc):
    weights, total, compiled = sc.broadcast([3, 5, 7]), sc.accumulator(10), sc.accumulator(0)

    def visit(x):
        total.add(x * weights.value[x % 3])
        compiled.add(int(is_compiled()))

    accelerate(sc.range(1000), device="cpu").filter(lambda x: x % 2).foreach(visit)
    assert (total.value, compiled.value) == (10 + sum(x * (3 + x % 3 * 2) for x in range(1, 1000, 2)), 500)


def test_other_accumulators_count_as_on_the_plain_rdd(sc):
    class Digits(AddingAccumulatorParam):
        def addInPlace(self, total, term):
            return (3 * total + term) % 1009

    def counts(rdd):
        calls, digits = sc.accumulator(0), sc.accumulator(0, Digits(0))
        rdd.foreach(lambda x: digits.add(x))
        taken = rdd.map(lambda x: calls.add(1) or x).map(lambda x: x + 1).take(3)
        return taken, calls.value, digits.value

    assert counts(accelerate(sc.range(500, numSlices=1), device="cpu")) == counts(sc.range(500, numSlices=1))


SHAPES = """\
import math
from dataclasses import dataclass
from tests.spark.support import is_compiled

@dataclass
class Point:
    x: float
    y: float

    def length(self):
        return math.sqrt(self.x * self.x + self.y * self.y)
"""
JOB = """\
points = spar.spark.accelerate(sc.parallelize([Point(3.0 * n, 4.0 * n) for n in range(200)]), device="cpu")
rdd = points.filter(lambda p: p.x > 0).map(lambda p: (Point(p.length(), 0.0), is_compiled()))
"""


def check_lengths(names):
    assert names["rdd"].collect() == [(names["Point"](5.0 * n, 0.0), True) for n in range(1, 200)]


def test_a_script_that_the_workers_do_not_have(sc, tmp_path):
    (script := tmp_path / "job.py").write_text(f"{SHAPES}{JOB}rdd.id()  # which pickles its functions\n")
    names = runpy.run_path(str(script), {"sc": sc, "spar": spar}, "__main__")
    script.unlink()
    check_lengths(names)


@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_a_notebook(sc, magic, monkeypatch, tmp_path):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which the shell replaces
    config = Config(HistoryManager={"enabled": False})  # it would be saved at exit, when its folder is gone
    shell = InteractiveShell.instance(user_ns={"sc": sc, "spar": spar}, config=config)
    try:
        for cell in (SHAPES, magic + JOB):
            shell.run_cell(cell).raise_error()
        check_lengths(shell.user_ns)
    finally:
        shell.cleanup()
        InteractiveShell.clear_instance()


def test_a_function_that_spar_has_rewritten(sc):
    @spar.parallel
    def triangle(n):
        total = 0
        with spar.pure():
            for k in range(n):
                with spar.reduce():
                    total += k
        return total, is_compiled()

    assert accelerate(sc.range(5), device="cpu").map(triangle).collect()[-1] == (6, True)


def test_a_task_uses_only_its_own_core(sc):
    def threads(results):
        from spar.devices.cpu import pool

        yield sum(results), pool.shared()._helpers

    rdd = accelerate(sc.range(10**5), device="cpu").map(lambda n: sum(k * n % 7 for k in range(500)) >= 0)
    assert rdd.mapPartitions(threads).collect() == [(50_000, 0)] * 2


def rows(frame):
    return [*map(tuple, frame.collect())]


def test_frames(spark):
    data = [(n if n % 7 else None, n / 4, f"row {n}", [*range(n % 4)]) for n in range(2000)]
    frame = spark.createDataFrame(data, "n int, x double, `the.name` string, items array<long>")

    def function(n, items):
        return None if n is None else n * n, [item / 2 for item in items], is_compiled()

    made = map_in_arrow(
        frame,
        function,
        "square long, halves array<double>, compiled boolean not null",
        columns=["n", "items"],
        where=lambda n, items: len(items) != 2,
        keep="the.name",
        device="cpu",
    )
    assert made.columns == ["the.name", "square", "halves", "compiled"]
    assert not made.schema["compiled"].nullable
    assert rows(made) == [(row[2], *function(row[0], row[3])[:2], True) for row in data if len(row[3]) != 2]
    chosen = filter_in_arrow(frame, lambda x: x % 1 == 0 and is_compiled(), columns="x", device="cpu")
    assert (chosen.schema, rows(chosen)) == (frame.schema, data[::4])


def test_bad_frames(spark):
    frame = spark.range(3).selectExpr("id", "id as a", "id as a")
    with pytest.raises(ValueError, match="no column named 'b': it has id, a, a"):
        map_in_arrow(frame, abs, "c long", columns="b")
    with pytest.raises(ValueError, match="several columns named 'a'"):
        filter_in_arrow(frame, bool, columns="a")
    with pytest.raises(TypeError, match=r"test_jobs.py:\d+: .* cannot take the columns \(id, a, a\)"):
        map_in_arrow(frame, lambda x: x, "c long")
    with pytest.raises(TypeError, match="needs at least one named field, .* not 'long'"):
        map_in_arrow(frame, abs, "long", columns="id")
    with pytest.raises(TypeError, match="takes a DataFrame first"):
        map_in_arrow(frame.rdd, abs, "c long")
    with pytest.raises(TypeError, match="For a DataFrame, use spar.spark.map_in_arrow"):
        accelerate(frame)


def test_the_benchmark_checks_each_contender(spark, capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.harness.measure", lambda contender, runs: (1.0, contender.run()))
    monkeypatch.setattr(benchmark, "find_spec", lambda name: None)  # Numba takes seconds to compile
    sizes = {"lists": [(9, 20)], "points": [99], "items": [9]}
    benchmark.compare(spark, Namespace(runs=1, only=benchmark.WORKS, device="auto", **sizes))
    assert capsys.readouterr().out.count("| identical |") == 8


# A worker ends with a task that fails, and its successor starts slowly. So these come last.


def test_a_killed_workers_items_are_done_again_and_count_once(sc, tmp_path):
    seen, grave = sc.accumulator(0), tmp_path / "killed"

    def die_once(results):
        for result in results:
            if result[0] == 7000 and not grave.exists():
                grave.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            seen.add(1)
            yield result

    rdd = accelerate(sc.range(10_000), device="cpu").map(lambda x: (x, x / 3, is_compiled()))
    assert rdd.mapPartitions(die_once).collect() == [(x, x / 3, True) for x in range(10_000)]
    assert grave.exists() and seen.value == 10_000


def test_an_exception_reaches_the_driver_with_its_line(spark, sc):
    def fail(x):
        return 1 // (x - 70)

    place = rf'test_jobs.py", line {fail.__code__.co_firstlineno + 1}, in fail[\s\S]*ZeroDivisionError'
    rdd = accelerate(sc.range(99, numSlices=1), device="cpu").map(fail)
    assert rdd.take(2) == [-1, -1]
    with pytest.raises((Py4JJavaError, PythonException), match=place):
        rdd.count()
    with pytest.raises(PythonException, match=place):
        map_in_arrow(spark.range(0, 99, 1, 1), fail, "y long").count()
