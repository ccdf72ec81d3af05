"""One step of apps/nbody.py, from objects to objects. CPython is timed on a sample of the bodies."""

from functools import partial

from apps.nbody import Body, step, two_galaxies
from benchmarks.harness import (
    GPU_PACKAGES,
    Contender,
    Table,
    device_options,
    on_device,
    peer,
    positive,
    same_start,
)


def in_cpython(bodies: list[Body], count: int) -> list[Body]:
    return [body.moved(bodies) for body in bodies[:count]]


def main() -> None:
    parser = device_options(__doc__)
    parser.add_argument("--sizes", type=positive, nargs="+", default=[256, 8192], help="bodies")
    parser.add_argument("--sample", type=positive, default=64, help="bodies that CPython moves")
    parser.add_argument("--no-numba", action="store_true", help="leave out that peer")
    args = parser.parse_args()

    table = Table(args.runs, ["numba", *GPU_PACKAGES], gpu=args.devices != ["cpu"], unit="bodies")
    for size in args.sizes:
        bodies, sample = two_galaxies(max(size, 2), 0), min(args.sample, size)
        contenders = [
            Contender(f"spar.map, {device}", on_device(device, step, bodies), same_start)
            for device in args.devices
        ]
        if not (args.alone or args.no_numba):
            contenders += [
                Contender("Numba prange on arrays", peer("objects_numba.step", bodies), same_start)
            ]
        if not args.alone:
            contenders += [
                Contender(
                    f"CPython, on {sample}",
                    partial(in_cpython, bodies, sample),
                    same_start,
                    amount=sample,
                ),
            ]
        table.compare(f"{size} bodies", contenders, amount=size)


if __name__ == "__main__":
    main()
