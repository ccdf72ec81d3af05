"""Calls a small kernel once, and prints the times and the result: what `benchmarks.first_compile` runs."""

import importlib
import json
import pkgutil
import sys
import time

import numpy as np

SIZE, ITERATIONS = 64, 50


def with_spar(counts: np.ndarray) -> None:
    with spar.pure(device="cpu"):
        for i in range(SIZE):
            for j in range(SIZE):
                real, imag = 3.0 * j / SIZE - 2.0, 3.0 * i / SIZE - 1.5
                a, b, steps = real, imag, 0
                while steps < ITERATIONS and a * a + b * b <= 4.0:
                    a, b = a * a - b * b + real, 2.0 * a * b + imag
                    steps += 1
                counts[i, j] = steps


def with_numba(counts: np.ndarray) -> None:
    for i in numba.prange(SIZE):
        for j in range(SIZE):
            real, imag = 3.0 * j / SIZE - 2.0, 3.0 * i / SIZE - 1.5
            a, b, steps = real, imag, 0
            while steps < ITERATIONS and a * a + b * b <= 4.0:
                a, b = a * a - b * b + real, 2.0 * a * b + imag
                steps += 1
            counts[i, j] = steps


def import_all_of_spar() -> None:
    """spar imports its compiler only when it needs it."""
    for name in ("spar.rules", "spar.runtime", "spar.kernel", "spar.devices.cpu"):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if not module.name.startswith("spar.runtime.cluster."):  # which need Dask
                importlib.import_module(module.name)


def import_all_of_numba() -> None:
    """Numba too: it loads its implementations and its passes at the first compile."""
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()
    importlib.import_module("numba.parfors.parfor_lowering")


if __name__ == "__main__":
    contender, imports = sys.argv[1:]
    counts = np.zeros((SIZE, SIZE), np.int64)
    start = time.perf_counter()
    if contender == "spar":
        import spar
    else:
        import numba
    if imports == "excluded":
        import_all_of_spar() if contender == "spar" else import_all_of_numba()
        start = time.perf_counter()
    if contender == "spar":
        spar.parallel(with_spar)(counts)
    else:
        numba.njit(parallel=contender == "parallel")(with_numba)(counts)
    print(json.dumps([time.perf_counter() - start, counts.tolist()]))
