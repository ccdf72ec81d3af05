"""What transformed code calls to run a pure loop. The compiler is imported with the first launch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from spar.arguments import check_arguments
from spar.spaces import in_kernels, over

__all__ = ["Launch", "map", "map_reduce", "over", "run_batch"]


class Launch:
    """One run of a pure loop: `loop(items)` is what it means. The other arguments are the marker's."""

    __slots__ = ("device", "enough", "items", "loop", "options", "shared")

    def __init__(
        self,
        loop: Callable[[Any], None],
        items: Iterable[Any],
        device: str | None = None,
        shared: Iterable[object] = (),
        fastmath: bool = False,
        float32: bool = False,
    ) -> None:
        if hasattr(shared, "__dlpack__"):  # `shared=(out)`, without its comma
            shared = (shared,)
        if device is not None or type(shared) is not tuple:
            check_arguments(
                loop.__code__.co_filename, loop.__code__.co_firstlineno, device=device, shared=shared
            )
        self.loop, self.items, self.device, self.shared = loop, items, device, tuple(shared)
        self.options = bool(fastmath), bool(float32)
        self.enough = sys.maxsize  # how many like it fill its device, once that is known


def _as_plain_loop(
    loop: Any, items: Any, device: Any = None, shared: Any = (), fastmath: Any = False, float32: Any = False
) -> None:
    loop(items)


@in_kernels(_as_plain_loop)
def map(loop: Callable[[Any], None], items: Iterable[Any], *options: Any, **named: Any) -> None:
    """Runs a pure loop now."""
    (error,) = run_batch([Launch(loop, items, *options, **named)], independent=True)
    if error:
        try:
            raise error
        finally:
            del error  # or the traceback would keep itself alive through this frame


map_reduce = map  # the kernel finds its reductions itself


def run_batch(launches: Sequence[Launch], independent: bool) -> list[BaseException | None]:
    """Runs launches together where it can, with one outcome for each.

    Unless they are `independent`, they take effect in order. Those after the first that fails may
    not have run, and share its error.
    """
    import spar.runtime.dispatch

    return spar.runtime.dispatch.run(launches, independent)
