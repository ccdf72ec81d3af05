"""Functions of Arrow's rows, in this process, held against the same calls in a plain loop."""

import random
from datetime import date

import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

import spar
from spar.patterns.spark.frames import Rows
from spar.patterns.spark.steps import step_of
from tests.spark.support import is_compiled

LONGS = pa.list_(pa.int64())
RECORD = pa.struct([pa.field("a", pa.int64(), nullable=False)])


def through(batch, function, made, where=None, kept=(), **options):
    """The rows that come out."""
    steps = [step_of("filter", where, "")] if where else []
    steps += [step_of("map", function, "")] if function else []
    fields = [each if isinstance(each, pa.Field) else pa.field("made", each) for each in made]
    arguments = [n for n in range(batch.num_columns) if n not in kept]
    rows = Rows((*steps,), arguments, [*kept], from_arrow_schema(pa.schema(fields)), options)
    batches = [*rows(iter([batch]))]
    for each in batches:
        each.validate(full=True)
        assert each.schema.types[len(kept) :] == [field.type for field in fields]
    return [row for each in batches for row in rows_of(each)]


def rows_of(batch):
    return [*zip(*[column.to_pylist() for column in batch.columns], strict=True)]


def batch_of(*columns):
    return pa.record_batch([*map(pa.array, columns)], [f"c{n}" for n in range(len(columns))])


def random_batch(chance, nulls):
    """A slice, so that no buffer starts at its first row."""

    def column(kind, draw):
        return pa.array([None if chance.random() < nulls else draw() for _ in range(300)], kind)

    def items():
        return [None if chance.random() < nulls else chance.randrange(99) for _ in range(chance.randrange(5))]

    batch = batch_of(
        column(pa.int8(), lambda: chance.randrange(-128, 128)),
        column(pa.float32(), chance.random),
        column(pa.bool_(), lambda: chance.random() < 0.5),
        column(LONGS, items),
        column(pa.string(), lambda: str(chance.random())),
    )
    return batch.slice(chance.randrange(1, 99), chance.choice([1, 70, 200]))


@pytest.mark.parametrize(("seed", "nulls"), [(0, 0), (1, 0.3), (2, 0.3), (3, 1)])
def test_nulls_slices_and_types(device, seed, nulls):
    def function(small, single, flag, items):
        doubled = None if items is None else [None if item is None else 2 * item for item in items]
        return None if small is None else small * 1000, single and single / 3, not flag, doubled

    def where(small, single, flag, items):
        assert is_compiled()
        return small is None or small % 3

    batch, made = random_batch(random.Random(seed), nulls), [pa.int32(), pa.float64(), pa.bool_(), LONGS]
    want = [(row[4], *function(*row[:4])) for row in rows_of(batch) if row[0] is None or row[0] % 3]
    assert repr(through(batch, function, made, where, kept=[4])) == repr(want)


def test_a_filter_alone():
    batch = batch_of([1, 2, 3], ["a", "b", None])
    assert through(batch, None, [], lambda x: x != 2, kept=[1], device="cpu") == [("a",), (None,)]
    assert through(batch, None, [], lambda x: False, kept=[1], device="cpu") == []
    assert through(batch.slice(0, 0), None, [], lambda x: True, kept=[1], device="cpu") == []


def test_a_list_is_the_functions_own():
    def reverse(items):
        items[0], items[-1] = items[-1], items[0]
        return items

    batch = batch_of([[1, 2, 3], [4, 5]])
    assert through(batch, reverse, [LONGS], device="cpu") == [([3, 2, 1],), ([5, 4],)]
    assert rows_of(batch) == [([1, 2, 3],), ([4, 5],)]


@pytest.mark.filterwarnings("ignore::spar.PerformanceWarning")
def test_other_types_go_through_the_interpreter():
    batch = batch_of(["ab", None, "c"], [2, 1, 3])
    got = through(batch, lambda s, n: (s and s * n, n), [pa.string(), pa.int64()], lambda s, n: n < 3)
    assert got == [("abab", 2), (None, 1)]


def test_nested_values():
    def function(x):
        return {"a": x}, {x: [x, None]}, [(x,), None], date(2000, 1, x)

    made = [RECORD, pa.map_(pa.int8(), LONGS), pa.list_(RECORD), pa.date32()]
    want = {"a": 2}, [(2, [2, None])], [{"a": 2}, None], date(2000, 1, 2)
    assert through(batch_of([2]), function, made, device="python") == [want]
    with pytest.raises(TypeError, match="cannot hold {'a': 2, 'b': 2}"):
        through(batch_of([2]), lambda x: {"a": x, "b": x}, [RECORD], device="python")


def test_ints_past_64_bits_on_the_way():
    batch, function = batch_of([2**n for n in range(63)]), lambda x: (x * x % 1001, [x * x % 7])
    with pytest.warns(spar.PerformanceWarning, match="went on in the interpreter"):
        got = through(batch, function, [pa.int64(), LONGS], lambda x: x != 8, device="cpu")
    assert got == [function(x) for (x,) in rows_of(batch) if x != 8]


@pytest.mark.parametrize("device", ["cpu", "python"])
@pytest.mark.parametrize(
    ("function", "made", "error", "message"),
    [
        (lambda x: 1 // (x - 2), [pa.int64()], ZeroDivisionError, "by zero"),
        (lambda x: x / 2, [pa.int64()], TypeError, r"\.py:\d+: the column `made` .* cannot hold 0.5"),
        (lambda x: x, [pa.bool_()], TypeError, "cannot hold 1"),
        (lambda x: 64 * x, [pa.int8()], OverflowError, "int8 cannot hold 128"),
        (lambda x: x, [LONGS], TypeError, "cannot hold 1"),
        (lambda x: [x / 2], [LONGS], TypeError, "cannot hold 0.5"),
        (lambda x: x, [pa.string()], TypeError, "string cannot hold what this function returned"),
        (lambda x: [[x / 2]], [pa.list_(LONGS)], TypeError, "cannot hold 0.5"),
        (lambda x: (x / 2,), [RECORD], TypeError, "cannot hold 0.5"),
        (lambda x: (None,), [RECORD], TypeError, "cannot hold None"),
        (lambda x: [(x, x / 2)], [pa.map_(pa.int8(), pa.int8())], TypeError, "cannot hold 0.5"),
        (lambda x: x / 2, [pa.date32()], TypeError, "cannot hold 0.5"),
        (lambda x: "ab", [pa.list_(pa.string())], TypeError, "cannot hold 'ab'"),
        (lambda x: (x, x, x), [pa.int8(), pa.int8()], TypeError, r"2 fields, but .* \(1, 1, 1\)"),
        (lambda x: None, [pa.field("a", pa.int8(), nullable=False)], ValueError, "`a` .* cannot hold None"),
    ],
)
def test_what_a_column_cannot_hold(function, made, error, message, device):
    with pytest.raises(error, match=message):
        through(batch_of([1, 2, 3]), function, made, device=device)
