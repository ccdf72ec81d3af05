"""The steps of apps/wator.py, without its pictures. Each run has a new ocean, whose making is not timed."""

import statistics
from contextlib import nullcontext
from functools import partial
from itertools import product

import numpy as np

from apps.wator import SPECIES, Cell, advance, make_ocean
from benchmarks.harness import GPU_PACKAGES, Contender, Stopwatch, Table, device_options, pair, peer, positive
from benchmarks.peers import wator_repeated

SEED = 0


def with_spar(
    device: str,
    species: tuple[type, ...],
    size: int,
    steps: int,
    clock: Stopwatch,
    in_one_block: bool = False,
) -> np.ndarray:
    """In one block, the host does not wait for each step, and no more does the hand-written CUDA."""
    ocean = make_ocean(size, SEED, device, species)
    with clock, ocean.step() if in_one_block else nullcontext():
        for step in range(steps):
            advance(ocean, SEED, step, species)
    return ocean.snapshot(Cell, Cell.colour)


def cost_of_the_mixin(device: str, size: int, steps: int, pairs: int) -> float:
    """The median ratio of runs that take turns, since a machine drifts by more than the two differ."""
    ratios = []
    for pair_number in range(pairs):
        clocks = {SPECIES: Stopwatch(), wator_repeated.SPECIES: Stopwatch()}
        for species in reversed(clocks) if pair_number % 2 else clocks:
            with_spar(device, species, size, steps, clocks[species])
        ratios.append(clocks[SPECIES]() / clocks[wator_repeated.SPECIES]())
    return statistics.median(ratios) - 1


def main() -> None:
    parser = device_options(__doc__)
    parser.add_argument("--jobs", type=pair, nargs="+", default=[(100, 100), (2048, 100)], help="SIZExSTEPS")
    parser.add_argument(
        "--most-python", type=positive, default=10**7, help="cells times steps for the reference"
    )
    parser.add_argument("--pairs", type=positive, help="of runs with the mixin and without, taking turns")
    args = parser.parse_args()

    table = Table(
        args.runs, ["numba", *GPU_PACKAGES], gpu=args.devices != ["cpu"], unit="a step", microseconds=True
    )
    for size, steps in args.jobs:
        clock = Stopwatch()
        runs = {}
        for device in args.devices:
            runs[f"spar, {device}"] = partial(with_spar, device, SPECIES, size, steps, clock)
            runs[f"spar, {device}, code repeated"] = partial(
                with_spar, device, wator_repeated.SPECIES, size, steps, clock
            )
            if device != "cpu":
                runs[f"spar, {device}, in one block"] = partial(runs[f"spar, {device}"], in_one_block=True)
        if not args.alone:
            runs["CUDA by hand, flat arrays"] = peer("wator_flat.in_cuda", size, steps, SEED, clock)
            runs["Numba prange, flat arrays"] = peer("wator_flat.in_numba", size, steps, SEED, clock)
        contenders = [Contender(name, run, clock=clock) for name, run in runs.items()]
        if not args.alone and size * size * steps <= args.most_python:
            reference = partial(with_spar, "python", SPECIES, size)
            run, rehearsal = partial(reference, steps, clock), partial(reference, 0, clock)
            contenders.append(Contender("spar, python", run, rehearsal=rehearsal, clock=clock))
        table.compare(f"{size}×{size}, {steps} steps", contenders, amount=steps)
    if args.pairs:
        print()
        for (size, steps), device in product(args.jobs, args.devices):
            cost = cost_of_the_mixin(device, size, steps, args.pairs)
            print(f"{size}×{size} on {device}: the mixin costs {cost:+.1%}, over {args.pairs} pairs")


if __name__ == "__main__":
    main()
