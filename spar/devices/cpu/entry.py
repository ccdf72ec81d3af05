"""The functions around a kernel's body: one chunk of iterations, a thread's work loop, and the last join.

A launch's memory is a header, the jobs' rows, and a state for each chunk. A chunk is a run of
vectors; a vector never spans two rows of the innermost level.
"""

from __future__ import annotations

import struct
from dataclasses import replace
from functools import partial

from spar.devices.base import GUARD_BITS, Layout
from spar.devices.cpu import frame, memory
from spar.devices.cpu.memory import Index
from spar.devices.cpu.operations import Operations
from spar.devices.cpu.simd import Iteration
from spar.devices.cpu.target import Target
from spar.devices.cpu.writer import POINTER, Mask, Module, Reg, Writer, literal
from spar.kernel import ir
from spar.kernel.ir import I32, I64, U64

# What all threads write has a cache line to itself: the next task, and the helpers that are busy. So has
# what the caller alone writes: the tasks that it has done, in how many ns, and the threads that it has had.
HEADER, OWN_SHARE = struct.Struct("=2q48x3q40x3q40x"), struct.Struct("=3q")
NEXT, BUSY, TASKS, CHUNKS, STATES, OWN_TASKS, OWN_NANOSECONDS, THREADS = 0, 8, 64, 72, 80, 128, 136, 144
SIFTED, SIFTING_LANES = 2048, 32  # indices that go through a sieve before any is run, and at once
VECTORS, CHUNK_SIZE = Layout.OWN, Layout.OWN + 1


def module_for(kernel: ir.Kernel, lanes: int, target: Target) -> Module:
    module, layout = Module(target, kernel.fastmath), Layout(kernel)
    _chunk(module, kernel, layout, lanes)
    _work(module, layout)
    _finish(module, layout)
    return module


def _chunk(module: Module, kernel: ir.Kernel, layout: Layout, lanes: int) -> None:
    w = Writer(module, "internal void @chunk(ptr %row, i64 %chunk, ptr %state, i64 %thread) noinline")
    row, state, field = frame.ROW, Reg("%state", POINTER), partial(frame.field, w)
    states = {r: [w.slot(v.type, lanes, literal(v.type, v.value)) for v in r.identity] for r in layout.states}
    outermost = w.slot(I64)

    def fail(guard: Reg) -> None:
        code = w.op("or_", w.op("shl", w.get(outermost), GUARD_BITS), guard)
        w.line(f"atomicrmw umin {row}, {code} monotonic")
        w.end("ret void")

    body = Iteration(w, kernel, layout, lanes, states, fail)
    regs = body.ops.regs
    *outer_counts, width = [field(layout.COUNTS + n) for n in range(len(kernel.indices))]
    per_row = w.op("quot", w.op("add", width, lanes - 1), lanes)
    start = w.op("mul", Reg("%chunk", I64), field(CHUNK_SIZE))
    stop = w.smaller(w.op("add", start, field(CHUNK_SIZE)), field(VECTORS))
    steps = frame.lane_numbers(lanes)

    rows_stop = w.op("quot", w.op("add", stop, w.op("sub", per_row, 1)), per_row)
    with w.counting(w.op("quot", start, per_row), rows_stop) as flat_row:
        rest = flat_row
        for index, count in zip(kernel.indices[-2:0:-1], outer_counts[:0:-1], strict=True):
            regs[index], rest = w.op("rem", rest, count), w.op("quot", rest, count)
        regs[kernel.indices[0]] = rest
        row_start = w.op("mul", flat_row, per_row)
        skipped = w.op("sub", start, w.smaller(start, row_start))
        left, right = (
            w.op("mul", skipped, lanes),
            w.smaller(w.op("mul", w.op("sub", stop, row_start), lanes), width),
        )
        if layout.guards:  # nothing past a failure is needed
            failure = w.let(f"load atomic i64, {row} monotonic, align 8", U64)
            with w.when(
                w.op("le", w.op("shr", failure, GUARD_BITS), w.cast(rest if outer_counts else left, U64))
            ):
                w.end("ret void")
        if kernel.sieve:
            with w.counting(left, right, SIFTED) as x:
                w.set(outermost, x)
                _sifted(body, kernel.sieve, x, w.smaller(w.op("add", x, SIFTED), right))
        else:
            with w.counting(left, right, lanes) as x:
                w.set(outermost, rest if outer_counts else x)
                _enter_run(body, x, right)
                regs[kernel.given.order] = w.op("add", w.op("add", w.op("mul", flat_row, width), x), steps)
                body.emit(kernel.body)

    for reduction, slots in states.items():
        # Joining even lanes with odd ones, again and again, brings all of them into the first.
        with w.counting(literal(I64, 0), literal(I64, lanes.bit_length() - 1)):
            values = [w.get(slot) for slot in slots]
            even, odd = (
                [
                    w.shuffle(v, [(2 * n + k) % lanes for n in range(lanes)]) if lanes > 1 else v
                    for v in values
                ]
                for k in (0, 1)
            )
            for slot, value in zip(slots, Operations(w).join(reduction, even, odd), strict=True):
                w.set(slot, value)
        for n, slot in enumerate(slots):
            w.store(w.offset(state, 8 * (layout.states[reduction] + n)), w.lane(w.get(slot), 0))
    w.line("ret void")
    w.finish()


def _switch_on(body: Iteration, first: Reg, stop: Reg) -> None:
    w = body.w
    remaining = w.smaller(w.op("sub", stop, first), literal(I64, body.lanes))
    w.set(body.on, w.op("sub", w.op("shl", literal(I64, 1), remaining), 1))


