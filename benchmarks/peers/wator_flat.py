"""Wa-Tor without objects: on flat arrays, by hand in CUDA and in Numba."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from apps import wator
from apps.wator import FISH, FISH_BREEDS_AT, FULL_STOMACH, SHARK, SHARK_BREEDS_AT, WATER
from benchmarks.harness import Stopwatch
from benchmarks.peers import gpu
from spar.randomness import mix

GOLDEN, MASK = 0x9E3779B97F4A7C15, 2**64 - 1
THREADS = 256
ABSENT, STUCK = 255, 4


def _state(seed: int, turn: int) -> np.uint64:
    return np.uint64(mix((mix(seed + GOLDEN & MASK) ^ turn & MASK) + GOLDEN & MASK))


def _mixed(x: Any) -> Any:
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


@cache
def _start(size: int, seed: int) -> tuple[np.ndarray, ...]:
    """The kind, age and energy in each cell, and room for its direction."""
    cells = np.arange(size * size, dtype=np.uint64)
    draw, age = (
        (_mixed(_mixed((_state(seed, turn) ^ cells) + np.uint64(GOLDEN))) >> np.uint64(11)) / 2**53
        for turn in (-1, -2)
    )
    kind = np.select(
        [draw < wator.FISH_SHARE, draw < wator.FISH_SHARE + wator.SHARK_SHARE], [FISH, SHARK], WATER
    )
    age *= np.where(kind == FISH, FISH_BREEDS_AT, SHARK_BREEDS_AT)
    return tuple(each.astype(np.uint8) for each in (kind, age, np.full(len(kind), FULL_STOMACH), kind))


def in_cuda(size: int, steps: int, seed: int, clock: Stopwatch) -> np.ndarray:
    cupy, names = gpu.cupy(), "WATER FISH SHARK FISH_BREEDS_AT SHARK_BREEDS_AT FULL_STOMACH"
    source = gpu.defines(wator, *names.split()) + gpu.read("wator.cu")
    choose, act = gpu.kernel(source, "choose"), gpu.kernel(source, "act")
    kind, age, energy, direction = map(cupy.asarray, _start(size, seed))
    grid, side = gpu.grid(size, size, (THREADS, 1)), np.int32(size)
    cupy.cuda.get_current_stream().synchronize()
    with clock:
        for step in range(steps):
            for turn, species in enumerate(map(np.int32, (FISH, SHARK)), 2 * step):
                choose(grid, (THREADS,), (kind, direction, side, species, _state(seed, turn)))
                act(grid, (THREADS,), (kind, age, energy, direction, side, species, np.int32(step)))
        cupy.cuda.get_current_stream().synchronize()
    return kind.get()


@cache
def _numba_turn() -> Callable[..., None]:
    from numba import njit, prange

    import benchmarks.peers.with_numba  # noqa: F401  (finds Numba's best threading layer)

    mixed = njit(_mixed)

    @njit(inline="always")
    def beside(y: int, x: int, direction: int, size: int) -> tuple[int, int]:
        y, x = y + (direction == 2) - (direction == 0), x + (direction == 1) - (direction == 3)
        return (0 if y == size else y), (0 if x == size else x)  # -1 wraps by itself

    @njit(parallel=True)
    def turn(kind, age, energy, direction, species, state, step):
        size = len(kind)
        for y in prange(size):
            for x in range(size):
                direction[y, x] = ABSENT
                if kind[y, x] == species:
                    best, options, count = 1, 0, 0
                    for d in range(4):
                        other = kind[beside(np.int64(y), x, d, size)]
                        appeal = 1 if other == WATER else 2 if species == SHARK and other == FISH else 0
                        if appeal > best:
                            best, options, count = appeal, 0, 0
                        if appeal == best:
                            options, count = options | d << 2 * count, count + 1
                    bits = mixed(mixed((state ^ np.uint64(y * size + x)) + np.uint64(GOLDEN))) >> np.uint64(
                        11
                    )
                    direction[y, x] = options >> 2 * int(bits / 2**53 * count) & 3 if count else STUCK
        for y in prange(size):
            for x in range(size):
                own, place = np.int64(direction[y, x]), (np.int64(y), x)
                if own == ABSENT:
                    continue
                years, left = min(age[y, x] + 1, 254), energy[y, x] - 1 if species == SHARK else 1
                if own != STUCK:
                    ty, tx = beside(np.int64(y), x, own, size)
                    wins = True
                    for d in range(4):
                        if (d + step) & 3 > (own + step) & 3 and direction[beside(ty, tx, d ^ 2, size)] == d:
                            wins = False
                    if wins:
                        place = ty, tx
                        if kind[place] == FISH:
                            left = FULL_STOMACH
                        kind[y, x] = WATER
                        if years >= (FISH_BREEDS_AT if species == FISH else SHARK_BREEDS_AT):
                            kind[y, x], age[y, x], energy[y, x], years = species, 0, FULL_STOMACH, 0
                kind[place], age[place], energy[place] = species if left else WATER, years, left

    return turn


def in_numba(size: int, steps: int, seed: int, clock: Stopwatch) -> np.ndarray:
    arrays, take_turn = [each.reshape(size, size).copy() for each in _start(size, seed)], _numba_turn()
    with clock:
        for step in range(steps):
            for turn, species in enumerate((FISH, SHARK), 2 * step):
                take_turn(*arrays, species, _state(seed, turn), step)
    return arrays[0].reshape(-1)
