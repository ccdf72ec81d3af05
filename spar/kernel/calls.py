"""Calls: Python functions are inlined, and library functions go to their handlers."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from spar import sources
from spar.deferred import Deferred
from spar.kernel import operators, statements
from spar.kernel.context import Context
from spar.kernel.expressions import evaluate, require_reusable
from spar.kernel.flow import Label, Unsupported
from spar.kernel.frames import Frame, Function
from spar.kernel.library import HANDLERS
from spar.kernel.values import NONE, Closure, Host, Known, Method, Static, Tuple, Union, literal

MAX_CALL_DEPTH = 24
MAX_REENTRIES = 3  # lets `twice(twice(f))` through, but not recursion


def call(cx: Context, function: Known, args: list[Known], keywords: dict[str, Known]) -> Known:
    match function:
        case Union():
            return cx.flow.dispatch(lambda option: call(cx, option, args, keywords), function)
        case Method(inner, receiver):
            return call(cx, inner, [receiver, *args], keywords)
        case Closure(node, parent, defaults):
            frame = Frame(node, parent.function, parent.file, parent.owner, parent)
            return _inline(cx, frame, args, keywords, dict(defaults).get)
        case Static(obj) if callable(obj):
            return _call_library(cx, obj, args, keywords)
        case Host():
            return _call_host(cx, function, args, keywords)
    cx.fail("the value cannot be called")


def _call_library(cx: Context, function: Any, args: list[Known], keywords: dict[str, Known]) -> Known:
    name = getattr(function, "__qualname__", type(function).__name__)
    if function not in HANDLERS:
        raise Unsupported(f"`{name}` is not among the functions that compile")
    handler = HANDLERS[function]
    try:
        inspect.signature(handler).bind(cx, *args, **keywords)
    except TypeError:
        raise Unsupported(f"`{name}` is not compiled with these arguments") from None

    def one(*given: Known) -> Known:
        return handler(cx, *given[: len(args)], **dict(zip(keywords, given[len(args) :], strict=True)))

    return cx.flow.dispatch(one, *args, *keywords.values())


def _call_host(cx: Context, function: Host, args: list[Known], keywords: dict[str, Known]) -> Known:
    host, obj = cx.host, cx.host.sample(function.path)
    if isinstance(obj, FunctionType):
        if obj in HANDLERS:
            return _call_library(cx, obj, args, keywords)
        if meaning := vars(obj).get("in_kernels"):
            return call(cx, Host(host.adopt(meaning)), args, keywords)
        return _inline(cx, frame_of(cx, function.path), args, keywords, partial(_default, cx, function.path))
    if isinstance(obj, Deferred):
        cx.deferring = function
        try:
            return call(cx, args[0], args[1:], keywords)
        finally:
            cx.deferring = None
    if isinstance(obj, type) and obj.__bases__ == (tuple,) and hasattr(obj, "_fields"):
        return _named_tuple(cx, obj, args, keywords)
    if type(obj) is partial and not host.ask(f"{function.path}.keywords"):
        inner, given = (host.read(host.path(f"{function.path}.{part}"), part) for part in ("func", "args"))
        if isinstance(given, Tuple):
            return call(cx, inner, [*given.items, *args], keywords)
    if not isinstance(obj, type) and isinstance(getattr(type(obj), "__call__", None), FunctionType):  # noqa: B004
        return call(cx, operators.attribute(cx, function, "__call__"), args, keywords)
    what = "makes an object" if isinstance(obj, type) else "is not written in Python"
    raise Unsupported(f"`{getattr(obj, '__qualname__', type(obj).__name__)}` {what}, which is not compiled")


def _named_tuple(cx: Context, kind: Any, args: list[Known], keywords: dict[str, Known]) -> Known:
    try:
        items = kind(*args, **keywords)
    except TypeError as error:
        cx.fail(str(error))
    return Tuple(tuple(v if isinstance(v, Known) else literal(v) for v in items), kind)


def frame_of(cx: Context, path: str) -> Frame:
    function = cx.host.sample(path)
    found = sources.definition(function)
    if found is None:
        raise Unsupported(
            f"the source of `{function.__qualname__}` is missing, or has changed since it was loaded"
        )
    if function.__code__.co_flags & inspect.CO_GENERATOR:
        raise Unsupported(f"`{function.__qualname__}` is a generator, which is not compiled")
    return Frame(found.node, path, function.__code__.co_filename, found.owner, None)


def _default(cx: Context, path: str, name: str) -> Known | None:
    host, code = cx.host, cx.host.sample(path).__code__
    positional = code.co_varnames[: code.co_argcount]
    if name in positional:
        from_end = positional.index(name) - len(positional)
        if host.ask(f"len({path}.__defaults__ or ()) >= {-from_end}"):
            return host.read(host.path(f"{path}.__defaults__[{from_end}]"), name)
    elif host.ask(f"{name!r} in ({path}.__kwdefaults__ or ())"):
        return host.read(host.path(f"{path}.__kwdefaults__[{name!r}]"), name)
    return None


def _match(
    cx: Context,
    node: Function,
    args: list[Known],
    keywords: dict[str, Known],
    default: Callable[[str], Known | None],
) -> dict[str, Known]:
    """Gives each parameter its argument."""
    spec = node.args
    positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    named = [arg.arg for arg in (*spec.args, *spec.kwonlyargs)]
    given = dict(zip(positional, args, strict=False))
    if spec.kwarg:
        if keywords.keys() - set(named):
            raise Unsupported(f"`**{spec.kwarg.arg}` is not compiled")
        given[spec.kwarg.arg] = Static({})
    if spec.vararg:
        given[spec.vararg.arg] = Tuple(tuple(args[len(positional) :]))
    elif len(args) > len(positional):
        cx.fail("too many arguments")
    if any(name in given or name not in named for name in keywords):
        cx.fail("an unexpected keyword argument")
    given |= keywords
    for name in (*positional, *named):
        given[name] = given.get(name) or default(name) or cx.fail(f"the argument `{name}` is missing")
    return given


def _inline(
    cx: Context,
    frame: Frame,
    args: list[Known],
    keywords: dict[str, Known],
    default: Callable[[str], Known | None],
) -> Known:
    if not frame.is_own and sum(f.node is frame.node for f in cx.frames) >= MAX_REENTRIES:
        raise Unsupported(f"`{getattr(frame.node, 'name', 'lambda')}` is recursive, which is not compiled")
    if len(cx.frames) > MAX_CALL_DEPTH:
        raise Unsupported(f"calls nest more than {MAX_CALL_DEPTH} deep")
    for name, value in _match(cx, frame.node, args, keywords, default).items():
        cx.flow.variables[frame, name] = value if frame.is_own else require_reusable(value)

    def body(returns: Label) -> Known:
        frame.returns = returns
        if isinstance(frame.node, ast.Lambda):
            return evaluate(cx, frame.node.body)
        statements.run(cx, frame.node.body)
        return NONE

    with cx.entering(frame):
        result = cx.flow.block(body)
    for name in frame.locals - frame.captured:
        cx.flow.variables.pop((frame, name), None)
    return result
