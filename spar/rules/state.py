"""Which stages may keep state in objects, and which may read it. The hazard check finds out what they do."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence

from spar.rules.flow import Loop, Replacements, walk_scope
from spar.rules.marks import Marks
from spar.rules.program import Program, last_name
from spar.rules.reductions import root_name, spine
from spar.rules.segments import Segment

_SHOWS = ("__format__", "__repr__", "__str__")


class Reach:
    """Some code, with the functions of its file that it may call. They are matched by name."""

    def __init__(
        self, program: Program, nodes: Iterable[ast.AST], items: set[str], skipped: Replacements
    ) -> None:
        """`items` are the variables that belong to an item."""
        self.own = list(nodes)
        for node in self.own:
            self.own += skipped[node] if node in skipped else ast.iter_child_nodes(node)
        self.called: list[ast.AST] = []
        self.names: set[str] = set()
        self._program, self._items = program, items
        found = self._mentioned(self.own)
        while found := found - self.names:
            self.names |= found
            functions = (function for name in found for function in program.functions.get(name, ()))
            more = [inner for function in functions for inner in ast.walk(function)]
            self.called += more
            found = self._mentioned(more)

    def _mentioned(self, nodes: list[ast.AST]) -> set[str]:
        """With the special methods that the nodes may call."""
        program, names = self._program, set(map(name_of, nodes))
        for node in nodes:
            match node:
                case ast.FormattedValue() | ast.Name("print" | "str" | "repr" | "format"):
                    names.update(_SHOWS)
                case ast.Name("next"):
                    names.add("__next__")
                case ast.Call(function) if name_of(function) not in program.functions:
                    names.update(() if program.library_name(function) else ["__call__"])
            if getattr(program.parents.get(node), "iter", None) is node and node is self.own[0]:
                names.update(("__iter__", "__next__"))  # a stream's own iterable
        return names

    def outlives(self, node: ast.expr) -> bool:
        return root_name(node) not in {"", *self._items}

    def assigned(self) -> set[str]:
        """The attributes, string keys and outer variables that it assigns."""
        own = [each for each in self.own if isinstance(each, ast.expr) and root_name(each) not in self._items]
        stored = (each for each in (*own, *self.called) if isinstance(each, ast.Attribute | ast.Subscript))
        names = {name_of(each) for each in stored if not isinstance(each.ctx, ast.Load)}
        calls = (each for each in (*self.own, *self.called) if isinstance(each, ast.Call))
        names |= {name_of(each) for each in calls if name_of(each.func) == "setattr"}
        declared = (each for each in self.called if isinstance(each, ast.Global | ast.Nonlocal))
        return names.union(*(each.names for each in declared)) - {""}

    def holders(self) -> set[str]:
        """The objects from before the stream, of which it uses an attribute."""
        attributes = (each for each in self.own if isinstance(each, ast.Attribute) and self.outlives(each))
        return {name_of(each.value) for each in attributes if not self._program.library_name(each)} - {""}

    def used_whole(self) -> set[str]:
        parents = self._program.parents
        return {name_of(each) for each in self.own if not isinstance(parents.get(each), ast.Attribute)}

    def strangers(self) -> set[str]:
        """The objects from before the stream, of which it calls a method that the file does not define."""
        program = self._program
        calls = (each.func for each in self.own if isinstance(each, ast.Call))
        return {
            last_name(each.value)
            for each in calls
            if isinstance(each, ast.Attribute) and each.attr not in program.functions
            if self.outlives(each) and not program.library_name(each)
        } - {""}


def name_of(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
            return name
        case ast.Call(ast.Name("getattr" | "setattr" | "hasattr"), [_, ast.Constant(str(name)), *_]):
            return name
    return ""


def state_in_loops(
    marks: Marks, stage: Segment, writers: Sequence[Segment], reach: Reach
) -> list[ast.Attribute]:
    """Where a stage that may be compiled reads an attribute that an earlier one assigns, and that exists."""
    program = marks.program
    nodes = (node for writer in writers for node in walk_scope(writer.body))
    stores = (each for each in nodes if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store))
    paths = set()
    for store in stores:
        statement = program.parents[store]
        is_certain = "stage" in marks.on(program.parents[statement]) or any(
            statement in each.body for each in writers
        )
        starts = any(
            program.scope(each) is not program.scope(store) for each in values_of(program.tree, store.attr)
        )
        is_plain = all(isinstance(each, ast.Name | ast.Attribute) for each in spine(store))
        if (
            (is_certain or starts)
            and is_plain
            and reach.outlives(store)
            and store.attr not in program.functions
        ):
            paths.add(ast.unparse(store))
    has_loops = stage.replicated and any(isinstance(each, Loop) for each in walk_scope(stage.body))
    reads = walk_scope(stage.body if paths and (has_loops or marks.within(stage.body, "pure")) else ())
    changed = reach.assigned()
    return [
        each
        for each in reads
        if isinstance(each, ast.Attribute) and ast.unparse(each) in paths
        if changed.isdisjoint(map(name_of, spine(each)))
    ]


def starts_as_a_number(scope: ast.AST, loop: ast.AST, name: str) -> bool:
    """Or as None. Then no other name can hold what the loop makes of it."""
    inside = set(ast.walk(loop))
    values = [each for each in values_of(scope, name) if each not in inside]
    return bool(values) and all(isinstance(each, ast.Constant) for each in values)


def values_of(root: ast.AST, name: str) -> Iterator[ast.expr]:
    """What is assigned to variables and attributes of that name."""
    for node in ast.walk(root):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                pairs = zip(getattr(target, "elts", ()), getattr(node.value, "elts", ()), strict=False)
                yield from (value for each, value in ((target, node.value), *pairs) if name_of(each) == name)


def stages_with_history(reaches: Mapping[Segment, Reach], writers: Sequence[Segment]) -> set[Segment]:
    """`reaches` has every segment, in order. `writers` are those that take their items one by one."""
    found, segments = set(), list(reaches)
    for writer in writers:
        assigned, strangers = reaches[writer].assigned(), reaches[writer].strangers()
        later = segments[segments.index(writer) + 1 :]
        readers = [each for each in later if reaches[each].names & (assigned | strangers)]
        if assigned:
            readers += (each for each in later if reaches[each].used_whole() & reaches[writer].holders())
        if assigned or readers:
            found |= {writer, *readers}
    return found
