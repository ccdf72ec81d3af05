"""Which stages may keep state in objects, and which may read it. The hazard check finds out what they do."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence

from spar.rules.flow import Replacements
from spar.rules.program import Program, last_name
from spar.rules.reductions import root_name
from spar.rules.segments import Segment

_CALLED_WITHOUT_A_NAME = ("__call__", "__iter__", "__next__", "__enter__", "__exit__", "__setitem__")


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
        found = {*_CALLED_WITHOUT_A_NAME, *map(name_of, self.own)}
        while found := found - self.names:
            self.names |= found
            functions = (function for name in found for function in program.functions.get(name, ()))
            more = [inner for function in functions for inner in ast.walk(function)]
            self.called += more
            found = set(map(name_of, more))

    def assigned(self) -> set[str]:
        """The attributes, string keys and outer variables that it assigns."""
        own = [each for each in self.own if isinstance(each, ast.expr) and root_name(each) not in self._items]
        stored = (each for each in (*own, *self.called) if isinstance(each, ast.Attribute | ast.Subscript))
        names = {name_of(each) for each in stored if not isinstance(each.ctx, ast.Load)}
        declared = (each for each in self.called if isinstance(each, ast.Global | ast.Nonlocal))
        return names.union(*(each.names for each in declared)) - {""}

    def strangers(self) -> set[str]:
        """The objects from before the stream, of which it calls a method that the file does not define."""
        program = self._program
        calls = (each.func for each in self.own if isinstance(each, ast.Call))
        return {
            last_name(each.value)
            for each in calls
            if isinstance(each, ast.Attribute) and each.attr not in program.functions
            if root_name(each) not in {"", *self._items} and not program.library_name(each)
        } - {""}


def name_of(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
            return name
    return ""


def stages_with_history(reaches: Mapping[Segment, Reach], writers: Sequence[Segment]) -> set[Segment]:
    """`reaches` has every segment, in order. `writers` are those that take their items one by one."""
    found, segments = set(), list(reaches)
    for writer in writers:
        assigned, strangers = reaches[writer].assigned(), reaches[writer].strangers()
        later = segments[segments.index(writer) + 1 :]
        readers = [each for each in later if reaches[each].names & (assigned | strangers)]
        if assigned or readers:
            found |= {writer, *readers}
    return found
