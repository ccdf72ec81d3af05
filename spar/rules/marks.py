"""Finds the markers by what they refer to, and refuses those that are misplaced or miscalled."""

from __future__ import annotations

import ast
import inspect
from contextlib import suppress
from dataclasses import dataclass

from spar import markers
from spar.arguments import check_arguments
from spar.rules.flow import walk_scope
from spar.rules.plan import Arguments
from spar.rules.program import Program
from spar.updates import read_update

MARKERS = ("to_stream", "stage", "pure", "reduce", "batch")
_MAY_SHARE_A_LINE = {"stage", "pure", "batch"}


@dataclass(frozen=True)
class Mark:
    place: int  # among the items of its `with`
    call: ast.Call
    arguments: dict[str, ast.expr]

    def texts(self) -> Arguments:
        return tuple((name, ast.unparse(value)) for name, value in self.arguments.items())

    def may_enable(self, argument: str) -> bool:
        value = self.arguments.get(argument)
        return value is not None and not (isinstance(value, ast.Constant) and not value.value)


class Marks:
    """The markers under `root`, by their `with`."""

    def __init__(self, program: Program, root: ast.AST) -> None:
        self.program = program
        self._marks: dict[ast.AST, dict[str, Mark]] = {}
        for node in ast.walk(root):
            if isinstance(node, ast.withitem) and (name := self._marker(node.context_expr)):
                raise program.refuse(
                    node.context_expr.lineno, f"`{name}` is not called", f"Write `with spar.{name}():`."
                )
            if isinstance(node, ast.Call) and (name := self._marker(node.func)):
                self._add(name, node)
        for node in sorted((node for node in self._marks if isinstance(node, ast.With)), key=_line):
            self._check(node)

    def __bool__(self) -> bool:
        return bool(self._marks)

    def on(self, node: ast.AST) -> dict[str, Mark]:
        return self._marks.get(node, {})

    def within(self, nodes: list[ast.stmt], marker: str) -> list[ast.With]:
        return [node for node in walk_scope(nodes) if marker in self.on(node)]

    def has_other_items(self, node: ast.With | ast.AsyncWith) -> bool:
        return len(node.items) > len(self.on(node))

    def _marker(self, node: ast.expr) -> str | None:
        module, _, name = self.program.refers_to(node).rpartition(".")
        return name if module in ("spar", "spar.markers") and name in MARKERS else None

    def _add(self, name: str, call: ast.Call) -> None:
        refuse, item = self.program.refuse, self.program.parents[call]
        if not isinstance(item, ast.withitem):
            raise refuse(call.lineno, f"`{name}()` marks nothing here", f"Write `with spar.{name}():`.")
        node = self.program.parents[item]
        if not isinstance(node, ast.With):
            raise refuse(call.lineno, f"`{name}()` is not asynchronous", "Use a plain `with`.")
        if item.optional_vars:
            raise refuse(call.lineno, f"`{name}()` gives no value", "Remove the `as`.")
        found = self._marks.setdefault(node, {})
        if name in found or (found and not {name, *found} <= _MAY_SHARE_A_LINE):
            problem = f"`{name}()` cannot stand beside `{next(iter(found))}()`"
            raise refuse(call.lineno, problem, "Only `stage`, `pure` and `batch` share a `with`, once each.")
        found[name] = Mark(node.items.index(item), call, self._bind(name, call))

    def _bind(self, name: str, call: ast.Call) -> dict[str, ast.expr]:
        signature = inspect.signature(getattr(markers, name))
        keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        if len(keywords) < len(call.keywords) or any(isinstance(arg, ast.Starred) for arg in call.args):
            problem = f"the arguments of `{name}()` are hidden behind `*`"
            raise self.program.refuse(call.lineno, problem, "Write each argument out.")
        try:
            arguments = signature.bind(*call.args, **keywords).arguments
        except TypeError as error:
            fix = f"It takes {', '.join(f'`{each}`' for each in signature.parameters) or 'no arguments'}."
            raise self.program.refuse(call.lineno, f"`{name}()`: {error}", fix) from None
        for keyword, value in arguments.items():
            with suppress(ValueError, TypeError):  # not a literal
                check_arguments(self.program.file, value.lineno, **{keyword: ast.literal_eval(value)})
        return arguments

    def _check(self, node: ast.With) -> None:
        if fault := self._misplacement(node):
            raise self.program.refuse(node.lineno, *fault)

    def _misplacement(self, node: ast.With) -> tuple[str, str] | None:
        here, program = self.on(node), self.program
        around = {name for each in program.enclosing(node) for name in self.on(each)}
        if isinstance(program.scope(node), ast.ClassDef):
            return "a marker cannot stand directly in a class body", "Move the loop into a function."
        if "batch" in here and "stage" not in here:
            return "`batch()` has no stage beside it", "Write `with spar.stage(), spar.batch(n):`."
        if "reduce" in here and not around & {"pure", "to_stream"} and not self._may_be_in_a_method(node):
            problem = "`reduce()` is outside any pure loop or stream of this function"
            return problem, "Move the update into the marked loop, or remove the marker."
        if "stage" in here and "to_stream" not in around:
            problem = "`stage()` is outside any stream of this function"
            return problem, "Put `with spar.to_stream():` around the loop."
        if "stage" in here and not self._is_directly_in_stream(node):
            problem = "a stage must stand directly in its stream's loop body"
            return problem, "Move the `if`, `try`, `with` or inner loop that is around it into the stage."
        if "stage" in here and all(map(here["stage"].may_enable, ("replicate", "main_thread"))):
            return "a replicated stage cannot run on the calling thread", "Remove one of the two arguments."
        if "pure" in here and (len(node.body) > 1 or not isinstance(node.body[0], ast.For)):
            return "`pure()` must wrap one `for` loop and nothing else", "Move other statements out of it."
        if "to_stream" in here:
            return self._stream_misplacement(node)
        return None

    def _may_be_in_a_method(self, node: ast.With) -> bool:
        """A function that a `Population` calls reduces into what outlives it, with no loop of its own."""
        if not isinstance(function := self.program.scope(node), ast.FunctionDef):
            return False
        declarations = (n for n in walk_scope(function.body) if isinstance(n, ast.Global | ast.Nonlocal))
        outer = {name for each in declarations for name in each.names}
        return all(
            update
            and (
                isinstance(update.target, ast.Attribute | ast.Subscript)
                or ast.unparse(update.target) in outer
            )
            for update in map(read_update, node.body)
        )

    def _is_directly_in_stream(self, node: ast.With) -> bool:
        loop = self.program.parents[node]
        in_body = isinstance(loop, ast.For | ast.While) and node in loop.body
        return in_body and "to_stream" in self.on(self.program.parents[loop])

    def _stream_misplacement(self, node: ast.With) -> tuple[str, str] | None:
        loop = node.body[0]
        if any(_is_asynchronous(each) for each in walk_scope(node.body)):
            problem = "a stream cannot be asynchronous"
            return problem, "Put a plain loop in a plain function, and call that with `asyncio.to_thread`."
        if len(node.body) > 1 or not isinstance(loop, ast.For | ast.While):
            problem = "`to_stream()` must wrap one `for` or `while` loop and nothing else"
            return problem, "Move other statements out of it."
        if any("pure" in self.on(each) for each in self.program.ancestors(node)):
            return "a stream cannot stand inside a pure loop", "Remove one of the two markers."
        if not self.within(loop.body, "stage"):
            return "this stream has no stage", "Put `with spar.stage():` around a step of the loop body."
        return None


def _is_asynchronous(node: ast.AST) -> bool:
    return isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith) or bool(getattr(node, "is_async", 0))


def _line(node: ast.With) -> int:
    return node.lineno
