"""A population while its columns hold it: what becomes of a call that fails, or that has no memory."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from spar import cancellation
from spar.devices.driver import OutOfMemory
from spar.errors import SparError
from spar.patterns.homes import home_named
from spar.patterns.population import queries
from spar.patterns.population.calls import Call
from spar.patterns.population.engine import Engine, Host, Queued
from spar.patterns.population.handles import Handles
from spar.patterns.population.journal import Moment
from spar.patterns.population.launching import NotCompiled
from spar.patterns.population.schema import Schema
from spar.runtime.placement import gpus
from spar.runtime.tasks import uncompiled, warn

if TYPE_CHECKING:
    from spar.patterns.population.director import Director

T = TypeVar("T")
MOST_UNCOLLECTED_BYTES = 2**26
GPU_SHARE = 8  # under `auto`, the columns move to a GPU only if it has so many times their size free

_engines: WeakSet[Engine] = WeakSet()


class Compiled:
    engine: Engine

    def __init__(self, director: Director, device: str) -> None:
        self._director, self._home, self._schema = director, home_named(device), Schema()
        self.handles, self.is_active = Handles(self._settled), False
        self._step_began: tuple[Moment, int] | None = None  # and the number of its first call

    @contextmanager
    def _settled(self) -> Iterator[None]:
        with self._director.lock:
            self._director.columns  # noqa: B018
            yield

    def _activate(self) -> None:
        # A population is part of cycles, and Python's collector cannot tell how much memory it holds.
        if sum([each.journal.nbytes for each in [*_engines]]) > MOST_UNCOLLECTED_BYTES:
            gc.collect()
        handles = self.handles
        host = Host(self._director.population, handles.class_of, handles.place, handles.slot_of)
        self.engine = handles.engine = Engine(self._schema, self._home, host)
        self.is_active = True
        _engines.add(self.engine)

    def _deactivate(self) -> None:
        if self.engine.home.gpu:
            self.engine.move_to(home_named("cpu"))
        self.handles.release(self._director.plain)
        self.is_active, self._step_began = False, None
        del self.engine, self.handles.engine
        self._director.has_left_columns()

    def move_to_gpu(self) -> None:
        for gpu in gpus.candidates()[:1]:
            home = home_named(gpu.name)
            if (
                home.gpu
                and GPU_SHARE * self.engine.space.nbytes < home.gpu.memory.limit - home.gpu.memory.used
            ):
                with suppress(OutOfMemory):
                    self.engine.move_to(home)
                    self._home = home

    def end_step(self) -> None:
        self._step_began = None

    # Calls

    def perform(self, call: Call) -> Any:
        director = self._director
        if not self.is_active:
            self._activate()
        elif not (call.is_query or director.plain.living or self.handles.has_changes):
            self._note_step(call)
            if self._guarded(call, self.engine.try_to_queue, call):
                return None if director.steps_open and self._home.gpu else self.settle()
        if self.engine.queued:
            self.settle()
            return director.carry_out(call)
        return self._run(Queued(call, None), is_outdated=False)

    def _note_step(self, call: Call) -> None:
        if self._director.steps_open and not self._step_began:
            self._step_began = self.engine.journal.sound, call.number

    def settle(self) -> None:
        if not self.engine.queued:
            return
        failed = self._guarded(self.engine.queued[0].call, self.engine.settle)
        outdated = [any(each.has_other_inputs(call) for each in binds or ()) for call, binds in failed]
        for each, is_outdated in zip(failed, outdated, strict=True):
            try:
                if self.is_active:
                    self._run(each, is_outdated)
                else:
                    self._interpret(each.call, is_outdated)
            except BaseException:
                self._director.calls = min(self._director.calls, each.call.number + 1)
                raise

    def _run(self, queued: Queued, is_outdated: bool) -> Any:
        call = queued.call
        try:
            return self._guarded(call, self._run_compiled, queued, is_outdated)
        except NotCompiled as caught:
            launch, reason, is_refusal = caught.launch, str(caught), caught.is_refusal
        if is_refusal and self._director.kind != "auto":
            raise uncompiled(launch, self._director.device, reason)
        if is_refusal:
            warn(launch, f"this call runs in the interpreter: {reason}")
            self._home = home_named("cpu")  # it may be the GPU that lacks something
        self._deactivate()
        answer = self._interpret(call, is_outdated)
        warn(launch, f"this call went on in the interpreter: {reason}")
        return answer

    def _run_compiled(self, queued: Queued, is_outdated: bool) -> Any:
        call, plain = queued.call, self._director.plain
        if plain.living or self.handles.has_changes:
            self.handles.send_members(plain)
            self.handles.send_fields(plain.is_lent)
        if call.is_query:
            return queries.answer(self.engine, call)
        self._note_step(call)
        self.engine.run(call, queued.binds, _refuse_outdated if is_outdated else lambda: None)
        return None

    def _interpret(self, call: Call, is_outdated: bool) -> Any:
        if is_outdated:
            _refuse_outdated()
        return self._director.interpret(call)

    def _guarded(self, call: Call | None, work: Callable[..., T], *args: Any) -> T:
        """Whatever cuts the work short, the population is left as the last finished step left it."""
        try:
            return work(*args)
        except NotCompiled:
            raise
        except BaseException as error:
            cancellation.abandon_own(in_haste=not isinstance(error, Exception))
            director = self._director
            moment, number = self._step_began or (
                None,
                call.number if call and not call.is_query else director.calls,
            )
            self.engine.abandon(moment)
            director.calls, self._step_began = number, None
            if not isinstance(error, OutOfMemory | MemoryError):
                raise
            shortage = str(error) or "the host has no more memory"
        # Without the traceback, whose frames hold arrays.
        fix = "Use fewer objects or fields" + ", or the device `cpu`" * bool(self._home.gpu)
        raise OutOfMemory(f"{shortage}. The population is as its last finished step left it. {fix}.")

    # For the host

    def count(self, cls: type) -> int:
        return self._guarded(None, self.engine.rosters.count, cls) - self.handles.doomed(cls)

    def members(self, cls: type, key: slice) -> list[Any]:
        def find() -> list[Any]:
            self.handles.send_members(self._director.plain)
            return self.handles.objects(self.engine.rosters.in_order(cls)[key])

        return self._guarded(None, find)


def _refuse_outdated() -> None:
    raise SparError(
        "a call in a step has to be run again, but a value that it reads has changed since it was made."
        " Pass that value as an argument, or change it between steps."
    )
