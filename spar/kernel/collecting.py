"""Compiles `Results.put`: each iteration fills a row of new columns, which the host makes values of."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spar.kernel import arena, ir, lessons
from spar.kernel.context import Context
from spar.kernel.handlers import handles
from spar.kernel.marshal import Array
from spar.kernel.outcomes import ColumnMaker, Scene
from spar.kernel.rebuild_columns import ArrayMaker, ColumnMakers
from spar.kernel.values import NONE, Host, Instance, Known, Number, parts_of
from spar.results import Batch, Results


class Collector:
    def __init__(self, cx: Context, path: str) -> None:
        self.path, self.contents = path, arena.Contents(cx, "the results")
        self.columns: dict[Any, ir.Buffer] = {}


@handles(Results.put)
def _put(cx: Context, results: Host, index: Number, value: Known) -> Known:
    own = cx.collector = cx.collector or Collector(cx, results.path)
    if sum(isinstance(part, Instance) for part in parts_of(value)) > 1:
        cx.lessons.require(lessons.IDENTITY)  # they may be one object
    cx.effects += 1
    own.contents.admit(cx, value := arena.lasting(cx, value))
    layout = own.contents.layout
    for (slot, type), leaf in zip(layout.slots.items(), layout.filled(value), strict=True):
        if slot not in own.columns:
            own.columns[slot] = cx.host.column("the results", type, 0, "")
        cx.ir.emit(ir.Store([index.value, leaf], [], own.columns[slot]))
    return NONE


def finish(cx: Context, makers: ColumnMakers) -> list[tuple[int, Any]]:
    """Has the binder allocate the columns, and says what is to be written back."""
    if not (own := cx.collector):
        return []
    host, layout = cx.host, own.contents.layout
    types = host.constant([*layout.slots.values()])
    rows = host.path(f"{host.constant(_Rows)}({own.path}, {types}, min(len(items), limit))")
    for n, slot in enumerate(layout.slots):
        host.buffers[own.columns[slot]] = f"{rows}.columns[{n}]"
    return [(host.keep(rows), (makers.of_columns(layout), makers.of_array(layout)))]


class _Rows:
    """The columns of one launch, with spare rows in front for the values that came before it."""

    def __init__(self, results: Results, types: Sequence[ir.Type], count: int) -> None:
        self._results, self._count, self._spare = results, count, len(results.values)
        self._whole = [np.empty(self._spare + count, type) for type in types]
        self.columns = [column[self._spare :] for column in self._whole]

    def write_back(self, makers: tuple[ColumnMaker, ArrayMaker | None], scene: Scene) -> None:
        make, make_array = makers
        if make_array:  # numbers need nothing of the scene, so they can wait until their form is known
            as_list = partial(make, self.columns, self._count, Scene((), None))
            batch = Batch(as_list, partial(_as_array, make_array, self._whole, self._spare))
        else:
            values = make(self.columns, self._count, scene)
            batch = Batch(lambda: values)
        self._results.add(batch)


def _as_array(make: ArrayMaker, columns: list[Array], spare: int) -> Array:
    for column in columns:
        column[:spare] = column[spare]  # so that they show no type of their own
    return make(columns)
