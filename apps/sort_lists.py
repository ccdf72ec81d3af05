"""Sorts many lists in place, each with a textbook sort, by `spar.foreach`."""

import argparse
import hashlib
import sys
import time
from pathlib import Path

import numpy as np

import spar


def bubble_sort(values: list[int]) -> None:
    for end in range(len(values) - 1, 0, -1):
        for i in range(end):
            if values[i] > values[i + 1]:
                values[i], values[i + 1] = values[i + 1], values[i]


def shell_sort(values: list[int]) -> None:
    gap = 1
    while gap < len(values) // 3:
        gap = 3 * gap + 1
    while gap > 0:
        for start in range(gap, len(values)):
            value, i = values[start], start
            while i >= gap and values[i - gap] > value:
                values[i] = values[i - gap]
                i -= gap
            values[i] = value
        gap //= 3


SORTS = {"bubble": bubble_sort, "shell": shell_sort}


def random_lists(count: int, length: int, seed: int) -> list[list[int]]:
    return np.random.default_rng(seed).integers(0, 1_000_000, (count, length)).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sort", choices=SORTS, default="bubble", help="algorithm (%(default)s)")
    parser.add_argument("--lists", type=int, default=2000, help="how many (%(default)s)")
    parser.add_argument("--length", type=int, default=1024, help="numbers in each (%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the numbers (%(default)s)")
    parser.add_argument("--output", type=Path, default="out/sorted.npy", help="a row a list (%(default)s)")
    args = parser.parse_args()
    if args.lists < 1 or args.length < 1 or args.seed < 0:
        parser.error("--lists and --length must be at least 1, and --seed at least 0")

    lists = random_lists(args.lists, args.length, args.seed)
    began = time.perf_counter()
    spar.foreach(SORTS[args.sort], lists)
    print(f"sorted {args.lists} lists of {args.length} in {time.perf_counter() - began:.2f} s")

    table = np.array(lists)
    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        with args.output.open("wb") as file:
            np.save(file, table)
    except OSError as error:
        sys.exit(f"cannot write {args.output}: {error}")
    print(f"wrote {args.output}")
    print(f"sha256 {hashlib.sha256(table).hexdigest()}")


if __name__ == "__main__":
    main()
