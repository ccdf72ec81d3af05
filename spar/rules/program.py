"""A parsed file: its scopes, what its names refer to, and which of them are live where."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import spar
from spar.errors import AnnotationError
from spar.excerpts import refusal
from spar.rules.flow import Flow, Function, Loop, iteration, may_swallow_errors, walk_scope
from spar.rules.plan import Bindings
from spar.sources import parameters

Scope = ast.Module | ast.ClassDef | Function
_LOOKS_UP_NAMES = {"locals", "vars", "eval", "exec"}
# A generator expression given to one of these has run by the time that the call returns.
_CONSUMERS = {"sum", "min", "max", "any", "all", "list", "tuple", "set", "dict", "sorted", "join", "next"}
_CONSUMERS |= {"frozenset", "bytes", "extend", "update", "fsum", "prod", "fromiter", "Counter"}


def last_name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def looks_up_names(nodes: Iterable[ast.AST]) -> ast.Call | None:
    """A call that can read any variable of its scope."""
    for node in walk_scope(nodes):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _LOOKS_UP_NAMES:
            if len(node.args) == (node.func.id in ("eval", "exec")):
                return node
    return None


class Program:
    def __init__(self, tree: ast.Module, file: str, known: Mapping[str, str]) -> None:
        """`known` gives the dotted names of variables that the file's own imports may not explain."""
        self.tree, self.file, self._known = tree, file, known
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self._flows: dict[Scope, Flow] = {}
        self._runs: dict[tuple[ast.AST, ...], Flow] = {}
        self._aliases: dict[Scope, dict[str, str | ast.expr]] = {}
        may_swallow_errors.update(self._swallowing())

    def _swallowing(self) -> Iterator[ast.With]:
        """Context managers are matched by name."""
        names = {"suppress", "raises", "assertRaises"}
        for node in self.parents:
            if isinstance(node, ast.FunctionDef) and node.name == "__exit__":
                results = (each.value for each in walk_scope(node.body) if isinstance(each, ast.Return))
                if any(each and getattr(each, "value", True) for each in results):
                    names.add(getattr(self.parents[node], "name", ""))
            elif isinstance(node, ast.Try) and node.handlers:
                if any(isinstance(each, ast.Yield) for each in walk_scope(node.body)):
                    names.add(getattr(self.scope(node), "name", ""))
        for node in (each for each in self.parents if isinstance(each, ast.With)):
            managers = (getattr(item.context_expr, "func", item.context_expr) for item in node.items)
            if (names - {""}).intersection(map(last_name, managers)):
                yield node

    def refuse(self, line: int, problem: str, fix: str, *others: tuple[int, str]) -> AnnotationError:
        return refusal(self.file, line, problem, fix, *((self.file, *other) for other in others))

    @cached_property
    def _taken(self) -> set[str]:
        return set(re.findall(r"\w+", ast.unparse(self.tree)))

    @cached_property
    def functions(self) -> dict[str, list[ast.FunctionDef]]:
        """The functions and methods, by name."""
        functions: dict[str, list[ast.FunctionDef]] = {}
        for node in self.parents:
            if isinstance(node, ast.FunctionDef):
                functions.setdefault(node.name, []).append(node)
        return functions

    def fresh(self, stem: str, scope: Scope | None = None) -> str:
        """A name that the user's code never mentions. With a scope, it is also the only one so named."""
        stem = f"_{stem}" if scope is self.tree else stem  # out of reach of `import *`
        candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        name = next(name for name in candidates if name not in self._taken)
        if scope:
            self._taken.add(name)
        return name

    def ancestors(self, node: ast.AST, below: ast.AST | None = None) -> Iterator[ast.AST]:
        while self.parents.get(node, below) is not below:
            node = self.parents[node]
            yield node

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        """The ancestors within the node's scope."""
        return itertools.takewhile(lambda each: not isinstance(each, Scope), self.ancestors(node))

    def scope(self, node: ast.AST) -> Scope:
        return next(each for each in self.ancestors(node) if isinstance(each, Scope))

    def owner(self, node: ast.AST) -> str | None:
        return next((each.name for each in self.ancestors(node) if isinstance(each, ast.ClassDef)), None)

    def flow(self, scope: Scope) -> Flow:
        if scope not in self._flows:
            self._flows[scope] = Flow(_body(scope))
        return self._flows[scope]

    def flow_of(self, nodes: Sequence[ast.AST]) -> Flow:
        if (run := tuple(nodes)) not in self._runs:
            self._runs[run] = Flow(run)
        return self._runs[run]

    def looks_up_names(self, scope: Scope) -> bool:
        return not _LOOKS_UP_NAMES.isdisjoint(self._names) and bool(looks_up_names(_body(scope)))

    def variables(self, scope: Scope) -> set[str]:
        return {*self.flow(scope).assigned, *(parameters(scope) if isinstance(scope, Function) else ())}

    def refers_to(self, node: ast.expr, steps: int = 8) -> str:
        """The dotted name that imports and plain aliases give an expression, or ""."""
        match node:
            case ast.Attribute(value=value, attr=attribute) if steps:
                return (base := self.refers_to(value, steps - 1)) and f"{base}.{attribute}"
            case ast.Call(func=function) if steps:
                return (base := self.refers_to(function, steps - 1)) and f"{base}()"
            case ast.Name(id=name) if steps:
                own = self.scope(node)
                for scope in self.ancestors(node):
                    if isinstance(scope, Scope) and (scope is own or not isinstance(scope, ast.ClassDef)):
                        if alias := self._aliases_of(scope).get(name):
                            found = alias if isinstance(alias, str) else self.refers_to(alias, steps - 1)
                            return found or self._known.get(name, "")
                        if name in self.variables(scope):
                            return ""
                return self._known.get(name, "")
        return ""

    @cached_property
    def _rebound(self) -> set[str]:
        """The names that something other than an import binds, anywhere in the file."""
        names = set()
        for node in self.parents:
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                names.add(node.id)
            elif isinstance(node, ast.arg):
                names.add(node.arg)
            elif not isinstance(node, ast.alias) and isinstance(name := getattr(node, "name", None), str):
                names.add(name)
        return names

    def library_name(self, node: ast.expr) -> str:
        """The dotted name of an import or a built-in that nothing in the file can have replaced, or ""."""
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self._rebound:
            return ""
        return self.refers_to(node) or (root.id if root is node else "")

    def mentions(self, root: ast.AST, name: str) -> list[ast.Name]:
        """Each use of a name under `root`, in whichever scope."""
        return [each for each in self._names.get(name, ()) if each is root or root in self.ancestors(each)]

    @cached_property
    def _names(self) -> dict[str, list[ast.Name]]:
        names: dict[str, list[ast.Name]] = {}
        for node in self.parents:
            if isinstance(node, ast.Name):
                names.setdefault(node.id, []).append(node)
        return names

    def _aliases_of(self, scope: Scope) -> dict[str, str | ast.expr]:
        if scope not in self._aliases:
            self._aliases[scope] = dict(reversed([*_aliases(_body(scope))]))
        return self._aliases[scope]

    def _blocks(self, node: ast.AST) -> Iterator[tuple[ast.AST, Sequence[ast.AST], Sequence[ast.AST]]]:
        """From the node out to its scope: each parent, with the statements before and after in its block."""
        for parent in self.ancestors(node):
            blocks = (getattr(parent, field, []) for field in ("body", "orelse", "finalbody"))
            block = next((block for block in blocks if node in block), [node])
            yield parent, block[: block.index(node)], block[block.index(node) + 1 :]
            if isinstance(parent, Scope):
                return
            node = parent

    def bound_before(self, node: ast.stmt) -> set[str]:
        """The names that certainly have a value when the statement starts."""
        scope = self.scope(node)
        bound = set(parameters(scope) if isinstance(scope, Function) else ())
        for _, before, _ in self._blocks(node):
            bound |= Flow(before).bound
        names = (each for each in walk_scope(_body(scope)) if isinstance(each, ast.Name))
        return bound - {name.id for name in names if isinstance(name.ctx, ast.Del)}

    def continuations(self, node: ast.stmt) -> Iterator[Sequence[ast.AST]]:
        """Runs of code that may follow the statement. A jump or an exception may start any of them."""
        run: list[ast.AST] = []
        for parent, _, after in self._blocks(node):
            run += after
            if isinstance(parent, Loop):
                yield from (run, iteration(parent, parent.body), parent.orelse)
            elif isinstance(parent, ast.Try | ast.TryStar):
                yield from (run, parent.orelse, parent.finalbody)
                yield from ([handler] for handler in parent.handlers)
            elif isinstance(parent, ast.With | ast.AsyncWith | Scope):
                yield run
            else:
                continue
            run = []

    def live_after(self, node: ast.With, loop: Loop) -> set[str]:
        """The names that anything may read once the marked loop has ended, or at a time of its own."""
        scope = self.scope(node)
        flow = self.flow(scope)
        module_looks = scope is self.tree and "globals" in flow.reads
        if self.looks_up_names(scope) or module_looks:
            return self.variables(scope)
        live = {*flow.declared, *Flow(loop.orelse).exposed}
        inside = set(walk_scope(loop.body))
        for closure, free in flow.closures.items():
            if closure not in inside and not self.runs_at_once(closure):
                live |= free
        return live.union(*(self.flow_of(run).exposed for run in self.continuations(node)))

    def runs_at_once(self, closure: ast.AST) -> bool:
        call = self.parents[closure]
        call = self.parents[call] if isinstance(call, ast.keyword) else call
        consumed = isinstance(call, ast.Call) and last_name(call.func) in _CONSUMERS | {"sort"}
        is_key = isinstance(self.parents[closure], ast.keyword)
        return consumed and (isinstance(closure, ast.GeneratorExp) or is_key)

    def bindings(self, names: Iterable[str], node: ast.stmt, own: set[str] | None) -> Bindings:
        """For a function generated at `node`. Inside a generated stage, `own` are its bound variables."""
        names = sorted(names)
        if own is not None:
            return Bindings(tuple(names), (), tuple(name for name in names if name not in own))
        scope = self.scope(node)
        declared = self.flow(scope).declared
        outer = [name for name in names if scope is self.tree or declared.get(name) is ast.Global]
        inner = [name for name in names if name not in outer]
        bound = {*declared, *self.bound_before(node)}
        return Bindings(tuple(inner), tuple(outer), tuple(name for name in inner if name not in bound))


def _body(scope: Scope) -> Sequence[ast.AST]:
    return [scope.body] if isinstance(scope, ast.Lambda) else scope.body


def _aliases(body: Sequence[ast.AST]) -> Iterator[tuple[str, str | ast.expr]]:
    for node in walk_scope(body):
        match node:
            case ast.Import(names=names):
                for alias in names:
                    package = alias.name.partition(".")[0]
                    yield (alias.asname, alias.name) if alias.asname else (package, package)
            case ast.ImportFrom(module="spar", names=[ast.alias(name="*")], level=0):
                yield from ((name, f"spar.{name}") for name in spar.__all__)
            case ast.ImportFrom(module=module, names=names, level=0):
                yield from ((alias.asname or alias.name, f"{module}.{alias.name}") for alias in names)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() | ast.Attribute() | ast.Call()):
                yield name, node.value
