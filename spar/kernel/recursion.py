"""A recursive function becomes an IR function, defined where it is first called.

It is compiled again until the types of its arguments and result settle. An argument that every
call passes on unchanged is no parameter at all, so what is known about it still holds inside.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from spar.kernel import arena, ir
from spar.kernel.context import Context
from spar.kernel.flow import Unreachable, Unsupported, check_size
from spar.kernel.ir import I64, Value, const
from spar.kernel.layout import Layout
from spar.kernel.values import Known, Ref, Tuple, leaves, parts_of, skeleton

Arguments = dict[Hashable, Known]


class Recursion:
    def __init__(self, cx: Context, first: Arguments) -> None:
        self.first = first
        self.layouts: dict[Hashable, Layout] = {}  # of the arguments that vary
        self.result = Layout([], cx.flow.tags)
        self.function = ir.Function([], [], [], [])
        self.frames = len(cx.frames)
        self.has_changed = False

    def _widen(self, cx: Context, layout: Layout, value: Known) -> Layout:
        wider = layout.widened(value)
        check_size(wider, "an argument or the result of a recursive function")
        self.has_changed |= wider is not layout
        return wider

    def call(self, cx: Context, given: Arguments, depth: Value) -> Known:
        args = [depth]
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
        cx.flow.variables.update(zip(_threaded(cx), returned.items[1:], strict=True))
        return returned.items[0]

    def define(self, cx: Context, inline: Callable[[Arguments], Known]) -> None:
        flow, outside, began = cx.flow, dict(cx.flow.variables), next(ir.serials)
        self.function, given = ir.Function([], [Value(I64)], [], []), dict(self.first)
        for name, layout in self.layouts.items():
            self.function.results += (params := layout.fresh())
            given[name] = layout.join(params)
        cx.ir.emit(self.function)
        with cx.ir.inside(self.function.body):
            flow.variables.update({name: given.pop(name) for name in _threaded(cx)})
            finish = arena.watch(cx, began)
            try:
                value = arena.storable(cx, inline(given))
            except Unreachable:
                flow.variables = outside
                return
            finish({(cx.root, "result"): value})
            returned = Tuple((value, *_threaded(cx).values()))
            self.result = self._widen(cx, self.result, returned)
            self.function.following = self.result.filled(returned)
        for (owner, name), value in flow.variables.items():
            if owner.serial < began and owner is not cx.root and outside.get((owner, name)) is not value:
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
                raise Unsupported(f"a recursive function assigns `{name}`, which is not its own")
        flow.variables = outside


def _require_passable(cx: Context, value: Known) -> None:
    for part in parts_of(value):
        if isinstance(part, Ref):
            cx.lessons.learn(("boxed", part.kind))


def _threaded(cx: Context) -> dict[tuple[object, str], Known]:
    """The arena's top and the count of objects, which every call takes and hands back."""
    return {
        key: value
        for key, value in sorted(cx.flow.variables.items(), key=lambda item: item[0][1])
        if key[0] is cx.root
    }


def call(cx: Context, key: Hashable, args: dict[str, Known], inline: Callable[[Arguments], Known]) -> Known:
    given: Arguments = {name: cx.named(value, always=True) for name, value in args.items()}
    given.update(_threaded(cx).items())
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
