"""Puts the probes into a module: into the user's own code, or into what that is transformed to."""

from __future__ import annotations

import ast
import copy
import warnings
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType

from spar import sources
from spar.checking.recorder import Recorder
from spar.checking.sites import Probe, Watched, watch

# Not a variable: the program would see it, and a function that is sent to another process would lack it.
_PROBES = "__import__('spar.checking.probes').checking.probes"


def instrument(
    recorder: Recorder,
    parallel: CodeType,
    text: str,
    function_line: int | None,
    known: Mapping[str, str],
) -> CodeType:
    """The code that stands in for `parallel`, which is the transformed `text`."""
    file = parallel.co_filename
    with warnings.catch_warnings(action="ignore"):  # the loader has shown them
        tree, loops = watch(text, file, function_line, known)
        writer, plain = _Writer(recorder, loops), sources.module_tree(FunctionType(parallel, {}))
        assert plain is not None
        if recorder.mode.is_parallel:
            tree = _Parallel(writer, loops, recorder.mode.interprets).visit(copy.deepcopy(plain))
        else:
            tree = _Sequential(writer, loops).visit(tree)
        code = compile(tree, file, "exec", dont_inherit=True)
    # The compiler and the hazard check read the tree without probes; `@spar.parallel` leaves the code alone.
    sources.register(code, lambda: plain)
    return code


def _at(line: int, text: str) -> list[ast.stmt]:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return tree.body


class _Writer:
    def __init__(self, recorder: Recorder, loops: Iterable[Watched]) -> None:
        self._recorder = recorder
        self._numbers = {each.name: recorder.add_loop(each) for each in loops}

    def call(self, function: str, loop: Watched, line: int, arguments: str = "") -> list[ast.stmt]:
        return _at(line, f"{_PROBES}.{function}({self._numbers[loop.name]}, {arguments})")

    def probe(self, loop: Watched, probe: Probe | None, line: int, visible: str = "True") -> list[ast.stmt]:
        if not probe:
            return []
        text = (
            f"if {_PROBES}.arrive({self._numbers[loop.name]}, {self._recorder.number(probe)}, {visible}):\n"
        )
        for name, _ in probe.site.names:
            text += f" try: {_PROBES}.see({name!r}, [{name}])\n except (NameError, AttributeError): pass\n"
        return _at(line, f"{text} {_PROBES}.leave()")


class _Sequential(ast.NodeTransformer):
    def __init__(self, writer: _Writer, loops: Iterable[Watched]) -> None:
        self._writer = writer
        self._loops = {each.node: each for each in loops}

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        if not (watched := self._loops.get(node)):
            return self.generic_visit(node)
        writer, loop, line = self._writer, watched.statement, node.lineno
        for segment, probe in watched.stages:
            place = loop.body.index(segment.body[0])
            loop.body[place:place] = writer.probe(watched, probe, segment.line)
        if watched.stages:
            loop.body[:0] = writer.call("advance", watched, loop.lineno)
            loop.body += writer.probe(watched, watched.leaves, watched.stages[-1][0].line)
        loop.orelse[:0] = writer.probe(watched, watched.after, line)
        self.generic_visit(node)
        if watched.after:
            node.body[:0] = writer.call("enter", watched, line)
        if watched.stages:
            return node
        if watched.vouched:
            inner, shared = watched.vouched
            (vouch,) = writer.call("vouch", watched, line)
            assert isinstance(vouch, ast.Expr) and isinstance(vouch.value, ast.Call)
            vouch.value.args += [inner.iter, shared]
            inner.iter = vouch.value
        (guard,) = _at(line, "try: pass\nexcept Exception: raise")
        assert isinstance(guard, ast.Try)
        guard.handlers[0].body[:0] = writer.call("raised", watched, line)
        guard.body, node.body = node.body, [guard]
        return node


class _Parallel(ast.NodeTransformer):
    def __init__(self, writer: _Writer, loops: Iterable[Watched], interprets: bool) -> None:
        self._writer, self._interprets = writer, interprets
        self._loops = {each.name: each for each in loops}

    def _launched(self, node: ast.expr) -> Watched | None:
        match node:
            case ast.Call(ast.Attribute(attr="map" | "map_reduce" | "Launch"), [ast.Name(name), *_]):
                return self._loops.get(name)
        return None

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if self._interprets and self._launched(node):
            others = [each for each in node.keywords if each.arg != "device"]
            node.keywords = [*others, ast.keyword("device", ast.Constant("python"))]
            ast.fix_missing_locations(node)
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if not (
            isinstance(node.value, ast.Call) and (watched := self._launched(node.value)) and watched.after
        ):
            return node
        # Arrays that stay on a device are left there, as under `spar run`.
        visible = [f"not {ast.unparse(each.value)}" for each in node.value.keywords if each.arg == "kept"]
        writer, line = self._writer, watched.loop.line
        return [
            *writer.call("enter", watched, line),
            node,
            *writer.probe(watched, watched.after, line, *visible),
        ]

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        match node.items[-1]:
            case ast.withitem(ast.Call() as pipe, ast.Name(name)) if name in self._loops:
                writer, watched = self._writer, self._loops[name]
            case _:
                return node
        # `ordered=False` allows source order too, and no other can be compared.
        pipe.keywords = [each for each in pipe.keywords if each.arg != "ordered"]
        line, (last, receives) = watched.loop.line, watched.stages[-1]
        if watched.leaves:
            collector = next(each for each in node.body if isinstance(each, ast.For))
            collector.body[:0] = writer.probe(watched, receives, last.line)
            collector.body += writer.probe(watched, watched.leaves, last.line)
        (after,) = _at(line, f"if {name}.exhausted: pass")
        assert isinstance(after, ast.If)
        after.body = writer.probe(watched, watched.after, line)
        (guard,) = _at(line, "try: pass\nfinally: pass")
        assert isinstance(guard, ast.Try)
        guard.body, guard.finalbody = [node], writer.call("release", watched, line)
        return [*writer.call("enter", watched, line), guard, after]
