"""Decides which variables are compared where, from a file's plan."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from spar.checking.records import Loop, Site
from spar.rules import analyse
from spar.rules.flow import Flow, iteration, walk_scope
from spar.rules.marks import Marks
from spar.rules.plan import PureLoop, Stream
from spar.rules.program import Program
from spar.rules.reductions import find_sites, root_name, spine, without_targets
from spar.rules.segments import Segment, cut
from spar.sources import first_line, mangled


class Probe(NamedTuple):
    site: Site
    loose: frozenset[str] = frozenset()  # a correct program may leave anything in these
    loose_if_held: frozenset[str] = frozenset()  # and in these, if something besides the item holds them
    opened: frozenset[str] = frozenset()  # other libraries' objects in these are compared by their state


class Watched(NamedTuple):
    """A marked loop of the user's tree, with its probes."""

    loop: Loop
    node: ast.With
    statement: ast.For | ast.While
    lines: range  # without its `else`
    name: str  # of its generated function, or of the variable that holds the running stream
    owner: str | None
    after: Probe | None  # None for a pure loop in a stream, whose results are seen at the next stage
    stages: Sequence[tuple[Segment, Probe]] = ()
    leaves: Probe | None = None  # at the end of the stage on the calling thread, if there is one
    vouched: tuple[ast.For, ast.expr] | None = None  # a pure loop to be isolated, and its `shared=`
    is_lossy: bool = False  # a pure loop with `fastmath` or `float32`

    @property
    def moved_lines(self) -> range:
        """Those that leave the calling thread."""
        stop = self.stages[-1][0].line if self.leaves else self.lines.stop
        return range(self.statement.lineno, stop if self.stages else 0)

    def stored(self, name: str) -> str:
        return mangled(name, self.owner)


def watch(
    text: str, file: str, function_line: int | None, known: Mapping[str, str]
) -> tuple[ast.Module, list[Watched]]:
    plan, tree = analyse(text, file, function_line, known), ast.parse(text, file)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    root = next((node for node in functions if first_line(node) == function_line), tree)
    marks = Marks(Program(tree, file, known), root)
    nodes = {node.lineno: node for node in ast.walk(root) if isinstance(node, ast.With)}
    streams = [_stream(marks, nodes[each.line], each, plan.loops) for each in plan.streams]
    return tree, [*streams, *(_pure(marks, nodes[each.line], each) for each in plan.loops)]


def _pure(marks: Marks, node: ast.With, plan: PureLoop) -> Watched:
    program, statement = marks.program, node.body[0]
    assert isinstance(statement, ast.For)
    marked = marks.within([node], "pure")[0]
    shared = marks.on(marked)["pure"].arguments.get("shared")
    loop = Loop(program.file, node.lineno, False, tuple(sorted(_names(shared))))
    after, reductions = None, find_sites(marks, statement.body)
    if not any("to_stream" in marks.on(each) for each in program.enclosing(node)):
        flow = Flow([statement])
        exported = {*plan.bindings.nonlocals, *plan.bindings.globals}
        reduced = {site.root for site in reductions} & flow.exposed.keys()
        names = (flow.exposed.keys() - flow.assigned.keys() - vars(builtins).keys()) | exported | reduced
        written = _written(statement.body, rebinds=False)
        firm = names & {*_written(statement.body, directly=True, rebinds=False), *reduced, *_names(shared)}
        origins = {**flow.reads, **flow.assigned, **written}
        after = Probe(_site(loop, node.lineno, "after", names, origins, firm), frozenset(names - firm))
    # Iterations may share the cells of a reduction.
    isolates = _names(shared).isdisjoint(each.root for each in reductions)
    inner = marked.body[0]
    assert isinstance(inner, ast.For)
    vouched = (inner, shared) if shared and isolates else None
    is_lossy = any(map(marks.on(marked)["pure"].may_enable, ("fastmath", "float32")))
    lines, owner = _lines(node, statement), program.owner(node)
    return Watched(loop, node, statement, lines, plan.function, owner, after, (), None, vouched, is_lossy)


