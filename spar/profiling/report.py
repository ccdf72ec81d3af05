"""What `with spar.profile() as report:` gives."""

from __future__ import annotations

import io
import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import RenderableType

    from spar.profiling.figures import Figures, Loop, Stream
    from spar.profiling.recorder import Recorder

VERSION = 1


class Report:
    """Inside the block it has the figures so far."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def figures(self) -> Figures:
        return self._recorder.figures()

    @property
    def streams(self) -> list[Stream]:
        """In the order in which they first started."""
        return self.figures().streams

    @property
    def loops(self) -> list[Loop]:
        """The pure loops outside any stream."""
        return self.figures().loops

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self.figures())}

    def save_json(self, path: str | PathLike[str]) -> None:
        write_json(path, self.to_dict())

    def save_html(self, path: str | PathLike[str]) -> None:
        from spar.profiling.page import page, profile_sections

        Path(path).write_bytes(page("spar profile", profile_sections(self.figures())))

    def save_trace(self, path: str | PathLike[str]) -> None:
        with open(path, "w") as file:
            self._recorder.spans.write(file)

    def __rich__(self) -> RenderableType:
        from spar.profiling.text import report

        return report(self.figures())

    def __str__(self) -> str:
        from rich.console import Console

        Console(file=(text := io.StringIO()), width=80, color_system=None, force_jupyter=False).print(self)
        return text.getvalue().rstrip()


def write_json(path: str | PathLike[str], data: dict[str, Any]) -> None:
    Path(path).write_text(json.dumps(data, allow_nan=False) + "\n")
