"""What one attempt at compiling a loop has taught the next.

The front end starts from the cheapest assumptions: no object changes, no list grows, nothing
recurses. Code that breaks one is a lesson, and the loop is compiled again from the start.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NoReturn

from spar.kernel.flow import Unsupported

ARENA = "something lives in the arena"
LASTING = "something in the arena outlives its iteration"
IDENTITY = "the identity of objects matters"
EAGER = "array arithmetic is stored where it is named"
COUNTED = "the length of this comprehension should be a constant"
COPIED_SLICES = "a slice of a list or a bytearray is a real copy"


class Retry(Exception):
    """The attempt rests on an assumption that has just failed."""


class Lessons(set[Hashable]):
    """The constants above, and pairs such as `("mutable", a class)`."""

    def require(self, lesson: Hashable) -> None:
        if lesson not in self:
            self.learn(lesson)

    def learn(self, lesson: Hashable, otherwise: str = "") -> NoReturn:
        if lesson in self:
            raise Unsupported(otherwise or f"this is not compiled, even though {lesson}")
        self.add(lesson)
        raise Retry
