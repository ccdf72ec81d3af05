"""Cuts the numeric pieces out of a stage's function.

The stage becomes a generator that yields each piece's inputs. It is sent the outputs, or None, and then
runs the piece itself. So every error comes from the user's own statement, and a piece may fail at will:

    if (done := (yield 0, low, high)):
        (count,) = done
    else:
        count = count_primes(low, high)
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from numbers import Number
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from spar import sources
from spar.runtime.numeric.screen import Screen, Verdict, together

Key = tuple[ast.AST, ...]  # a piece's statements, or its expression

_DONE, _NOTES, _NOTE, _UNCHANGING = "_spar_done", "_spar_notes", "_spar_note", "_spar_unchanging"
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)
_LOOP = """
def _spar_batch_{number}(_spar_results, _spar_piece, {columns}):
    def _spar_loop_{number}(_spar_items):
        for _spar_n in _spar_items:
            _spar_results[_spar_n] = _spar_piece({cells})
    return _spar_loop_{number}
"""


def _unchanging(operand: Any) -> Any:
    """An update is noted only once its piece has ended, by when an array or a list may have changed."""
    assert isinstance(operand, (Number, tuple))
    return operand


class Piece(NamedTuple):
    key: Key
    verdict: Verdict
    function: CodeType  # from its inputs to a tuple of its outputs
    batch: CodeType  # from a list for the results, that function and a list for each input, to a pure loop


class Cut(NamedTuple):
    stage: CodeType
    pieces: list[Piece]
    may_wait: bool  # it calls code that is not numeric
    may_batch: bool  # none of that comes before a piece, where it could wait for an earlier item

    def bind(self, code: CodeType, original: FunctionType) -> FunctionType:
        cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
        cells[_UNCHANGING] = CellType(_unchanging)
        return FunctionType(
            code, original.__globals__, closure=tuple(cells[name] for name in code.co_freevars)
        )


def cut(function: FunctionType, gives: Collection[str], defer: str, refused: Collection[Key]) -> Cut | None:
    """`defer` names the item's list of updates. What has been `refused` is tried in smaller pieces."""
    found = sources.definition(function)
    if not found or not isinstance(node := found.node, ast.FunctionDef):
        return None
    if any(isinstance(each, ast.Nonlocal | ast.Global) for each in node.body):  # it uses `eval` or the like
        return None
    cutter = _Cutter(function, node, defer, refused)
    stage = copy.copy(node)
    stage.body = cutter.block(node.body, set(sources.parameters(node)), set(gives))
    if not cutter.found:
        return None
    codes = _compiled([stage, *cutter.definitions], function.__code__, found.owner)
    pieces = [Piece(*each, *codes[1 + 2 * n : 3 + 2 * n]) for n, each in enumerate(cutter.found)]
    return Cut(codes[0], pieces, cutter.may_wait, cutter.may_batch)


