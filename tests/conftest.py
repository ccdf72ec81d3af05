import os
import signal
import tempfile
from importlib.util import find_spec

import pytest

# The test modules that cannot even be imported without an extra.
_NEEDS = {"streams/test_cluster*.py": ["distributed"], "spark/test_*.py": ["pyspark", "pyarrow", "pandas"]}

# Subprocesses inherit it too, so no test reads or fills the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="spar-tests-")
os.environ["SPAR_CACHE_DIR"] = _cache.name

# A job that a shell starts in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_make_collect_report(collector):
    for pattern, packages in _NEEDS.items():
        if collector.path.match(pattern) and (missing := [each for each in packages if not find_spec(each)]):
            reason = str(collector.path), 1, f"needs {missing[0]}"
            return pytest.CollectReport(collector.nodeid, "skipped", reason, [])
    return None
