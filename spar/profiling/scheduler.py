"""What the system's scheduler has counted for a thread. Only Linux tells; elsewhere both stay 0."""

from __future__ import annotations

import sys
from contextlib import suppress

if sys.platform == "linux":
    import resource

    def switches() -> int:
        """How often the calling thread has had to wait for something."""
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

else:

    def switches() -> int:
        return 0


def core_wait(native_id: int) -> float:
    """Seconds in which a living thread was ready to run, but had no core."""
    with (
        suppress(OSError, IndexError, ValueError),
        open(f"/proc/self/task/{native_id}/schedstat", "rb") as file,
    ):
        return int(file.read().split()[1]) / 1e9
    return 0.0
