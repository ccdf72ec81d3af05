"""Estimates π from the share of random points that fall inside a circle, in three ways."""

import argparse
import hashlib
import sys
import time
from functools import partial
from pathlib import Path

import spar


def is_inside(seed: int, point: int) -> bool:
    x, y = spar.random(seed, point, 0), spar.random(seed, point, 1)
    return x * x + y * y < 1.0


def by_map(points: int, seed: int) -> int:
    return sum(spar.map(partial(is_inside, seed), range(points)))


def by_filter(points: int, seed: int) -> int:
    return len(spar.filter(partial(is_inside, seed), range(points)))


def by_reduction(points: int, seed: int) -> int:
    """One kernel, which keeps nothing for a point."""
    return int(spar.PArray.new(points, partial(is_inside, seed)).sum())


METHODS = {"map": by_map, "filter": by_filter, "reduction": by_reduction}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10_000_000, help="how many (%(default)s)")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS], help="(all three)")
    parser.add_argument("--seed", type=int, default=0, help="of the points (%(default)s)")
    parser.add_argument("--output", type=Path, default="out/pi.csv", help="table (%(default)s)")
    args = parser.parse_args()
    if args.points < 1 or not 0 <= args.seed < 2**63:
        parser.error(f"--points must be at least 1, and --seed from 0 to {2**63 - 1}")

    table = "method,points,inside,estimate\n"
    for method in args.methods:
        began = time.perf_counter()
        inside = METHODS[method](args.points, args.seed)
        print(f"by {method}: π is about {4 * inside / args.points} ({time.perf_counter() - began:.2f} s)")
        table += f"{method},{args.points},{inside},{4 * inside / args.points}\n"

    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        args.output.write_text(table)
    except OSError as error:
        sys.exit(f"cannot write {args.output}: {error}")
    print(f"wrote {args.output}")
    print(f"sha256 {hashlib.sha256(table.encode()).hexdigest()}")


if __name__ == "__main__":
    main()
