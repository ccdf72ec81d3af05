"""The plain Python population is the oracle: a scenario runs there and on a device."""

import warnings

import pytest

import spar
from spar.patterns.population.instances import fields_of
from spar.patterns.population.plain import Plain
from spar.runtime import loops
from tests.kernels.conftest import describe, device, gpu  # noqa: F401  (they are fixtures)


def shown(world, value, dead):
    """With a number in the place of each object, so that identities can be compared between worlds."""
    if value in world:
        return type(value).__name__, world.id(value)
    if isinstance(value, list | tuple):
        return type(value).__name__, [shown(world, item, dead) for item in value]
    if repr(value).startswith("<destroyed"):
        return repr(value), dead.setdefault(id(value), (len(dead), value))[0]
    return "a population" if isinstance(value, spar.Population) else describe(value)


def dump(world):
    """Every field of every object, as the host sees it."""
    dead, rows = {}, []
    for obj in world[object]:
        names = {*getattr(obj, "__dict__", ()), *fields_of(obj)}
        names |= {name for cls in type(obj).__mro__ for name in vars(cls).get("__slots__", ())}
        fields = {name: shown(world, getattr(obj, name, "unset"), dead) for name in sorted(names)}
        rows.append((type(obj).__name__, world.id(obj), fields))
    return rows


class Worlds:
    def __init__(self, monkeypatch):
        self.interpreted, run = 0, Plain.run

        def spy(plain, call):
            self.interpreted += 1
            return run(plain, call)

        monkeypatch.setattr(Plain, "run", spy)
        monkeypatch.setattr(loops, "_loops", {})  # a call warns only once

    def both(self, scenario, name=None):
        """Asserts the same answer or error, and the same world afterwards. Gives the former."""
        outcomes = []
        for world in (spar.Population("python"), spar.Population(name)):
            self.interpreted = 0
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                try:
                    answer = scenario(world)
                    seen = shown(world, answer, {})
                except (spar.CompileError, spar.DeviceError):
                    raise
                except Exception as error:
                    answer, seen = error, (type(error), str(error))
            outcomes.append((seen, dump(world)))
        self.warnings = [str(each.message) for each in caught if each.category is spar.PerformanceWarning]
        assert outcomes[1][0] == outcomes[0][0]
        assert outcomes[1][1] == outcomes[0][1]
        self.world = world
        return answer

    def same(self, scenario, warns=None, name=None):
        """Unless it `warns`, every call must have run compiled."""
        if isinstance(answer := self.both(scenario, name), Exception):
            raise answer
        if warns:
            assert self.interpreted and any(warns in each for each in self.warnings), self.warnings
        else:
            assert not self.interpreted and not self.warnings and self.world.device != "python"
        return answer

    def raise_alike(self, kind, scenario):
        """Compiled code must have found the error: only the call that raises it is interpreted."""
        error = self.both(scenario)
        assert type(error) is kind, repr(error)
        assert self.interpreted == 1 and not self.warnings
        return error

    def refused(self, scenario, reason):
        """An error on a named device, and under `auto` the interpreter's answer."""
        with pytest.raises(spar.CompileError, match=reason):
            scenario(spar.Population("cpu"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("spar.patterns.population.director.COMPILE_SECONDS", 0.0)
            self.same(scenario, warns="runs in the interpreter", name="auto")


@pytest.fixture
def worlds(device, monkeypatch):  # noqa: F811
    return Worlds(monkeypatch)


@pytest.fixture
def cpu_worlds(monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "cpu")
    return Worlds(monkeypatch)
