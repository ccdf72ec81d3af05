"""Dask's own ways to map a function over items, in order."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import call
from typing import Any

import dask.bag
from distributed import Client

Work = Callable[[Any], Any]
CHUNKS_A_THREAD = 8


def task_each(work: Work, items: Sequence[Any], client: Client) -> list[Any]:
    """`batch_size` lets the scheduler start on the first tasks while the rest are being made."""
    return list(client.gather(client.map(work, items, pure=False, batch_size=1000)))


def task_each_chunk(work: Work, items: Sequence[Any], client: Client) -> list[Any]:
    """As Dask's best practices advise for small tasks. It needs all items first, and keeps all results."""
    size = -(-len(items) // _chunks(client))
    # Inside a `partial`, or Dask would search every item for futures.
    calls = [partial(_each, work, items[start : start + size]) for start in range(0, len(items), size)]
    return [*chain.from_iterable(client.gather(client.map(call, calls, pure=False)))]


def with_bag(work: Work, items: Sequence[Any], client: Client) -> list[Any]:
    return list(
        dask.bag.from_sequence(items, npartitions=_chunks(client)).map(work).compute(scheduler=client)
    )


def _each(work: Work, chunk: Sequence[Any]) -> deque[Any]:
    """Dask would serialise a list one element at a time."""
    return deque(map(work, chunk))


def _chunks(client: Client) -> int:
    return CHUNKS_A_THREAD * sum(client.nthreads().values())