def _stream(marks: Marks, node: ast.With, plan: Stream, pure_loops: Sequence[PureLoop]) -> Watched:
    program, statement = marks.program, node.body[0]
    assert isinstance(statement, ast.For | ast.While)
    shared = marks.on(node)["to_stream"].arguments.get("shared")
    source, segments = cut(marks, statement)
    remote = [node for each in segments if each.may_leave_the_process for node in each.body]
    loop = Loop(program.file, node.lineno, True, tuple(sorted(_names(shared))), bool(remote))
    whole = iteration(statement, statement.body)
    changed = frozenset(_written(whole, rebinds=False))
    lines = dict(Flow(iteration(statement, source.body)).assigned)
    stages, computed = [], set[str]()
    for segment, before in zip(segments, (plan.source, *plan.stages), strict=False):
        flow = Flow(segment.body)
        names = flow.exposed.keys() & before.outputs
        site = _site(loop, segment.line, "receives", names, lines, computed)
        stages.append((segment, Probe(site, loose_if_held=changed)))
        made = _written(segment.body)
        lines.update(made)
        computed |= made.keys()
    leaves, moved = None, whole
    if plan.last_line:
        last = segments[-1]
        moved = whole[: -len(last.body)]
        flow = Flow(last.body)
        # A pure loop leaves behind only the variables that something reads.
        dropped = Flow(marks.within(last.body, "pure")).assigned.keys() - _exported(pure_loops)
        names = flow.bound - dropped
        site = _site(loop, last.line, "leaves", names, flow.assigned, names)
        leaves = Probe(site, loose_if_held=changed)
    after = _after_stream(marks, loop, plan, statement, moved, remote, _names(shared))
    return Watched(
        loop,
        node,
        statement,
        _lines(node, statement),
        plan.variable,
        program.owner(node),
        after,
        stages,
        leaves,
    )


def _after_stream(
    marks: Marks,
    loop: Loop,
    plan: Stream,
    statement: ast.For | ast.While,
    moved: list[ast.AST],
    remote: list[ast.stmt],
    shared: set[str],
) -> Probe:
    """What outlives the items, and the loop changes."""
    whole = iteration(statement, statement.body)
    written, outliving = _written(whole), Flow(whole).exposed
    reductions = find_sites(marks, statement.body)
    private = Flow(moved, without_targets(reductions)).assigned.keys() - set(plan.kept)
    names = (outliving.keys() & (written.keys() | shared)) - private
    # Stages may take turns at an object in any order: through its methods, or under a lock.
    calls = [each for each in walk_scope(moved) if isinstance(each, ast.Expr)]
    locked = [
        each for each in walk_scope(moved) if isinstance(each, ast.With) and marks.has_other_items(each)
    ]
    firm = _written(whole, directly=True).keys() - _written([*calls, *locked], rebinds=False).keys() - shared
    copied = _commanded(remote, outliving.keys() - Flow(whole).assigned.keys())
    lines = {**outliving, **written, **copied}
    site = _site(loop, loop.line, "after", names | copied.keys(), lines, firm)
    return Probe(site, frozenset(names - firm - copied.keys()), opened=frozenset(copied))


def _commanded(nodes: Sequence[ast.AST], roots: set[str]) -> dict[str, int]:
    """The paths like `self.model` with a method that is called for its effect alone, with a line."""
    found: dict[str, int] = {}
    for node in walk_scope(nodes):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(target))) if root_name(target) in roots:
                if all(isinstance(each, ast.Name | ast.Attribute) for each in spine(target)):
                    found.setdefault(ast.unparse(target), node.lineno)
    return found


def _site(
    loop: Loop, line: int, kind: str, names: Iterable[str], lines: Mapping[str, int], computed: set[str]
) -> Site:
    ordered = sorted(names, key=lambda name: (name not in computed, lines.get(name, line), name))
    placed = tuple((name, lines.get(name, line)) for name in ordered)
    return Site(loop, line, kind, placed, tuple(name for name in ordered if name in computed))


def _lines(node: ast.With, statement: ast.For | ast.While) -> range:
    return range(node.lineno, (statement.body[-1].end_lineno or 0) + 1)


def _exported(loops: Iterable[PureLoop]) -> set[str]:
    return {name for each in loops for name in (*each.bindings.nonlocals, *each.bindings.globals)}


def _names(node: ast.expr | None) -> set[str]:
    return set(Flow([node]).reads) if node else set()


def _written(nodes: Sequence[ast.AST], directly: bool = False, rebinds: bool = True) -> dict[str, int]:
    """The names whose objects the code visibly changes, with a line. `directly` leaves out `a.b[c] = d`."""
    found = dict(Flow(nodes).assigned) if rebinds else {}
    for node in walk_scope(nodes):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(target))) | ast.AugAssign(ast.Name() as target):
                pass
            case ast.Subscript(target, ctx=ast.Store() | ast.Del()):
                pass
            case ast.Attribute(ctx=ast.Store() | ast.Del()) as target:
                pass
            case _:
                continue
        while isinstance(target, ast.Subscript):
            target = target.value
        if (name := root_name(target)) and (isinstance(target, ast.Name) or not directly):
            found.setdefault(name, node.lineno)
    return found
