"""Collides two discs of stars, held as a list of objects and stepped with `spar.map`."""

from __future__ import annotations

import argparse
import hashlib
import math
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import spar

SOFTENING = 0.01  # added to each squared distance, so that a close pass throws no star out
TIME_STEP = 0.02
VIEW = 4.0  # from the middle of a frame to its edge
COLOURS = np.array([(255, 170, 80), (100, 170, 255)])  # of the two galaxies


@dataclass
class Vector3:
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0

    def __add__(self, other: Vector3) -> Vector3:
        return Vector3(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Vector3) -> Vector3:
        return Vector3(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, factor: float) -> Vector3:
        return Vector3(self.x * factor, self.y * factor, self.z * factor)

    def squared_length(self) -> float:
        return self.x * self.x + self.y * self.y + self.z * self.z


@dataclass
class Body:
    mass: float
    position: Vector3
    velocity: Vector3

    def pull_of(self, other: Body) -> Vector3:
        """An acceleration. A body's pull on itself is zero."""
        offset = other.position - self.position
        squared = offset.squared_length() + SOFTENING
        return offset * (other.mass / (squared * math.sqrt(squared)))

    def moved(self, bodies: list[Body]) -> Body:
        acceleration = Vector3()
        for other in bodies:
            acceleration = acceleration + self.pull_of(other)
        velocity = self.velocity + acceleration * TIME_STEP
        return Body(self.mass, self.position + velocity * TIME_STEP, velocity)


def step(bodies: list[Body]) -> list[Body]:
    return spar.map(lambda body: body.moved(bodies), bodies)


def galaxy(count: int, centre: Vector3, drift: Vector3, tilt: float, chance: random.Random) -> list[Body]:
    """A core of mass 1, and light stars in circles around it."""
    bodies = [Body(1.0, centre, drift)]
    for _ in range(count - 1):
        radius, angle = chance.uniform(0.2, 1.1), chance.uniform(0, math.tau)
        cos, sin = math.cos(angle), math.sin(angle)
        outwards = Vector3(cos, sin * math.cos(tilt), sin * math.sin(tilt))
        along = Vector3(-sin, cos * math.cos(tilt), cos * math.sin(tilt))
        speed = radius / (radius * radius + SOFTENING) ** 0.75
        bodies.append(Body(0.1 / count, centre + outwards * radius, drift + along * speed))
    return bodies


def two_galaxies(count: int, seed: int) -> list[Body]:
    chance, centre, drift = random.Random(seed), Vector3(-2.0, -0.6), Vector3(0.3, -0.15)
    first = galaxy(count // 2, centre, drift, 0.3, chance)
    return first + galaxy(count - count // 2, centre * -1.0, drift * -1.0, 1.0, chance)


def state_of(bodies: list[Body]) -> np.ndarray:
    """Each body's position and velocity."""
    return np.array([[(v.x, v.y, v.z) for v in (body.position, body.velocity)] for body in bodies])


def draw(bodies: list[Body], size: int) -> np.ndarray:
    places, edges = state_of(bodies)[:, 0], np.linspace(-VIEW, VIEW, size + 1)
    light = np.zeros((size, size, 3))
    for stars, colour in zip(np.split(places, [len(bodies) // 2]), COLOURS, strict=True):
        light += np.histogram2d(-stars[:, 1], stars[:, 0], edges)[0][..., None] * colour
    return (255 - 255 * np.exp(-light / 160)).astype(np.uint8)


def main() -> None:
    from PIL import Image

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", type=int, default=4096, help="in both galaxies (%(default)s)")
    parser.add_argument("--frames", type=int, default=120, help="of the animation (%(default)s)")
    parser.add_argument("--steps", type=int, default=4, help="between two frames (%(default)s)")
    parser.add_argument("--size", type=int, default=480, help="pixels a side (%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the stars' places (%(default)s)")
    parser.add_argument("--output", type=Path, default="out/nbody.gif", help="animation (%(default)s)")
    args = parser.parse_args()
    if args.bodies < 2 or args.frames < 1 or args.steps < 1 or not 1 <= args.size <= 4096:
        parser.error("--bodies must be at least 2, --frames and --steps at least 1, and --size 1 to 4096")
    if args.output.suffix.lower() not in (".gif", ".png", ".webp"):
        parser.error("--output must name a .gif, .png or .webp file")

    bodies, frames = two_galaxies(args.bodies, args.seed), []
    for _ in range(args.frames):
        for _ in range(args.steps):
            bodies = step(bodies)
        frames.append(Image.fromarray(draw(bodies, args.size)))

    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        frames[0].save(args.output, save_all=True, append_images=frames[1:], duration=40, loop=0)
    except OSError as error:
        sys.exit(f"cannot write {args.output}: {error}")
    print(f"wrote {args.output}")
    print(f"sha256 {hashlib.sha256(state_of(bodies)).hexdigest()}")


if __name__ == "__main__":
    main()
