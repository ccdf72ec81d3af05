"""A population's objects inside a kernel: each is a slot, and its fields are loads and stores."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import partial
from types import FunctionType

import numpy as np

from spar.excerpts import one_of
from spar.kernel import arrays, ir, lessons, lists, numbers, sequences
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.ir import I64, U64, Const, Value, const
from spar.kernel.ops import OPS
from spar.kernel.values import (
    IDENTITY,
    NONE,
    UNBOUND,
    Complex,
    Container,
    Instance,
    Known,
    Number,
    Object,
    Shared,
    Slice,
    Static,
    Tuple,
    leaf_type,
    options_of,
)
from spar.patterns.population import updates
from spar.patterns.population.schema import (
    CODE,
    INT,
    MANY,
    MOST_CLASSES,
    MOST_ITEMS,
    MOST_KEPT,
    MOST_SHAPES,
    MOST_SLOTS,
    NOT_SET,
    NOTHING,
    TAG_BITS,
    Kind,
    Leaf,
    has_codes,
    is_plain_number,
    record_kind,
)
from spar.patterns.population.scope import scope_of
from spar.updates import Update

_COPY = "Store a copy, as in `self.items = list(items)`."
_IN_PLACE = "Assign its items, as in `self.items[:] = ...`, or hold a copy."
_INSTEAD = {
    np.ndarray: " Use a tuple, a list or a frozen dataclass.",
    FunctionType: " Store a function of the class, as in `self.act = Ant.search`, and pass it `self`.",
}


@dataclass(eq=False)
class Member(Object, Shared):
    slot: Value
    kind: type

    def _place(self, cx: Context, name: str) -> tuple[Leaf, Value]:
        scope = scope_of(cx)
        for newborn in scope.newborns:
            may_be_this = newborn.cls is self.kind and self.slot.serial >= newborn.slot.serial
            if may_be_this and cx.flow.variables.get((newborn.owner, name)) is not NONE:
                if name in scope.plan.fields(self.kind):
                    scope.plan.admit(Leaf(self.kind, (name,)), NOT_SET)
        return Leaf(self.kind, (name,)), scope.within(self.kind, self.slot)

    def field(self, cx: Context, name: str) -> Known:
        return read(cx, *self._place(cx, name))

    def set_field(self, cx: Context, name: str, value: Known) -> None:
        scope = scope_of(cx)
        leaf, is_first = scope.plan.field(self.kind, name), False
        for newborn in scope.newborns:
            # A recursive function's code serves other objects too.
            is_outside = any(newborn.owner.serial < each.began for each in cx.recursions.values())
            if newborn.slot is self.slot and not is_outside:
                is_first = (newborn.owner, name) not in cx.flow.variables
                cx.flow.variables[newborn.owner, name] = NONE
        write(cx, leaf, scope.within(self.kind, self.slot), value, is_first)

    def reduce(self, cx: Context, key: Known, update: Update, operand: Known) -> None:
        if not (isinstance(key, Static) and cx.host.is_field(self.kind, key.obj)):
            raise Unsupported(f"only a plain field of {one_of(self.kind)} can be reduced")
        self.require_alive(cx)
        updates.reduce(cx, *self._place(cx, key.obj), update, operand)

    def has_own(self, cx: Context, name: str) -> bool:
        return name in scope_of(cx).plan.fields(self.kind)

    def identity(self, cx: Context) -> Value:
        return self.slot

    def require_alive(self, cx: Context) -> None:
        cx.guard(scope_of(cx).is_alive(self.kind, self.slot), f"{one_of(self.kind)} has been destroyed")


@dataclass(eq=False)
class FieldList(Container, Shared):
    """The list that a leaf holds at an index. Another that is assigned there takes over its cells."""

    leaf: Leaf
    index: Value
    shape: Kind
    version: Value  # how often the visit had assigned such a list when this one was read

    kind, is_slice = list, False

    def _items(self, cx: Context) -> Leaf:
        items = self.leaf.part(self.shape)
        is_current = cx.ir.eq(self.version, scope_of(cx).version(items))
        reason = f"the list `{self.leaf}` is replaced while a variable or a loop holds it. {_IN_PLACE}"
        if is_current is ir.FALSE:
            raise Unsupported(reason)
        cx.guard(is_current, reason)
        return items

    def _place(self, cx: Context, item: Value) -> tuple[Leaf, Value]:
        return self._items(cx), cx.ir.exact_add(cx.ir.exact_mul(self.index, self.shape.detail), item)

    def count(self, cx: Context) -> Value:
        return const(I64, self.shape.detail)

    def item(self, cx: Context, index: Value) -> Known:
        if not self.shape.detail:
            cx.fail("an index is out of range")
        return read(cx, *self._place(cx, index))

    def set_item(self, cx: Context, index: Value, value: Known) -> None:
        write(cx, *self._place(cx, index), value)

    def reduce(self, cx: Context, key: Known, update: Update, operand: Known) -> None:
        index = arrays.checked_index(cx, numbers.plain(key), self.count(cx))
        updates.reduce(cx, *self._place(cx, index), update, operand)

    def sliced(self, cx: Context, key: Slice) -> Known:
        return lists.copy_of_slice(cx, self, key)

    def resize(self, cx: Context, count: Value) -> None:
        raise Unsupported(f"the length of `{self.leaf}` is fixed. Fill the list with `None` to begin with.")

    def identity(self, cx: Context) -> Value:
        """Below zero, where no other list has its address."""
        numbered = scope_of(cx).list_numbers
        number = numbered.setdefault(self._items(cx), len(numbered) + 1)
        return cx.ir.sub(self.index, number * MOST_SLOTS * MOST_ITEMS)


# Reading


def read(cx: Context, leaf: Leaf, index: Value) -> Known:
    scope = scope_of(cx)
    if not (kinds := scope.plan.kinds(leaf)):
        return UNBOUND
    if MANY in kinds:
        raise Unsupported(
            f"`{leaf}` has held more than {MOST_KEPT} different strings, arrays or other objects of the host."
            f" A list is one of those if it is shared, has over {MOST_ITEMS} items, or the field has had"
            f" {MOST_SHAPES} other lengths: pad such lists with `None`."
        )
    code = scope.load(leaf.codes, index) if has_codes(kinds) else const(CODE, 0)
    *others, value = [_option(cx, leaf, index, kind, code) for kind in kinds]
    for kind, option in zip(kinds, others, strict=False):
        value = cx.flow.choose(holds(cx, leaf, code, kind), option, value)
    return value


def holds(cx: Context, leaf: Leaf, code: Value, kind: Kind) -> Value:
    part = cx.ir.and_(code, MOST_CLASSES) if kind.sort == "member" else code
    return cx.ir.eq(part, scope_of(cx).plan.code(leaf, kind))


def slot_in(cx: Context, code: Value) -> Value:
    return cx.ir.cast(cx.ir.shr(code, TAG_BITS), I64)


def code_of(cx: Context, cls: type, slot: Value) -> Value:
    return cx.ir.or_(cx.ir.shl(cx.ir.cast(slot, CODE), TAG_BITS), scope_of(cx).plan.tag(cls))


def _option(cx: Context, leaf: Leaf, index: Value, kind: Kind, code: Value) -> Known:
    scope = scope_of(cx)
    match kind.sort:
        case "number":
            held = scope.load(scope.plan.numbers(leaf, kind), index)
            return Number(held if kind.detail else cx.ir.cast(held, leaf_type(kind.type)), kind.type)
        case "member":
            return Member(slot_in(cx, code), kind.type)
        case "list":
            return FieldList(leaf, index, kind, scope.version(leaf.part(kind)))
        case "record":
            return _record(cx, kind, tuple(read(cx, part, index) for part in leaf.parts(kind)))
        case "kept":
            return cx.host.read(cx.host.path(f"items.schema.kept[{kind.detail}]"), str(leaf).lower())
    return NONE if kind == NOTHING else UNBOUND


def _record(cx: Context, kind: Kind, parts: tuple[Known, ...]) -> Known:
    if issubclass(kind.type, tuple):
        return Tuple(parts, kind.type)
    if kind.type is complex:
        real, imag = (numbers.real(cx, part, float).value for part in parts)
        return Complex(real, imag, complex)
    if lessons.IDENTITY in cx.lessons:
        raise Unsupported(f"{one_of(kind.type)} in a field is a value, and has no identity to compare")
    return Instance(parts, kind.type, kind.detail)


# Writing


def write(cx: Context, leaf: Leaf, index: Value, value: Known, is_first: bool = False) -> None:
    """With `is_first`, the leaf has held nothing that a variable could still refer to."""
    scope_of(cx).require_visit(f"assigns `{leaf}`")
    if all(isinstance(option, Member | Static) for option in options_of(value)):
        code = cx.flow.dispatch(lambda option: Number(_code(cx, leaf, option), CODE.type), value)
        assert isinstance(code, Number)
        _store_code(cx, leaf, index, code.value)
    else:
        cx.flow.dispatch(partial(_write_one, cx, leaf, index, is_first), value, is_long=True)


def _code(cx: Context, leaf: Leaf, value: Known) -> Value:
    """Of a value that is nothing but that."""
    plan, host = scope_of(cx).plan, cx.host
    if isinstance(value, Member):
        plan.admit(leaf, Kind("member", value.kind))
        return code_of(cx, value.kind, value.slot)
    if value is NONE or value is UNBOUND:
        kind = NOTHING if value is NONE else NOT_SET
    elif path := host.constant(value.obj) if isinstance(value, Static) else host.path_of(value):
        kind = Kind("kept", None, host.fix(f"items.schema.keep({path})", "=="))
    elif isinstance(value, Object):
        fix = f"Make it with `population.new({value.kind.__name__}, ...)`, or use a frozen dataclass."
        raise Unsupported(f"`{leaf}` is given {one_of(value.kind)} that is not in the population. {fix}")
    else:
        cls = cx.type_of(value)
        raise Unsupported(
            f"`{leaf}` cannot hold {one_of(cls)} that is made in a call.{_INSTEAD.get(cls, '')}"
        )
    plan.admit(leaf, kind)
    return const(CODE, plan.code(leaf, kind))


def _store_code(cx: Context, leaf: Leaf, index: Value, code: Value) -> None:
    if has_codes(scope_of(cx).plan.kinds(leaf)):
        scope_of(cx).store(leaf.codes, index, code)


def _write_one(cx: Context, leaf: Leaf, index: Value, is_first: bool, value: Known) -> None:
    plan = scope_of(cx).plan
    if isinstance(value, Number) and is_plain_number(value.kind):
        kind = Kind("number", value.kind, (value.kind is int and value.value.type == U64) or None)
        plan.admit(leaf, kind)
        if kind == INT:
            updates.require_fit(cx, leaf, value.value)
        scope_of(cx).store(plan.numbers(leaf, kind), index, value.value)
    elif cx.type_of(value) is list:
        kind = _write_list(cx, leaf, index, is_first, value)
    elif record := _parts(cx, value):
        kind = _admit_shape(cx, leaf, record[0])
        for part, item in zip(leaf.parts(kind), record[1], strict=True):
            if any(cx.type_of(option) is list for option in options_of(item)):
                raise Unsupported(f"`{leaf}` is given a list inside {one_of(kind.type)}")
            write(cx, part, index, item)
    else:
        return _store_code(cx, leaf, index, _code(cx, leaf, value))
    _store_code(cx, leaf, index, const(CODE, plan.code(leaf, kind)))


def _parts(cx: Context, value: Known) -> tuple[Kind, list[Known]] | None:
    if isinstance(value, Member):
        return None
    if isinstance(value, Tuple) and (kind := record_kind(value.kind, len(value.items))):
        return kind, [*value.items]
    if not (kind := record_kind(cls) if not issubclass(cls := cx.type_of(value), tuple) else None):
        return None
    if isinstance(value, Complex):
        return kind, [Number(half, float) for half in (value.real, value.imag)]
    if isinstance(value, Instance) and {*value.names} - {IDENTITY} != {*kind.detail}:
        return None
    return kind, [cx.call(Static(getattr), value, Static(name)) for name in kind.detail]


def _admit_shape(cx: Context, leaf: Leaf, kind: Kind) -> Kind:
    if not scope_of(cx).plan.has_room_for(leaf, kind):
        raise Unsupported(
            f"`{leaf}` may hold {MOST_ITEMS} items, in lists or tuples of {MOST_SHAPES} lengths"
        )
    scope_of(cx).plan.admit(leaf, kind)
    return kind


def _write_list(cx: Context, leaf: Leaf, index: Value, is_first: bool, value: Known) -> Kind:
    """The items are copied, and the variables that name the list go on to name the field's."""
    scope = scope_of(cx)
    if not isinstance(value, lists.List):
        raise Unsupported(f"`{leaf}` is given a list that something else holds too. {_COPY}")
    shape = _admit_shape(cx, leaf, Kind("list", list, _length(cx, leaf, value)))
    if not is_first:
        scope.outdate(leaf.part(shape))
    field = FieldList(leaf, index, shape, scope.version(leaf.part(shape)))
    sequences.for_each(
        cx, field.count(cx), lambda n: write(cx, *field._place(cx, n), value.item(cx, n), is_first)
    )
    value.give_away(cx, f"the list that `{leaf}` was given has another holder. {_COPY}")
    cx.flow.variables.update({name: field for name, held in cx.flow.variables.items() if held is value})
    return shape


