"""The pattern table. Each rule is a function that gives a stream's pattern, or None if it does not apply."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

from spar.rules.flow import Flow, jumps_out
from spar.rules.marks import Marks
from spar.rules.pure import is_range, writes_own_slots
from spar.rules.segments import Segment, sole_pure_loop

BLOCK = "□"
LEGEND = f"In a pattern, {BLOCK} is plain code, E a farm's source, W its workers and C its collector."


def skeleton(marks: Marks, body: list[ast.stmt]) -> str:
    return "map_reduce" if marks.within(body, "reduce") else "map"


def whole_stream_map(marks: Marks, loop: ast.For | ast.While, stages: Sequence[Segment]) -> str | None:
    """A stream over a range whose whole body is one pure stage, with independent iterations."""
    marked = sole_pure_loop(marks, stages[0])
    if not (marked and isinstance(loop, ast.For) and is_range(loop) and len(loop.body) == 1):
        return None
    inner = marked.body[0]
    assert isinstance(inner, ast.For)
    arguments = Flow(marks.on(marked)["pure"].arguments.values())
    if any(jumps_out([inner])) or arguments.reads.keys() & Flow([loop]).assigned.keys():
        return None
    return f"{skeleton(marks, inner.body)}({BLOCK})" if writes_own_slots(marks, loop, inner) else None


def farm(marks: Marks, loop: ast.For | ast.While, stages: Sequence[Segment]) -> str | None:
    """One or two stages, of which only the first is replicated."""
    if [stage.replicated for stage in stages] not in ([True], [True, False]):
        return None
    collector = _work(marks, stages[-1]) if len(stages) == 2 else BLOCK
    return f"farm(E, {_role('W', _work(marks, stages[0]))}, {_role('C', collector)})"


def pipe(marks: Marks, loop: ast.For | ast.While, stages: Sequence[Segment]) -> str | None:
    """Any other stream. Each replicated stage is a farm."""
    parts = [BLOCK]
    for stage in stages:
        work = _work(marks, stage)
        parts.append(
            f"farm({_role('W', work)})" if stage.replicated else f"({work})" if "," in work else work
        )
    return f"pipe({', '.join(parts)})"


RULES = (whole_stream_map, farm, pipe)


def choose(marks: Marks, loop: ast.For | ast.While, stages: Sequence[Segment]) -> tuple[str, str]:
    """The first rule that applies, and its pattern."""
    return next((rule.__name__, pattern) for rule in RULES if (pattern := rule(marks, loop, stages)))


def reason_for_map(rule: str, reduces: bool) -> str:
    if rule == whole_stream_map.__name__:
        return "it runs over a range, and its body is one pure stage whose iterations are independent"
    return "its iterations are independent" + ", apart from what they reduce" * reduces


def reason(rule: str, stages: Sequence[Segment]) -> str:
    """What made `choose` settle on a farm or a pipe."""
    if rule == farm.__name__:
        return (
            "of its two stages only the first is replicated" if stages[1:] else "its one stage is replicated"
        )
    if not any(stage.replicated for stage in stages):
        return "no stage is replicated"
    cause = f"it has {len(stages)} stages" if stages[2:] else "its second stage is replicated"
    return f"{cause}, so it is no plain farm; each replicated stage is a farm inside it"


def _role(letter: str, work: str) -> str:
    return letter if work == BLOCK else f"{letter}({work})"


def _work(marks: Marks, stage: Segment) -> str:
    """A stage's maps, between its other blocks of code."""
    parts = _parts(marks, stage.body)
    merged = ([BLOCK] if part == BLOCK else run for part, run in itertools.groupby(parts))
    return ", ".join(part for run in merged for part in run)


def _parts(marks: Marks, body: list[ast.stmt]) -> list[str]:
    parts = []
    for statement in body:
        if isinstance(statement, ast.With) and "pure" in marks.on(statement):
            parts.append(skeleton(marks, statement.body))
        elif isinstance(statement, ast.With) and "stage" in marks.on(statement):
            parts += _parts(marks, statement.body)
        else:
            parts.append(BLOCK)
            for inner in marks.within([statement], "pure"):
                if not any("pure" in marks.on(each) for each in marks.program.enclosing(inner)):
                    parts += [skeleton(marks, inner.body), BLOCK]
    return parts
