"""A profile in the terminal. Everything is `Text`, so that no name is taken for markup."""

from __future__ import annotations

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.measure import Measurement
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from spar.profiling import tables
from spar.profiling.figures import Figures

NARROWEST_NAME = 10
_IN_ASCII = str.maketrans({"µ": "u", "±": "+-"})


class Words:
    """Text that any terminal can show."""

    def __init__(self, text: str, style: str = "") -> None:
        self._text, self._style = text, style

    def _for(self, options: ConsoleOptions) -> Text:
        text = self._text if options.encoding.startswith("utf") else self._text.translate(_IN_ASCII)
        return Text(text.encode(options.encoding, "backslashreplace").decode(options.encoding), self._style)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield self._for(options)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return self._for(options).__rich_measure__(console, options)


def report(figures: Figures) -> RenderableType:
    parts: list[RenderableType] = []
    for each in (*map(tables.of_stream, figures.streams), *map(tables.of_loop, figures.loops)):
        parts += "", section(each)
    for note in tables.notes(figures):
        parts += "", Words(note)
    return Trimmed(*parts[1:])


def section(of: tables.Section) -> RenderableType:
    parts: list[RenderableType] = [_pairs(of.facts)]
    for table in of.tables:
        parts += "", Grid(table)
    if of.verdict:
        parts += "", _pairs(of.verdict)
    return Group(Words(of.title, "bold"), Padding(Group(*parts), (0, 0, 0, 1)))


def _pairs(pairs: list[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(min_width=len("bottleneck"), style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in pairs:
        grid.add_row(name, Words(value))
    return grid


class Grid:
    """On a narrow terminal the gaps shrink, the first column folds, and then the table splits."""

    def __init__(self, of: tables.Table) -> None:
        self._of = of

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        widths = [
            max([cell_len(line) for cell in column for line in cell.split("\n")])
            for column in zip(self._of.heads, *self._of.rows, strict=True)
        ]
        gap = 2 if sum(widths) + 2 * len(widths[1:]) <= options.max_width else 1
        room, columns = options.max_width - min(widths[0], NARROWEST_NAME), list[int]()
        for n in range(1, len(widths)):
            if columns and sum([widths[each] + gap for each in (*columns, n)]) > room:
                yield from (self._table(columns, gap), "")
                columns = []
            columns.append(n)
        yield self._table(columns, gap)

    def _table(self, columns: list[int], gap: int) -> Table:
        """Of the first column and these."""
        heads, rows, marked = self._of
        grid = Table(box=None, pad_edge=False, padding=(0, 0, 0, gap), header_style="dim")
        grid.add_column(heads[0], overflow="fold")
        for n in columns:
            grid.add_column(heads[n], justify="right", no_wrap=True)
        for number, row in enumerate(rows):
            cells = [Words(row[n]) for n in (0, *columns)]
            grid.add_row(*cells, style="bold yellow" if number == marked else None)
        return grid


class Trimmed:
    """Without the spaces that pad its lines, which a log or a narrower window would show."""

    def __init__(self, *parts: RenderableType) -> None:
        self._parts = parts

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        for line in console.render_lines(Group(*self._parts), options, pad=False):
            while line and not (line[-1].style and line[-1].style.bgcolor):
                last = line.pop()
                if last.text.strip():
                    line.append(Segment(last.text.rstrip(), last.style))
                    break
            yield from (*line, Segment.line())
