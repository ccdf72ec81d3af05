"""A profile's sentences and tables as plain strings, which the terminal and the page both show."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from spar.excerpts import printable
from spar.profiling.figures import Advice, Figures, Latency, Loop, Spread, Stage, Stream
from spar.profiling.units import brief, duration, number, place, share, size

NOTHING = (
    "No stream or pure loop has run. Markers take effect under `spar run` and `spar profile`,"
    " and in a function with `@spar.parallel`."
)
INCOMPLETE = "The program has more streams or loops than a profile follows. The later ones are left out."


class Table(NamedTuple):
    heads: Sequence[str]
    rows: list[list[str]]
    marked: int = -1  # the row that matters most


class Section(NamedTuple):
    title: str
    facts: list[tuple[str, str]]
    tables: list[Table]
    verdict: list[tuple[str, str]]


def notes(figures: Figures) -> list[str]:
    return [NOTHING] * (not figures.streams and not figures.loops) + [INCOMPLETE] * figures.is_incomplete


def of_stream(stream: Stream) -> Section:
    runs = f" in {stream.runs:,} runs" * (stream.runs > 1)
    paced = f", paced at {number(stream.rate)}" if stream.rate else ""
    first = f"; the first item was done after {duration(stream.first_item)}" * bool(stream.items)
    facts = [
        ("throughput", f"{number(stream.throughput)} items/s{paced}"),
        ("items", f"{stream.items:,}{runs}, taking {duration(stream.seconds)}"),
        ("latency", latency(stream.latency)),
        ("warm-up", _warmup(stream.warmup, stream.compile) + first),
    ]
    loops = [loop for stage in stream.stages for loop in stage.loops]
    tables = [stage_table(stream), *([loop_table(loops)] if loops else [])]
    verdict = [("bottleneck", printable(stream.bottleneck)), *_advice(stream.advice)]
    return Section(f"Stream at {place(stream.file, stream.line)}", facts, tables, verdict)


def of_loop(loop: Loop) -> Section:
    each_second = loop.iterations / max(loop.compiled_seconds, 1e-9)
    iterations = f", {brief(each_second)} iterations/s" * bool(loop.iterations)
    facts = [
        ("throughput", f"{number(loop.throughput)} runs/s{iterations}"),
        ("runs", f"{loop.runs:,}, taking {duration(loop.seconds)}"),
        ("latency", latency(loop.latency)),
        ("warm-up", _warmup(loop.warmup, loop.compile)),
    ]
    return Section(
        f"Loop at {place(loop.file, loop.line)}", facts, [loop_table([loop])], _advice(loop.advice)
    )


def latency(of: Latency) -> str:
    return ", ".join([f"{name} {duration(value)}" for name, value in vars(of).items()])


def _warmup(seconds: float, compiling: float) -> str:
    return duration(seconds) + f" ({duration(compiling)} compiling)" * bool(compiling)


def _advice(advice: Advice | None) -> list[tuple[str, str]]:
    return [("advice", printable(advice.text))] if advice else []


def stage_table(stream: Stream) -> Table:
    def spread(of: Spread, stage: Stage) -> str:
        mean = brief(round(of.mean, 1 if of.mean < 10 else 0))
        return "" if stage.kind == "source" else f"{mean}/{brief(of.max)}"

    rows = [
        [
            printable(stage.name),
            str(stage.replicas),
            *[share(each, stream.seconds) for each in (stage.busy, stage.starved, stage.blocked)],
            duration(stage.item_seconds) if stage.items else "",
            spread(stage.queue, stage),
            spread(stage.batch, stage),
            "held" if stage.held_by_gil else "no",
        ]
        for stage in stream.stages
    ]
    heads = "stage", "replicas", "busy", "starved", "blocked", "per item", "queue", "batch", "GIL"
    return Table(heads, rows, [stage.name for stage in stream.stages].index(stream.bottleneck))


def loop_table(loops: Sequence[Loop]) -> Table:
    rows = []
    for loop in loops:
        times = [
            duration(each) if each else "" for each in (loop.compile, loop.upload, loop.kernel, loop.download)
        ]
        moved = [size(each) if each else "" for each in (loop.uploaded_bytes, loop.downloaded_bytes)]
        name = printable(f"{os.path.basename(loop.file)}:{loop.line}")
        rows.append([name, "\n".join(loop.devices), *times, *moved])
    return Table(("loop", "device", "compile", "upload", "kernel", "download", "up", "down"), rows)
