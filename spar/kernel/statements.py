"""Runs statements over types and constants."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from functools import partial

from spar import markers
from spar.kernel import arrays, frames, ir, operators, sequences
from spar.kernel.context import Context
from spar.kernel.expressions import (
    OPERATORS,
    bind_name,
    evaluate,
    leave_unless,
    make_closure,
    not_compiled,
)
from spar.kernel.flow import Label, Unsupported
from spar.kernel.values import NONE, UNBOUND, Array, Host, Known, Tuple, View
from spar.updates import read_update

MAX_STATEMENTS = 200_000  # of IR, after inlining and unrolling
MAX_PEELING_DEPTH = 5  # loops around a loop; each peeled level doubles the code


def run(cx: Context, body: list[ast.stmt]) -> None:
    for node in body:
        cx.move_to(node)
        if cx.ir.emitted > MAX_STATEMENTS:
            raise Unsupported(f"the loop comes to more than {MAX_STATEMENTS:,} operations once it is inlined")
        _run(cx, node)


def _run(cx: Context, node: ast.stmt) -> None:
    flow, frame = cx.flow, cx.frame
    match node:
        case ast.Assign(targets, value):
            result = evaluate(cx, value)
            for target in targets:
                assign(cx, target, result)
        case ast.AnnAssign(target, _, ast.expr() as value):
            assign(cx, target, evaluate(cx, value))
        case ast.AugAssign(target, op, value):
            _update(cx, target, OPERATORS[type(op)], value)
        case ast.Expr(value):
            evaluate(cx, value)
        case ast.If(test, body, orelse):
            flow.branch(partial(leave_unless, cx, test), lambda: run(cx, body), lambda: run(cx, orelse))
        case ast.For():
            flow.dispatch(partial(run_for, cx, node), evaluate(cx, node.iter))
        case ast.While():
            flow.block(partial(_while, cx, node))
        case ast.Break() | ast.Continue():
            if (label := frame.loops[-1][isinstance(node, ast.Continue)]) is None:
                raise Unsupported("`break` makes each iteration depend on those before it")
            flow.leave(label)
        case ast.Return(value) if frame.returns:
            flow.leave(frame.returns, evaluate(cx, value) if value else NONE)
        case ast.Assert(test):
            if __debug__:
                cx.guard(operators.truth(cx, evaluate(cx, test)), "an assertion fails")
        case ast.Raise():
            cx.fail("an exception is raised")
        case ast.With():
            _with(cx, node)
        case ast.FunctionDef(name, decorator_list=[]):
            bind_name(cx, name, make_closure(cx, node))
        case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
            if frame.exported & frames.bound(targets):
                raise Unsupported("a variable that outlives the loop is deleted")
            for target in targets:
                evaluate(cx, target)
                assign(cx, target, UNBOUND)
        case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign():
            pass
        case _:
            raise not_compiled(node)


def assign(cx: Context, target: ast.expr, value: Known) -> None:
    match target:
        case ast.Name(name):
            bind_name(cx, name, value)
        case ast.Tuple(parts) | ast.List(parts) if not any(isinstance(part, ast.Starred) for part in parts):
            for part, item in zip(parts, sequences.unpack(cx, value, len(parts)), strict=True):
                assign(cx, part, item)
        case ast.Subscript():
            with_cells(cx, target, lambda cells: cx.flow.dispatch(partial(arrays.assign, cx, cells), value))
        case _:
            raise Unsupported(f"`{ast.unparse(target)}` cannot be assigned in compiled code")


def with_cells(cx: Context, target: ast.Subscript, use: Callable[[View], Known | None]) -> None:
    """Hands `use` the part of an array that a subscript names."""

    def select(array: Known, key: Known) -> Known:
        if not isinstance(array, View):
            raise Unsupported(f"`{ast.unparse(target.value)}` is not an array from outside the loop")
        return arrays.with_selected(cx, array, key, use)

    cx.flow.dispatch(select, evaluate(cx, target.value), evaluate(cx, target.slice))


def _update(cx: Context, target: ast.expr, operator: str, operand: ast.expr) -> None:
    def in_place(cells: View) -> None:
        result = operators.binary(cx, operator, sequences.element_or_view(cx, cells), evaluate(cx, operand))

        def write(option: Known) -> None:
            if cells.shape and isinstance(option, Array):
                arrays.require_in_place(cx, cells, arrays.element_kind(cx, option))
            arrays.assign(cx, cells, option)

        cx.flow.dispatch(write, result)

    if isinstance(target, ast.Subscript):
        with_cells(cx, target, in_place)
    elif isinstance(current := evaluate(cx, target), View):
        in_place(current)
    elif any(isinstance(option, Array) for option in getattr(current, "options", (current,))):
        raise Unsupported(f"`{ast.unparse(target)}` is an array made in the loop, and cannot be changed")
    else:
        assign(cx, target, operators.binary(cx, operator, current, evaluate(cx, operand)))


def _with(cx: Context, node: ast.With) -> None:
    """Markers only. A pure loop or a stream inside a kernel is an ordinary loop."""
    found = []
    for item in node.items:
        call = item.context_expr
        marker = evaluate(cx, call.func) if isinstance(call, ast.Call) and not item.optional_vars else NONE
        found.append(cx.host.sample(marker.path) if isinstance(marker, Host) else None)
        if getattr(found[-1], "__module__", None) != markers.__name__:
            raise not_compiled(node)
    for statement in node.body:
        update = read_update(statement) if markers.reduce in found else None
        cx.move_to(statement)
        if not (update and cx.reductions.add(update)):
            run(cx, [statement])


def _carrying_loop(
    cx: Context, node: ast.For | ast.While, counter: Hashable, iteration: Callable[[], None]
) -> None:
    """A loop that carries only the variables that are read in a later iteration, or after it."""
    frame = cx.frame
    assigned, early = frames.bound([node]), frames.read_early(node)
    wanted = early | frames.read([frame.node], besides=node) | frames.read(node.orelse)
    wanted |= frame.exported | frame.captured
    carried = [v for name in sorted(assigned & wanted) if (v := frame.variable(name))]
    carried += [v for v in (counter, *cx.rebound) if v and v not in carried]
    peel = [v for name in sorted(assigned & early) if (v := frame.variable(name))]
    dropped = [frame.variable(name) for name in assigned - wanted]

    def once() -> None:
        cx.epoch += 1
        cx.effects += 1
        for variable in dropped:
            if variable not in carried:
                cx.flow.variables.pop(variable, None)
        iteration()

    cx.flow.loop(carried, once, peel if sum(len(f.loops) for f in cx.frames) < MAX_PEELING_DEPTH else [])


def _body(cx: Context, body: list[ast.stmt], broken: Label) -> None:
    def until_continue(skip: Label) -> None:
        with cx.frame.in_loop(broken, skip):
            run(cx, body)

    cx.flow.block(until_continue)


def run_for(cx: Context, node: ast.For, sequence: Known) -> None:
    def whole(broken: Label) -> None:
        def step(index: ir.Value) -> None:
            cx.move_to(node)
            assign(cx, node.target, sequences.item(cx, sequence, index))
            _body(cx, node.body, broken)

        if isinstance(sequence, Tuple) and len(sequence.items) * cx.copies <= sequences.MAX_COPIES:
            sequences.unroll(cx, len(sequence.items), step)
        else:
            sequences.repeat(cx, sequences.count_of(cx, sequence), step, partial(_carrying_loop, cx, node))
        run(cx, node.orelse)

    cx.flow.block(whole)


def _while(cx: Context, node: ast.While, broken: Label) -> None:
    def iteration(done: Label) -> None:
        cx.move_to(node)
        leave_unless(cx, node.test, done)
        _body(cx, node.body, broken)

    cx.flow.block(lambda done: _carrying_loop(cx, node, None, partial(iteration, done)))
    run(cx, node.orelse)
