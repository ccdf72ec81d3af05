"""Measures how many of a farm's replicas are busy, and how many cores they get between them."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable

from spar import settings

SAMPLE_SECONDS = 0.25
WORTHWHILE_SECONDS = 20e-6  # of an item; a lighter one would not pay for its way to another process


class Sample:
    def __init__(self) -> None:
        self.began = time.perf_counter()
        self.items = 0
        self.seconds = self.cpu_seconds = self.crowded_seconds = 0.0  # the last, times the busy replicas

    @property
    def busy(self) -> float:
        """Replicas at work, while any is."""
        return self.crowded_seconds / self.seconds

    @property
    def cores(self) -> float:
        return self.busy * min(self.cpu_seconds / self.seconds, 1)


class Load:
    """Replicas add to it without a lock, since a lost count does no harm."""

    def __init__(self, on_sample: Callable[[Sample], None]) -> None:
        self._on_sample = on_sample
        self._own = threading.local()
        self._sample = Sample()

    def close(self) -> None:
        """Lets go of the listener, which holds this."""
        self._on_sample = lambda sample: None

    def begin(self) -> None:
        """Leaves out what this thread has done so far."""
        self._own.cpu_seconds = time.thread_time()

    def record(self, items: int, seconds: float, busy: float) -> None:
        sample, before = self._sample, self._own.cpu_seconds
        self.begin()
        sample.items += items
        sample.seconds += seconds
        sample.crowded_seconds += seconds * busy
        sample.cpu_seconds += self._own.cpu_seconds - before
        if time.perf_counter() - sample.began > SAMPLE_SECONDS and sample.seconds and sample is self._sample:
            self._sample = Sample()
            self._on_sample(sample)


def spare_threads(sample: Sample, replicas: int) -> int:
    """For each caller of a native pool."""
    is_idle = sample.seconds < (time.perf_counter() - sample.began) * replicas / 2
    return settings.workers_each(max(1, math.ceil(sample.cores)) if is_idle else replicas)


def is_held_back_by_the_gil(sample: Sample) -> bool:
    """Several replicas share about one core, and this one has to queue for the GIL."""
    return (
        getattr(sys, "_is_gil_enabled", lambda: True)()
        and settings.workers() > 1
        and sample.busy > 1.5
        and sample.seconds > SAMPLE_SECONDS
        and sample.cores < 1.3
        and sample.cpu_seconds > max(WORTHWHILE_SECONDS * sample.items, 0.2 * SAMPLE_SECONDS)
        and _wait_for_the_gil() > 0.8 * sys.getswitchinterval() < _wait_for_the_gil()
    )


def _wait_for_the_gil() -> float:
    began = time.perf_counter()
    time.sleep(1e-4)
    return time.perf_counter() - began
