"""Runs a stage's consecutive pure loops for a whole batch, from the code of its first item alone.

A series holds only allocations and pure loops, which write nothing but those new arrays. So running its
function changes nothing, and shows every launch. The other items then need no temporaries on the host, no
closures and no launches of their own. At any doubt or failure, each item runs the series by itself.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from spar import cancellation, settings
from spar.devices.base import Array, Even, Held, address, slots
from spar.devices.gpu.pools import aligned, packed_strides
from spar.kernel.outcomes import Scene
from spar.observing import observed
from spar.runtime import loops
from spar.runtime.dispatch import NO_LIMIT
from spar.runtime.inspection import contents
from spar.runtime.launching import Group, NotOnTheDevice
from spar.runtime.loops import Form
from spar.runtime.residency import leases, stays
from spar.runtime.tasks import Task

if TYPE_CHECKING:
    from spar.devices.gpu.device import GpuDevice
    from spar.runtime.launch import Launch, Series, Stage

FEWEST_ITEMS = 2
LONGEST_PAUSE = 64  # batches for which a series that could not run together is not tried

_layout = attrgetter("__class__", "shape", "strides", "dtype")
_SIZES = (int, tuple, np.integer, np.dtype, type, str)


class _Unsuited(Exception):
    pass


def run(batch: Sequence[Series], stage: Stage) -> list[bool]:
    """For each item, whether its series is done."""
    done: list[bool] = []
    for _, same in itertools.groupby(batch, lambda series: id(series.function.__code__)):
        for alike in _alike([*same]):
            done += [len(alike) >= FEWEST_ITEMS and _try(alike, stage)] * len(alike)
    return done


def _alike(batch: list[Series]) -> Iterator[list[Series]]:
    """Runs of items whose allocations and ranges come out the same."""
    first = batch[0]
    names = first.function.__code__.co_freevars
    sizes, layouts = ([names.index(n) for n in each.split() if n in names] for each in first.shaping)
    try:
        cells = [series.cells for series in batch]
        columns: list[Any] = [[own[n].cell_contents for own in cells] for n in sizes]
        kinds = [[*map(type, column)] for column in columns]
        columns = [column if isinstance(column[0], _SIZES) else [*map(id, column)] for column in columns]
        columns += kinds + [[_layout(own[n].cell_contents) for own in cells] for n in layouts]
        lengths = [len([*same]) for _, same in itertools.groupby(zip(*columns, strict=True))] or [len(batch)]
    except (AttributeError, ValueError, TypeError):  # an unbound variable, or one of an odd kind
        lengths = [1] * len(batch)
    for stop, length in zip(itertools.accumulate(lengths), lengths, strict=True):
        yield batch[stop - length : stop]


def _try(batch: list[Series], stage: Stage) -> bool:
    code = batch[0].function.__code__
    pause, waited = stage.pauses.get(id(code), (0, 0))
    if waited < pause:
        stage.pauses[id(code)] = pause, waited + 1
        return False
    outputs = [code.co_freevars.index(name) for name in batch[0].outputs.split()]
    try:
        _Together(batch, outputs, stage).run()
    except Exception:  # which each item then meets for itself, if it is the user's
        cancellation.abandon_own(in_haste=False)
        for series, n in itertools.product(batch, outputs):
            with suppress(ValueError):
                del series.cells[n].cell_contents
        stage.pauses[id(code)] = min(2 * pause + 1, LONGEST_PAUSE), 0
        return False
    stage.pauses.pop(id(code), None)
    return True


class _Column:
    """An array of each item, side by side on the device."""

    def __init__(self, like: Array, count: int, is_zero: bool = False, arrays: Sequence[Array] = ()) -> None:
        self._like, self._count, self.is_zero, self._arrays = like, count, is_zero, arrays
        self.device: GpuDevice | None = None
        self.is_used = False

    def slots(self, device: GpuDevice) -> Held:
        conveyor, room = device.conveyor(), aligned(self._like.nbytes)
        if not self.device:
            self.device, self._block = device, device.take_to_keep(room * self._count)
            conveyor.held.append(self._block)
            if self.is_zero:
                conveyor.queue.raw_clear(self._block.address, self._block.nbytes)
            conveyor.send_all(self._block.address, room, self._arrays)
            rest = slots(0, 0, packed_strides(self._like.shape))[8:]
            self._slots = Even(self._block.address, room, self._count, rest)
        if device is not self.device:
            raise NotOnTheDevice
        conveyor.held.append(self._block)
        return self._slots


class _Together:
    def __init__(self, batch: list[Series], outputs: list[int], stage: Stage) -> None:
        self._batch, self._stage, self._first = batch, stage, batch[0]
        self._launches: list[Launch] = [*self._first.function()]
        cells, names = self._first.cells, self._first.function.__code__.co_freevars
        self._outputs = {id(self._copy_output(n)) for n in outputs}
        self._named = {id(_lease_in(contents(cell))) for cell in cells}
        alike = self._first.shaping[0].split()  # but equal tuples may hold values of different types
        self._varying = {
            id(cell): n
            for n, (cell, other) in enumerate(zip(cells, batch[1].cells, strict=True))
            if cell is not other and (names[n] not in alike or isinstance(cell.cell_contents, tuple))
        }
        self._columns: dict[Hashable, _Column] = {}

    def _copy_output(self, n: int) -> leases.Lease:
        """Gives the other items an array like the first one's."""
        lease = _lease_in(self._first.cells[n].cell_contents)
        if lease is None:
            raise _Unsuited
        take = next(each for each in [*self._first.kept.shelves.values()] if each.kind is lease.shelf).take
        for series in self._batch[1:]:
            series.cells[n].cell_contents = take()
        return lease

    def run(self) -> None:
        default, memo = settings.default_device(), dict[int, Any]()
        groups = [self._bind(launch, launch.device or default, memo) for launch in self._launches]
        uses = Counter(_identity(array) for group, _ in groups for array in group.bounds[0][1])
        for group, tasks in groups:
            observed(group.launches, self._launch, group, tasks, uses)
            for task in tasks.values():
                if not task.result or task.result.failure:
                    raise _Unsuited
                scene = Scene(task.bound[2], None)
                group.form.compiled.effects.apply({}, task.result.partials, scene)
        self._first.enough = min([launch.enough for launch in self._launches])
        self._first.is_offloaded = self._launches[-1].is_offloaded

    def _launch(self, group: Group, tasks: dict[int, Task], uses: Counter[Hashable]) -> None:
        self._supply(group, uses)
        runs = group.prove()
        if tasks or not all([run.proof.levels for run in runs]):
            raise _Unsuited
        group.start(runs, self._stage)()

    def _bind(self, launch: Launch, device: str, memo: dict[int, Any]) -> tuple[Group, dict[int, Task]]:
        if settings.parse_device(device)[0] in ("cpu", "python") or not launch.items:
            raise _Unsuited
        form, bound = loops.bind(launch.loop, launch.items, launch.options, NO_LIMIT, memo)
        if not isinstance(form, Form) or form.on_device or form.compiled.leaks_arrays:
            raise _Unsuited
        if form.compiled.effects.targets or form.compiled.effects.write_backs:
            raise _Unsuited
        own = enumerate(launch.loop.__closure__ or ())
        varying = tuple([(n, self._varying[id(cell)]) for n, cell in own if id(cell) in self._varying])
        count, tasks = len(self._batch), dict[int, Task]()
        group = Group(form, device, tasks, has_company=True)
        group.launches, group.places = [launch] * count, [*range(count)]
        group.bounds = (
            form.bind_series(varying)(launch, self._batch, NO_LIMIT, memo) if varying else [bound] * count
        )
        if len(group.bounds) < count:
            raise _Unsuited
        return group, tasks

    def _supply(self, group: Group, uses: Counter[Hashable]) -> None:
        """Temporaries exist only on the device. An input that several loops read goes there once."""
        form, bounds = group.form, group.bounds
        for n, (buffer, array) in enumerate(zip(form.kernel.buffers, bounds[0][1], strict=True)):
            lease = leases.lease_of(array)
            if lease is not None and id(lease) not in self._named:
                if array.base is not lease and stays.complex_lease(array) is not lease:
                    raise _Unsuited
                make = partial(_Column, array, len(bounds), lease.whereabouts is leases.ZERO)
                column = self._columns.get(id(lease)) or self._columns.setdefault(id(lease), make())
                sums_in_place = column.is_zero and not column.is_used and n in form.summed
                if buffer.operator and not (sums_in_place and buffer.type == array.dtype):
                    raise _Unsuited
            elif n in form.written and id(lease) not in self._outputs:
                raise _Unsuited
            elif lease is None and uses[_identity(array)] > 1 and address(array) != address(bounds[-1][1][n]):
                arrays = [bound[1][n] for bound in bounds]
                if any([leases.lease_of(each) is not None for each in arrays]):
                    continue
                key = _identity(array), *map(address, arrays)
                column = self._columns.setdefault(key, _Column(array, len(bounds), arrays=arrays))
            else:
                continue
            column.is_used, group.supplied[n] = True, column.slots
        group.home = next((each.device for each in self._columns.values() if each.device), None)


def _identity(array: Array) -> Hashable:
    """Each loop has its own view of a complex array."""
    return address(array), _layout(array)


def _lease_in(value: Any) -> leases.Lease | None:
    return leases.lease_of(value) if type(value) is np.ndarray else None
