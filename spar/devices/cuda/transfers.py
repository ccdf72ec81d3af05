"""Where a batch's data lies on the device, and how it gets there and back.

Only the box of an array that the launch touches is copied, and only cells that it has written come
back: other threads may be filling the rest. Small arrays travel together in one copy each way.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import numpy as np

from spar.devices.base import Array, Job
from spar.kernel import ir
from spar.kernel.independence import Use

DIRECT_BYTES = 2**18  # from which a copy of its own beats going through the staging area
ALIGNMENT = 128

# The zones of a batch's memory, in order. The staging area mirrors the first three.
UP, BOTH, DOWN, DEVICE, FOREIGN = range(5)  # the last is the user's own device memory, by its address


class Placed(NamedTuple):
    zone: int
    offset: int  # within the zone
    shape: tuple[int, ...]
    dtype: ir.Type


class Output(NamedTuple):
    target: Array
    values: Placed
    written: Placed | None  # a flag for each cell, unless all are certain to be written
    inner: tuple[slice, ...] | None  # the target's place in `values`, unless it is all of them


class Argument(NamedTuple):
    """A buffer as the kernel sees it: `shift` elements before the box is where index 0 would be."""

    values: Placed
    written: Placed | None
    shift: int
    strides: tuple[int, ...]


class Transfers:
    def __init__(self) -> None:
        self.sizes = [0] * 4
        self.inputs: list[tuple[Array, Placed]] = []
        self.blanks: list[Placed] = []  # to be zeroed
        self.has_foreign = False
        self._shared: dict[tuple[int, int, int], Argument] = {}

    def place(self, zone: int, shape: tuple[int, ...], dtype: ir.Type) -> Placed:
        placed = Placed(zone, self.sizes[zone], shape, dtype)
        self.sizes[zone] += -(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT
        return placed

    def add(
        self, job: Job, buffers: list[ir.Buffer]
    ) -> tuple[list[Argument], list[Output], dict[ir.Buffer, Array]]:
        arguments: list[Argument] = []
        outputs: list[Output] = []
        partials: dict[ir.Buffer, Array] = {}
        for buffer, array, use in zip(buffers, job.arrays, job.uses, strict=True):
            if buffer.identity:
                partials[buffer] = np.empty(array.shape, buffer.type)
                arguments.append(self._partial(partials[buffer], buffer.identity, outputs))
            elif buffer.on_device:
                self.has_foreign, foreign = True, cast(Any, array)
                strides = tuple(stride // array.itemsize for stride in array.strides)
                arguments.append(
                    Argument(Placed(FOREIGN, foreign.data.ptr, array.shape, array.dtype), None, 0, strides)
                )
            elif use.written:
                arguments.append(self._box(array, use, job.item, outputs))
            else:  # what several jobs read goes up once
                key = id(array), id(use), job.item * use.touched.moves
                arguments.append(
                    self._shared.get(key)
                    or self._shared.setdefault(key, self._box(array, use, job.item, outputs))
                )
        return arguments, outputs, partials

    def _partial(self, partial: Array, identity: ir.Const, outputs: list[Output]) -> Argument:
        is_zero, is_direct = identity.type.kind != "f" and not identity.value, partial.nbytes >= DIRECT_BYTES
        values = self.place(DEVICE if is_direct else BOTH, partial.shape, partial.dtype)
        if is_zero and is_direct:
            self.blanks.append(values)
        else:
            partial.fill(identity.value)
            self.inputs.append((partial, values))
        outputs.append(Output(partial, values, None, None))
        return Argument(values, None, 0, _strides(partial.shape))

    def _box(self, array: Array, use: Use, item: int, outputs: list[Output]) -> Argument:
        part, written = array[box := use.touched.at(item)], None
        is_whole = use.written is use.touched
        is_direct = (
            part.nbytes >= DIRECT_BYTES
            and part.flags.c_contiguous
            and (not use.written or use.is_filled and is_whole)
        )
        zone = DEVICE if is_direct else UP if not use.written else BOTH if use.is_read else DOWN
        values = self.place(zone, part.shape, part.dtype)
        if use.is_read:
            self.inputs.append((part, values))
        if use.written:
            if not use.is_filled:
                self.blanks.append(written := self.place(DOWN, part.shape, ir.BOOL))
            inner = None
            if not is_whole:
                pairs = zip(use.written.at(item), box, strict=True)
                inner = tuple(slice(max(w.start - b.start, 0), max(w.stop - b.start, 0)) for w, b in pairs)
            outputs.append(Output(part if inner is None else part[inner], values, written, inner))
        if len(box) == 1:
            return Argument(values, written, box[0].start, (1,))
        strides = _strides(part.shape)
        shift = sum([axis.start * stride for axis, stride in zip(box, strides, strict=True)])
        return Argument(values, written, shift, strides)


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
