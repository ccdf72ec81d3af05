"""Farms with no pure loop, whose numeric code compiles by itself, over one worker and over many."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import spar
from apps.primes import count_primes
from benchmarks.harness import Contender, Table, options, positive
from spar import settings


def is_prime(n: int) -> bool:
    for divisor in range(2, n):
        if n % divisor == 0:
            return False
    return n > 1


def trial_division(limit: int) -> list[int]:
    primes = []
    with spar.to_stream():
        for n in range(limit):
            with spar.stage(replicate=True):
                found = is_prime(n)
            with spar.stage():
                if found:
                    primes.append(n)
    return primes


def longest_collatz(limit: int, block: int) -> int:
    longest = 0
    with spar.to_stream():
        for low in range(1, limit, block):
            with spar.stage(replicate=True):
                best = 0
                for n in range(low, low + block):
                    steps = 0
                    while n != 1:
                        n = 3 * n + 1 if n % 2 else n // 2
                        steps += 1
                    best = max(best, steps)
                with spar.reduce():
                    longest = max(longest, best)
    return longest


def contenders(
    function: Callable[..., Any], job: tuple[int, ...], tiny: tuple[int, ...], workers: list[int]
) -> Iterator[Contender]:
    def run(count: int) -> Any:
        os.environ["SPAR_NUM_WORKERS"] = str(count)
        return spar.parallel(function)(*job)

    yield Contender("plain Python", partial(function, *job), rehearsal=partial(function, *tiny))
    for count in workers:
        yield Contender(f"spar, {count} worker{'s' * (count > 1)}", partial(run, count))


def main() -> None:
    parser = options(__doc__, runs=3)
    cores = settings.workers()
    parser.add_argument("--workers", type=positive, nargs="+", default=sorted({1, min(4, cores), cores}))
    parser.add_argument("--scale", type=float, default=1.0, help="of each job's size")
    args = parser.parse_args()

    sieved, divided, walked = (int(each * args.scale) for each in (10**9, 40_000, 400_000))
    table = Table(args.runs)
    for work, function, job, tiny in [
        (f"`apps/primes.py` below {sieved:,}", count_primes, (sieved, 4_000_000), (9, 9)),
        (f"trial division, {divided:,} numbers", trial_division, (divided,), (9,)),
        (f"Collatz, {walked:,} numbers", longest_collatz, (walked, 2000), (9, 9)),
    ]:
        table.compare(work, contenders(function, job, tiny, args.workers))


if __name__ == "__main__":
    main()
