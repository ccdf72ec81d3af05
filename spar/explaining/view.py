"""Lays a report out for a terminal or a file. Nothing in it is markup, since users choose the names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from rich.tree import Tree

from spar.excerpts import printable
from spar.explaining.report import Node
from spar.rules.patterns import BLOCK

LABEL_WIDTH = 9


class View:
    def __init__(self, file: TextIO) -> None:
        self._file, self._console = file, Console(file=file)

    def tree(self, node: Node) -> None:
        self._print(self._tree(node))

    def note(self, text: str) -> None:
        self._print(self._text(text, "dim"))

    def code(self, lines: Iterable[str]) -> None:
        """Unwrapped, so that it can be copied."""
        self._file.writelines(f"{printable(line)}\n" for line in lines)

    def _print(self, renderable: RenderableType) -> None:
        with self._console.capture() as capture:  # to drop the padding of table cells
            self._console.print(renderable)
        self._file.writelines(f"{line.rstrip()}\n" for line in [*capture.get().splitlines(), ""])

    def _tree(self, node: Node) -> Tree:
        heading = self._text(node.title, "bold").append_text(self._text(f"  {node.remark}", "not bold"))
        facts = Table.grid(
            Column(min_width=LABEL_WIDTH, no_wrap=True), Column(overflow="fold"), padding=(0, 1)
        )
        for (label, text), (before, _) in zip(node.facts, [("", ""), *node.facts], strict=False):
            facts.add_row(self._text(label * (label != before), "cyan"), self._text(text))
        tree = Tree(Group(heading, facts) if node.facts else heading, guide_style="dim")
        tree.children = [*map(self._tree, node.children)]
        return tree

    def _text(self, text: str, style: str = "") -> Text:
        """Escaped before it is measured, or a character that the output lacks would overrun the line."""
        encoding = self._console.encoding
        text = printable(text.replace(BLOCK, "_") if self._console.options.ascii_only else text)
        return Text(text.encode(encoding, "backslashreplace").decode(encoding), style, overflow="fold")
