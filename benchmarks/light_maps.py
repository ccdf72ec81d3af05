"""`spar.map` and `spar.filter` beside the built-ins, with functions that do little: the worst case."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import spar
from benchmarks.harness import Contender, Table, options, positive, same_start


@dataclass
class Point:
    x: float
    y: float


def x_of(point: Point) -> float:
    return point.x


def is_inside(point: Point) -> bool:
    return point.x * point.x + point.y * point.y < 1.0


def mirrored(point: Point) -> Point:
    return Point(point.y, point.x)


def doubled(x: float) -> float:
    return 2.0 * x


def wave(x: float) -> float:
    return math.sqrt(x) * (1.0 - x * x / 2.0) + math.sqrt(1.0 + x) / (2.0 + abs(x - 0.5))


def listed(built_in: Callable[..., Any], function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return list(built_in(function, items))


def same(expected: list[Any], result: list[Any]) -> str:
    return same_start([expected], [result])


def main() -> None:
    parser = options(__doc__, runs=9)
    parser.add_argument("--sizes", type=positive, nargs="+", default=[10, 1000, 1_000_000], help="items")
    args = parser.parse_args()

    table, chance = Table(args.runs), random.Random(0)
    for size in args.sizes:
        points = [Point(chance.random(), chance.random()) for _ in range(size)]
        floats = [chance.random() for _ in range(size)]
        jobs = [(map, function, points) for function in (x_of, is_inside, mirrored)]
        jobs += [(filter, is_inside, points), (map, doubled, floats), (map, wave, floats)]
        for built_in, function, items in jobs:
            name, what = built_in.__name__, "objects" if items is points else "floats"
            contenders = [
                Contender(f"built-in {name}", partial(listed, built_in, function, items)),
                Contender(f"spar.{name}", partial(getattr(spar, name), function, items), same),
            ]
            table.compare(f"`{function.__name__}`, {size:,} {what}", contenders)


if __name__ == "__main__":
    main()