def _compiled(definitions: list[ast.FunctionDef], original: CodeType, owner: str | None) -> list[CodeType]:
    """In a function for the closure's names, in a class for the private ones."""
    outer = f"def outer({', '.join([*original.co_freevars, _UNCHANGING])}): pass"
    tree = ast.parse(f"class {owner}:\n {outer}" if owner else outer)
    holder = next(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    holder.body = [*definitions]
    flags = original.co_flags & sources.LAZY_ANNOTATIONS
    module = compile(tree, original.co_filename, "exec", flags, dont_inherit=True)
    sources.register(module, lambda: tree)
    code = next(each for each in sources.nested_code(module) if each.co_name == "outer")
    by_name = {each.co_name: each for each in code.co_consts if isinstance(each, CodeType)}
    return [by_name[each.name] for each in definitions]


def _parsed(text: str, place: ast.AST) -> Any:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(ast.iter_child_nodes(node))


def _assigned(nodes: Iterable[ast.AST]) -> set[str]:
    own = [*_own_nodes(nodes)]
    names = {each.id for each in own if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    return names | {each.name for each in own if isinstance(each, ast.FunctionDef)}


def _surely_assigned(statements: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    for each in statements:
        if isinstance(each, ast.If):
            names |= _surely_assigned(each.body) & _surely_assigned(each.orelse)
        elif isinstance(each, ast.Assign):
            names |= _assigned(each.targets)
        elif isinstance(each, ast.AnnAssign) and each.value:
            names |= _assigned([each.target])
    return names


def _used_first(nodes: Iterable[ast.AST]) -> set[str]:
    """The names whose earlier values may matter."""
    used, replaced = set[str](), set[str]()
    for node in nodes:
        if isinstance(node, ast.For):
            used |= (
                _names([node.iter, *node.orelse]) | _used_first(node.body) - _assigned([node.target])
            ) - replaced
        elif isinstance(node, ast.Assign) and all(isinstance(each, ast.Name) for each in node.targets):
            used |= _names([node.value]) - replaced
        else:
            used |= _names([node]) - replaced
        replaced |= _surely_assigned([node])
    return used


def _may_leave(node: ast.AST, in_loop: bool = False) -> bool:
    if isinstance(node, ast.For | ast.While):
        return any(_may_leave(each, True) for each in node.body) or any(
            _may_leave(each, in_loop) for each in node.orelse
        )
    if isinstance(node, ast.Return) or isinstance(node, ast.Break | ast.Continue) and not in_loop:
        return True
    return not isinstance(node, _SCOPES) and any(
        _may_leave(each, in_loop) for each in ast.iter_child_nodes(node)
    )


def _changed(node: Any, change: Callable[[Any], Any]) -> Any:
    node = copy.copy(node)
    for name, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            setattr(node, name, change(value))
        elif isinstance(value, list):
            setattr(node, name, [change(each) if isinstance(each, ast.AST) else each for each in value])
    return node


class _Cutter:
    def __init__(self, function: FunctionType, node: ast.FunctionDef, defer: str, refused: Collection[Key]):
        self._screen, self._defer = Screen(function, {}, defer), defer
        self._refused = {_places(key) for key in refused}
        self._locals = _assigned(node.body) | set(sources.parameters(node))
        everything = [*ast.walk(node)]
        deletions = [each for each in everything if isinstance(each, ast.Delete)]
        caught = {each.name for each in everything if isinstance(each, ast.ExceptHandler)}
        self._unsure = _names(deletions) | caught
        self._closures = [
            each
            for each in everything[1:]
            if isinstance(each, ast.FunctionDef | ast.Lambda | ast.GeneratorExp)
        ]
        self.found: list[tuple[Key, Verdict]] = []
        self.definitions: list[ast.FunctionDef] = []
        self.may_batch, self.may_wait = True, False

    def block(self, body: list[ast.stmt], bound: set[str], later: set[str]) -> list[ast.stmt]:
        """`bound` are sure to have values before it, and `later` may be read after it."""
        result: list[ast.stmt] = []
        start = 0
        while start < len(body):
            for stop in self._stops(body, start):
                run, after = body[start:stop], later | _used_first(body[stop:])
                if piece := self._statements(run, bound, after):
                    result.append(piece)
                    break
            else:
                run, after = body[start : start + 1], later | _used_first(body[start + 1 :])
                result.append(self._inside(run[0], bound, after))
            bound, start = bound | _surely_assigned(run), start + len(run)
        return result

    def _stops(self, body: list[ast.stmt], start: int) -> list[int]:
        """Of the longest run that could be a piece, which keeps its arrays inside; then the shortest."""
        stop = start
        while stop < len(body) and self._may_join(body[stop]):
            stop += 1
        return [*dict.fromkeys([stop, start + 1])] if stop > start else []

    def _may_join(self, statement: ast.stmt) -> bool:
        """A mere `results[i] = x` stays out, since the compiler would convert all of `results`."""
        verdict = self._screen.verdict(statement)
        if not verdict.is_numeric or _may_leave(statement):
            return False
        if any(isinstance(each, ast.For | ast.While) for each in _own_nodes([statement])):
            return True
        stores = [
            each
            for each in _own_nodes([statement])
            if isinstance(each, ast.Subscript | ast.Attribute) and isinstance(each.ctx, ast.Store)
        ]
        is_call = isinstance(statement, ast.Expr)
        return not is_call and all(_names([each.value]) <= self._locals for each in stores)

    def _inside(self, statement: ast.stmt, bound: set[str], later: set[str]) -> ast.stmt:
        """Not under `with` or `try`, where a waiting item would hold a lock, or catch its own closing."""
        made: Any = copy.copy(statement)
        if isinstance(statement, ast.If):
            made.test = self._expression(statement.test, bound)
            made.body, made.orelse = (self.block(each, bound, later) for each in (made.body, made.orelse))
        elif isinstance(statement, ast.For | ast.While):
            self.may_wait |= self._screen.may_wait(statement)
            own = _assigned([statement.target]) if isinstance(statement, ast.For) else set()
            made.body = self.block(statement.body, bound | own, later | _names([statement]))
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr) and statement.value:
            made.value = self._expression(statement.value, bound)
        if not isinstance(statement, ast.If):
            self.may_wait |= self._screen.may_wait(statement)
        return made  # type: ignore[no-any-return]

    def _expression(self, node: Any, bound: set[str]) -> Any:
        is_whole = isinstance(node, ast.Call | ast.ListComp) and not _assigned([node])
        is_effect = isinstance(node, ast.Call) and self._is_an_effect(node)
        if is_whole and not is_effect and (verdict := self._admits((node,))):
            answer = _parsed("return (0,)", node)
            answer.value.elts = [node]
            request = self._define((node,), verdict, [answer], _names([node]) & bound)
            choice = _parsed(f"{_DONE}[0] if ({_DONE} := {request}) else 0", node).value
            choice.orelse = node
            return choice
        if isinstance(node, _SCOPES):
            made = node
        else:
            made = _changed(node, lambda part: self._expression(part, bound))
        self.may_wait |= isinstance(node, (ast.Call, *_SCOPES)) and self._screen.may_wait(node)
        return made

    def _is_an_effect(self, call: ast.Call) -> bool:
        """Such as `results.append(...)`, which is quick here and would be slow to convert."""
        if isinstance(call.func, ast.Attribute):
            return call.func.attr in ("append", "extend", "insert")
        return isinstance(call.func, ast.Name) and call.func.id == self._defer

    def _admits(self, key: Key) -> Verdict | None:
        verdict = together(map(self._screen.verdict, key))
        inside = {each for node in key for each in ast.walk(node)}
        captured = _names(each for each in self._closures if each not in inside)
        is_free = _places(key) not in self._refused and not _assigned(key) & captured
        return verdict if verdict.is_worthwhile and is_free else None

    def _statements(self, run: Sequence[ast.stmt], bound: set[str], later: set[str]) -> ast.stmt | None:
        if not (verdict := self._admits(key := tuple(run))):
            return None
        updates: list[str] = []
        body = [self._noting(each, updates) for each in run]
        outputs = [*sorted(_assigned(run) & later), *[_NOTES] * bool(updates)]
        inputs = (_used_first(body) | {*outputs} - _surely_assigned(run)) & bound
        first, returned = run[0], f"{', '.join(outputs) or 'None'},"
        body = [
            *[_parsed(f"{_NOTES} = []", first)] * bool(updates),
            *body,
            _parsed(f"return {returned}", first),
        ]
        lines = [f"if ({_DONE} := {self._define(key, verdict, body, inputs)}):"]
        lines.append(f"{returned} = {_DONE}" if outputs else "pass")
        if updates:
            replay = f"{self._defer}(({', '.join(updates)},)[{_NOTE}[0]], *{_NOTE}[1:])"
            lines.append(f"for {_NOTE} in {_NOTES}: {replay}")
        choice: ast.If = _parsed("\n ".join(lines), first)
        choice.orelse = [*run]
        return choice

    def _noting(self, node: Any, updates: list[str]) -> Any:
        """With the updates of `spar.reduce()` put in a list, in their order."""
        match node:
            case ast.Call(ast.Name(name), [ast.Name(update), *operands]) if name == self._defer:
                checks = ", ".join([f"{_UNCHANGING}(0)"] * len(operands))
                note = _parsed(f"{_NOTES}.append(({len(updates)}, {checks}))", node).value
                for check, operand in zip(note.args[0].elts[1:], operands, strict=True):
                    check.args = [operand]
                updates.append(update)
                return note
        return _changed(node, lambda part: self._noting(part, updates))

    def _define(self, key: Key, verdict: Verdict, body: list[ast.stmt], inputs: set[str]) -> str:
        """Gives the expression that asks for the piece. A variable that is not passed is unbound in it."""
        number, place, passed = len(self.found), key[0], sorted(inputs - self._unsure)
        piece = _parsed(f"def _spar_piece_{number}({', '.join(passed)}): pass", place)
        absent = sorted(_names(body) & self._locals - {*passed})
        piece.body = [*(_parsed(f"{name}: object", place) for name in absent), *body]
        columns = [f"_spar_{n}" for n in range(len(passed))]
        cells = ", ".join(f"{column}[_spar_n]" for column in columns)
        batch = _parsed(_LOOP.format(number=number, columns=", ".join(columns), cells=cells), place)
        self.definitions += [piece, batch]
        self.found.append((key, verdict))
        self.may_batch &= not self.may_wait
        return f"(yield {number}, {', '.join(passed)})"


def _places(key: Key) -> tuple[int, ...]:
    return tuple(map(id, key))
