"""Where `spar profile` shows things. Nothing that goes wrong there reaches the program."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from rich.console import Console, RenderableType
from rich.segment import Segments


class Screen:
    """A copy of standard error, since the program may replace or close the original."""

    def __init__(self) -> None:
        self._descriptor = os.dup(2)
        self._identity = os.fstat(self._descriptor)
        file = open(self._descriptor, "w", encoding=sys.stderr.encoding, closefd=False)
        self._console = console = Console(file=file, highlight=False)
        self.has_cursor = file.isatty() and not (console.is_dumb_terminal or console.legacy_windows)

    def size(self) -> tuple[int, int]:
        """Columns and rows."""
        columns, rows = os.get_terminal_size(self._descriptor)
        return columns or 80, rows or 24

    def rendered(self, what: RenderableType, width: int | None = None) -> str:
        console = self._console
        with console.capture() as captured:
            console.print(
                Segments(console.render(what, console.options.update(width=width or console.width))),
                crop=False,
            )
        return captured.get()

    def write(self, text: str) -> None:
        """In one piece, so that the program's output cannot land inside it."""
        data = text.encode(self._console.encoding, "replace")
        with suppress(OSError):  # nobody is reading any more
            # A program that closes every descriptor may get this one's number for a file of its own.
            while data and os.path.samestat(os.fstat(self._descriptor), self._identity):
                data = data[os.write(self._descriptor, data) :]
