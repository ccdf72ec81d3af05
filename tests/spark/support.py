"""What the tests' functions use. Spark's workers can import this module, but not the tests."""

import warnings
from types import SimpleNamespace

from pyspark import RDD
from pyspark.core.rdd import PipelinedRDD
from pyspark.serializers import CloudPickleSerializer

from spar.spaces import in_kernels


def _yes():
    return True


@in_kernels(_yes)
def is_compiled():
    return False


class Partition(PipelinedRDD):
    """Spark's own pipelines without a JVM: `run` does what a task does with one partition."""

    def __init__(self):
        self.func = self.partitioner = self._prev_jrdd = self._prev_jrdd_deserializer = None
        self.ctx = SimpleNamespace(serializer=None)
        self.is_cached, self.is_barrier = True, False  # so that the first function gets the items themselves
        self._jrdd_val, self._jrdd_deserializer = object(), None


def run(rdd: RDD, items):
    """The iterator of results. The function and the items are copies, as on a worker."""
    serializer = CloudPickleSerializer()
    return iter(serializer.loads(serializer.dumps(rdd.func))(0, items))


def outcome(results):
    """The values, with their types, up to an error; that error; and the warnings."""
    values, error = [], None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            values.extend(map(repr, results))
        except Exception as raised:
            error = type(raised), str(raised)
    return values, error, [str(each.message) for each in caught]