def _enter_run(body: Iteration, first: Reg, stop: Reg) -> None:
    """Gives the lanes consecutive indices."""
    index = body.kernel.indices[-1]
    body.ops.regs[index] = body.w.op("add", first, frame.lane_numbers(body.lanes))
    body.indices[index] = Index(body.ops.regs[index], first, 1)
    _switch_on(body, first, stop)


def _sifted(body: Iteration, sieve: ir.Sieve, start: Reg, stop: Reg) -> None:
    """Lists the indices that pass, and then runs those."""
    w, kernel, lanes = body.w, body.kernel, body.lanes
    passed, count = Reg(w.slot(I32, SIFTED + lanes).name, POINTER), w.slot(I64, first=literal(I64, 0))
    sifting = Iteration(w, replace(kernel, body=sieve.code), body.layout, SIFTING_LANES, {}, body.fail)
    with w.counting(start, stop, SIFTING_LANES) as x:
        _enter_run(sifting, x, stop)
        sifting.emit(sieve.code)
        passing = w.among(Mask(w.get(sifting.on), SIFTING_LANES), w.not_(sifting.ops.reg(sieve.skips)))
        with w.when(w.any(passing)), memory.each_lane(w, passing) as lane:
            w.store(w.offset(passed, w.op("mul", w.get(count), 4)), w.cast(w.op("add", x, lane), I32))
            w.set(count, w.op("add", w.get(count), 1))
    with w.counting(literal(I64, 0), w.get(count), lanes) as n:
        indices = w.cast(w.load(w.offset(passed, w.op("mul", n, 4)), I32, lanes), I64)
        body.ops.regs[kernel.indices[0]] = body.ops.regs[kernel.given.order] = indices
        _switch_on(body, n, w.get(count))
        body.emit(kernel.body)


def _header(w: Writer, *offsets: int) -> list[Reg]:
    return [w.load(w.offset(Reg("%launch", POINTER), offset), I64) for offset in offsets]


def _row(w: Writer, layout: Layout, job: Reg) -> tuple[Reg, Reg]:
    """A job's row, and how many chunks it has."""
    row = w.offset(Reg("%launch", POINTER), w.op("add", w.op("mul", job, layout.row.size), HEADER.size))
    vectors, size = (w.load(w.offset(row, 8 * slot), I64) for slot in (VECTORS, CHUNK_SIZE))
    return row, w.op("quot", w.op("add", vectors, w.op("sub", size, 1)), size)


def _state(w: Writer, layout: Layout, states: Reg, task: Reg) -> Reg:
    return w.offset(Reg("%launch", POINTER), w.op("add", states, w.op("mul", task, layout.state.size)))


def now(w: Writer) -> Reg:
    """In nanoseconds."""
    clock = Reg(w.slot(I64, 2).name, POINTER)
    w.call("timespec_get", I32, 1, clock, "i32 1")
    return w.op("add", w.op("mul", w.load(clock, I64), 10**9), w.cast(w.load(w.offset(clock, 8), I32), I64))


def _work(module: Module, layout: Layout) -> None:
    """Takes chunks, and says if none is left. The calling thread, number 0, comes back after `limit` ns."""
    w = Writer(module, "i64 @work(ptr %launch, i64 %thread, i64 %limit) noinline optnone")
    launch, head, began = Reg("%launch", POINTER), w.name(), now(w)
    tasks, chunks, states, earlier = _header(w, TASKS, CHUNKS, STATES, OWN_NANOSECONDS)
    w.place(head)
    task = w.let(f"atomicrmw add {w.offset(launch, NEXT)}, i64 1 seq_cst", I64)
    with w.when(w.op("le", tasks, task)):
        w.end("ret i64 1")
    (row, own_chunks), chunk = _row(w, layout, w.op("quot", task, chunks)), w.op("rem", task, chunks)
    w.jump_if(w.op("le", own_chunks, chunk), head)
    w.line(f"call void @chunk({row}, {chunk}, {_state(w, layout, states, task)}, i64 %thread)")
    w.jump_if(w.op("ne", frame.THREAD, 0), head)
    elapsed = w.op("sub", now(w), began)
    w.store(w.offset(launch, OWN_TASKS), w.op("add", *_header(w, OWN_TASKS), 1))
    w.store(w.offset(launch, OWN_NANOSECONDS), w.op("add", earlier, elapsed))
    w.jump_if(
        w.op("or_", w.op("le", tasks, w.op("add", task, 1)), w.op("le", elapsed, Reg("%limit", I64))), head
    )
    w.line("ret i64 0")
    w.finish()


def _finish(module: Module, layout: Layout) -> None:
    """Joins each job's chunks into its first, in order, so a sum does not depend on the threads."""
    w = Writer(module, "void @finish(ptr %launch, i64 %jobs)")
    if not layout.states:
        w.line("ret void")
        w.finish()
        return
    chunks, states = _header(w, CHUNKS, STATES)
    with w.counting(literal(I64, 0), Reg("%jobs", I64)) as job:
        first = w.op("mul", job, chunks)
        with w.counting(literal(I64, 1), _row(w, layout, job)[1]) as chunk:
            total, part = (_state(w, layout, states, task) for task in (first, w.op("add", first, chunk)))
            for reduction, at in layout.states.items():
                left, right = (
                    [w.load(w.offset(state, 8 * (at + n)), v.type) for n, v in enumerate(reduction.identity)]
                    for state in (total, part)
                )
                for n, value in enumerate(Operations(w).join(reduction, left, right)):
                    w.store(w.offset(total, 8 * (at + n)), value)
    w.line("ret void")
    w.finish()
