import hashlib
import math

import numpy as np
import pytest

pytest.importorskip("cv2")  # it has no free-threaded build

import cv2

from apps.ray_tracer import (
    CYCLE,
    SUN,
    Sphere,
    Vec3,
    develop,
    nearest,
    refract,
    render,
    scene,
    sky,
    sunshine,
    trace,
)

APP = "ray_tracer.py"
ORIGIN, AHEAD, WHITE = Vec3(0.0, 0.0, 0.0), Vec3(0.0, 0.0, 1.0), Vec3(1.0, 1.0, 1.0)


def parts(vector):
    return vector.x, vector.y, vector.z


def ball(centre, mirror=0.0, index=0.0):
    return Sphere(centre, 1.0, WHITE, mirror, index)


@pytest.mark.parametrize(
    ("centre", "distance"),
    [((0, 0, 5), 4), ((0, 0, 0), 1), ((0, 0, 1), 2), ((0, 0, -5), None), ((2, 0, 5), None)],
)
def test_distances(centre, distance):
    assert ball(Vec3(*centre)).distance(ORIGIN, AHEAD) == distance


def test_the_nearest_sphere_hides_the_others():
    spheres = [ball(AHEAD * z) for z in (9.0, 3.0, 6.0)]
    assert nearest(ORIGIN, AHEAD, spheres) == (spheres[1], 2.0)
    assert nearest(ORIGIN, -AHEAD, spheres)[0] is None


def test_snells_law_and_total_reflection():
    slanted = Vec3(math.sin(1.0), 0.0, math.cos(1.0))
    assert refract(slanted, -AHEAD, 1 / 1.5).x == pytest.approx(math.sin(1.0) / 1.5)
    assert refract(slanted, -AHEAD, 1.5) is None


def test_shadows():
    assert sunshine(ORIGIN, [ball(SUN * -3.0)]) == 1
    assert sunshine(ORIGIN, [ball(SUN * 3.0)]) == 0
    assert 0 < sunshine(ORIGIN, [ball(SUN * 3.0, index=1.5)]) < 1


@pytest.mark.parametrize(("material", "seen"), [({"mirror": 1.0}, -SUN), ({"index": 1.5}, SUN)])
def test_a_mirror_shows_what_is_behind_the_eye_and_glass_what_is_ahead(material, seen):
    spheres = [ball(SUN * 2.0, **material)]
    assert parts(trace(ORIGIN, SUN, spheres, 2, 1.0)) == pytest.approx(parts(sky(seen)), rel=1e-3)
    assert parts(trace(ORIGIN, SUN, spheres, 0, 1.0)) == pytest.approx((0, 0, 0), abs=1e-3)


def test_the_sixteen_spheres_never_overlap():
    for number in range(CYCLE):
        _, spheres = scene(number)
        assert len(spheres) == 16
        for n, a in enumerate(spheres):
            assert all(
                math.dist(parts(a.centre), parts(b.centre)) >= a.radius + b.radius for b in spheres[:n]
            )


def test_writes_the_video_and_its_digest(app, tmp_path):
    frames = list(render(49, 27, 3, 5))
    assert (frames[0].shape, frames[0].dtype) == ((27, 49, 3), np.float32)
    assert not np.array_equal(frames[0], frames[1])
    digest = app.digest("--width", 49, "--height", 27, "--frames", 3)
    assert digest == hashlib.sha256(np.array(frames)).hexdigest()
    video = cv2.VideoCapture(str(tmp_path / "out/spheres.mp4"))
    for frame in frames:
        assert cv2.absdiff(video.read()[1], develop(frame)).mean() < 12
    assert not video.read()[0]


@pytest.mark.parametrize("depth", [0, 5, 16])
def test_spar_gives_the_same_frames(app, app_device, depth):
    arguments = ("--width", 45, "--height", 26, "--frames", 4, "--depth", depth)
    assert app.digest(*arguments, device=app_device) == app.digest(*arguments)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--width", 0),
        ("--height", 5000),
        ("--frames", 0),
        ("--depth", -1),
        ("--depth", 17),
        ("--output", "a.txt"),
    ],
)
def test_bad_options(app, option, value):
    complaint = app.complaint(option, value)
    assert option in complaint
    assert "must" in complaint


def test_unwritable_output(app, tmp_path):
    (tmp_path / "out").touch()
    assert "cannot write" in app.complaint()
