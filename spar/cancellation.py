"""Lets a stream that is ending stop a long launch in one of its stages."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


class Cancelled(BaseException):
    """Nothing will read this launch's results."""
