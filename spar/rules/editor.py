"""Carries out a plan's residency: the edits to the user's statements, and the regions around them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import libcst as cst
from libcst.metadata import CodeRange

from spar.rules import templates
from spar.rules.plan import Bindings, Edit, Place, Plan, Series
from spar.rules.writer import Block, Writer

_SPACE = cst.SimpleWhitespace(" ")
_BINDS_LOOSELY = (cst.BooleanOperation, cst.IfExp, cst.NamedExpr, cst.Lambda, cst.Tuple)


class Editor(Writer):
    def __init__(self, plan: Plan, positions: Mapping[cst.CSTNode, CodeRange], text: str) -> None:
        super().__init__(positions)
        self.plan, self.runtime = plan, plan.runtime
        self._text = text.split("\n")
        self._edits = plan.residency.edits
        self._regions = {place: region for region in plan.residency.regions for place in region.statements}
        self._gathered: dict[Place, Block] = {}  # by the first statement of the region

    def _place(self, original: cst.CSTNode) -> Place:
        start = self.positions[original].start
        return start.line, len(self._text[start.line - 1][: start.column].encode())

    def _changes(self, original: cst.CSTNode) -> bool:
        return (place := self._place(original)) in self._edits or place in self._regions

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        result = super().on_leave(original_node, updated_node)
        if isinstance(original_node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            if any(map(self._changes, original_node.body)):
                block = self._apart(original_node, result)
                is_line = isinstance(result, cst.SimpleStatementLine)
                return cst.FlattenSentinel(block) if is_line else cst.IndentedBlock(block)
        elif isinstance(original_node, cst.BaseCompoundStatement) and self._changes(original_node):
            nodes = list(result.nodes) if isinstance(result, cst.FlattenSentinel) else [result]
            block = self._edited(original_node, nodes)
            return block[0] if len(block) == 1 else cst.FlattenSentinel(block)  # an `elif` must stay one node
        return result

    def _apart(self, original: Any, updated: Any) -> Block:
        """Each statement of a line on a line of its own."""
        block: Block = []
        for old, new in zip(original.body, updated.body, strict=True):
            statement = cst.SimpleStatementLine(
                [new.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)],
                getattr(updated, "leading_lines", []) if old is original.body[0] else [],
                updated.trailing_whitespace if old is original.body[-1] else cst.TrailingWhitespace(),
            )
            block += self._edited(old, [self._at(self._line(old), statement)])
        return block

    def _edited(self, original: cst.CSTNode, nodes: Block) -> Block:
        """What stands for a statement that has become `nodes`. A region gathers it until its last."""
        line, _ = place = self._place(original)
        edit, region = self._edits.get(place, Edit()), self._regions.get(place)
        if edit.through or edit.test or edit.around:
            nodes = [self._at(line, _with_new_header(nodes[0], edit))]
        leading, nodes = self._without_leading(line, nodes)
        if edit.unless:
            nodes = [self._compound(line, f"if not ({edit.unless}):", nodes)]
        end = self.positions[original].end.line
        after = self._new(end, *edit.after)
        nodes = [*self._new(line, *edit.before), *nodes, *([] if region and region.series else after)]
        if not region:
            return [*leading, *nodes]
        first = region.statements[0]
        self._gathered.setdefault(first, []).extend(nodes if place == first else [*leading, *nodes])
        result = leading if place == first else []
        if place == region.statements[-1] and region.series:
            result += [
                *self._series(first[0], region.series, region.variable, self._gathered.pop(first)),
                *after,
            ]
        elif place == region.statements[-1]:
            opener = "join_residence" if region.joins else "Residence"
            header = f"with {self.runtime}.{opener}() as {region.variable}:"
            result.append(self._compound(first[0], header, self._gathered.pop(first)))
        return result

    def _series(self, line: int, series: Series, kept: str, body: Block) -> Block:
        outputs = self._new(line, *templates.declarations(Bindings(nonlocals=series.outputs)))
        return [
            *self._new(line, *templates.empty_bindings(series.outputs)),
            self._compound(line, f"def {series.function}():", [*outputs, *body]),
            self._at(line, cst.EmptyLine(indent=False)),
            *self._new(line, templates.series(self.runtime, series, kept)),
        ]

    def _without_leading(self, line: int, nodes: Block) -> tuple[Block, Block]:
        """The comments and blank lines above a statement, which go above its checks too; and the rest."""
        count = next(n for n, node in enumerate(nodes) if not isinstance(node, cst.EmptyLine))
        leading, (first, *rest) = nodes[:count], nodes[count:]
        if first.leading_lines and not self._stays_whole(line, first):
            leading += self._leading(line, first)
            first = self._at(self.lines[first], first.with_changes(leading_lines=[]))
        return leading, [first, *rest]

    def _stays_whole(self, line: int, node: cst.CSTNode) -> bool:
        return isinstance(node, cst.If) and self._text[line - 1].lstrip().startswith("elif")


def _with_new_header(node: Any, edit: Edit) -> Any:
    if edit.test:
        test = cst.BooleanOperation(cst.parse_expression(edit.test), cst.And(), _enclosed(node.test))
        space = "whitespace_before_test" if isinstance(node, cst.If) else "whitespace_after_while"
        return node.with_changes(test=test, **{space: _SPACE})
    call = cst.ensure_type(cst.parse_expression(edit.around or edit.through), cst.Call)
    if isinstance(node, cst.For):
        items = call.with_changes(args=[cst.Arg(_enclosed(node.iter)), *call.args])
        return node.with_changes(iter=items, whitespace_after_in=_SPACE)
    (assignment,) = node.body
    made = assignment.value
    if edit.around:
        made = call.with_changes(args=[*call.args, cst.Arg(_enclosed(made))])
    else:
        made = made.with_changes(func=call.func, args=[*call.args, cst.Arg(made.func), *made.args])
    return node.with_changes(body=[assignment.with_changes(value=made)])


def _enclosed(node: Any) -> Any:
    if isinstance(node, _BINDS_LOOSELY) and not node.lpar:
        return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return node
