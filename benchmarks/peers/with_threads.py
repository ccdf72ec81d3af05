"""An ordered farm on each library's threads, and a pipe of queues. Each call starts and ends its threads."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any

Work = Callable[[Any], Any]


def imap(work: Work, count: int, workers: int, chunksize: int = 1) -> list[Any]:
    with ThreadPool(workers) as pool:
        return list(pool.imap(work, range(count), chunksize))


def executor_map(work: Work, count: int, workers: int) -> list[Any]:
    with ThreadPoolExecutor(workers) as executor:
        return list(executor.map(work, range(count)))


def with_joblib(work: Work, count: int, workers: int) -> list[Any]:
    from joblib import Parallel, delayed

    return Parallel(workers, prefer="threads")(delayed(work)(number) for number in range(count))


def with_mpire(work: Work, count: int, workers: int) -> list[Any]:
    from mpire import WorkerPool

    with WorkerPool(workers, start_method="threading") as pool:
        return list(pool.imap(work, range(count)))


def with_pypeln(work: Work, count: int, workers: int) -> list[Any]:
    from pypeln import thread

    return list(thread.ordered(thread.map(work, range(count), workers=workers)))


def with_spdl(work: Work, count: int, workers: int) -> list[Any]:
    from spdl.pipeline import PipelineBuilder

    pipeline = (
        PipelineBuilder()
        .add_source(range(count))
        .pipe(work, concurrency=workers, output_order="input")
        .add_sink(256)
        .build(num_threads=workers, use_thread_output_queue=True)
    )
    with pipeline.auto_stop():
        return list(pipeline)


def queue_chain(source: Iterable[Any], *stages: Work) -> Iterator[Any]:
    """The source and each stage have a thread. The caller's loop is the last stage."""

    def feed(items: Iterable[Any], output: queue.Queue[Any]) -> None:
        for item in items:
            output.put(item)
        output.put(None)

    queues: list[queue.Queue[Any]] = [queue.Queue(256) for _ in range(len(stages) + 1)]
    inputs = [
        source,
        *(map(stage, iter(each.get, None)) for stage, each in zip(stages, queues, strict=False)),
    ]
    threads = [threading.Thread(target=feed, args=ends) for ends in zip(inputs, queues, strict=True)]
    for thread in threads:
        thread.start()
    yield from iter(queues[-1].get, None)
    for thread in threads:
        thread.join()
