"""A stage as another process runs it: which variables go out and come back, and one item's way through."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from operator import itemgetter
from time import perf_counter
from typing import Any

from spar import sources
from spar.runtime import fields, launch
from spar.runtime.items import Exit, Failure, packed
from spar.runtime.steps import Step

_SEE_EVERY_NAME = {"locals", "vars", "eval", "exec", "dir"}

# The values of `Stage.returns`; for an item that leaves the loop body, with its `Exit`'s class and value.
Outcome = tuple[Any, ...] | list[Any]


class Stage:
    LONGEST_SECONDS = 0.1  # then a batch is handed back unfinished, for its other items to be shared out

    def __init__(self, step: Step) -> None:
        self.function, self.place, self.launches = step.function, step.place, step.launches
        used = assigned = later = {*step.takes, *step.gives}
        if found := sources.definition(step.function):
            names = [*_names(found.node)]
            if not any(each.id in _SEE_EVERY_NAME for each in names):
                used, assigned, later = (
                    {sources.mangled(name, found.owner) for name in each}
                    for each in (
                        {each.id for each in names},
                        {each.id for each in names if type(each.ctx) is not ast.Load}
                        | _bound_otherwise(found.node),
                        _used_later(step, found.node),
                    )
                )
        self.takes, self.shown = step.takes, step.shown
        self.sent = [name in used or name in assigned for name in step.takes]
        self.returns = [name for name in step.gives if name in assigned or name not in step.takes]
        self.needed = {*step.gives} if _SEE_EVERY_NAME & later else {*step.state, *later}
        self._places = [step.gives.index(name) for name in self.returns]

    def run(self, items: list[tuple[Any, ...]]) -> list[Outcome]:
        """The first few, up to one that ends the stream."""
        outcomes, deadline = list[Outcome](), perf_counter() + self.LONGEST_SECONDS
        for item in items:
            outcomes.append(outcome := self._run_one(item))
            if type(outcome) is list and outcome[1].final or perf_counter() > deadline:
                break
        return outcomes

    def _run_one(self, item: tuple[Any, ...]) -> Outcome:
        try:
            result = self._viewing(item) if self.shown else self.function(*item)
            if self.launches:
                result = _drive(result)
        except BaseException as error:
            result = Failure(_without_driver(error))
        return self._outcome(result)

    def _outcome(self, result: Any) -> Outcome:
        if type(result) is tuple:
            return tuple([result[n] for n in self._places])
        if isinstance(result, Exit):
            return [packed(self.returns, result.settle(self.returns).values), type(result), result.value]
        return packed(self.returns, result)

    def _viewing(self, item: tuple[Any, ...]) -> Any:
        """The item ends with the values that earlier stages' attributes had for it."""
        with ExitStack() as views:
            for (holder, name), value in zip(self.shown, item[len(self.takes) :], strict=True):
                views.enter_context(fields.viewing(holder, name)).set(value)
            return self.function(*item[: len(self.takes)])


def _drive(stage: Generator[Any, Any, Any]) -> Any:
    """Runs a stage that yields at its pure loops."""
    reply: Any = None
    while True:
        try:
            request = stage.throw(reply) if isinstance(reply, BaseException) else stage.send(reply)
        except StopIteration as stop:
            return stop.value
        try:
            reply = False if type(request) is launch.Series else launch.run_batch([request], True)[0]
        except BaseException as error:
            reply = error


def _without_driver(error: BaseException) -> BaseException:
    """A `Failure` finds the stage's frame right behind its caller's."""
    trace = error.__traceback__
    if (
        trace
        and trace.tb_next
        and trace.tb_next.tb_frame.f_code in (_drive.__code__, Stage._viewing.__code__)
    ):
        return error.with_traceback(trace.tb_next)
    return error


def portable(updates: list[Any]) -> None:
    """Makes a compiled loop's updates name their targets' holders alone, and no more of the kernel."""
    from spar.kernel.outcomes import ArrayTarget, Target

    for n, (merge, operands) in enumerate(updates):
        match operands:
            case (Target() as target, objects, value):
                places = tuple((itemgetter(n), *place[1:]) for n, place in enumerate(target.places))
                holders = [find(objects) for find, _, _ in target.places]
                updates[n] = merge, (target._replace(places=places, parts=[]), holders, value)
            case (ArrayTarget() as array, objects, value):
                updates[n] = merge, (array._replace(source=itemgetter(0)), [array.source(objects)], value)


def _names(function: ast.FunctionDef | ast.Lambda) -> Iterator[ast.Name]:
    """Those that a step mentions, short of passing them on."""
    assert isinstance(function, ast.FunctionDef)
    *body, last = function.body
    passes_on = isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple)
    return _names_in(body if passes_on else function.body)


def _names_in(statements: Iterable[ast.stmt]) -> Iterator[ast.Name]:
    return (node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name))


def _bound_otherwise(function: ast.AST) -> set[str]:
    """By `def`, `import`, `except` or a pattern."""
    found = (
        getattr(node, field, None) for node in ast.walk(function) for field in ("name", "asname", "rest")
    )
    return {each.partition(".")[0] for each in found if isinstance(each, str)}


def _used_later(step: Step, function: ast.AST) -> set[str]:
    """By the steps that are defined after this one, and by the last stage, which follows those."""
    nodes = ast.walk(sources.module_tree(step.function) or function)
    blocks: Iterator[Sequence[Any]] = (
        field for node in nodes for _, field in ast.iter_fields(node) if isinstance(field, list)
    )
    block = next(each for each in blocks if function in each)
    rest = block[block.index(function) + 1 :]
    steps = [*itertools.takewhile(lambda node: not isinstance(node, ast.With), rest)]
    loops = [node for each in rest[len(steps) :][:1] for node in each.body if isinstance(node, ast.For)]
    names = [name for each in steps if isinstance(each, ast.FunctionDef) for name in _names(each)]
    return {name.id for name in (*names, *(name for loop in loops for name in _names_in(loop.body)))}
