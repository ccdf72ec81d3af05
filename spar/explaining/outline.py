"""A file's marked loops as plain data, nested as in the source and under the user's own names."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from spar.rules import patterns
from spar.rules.analysis import Analysis, examine, is_transformed
from spar.rules.flow import Flow, Function, iteration, walk_scope
from spar.rules.marks import Marks
from spar.rules.plan import Names, PureLoop
from spar.rules.program import Scope
from spar.rules.reductions import find_sites, holder_of, root_name, without_targets
from spar.rules.segments import Segment
from spar.rules.stream import StreamFlow


@dataclass(frozen=True)
class Reduction:
    line: int
    target: str
    operator: str
    is_deferred: bool  # each item carries its update


@dataclass(frozen=True)
class InnerLoop:
    """A pure loop inside another."""

    line: int


@dataclass(frozen=True)
class Loop:
    line: int  # of `spar.pure()`, by which the runtime knows it
    stream_line: int | None  # of the stream that has become this one loop
    home: str
    header: str
    iterable: str
    arguments: Names
    pattern: str
    rule: str
    reason: str
    own: frozenset[str]  # the variables that its iterations assign
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Stage:
    lines: range  # none for a generated collector
    name: str
    role: str
    arguments: Names = ()
    inputs: Names = ()
    outputs: Names = ()
    passed: Names = ()  # from earlier stages to later ones
    state: Names = ()
    outer: Names = ()  # variables from outside the stream
    filled: Names = ()  # those of them, and of its inputs, whose cells it assigns
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True)
class Stream:
    line: int
    home: str
    header: str
    arguments: Names
    pattern: str
    rule: str
    reason: str
    stages: tuple[Stage, ...]  # from the source to the last stage or the collector


Part = Stream | Loop | InnerLoop | Reduction


@dataclass(frozen=True)
class Outline:
    file: str
    parts: tuple[Part, ...]
    stand_ins: Mapping[str, str]  # generated variables that pure loops read, and the user's words for them
    is_transformed: bool


def outline_of(
    text: str, file: str, function_line: int | None = None, known: Mapping[str, str] = {}
) -> Outline:
    analysis = examine(text, file, function_line, known)
    marks, streams = analysis.marks, analysis.plan.streams
    parts = _Outliner(analysis, marks).parts([marks.program.tree], marks.program.tree) if marks else ()
    reads = (read for stream in streams for stage in stream.stages for read in stage.read_early)
    return Outline(file, parts, {read.variable: read.path for read in reads}, is_transformed(text))


class _Outliner:
    def __init__(self, analysis: Analysis, marks: Marks) -> None:
        self._analysis, self._marks, self._program = analysis, marks, marks.program
        self._plans = {stream.line: stream for stream in analysis.plan.streams}
        self._deferred = {site.statement for flow in analysis.streams.values() for site in flow.sites}
        self._data_of = cache(self._data)

    def parts(self, nodes: Iterable[ast.AST], scope: Scope) -> tuple[Part, ...]:
        """`scope` is that of the part around them, which need not be named again."""
        return tuple(part for node in nodes for part in self._parts(node, scope))

    def _parts(self, node: ast.AST, scope: Scope) -> Iterator[Part]:
        loops, streams, here = self._analysis.loops, self._analysis.streams, self._marks.on(node)
        if isinstance(node, ast.With) and (node in loops or node in streams):
            home = self._home(node, scope)
            yield self._loop(node, loops[node], home) if node in loops else self._stream(streams[node], home)
            yield from self.parts(getattr(node.body[0], "orelse", ()), scope)
        elif isinstance(node, ast.With) and "reduce" in here:
            for statement, update in {s.statement: s.update for s in find_sites(self._marks, [node])}.items():
                target, is_deferred = ast.unparse(update.target), statement in self._deferred
                yield Reduction(statement.lineno, target, update.operator, is_deferred)
        elif not isinstance(node, ast.expr):
            if isinstance(node, ast.With) and "pure" in here:
                yield InnerLoop(node.lineno)
            yield from self.parts(ast.iter_child_nodes(node), scope)

    def _home(self, node: ast.AST, around: Scope) -> str:
        if (scope := self._program.scope(node)) is around:
            return ""
        outer = [each for each in self._program.ancestors(node) if isinstance(each, ast.ClassDef | Function)]
        decorators = map(self._program.refers_to, getattr(scope, "decorator_list", ()))
        name = ".".join(getattr(each, "name", "") for each in reversed(outer))
        return name + " (@spar.parallel)" * ("spar.parallel" in decorators)

    def _arguments(self, node: ast.AST, *markers: str) -> Names:
        here = self._marks.on(node)
        texts = (pair for marker in markers if marker in here for pair in here[marker].texts())
        return tuple(f"{'batch' if name == 'size' else name}={text}" for name, text in texts)

    def _loop(self, node: ast.With, plan: PureLoop, home: str) -> Loop:
        loop, marked = node.body[0], self._marks.within([node], "pure")[0]
        assert isinstance(loop, ast.For) and isinstance(inner := marked.body[0], ast.For)
        is_stream, sites = marked is not node, find_sites(self._marks, loop.body)
        return Loop(
            line=plan.marker_line,
            stream_line=plan.line if is_stream else None,
            home=home,
            header=f"{_header(loop)}, {_header(inner)}" if is_stream else _header(loop),
            iterable=_source(loop.iter),
            arguments=self._arguments(marked, "pure"),
            pattern=plan.pattern,
            rule=plan.rule,
            reason=patterns.reason_for_map(plan.rule, bool(sites)),
            own=frozenset(Flow(iteration(loop, loop.body), without_targets(sites)).assigned),
            parts=self.parts([*inner.body, *inner.orelse * is_stream], self._program.scope(node)),
        )

    def _stream(self, flow: StreamFlow, home: str) -> Stream:
        plan = self._plans[flow.node.lineno]
        stages: list[Stage] = []
        arriving: Names = ()
        for segment, stage in zip(flow.moved, (plan.source, *plan.stages), strict=True):
            stages.append(self._stage(flow, segment, stage.function.lstrip("_"), arriving))
            arriving = stage.outputs
        if flow.last:
            stages.append(self._stage(flow, flow.last, "last", arriving))
        else:
            stages.append(Stage(range(0), "last", "a generated collector, on the calling thread"))
        arguments, reason = self._arguments(flow.node, "to_stream"), patterns.reason(plan.rule, flow.stages)
        return Stream(
            plan.line, home, _header(flow.loop), arguments, plan.pattern, plan.rule, reason, tuple(stages)
        )

    def _stage(self, flow: StreamFlow, segment: Segment, name: str, arriving: Names) -> Stage:
        own, later = flow.flows[segment], flow.segments[flow.segments.index(segment) + 1 :]
        variables = flow.variables - {each.variable for each in flow.read_back}
        wanted = self._program.live_after(flow.node, flow.loop).union(*(flow.needs[each] for each in later))
        arrived = [each for each in arriving if each in variables]
        arguments = self._arguments(segment.body[0], "stage", "batch") if segment.marks else ()
        given = segment.marks["stage"].arguments.get("name") if segment.marks else None
        if isinstance(given, ast.Constant):
            name = str(given.value or name)
            arguments = tuple(each for each in arguments if not each.startswith("name="))
        fields = _fields(flow, segment)
        code = [each for statement in segment.body for each in self._without_markers(statement)]
        header = iteration(flow.loop, [getattr(flow.loop, "iter", ast.Pass())]) * (segment is flow.source)
        outside = [each for each in Flow([*header, *code]).reads if each not in flow.variables]
        values = _used_as_values([*header, *code])
        return Stage(
            lines=range(
                segment.line, max([segment.line, *(each.end_lineno or 0 for each in segment.body)]) + 1
            ),
            name=name,
            role=_role(flow, segment),
            arguments=arguments,
            inputs=tuple(each for each in arrived if each in flow.needs[segment]),
            outputs=tuple(each for each in own.assigned if each in variables & wanted),
            passed=tuple(each for each in arrived if later and each in wanted and each not in own.assigned),
            state=(*(each for each in sorted(_state(flow, segment) & variables)), *fields),
            outer=tuple(each for each in outside if self._is_data(each, flow.node, each in values)),
            filled=tuple(each for each in _filled(segment) if each.partition(".")[0] not in own.assigned),
            parts=self.parts(segment.body, flow.scope),
        )

    def _without_markers(self, statement: ast.stmt) -> list[ast.AST]:
        """A stage's own arguments are evaluated before the stream, not by the stage."""
        places = {mark.place for mark in self._marks.on(statement).values()}
        if not (isinstance(statement, ast.With) and places):
            return [statement]
        return [*(item for n, item in enumerate(statement.items) if n not in places), *statement.body]

    def _is_data(self, name: str, node: ast.AST, is_value: bool) -> bool:
        scopes = (each for each in self._program.ancestors(node) if isinstance(each, ast.Module | Function))
        holder = next((each for each in scopes if name in self._program.variables(each)), None)
        return holder is not None and name in self._data_of(holder, is_value)

    def _data(self, scope: Scope, with_imported: bool) -> set[str]:
        """Its variables, other than modules, functions and classes. `from` may import any of these."""
        named = set()
        for node in walk_scope(ast.iter_child_nodes(scope)):
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not with_imported):
                named |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                named.add(node.name)
        return self._program.variables(scope) - named


