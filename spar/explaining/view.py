"""Lays a report out for a terminal or a file. Nothing in it is markup, since users choose the names."""

from __future__ import annotations

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.tree import Tree

from spar.excerpts import printable
from spar.explaining.code import code_lines
from spar.explaining.outline import Outline
from spar.explaining.records import Records
from spar.explaining.report import FileReport, Node
from spar.profiling.text import Trimmed, Words
from spar.rules.patterns import BLOCK, LEGEND

LABEL_WIDTH = 9


def rendered(
    outlines: list[Outline], records: Records | None, folder: str, code: str | None, console: Console
) -> str:
    """The first outline is the script's, which is shown even if it has no marked loops."""
    script, *modules = [FileReport(each, records, folder) for each in outlines]
    reports = [script, *[each for each in modules if each.tree.children]]
    view = _View(console)
    parts: list[RenderableType] = [view.tree(each.tree) for each in reports]
    if any(each.parts for each in outlines):
        parts.append(view.words(LEGEND, "dim"))
    with console.capture() as capture:
        for part in parts:
            if records or part is not parts[0]:  # after a run, apart from the program's own output
                console.line()
            console.print(Trimmed(part))
    listings = code_lines(reports, code) if code else ()
    return capture.get() + "".join(f"{printable(line)}\n" for line in listings)  # unwrapped, to be copied


class _View:
    def __init__(self, console: Console) -> None:
        self._is_ascii = console.options.ascii_only

    def tree(self, node: Node) -> Tree:
        heading = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
        heading.add_row(self.words(node.title, "bold"), self.words(node.remark))
        facts = Table.grid(
            Column(min_width=LABEL_WIDTH, no_wrap=True), Column(overflow="fold"), padding=(0, 1)
        )
        for (label, text), (before, _) in zip(node.facts, [("", ""), *node.facts], strict=False):
            facts.add_row(self.words(label * (label != before), "cyan"), self.words(text))
        tree = Tree(Group(heading, facts), guide_style="dim")
        tree.children = [*map(self.tree, node.children)]
        return tree

    def words(self, text: str, style: str = "") -> Words:
        return Words(printable(text.replace(BLOCK, "_") if self._is_ascii else text), style)
