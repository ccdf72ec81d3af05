import numpy as np
import pytest

from apps.nbody import SOFTENING, TIME_STEP, state_of, step, two_galaxies

APP = "nbody.py"


def test_a_step_agrees_with_numpy(monkeypatch):
    monkeypatch.setenv("SPAR_DEVICE", "cpu")
    bodies = two_galaxies(75, 1)
    places, speeds = state_of(bodies).transpose(1, 0, 2)
    offsets = places - places[:, None]
    weights = np.array([body.mass for body in bodies]) / ((offsets**2).sum(2) + SOFTENING) ** 1.5
    speeds = speeds + (offsets * weights[..., None]).sum(1) * TIME_STEP
    np.testing.assert_allclose(state_of(step(bodies)), np.stack([places + speeds * TIME_STEP, speeds], 1))


def test_spar_gives_the_same_orbits(app, app_device, tmp_path):
    image = pytest.importorskip("PIL.Image")
    arguments = ("--bodies", 71, "--frames", 3, "--size", 200)
    assert app.digest(*arguments, device=app_device) == app.digest(*arguments, device="python")
    with image.open(tmp_path / "out/nbody.gif") as animation:
        assert (animation.n_frames, animation.size) == (3, (200, 200))


def test_bad_options(app):
    assert "--bodies must be at least 2" in app.complaint("--bodies", 1)
    assert "must name a .gif" in app.complaint("--output", "stars.txt")
