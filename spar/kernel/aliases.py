"""What a loop writes must not be reachable a second way, which the kernel would take for other data.

These checks run once the loop is compiled. Each also becomes a line of the binder.
"""

from __future__ import annotations

import itertools

from spar.kernel import ir, lessons
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.host import Place


def check(cx: Context, kernel: ir.Kernel, assigned: list[Place]) -> None:
    loaded, stored = ir.buffers_of(ir.Load, kernel.body), ir.buffers_of(ir.Store, kernel.body)
    if cx.sliced & stored:
        cx.lessons.require(lessons.COPIED_SLICES)
    if stale := [buffer.name for buffer in cx.read_late & stored]:
        cx.lessons.learn(
            lessons.EAGER, f"a copy of a part of `{min(stale)}` is kept while the loop writes to that"
        )
    cx.copies_rows |= bool(cx.read_late or cx.sliced)
    for buffer in cx.reductions.array_targets:
        if buffer in loaded | stored:
            raise Unsupported(f"`{buffer.name}` is reduced, and also read or assigned in the loop")
    _check_arrays(cx, kernel, stored)
    _check_groups(cx, kernel, stored)
    _check_variables(cx, {*assigned, *itertools.chain(*cx.reductions.targets)})


def _check_arrays(cx: Context, kernel: ir.Kernel, stored: set[ir.Buffer]) -> None:
    """One array under two names is one buffer. Views that overlap are found at the launch."""
    host = cx.host
    plain = [buffer for buffer in kernel.buffers if host.has_source(buffer)]
    for written, other in itertools.product([buffer for buffer in plain if buffer in stored], plain):
        if other is not written:
            host.ask(f"{host.source_of(written)} is {host.source_of(other)}")
    # Arrays inside lists and objects are copied, so they may overlap nothing that is written.
    members = {buffer: f"*{path}" for buffer, path in host.stacked.items() if buffer in kernel.buffers}
    arrays = members | {buffer: host.source_of(buffer) for buffer in plain if not host.is_table(buffer)}
    for buffer in (each for each in arrays if each in stored):
        others = [arrays[each] for each in (arrays if buffer in members else members) if each is not buffer]
        if (others or buffer in members) and host.ask(
            f"marshal.overlap([{arrays[buffer]}], [{', '.join(others)}])"
        ):
            raise Unsupported(
                f"`{buffer.name}` is written, and shares memory with an array in a list or an object"
            )


def _check_groups(cx: Context, kernel: ir.Kernel, stored: set[ir.Buffer]) -> None:
    host = cx.host
    tables = {b: f"marshal.lists_within({host.source_of(b)})" for b in kernel.buffers if host.is_table(b)}
    for group in host.groups:
        holder = group if stored.intersection(group.stacks.values()) else group.is_written and group.parent
        if holder and host.ask(f"marshal.repeats({holder.values})"):
            cx.lessons.require(("repeats", holder.key))
        if group.is_written and group.is_sliced:
            cx.lessons.learn(lessons.COPIED_SLICES, f"`{group.name}` is both sliced and written")
        if not group.parent:
            continue
        if group.is_written:
            others = [
                g.parent.values for g in host.groups if g.step == group.step and g is not group and g.parent
            ]
            places = [*host.places_read, *itertools.chain(*cx.reductions.targets)]
            others += [f"[{place.holder}]" for place in places if ("field", place.key) == group.step]
            others += tables.values() if group.step[0] == "items" else ()
        elif group.step[0] == "items":
            others = [lists for buffer, lists in tables.items() if buffer in stored]
        else:
            others = [
                f"[{p.holder}]"
                for p in itertools.chain(*cx.reductions.targets)
                if ("field", p.key) == group.step
            ]
        if any(host.ask(f"marshal.share({group.parent.values}, {other})") for other in others):
            raise Unsupported(
                f"the loop changes `{group.name}`, and reaches the same data by another way too"
            )
    for (buffer, lists), other in itertools.product(tables.items(), tables):
        is_second_way = buffer in stored and host.source_of(other) != host.source_of(buffer)
        if is_second_way and host.ask(f"marshal.share({lists}, {tables[other]})"):
            raise Unsupported(
                f"the loop changes `{buffer.name}`, and reaches the same data as `{other.name}`"
            )


def _check_variables(cx: Context, changed: set[Place]) -> None:
    host = cx.host
    for place, other in itertools.product(
        sorted(changed, key=repr), sorted(changed.union(host.places_read), key=repr)
    ):
        if place.key == other.key and (
            place in host.places_read if place == other else host.ask(f"{place.holder} is {other.holder}")
        ):
            name = "a variable" if place.key == "cell_contents" else f"`{place.key}`"
            raise Unsupported(f"{name} that the loop changes is also read from outside its iteration")
