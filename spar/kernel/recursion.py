"""A recursive function becomes an IR function, defined where it is first called.

It is compiled again until the types of its arguments and result settle. An argument that every
call passes on unchanged is no parameter at all, so what is known about it still holds inside.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from spar.kernel import arena, ir
from spar.kernel.context import Context
from spar.kernel.flow import Unreachable, Unsupported, Variable, check_size
from spar.kernel.frames import Frame
from spar.kernel.groups import HostList
from spar.kernel.ir import I64, Value, const
from spar.kernel.layout import Layout
from spar.kernel.values import Known, Ref, Tuple, View, leaves, parts_of, skeleton

Arguments = dict[Hashable, Known]


class Recursion:
    def __init__(self, cx: Context, args: Arguments) -> None:
        self.threaded = _threaded(cx)
        self.first = args | self.state(cx)
        self.layouts: dict[Hashable, Layout] = {}  # of the arguments that vary
        self.result = Layout([], cx.flow.tags)
        self.function = ir.Function([], [], [], [])
        self.frames, self.began = len(cx.frames), next(ir.serials)
        self.has_changed = False

    def state(self, cx: Context) -> Arguments:
        return {variable: cx.named(cx.flow.variables[variable], always=True) for variable in self.threaded}

    def _widen(self, cx: Context, layout: Layout, value: Known) -> Layout:
        wider = layout.widened(value)
        check_size(wider, "an argument or the result of a recursive function")
        self.has_changed |= wider is not layout
        return wider

    def call(self, cx: Context, given: Arguments, depth: Value) -> Known:
        args, given = [depth], given | self.state(cx)
        for name, value in given.items():
            first = self.first[name]
            if name not in self.layouts and (skeleton(value), leaves(value)) != (
                skeleton(first),
                leaves(first),
            ):
                self.layouts[name], self.has_changed = Layout([first], cx.flow.tags), True
            if name in self.layouts:
                _require_passable(cx, value)
                self.layouts[name] = self._widen(cx, self.layouts[name], value)
        for name, layout in self.layouts.items():
            args += layout.filled(given[name])
        if not self.result.options:  # no path has returned yet
            cx.fail(ir.TOO_DEEP)
        cx.guard(cx.ir.lt(depth, cx.given.depth), ir.TOO_DEEP)
        cx.ir.emit(ir.Call(args, results := self.result.fresh(), self.function))
        cx.epoch, cx.effects, cx.stores = cx.epoch + 1, cx.effects + 1, cx.stores + 1
        returned = self.result.join(results)
        assert isinstance(returned, Tuple)
        cx.flow.variables.update(zip(self.threaded, returned.items[1:], strict=True))
        return returned.items[0]

    def define(self, cx: Context, inline: Callable[[Arguments], Known]) -> None:
        flow, outside, began = cx.flow, dict(cx.flow.variables), next(ir.serials)
        self.function, given = ir.Function([], [Value(I64)], [], []), dict(self.first)
        for name, layout in self.layouts.items():
            self.function.results += (params := layout.fresh())
            given[name] = layout.join(params)
        cx.ir.emit(self.function)
        with cx.ir.inside(self.function.body):
            flow.variables.update({name: given.pop(name) for name in self.threaded})
            finish = arena.watch(cx, began)
            try:
                value = arena.storable(cx, inline(given))
            except Unreachable:
                flow.variables = outside
                return
            flow.variables.update(zip(self.threaded, self.state(cx).values(), strict=True))
            finish({(cx.root, "result"): Tuple((value, *self.state(cx).values()))})
            returned = Tuple((value, *self.state(cx).values()))
            self.result = self._widen(cx, self.result, returned)
            self.function.following = self.result.filled(returned)
        for (owner, name), value in flow.variables.items():
            is_older = owner.serial < began and owner is not cx.root and (owner, name) not in self.threaded
            if is_older and outside.get((owner, name)) is not value:
                refusal = f"a recursive function assigns `{name}`, which is not its own"
                if isinstance(owner, Frame):
                    cx.lessons.learn(("threaded", owner.node, name), refusal)
                refs = (
                    p
                    for v in outside.values()
                    for p in parts_of(v)
                    if isinstance(p, Ref) and p.owner is owner
                )
                for ref in (
                    *refs,
                    *(p for v in self.first.values() for p in parts_of(v) if isinstance(p, Ref)),
                ):
                    cx.lessons.learn(("boxed", ref.kind))
                raise Unsupported(refusal)
        flow.variables = outside


def _require_passable(cx: Context, value: Known) -> None:
    for part in parts_of(value):
        if isinstance(part, Ref):
            cx.lessons.learn(("boxed", part.kind))
        # Each step is a type of its own, and `items[::2]` would double it at every call.
        if (isinstance(part, View) and abs(part.steps[0]) > 1) or (
            isinstance(part, HostList) and abs(part.step) > 1
        ):
            arena.require_real_slices(cx, part)


def _threaded(cx: Context) -> list[Variable]:
    """What every call takes and hands back: the arena's top, the count of objects, `nonlocal` variables."""
    return [
        (owner, name)
        for owner, name in sorted(cx.flow.variables, key=lambda variable: variable[1])
        if owner is cx.root or (isinstance(owner, Frame) and ("threaded", owner.node, name) in cx.lessons)
    ]


def call(cx: Context, key: Hashable, args: dict[str, Known], inline: Callable[[Arguments], Known]) -> Known:
    given: Arguments = {name: cx.named(value, always=True) for name, value in args.items()}
    if active := cx.recursions.get(key):
        return active.call(
            cx, given, cx.ir.exact_add(active.function.results[0], len(cx.frames) - active.frames)
        )
    recursion = cx.recursions[key] = Recursion(cx, given)
    undo = cx.flow.checkpoint()
    try:
        recursion.define(cx, inline)
        while recursion.has_changed:
            undo()
            recursion.has_changed = False
            recursion.define(cx, inline)
    finally:
        del cx.recursions[key]
    return recursion.call(cx, given, const(I64, 0))
