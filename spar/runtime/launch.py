"""Runs pure loops: alone, or a batch of them in one launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Launch:
    """One run of a pure loop: `loop(items)` is what it means."""

    def __init__(
        self,
        loop: Callable[[Any], None],
        items: Iterable[Any],
        device: str | None = None,
        shared: Iterable[object] = (),
        fastmath: bool = False,
        float32: bool = False,
    ) -> None:
        self.loop, self.items = loop, items


def over(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    return function(*args, **keywords)


def map(loop: Callable[[Any], None], items: Iterable[Any], *options: Any, **named: Any) -> None:
    loop(items)


map_reduce = map


def run_batch(launches: Sequence[Launch], independent: bool) -> list[BaseException | None]:
    """One outcome for each launch. Those after the first that fails may not have run, and share its error."""
    for done, launch in enumerate(launches):
        try:
            launch.loop(launch.items)
        except Exception as error:
            return [*[None] * done, *[error] * (len(launches) - done)]
    return [None] * len(launches)
