import hashlib

import numpy as np
import pytest
from PIL import Image

from apps.mandelbrot import colour, escape_time, render

APP = "mandelbrot.py"


@pytest.mark.parametrize(("c", "steps"), [(0, 50), (-1, 50), (-2, 50), (1j, 50), (3, 0), (1, 2), (0.5, 4)])
def test_known_points(c, steps):
    assert escape_time(c.real, c.imag, 50) == steps


def test_the_set_has_its_known_area():
    counts = render(120, 500)
    assert (counts == 500).mean() * 3 * 3 == pytest.approx(1.5066, abs=0.05)


def test_the_view_and_the_progress():
    arrivals = []
    counts = render(24, 50, advance=lambda: arrivals.append(1))
    assert len(arrivals) == 24
    assert np.flatnonzero(counts[12] == 50).tolist() == list(range(1, 20))  # the real axis from -2 to 0.25
    assert np.array_equal(counts[1:], counts[:0:-1])


def test_colours_do_not_depend_on_the_iterations():
    few = colour(np.array([[0, 5, 9, 10]]), 10)
    many = colour(np.array([[0, 5, 9, 2**31 - 1]]), 2**31 - 1)
    assert np.array_equal(few, many)
    assert len(np.unique(few[0], axis=0)) == 4


def test_writes_the_picture_and_its_digest(app, tmp_path):
    counts = render(33, 40)
    assert app.digest("--size", 33, "--iterations", 40) == hashlib.sha256(counts).hexdigest()
    with Image.open(tmp_path / "out/mandelbrot.png") as picture:
        assert np.array_equal(np.asarray(picture).sum(axis=2) == 0, counts == 40)


@pytest.mark.parametrize("arguments", [("--size", 67), ("--size", 67, "--batch", 8), ("--size", 1)])
def test_spar_gives_the_same_image(app, app_device, arguments):
    assert app.digest(*arguments, device=app_device) == app.digest(*arguments)


@pytest.mark.parametrize(
    ("option", "value"), [("--size", 0), ("--iterations", 2**31), ("--batch", 0), ("--output", "a.txt")]
)
def test_bad_options(app, option, value):
    assert f"{option} must" in app.complaint(option, value)


def test_unwritable_output(app, tmp_path):
    (tmp_path / "out").touch()
    assert "cannot write" in app.complaint("--size", 4)
