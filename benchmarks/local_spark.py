"""A Spark session on this machine alone, for the benchmark and the tests."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark import SparkContext
from pyspark.sql import SparkSession


@contextmanager
def local_spark(master: str, settings: dict[str, str] | None = None) -> Iterator[SparkSession]:
    """It listens on 127.0.0.1 only, and its workers import this checkout. Its JVM ends with the block."""
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    before = dict(os.environ)
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", PYTHONPATH=paths)
    with TemporaryDirectory(prefix="spar-spark-") as folder:
        own = {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "OFF",
            "spark.local.dir": folder,
            "spark.sql.warehouse.dir": folder,
        }
        try:
            session = SparkSession.builder.master(master).config(map=own | (settings or {})).getOrCreate()
        finally:
            os.environ.clear()
            os.environ.update(before)
        gateway = SparkContext._gateway
        try:
            yield session
        finally:
            session.stop()
            gateway.shutdown()
            gateway.proc.stdin.close()  # at which the JVM exits
            gateway.proc.wait()
            SparkContext._gateway = SparkContext._jvm = None
