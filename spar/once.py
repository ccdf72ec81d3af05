"""Things of which a process must have exactly one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Like `functools.cache`, which would let each replica that asks at the same moment make its own."""

    def __init__(self, make: Callable[..., T]) -> None:
        self.make = make
        self.forget()

    def __call__(self, *key: Hashable) -> T:
        if key not in self._made:
            with self._lock:
                if key not in self._made:
                    self._made[key] = self.make(*key)
        return self._made[key]

    def forget(self) -> None:
        self._made: dict[Hashable, T] = {}
        self._lock = threading.Lock()
