"""What the tests of `PArray` share."""

import contextlib
import warnings

import numpy as np
import pytest

import spar
from spar.patterns.parray import folding, scattering, sweeps
from tests.kernels.conftest import describe, has_gpu

SIZES = (0, 1, 37, 2500)  # none, less than a vector, a partial one, and chunks of chunks


def numbers(dtype, shape, seed=0):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return random.integers(max(np.iinfo(dtype).min, -100), 100, shape).astype(dtype)
    values = random.normal(size=shape)
    if dtype.kind == "c":
        values = values + 1j * random.normal(size=shape)
    return values > 0 if dtype.kind == "b" else values.astype(dtype)


def assert_same(got, want):
    """Types, shapes and bits."""
    assert describe(np.asarray(got) if isinstance(got, spar.PArray) else got) == describe(want)


class Watch:
    """Sees how the work inside a `with` is done."""

    def __init__(self, oracle, monkeypatch):
        self._oracle, self.in_order = oracle, 0
        monkeypatch.setattr(sweeps, "CORE_CHUNK", 16)
        for module, name in (
            (folding, "_fold_in_order"),
            (folding, "_scan_in_order"),
            (scattering, "_one_by_one"),
        ):
            monkeypatch.setattr(module, name, self._counting(getattr(module, name)))

    def _counting(self, function):
        def counted(*args):
            self.in_order += 1
            return function(*args)

        return counted

    @property
    def launches(self):
        return len(self._oracle.launches)

    @contextlib.contextmanager
    def compiled(self, launches=None, in_order=False):
        """Nothing is interpreted or warned of. `in_order` is None where it depends on the device."""
        self._oracle.launches.clear()
        self._oracle.interpreted = self.in_order = 0
        with warnings.catch_warnings(action="error", category=spar.PerformanceWarning):
            yield
        assert not self._oracle.interpreted
        assert self.launches if launches is None else self.launches == launches
        assert in_order is None or bool(self.in_order) == in_order
        assert not any(schedule.in_order for _, schedule, *_ in self._oracle.launches)


@pytest.fixture
def watch(device, oracle, monkeypatch):
    if device == "cuda" and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    return Watch(oracle, monkeypatch)


@pytest.fixture
def cpu_watch(cpu_oracle, monkeypatch):
    return Watch(cpu_oracle, monkeypatch)
