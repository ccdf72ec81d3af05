"""Runs compiled kernels on the calling thread and its helpers, without the GIL."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

import numpy as np

from spar import settings
from spar.devices.base import NO_FAILURE, Array, Job, Layout, Result, Schedule, address
from spar.devices.cpu import entry, target
from spar.devices.cpu.pool import helpers
from spar.devices.cpu.straighten import convert_branches, exit_loops_late
from spar.kernel import ir, passes
from spar.kernel.outcomes import UFUNCS

MIN_FOR_VECTORS = 64  # iterations; fewer are better spread over the cores one by one
MIN_WIDTH = 12  # a shorter innermost level would leave too many lanes off
MAX_CHUNKS = 1024  # of one job
CHUNK_ITERATIONS = 2048  # at least, of a body without a loop
SOLO_SECONDS = 100e-6  # a helper would come too late for less work than this
WAKING_SECONDS = 15e-6  # what each costs the others, mostly in handing round the GIL
SLICE_SECONDS = 0.1  # between the caller's looks at Ctrl-C
MAX_THREADS = 1024
MAX_PARTIAL_BYTES = 2**30  # over all threads

_WORK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_FINISH = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


def _has_loop(kernel: ir.Kernel) -> bool:
    return any(isinstance(s, ir.Loop) for s in ir.walk(kernel.body))


class CpuDevice:
    writes_in_place = True

    def __init__(self, machine: target.Target | None = None) -> None:
        self.target = machine or target.host()

    def schedule(self, kernel: ir.Kernel, counts: tuple[int, ...]) -> Schedule:
        while len(counts) > 1 and counts[-1] < min(MIN_WIDTH, max(counts[:-1])):
            counts = counts[:-1]
        if math.prod(counts) < MIN_FOR_VECTORS:
            return Schedule(len(counts))
        # Several vectors at once hide the latency of a loop whose rounds depend on each other.
        return Schedule(len(counts), 32 if self.target.vector_bytes == 64 and _has_loop(kernel) else 16)

    def compile(self, kernel: ir.Kernel, schedule: Schedule) -> CpuProgram:
        if schedule.lanes > 1:
            kernel = passes.run(
                kernel, partial(convert_branches, schedule.lanes), passes.drop_unused, exit_loops_late
            )
        return CpuProgram(kernel, schedule, self.target)


class CpuProgram:
    def __init__(self, kernel: ir.Kernel, schedule: Schedule, machine: target.Target) -> None:
        self.layout, self.schedule = Layout(kernel), schedule
        module = entry.module_for(kernel, schedule.lanes, machine)
        self.source = module.text
        self._engine = target.load(self.source, [*module.symbols], machine)
        self._work = _WORK(self._engine.get_function_address("work"))
        self._finish = _FINISH(self._engine.get_function_address("finish"))
        self._has_loop = _has_loop(kernel)
        self._smallest_chunk = 1 if self._has_loop else CHUNK_ITERATIONS // schedule.lanes
        self._reduced = {n: buffer for n, buffer in enumerate(kernel.buffers) if buffer.operator}
        self._seconds_a_vector = 0.0

    def start(self, jobs: list[Job]) -> Callable[[], list[Result]]:
        return partial(self._run, jobs)

    def _run(self, jobs: list[Job]) -> list[Result]:
        if self._reduced and len(jobs) > 1:  # a partial result for each job and thread would be too much
            return [result for job in jobs for result in self._run([job])]
        layout, (levels, lanes, _) = self.layout, self.schedule
        partials = _Partials({buffer: jobs[0].arrays[n].shape for n, buffer in self._reduced.items()})
        rows, chunks, all_vectors = [], 0, 0
        for job in jobs:
            counts = job.counts[:levels]
            vectors = math.prod(counts[:-1]) * -(-counts[-1] // lanes)
            size = max(self._smallest_chunk, -(-vectors // MAX_CHUNKS))
            chunks, all_vectors = max(chunks, -(-vectors // size)), all_vectors + vectors
            places: list[int] = []
            for buffer, array in zip(layout.buffers, job.arrays, strict=True):
                places += partials.place(buffer) if buffer.operator else (address(array), 0, *array.strides)
            rows.append(layout.row.pack(NO_FAILURE, vectors, size, *counts, *job.scalars, *places))
        tasks, states = chunks * len(jobs), entry.HEADER.size + layout.row.size * len(jobs)
        memory = np.empty(states + tasks * layout.state.size, np.uint8)
        memory.data[:states] = b"".join([entry.HEADER.pack(0, 0, tasks, chunks, states), *rows])
        self._launch(memory, tasks, all_vectors, partials)
        if layout.states and chunks > 1:
            self._finish(address(memory), len(jobs))
        joined = partials.joined()
        return [
            layout.result(
                memory,
                entry.HEADER.size + n * layout.row.size,
                states + n * chunks * layout.state.size,
                joined,
            )
            for n in range(len(jobs))
        ]

    def _launch(self, memory: Array, tasks: int, vectors: int, partials: _Partials) -> None:
        """Works alone for as long as that is cheaper than waking helpers, by the last launch's measure."""
        expected, state = self._seconds_a_vector * vectors, entry.OUT_OF_TIME
        if expected < SOLO_SECONDS and (expected or not self._has_loop):  # with a loop, one chunk may be long
            state = self._work(address(memory), 0, int(SOLO_SECONDS * 1e9))
        if state == entry.OUT_OF_TIME:
            self._share(memory, tasks, expected or math.inf, partials)
        own_tasks, nanoseconds = entry.OWN_SHARE.unpack_from(memory.data, entry.OWN_TASKS)
        if own_tasks:
            self._seconds_a_vector = max(nanoseconds, 1) * 1e-9 / own_tasks * tasks / vectors

    def _share(self, memory: Array, tasks: int, expected: float, partials: _Partials) -> None:
        finished: SimpleQueue[None] = SimpleQueue()
        counters, cores = memory[:16].view(np.int64), settings.workers()
        most = 1 if self.schedule.in_order else min(cores, tasks, partials.most_threads)

        def assist(thread: int, _keep_alive: object) -> None:
            if self._work(address(memory), thread, 0) == entry.FINISHED:
                finished.put(None)

        try:
            helpers.callers.add(finished)
            seconds = SOLO_SECONDS
            while True:
                # Each helper shortens the work by less than the last, and costs the same.
                worthwhile = math.sqrt(max(expected, seconds) / (WAKING_SECONDS + partials.seconds))
                wanted = int(min(most, worthwhile)) - partials.threads
                helpers.lend(wanted, cores, lambda: partial(assist, partials.add_thread(), partials))
                seconds = SLICE_SECONDS if partials.threads == most else min(8 * seconds, SLICE_SECONDS / 8)
                if self._work(address(memory), 0, int(seconds * 1e9)) != entry.OUT_OF_TIME:
                    break
                expected += seconds
        finally:  # after Ctrl-C too, no helper may go on writing to the user's arrays
            helpers.callers.discard(finished)
            counters[entry.NEXT // 8] = tasks
            _wait_until_idle(counters, finished)


def _wait_until_idle(counters: Array, finished: SimpleQueue[None]) -> None:
    interrupt = None
    while counters[entry.BUSY // 8]:
        try:
            with suppress(Empty):
                finished.get(timeout=SLICE_SECONDS)
        except KeyboardInterrupt as error:
            interrupt = error
    if interrupt:
        raise interrupt


class _Partials:
    """Each thread's own copies of the arrays that are reduced into, so that no update needs a lock."""

    def __init__(self, shapes: dict[ir.Buffer, tuple[int, ...]]) -> None:
        self._shapes, self.threads, size = shapes, 0, 0
        self._copies: dict[ir.Buffer, list[Array]] = {}
        self._addresses: dict[ir.Buffer, Array] = {}
        for buffer, shape in shapes.items():
            size += math.prod(shape) * buffer.type.itemsize
            self._copies[buffer], self._addresses[buffer] = [], np.empty(MAX_THREADS, np.int64)
        self.seconds, self.most_threads = size * 2e-10, min(1 + MAX_PARTIAL_BYTES // (size or 1), MAX_THREADS)
        self.add_thread()

    def add_thread(self) -> int:
        for buffer, copies in self._copies.items():
            assert buffer.identity
            padded = np.full(math.prod(self._shapes[buffer]) + 32, buffer.identity.value, buffer.type)
            copies.append(padded[16:-16].reshape(self._shapes[buffer]))  # on cache lines of its own
            self._addresses[buffer][self.threads] = address(copies[-1])
        self.threads += 1
        return self.threads - 1

    def place(self, buffer: ir.Buffer) -> tuple[int, ...]:
        return address(self._addresses[buffer]), 0, *self._copies[buffer][0].strides

    def joined(self) -> dict[ir.Buffer, Array]:
        for buffer, (first, *others) in self._copies.items():
            with np.errstate(all="ignore"):
                for other in others:
                    UFUNCS[str(buffer.operator)](first, other, out=first)
        return {buffer: copies[0] for buffer, copies in self._copies.items()}
