import pytest

from apps.planets import DISC_MASS, Body, Planet, advance, make_space
from spar import devices

APP = "planets.py"
ARGUMENTS = ("--bodies", 60, "--steps", 50, "--seed", 1)


def test_bodies_merge_and_keep_their_mass_and_momentum():
    def totals():
        return space.sum(Body, "mass"), space.sum(Body, lambda body: body.mass * body.velocity.x)

    space, star = make_space(500, 0, "cpu")
    before = totals()
    for _ in range(100):
        advance(space)
    assert space.count(Planet) < 480 and star in space and before[0] == pytest.approx(1 + DISC_MASS)
    assert totals() == pytest.approx(before, abs=1e-12)


def test_spar_gives_the_same_planets(app, app_device):
    assert app.digest(*ARGUMENTS, device=app_device) == app.digest(*ARGUMENTS, device="python")


def test_opencl_does_too(app):
    if not devices.accelerators("opencl"):
        pytest.skip("no OpenCL device")
    assert app.digest(*ARGUMENTS, device="opencl") == app.digest(*ARGUMENTS, device="cpu")


def test_bad_options(app):
    assert "--bodies must be at least 1" in app.complaint("--bodies", 0)