def _used_as_values(code: list[ast.AST]) -> set[str]:
    """The names that are read other than to call them or one of their attributes."""
    nodes = [node for each in code for node in ast.walk(each)]
    callees = (node.func for node in nodes if isinstance(node, ast.Call))
    called = {each.value if isinstance(each, ast.Attribute) else each for each in callees}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def _source(node: ast.AST) -> str:
    """Without the arguments that the rules give to `super()` in code that they move."""
    return re.sub(r"\bsuper\(__class__, \w+\)", "super()", ast.unparse(node))


def _header(loop: ast.For | ast.While) -> str:
    if isinstance(loop, ast.While):
        return f"while {_source(loop.test)}"
    return _source(ast.For(loop.target, loop.iter, [], [], lineno=0)).removesuffix(":")


def _role(flow: StreamFlow, segment: Segment) -> str:
    if segment is flow.last:
        return "serial, on the calling thread"
    if segment.replicated:
        return "replicated"
    return "serial, in batches" if segment in flow.batched else "serial"


def _state(flow: StreamFlow, segment: Segment) -> set[str]:
    """A value that an item may take from an earlier one goes to the serial stage that assigns it."""
    if segment.replicated:
        return set()
    carried = dict(flow.state)  # by the stage that reads it
    if flow.last:
        carried[flow.last] = flow.flows[flow.last].exposed.keys() - flow.bound_on_exit[flow.moved[-1]]
    from_here = set().union(*(carried[each] for each in flow.segments[flow.segments.index(segment) :]))
    serial = (flow.flows[each].assigned for each in flow.segments if not each.replicated)
    return (from_here & flow.flows[segment].assigned.keys()) | carried[segment].difference(*serial)


def _filled(segment: Segment) -> Names:
    stores = (node for node in walk_scope(segment.body) if isinstance(node, ast.Subscript))
    holders = (holder_of(node) for node in stores if isinstance(node.ctx, ast.Store) and root_name(node))
    return tuple(dict.fromkeys(map(ast.unparse, holders)))


def _fields(flow: StreamFlow, segment: Segment) -> Names:
    """The attributes that it assigns, of objects that outlive the items."""
    reduced = {site.target for site in flow.sites}
    stores = (
        node
        for node in walk_scope(segment.body)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node not in reduced
    )
    lasting = (node for node in stores if root_name(node) not in {"", *flow.variables})
    return () if segment in flow.batched else tuple(dict.fromkeys(map(ast.unparse, lasting)))
