"""The shell sort and π of apps/, and functions that do little, through Spark on this machine's cores."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import SparkSession

import spar
from apps.pi import is_inside
from apps.sort_lists import random_lists, shell_sort
from benchmarks.harness import Contender, Mismatch, Skipped, Table, options, pair, peer, positive, unchecked
from benchmarks.local_spark import local_spark
from spar import settings

WORKS = ("sort", "collect", "pi", "light")
MANY_NUMBERS = 10**6  # from which the plain RDD is timed only once


def equal(expected: Any, result: Any) -> str:
    if expected != result:
        raise Mismatch("the results differ")
    return "identical"


def in_order(values: list[int]) -> list[int]:
    shell_sort(values)
    return values


def digest(values: list[int]) -> int:
    total = 0
    for value in values:
        total = (31 * total + value) & 0xFFFFFFFF
    return total


def by_numba(lists: RDD) -> list[list[int]]:
    def sort(part: Iterator[list[int]]) -> list[list[int]]:
        if every := [*part]:
            peer("objects_numba.sort_all", "shell", every)()
        return every

    if not find_spec("numba"):
        raise Skipped("numba is not installed")
    return lists.mapPartitions(sort).collect()


def plain(run: Callable[[], Any], amount: int, warm_up: Callable[[], Any]) -> Contender:
    return Contender("plain RDD", run, equal, rehearsal=warm_up if amount >= MANY_NUMBERS else None)


def sorts(spark: SparkSession, table: Table, count: int, length: int, works: list[str], device: str) -> None:
    """The lists wait in Spark's memory."""
    parts = spark.sparkContext.defaultParallelism
    lists = spark.sparkContext.parallelize(random_lists(count, length, 0), parts).map(list).cache()
    fast = spar.spark.accelerate(lists, device=device)
    size = f"{count} lists of {length}"
    if "sort" in works:
        frame = lists.map(lambda values: (values,)).toDF("values array<long>").cache()
        digests = spar.spark.map_in_arrow(frame, lambda v: digest(in_order(v)), "digest long", device=device)
        contenders = [
            Contender("accelerate", lambda: fast.map(in_order).map(digest).collect()),
            Contender("map_in_arrow", lambda: digests.select("*").toArrow()[0].to_pylist(), equal),
            Contender("plain RDD, only reading them", lambda: lists.map(len).collect(), unchecked),
            plain(lambda: lists.map(in_order).map(digest).collect(), count * length, lists.count),
        ]
        table.compare(f"shell sort and digest, {size}", contenders)
        frame.unpersist()
    if "collect" in works:
        contenders = [
            Contender("accelerate", lambda: fast.map(in_order).collect()),
            Contender("Numba in mapPartitions", partial(by_numba, lists), equal),
            Contender("plain RDD, only copying them", lambda: lists.map(lambda v: v).collect(), unchecked),
            plain(lambda: lists.map(in_order).collect(), count * length, lists.count),
        ]
        table.compare(f"shell sort and collect, {size}", contenders)
    lists.unpersist()


def numpy_inside(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """`is_inside` with seed 0, rewritten for arrays."""

    def mix(x: np.ndarray) -> np.ndarray:
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
        x = (x ^ x >> 27) * 0x94D049BB133111EB
        return x ^ x >> 31

    step = 0x9E3779B97F4A7C15
    seeded = mix(np.array([step], np.uint64))
    for batch in batches:
        state = mix((seeded ^ batch[0].to_numpy().view(np.uint64)) + step)
        x, y = ((mix(mix((state ^ axis) + step)) >> 11) / 2**53 for axis in (0, 1))
        yield pa.record_batch([pa.array(x * x + y * y < 1.0)], ["inside"])


def pi(spark: SparkSession, table: Table, count: int, device: str) -> None:
    points, frame, inside = spark.sparkContext.range(count), spark.range(count), partial(is_inside, 0)

    def by_arrow() -> int:
        return spar.spark.map_in_arrow(frame, inside, "inside boolean", device=device).where("inside").count()

    def by_numpy() -> int:
        return frame.mapInArrow(numpy_inside, "inside boolean").where("inside").count()

    def by_rdd() -> int:
        return spar.spark.accelerate(points, device=device).filter(inside).count()

    contenders = [
        Contender("map_in_arrow", by_arrow),
        Contender("accelerate", by_rdd, equal),
        Contender("NumPy in mapInArrow", by_numpy, equal),
        Contender(
            "mapInArrow, only copying", lambda: frame.mapInArrow(lambda b: b, "id long").count(), unchecked
        ),
        plain(lambda: points.filter(inside).count(), count, spark.sparkContext.range(2).count),
    ]
    table.compare(f"π, {count} points", contenders)


def light(spark: SparkSession, table: Table, count: int, device: str) -> None:
    numbers = spark.sparkContext.range(count).map(float).cache()
    works: dict[str, Callable[[Any], Any]] = {
        "`2.0 * x`": lambda rdd: rdd.map(lambda x: 2.0 * x).sum(),
        "`len(str(x))`": lambda rdd: rdd.map(lambda x: len(str(x))).sum(),
    }
    for name, work in works.items():
        contenders = [
            Contender("accelerate", partial(work, spar.spark.accelerate(numbers, device=device))),
            Contender("plain RDD", partial(work, numbers), equal),
        ]
        table.compare(f"{name}, {count} floats", contenders)
    numbers.unpersist()


def compare(spark: SparkSession, args: Namespace) -> None:
    table = Table(args.runs, ["pyspark", "pyarrow", "numba"])
    for count, length in args.lists if {"sort", "collect"} & {*args.only} else ():
        sorts(spark, table, count, length, args.only, args.device)
    for count in args.points if "pi" in args.only else ():
        pi(spark, table, count, args.device)
    for count in args.items if "light" in args.only else ():
        light(spark, table, count, args.device)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=[*WORKS], help="works")
    parser.add_argument(
        "--lists", type=pair, nargs="+", default=[(1000, 10_000), (100, 100)], help="x length"
    )
    parser.add_argument("--points", type=positive, nargs="+", default=[10**7, 10**4], help="of π")
    parser.add_argument(
        "--items", type=positive, nargs="+", default=[10**7, 10**3], help="of light functions"
    )
    parser.add_argument("--device", default="auto", help="spar's")
    args = parser.parse_args()

    own = {"spark.driver.memory": "4g", "spark.executorEnv.NUMBA_NUM_THREADS": "1"}  # each task has one core
    with local_spark(f"local[{settings.workers()}]", own) as spark:
        compare(spark, args)


if __name__ == "__main__":
    main()