def _length(cx: Context, leaf: Leaf, value: lists.List) -> int:
    """One that is not a constant must be what such a list was made with, or that of the list it replaces."""
    lengths: list[int] = [kind.detail for kind in scope_of(cx).plan.kinds(leaf) if kind.sort == "list"]
    reason = f"`{leaf}` is given a list whose length varies. Pad it with `None`."
    counts = (value.fixed, value.contents.latest_count) if value.fixed else ()
    length = next((n for count in counts if count and (n := _fixed(cx, count)) is not None), None)
    for node in value.contents.key if length is None and isinstance(value.contents.key, tuple) else ():
        if isinstance(node, ast.ListComp):
            cx.lessons.require((lessons.COUNTED, node))
    if length is None and (len(lengths) != 1 or not (length := lengths[0])):
        raise Unsupported(reason)
    cx.guard(cx.ir.eq(value.count(cx), length), reason)
    return length


def _fixed(cx: Context, value: Value) -> int | None:
    """An integer that follows from the host's, which are compiled in from here on."""
    if isinstance(value, Const) or (value in cx.host.params and value.type == I64):
        return None if isinstance(value, ir.Unforeseen) else int(cx.constant(Number(value, int)))
    if not (made := cx.ir.definitions.get(value)) or made.args[-1].type.kind == "f":
        return None
    args = [_fixed(cx, arg) for arg in made.args]
    function = (lambda test, yes, no: yes if test else no) if made.op == "select" else OPS[made.op].python
    return None if None in args or not function else int(function(*args))
