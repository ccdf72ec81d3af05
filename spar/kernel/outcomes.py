"""Turns the reductions of a finished launch back into Python values, and applies them on the host."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spar.kernel import ir
from spar.kernel.values import Complex, Known, Number, Range, Static, Tuple, View, leaves

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "min": min,
    "max": max,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
}
_SYMBOLS = {"add": "+", "mul": "*", "and_": "&", "or_": "|", "xor": "^", "min": "min", "max": "max"}


class Inconclusive(Exception):
    """The launch's reductions do not settle Python's answer."""


@dataclass(eq=False)
class Kept(Known):
    """One of the objects that the binder hands out."""

    index: int


@dataclass(eq=False)
class Within(Known):
    """A view of such an object."""

    index: int
    view: View


@dataclass(eq=False)
class Choice(Known):
    chosen: tuple[ir.Value, ...]
    options: tuple[Known, ...]


class Part(NamedTuple):
    """The updates of one target that have one type."""

    form: str  # how the state holds the value: "plain", "wide", "checked" or "picked"
    example: Known
    reduction: ir.Reduction


class Target(NamedTuple):
    """A variable to reduce into, or, with the operator "=", variables to assign."""

    places: tuple[tuple[int, str, bool], ...]  # the holder's index, the key, and whether it is a dict's
    operator: str
    target_first: bool
    deferred: int | None  # the index of the item's `Deferred`
    parts: list[Part]


class ArrayTarget(NamedTuple):
    buffer: ir.Buffer  # the partial result
    source: int  # the index of the array or list
    kind: type
    target_first: bool
    deferred: int | None


def apply(
    targets: Sequence[Target],
    array_targets: Sequence[ArrayTarget],
    states: dict[ir.Reduction, Sequence[Any]],
    partials: dict[ir.Buffer, np.ndarray[Any, Any]],
    objects: Sequence[Any],
) -> None:
    """Updates every target, or notes the update in its item's `Deferred`. If it is inconclusive, none."""

    def update(deferred: int | None, function: Callable[..., None], *args: Any) -> None:
        function(*args) if deferred is None else objects[deferred].append((function, args))

    for _, target, value in sorted(_values(targets, states, objects), key=operator.itemgetter(0)):
        update(target.deferred, _merge_scalar, target, objects, value)
    for each in array_targets:
        update(each.deferred, _merge_array, each, objects[each.source], partials[each.buffer])


def _values(
    targets: Sequence[Target], states: dict[ir.Reduction, Sequence[Any]], objects: Sequence[Any]
) -> Iterator[tuple[int, Target, Any]]:
    """Each part's value, with the rank of the iteration that it comes from."""
    for target in targets:
        ranks = set()
        for form, example, reduction in target.parts:
            present, *state = states.get(reduction, (False,))
            if not present:
                continue
            rank = state.pop(0) if form == "picked" else 0
            if form == "picked" and rank in ranks:
                raise Inconclusive("one iteration gives a variable values of two types")
            if form == "checked" and not state[1]:
                raise Inconclusive("a product outgrows 64 bits")
            ranks.add(rank)
            value = state[0] + (state[1] << 64) if form == "wide" else _rebuild(example, iter(state), objects)
            yield rank, target, value


def _rebuild(example: Known, state: Iterator[Any], objects: Sequence[Any]) -> Any:
    match example:
        case Number(kind=kind):
            return kind(next(state))
        case Tuple(items, kind):
            return tuple.__new__(kind, [_rebuild(item, state, objects) for item in items])
        case Complex(kind=kind):
            return kind(complex(next(state), next(state)))
        case Static(obj):
            return obj
        case Kept(index):
            return objects[index]
        case Choice(chosen, options):
            flags = [next(state) for _ in chosen]
            parts = [[next(state) for _ in leaves(option)] for option in options]
            return _rebuild(options[flags.index(True)], iter(parts[flags.index(True)]), objects)
        case Range():
            start, count, step, *stop = (next(state) for _ in leaves(example))
            return range(start, stop[0] if stop else start + count * step, step)
    assert isinstance(example, Within)
    view = example.view
    origin, shape = [next(state) for _ in view.origin], [next(state) for _ in view.shape]
    key: list[Any] = list(origin)
    for axis, step, size in zip(view.axes, view.steps, shape, strict=True):
        stop = origin[axis] + step * size
        key[axis] = slice(origin[axis], stop if stop >= 0 else None, step) if size else slice(0, 0)
    whole = objects[example.index]
    if isinstance(whole, np.ndarray):
        part = whole[tuple(key)].transpose([sorted(view.axes).index(axis) for axis in view.axes])
        return whole if (part.shape, part.strides) == (whole.shape, whole.strides) else part
    for index in origin[: view.axes[0]]:
        whole = whole[index]
    return whole if shape[0] == len(whole) and view.steps[0] == 1 else whole[key[view.axes[0]]]


def _merge_scalar(target: Target, objects: Sequence[Any], value: Any) -> None:
    values = value if target.operator == "=" else (value,)
    for (index, key, in_dict), new in zip(target.places, values, strict=True):
        holder = objects[index]
        if target.operator != "=":
            old = holder[key] if in_dict else getattr(holder, key)
            new = OPERATORS[target.operator](*((old, new) if target.target_first else (new, old)))
        if in_dict:
            holder[key] = new
        else:
            setattr(holder, key, new)


def _merge_array(target: ArrayTarget, whole: Any, partial: np.ndarray[Any, Any]) -> None:
    """Joins a partial result into the user's array or list."""
    op, identity = target.buffer.operator, target.buffer.identity
    assert op and identity
    if np.dtype(target.kind).kind == "c":
        partial = partial.view(np.complex128)[..., 0]
    if not isinstance(whole, np.ndarray):
        bits = f"u{target.buffer.type.itemsize}"  # -0.0 stands for an untouched sum
        changed = partial.view(bits) != np.array(identity.value, target.buffer.type).view(bits)
        for *path, last in np.argwhere(changed.reshape(*partial.shape, -1).any(axis=-1)).tolist():
            row = whole
            for index in path:
                row = row[index]
            row[last] = OPERATORS[_SYMBOLS[op]](row[last], target.kind(partial[(*path, last)]))
        return
    with np.errstate(all="ignore"):
        if op in ("min", "max"):
            keep = whole < partial if op == "min" else whole > partial
            keep |= (whole == partial) & target.target_first
            if whole.dtype.kind == "f":  # a NaN stays if it is the first argument, or if nothing came
                keep |= np.isnan(whole) & (target.target_first | (partial == identity.value))
            np.copyto(whole, partial, casting="unsafe", where=~keep)
        elif whole.dtype.kind == "i" and np.dtype(target.kind).itemsize > whole.itemsize:
            total = UFUNCS[op](whole, partial)
            if ((total < ir.limits(whole.dtype)[0]) | (total > ir.limits(whole.dtype)[1])).any():
                raise OverflowError(f"a cell of {target.buffer.name} is out of bounds for {whole.dtype}")
            whole[...] = total
        else:
            part = partial.astype(whole.dtype, copy=False) if whole.dtype.kind in "biu" else partial
            UFUNCS[op](whole, part, out=whole, casting="unsafe")


UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.fmin,
    "max": np.fmax,
}
