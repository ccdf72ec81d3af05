"""Takes pure loops from their values to a device and back: prove before, guard during, fall back after."""

from __future__ import annotations

import itertools
import math
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from spar import settings
from spar.devices.base import Array, Device, Failure, Job, Result, Room, Schedule
from spar.errors import CompileError, PerformanceWarning
from spar.kernel import ir, outcomes
from spar.kernel.frontend import Refused
from spar.kernel.host import Bound
from spar.runtime import loops, overlap, placement
from spar.runtime.loops import Form, Proof
from spar.runtime.undo import Draft, Snapshot

if TYPE_CHECKING:
    from spar.runtime.launch import Launch

NO_LIMIT = 2**62
GROWTH = 4  # of the arena or the depth, each time that one runs out
SPARE_DEPTH = 60  # short of Python's limit, near which only the interpreter knows if it raises
IN_ORDER = Schedule(1, 1, in_order=True)

# Every driver call lets go of the GIL. Without turns, a replica would then wait for all the others
# to prepare their batches, and the device would stand idle until the last of them had.
_turn, _NO_TURN = threading.RLock(), nullcontext()


class _Task:
    """A launch on its way. Until it has a `result`, it is bound for the interpreter."""

    form: Form | Refused | None = None
    bound: Bound
    job: Job
    result: Result | None = None
    excuse = ""  # for interpreting, where that is worth a warning
    stop: int | None = None  # where only the loop's first items are to run
    most: Room  # that its program can give
    had_most_room: bool
    has_company = False  # in its batch
    saved: Sequence[Snapshot | Draft] = ()

    def __init__(self, launch: Launch, default_device: str, limit: int, memo: dict[int, Any]) -> None:
        self.launch, self.limit, self.device = launch, limit, launch.device or default_device
        items = launch.items
        if settings.parse_device(self.device)[0] != "python" and (type(items) is not range or items):
            self.form, self.bound = loops.bind(launch.loop, items, launch.options, limit, memo)
            self.excuse = "" if self.form else "the types of the values that it reads keep changing"

    def restore(self) -> None:
        for each in self.saved:
            each.restore()


def run(launches: Sequence[Launch], independent: bool) -> list[BaseException | None]:
    finished = 0
    try:
        for task in _run_all(launches, independent):
            _finish(task)
            finished += 1
    except Exception as error:
        return [*[None] * finished, *[error] * (len(launches) - finished)]
    return [None] * finished


def _run_all(launches: Sequence[Launch], independent: bool) -> Iterator[_Task]:
    default, memo = settings.default_device(), dict[int, Any]()
    with _turn if launches[1:] else _NO_TURN:
        tasks = [_Task(launch, default, NO_LIMIT, memo) for launch in launches]
        waits = _start(tasks, independent or len(tasks) == 1)
    if waits is None:
        for launch in launches:  # bound afresh, since each may change what the next one reads
            yield from _run_all([launch], independent)
        return
    for wait in waits:
        wait()
    yield from tasks


def _start(tasks: list[_Task], independent: bool) -> list[Callable[[], None]] | None:
    """Starts one launch for each form and schedule. None if the tasks have to run one after another."""
    groups: dict[tuple[Form, str], list[_Task]] = {}
    for task in tasks:
        task.has_company = len(tasks) > 1
        if isinstance(task.form, Form):
            groups.setdefault((task.form, task.device), []).append(task)
    if not independent and [*groups.values()] != [tasks]:
        return None
    waits = []
    for (form, name), group in groups.items():
        vouched = _vouched(group, form) if group[0].launch.shared else ()
        proofs = list(form.prove([task.bound for task in group], vouched))
        for task, (proof, item) in zip(group, proofs, strict=True):
            task.job = Job(task.bound[0], task.bound[1], proof.counts, proof.uses, item, form.room)
        if not independent and (
            form.compiled.effects.write_backs or overlap.jobs_interfere([t.job for t in group])
        ):
            return None
        device, unvouched = (
            placement.choose(name, form, group[0].job.arrays),
            [n for n in form.written if n not in vouched],
        )
        together: dict[Schedule, tuple[list[_Task], dict[int, Proof]]] = {}
        for task, (proof, _) in zip(group, proofs, strict=True):
            # With no iterations, or a header that raises, the interpreter is as quick as anything.
            if proof.counts and (schedule := _schedule(task, form, proof, device, unvouched)):
                members, used = together.get(schedule) or together.setdefault(schedule, ([], {}))
                members.append(task)
                used[id(proof)] = proof
        for schedule, (members, used) in together.items():
            own = placement.cpu() if schedule.in_order or form.needs_one_lane else device
            waits.append(_launch(members, form, [*used.values()], own, schedule))
    return waits


