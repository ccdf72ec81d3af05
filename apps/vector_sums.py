"""Finds the mean and spread of each vector in a stream: two reductions in one pure loop."""

import argparse
import hashlib
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import spar


def random_vectors(count: int, length: int, seed: int) -> Iterator[np.ndarray]:
    """Stands in for a sensor that sends blocks of 12-bit samples."""
    generator = np.random.default_rng(seed)
    for _ in range(count):
        yield generator.integers(-2048, 2048, length, np.int16)


def vector_sums(vectors: Iterable[np.ndarray]) -> list[tuple[int, int]]:
    """Each vector's sum and its sum of squares."""
    sums = []
    with spar.to_stream():
        for vector in vectors:
            with spar.stage(replicate=True):
                total = 0
                squares = 0
                with spar.pure():
                    for i in range(len(vector)):
                        sample = int(vector[i])  # an int16 would wrap when squared
                        with spar.reduce():
                            total += sample
                            squares += sample * sample
            with spar.stage():
                sums.append((total, squares))
    return sums


def as_csv(sums: list[tuple[int, int]], length: int) -> str:
    lines = ["vector,sum,sum_of_squares,mean,deviation\n"]
    for number, (total, squares) in enumerate(sums):
        deviation = math.sqrt(length * squares - total * total) / length
        lines.append(f"{number},{total},{squares},{total / length:.4f},{deviation:.4f}\n")
    return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=100, help="how many (%(default)s)")
    parser.add_argument("--length", type=int, default=100_000, help="samples a vector (%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the random samples (%(default)s)")
    parser.add_argument("--output", type=Path, default="out/vector_sums.csv", help="table (%(default)s)")
    args = parser.parse_args()
    if args.vectors < 1 or args.length < 1:
        parser.error("--vectors and --length must be at least 1")
    if args.seed < 0:
        parser.error("--seed must be at least 0")

    table = as_csv(vector_sums(random_vectors(args.vectors, args.length, args.seed)), args.length).encode()

    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        args.output.write_bytes(table)
    except OSError as error:
        sys.exit(f"cannot write {args.output}: {error}")
    print(f"wrote {args.output}")
    print(f"sha256 {hashlib.sha256(table).hexdigest()}")


if __name__ == "__main__":
    main()
