"""Takes Arrow's record batches through a function of their rows, with one launch for each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_schema

from spar.patterns.spark import columns
from spar.patterns.spark.tasks import TaskLaunch
from spar.results import Results

if TYPE_CHECKING:
    from spar.patterns.spark.frames import Rows


def transformed(rows: Rows, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    takes_zone = "timezone" in (to_arrow_schema.__kwdefaults__ or ())  # not in Spark 4.0
    zoned: dict[str, Any] = {"timezone": "UTC"} if takes_zone else {}
    fields = [*to_arrow_schema(rows.made, **zoned)]
    for batch in batches:
        if batch.num_rows and (result := _transformed(rows, batch, fields)).num_rows:
            yield result


def _transformed(rows: Rows, batch: pa.RecordBatch, fields: list[pa.Field]) -> pa.RecordBatch:
    count, (first, *_) = batch.num_rows, rows.steps
    values, results, passes = columns.Values(), Results(), np.zeros(count, bool)
    lines = [f"cell{n} = {columns.reading(batch.column(n), values)}" for n in dict.fromkeys(rows.arguments)]
    arguments = ", ".join(f"cell{n}" for n in rows.arguments)
    place = rows.steps[-1].place
    outputs = [columns.output_for(field, count, f"{place.file}:{place.line}") for field in fields]
    loose = [each for each in outputs if each.is_loose]
    put = f"{values.name(results)}.put(i, {{}})".format
    if first.kind == "filter":
        lines += [f"if not step0({arguments}):", *[f" {put(None)}"] * bool(loose), " continue"]
        lines.append(f"{values.name(passes)}[i] = True")
    if outputs:
        call = f"step{len(rows.steps) - 1}({arguments})"
        if outputs[1:]:
            call = f"{values.name(columns.as_row)}({call}, {len(outputs)}, {values.name(outputs[0].place)})"
        lines.append(f"{', '.join(f'made{n}' for n in range(len(outputs)))} = {call}")
        lines += [f"made{n} = {each.writing(f'made{n}', values)}" for n, each in enumerate(outputs)]
        lines += [put(f"({''.join(f'made{outputs.index(each)}, ' for each in loose)})")] * bool(loose)

    launch = TaskLaunch(rows.steps, lines, values.named, count, rows.options)
    launch.arity = len(rows.arguments)
    launch.run()

    chosen = passes if first.kind == "filter" else None
    given = [row for row in results.as_list() if row is not None]
    for n, each in enumerate(loose):
        each.given = [row[n] for row in given]
    arrays = [batch.column(n) for n in rows.kept]
    if chosen is not None:
        mask = pa.array(chosen)
        arrays = [each.filter(mask) for each in arrays]
    arrays += [each.array(chosen) for each in outputs]
    return pa.RecordBatch.from_arrays(arrays, [f"_{n}" for n in range(len(arrays))])
