"""How to pickle what cloudpickle cannot, or would change."""

from __future__ import annotations

import ast
import contextvars
import functools
import io
import linecache
import marshal
import operator
import os
import pickle
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from spar import sources
from spar.runtime import fields, inspection, items
from spar.runtime.remote import failures

_CACHED: type = type(functools.cache(len))
_DISPATCHING = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_SENTINELS = {
    id(getattr(module, name)): (module, name)
    for module, name in ((items, "UNBOUND"), (fields, "CURRENT"), (inspection, "MISSING"))
}
_pickled_trees: WeakKeyDictionary[ast.Module, bytes] = WeakKeyDictionary()


def reduce(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if id(value) in _SENTINELS:
        return getattr, _SENTINELS[id(value)]
    if kind is CodeType:
        return _code, (marshal.dumps(value), _generated_tree(value), _lines_without_a_file(value))
    if kind is _CACHED and not is_importable(value.__wrapped__.__module__):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if kind is FunctionType and value.__code__ is _DISPATCHING and not is_importable(value.__module__):
        return functools.singledispatch, (value.__wrapped__,), {**value.registry}, None, None, _register
    if kind is functools.cached_property:  # it holds a lock before Python 3.12
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is contextvars.ContextVar:
        return _context_variable, (value.name, _default(value))
    if kind is io.TextIOWrapper and value is not sys.stdout and value is not sys.stderr:
        raise TypeError("cannot pickle a file")  # cloudpickle would give each replica its own position
    if issubclass(kind, getattr(sys.modules.get("tqdm"), "tqdm", ())):
        raise TypeError("cannot pickle a progress bar")  # it can, but cannot be unpickled
    if issubclass(kind, getattr(sys.modules.get("distributed"), "Future", ())):
        raise TypeError("a Dask future would lose its client; use its `result()` before the stage")
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.void) and value.base is not None:
        return operator.getitem, (numpy.asarray(value), ())  # a record is a view of its array
    if issubclass(kind, BaseException):
        return failures.reduce(value)
    return reduce_table(value)


def is_inside_a_table(kind: type) -> bool:
    return str(kind.__module__).startswith("pandas.core.internals")


def reduce_table(value: Any) -> tuple[Any, ...] | None:
    """Pandas' tables share memory until one is written to, so their columns travel only as copies."""
    if is_inside_a_table(type(value)) and hasattr(value, "axes"):
        return tuple(value.copy(deep=True).__reduce__())
    return None


def is_importable(name: str) -> bool:
    """Whether another process would get this module by importing it, and not start the stream again."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or name == "__main__" or getattr(spec, "_initializing", False):
        return False
    package = name.rpartition(".")[0]
    if package:
        return is_importable(package)
    finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
    found = next(filter(None, (each.find_spec(name, None) for each in finders)), None)
    return found is not None and found.origin == spec.origin


def _generated_tree(code: CodeType) -> bytes | None:
    """The compiler reads a pure loop's tree."""
    if not sources.is_generated(code):
        return None
    tree = sources.module_tree(FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars)))
    assert tree
    if tree not in _pickled_trees:
        _pickled_trees[tree] = pickle.dumps(tree)
    return _pickled_trees[tree]


def _lines_without_a_file(code: CodeType) -> list[str]:
    """A notebook's cell."""
    return [] if os.path.exists(code.co_filename) else linecache.getlines(code.co_filename)


def _code(marshalled: bytes, tree: bytes | None, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    if tree:
        sources.register(code, functools.partial(_tree, tree))
    if lines:
        linecache.cache[code.co_filename] = sum(map(len, lines)), None, lines, code.co_filename
    return code


@functools.lru_cache(maxsize=16)
def _tree(pickled: bytes) -> ast.Module:
    tree: ast.Module = pickle.loads(pickled)
    return tree


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _register(dispatcher: Any, functions: dict[type, Callable[..., Any]]) -> None:
    for kind, function in functions.items():
        dispatcher.register(kind, function)


def _default(variable: contextvars.ContextVar[Any]) -> dict[str, Any]:
    try:
        return {"default": contextvars.Context().run(variable.get)}
    except LookupError:
        return {}


def _context_variable(name: str, default: dict[str, Any]) -> contextvars.ContextVar[Any]:
    return contextvars.ContextVar(name, **default)
