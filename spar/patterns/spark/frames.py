"""Functions of a DataFrame's rows, by way of `mapInArrow`. This is the driver's side."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from spar.excerpts import one_of
from spar.patterns.functions import Options
from spar.patterns.spark import shipping
from spar.patterns.spark.steps import Step, checked, step_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructType

Names = Sequence[str] | str


def map_in_arrow(
    frame: DataFrame,
    function: Callable[..., Any],
    /,
    schema: StructType | str,
    *,
    columns: Names | None = None,
    where: Callable[..., object] | None = None,
    keep: Names = (),
    **options: Unpack[Options],
) -> DataFrame:
    """For each row that passes `where`: its `keep` columns, and then `function(*columns)`.

    The function returns the one field of `schema`, or a tuple if that has several.
    """
    steps = [] if where is None else [step_of("filter", where, "where")]
    steps.append(step_of("map", function, "map_in_arrow"))
    _check_frame(frame, "map_in_arrow")
    made = _parsed(schema, frame)
    return _transformed(frame, steps, columns, keep, made, checked("map_in_arrow", options))


def filter_in_arrow(
    frame: DataFrame,
    function: Callable[..., object],
    /,
    *,
    columns: Names | None = None,
    **options: Unpack[Options],
) -> DataFrame:
    """The rows for which `function(*columns)` is true."""
    from pyspark.sql.types import StructType

    steps = [step_of("filter", function, "filter_in_arrow")]
    _check_frame(frame, "filter_in_arrow")
    return _transformed(frame, steps, columns, None, StructType(), checked("filter_in_arrow", options))


class Rows(NamedTuple):
    """What to do with each row of a batch. Columns are known by their positions in it."""

    steps: tuple[Step, ...]
    arguments: list[int]
    kept: list[int]
    made: StructType
    options: Options

    def __call__(self, batches: Iterator[Any]) -> Iterator[Any]:
        from spar.patterns.spark.batches import transformed

        return transformed(self, batches)


class _Shipped:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def __call__(self, batches: Iterator[Any]) -> Iterator[Any]:
        return self._rows(batches)

    def __reduce__(self) -> tuple[Any, ...]:
        return shipping.parcel(self._rows, self._rows.steps)


def _transformed(
    frame: DataFrame,
    steps: list[Step],
    columns: Names | None,
    keep: Names | None,
    made: StructType,
    options: Options,
) -> DataFrame:
    fields = frame.schema.fields
    arguments, kept = _positions(frame, columns), _positions(frame, keep)
    if not arguments:
        raise ValueError("a function of a DataFrame's rows needs at least one column")
    for step in steps:
        _check_arity(step, [fields[n].name for n in arguments])
    # Only these cross to Python. They go by position, since a join may have left two with one name.
    sent = sorted({*arguments, *kept})
    narrow = frame.toDF(*[f"_{n}" for n in range(len(fields))]).select(*[f"_{n}" for n in sent])
    rows = Rows((*steps,), [*map(sent.index, arguments)], [*map(sent.index, kept)], made, options)
    return narrow.mapInArrow(_Shipped(rows), type(made)([*[fields[n] for n in kept], *made.fields]))


def _parsed(schema: StructType | str, frame: DataFrame) -> StructType:
    needs = 'the schema of spar.spark.map_in_arrow needs at least one named field, as in "size long"'
    try:  # nothing runs
        made = frame.selectExpr("0 as zero").mapInArrow(lambda batches: batches, schema).schema
    except TypeError:  # whose message is about pandas
        raise TypeError(f"{needs}, not {schema!r:.60}") from None
    if not made.fields:
        raise ValueError(needs)
    return made


def _check_frame(frame: Any, name: str) -> None:
    if not hasattr(frame, "mapInArrow"):
        raise TypeError(f"spar.spark.{name} takes a DataFrame first, not {one_of(type(frame))}")


def _positions(frame: DataFrame, names: Names | None) -> list[int]:
    known = frame.columns
    if names is None:
        return [*range(len(known))]
    wanted = [names] if isinstance(names, str) else [*names]
    for name in wanted:
        if not isinstance(name, str):
            raise TypeError(f"columns are given by name, not as {one_of(type(name))}")
        if known.count(name) != 1:
            problem = "several columns" if name in known else "no column"
            raise ValueError(f"the DataFrame has {problem} named {name!r}: it has {', '.join(known)}")
    return [*map(known.index, wanted)]


def _check_arity(step: Step, names: list[str]) -> None:
    try:
        with suppress(ValueError):  # some built-ins show no signature
            inspect.signature(step.function, follow_wrapped=False).bind(*names)
    except TypeError as error:
        raise TypeError(
            f"{step.place.file}:{step.place.line}: this function cannot take the columns "
            f"({', '.join(names)}): {error}. Name those that it takes in `columns=`."
        ) from None
