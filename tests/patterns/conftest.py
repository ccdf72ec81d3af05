"""The kernels' oracle, and a comparison of `spar.map` and its like with the built-ins."""

import numpy as np
import pytest

import spar
from spar.patterns import callees
from tests.kernels.conftest import (  # noqa: F401  (they are fixtures)
    Oracle,
    cpu_oracle,
    describe,
    describe_fixture,
    device,
    gpu,
    oracle,
)
from tests.patterns.parray_support import cpu_watch, watch  # noqa: F401


def plain_map(function, *collections):
    values = list(map(function, *collections))
    return np.array(values) if all(type(each) is np.ndarray for each in collections) else values


def plain_filter(function, items):
    if type(items) is np.ndarray:
        return items[[bool(function(item)) for item in items]]
    return list(filter(function, items))


def plain_foreach(function, items):
    for item in items:
        function(item)


BUILT_INS = {"map": plain_map, "filter": plain_filter, "foreach": plain_foreach}


def sharing(value, numbers):
    """Equal where the same places hold one and the same list or object."""
    if isinstance(value, tuple):
        return [sharing(part, numbers) for part in value]
    if not (isinstance(value, list) or (hasattr(value, "__dict__") and not callable(value))):
        return None
    if id(value) in numbers:
        return numbers[id(value)]
    numbers[id(value)] = len(numbers)
    return [sharing(part, numbers) for part in (value if isinstance(value, list) else vars(value).values())]


class Twins:
    def __init__(self, spy):
        self.oracle = spy

    def agree(self, name, *args):
        """Asserts the same result or error, and the same arguments afterwards, identities included."""
        want, got = self.oracle.both(BUILT_INS[name], *args, compiled=getattr(spar, name))
        assert describe(got) == describe(want)
        if isinstance(want[0], Exception):
            assert got[0].args == want[0].args
        assert sharing(got, {}) == sharing(want, {})
        return got[0]

    def compiled(self, name, *args):
        """The same, and that all of it ran compiled and in parallel."""
        result, spy = self.agree(name, *args), self.oracle
        if isinstance(result, Exception):
            raise result
        assert spy.launches and not spy.warnings and not spy.interpreted
        assert not any(schedule.in_order for _, schedule, *_ in spy.launches)
        return result


@pytest.fixture
def unknown_functions(monkeypatch):
    monkeypatch.setattr(callees, "_callees", {})


@pytest.fixture
def twins(oracle, unknown_functions):  # noqa: F811
    return Twins(oracle)


@pytest.fixture
def cpu_twins(cpu_oracle, unknown_functions):  # noqa: F811
    return Twins(cpu_oracle)


@pytest.fixture
def auto_twins(monkeypatch, unknown_functions):
    monkeypatch.setenv("SPAR_DEVICE", "auto")
    return Twins(Oracle(monkeypatch))
