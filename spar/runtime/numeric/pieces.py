"""Cuts the numeric pieces out of a stage's function.

The stage becomes a generator that yields each piece's inputs. It is sent the outputs, or False, and then
runs the piece itself. So every error comes from the user's own statement, and a piece may fail at will:

    if (done := (yield 0, low, high)):
        (count,) = done
    else:
        count = count_primes(low, high)
"""

from __future__ import annotations

import ast
import copy
import sys
from collections.abc import Collection, Sequence
from numbers import Number
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from spar import sources
from spar.runtime.numeric.endings import separated
from spar.runtime.numeric.screen import Screen, Verdict, together
from spar.runtime.numeric.syntax import (
    SCOPES,
    assigned,
    changed,
    may_leave,
    names,
    own_nodes,
    parsed,
    surely_assigned,
    used_first,
)

Key = tuple[ast.AST, ...]  # a piece's statements, or its expression
Bound = dict[str, bool]  # the variables that may have values, and whether they are sure to

_DONE, _NOTES, _NOTE, _MAYBE = "_spar_done", "_spar_notes", "_spar_note", "_spar_maybe_"
_UNCHANGING, _HAVE_VALUES = "_spar_unchanging", "_spar_have_values"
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


def _have_values(*variables: str) -> bool:
    return all(map(sys._getframe(1).f_locals.__contains__, variables))


_HELPERS = {_UNCHANGING: CellType(_unchanging), _HAVE_VALUES: CellType(_have_values)}


class Piece(NamedTuple):
    key: Key
    verdict: Verdict
    function: CodeType  # from its inputs to a tuple of its outputs
    batch: CodeType  # from a list for the results, that function and a list for each input, to a pure loop


class Cut(NamedTuple):
    stage: CodeType
    pieces: list[Piece]
    may_wait: bool  # it calls code that is not numeric, or interprets a loop that may be endless
    may_batch: bool  # none of that comes before a piece, where it could wait for an earlier item

    def bind(self, code: CodeType, original: FunctionType) -> FunctionType:
        cells = sources.cells_of(original) | _HELPERS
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
    stage.body = cutter.block(node.body, dict.fromkeys(sources.parameters(node), True), set(gives))
    if not cutter.found:
        return None
    codes = _compiled([stage, *cutter.definitions], function.__code__, found.owner)
    pieces = [Piece(*each, *codes[1 + 2 * n : 3 + 2 * n]) for n, each in enumerate(cutter.found)]
    return Cut(codes[0], pieces, cutter.may_wait, cutter.may_batch)


def inputs_of(loop: Any) -> dict[str, Any]:
    """The first item's values in a loop that `Piece.batch` has made, by the stage's own names."""
    cells = {name: cell.cell_contents for name, cell in sources.cells_of(loop).items()}
    code = cells["_spar_piece"].__code__
    return {name: cells[f"_spar_{n}"][0] for n, name in enumerate(code.co_varnames[: code.co_argcount])}


