"""Cuts a stream's loop body into the source and the stages."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection
from dataclasses import dataclass, field

from spar.rules.marks import Mark, Marks
from spar.rules.plan import Arguments
from spar.sources import first_line


@dataclass(eq=False)
class Segment:
    line: int
    body: list[ast.stmt]
    marks: dict[str, Mark] = field(default_factory=dict)  # empty for plain statements

    def may_enable(self, argument: str) -> bool:
        return "stage" in self.marks and self.marks["stage"].may_enable(argument)

    @property
    def replicated(self) -> bool:
        return self.may_enable("replicate")

    @property
    def may_leave_the_process(self) -> bool:
        return dict(self.arguments).get("executor", "'auto'") not in ("'auto'", "'thread'")

    @property
    def arguments(self) -> Arguments:
        stage = self.marks["stage"].texts() if self.marks else ()
        batch = self.marks["batch"].texts() if "batch" in self.marks else ()
        kept = [(name, text) for name, text in stage if name != "replicate" or self.replicated]
        return (*kept, *(("batch", text) for _, text in batch))


def cut(marks: Marks, loop: ast.For | ast.While) -> tuple[Segment, list[Segment]]:
    source, stages = Segment(loop.lineno, []), []
    for is_stage, run in itertools.groupby(loop.body, lambda statement: "stage" in marks.on(statement)):
        statements = list(run)
        if is_stage:
            stages += [Segment(each.lineno, [each], marks.on(each)) for each in statements]
        elif stages:
            stages.append(Segment(first_line(statements[0]), statements))
        else:
            source.body = statements
    return source, stages


def sole_pure_loop(marks: Marks, stage: Segment, besides: Collection[ast.AST] = ()) -> ast.With | None:
    """The `with spar.pure()` of a stage that consists of nothing else, or has only `besides` before it."""
    body = stage.body
    while len(body) == 1 and isinstance(node := body[0], ast.With) and not marks.has_other_items(node):
        if "pure" in marks.on(node):
            return None if getattr(node.body[0], "orelse", None) else node
        if "stage" not in marks.on(node):
            break
        body = [*itertools.dropwhile(besides.__contains__, node.body)]
    return None
