"""The five markers. Under plain Python they do nothing; `spar.rules` gives them their meaning."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext

_NOTHING = nullcontext()


def to_stream(
    ordered: bool = True,
    latency: float | None = None,
    shared: Iterable[object] = (),
    main_thread: bool = False,
) -> nullcontext[None]:
    """Makes a stream of the one `for` or `while` loop inside: an item for each iteration."""
    return _NOTHING


def stage(
    replicate: int | bool | None = None,
    name: str | None = None,
    executor: object = "auto",
    main_thread: bool = False,
) -> nullcontext[None]:
    """Marks a step that runs at the same time as the others. `replicate` declares it stateless."""
    return _NOTHING


def pure(
    device: str | None = None, shared: Iterable[object] = (), fastmath: bool = False, float32: bool = False
) -> nullcontext[None]:
    """Compiles the one `for` loop inside, whose iterations are independent."""
    return _NOTHING


def reduce() -> nullcontext[None]:
    """Marks updates such as `total += x`, which many iterations or replicas may make."""
    return _NOTHING


def batch(size: int | None = None) -> nullcontext[None]:
    """Beside `stage`: sends up to `size` items through it together."""
    return _NOTHING
