"""`spar.PArray` beside NumPy and Numba on the CPU, and beside CuPy on a GPU, where the data is resident."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import (
    GPU_PACKAGES,
    Contender,
    Mismatch,
    Skipped,
    Table,
    device_options,
    peer,
    positive,
)
from benchmarks.peers import gpu
from spar import PArray

THRESHOLD = 0.75
BINS = 1000


def wave(x: float) -> float:
    return math.sqrt(abs(math.sin(x) + math.cos(x)))


def chain(values: PArray) -> float:
    return values.map(wave).filter(lambda y: y > THRESHOLD).sum()


def chain_with(module: Any, x: Any) -> float:
    y = module.sqrt(module.abs(module.sin(x) + module.cos(x)))
    return float(y[y > THRESHOLD].sum())


def blur(window: Any) -> float:
    return (window[-1, 0] + window[1, 0] + window[0, -1] + window[0, 1]) / 4


def blur_with(module: Any, grid: Any) -> Any:
    padded = module.pad(grid, 1, "edge")
    return (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4


def scatter_with(module: Any, x: Any, order: Any) -> Any:
    result = x.copy()
    result[order] = x
    return result


# Each by spar, and by the array expressions of NumPy or CuPy. They take the arrays that `inputs` names.
WORKS: dict[str, tuple[str, Callable[..., Any], Callable[..., Any]]] = {
    "chain": ("x", chain, chain_with),
    "sum": ("x", PArray.sum, lambda module, x: x.sum().item()),
    "scan": ("x", PArray.scan, lambda module, x: module.cumsum(x)),
    "max": ("x", PArray.max, lambda module, x: x.max().item()),
    "filter": ("x", lambda x: x.filter(lambda value: value > 5), lambda module, x: x[x > 5]),
    "stencil": ("grid", lambda grid: grid.stencil(blur), blur_with),
    "gather": ("x order", PArray.gather, lambda module, x, order: x[order]),
    "scatter": ("x order", lambda x, order: x.scatter(order, x), scatter_with),
    "histogram": (
        "counts keys",
        lambda counts, keys: counts.scatter(keys, 1, operator.add),
        lambda module, counts, keys: module.bincount(keys, minlength=BINS),
    ),
}


def inputs(name: str, size: int, dtype: str) -> np.ndarray:
    random = np.random.default_rng(0)
    if name == "order":
        return random.permutation(size)
    if name in ("keys", "counts"):
        return random.integers(0, BINS, size) if name == "keys" else np.zeros(BINS, np.int64)
    shape = (math.isqrt(size),) * 2 if name == "grid" else size
    return random.random(shape, dtype) * 10


def agrees(expected: Any, result: Any) -> str:
    """To the rounding of sums in another order. NumPy's running sum of float32 gathers the most of it."""
    expected, result = (
        each.get() if hasattr(each, "get") else np.asarray(each) for each in (expected, result)
    )
    if np.array_equal(expected, result):
        return "identical"
    if expected.shape != result.shape or expected.dtype.kind != "f":
        raise Mismatch("the results differ")
    error = np.abs(expected - result).max() / np.abs(expected).max()
    if not error < math.sqrt(np.finfo(expected.dtype).eps):
        raise Mismatch(f"the results differ by {error:.0e}")
    return f"within {error:.0e}"


def finished(work: Callable[..., Any], *arrays: PArray) -> Any:
    result = work(*arrays)
    return result.evaluate() if isinstance(result, PArray) else result


def with_cupy(work: Callable[..., Any], arrays: list[np.ndarray]) -> Callable[[], Any]:
    resident: list[Any] = []

    def run() -> Any:
        cupy = gpu.cupy()
        resident[:] = resident or map(cupy.asarray, arrays)
        result = work(cupy, *resident)
        cupy.cuda.get_current_stream().synchronize()
        return result

    return run


def contenders(name: str, arrays: list[np.ndarray], device: str, alone: bool) -> Iterator[Contender]:
    _, ours, theirs = WORKS[name]
    yield Contender(f"spar, {device}", partial(finished, ours, *[PArray(each, device) for each in arrays]))
    if name == "chain":
        for label, copy in (("a NumPy array", True), ("a NumPy array with `copy=False`", False))[
            : 1 + (device == "cpu")
        ]:
            made = partial(PArray, arrays[0], device, copy=copy)
            yield Contender(f"spar, {device}, from {label}", lambda made=made: chain(made()), agrees)
    if alone:
        return
    if device != "cpu":
        yield Contender("CuPy", with_cupy(theirs, arrays), agrees)
    elif name == "scan" and arrays[0].dtype == np.float32 and arrays[0].size > 2**20:
        yield Contender("NumPy", partial(_skip, "its running sum of so many float32 is far off"))
    else:
        is_slow = name == "chain" and arrays[0].size > 10**7
        rehearsal = partial(theirs, np, arrays[0][:1000]) if is_slow else None
        yield Contender("NumPy", partial(theirs, np, *arrays), agrees, rehearsal)
    if name == "chain" and device == "cpu":
        yield Contender("Numba prange", peer("with_numba.wave_chain", arrays[0], THRESHOLD), agrees)


def _skip(reason: str) -> None:
    raise Skipped(reason)


def main() -> None:
    parser = device_options(__doc__)
    parser.add_argument("--sizes", type=positive, nargs="+", default=[10**8], help="elements")
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float64"], default=["float64"])
    parser.add_argument("--only", nargs="+", choices=[*WORKS], default=["chain", "sum", "scan"], help="works")
    args = parser.parse_args()

    table = Table(args.runs, ["numba", *GPU_PACKAGES], gpu=args.devices != ["cpu"])
    for size in args.sizes:
        for dtype in args.dtypes:
            made: dict[str, np.ndarray] = {}
            for name in args.only:
                needed = WORKS[name][0].split()
                made |= {each: inputs(each, size, dtype) for each in needed if each not in made}
                for device in args.devices:
                    field = contenders(name, [made[each] for each in needed], device, args.alone)
                    table.compare(f"{name}, {size:,} {dtype}", field)


if __name__ == "__main__":
    main()
