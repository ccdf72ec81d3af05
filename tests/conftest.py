import os
import tempfile

# Subprocesses inherit it too, so no test reads or fills the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="spar-tests-")
os.environ["SPAR_CACHE_DIR"] = _cache.name
