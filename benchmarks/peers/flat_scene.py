"""The ray tracer's scene as arrays of float64, for the peers that cannot take its objects."""

import numpy as np

from apps.ray_tracer import Vec3, scene


def triple(vector: Vec3) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


def flatten(number: int) -> tuple[np.ndarray, np.ndarray]:
    """A frame's camera, with a row a vector, and its spheres, with a row each."""
    camera, spheres = scene(number)
    vectors = [triple(each) for each in (camera.eye, camera.ahead, camera.right, camera.up)]
    rows = [(*triple(s.centre), s.radius, *triple(s.colour), s.mirror, s.index) for s in spheres]
    return np.array(vectors), np.array(rows)