def _compiled(definitions: list[ast.FunctionDef], original: CodeType, owner: str | None) -> list[CodeType]:
    """In a function for the closure's names, in a class for the private ones."""
    outer = f"def outer({', '.join([*original.co_freevars, *_HELPERS])}): pass"
    tree = ast.parse(f"class {owner}:\n {outer}" if owner else outer)
    holder = next(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    holder.body = [*definitions]
    flags = original.co_flags & sources.LAZY_ANNOTATIONS
    module = compile(tree, original.co_filename, "exec", flags, dont_inherit=True)
    sources.register(module, lambda: tree)
    code = next(each for each in sources.nested_code(module) if each.co_name == "outer")
    by_name = {each.co_name: each for each in code.co_consts if isinstance(each, CodeType)}
    return [by_name[each.name] for each in definitions]


class _Cutter:
    def __init__(self, function: FunctionType, node: ast.FunctionDef, defer: str, refused: Collection[Key]):
        self._screen, self._defer = Screen(function, {}, defer), defer
        self._refused = {_places(key) for key in refused}
        self._locals = assigned(node.body) | {*sources.parameters(node), *function.__code__.co_cellvars}
        everything = [*ast.walk(node)]
        deletions = [each for each in everything if isinstance(each, ast.Delete)]
        caught = {each.name for each in everything if isinstance(each, ast.ExceptHandler)}
        self._unsure = names(deletions) | caught
        self._closures = [
            each
            for each in everything[1:]
            if isinstance(each, ast.FunctionDef | ast.Lambda | ast.GeneratorExp)
        ]
        self.found: list[tuple[Key, Verdict]] = []
        self.definitions: list[ast.FunctionDef] = []
        self.may_batch, self.may_wait = True, False

    def block(self, body: list[ast.stmt], bound: Bound, later: set[str]) -> list[ast.stmt]:
        """`later` may be read after it."""
        body = [part for statement in body for part in separated(statement, self._fits)]
        result: list[ast.stmt] = []
        start = 0
        while start < len(body):
            for stop in self._stops(body, start):
                run, after = body[start:stop], later | used_first(body[stop:])
                if piece := self._statements(run, bound, after):
                    result.append(piece)
                    break
            else:
                run, after = body[start : start + 1], later | used_first(body[start + 1 :])
                result.append(self._inside(run[0], bound, after))
            bound, start = _after(run, bound), start + len(run)
        return result

    def _stops(self, body: list[ast.stmt], start: int) -> list[int]:
        """Of the longest run that could be a piece, which keeps its arrays inside; then the shortest."""
        stop = start
        while stop < len(body) and self._may_join(body[stop]):
            stop += 1
        return [*dict.fromkeys([stop, start + 1])] if stop > start else []

    def _fits(self, statement: ast.stmt) -> bool:
        return self._screen.verdict(statement).is_numeric and not may_leave(statement)

    def _may_join(self, statement: ast.stmt) -> bool:
        """A mere `results[i] = x` stays out, since the compiler would convert all of `results`."""
        if not self._fits(statement):
            return False
        if any(isinstance(each, ast.For | ast.While) for each in own_nodes([statement])):
            return True
        stores = [
            each
            for each in own_nodes([statement])
            if isinstance(each, ast.Subscript | ast.Attribute) and isinstance(each.ctx, ast.Store)
        ]
        is_call = isinstance(statement, ast.Expr)
        return not is_call and all(names([each.value]) <= self._locals for each in stores)

    def _inside(self, statement: ast.stmt, bound: Bound, later: set[str]) -> ast.stmt:
        """Not under `with` or `try`, where a waiting item would hold a lock, or catch its own closing."""
        made: Any = copy.copy(statement)
        if isinstance(statement, ast.If):
            made.test = self._expression(statement.test, bound)
            bound = _after([statement.test], bound)
            made.body, made.orelse = (self.block(each, bound, later) for each in (made.body, made.orelse))
        elif isinstance(statement, ast.For | ast.While):
            self.may_wait |= isinstance(statement, ast.While) or self._screen.may_wait(statement)
            own = assigned([statement.target]) if isinstance(statement, ast.For) else set()
            bound = _after([statement], bound) | dict.fromkeys(own, True)
            made.body = self.block(statement.body, bound, later | names([statement]))
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr) and statement.value:
            made.value = self._expression(statement.value, bound)
        if not isinstance(statement, ast.If):
            self.may_wait |= self._screen.may_wait(statement)
        return made  # type: ignore[no-any-return]

    def _expression(self, node: Any, bound: Bound) -> Any:
        is_whole = isinstance(node, ast.Call | ast.ListComp) and not assigned([node])
        is_effect = isinstance(node, ast.Call) and self._is_an_effect(node)
        if is_whole and not is_effect and (verdict := self._admits((node,))):
            answer = parsed("return (0,)", node)
            answer.value.elts = [node]
            request = self._define((node,), verdict, [answer], names([node]), bound)
            choice = parsed(f"{_DONE}[0] if ({_DONE} := {request}) else 0", node).value
            choice.orelse = node
            return choice
        if is_whole and not is_effect and (spread := self._with_arguments_first(node, bound)):
            return spread
        if isinstance(node, SCOPES):
            made = node
        else:
            made = changed(node, lambda part: self._expression(part, bound))
        if isinstance(node, (ast.Call, *SCOPES)):
            self.may_wait |= self._screen.may_wait(node) or _places((node,)) in self._refused
        return made

    def _with_arguments_first(self, call: Any, bound: Bound) -> ast.expr | None:
        """`checksum(path.read_bytes())` as `(data := path.read_bytes(), checksum(data))[-1]`."""
        if not isinstance(call, ast.Call) or not isinstance(getattr(call.func, "value", call.func), ast.Name):
            return None
        if call.keywords or any(isinstance(each, (ast.Starred, *SCOPES)) for each in call.args):
            return None
        own = [f"_spar_argument_{call.lineno}_{call.col_offset}_{n}" for n in range(len(call.args))]
        rest = copy.copy(call)
        rest.args = [parsed(name, call).value for name in own]
        if all(isinstance(each, ast.Name) for each in call.args) or not self._admits((rest,)):
            return None
        spread: Any = parsed(f"({''.join(f'({name} := 0), ' for name in own)} 0)[-1]", call).value
        for step, argument in zip(spread.value.elts, call.args, strict=False):
            step.value = self._expression(argument, bound)
        spread.value.elts[-1] = self._expression(rest, bound | dict.fromkeys(own, True))
        return spread  # type: ignore[no-any-return]

    def _is_an_effect(self, call: ast.Call) -> bool:
        """Such as `results.append(...)`, which is quick here and would be slow to convert."""
        if isinstance(call.func, ast.Attribute):
            return call.func.attr in ("append", "extend", "insert")
        return isinstance(call.func, ast.Name) and call.func.id == self._defer

    def _admits(self, key: Key) -> Verdict | None:
        verdict = together(map(self._screen.verdict, key))
        inside = {each for node in key for each in ast.walk(node)}
        captured = names(each for each in self._closures if each not in inside)
        is_free = _places(key) not in self._refused and not assigned(key) & captured
        return verdict if verdict.is_worthwhile and is_free else None

    def _statements(self, run: Sequence[ast.stmt], bound: Bound, later: set[str]) -> ast.stmt | None:
        if not (verdict := self._admits(key := tuple(run))):
            return None
        updates: list[str] = []
        body = [self._noting(each, updates) for each in run]
        inputs, sure = used_first(body), surely_assigned(run)
        sure |= {name for name in inputs if bound.get(name)}
        optional = sorted(assigned(run) & later - sure)
        outputs = [*sorted(assigned(run) & later & sure), *(_MAYBE + name for name in optional)]
        outputs += [_NOTES] * bool(updates)
        first, returned = run[0], f"{', '.join(outputs) or 'None'},"
        body = [
            *[parsed(f"{_NOTES} = []", first)] * bool(updates),
            *(parsed(f"{_MAYBE}{name} = ()", first) for name in optional),
            *changed(ast.Module(body, []), lambda part: _recording(part, {*optional})).body,
            parsed(f"return {returned}", first),
        ]
        lines = [f"if ({_DONE} := {self._define(key, verdict, body, inputs, bound)}):"]
        lines.append(f"{returned} = {_DONE}" if outputs else "pass")
        lines += [f"if {_MAYBE}{name}: {name}, = {_MAYBE}{name}" for name in optional]
        if updates:
            replay = f"{self._defer}(({', '.join(updates)},)[{_NOTE}[0]], *{_NOTE}[1:])"
            lines.append(f"for {_NOTE} in {_NOTES}: {replay}")
        choice: ast.If = parsed("\n ".join(lines), first)
        choice.orelse = [*run]
        return choice

    def _noting(self, node: Any, updates: list[str]) -> Any:
        """With the updates of `spar.reduce()` put in a list, in their order."""
        match node:
            case ast.Call(ast.Name(name), [ast.Name(update), *operands]) if name == self._defer:
                checks = ", ".join([f"{_UNCHANGING}(0)"] * len(operands))
                note = parsed(f"{_NOTES}.append(({len(updates)}, {checks}))", node).value
                for check, operand in zip(note.args[0].elts[1:], operands, strict=True):
                    check.args = [operand]
                updates.append(update)
                return note
        return changed(node, lambda part: self._noting(part, updates))

    def _define(self, key: Key, verdict: Verdict, body: list[ast.stmt], used: set[str], bound: Bound) -> str:
        """Gives the expression that asks for the piece. A variable that is not passed is unbound in it."""
        number, place, passed = len(self.found), key[0], sorted(used & bound.keys())
        piece = parsed(f"def _spar_piece_{number}({', '.join(passed)}): pass", place)
        absent = sorted(names(body) & self._locals - {*passed})
        piece.body = [*(parsed(f"{name}: object", place) for name in absent), *body]
        columns = [f"_spar_{n}" for n in range(len(passed))]
        cells = ", ".join(f"{column}[_spar_n]" for column in columns)
        batch = parsed(_LOOP.format(number=number, columns=", ".join(columns), cells=cells), place)
        self.definitions += [piece, batch]
        self.found.append((key, verdict))
        self.may_batch &= not self.may_wait
        request = f"(yield {number}, {', '.join(passed)})"
        unsure = [name for name in passed if not bound[name] or name in self._unsure]
        return f"({_HAVE_VALUES}(*{unsure}) and {request})" if unsure else request


