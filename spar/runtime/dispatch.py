"""Takes pure loops from their values to a device and back: prove before, guard during, fall back after."""

from __future__ import annotations

import itertools
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spar import settings
from spar.devices.base import Array, Device, Failure, Job, Result, Schedule
from spar.errors import CompileError, PerformanceWarning
from spar.kernel import outcomes
from spar.kernel.frontend import Refused
from spar.kernel.host import Bound
from spar.runtime import loops, overlap, placement
from spar.runtime.loops import Form, Proof

if TYPE_CHECKING:
    from spar.runtime.launch import Launch

NO_LIMIT = 2**62
IN_ORDER = Schedule(1, 1, in_order=True)

Undo = list[tuple[Array, Array]]


class _Item(NamedTuple):
    launch: Launch
    form: Form | Refused | None  # None runs in the interpreter without a word
    bound: Bound
    device: str
    stop: int | None = None  # where only the loop's first items are to run


class _Done(NamedTuple):
    outcome: Result | str  # or why the interpreter must run it, if that is worth a warning
    job: Job | None = None
    undo: Undo = []


def run(launches: Sequence[Launch], independent: bool) -> list[BaseException | None]:
    finished = 0
    try:
        for _ in _run_all(launches, independent):
            finished += 1
    except Exception as error:
        return [*[None] * finished, *[error] * (len(launches) - finished)]
    return [None] * finished


def _run_all(launches: Sequence[Launch], independent: bool) -> Iterator[None]:
    """Yields as each launch is finished, in order."""
    default, start = settings.default_device(), 0
    raises = not {"ignore", "warn"}.issuperset(np.geterr().values())
    while start < len(launches):
        groups: dict[tuple[int, str], list[int]] = {}
        items: dict[int, _Item] = {}
        memo: dict[int, Any] = {}
        for n in range(start, len(launches)):
            item = _bind(launches[n], default, NO_LIMIT, memo)
            key = id(item.form), item.device
            if items and not independent and (key not in groups or not isinstance(item.form, Form)):
                break  # what it reads may be about to change
            items[n] = item
            groups.setdefault(key, []).append(n)
        done: dict[int, _Done] = {}
        for n, item in items.items():
            if n not in done:
                group = groups[id(item.form), item.device]
                done.update(
                    zip(group, _run_group([items[m] for m in group], independent, raises), strict=False)
                )
            _finish(item, done[n])
            start = n + 1
            yield
            if start not in done and not independent:
                break


def _bind(launch: Launch, default_device: str, limit: int, memo: dict[int, Any]) -> _Item:
    device, items = launch.device or default_device, launch.items
    if settings.parse_device(device)[0] == "python" or (type(items) is range and not items):
        return _Item(launch, None, ((), (), ()), device)
    return _Item(launch, *loops.bind(launch.loop, items, limit, memo), device)


def _run_group(items: list[_Item], independent: bool, raises: bool) -> list[_Done]:
    """Runs items of one form. If they interfere with each other, it runs only the first."""
    form, launch = items[0].form, items[0].launch
    if not isinstance(form, Form):
        return [_Done("")] * len(items)
    if raises and form.compiled.uses_numpy:
        return [_Done("`np.errstate` asks for errors that compiled code does not raise")] * len(items)
    batch = [item.bound for item in items]
    vouched = _vouched(items, form) if launch.shared else ()
    proofs = list(form.prove(batch, vouched))
    jobs = [
        Job(bound[0], bound[1], proof.counts, proof.uses, n)
        for bound, (proof, n) in zip(batch, proofs, strict=True)
    ]
    if len(jobs) > 1 and not independent and overlap.jobs_interfere(jobs):
        del jobs[1:]
    device = placement.choose(items[0].device, form)
    done = [_Done("")] * len(jobs)  # for a loop with no iterations, or whose header raises
    together: dict[Schedule, list[int]] = {}
    for n, job in enumerate(jobs):
        if job.counts:
            plan = _plan(items[n], form, proofs[n][0], device, vouched)
            if isinstance(plan, str):
                done[n] = _Done(plan)
            else:
                together.setdefault(plan, []).append(n)
    for schedule, members in together.items():
        own = placement.cpu() if schedule.in_order else device
        first, *others = {id(proofs[n][0]): proofs[n][0].facts for n in members}.values()
        variant = form.variant(own, schedule, first.intersection(*others) if others else first)
        undoes = form.updated and (form.may_be_inconclusive or (variant.has_guards and own.writes_in_place))
        undo = [_snapshot(jobs[n], form) if undoes else [] for n in members]
        began = time.perf_counter()
        results = variant.program.run([jobs[n] for n in members])
        if items[0].device == "auto" and not schedule.in_order:
            placement.record(
                form, own, time.perf_counter() - began, sum(math.prod(jobs[n].counts) for n in members)
            )
        for n, result, saved in zip(members, results, undo, strict=True):
            done[n] = _Done(result, jobs[n], saved)
    return done


