"""The n-body and the sorts in Numba, rewritten for arrays, with the conversions to and from those."""

import math

import numpy as np
from numba import njit, prange

import benchmarks.peers.with_numba  # noqa: F401  (finds Numba's best threading layer)
from apps.nbody import SOFTENING, TIME_STEP, Body, Vector3, state_of
from apps.sort_lists import SORTS


@njit(parallel=True, error_model="numpy")
def _step(masses: np.ndarray, state: np.ndarray) -> np.ndarray:
    after = np.empty_like(state)
    for i in prange(len(masses)):
        ax = ay = az = 0.0
        for j in range(len(masses)):
            x, y, z = (
                state[j, 0, 0] - state[i, 0, 0],
                state[j, 0, 1] - state[i, 0, 1],
                state[j, 0, 2] - state[i, 0, 2],
            )
            squared = x * x + y * y + z * z + SOFTENING
            factor = masses[j] / (squared * math.sqrt(squared))
            ax, ay, az = ax + x * factor, ay + y * factor, az + z * factor
        for axis, acceleration in enumerate((ax, ay, az)):
            after[i, 1, axis] = state[i, 1, axis] + acceleration * TIME_STEP
            after[i, 0, axis] = state[i, 0, axis] + after[i, 1, axis] * TIME_STEP
    return after


def step(bodies: list[Body]) -> list[Body]:
    masses = [body.mass for body in bodies]
    after = _step(np.array(masses), state_of(bodies)).tolist()
    return [Body(mass, Vector3(*p), Vector3(*v)) for mass, (p, v) in zip(masses, after, strict=True)]


_SORTS = {name: njit(sort) for name, sort in SORTS.items()}


@njit(parallel=True)
def _sort_rows(sort, table: np.ndarray) -> None:
    for n in prange(len(table)):
        sort(table[n])


def sort_all(name: str, lists: list[list[int]]) -> None:
    _sort_rows(_SORTS[name], table := np.array(lists))
    for values, row in zip(lists, table, strict=True):
        values[:] = row.tolist()
