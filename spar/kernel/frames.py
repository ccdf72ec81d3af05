"""The scope of an inlined function, and which names a piece of code binds and reads."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from spar import sources
from spar.kernel.flow import Label
from spar.kernel.host import OWN

Function = ast.FunctionDef | ast.Lambda


class Frame:
    """One call. Names that no frame owns are looked up through `function`, a path on the host."""

    def __init__(self, node: Function, function: str, file: str, owner: str | None, parent: Frame | None):
        self.node, self.function, self.file, self.owner, self.parent = node, function, file, owner, parent
        self.locals, self.globals, self.captured = _scope(node)
        self.exported: frozenset[str] = frozenset()
        self.returns: Label | None = None
        self.loops: list[tuple[Label | None, Label]] = []  # where `break` and `continue` go
        self.is_own = function.startswith(OWN)

    @contextmanager
    def in_loop(self, broken: Label | None, skip: Label) -> Iterator[None]:
        self.loops.append((broken, skip))
        try:
            yield
        finally:
            self.loops.pop()

    def variable(self, name: str) -> Hashable | None:
        """The kernel's variable of this name, if it is one."""
        if name in self.locals:
            return self, name
        return self.parent.variable(name) if self.parent and name not in self.globals else None

    def mangled(self, name: str) -> str:
        return sources.mangled(name, self.owner)


def parameters(node: Function) -> list[str]:
    args = node.args
    return [
        arg.arg for arg in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if arg
    ]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node but those inside nested functions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function):
            pending.extend(ast.iter_child_nodes(node))


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
    return names


def read(nodes: Iterable[ast.AST], besides: ast.AST | None = None) -> set[str]:
    names, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        if node is not besides:
            pending.extend(ast.iter_child_nodes(node))
    return names


def read_early(loop: ast.For | ast.While) -> set[str]:
    """Names that an iteration may read before it has assigned them."""
    early: set[str] = set()

    def visit(body: list[ast.stmt], assigned: set[str]) -> set[str]:
        for statement in body:
            match statement:
                case ast.If(test=head) | ast.While(test=head) | ast.For(iter=head):
                    early.update(read([head]) - assigned)
                    target = bound([statement.target]) if isinstance(statement, ast.For) else set()
                    both = visit(statement.body, assigned | target) & visit(statement.orelse, assigned)
                    assigned = both if isinstance(statement, ast.If) else assigned
                case ast.With():
                    assigned = visit(statement.body, assigned)
                case ast.Assign(targets=targets):
                    early.update(read([statement]) - assigned)
                    assigned = assigned | bound(targets)
                case _:
                    early.update(read([statement]) - assigned)
        return assigned

    visit(loop.body, bound([loop.target]) if isinstance(loop, ast.For) else set())
    return early | (read([loop.test]) if isinstance(loop, ast.While) else set())


@lru_cache(maxsize=256)
def _scope(node: Function) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """A function's own names, those that it declares global, and those that functions inside it mention."""
    body = node.body if isinstance(node.body, list) else [node.body]
    nodes = list(own_nodes(body))
    outer = {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    inner = [part for n in nodes if isinstance(n, Function) for part in ast.walk(n)]
    return (
        frozenset((bound(body) - outer) | set(parameters(node))),
        frozenset(name for n in nodes if isinstance(n, ast.Global) for name in n.names),
        frozenset(part.id for part in inner if isinstance(part, ast.Name)),
    )
