"""The ray tracer flattened for Numba's `prange`: tuples for vectors, and a table with a row a sphere."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import njit, prange

import benchmarks.peers.with_numba  # noqa: F401  (it finds TBB)
from apps import ray_tracer as app
from apps.ray_tracer import FAINT, HAZE, NEAR
from benchmarks.peers.flat_scene import flatten, triple

Function = TypeVar("Function", bound=Callable[..., Any])
Vec = tuple[float, float, float]
SUN, SUNLIGHT, AMBIENT, HORIZON, ZENITH = map(
    triple, (app.SUN, app.SUNLIGHT, app.AMBIENT, app.HORIZON, app.ZENITH)
)
CENTRE, RADIUS, COLOUR, MIRROR, INDEX = 0, 3, 4, 7, 8
MISS = math.inf

# No checks for division by zero, and no counting of references to the table: Numba at its fastest.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def fast(function: Function) -> Function:
    return cast(Function, njit(forceinline=True, **OPTIONS)(function))


@fast
def add(a: Vec, b: Vec) -> Vec:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@fast
def sub(a: Vec, b: Vec) -> Vec:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@fast
def scaled(a: Vec, scale: float) -> Vec:
    return a[0] * scale, a[1] * scale, a[2] * scale


@fast
def dot(a: Vec, b: Vec) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@fast
def unit(a: Vec) -> Vec:
    return scaled(a, 1.0 / math.sqrt(dot(a, a)))


@fast
def vector(table: np.ndarray, row: int, column: int) -> Vec:
    return table[row, column], table[row, column + 1], table[row, column + 2]


@fast
def distance_to(spheres: np.ndarray, k: int, origin: Vec, direction: Vec) -> float:
    offset = sub(vector(spheres, k, CENTRE), origin)
    along = dot(offset, direction)
    square = spheres[k, RADIUS] * spheres[k, RADIUS] - dot(offset, offset) + along * along
    if square < 0.0:
        return MISS
    half_chord = math.sqrt(square)
    if along - half_chord > NEAR:
        return along - half_chord
    if along + half_chord > NEAR:
        return along + half_chord
    return MISS


@fast
def sky(direction: Vec) -> Vec:
    rise = max(direction[1], 0.0)
    spread = 1.0 + 150.0 * (1.0 - dot(direction, SUN))
    gradient = add(HORIZON, scaled(sub(ZENITH, HORIZON), 1.12 * rise / (rise + 0.12)))
    return add(gradient, scaled(SUNLIGHT, 14.0 / (spread * spread * spread)))


@fast
def sunshine(point: Vec, spheres: np.ndarray) -> float:
    share = 1.0
    for k in range(len(spheres)):
        if distance_to(spheres, k, point, SUN) != MISS:
            if spheres[k, INDEX] == 0.0:
                return 0.0
            share *= 0.6
    return share


@njit("UniTuple(f8, 3)(UniTuple(f8, 3), UniTuple(f8, 3), f8[:, ::1], i8, f8)", **OPTIONS)
def trace(origin: Vec, direction: Vec, spheres: np.ndarray, depth: int, weight: float) -> Vec:
    hit, distance = -1, MISS
    for k in range(len(spheres)):
        reach = distance_to(spheres, k, origin, direction)
        if reach < distance:
            hit, distance = k, reach
    if hit < 0:
        return sky(direction)
    mirror, index = spheres[hit, MIRROR], spheres[hit, INDEX]
    point = add(origin, scaled(direction, distance))
    normal = unit(sub(point, vector(spheres, hit, CENTRE)))
    inside = dot(direction, normal) > 0.0
    if inside:
        normal = (-normal[0], -normal[1], -normal[2])
    facing = -dot(direction, normal)
    edge = 1.0 - facing
    reflected = mirror + 0.6 * (1.0 - mirror) * edge * edge * edge * edge * edge

    colour = (0.0, 0.0, 0.0)
    if index > 0.0:
        ratio = index if inside else 1.0 / index
        square = 1.0 - ratio * ratio * (1.0 - facing * facing)
        if square < 0.0:
            reflected = 1.0
        elif depth > 0:
            bent = unit(add(scaled(direction, ratio), scaled(normal, ratio * facing - math.sqrt(square))))
            colour = trace(point, bent, spheres, depth - 1, weight * (1.0 - reflected))
    else:
        colour = AMBIENT
        slant = dot(normal, SUN)
        if slant > 0.0:
            colour = add(colour, scaled(SUNLIGHT, slant * sunshine(point, spheres)))
    tint = vector(spheres, hit, COLOUR)
    colour = scaled((colour[0] * tint[0], colour[1] * tint[1], colour[2] * tint[2]), 1.0 - reflected)

    if depth > 0 and weight * reflected > FAINT:
        bounced = unit(add(direction, scaled(normal, 2.0 * facing)))
        colour = add(colour, scaled(trace(point, bounced, spheres, depth - 1, weight * reflected), reflected))

    haze = HAZE * distance * distance
    return add(colour, scaled(sub(HORIZON, colour), haze * haze / (1.0 + haze * haze)))


@njit(parallel=True, error_model="numpy")
def _shade(frame: np.ndarray, camera: np.ndarray, spheres: np.ndarray, depth: int) -> None:
    height, width, _ = frame.shape
    for y in prange(height):
        for x in range(width):
            across = scaled(vector(camera, 2, 0), (x + 0.5 - 0.5 * width) / height)
            down = scaled(vector(camera, 3, 0), (y + 0.5 - 0.5 * height) / height)
            direction = unit(sub(add(vector(camera, 1, 0), across), down))
            colour = trace(vector(camera, 0, 0), direction, spheres, depth, 1.0)
            frame[y, x, 0], frame[y, x, 1], frame[y, x, 2] = colour


def render(width: int, height: int, frames: int, depth: int, chunk: int) -> list[np.ndarray]:
    """A `chunk` of 0 is the default schedule: one equal share of the rows for each thread."""
    pictures = []
    for number in range(frames):
        frame = np.empty((height, width, 3), np.float32)
        with numba.parallel_chunksize(chunk):
            _shade(frame, *flatten(number), depth)
        pictures.append(frame)
    return pictures
