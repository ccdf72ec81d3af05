"""Binds a job to its kernel, and launches that on a space's columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from spar import devices, settings
from spar.devices.base import PASSED, Device, Jobs, Result, Room
from spar.errors import SparError
from spar.kernel import ir
from spar.kernel.binding import Bound
from spar.kernel.frontend import Refused
from spar.observing import observed, observers
from spar.patterns.population.jobs import Job
from spar.patterns.population.pages import ENDLESS_TRIES, PAGE, SOME_TRIES
from spar.patterns.population.schema import Column
from spar.patterns.population.scope import COUNTERS, Late, Plan, RosterOf
from spar.patterns.population.space import Space
from spar.runtime import loops
from spar.runtime.launch import Launch
from spar.runtime.launching import Group
from spar.runtime.loops import Form
from spar.runtime.residency.copies import Hidden
from spar.runtime.tasks import Task

NO_LIMIT = 2**62
SMALLEST_INTS = 2**24  # that a proof allows for, so that a count of steps does not outgrow one after another


class NotCompiled(Exception):
    """The interpreter has to run a call. A `refusal` is for good, and else a guard has failed."""

    def __init__(self, launch: Launch, reason: str, is_refusal: bool) -> None:
        super().__init__(reason)
        self.launch, self.is_refusal = launch, is_refusal


class JobLaunch(Launch):
    origin = "Population"
    is_independent = True  # the rule for writes covers the cells of arrays too


class Route:
    """What is the same for all launches of a form."""

    def __init__(self, form: Form, bound: Bound) -> None:
        scalars, arrays, _ = bound
        stored, kernel = ir.buffers_of(ir.Store, form.kernel.body), form.kernel
        self.lates = [(n, each) for n, each in enumerate(scalars) if type(each) is Late]
        self.objects = [n for n, each in enumerate(scalars) if hasattr(type(each), "__spar_known__")]
        own = [(n, buffer in stored) for n, buffer in enumerate(kernel.buffers) if buffer.is_managed]
        self.columns: list[tuple[int, Any, bool]] = [(n, arrays[n], is_written) for n, is_written in own]
        self.writes = any(is_written for _, is_written in own)
        self.is_closed = len(own) == len(arrays)  # to the host's arrays, lists and objects
        # What it is told of the objects would not hold if it were run again from a checkpoint.
        self.asks = bool(self.objects) or any(type(what) is RosterOf for _, what, _ in self.columns)
        self.asks |= any(late.what == "count" for _, late in self.lates)
        self.can_repeat = (self.is_closed and not self.asks) or not self.writes
        self.may_wait = self.is_closed and not (self.asks or form.has_effects)
        form.smallest_ints = SMALLEST_INTS


class Bind(NamedTuple):
    job: Job
    form: Form
    plan: Plan
    route: Route
    bound: Bound

    def launch(self, device: str | None = None) -> Launch:
        return JobLaunch(self.job.loop(), self.job, device=device)  # type: ignore[arg-type]

    def updated_arrays(self) -> list[Any]:
        """The host's, which a second try must find as they were."""
        return [self.bound[1][n] for n in self.form.updated]

    def has_other_inputs(self) -> bool:
        """Whether what it has read from the host has changed since."""
        again = self.form.binding.one(self.job.loop(), self.job, NO_LIMIT, {})
        return not again or repr(again[0]) != repr(self.bound[0])


def bind(job: Job) -> Bind:
    loop: Any = job.loop()
    form, bound = loops.bind(loop, job, (False, False), NO_LIMIT, {})
    if not isinstance(form, Form):
        reason = (
            form.reason
            if isinstance(form, Refused)
            else "the types of the values that it reads keep changing"
        )
        raise NotCompiled(JobLaunch(loop, ()), reason, is_refusal=True)
    plan = bound[2][0]
    if not plan.route:
        if job.is_users and (reason := _depends_on_slots(form)):
            raise NotCompiled(JobLaunch(loop, ()), reason, is_refusal=True)
        plan.route = Route(form, bound)
    return Bind(job, form, plan, plan.route, bound)


def _depends_on_slots(form: Form) -> str:
    """A pure loop's reductions may round or break ties by the order of iterations, which here is that of slots."""
    effects, fix = form.compiled.effects, "Use the population's `sum`, `min` or `max`."
    for target in effects.targets:
        kinds = [getattr(part.example, "kind", object) for part in target.parts]
        allowed = bool | np.bool_ if target.operator in ("and", "or") else int | np.integer | np.bool_
        is_exact = all(issubclass(kind, allowed) for kind in kinds) or (target.operator in ("min", "max"))
        if not is_exact or form.may_be_inconclusive:
            return (
                f"`{target.operator}` into `{target.places[0][1]}` depends on the order of the objects. {fix}"
            )
    for each in effects.array_targets:
        if each.buffer.type.kind == "f" and each.buffer.operator not in ("min", "max"):
            return f"a sum of floats into `{each.buffer.name}` depends on the order of the objects. Add ints."
    return ""


