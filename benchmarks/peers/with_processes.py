"""An ordered farm on each library's processes, and on the standard library's threads.

Each call starts and ends its workers, and yields the results as they come.
"""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any

Work = Callable[[Any], Any]


def pool_imap(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    with multiprocessing.Pool(workers) as pool:
        yield from pool.imap(work, items, chunksize)


def executor_map(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    with ProcessPoolExecutor(workers) as executor:
        yield from executor.map(work, items, chunksize=chunksize)


def with_joblib(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    """It sizes its own batches, and passes large arrays as memory maps."""
    from joblib import Parallel, delayed
    from joblib.externals.loky import get_reusable_executor

    yield from Parallel(workers, return_as="generator")(delayed(work)(item) for item in items)
    get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def with_mpire(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    from mpire import WorkerPool

    with WorkerPool(workers) as pool:
        yield from pool.imap(work, items, chunk_size=chunksize)


def with_pypeln(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    from pypeln import process

    yield from process.ordered(process.map(work, items, workers=workers, maxsize=2 * workers))


def with_spdl(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    """On an executor, since a region of processes does not keep the order."""
    from spdl.pipeline import PipelineBuilder

    with ProcessPoolExecutor(workers) as executor:
        pipeline = (
            PipelineBuilder()
            .add_source(items)
            .pipe(work, concurrency=2 * workers, executor=executor, output_order="input")
            .add_sink(2 * workers)
            .build(num_threads=1)
        )
        with pipeline.auto_stop():
            yield from pipeline


def thread_imap(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    with ThreadPool(workers) as pool:
        yield from pool.imap(work, items, chunksize)


def thread_executor_map(work: Work, items: Sequence[Any], workers: int, chunksize: int) -> Iterator[Any]:
    with ThreadPoolExecutor(workers) as executor:
        yield from executor.map(work, items)
