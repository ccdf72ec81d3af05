"""What the tests' functions use. Spark's workers can import this module, but not the tests."""

import warnings
from types import SimpleNamespace

from pyspark import RDD
from pyspark.core.rdd import PipelinedRDD
from pyspark.serializers import CloudPickleSerializer

from spar import settings
from spar.observing import Observer, observers
from spar.spaces import in_kernels
from spar.spark import accelerate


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


class Launches(Observer):
    def __init__(self):
        self.sizes, self.threads = [], set()

    def __enter__(self):
        observers.append(self)
        return self

    def __exit__(self, *error):
        observers.remove(self)

    def entered(self, launches):
        self.sizes += [len(each.items) for each in launches]
        self.threads.add(settings.workers())


def agree(build, make_items, **options):
    """Gives the accelerated side's error and warnings. With a device, it has launched or said why not."""
    want = outcome(run(build(Partition()), make_items()))
    with Launches() as launches:
        got = outcome(run(build(accelerate(Partition(), **options)), make_items()))
    assert got[:2] == want[:2]
    if options.get("device", settings.default_device()) not in ("auto", "python") and want[0]:
        assert launches.sizes or got[2]
    return got[1:]
