"""Checks a column's values for what Arrow's conversion would silently round, split, drop or let through."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import pyarrow as pa


def misfits(values: list[Any], field: pa.Field) -> Iterator[Any]:
    """Those values, or parts of them. Arrow has taken them all, so their shapes are right."""
    kind, present = field.type, [each for each in values if each is not None]
    if len(present) < len(values) and not field.nullable:
        yield None
    if pa.types.is_integer(kind) or pa.types.is_temporal(kind):
        inexact = {each for each in set(map(type, present)) if _is_inexact(each)}
        yield from (each for each in present if type(each) in inexact)
    elif pa.types.is_map(kind):
        pairs = [pair for each in present for pair in (each.items() if isinstance(each, dict) else each)]
        yield from misfits(pairs, pa.field("", pa.struct([kind.key_field, kind.item_field])))
    elif pa.types.is_struct(kind):
        names = [each.name for each in kind]
        yield from (each for each in present if isinstance(each, dict) and each.keys() - names)
        for n, name in enumerate(names):
            yield from misfits([_member(each, n, name) for each in present], kind[n])
    elif pa.types.is_list(kind):
        yield from (each for each in present if isinstance(each, str))
        yield from misfits([item for each in present for item in each], kind.value_field)


def _is_inexact(kind: type) -> bool:
    is_real = issubclass(kind, Real) or kind.__name__ == "Decimal"
    return is_real and not issubclass(kind, Integral)


def _member(row: Any, position: int, name: str) -> Any:
    """Arrow reads a tuple by position, and anything else as a dict or its pairs."""
    return row[position] if isinstance(row, tuple) else dict(row).get(name)
