import pytest

from spar import devices

APP = "wator.py"
ARGUMENTS = ("--size", 24, "--steps", 70, "--seed", 3)


def test_spar_gives_the_same_ocean(app, app_device, tmp_path):
    image = pytest.importorskip("PIL.Image")
    assert app.digest(*ARGUMENTS, device=app_device) == app.digest(*ARGUMENTS, device="python")
    with image.open(tmp_path / "out/wator.gif") as animation:
        assert (animation.n_frames, animation.size) == (71, (504, 504))
    with image.open(tmp_path / "out/wator-populations.png") as plot:
        assert {(250, 200, 60), (235, 70, 70)} <= {colour for _, colour in plot.getcolors(2**16)}


def test_opencl_and_plain_python_agree(app):
    if not devices.accelerators("opencl"):
        pytest.skip("no OpenCL device")
    assert app.digest(*ARGUMENTS, device="opencl") == app.digest(*ARGUMENTS) != app.digest(*ARGUMENTS[:4])


@pytest.mark.parametrize("size", [1, 2])
def test_a_torus_so_small_that_neighbours_coincide(app, size):
    arguments = ("--size", size, "--steps", 20, "--seed", 6)
    assert app.digest(*arguments, device="cpu") == app.digest(*arguments, device="python")


def test_bad_options(app):
    assert "--size must be at least 1" in app.complaint("--size", 0)
    assert "cannot write" in app.complaint("--size", 3, "--steps", 0, "--output", "/dev/null/ocean.gif")
