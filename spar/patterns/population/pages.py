"""How slots are handed out and marked. Kernels compile these functions.

A class whose objects come and go has pages of slots. An object takes the next slot of a page near its
parent, and a dead one's slot stays unused until the next compaction, so no reference can reach a stranger.

Two bytes date a slot, by a clock that counts the calls down from 254 after each compaction: `born` and
`gone`, which are 0 until that happens, and 255 if it was before the compaction.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spar.kernel import ir
from spar.patterns.population.schema import BYTE, CODE, Column
from spar.randomness import mix

PAGE = 512  # slots
GRAIN = 64  # one in so many allocations is counted, which tells the host how full a table is
LONG_AGO = 255
SOME_TRIES, ENDLESS_TRIES = 128, 2**30  # of pages; the latter where there is known to be room
NO_SLOT = -1
_MASK = 2**64 - 1


def ids(cls: type) -> Column:
    return Column(cls, (), "ids", ir.I64)


def born(cls: type) -> Column:
    return Column(cls, (), "born", BYTE)


def gone(cls: type) -> Column:
    return Column(cls, (), "gone", BYTE)


def fills(cls: type) -> Column:
    """For each page, how many have asked it for a slot."""
    return Column(cls, (), "fills", ir.I32)


def marks(cls: type) -> Column:
    """Of the dead that something still refers to. They keep a slot, and so their identity."""
    return Column(cls, (), "marks", BYTE)


def forwards(cls: type) -> Column:
    """Where a compaction has put each object."""
    return Column(cls, (), "forwards", CODE)


def fetch_add(cells: Any, index: int) -> int:
    """Adds 1 atomically, and gives what was there."""
    raise NotImplementedError("only compiled code allocates in parallel")


def allocate(fills: Any, samples: Any, tag: int, pages: int, page: int, seed: int, tries: int) -> int:
    """From that page, or else from others at random."""
    for attempt in range(tries):
        place = fetch_add(fills, page)
        if place < PAGE:
            if (place + page) % GRAIN == 0:
                fetch_add(samples, tag)
            return page * PAGE + place
        page = (mix(seed + attempt & _MASK) >> 32) * pages >> 32
    return NO_SLOT


def free_slots(fills: np.ndarray[Any, Any], count: int) -> np.ndarray[Any, Any]:
    """For the host: so many of the slots that are left, spread evenly over the pages. Updates `fills`."""
    taken = np.minimum(fills, PAGE).astype(np.int64)
    room = np.cumsum(PAGE - taken)
    shares = np.diff(room * count // room[-1], prepend=0)
    fills[:] = taken + shares
    starts = np.arange(len(fills)) * PAGE + taken - (np.cumsum(shares) - shares)
    slots: np.ndarray[Any, Any] = np.repeat(starts, shares) + np.arange(count)
    return slots
