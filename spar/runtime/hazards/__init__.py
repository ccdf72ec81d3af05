"""Refuses a stream whose stages share an object in a way that a pipeline would change.

Two items are rehearsed in order. A pipeline may run the second item's stage before the first item's
later stages, or beside the same stage if that is replicated, so those must not get in each other's way.
Where buffers take turns, the second item is rehearsed again, until the first one's buffer comes round.
Where the first item leaves nothing behind, the second could only repeat it.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Sequence
from types import FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from spar import sources
from spar.errors import AnnotationError
from spar.excerpts import refusal
from spar.kernel import unwrapping
from spar.runtime.hazards.evaluator import definition
from spar.runtime.hazards.invariants import invariants
from spar.runtime.hazards.memory import Access, Memory
from spar.runtime.hazards.rehearsal import MOST_TURNS, Rehearsal
from spar.runtime.hazards.values import SOME, Counted, Frame, Value, overlap
from spar.runtime.items import Scope
from spar.runtime.steps import Step

_last_loops: WeakKeyDictionary[ast.AST, ast.For | None] = WeakKeyDictionary()


def check_hazards(
    steps: Sequence[Step], scope: Scope, caller: FrameType, shared: Iterable[object]
) -> dict[int, Any]:
    """Gives the arrays, by id, that batched pure loops read and that nothing else in the stream uses.

    Also moves the steps that use a database handle to the calling thread, where it was opened.
    """
    found = [definition(step.function) for step in steps]
    nodes = [each.node for each in found if each and isinstance(each.node, ast.FunctionDef)]
    if not found[0] or len(nodes) < len(steps) or not (last_loop := _last_loop(steps[0].function, nodes[0])):
        return {}  # the source has gone, or this is not generated code
    shared = list(shared)
    if any(step.is_remote for step in steps):
        from spar.runtime.hazards.remote import check_remote

        owner = found[0].owner
        check_remote(
            steps, nodes, owner, lambda m: _rehearse(m, steps, nodes, last_loop, scope, caller, owner)
        )
    memory = Memory(shared)
    _rehearse(memory, steps, nodes, last_loop, scope, caller, found[0].owner)
    variables = {(id(cell), name) for name, cell in scope.cells.items()}
    variables |= {(id(scope.globals), name) for name in scope.global_names}
    for place, accesses in memory.accesses.items():
        if place in variables:
            _check_variable(place[1], accesses, steps, [*nodes, last_loop])
        elif any(access.writes for access in accesses):
            _check_object(accesses, steps)
    for stage in memory.database_stages - {len(steps)}:
        steps[stage].main_thread |= not steps[stage].replicated
    return invariants(memory, shared)


def check_reread(names: Iterable[str], source: Step, caller: FrameType) -> None:
    for name in names:
        if hasattr(type(caller.f_locals.get(name, caller.f_globals.get(name))), "__next__"):
            raise refusal(
                *source.place,
                f"`{name}` is read again after a stage's `break`, by when the source has read ahead in it",
                "Decide to `break` before the first stage, or make a list of the items first.",
            )


def _last_loop(source: FunctionType, node: ast.FunctionDef) -> ast.For | None:
    """The caller's loop over the items, which is the last stage. It follows the source's `def`."""
    if node not in _last_loops:
        nodes = ast.walk(unwrapping.unwrapped(sources.module_tree(source) or node, source))
        blocks = (field for each in nodes for _, field in ast.iter_fields(each) if isinstance(field, list))
        block = next(rest for each in blocks if (rest := _from_definition(each, node)))
        bodies = (each.body[0] for each in block if isinstance(each, ast.With))
        _last_loops[node] = next((each for each in bodies if isinstance(each, ast.For)), None)
    return _last_loops[node]


def _from_definition(block: list[ast.AST], node: ast.FunctionDef) -> list[ast.AST]:
    for place, each in enumerate(block):
        if isinstance(each, ast.FunctionDef) and (each.name, each.lineno) == (node.name, node.lineno):
            return block[place:]
    return []


def _rehearse(
    memory: Memory,
    steps: Sequence[Step],
    nodes: Sequence[ast.FunctionDef],
    last_loop: ast.For,
    scope: Scope,
    caller: FrameType,
    owner: str | None,
) -> None:
    frames = [Frame(step.function, owner) for step in steps]
    rehearsal = Rehearsal(memory, frames[0], len(steps))
    for memory.stage, (step, frame) in enumerate(zip(steps, frames, strict=True)):
        frame.variables = {name: memory.lift(live) for name, live in scope.read(step.takes).items()}
        for name in frame.cells:
            memory.variable(frame, name)
    memory.stage, memory.file = 0, frames[0].file
    items = rehearsal.first_items(steps[0].iterable[0]) if steps[0].iterable else ()
    loop = next(node for node in nodes[0].body if isinstance(node, ast.For | ast.While))
    last: Frame | None = None
    before = [dict(frame.variables) for frame in frames]
    for turn in range(MOST_TURNS):
        if turn > 1 and not rehearsal.rotates:
            break
        memory.item, memory.stage = min(turn, 1), 0
        if isinstance(loop, ast.For):
            rehearsal.assign(loop.target, items[memory.item])
        body = itertools.takewhile(_is_not_the_yield, loop.body)
        rehearsal.run(frames[0], [*([ast.Expr(loop.test)] if isinstance(loop, ast.While) else []), *body])
        for memory.stage in range(1, len(steps)):
            frame = frames[memory.stage]
            frame.variables.update(_given(steps[memory.stage - 1], frames[memory.stage - 1]))
            rehearsal.run(frame, nodes[memory.stage].body)
        memory.stage = len(steps)
        last = last or _caller_frame(memory, frames[0], scope, caller)
        for name, value in _given(steps[-1], frames[-1]).items():
            last.variables[name] = value
        rehearsal.run(last, last_loop.body)
        if not (turn or rehearsal.rotates or _carries_variables(memory, steps, before[0], frames[0], last)):
            lasting = [*items[1:], *(value for variables in before for value in variables.values())]
            if memory.changes_only_its_own(lasting):
                break


def _carries_variables(
    memory: Memory, steps: Sequence[Step], before: dict[str, Value], source: Frame, last: Frame
) -> bool:
    """Whether the second item would find some variable as the first one has left it."""
    return (
        any(step.state for step in steps)
        or any(source.variables.get(name) is not value for name, value in before.items())
        or any(name in last.variables for _, name in memory.accesses)
    )


def _is_not_the_yield(node: ast.stmt) -> bool:
    return not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield))


def _given(step: Step, frame: Frame) -> dict[str, Value]:
    return {name: frame.variables.get(name) or Value() for name in step.gives}


def _caller_frame(memory: Memory, source: Frame, scope: Scope, caller: FrameType) -> Frame:
    frame = Frame(source.function, source.owner)
    frame.locals = frozenset()
    variables = {} if caller.f_locals is caller.f_globals else caller.f_locals
    frame.cells = {name: memory.cell_like(name, live) for name, live in variables.items()} | scope.cells
    return frame


def _check_variable(name: str, accesses: list[Access], steps: Sequence[Step], bodies: list[ast.stmt]) -> None:
    """A variable of the loop body is up to date only on the calling thread."""
    remembered = any(name in step.takes and (step is steps[0] or name in step.state) for step in steps)
    for access in accesses:
        if access.stage < len(steps) or (access.writes and remembered):
            names = (node for body in bodies for node in ast.walk(body) if isinstance(node, ast.Name))
            lines = [node.lineno for node in names if node.id == name and isinstance(node.ctx, ast.Store)]
            raise refusal(
                access.file,
                access.node.lineno,
                f"`{name}` is a variable of the stream's items, but a function from outside the loop uses it",
                "Pass it to the function as an argument, and return any new value.",
                *((steps[0].place[0], line, "the loop assigns it here") for line in lines[:1]),
            )


def _check_object(accesses: list[Access], steps: Sequence[Step]) -> None:
    # A running offset looks fixed for the first item, when it still has its value from before the stream.
    moving = {each.node for each in accesses if each.item and (each.key == SOME or each.key == Counted())}
    moving -= {each.node for each in accesses if each.item and each.key is None}
    accesses = [each._replace(key=SOME) if each.node in moving else each for each in accesses]
    distinct = {access[:4]: access for access in reversed(accesses)}.values()
    firsts, seconds = ([access for access in distinct if access.item == item] for item in (0, 1))
    pairs = [
        (first, second)
        for first, second in itertools.product(firsts, seconds)
        if (first.writes or second.writes) and overlap(first.key, second.key)
    ]
    for first, second in reversed(pairs):
        if second.stage < first.stage:
            raise _crossing(*((first, second) if first.writes else (second, first)))
        if second.stage == first.stage < len(steps) and steps[first.stage].replicated:
            write, (file, line) = first if first.writes else second, steps[first.stage].place
            raise refusal(
                write.file,
                write.node.lineno,
                f"`{ast.unparse(write.node)}` outlives the item, and a replicated stage changes it",
                "Make one for each item, use `spar.reduce()` or a serial stage,"
                " or vouch for it with `to_stream(shared=(...,))`.",
                (file, line, "the stage starts here"),
            )


def _crossing(write: Access, other: Access) -> AnnotationError:
    return refusal(
        write.file,
        write.node.lineno,
        f"`{ast.unparse(write.node)}` is changed by one stage while another uses it for another item",
        "Give each item its own copy, do both in one serial stage,"
        " or vouch for it with `to_stream(shared=(...,))`.",
        (other.file, other.node.lineno, "the other stage uses it here"),
    )
