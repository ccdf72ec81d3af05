"""Counts primes with a segmented sieve: a replicated stage with no pure loop."""

import argparse
import hashlib
import math
import sys
from pathlib import Path

import numpy as np

import spar


def sieve(start: int, stop: int, factors: list[int]) -> np.ndarray:
    """Whether each number in `range(start, stop)` is prime, given the primes up to the root of `stop`."""
    is_prime = np.ones(stop - start, bool)
    is_prime[: max(2 - start, 0)] = False
    for factor in factors:
        if factor * factor >= stop:
            break
        first = max(factor * factor, start + -start % factor)
        is_prime[first - start :: factor] = False  # NumPy releases the GIL here, so replicas overlap
    return is_prime


def primes_up_to(limit: int) -> list[int]:
    if limit < 2:
        return []
    return np.flatnonzero(sieve(0, limit + 1, primes_up_to(math.isqrt(limit)))).tolist()


def count_primes(limit: int, block: int) -> list[tuple[int, int, int, int]]:
    """For each block of the numbers below `limit`: its start, its stop, its primes, and the primes so far."""
    factors = primes_up_to(math.isqrt(limit))
    blocks = []
    so_far = 0
    with spar.to_stream():
        for start in range(0, limit, block):
            stop = min(start + block, limit)
            with spar.stage(replicate=True):
                found = int(np.count_nonzero(sieve(start, stop, factors)))
            with spar.stage():
                so_far += found
                blocks.append((start, stop, found, so_far))
    return blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=10**9, help="count primes below this (%(default)s)")
    parser.add_argument("--block", type=int, default=4_000_000, help="numbers an item (%(default)s)")
    parser.add_argument("--output", type=Path, default="out/primes.csv", help="table (%(default)s)")
    args = parser.parse_args()
    if args.limit < 1 or args.block < 1:
        parser.error("--limit and --block must be at least 1")

    blocks = count_primes(args.limit, args.block)

    rows = [("start", "stop", "primes", "primes_so_far"), *blocks]
    table = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        args.output.write_bytes(table)
    except OSError as error:
        sys.exit(f"cannot write {args.output}: {error}")
    print(f"{blocks[-1][-1]} primes below {args.limit}")
    print(f"wrote {args.output}")
    print(f"sha256 {hashlib.sha256(table).hexdigest()}")


if __name__ == "__main__":
    main()
