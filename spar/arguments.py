"""What the markers' arguments may be. Literals are checked with the source, the rest as a stream starts."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from spar.errors import DeviceError
from spar.excerpts import refusal
from spar.settings import parse_device

MOST_REPLICAS = 1024


def _is_count(value: Any, most: float = float("inf")) -> bool:
    return not isinstance(value, bool) and hasattr(value, "__index__") and 1 <= operator.index(value) <= most


def _is_device(value: Any) -> bool:
    try:
        return value is None or isinstance(value, str) and bool(parse_device(value))
    except DeviceError:
        return False


def _is_executor(value: Any) -> bool:
    if isinstance(value, str):
        return value in ("auto", "thread", "process")
    from concurrent.futures import Executor

    return isinstance(value, Executor)


_FLAG = (lambda value: value in (True, False), "True or False")
_ALLOWED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "ordered": _FLAG,
    "main_thread": _FLAG,
    "fastmath": _FLAG,
    "float32": _FLAG,
    "latency": (
        lambda value: value is None or isinstance(value, int | float) and value > 0,
        "a number of seconds above 0, or None",
    ),
    "shared": (
        lambda value: isinstance(value, Iterable) and not isinstance(value, str),
        "a tuple of objects, as in `shared=(cache,)`",
    ),
    "replicate": (
        lambda value: value is None or isinstance(value, bool) or _is_count(value, MOST_REPLICAS),
        f"True, or a whole number from 1 to {MOST_REPLICAS}",
    ),
    "name": (lambda value: value is None or isinstance(value, str), "a string"),
    "executor": (_is_executor, '"auto", "thread", "process" or a `concurrent.futures.Executor`'),
    "size": (lambda value: value is None or _is_count(value), "a whole number from 1 up, or None"),
    "device": (_is_device, '"auto", "cpu", "cuda", "cuda:N", "opencl", "opencl:N" or "python"'),
}


def check_arguments(file: str, line: int, **arguments: object) -> None:
    for name, value in arguments.items():
        allows, wanted = _ALLOWED[name]
        if not allows(value):
            raise refusal(file, line, f"`{name}` cannot be {value!r:.60}", f"Make it {wanted}.")
    if arguments.get("executor", "auto") not in ("auto", "thread"):
        _check_remote(file, line, arguments)


def _check_remote(file: str, line: int, arguments: dict[str, object]) -> None:
    if arguments.get("main_thread"):
        problem = "a stage with an `executor` cannot run on the calling thread"
        raise refusal(file, line, problem, "Leave out `executor` or `main_thread`.")
    if "size" in arguments and "replicate" not in arguments:  # as the last stage gives them
        problem = "the last serial stage runs on the calling thread, so it cannot have an `executor`"
        raise refusal(file, line, problem, "Give it `replicate=`, or put another stage after it.")
    if arguments["executor"] == "process" and sys.platform == "win32":
        problem = '`executor="process"` needs Linux or macOS'
        raise refusal(file, line, problem, "Pass `executor=loky.get_reusable_executor()` instead.")