def _vouched(tasks: list[_Task], form: Form) -> tuple[int, ...]:
    def is_listed(array: Array, launch: Launch) -> bool:
        return any(isinstance(each, np.ndarray) and np.shares_memory(array, each) for each in launch.shared)

    return tuple(n for n in form.written if all(is_listed(task.bound[1][n], task.launch) for task in tasks))


def _schedule(task: _Task, form: Form, proof: Proof, device: Device, written: list[int]) -> Schedule | None:
    job, levels = task.job, proof.levels
    arrays = [*map(overlap.as_addresses, job.arrays)] if form.on_device else job.arrays
    if proof.levels_if_distinct:
        indices = (job.arrays[n][job.uses[n].touched.at(job.item)] for n in proof.index_arrays)
        levels = proof.levels_if_distinct if all(map(overlap.are_distinct, indices)) else 0
    if pair := overlap.overlapping(arrays, written):
        first, second = (form.kernel.buffers[n] for n in pair)
        other = "itself" if first is second else f"`{second.name}`"
        reason = f"`{first.name}` shares memory with {other}. Pass a copy."
        in_order_would_do = not (first.operator or second.operator or form.compiled.copies_rows)
    elif levels:
        task.launch.enough = device.appetite // math.prod(proof.counts) + 1
        if form.needs_one_lane:
            return Schedule(levels)
        if (device, levels) not in proof.schedules:
            proof.schedules[device, levels] = device.schedule(form.kernel, proof.counts[:levels])
        return proof.schedules[device, levels]
    else:
        name, in_order_would_do = proof.obstacle.name if proof.obstacle else "", True
        reason = f"two iterations may use one cell of `{name}`."
        reason += f" If none do, add `shared=({name},)`." * name.isidentifier()
    if form.on_device or not in_order_would_do:
        task.excuse = reason
        return None
    _warn(task.launch, f"this loop is compiled, but runs in order on one core: {reason}")
    return IN_ORDER


def _launch(
    tasks: list[_Task], form: Form, proofs: list[Proof], device: Device, schedule: Schedule
) -> Callable[[], None]:
    first, *others = (proof.facts for proof in proofs)
    variant = form.variant(device, schedule, first.intersection(*others) if others else first)
    most = Room(
        variant.program.most.arena_words,
        min(variant.program.most.depth, sys.getrecursionlimit() - SPARE_DEPTH),
    )
    may_fail, room = form.may_be_inconclusive or variant.has_guards, Room(*map(min, tasks[0].job.room, most))
    # In order, an array that is only written may overlap one that is read.
    at_risk = (form.overwritten if schedule.in_order else form.updated) if may_fail else []
    if not (device.writes_in_place or form.may_be_inconclusive):  # a failed job sends nothing back
        at_risk = [n for n in at_risk if n in form.on_device]
    for task in tasks:
        task.most, task.had_most_room = most, device.writes_in_place and schedule.lanes == 1
        if task.job.room != room:
            task.job = task.job._replace(room=room)
        if at_risk:
            _protect(task, at_risk, device)
    began, jobs = time.perf_counter(), [task.job for task in tasks]
    finish = variant.program.start(jobs)

    def wait() -> None:
        for task, result in zip(tasks, finish(), strict=True):
            task.result = result
            for each in () if result.failure else task.saved:
                each.commit()
        if tasks[0].device == "auto" and not schedule.in_order:
            iterations = sum([math.prod(job.counts) for job in jobs])
            placement.record(form, device, time.perf_counter() - began, iterations)

    return wait


