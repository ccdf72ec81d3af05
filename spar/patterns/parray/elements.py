"""What an array's elements are: numbers of one dtype, or flat tuples of numbers."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from spar.spaces import in_kernels

Kind = type | tuple[type, ...]  # of a number, or of each number in a tuple
NUMBERS = int, float, complex, np.number, np.bool_


class Element(NamedTuple):
    dtypes: tuple[np.dtype[Any], ...]  # of the columns
    is_tuple: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype([("", each) for each in self.dtypes]) if self.is_tuple else self.dtypes[0]

    @property
    def kind(self) -> Kind:
        return tuple([each.type for each in self.dtypes]) if self.is_tuple else self.dtypes[0].type

    @property
    def zero(self) -> Any:
        return _zero(self)

    def is_of(self, families: str) -> bool:
        """Whether it is a number of one of these dtype kinds."""
        return not self.is_tuple and self.dtypes[0].kind in families

    def convert(self, value: Any) -> Any:
        if self.is_tuple:
            return tuple([dtype.type(part) for dtype, part in zip(self.dtypes, value, strict=True)])
        return self.dtypes[0].type(value)

    def assigned(self, value: Any, role: str) -> Any:
        """A user's value, as `array[k] = value` would store it."""
        parts = value if isinstance(value, tuple) else (value,) * len(self.dtypes)
        if len(parts) != len(self.dtypes) or not all(isinstance(part, NUMBERS) for part in parts):
            raise TypeError(f"{role} cannot be {value!r:.60} in an array of {self.dtype}")
        cell = np.empty(1, self.dtype)
        cell[0] = parts if self.is_tuple else parts[0]
        return tuple(cell[0]) if self.is_tuple else cell[0]


@cache
def _zero(element: Element) -> Any:
    return element.convert((0,) * len(element.dtypes) if element.is_tuple else 0)


@cache
def element_of(dtype: np.dtype[Any]) -> Element:
    """The fields of a record become a tuple."""
    parts = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
    for part in parts:
        if part.char not in "?bBhHiIlLqQefdFD":
            raise TypeError(f"a PArray holds numbers or flat tuples of numbers, not {dtype}")
    return Element(tuple([np.dtype(part.kind + str(part.itemsize)) for part in parts]), bool(dtype.names))


def kind_of(value: object) -> Kind:
    return tuple(map(type, value)) if isinstance(value, tuple) else type(value)


def holding(kinds: Iterable[Kind]) -> Element:
    """What `np.array` would choose for values of these types."""
    return _holding(frozenset(kinds))


@cache
def _holding(kinds: frozenset[Kind]) -> Element:
    rows = [kind if isinstance(kind, tuple) else (kind,) for kind in kinds]
    for each in (each for row in rows for each in row):
        if not issubclass(each, NUMBERS):
            raise TypeError(f"a PArray holds numbers or flat tuples of numbers, not {each.__name__} values")
    forms = {len(kind) if isinstance(kind, tuple) else None for kind in kinds}
    if len(forms) > 1 or 0 in forms:
        raise TypeError("the elements of a PArray must all be numbers, or all tuples of one length from 1 up")
    columns = [np.result_type(*map(_dtype_of, column)) for column in zip(*rows, strict=True)]
    return Element(
        tuple([element_of(each).dtype for each in columns or [np.dtype(float)]]), bool(forms - {None})
    )


def _dtype_of(kind: type) -> np.dtype[Any]:
    """A subclass, such as an `IntEnum`, counts as its base."""
    if issubclass(kind, np.generic):
        return np.dtype(kind)
    return np.dtype(next(each for each in (bool, int, float, complex) if issubclass(kind, each)))


def _convert(kind: type, value: Any) -> Any:
    return kind(value)


@in_kernels(_convert)
def foreseen(kind: type, value: Any) -> Any:
    """Converts a function's result. Where the interpreter takes over, as in an `except` block, that may be
    of a type that the compiler has not seen."""
    fits = type(value) is kind or np.can_cast(holding([type(value)]).dtype, kind)
    if not (fits or (value == value and kind(value).item() == value)):
        own, wanted = type(value).__name__, np.dtype(kind)
        raise TypeError(
            f"the function returned a {own} where it was found to return {wanted}: pass a `dtype`"
        )
    return kind(value)


FLAG, COUNT = element_of(np.dtype(bool)), element_of(np.dtype(np.int64))
