"""The sorts of apps/sort_lists.py, from lists to the same lists. CPython is timed on a sample of them."""

from collections.abc import Callable
from functools import partial

import spar
from apps.sort_lists import SORTS, random_lists
from benchmarks.harness import (
    GPU_PACKAGES,
    Contender,
    Stopwatch,
    Table,
    device_options,
    on_device,
    pair,
    peer,
    positive,
    same_start,
)

Lists = list[list[int]]


def contender(name: str, sort_all: Callable[[Lists], object], count: int, length: int) -> Contender:
    """Each run sorts new lists, which are made off the clock."""
    clock = Stopwatch()

    def run() -> Lists:
        lists = random_lists(count, length, 0)
        with clock:
            sort_all(lists)
        return lists

    return Contender(name, run, same_start, clock=clock, amount=count)


def with_spar(device: str, name: str, lists: Lists) -> None:
    on_device(device, spar.foreach, SORTS[name], lists)()


def with_numba(name: str, lists: Lists) -> None:
    peer("objects_numba.sort_all", name, lists)()


def main() -> None:
    parser = device_options(__doc__)
    parser.add_argument("--sizes", type=pair, nargs="+", default=[(5000, 4096)], help="lists x length")
    parser.add_argument("--sorts", nargs="+", choices=SORTS, default=[*SORTS], help="algorithms")
    parser.add_argument("--sample", type=positive, default=2, help="lists that CPython sorts")
    parser.add_argument("--no-numba", action="store_true", help="leave out that peer")
    args = parser.parse_args()

    table = Table(args.runs, ["numba", *GPU_PACKAGES], gpu=args.devices != ["cpu"], unit="lists")
    for count, length in args.sizes:
        for name in args.sorts:
            contenders = [
                contender(f"spar.foreach, {device}", partial(with_spar, device, name), count, length)
                for device in args.devices
            ]
            if not (args.alone or args.no_numba):
                contenders += [contender("Numba prange on arrays", partial(with_numba, name), count, length)]
            if not args.alone:
                sample = min(args.sample, count)
                contenders += [
                    contender(f"CPython, on {sample}", partial(with_spar, "python", name), sample, length)
                ]
            table.compare(f"{name} sort, {count} lists of {length}", contenders)


if __name__ == "__main__":
    main()