def _protect(task: _Task, buffers: list[int], device: Device) -> None:
    """Makes sure that the launch's writes to these can be taken back."""
    job, arrays = task.job, list(task.job.arrays)
    saved: list[Snapshot | Draft] = []
    for n in buffers:
        if not (use := job.uses[n]).written or not (part := arrays[n][use.written.at(job.item)]).size:
            continue
        has_gaps = device.writes_in_place and not use.is_filled
        if (
            has_gaps
            and (task.has_company or threading.active_count() > 1)
            and not overlap.overlapping(job.arrays, [n])
        ):
            saved.append(draft := Draft(arrays[n], use, job.item))
            arrays[n] = draft.array
        else:
            saved.append(Snapshot(part, part.copy()))
    task.saved, task.job = saved, job._replace(arrays=tuple(arrays))


def _finish(task: _Task) -> None:
    """Applies a job's reductions, or has the interpreter do what the job could not."""
    form, result = task.form, task.result
    if isinstance(form, Refused):
        if settings.parse_device(task.device)[0] != "auto":
            code = task.launch.loop.__code__
            place = f"{code.co_filename}:{code.co_firstlineno}"
            raise CompileError(f"{place}: this loop cannot be compiled for {task.device}: {form.reason}")
        task.excuse = form.reason
    elif form and result:
        if result.failure:
            _recover(task, form, result.failure)
            return
        try:
            if result.states or result.partials or form.compiled.effects.write_backs:
                form.compiled.effects.apply(
                    result.states, result.partials, outcomes.Scene(task.bound[2], result.arenas)
                )
            return
        except outcomes.Inconclusive as reason:
            task.restore()
            task.excuse = str(reason)
    if task.excuse:
        _warn(task.launch, f"this loop runs in the interpreter: {task.excuse}")
    _interpret(task, 0)


def _interpret(task: _Task, start: int) -> None:
    items, stop = task.launch.items, task.stop
    if start or stop:
        items = items[start:stop] if type(items) is range else itertools.islice(items, start, stop)
    task.launch.loop(items)


def _recover(task: _Task, form: Form, failure: Failure) -> None:
    """Runs the iterations before a failed guard again, and the rest in the interpreter.

    If the guard stood for an error, the interpreter raises it at once, exactly as Python does.
    """
    task.restore()
    if _make_room(task, form, failure.guard.reason):
        _run_again(task, task.limit, task.stop)
        return
    passed = failure.passed * math.prod(task.job.counts[1 : form.compiled.item_levels])
    if passed:
        _run_again(task, failure.passed, passed)
    _interpret(task, passed)
    reason = f"{failure.guard.reason} ({failure.guard.position})"
    _warn(task.launch, f"this loop went on in the interpreter from iteration {passed}: {reason}")


def _run_again(task: _Task, limit: int, stop: int | None) -> None:
    again = _Task(task.launch, task.device, limit, {})
    again.stop = stop
    for wait in _start([again], independent=True) or ():
        wait()
    _finish(again)


def _make_room(task: _Task, form: Form, reason: str) -> bool:
    """Whether a guard that has failed was only short of room, and the loop's launches now have more."""
    if reason not in (ir.ARENA_FULL, ir.TOO_DEEP):
        return False
    which = int(reason == ir.TOO_DEEP)
    had, most = task.job.room[which], task.most[which]
    if had < most:
        form.room = form.room._replace(**{Room._fields[which]: max(form.room[which], GROWTH * had)})
        return True
    is_pythons_limit = which and most == sys.getrecursionlimit() - SPARE_DEPTH
    if task.had_most_room or is_pythons_limit or form.on_device:
        return False
    if settings.parse_device(task.device)[0] not in ("auto", "cpu"):
        _warn(task.launch, f"this loop runs on the CPU: for {task.device}, {reason}")
    form.needs_one_lane = True
    return True


def _warn(launch: Launch, message: str) -> None:
    """Once for each loop."""
    code = launch.loop.__code__
    if loops.first_warning(code):
        module = launch.loop.__globals__.get("__name__")
        warnings.warn_explicit(message, PerformanceWarning, code.co_filename, code.co_firstlineno, module)