class Launcher:
    """On an accelerator, a launch that is closed to the host's data is only queued."""

    def __init__(self, name: str, answer: Callable[[Any], Any]) -> None:
        """`answer` is asked for a roster, the count of a class, and an object's slot."""
        self.name, self._answer = name, answer
        self.device: Device = devices.get(*settings.parse_device(name))
        self._version, self._arrays = -1, dict[Plan, tuple[list[Any], bytes]]()
        self.had = self.most = Room(0, 0)  # of the last launch

    def inputs(self, bind: Bind, space: Space, call: int) -> Bound:
        """The arguments, with all that was left open filled in."""
        scalars, route = list(bind.bound[0]), bind.route
        for n, (what, cls) in route.lates:
            if what == "last":
                scalars[n] = (space.table(cls).capacity or PAGE) - 1
            elif what == "clock":
                scalars[n] = space.clock
            elif what == "extent":
                scalars[n] = bind.job.extent(space.table(bind.job.cls))
            elif what == "call":
                scalars[n] = call
            elif what == "tries":
                scalars[n] = SOME_TRIES if bind.job.is_users else ENDLESS_TRIES
            elif what == "count":
                scalars[n] = self._answer(Late(what, cls))
            else:
                scalars[n] = space.size(what, cls)
        for n in route.objects:
            scalars[n] = self._answer(scalars[n])
        return tuple(scalars), bind.bound[1], bind.bound[2]

    def ask_ahead(self, bind: Bind) -> None:
        """For the rosters, before any launch of the call changes who is there."""
        for _, what, _ in bind.route.columns if bind.route.asks else ():
            if type(what) is RosterOf:
                self._answer(what)

    def repeat(self, bind: Bind, inputs: Bound, space: Space) -> None:
        """A launch that has passed before. Its births take other slots, but there are enough."""
        scalars = list(inputs[0])
        for n, late in bind.route.lates:
            scalars[n] = ENDLESS_TRIES if late.what == "tries" else scalars[n]
        self.start(bind, space, (tuple(scalars), *inputs[1:]))

    def _columns(self, bind: Bind, space: Space, given: Iterable[Any]) -> tuple[list[Any], bytes]:
        route = bind.route
        if self._version == space.version and (known := self._arrays.get(bind.plan)):
            return known
        arrays = list(given)
        for n, what, is_written in route.columns:
            if type(what) is Column:
                arrays[n] = space.write(what) if is_written else space.read(what)
            else:
                arrays[n] = space.memory.counters if what is COUNTERS else self._answer(what)
        found = (
            arrays,
            b"".join([each.slots for each in arrays]) if space.memory.chain and route.is_closed else b"",
        )
        if self._version != space.version:
            self.forget()
            self._version = space.version
        if route.is_closed and not route.asks:
            self._arrays[bind.plan] = found
        return found

    def forget(self) -> None:
        """Lets go of the arrays."""
        self._arrays.clear()

    def start(self, bind: Bind, space: Space, inputs: Bound) -> Result | None:
        """None if it is on the space's chain."""
        form, device, chain = bind.form, self.device, space.memory.chain
        if reason := form.lacks(device):
            raise NotCompiled(bind.launch(), reason, is_refusal=True)
        proof = form.proof_of(inputs[0], form.all_written)
        if not proof.counts:
            return PASSED
        arrays, slots = self._columns(bind, space, inputs[1])
        bound = inputs[0], tuple(arrays), inputs[2]
        variant = form.variant(device, form.schedule_on(device, proof, 1), proof.facts)
        self.most = variant.most if form.has_arena or form.recurses else form.room
        self.had = room = Room(*map(min, form.room, self.most))
        program: Any = variant.program
        if observers:
            launch = bind.launch(self.name)
            return observed([launch], self._start_in_full, bind, launch, bound)
        if not bind.route.is_closed or (chain and not chain.takes(program.binary.layout)):
            return self._start_in_full(bind, bind.launch(self.name), bound)
        if not chain:
            return variant.program.start([Jobs((bound,), proof.counts, proof.uses, (0,), room)])()[0]
        chain.launch(program.binary, proof.counts[0], room, bound[0], slots, arrays)
        return None

    def _start_in_full(self, bind: Bind, launch: Launch, bound: Bound) -> Result:
        """As any pure loop, but for what follows a failure."""
        if Hidden.expose:
            Hidden.expose([array for array in bound[1] if isinstance(array, np.ndarray)])
        tasks: dict[int, Task] = {}
        group = Group(bind.form, self.name, tasks, has_company=False)
        group.launches, group.bounds, group.places = [launch], [bound], [0]
        group.start(group.prove(), None)()
        if not (task := tasks.get(0)):
            return PASSED
        if not task.result:
            raise NotCompiled(launch, task.excuse, is_refusal=True)
        if isinstance(task.result.failure, SparError):
            raise task.result.failure
        return task.result