def _after(nodes: Sequence[ast.AST], bound: Bound) -> Bound:
    return dict.fromkeys(assigned(nodes), False) | bound | dict.fromkeys(surely_assigned(nodes), True)


def _recording(node: Any, optional: set[str]) -> Any:
    """With each value of a variable that the piece may leave alone put in a tuple, which starts empty."""

    def records(targets: list[Any]) -> list[ast.stmt]:
        return [parsed(f"{_MAYBE}{name} = {name},", node) for name in sorted(assigned(targets) & optional)]

    made: Any = node if isinstance(node, SCOPES) else changed(node, lambda part: _recording(part, optional))
    match node:
        case ast.For(target):
            made.body = [*records([target]), *made.body]
        case ast.Assign(targets):
            return [made, *records(targets)]
        case ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr()):
            return [made, *records([target])]
        case ast.FunctionDef():
            return [made, *records([node])]
        case ast.NamedExpr(ast.Name(name)) if name in optional:
            recorded = parsed(f"({_MAYBE}{name} := (0,))[0]", node).value
            recorded.value.value.elts = [made]
            return recorded
    return made


def _places(key: Key) -> tuple[tuple[int, str], ...]:
    """The same for each cut, which makes some nodes anew."""
    return tuple([(getattr(node, "lineno", 0), ast.dump(node)) for node in key])