def _vouched(items: list[_Item], form: Form) -> tuple[int, ...]:
    def is_listed(array: Array, item: _Item) -> bool:
        return any(
            isinstance(each, np.ndarray) and np.may_share_memory(array, each) for each in item.launch.shared
        )

    return tuple(n for n in form.written if all(is_listed(item.bound[1][n], item) for item in items))


def _plan(item: _Item, form: Form, proof: Proof, device: Device, vouched: tuple[int, ...]) -> Schedule | str:
    obstacle = None if proof.levels else proof.obstacle
    reason = obstacle and f"two iterations may use the same cell of `{obstacle.name}`"
    if pair := overlap.overlapping(
        item.bound[1], [n for n in form.written if n not in vouched] if vouched else form.written
    ):
        first, second = (form.kernel.buffers[n] for n in pair)
        obstacle, reason = (
            first,
            f"`{first.name}` shares memory with " + ("itself" if first is second else f"`{second.name}`"),
        )
        if first.operator or second.operator or form.compiled.copies_rows:
            return reason
    if obstacle:
        fix = (
            f"If they never do, say so with `spar.pure(shared=({obstacle.name},))`"
            if not pair
            else "Pass a copy"
        )
        _warn(item.launch, f"this loop is compiled, but runs in order on one core: {reason}. {fix}.")
        return IN_ORDER
    if device not in proof.schedules:
        proof.schedules[device] = device.schedule(form.kernel, proof.counts[: proof.levels])
    return proof.schedules[device]


def _snapshot(job: Job, form: Form) -> Undo:
    regions = [(job.arrays[n], job.uses[n].written) for n in form.updated]
    return [(part := array[region.at(job.item)], part.copy()) for array, region in regions if region]


def _finish(item: _Item, done: _Done) -> None:
    """Applies a job's reductions, or has the interpreter do what the job could not."""
    launch, form, (_, _, objects), device, _ = item
    outcome = done.outcome
    if isinstance(form, Refused):
        if settings.parse_device(device)[0] != "auto":
            raise CompileError(f"{_where(launch)}: this loop cannot be compiled for {device}: {form.reason}")
        outcome = form.reason
    if isinstance(outcome, str):
        if outcome:
            _warn(launch, f"this loop runs in the interpreter: {outcome}")
        _interpret(item, 0)
        return
    assert isinstance(form, Form)
    if outcome.failure:
        _recover(item, form, done, outcome.failure)
        return
    if not outcome.states and not outcome.partials:
        return
    try:
        steps = outcomes.steps_of(form.compiled.targets, outcome.states, objects)
    except outcomes.Inconclusive as reason:
        _restore(done.undo)
        _finish(item, _Done(str(reason)))
        return
    for target in form.compiled.array_targets:
        steps.append(
            (
                target.deferred,
                (outcomes.merge_array, (target, objects[target.source], outcome.partials[target.buffer])),
            )
        )
    for deferred, (function, args) in steps:
        if deferred is None:
            function(*args)
        else:
            objects[deferred](function, *args)


def _interpret(item: _Item, start: int) -> None:
    items = item.launch.items
    if start or item.stop:
        items = (
            items[start : item.stop] if type(items) is range else itertools.islice(items, start, item.stop)
        )
    item.launch.loop(items)


def _restore(undo: Undo) -> None:
    for part, saved in undo:
        part[...] = saved


def _recover(item: _Item, form: Form, done: _Done, failure: Failure) -> None:
    """Runs the iterations before a failed guard again, and the rest in the interpreter.

    If the guard stood for an error, the interpreter raises it at once, exactly as Python does.
    """
    launch, (index, guard) = item.launch, failure
    assert done.job
    _restore(done.undo)
    skipped = index * math.prod(done.job.counts[1 : form.compiled.item_levels])
    if index:
        before = _bind(launch, item.device, index, {})._replace(stop=skipped)
        _finish(before, _run_group([before], independent=True, raises=False)[0])
    _interpret(item, skipped)
    _warn(
        launch,
        f"this loop went on in the interpreter from iteration {skipped}: {guard.reason} ({guard.position})",
    )


def _where(launch: Launch) -> str:
    return f"{launch.loop.__code__.co_filename}:{launch.loop.__code__.co_firstlineno}"


def _warn(launch: Launch, message: str) -> None:
    """Once for each loop."""
    code = launch.loop.__code__
    if loops.first_warning(code):
        module = launch.loop.__globals__.get("__name__")
        warnings.warn_explicit(message, PerformanceWarning, code.co_filename, code.co_firstlineno, module)
