import shutil
import signal
import warnings

import pytest

from tests.kernels.conftest import device  # noqa: F401  (it is a fixture)


@pytest.fixture(scope="package")
def spark():
    """Two task slots, and a second try for a task that fails."""
    from benchmarks.local_spark import local_spark  # here, so that this file loads without PySpark

    if not shutil.which("java"):
        pytest.skip("Spark needs Java 17, which .ci/run installs")
    settings = {"spark.sql.shuffle.partitions": "2", "spark.sql.execution.arrow.maxRecordsPerBatch": "700"}
    # The JVM's optimising compiler would cost more than it saves.
    settings["spark.driver.extraJavaOptions"] = "-XX:TieredStopAtLevel=1"
    handler = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings(action="ignore"), local_spark("local[2,2]", settings) as session:
        yield session
    signal.signal(signal.SIGINT, handler)  # Spark leaves its own behind


@pytest.fixture
def sc(spark):
    return spark.sparkContext


@pytest.fixture(autouse=True)
def new_worker(monkeypatch):
    """For the tests that do a worker's part in this process."""
    monkeypatch.delenv("SPAR_DEVICE", raising=False)
    for table in ("records._records", "tasks._makers", "partitions._warned"):
        monkeypatch.setattr(f"spar.patterns.spark.{table}", {})
