"""Objects: construction, fields, and what their classes define, by Python's own MRO.

An object made in the loop is as cheap as its class allows. While nothing changes one after
`__init__`, it is an `Instance`: a plain value, held in registers. If something does, it is a `Ref`
to variables. If such objects are also put in lists or handed round a loop, they are `Boxed`.
"""

from __future__ import annotations

import abc
import dataclasses
import enum
import inspect
import sys
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType
from typing import Any

from spar.excerpts import one_of
from spar.kernel import arena, ir, lessons, numbers, prelude
from spar.kernel.arena import Contents, Pointer
from spar.kernel.context import Context
from spar.kernel.flow import Unsupported
from spar.kernel.ir import I64, Value, const
from spar.kernel.marshal import MISSING
from spar.kernel.values import (
    ALIVE,
    IDENTITY,
    NONE,
    UNBOUND,
    Host,
    Instance,
    Known,
    Method,
    Number,
    Object,
    Owner,
    Ref,
    Static,
    Tuple,
    literal,
    options_of,
)

_OPERATORS = {f"__{side}{name.strip('_')}__" for name in numbers.UFUNCS for side in ("", "r")}
MAX_FIELDS = 62  # of a boxed object, whose first word has a bit for each


@dataclass(eq=False)
class Boxed(Object, Pointer):
    address: Value
    kind: type

    def _field(self, cx: Context, name: str) -> tuple[Contents, int, Value]:
        """What it holds, its bit in the first word, and its address."""
        fields = boxed_fields(cx, self.kind)
        if name not in fields:
            if len(fields) == MAX_FIELDS:
                raise Unsupported(f"{one_of(self.kind)} has more than {MAX_FIELDS} fields")
            fields[name], cx.is_stale = Contents(cx, name), True
        place = [*fields].index(name)
        offset = 1 + sum(each.words for each in [*fields.values()][:place])
        return fields[name], 1 << place, cx.ir.exact_add(self.address, offset)

    def field(self, cx: Context, name: str) -> Known:
        contents, bit, address = self._field(cx, name)
        if not contents.layout.options:
            return UNBOUND
        is_set = cx.ir.ne(cx.ir.and_(arena.load(cx, self.address), bit), 0)
        return cx.flow.choose(is_set, contents.read(cx, address), UNBOUND)

    def set_field(self, cx: Context, name: str, value: Known) -> None:
        contents, bit, address = self._field(cx, name)
        contents.write(cx, lambda: address, value)
        arena.store(cx, self.address, cx.ir.or_(arena.load(cx, self.address), bit))

    def has_own(self, cx: Context, name: str) -> bool:
        return name in boxed_fields(cx, self.kind)

    def identity(self, cx: Context) -> Value:
        return self.address


@dataclass(eq=False)
class Super(Known):
    after: type
    receiver: Known


def boxed_fields(cx: Context, cls: type) -> dict[str, Contents]:
    return cx.fields.setdefault(cls, {})


def is_users(cx: Context, value: Known) -> bool:
    """Whether the value's class may define operators in Python."""
    if isinstance(value, Host):
        return cx.type_of(value).__module__ != "builtins"
    if isinstance(value, Static) and isinstance(value.obj, enum.Enum):
        members = (each for cls in type(value.obj).__mro__ for each in vars(cls).values())
        names = (f.__name__ for f in members if isinstance(f, FunctionType) and f.__module__ != "enum")
        return not _OPERATORS.isdisjoint(names)
    return isinstance(value, Object) or (isinstance(value, Tuple) and value.kind is not tuple)


def is_of_one_class(cx: Context, value: Known) -> bool:
    """Of the user's, as a union of a `Vec3` of the host and one made in the loop is."""
    return all(is_users(cx, option) for option in options_of(value)) and cx.type_of(value) is not object


def method(cx: Context, receiver: Known, name: str) -> Known | None:
    """A method that the receiver's class defines in Python, such as `__add__`."""
    cls = cx.type_of(receiver)
    if cls.__module__ in ("builtins", "numpy") or (
        isinstance(receiver, Static) and not issubclass(cls, enum.Enum)
    ):
        return None
    found = cx.host.sample(path := cx.host.member(cls, name))
    is_own = isinstance(found, FunctionType) and found.__module__ != "enum"
    return Method(cx.host.read(path, name), receiver) if is_own else None


def attribute(
    cx: Context, receiver: Known, name: str, after: type | None = None, may_lack: bool = False
) -> Known:
    """Of an `Object` or a named tuple; with `after`, as `super()` sees it. `may_lack` allows `UNBOUND`."""
    host, cls = cx.host, cx.type_of(receiver)
    if isinstance(receiver, Host) and after and cls is type:  # `super()` in a class method
        cls = host.sample(receiver.path)
    path = host.member(cls, name, after)
    member = host.sample(path)
    if name == "__class__":
        return cx.class_of(receiver)
    if isinstance(receiver, Object):
        receiver.require_alive(cx)
    if isinstance(cls.__getattribute__, FunctionType):
        raise Unsupported(f"`{cls.__name__}` defines `__getattribute__`")
    if isinstance(member, property):
        return cx.call(cx.host.read(host.path(f"{path}.fget"), name), receiver)
    if isinstance(receiver, Object) and not after and host.is_field(cls, name):
        own = receiver.field(cx, name)
        if UNBOUND not in options_of(own):
            return own
        return cx.flow.dispatch(
            lambda v: _class_data(cx, cls, path, name, may_lack) if v is UNBOUND else v, own
        )
    if isinstance(receiver, Object) and not after and receiver.has_own(cx, name):
        raise Unsupported(f"`.{name}` is both a method of `{cls.__name__}` and a field")
    if isinstance(member, staticmethod | classmethod):
        function = cx.host.read(host.path(f"{path}.__func__"), name)
        return (
            Method(function, host.read(host.constant(cls), ""))
            if isinstance(member, classmethod)
            else function
        )
    if isinstance(member, FunctionType):
        return Method(cx.host.read(path, name), receiver)
    if member is object.__init__ or member is object.__setattr__:
        return Method(Static(member), receiver)
    if hasattr(type(member), "__get__"):
        raise Unsupported(f"`.{name}` of {one_of(cls)} is not a plain field, method or property")
    return _class_data(cx, cls, path, name, may_lack)


def _class_data(cx: Context, cls: type, path: str, name: str, may_lack: bool) -> Known:
    member = cx.host.sample(path)
    if member is not MISSING and not isinstance(member, MemberDescriptorType):
        return cx.host.read(path, name)
    if hasattr(cls, "__getattr__"):
        raise Unsupported(f"`{cls.__name__}` defines `__getattr__`")
    return UNBOUND if may_lack else cx.fail(f"there is no attribute `{name}`")


def set_attribute(cx: Context, receiver: Known, name: str, value: Known, plainly: bool = False) -> None:
    """`plainly` is `object.__setattr__`."""
    host, cls = cx.host, cx.type_of(receiver)
    if not isinstance(receiver, Object | Host):
        cx.fail("the attribute cannot be set")
    if isinstance(receiver, Object):
        receiver.require_alive(cx)
    path = host.member(cls, name)
    member = host.sample(path)
    if not plainly and isinstance(cls.__setattr__, FunctionType):
        if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            cx.fail("the dataclass is frozen")
        raise Unsupported(f"`{cls.__name__}` defines `__setattr__`")
    if isinstance(member, property):
        cx.call(cx.host.read(host.path(f"{path}.fset"), name), receiver, value)
    elif isinstance(receiver, Host):
        raise Unsupported(
            f"`.{name}` belongs to one object that all iterations share, and cannot be assigned"
        )
    elif not host.is_field(cls, name):
        raise Unsupported(f"`.{name}` of {one_of(cls)} is not a plain field")
    elif not cls.__dictoffset__ and not isinstance(member, MemberDescriptorType):
        cx.fail(f"`{name}` is not among the slots")
    else:
        receiver.set_field(cx, name, cx.named(value))


def construct(cx: Context, cls: Any, args: list[Known], keywords: dict[str, Known]) -> Known:
    if issubclass(cls, tuple) and "_fields" in vars(next(c for c in cls.__mro__ if "__new__" in vars(c))):
        if isinstance(cls.__init__, FunctionType):
            raise Unsupported(f"the named tuple `{cls.__name__}` defines `__init__`")
        try:
            items = cls(*args, **keywords)
        except TypeError as error:
            cx.fail(str(error))
        return Tuple(tuple(cx.named(v) if isinstance(v, Known) else literal(v) for v in items), cls)
    if issubclass(cls, enum.Enum) and len(args) == 1 and not keywords:
        return cx.inline(prelude.member_with, Tuple(tuple(map(Static, cls))), args[0])
    if type(cls) not in (type, abc.ABCMeta) or cls.__new__ is not object.__new__ or hasattr(cls, "__del__"):
        raise Unsupported(f"`{cls.__qualname__}` is not a plain class")
    if inspect.isabstract(cls):
        cx.fail("the class is abstract")
    variables = cx.flow.variables
    if ("boxed", cls) in cx.lessons:
        words = 1 + sum(each.words for each in boxed_fields(cx, cls).values())
        made: Ref | Boxed = Boxed(address := arena.allocate(cx, const(I64, words)), cls)
        arena.store(cx, address, const(I64, 0))
    else:
        made = Ref(owner := Owner(), cls)
        variables[owner, ALIVE] = NONE
    cx.call(attribute(cx, made, "__init__"), *args, **keywords)
    if isinstance(made, Boxed) or ("mutable", cls) in cx.lessons:
        cx.effects += 1
        return made
    return _sealed(cx, made)


def _sealed(cx: Context, made: Ref) -> Instance:
    variables = cx.flow.variables
    fields = {key[1]: variables.pop(key) for key in [*variables] if key[0] is made.owner}
    del fields[ALIVE]
    if _nesting(fields.values(), made.kind) > 1:  # a linked list or a tree, which has no fixed size
        cx.lessons.learn(("boxed", made.kind))
    if lessons.IDENTITY in cx.lessons:
        fields[IDENTITY] = Number(arena.next_identity(cx), int)
    return Instance(tuple(fields.values()), made.kind, tuple(fields))


def _nesting(values: Any, cls: type) -> int:
    parts = [
        option for value in values for option in options_of(value) if isinstance(option, Instance | Tuple)
    ]
    return max(((part.kind is cls) + _nesting(part.items, cls) for part in parts), default=0)


def dataclass_of(cx: Context, function: FunctionType, receiver: Known) -> type | None:
    """The dataclass for which this method was generated. Such a method has no source."""
    if function.__code__.co_filename != "<string>":
        return None
    owners = (cls for cls in cx.type_of(receiver).__mro__ if vars(cls).get(function.__name__) is function)
    return next((cls for cls in owners if "__dataclass_fields__" in vars(cls)), None)


def _signature(function: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # whose lazy annotations may name what only a type checker imports
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def dataclass_init(cx: Context, cls: Any, args: list[Known], keywords: dict[str, Known]) -> Known:
    try:
        given = _signature(cls.__init__).bind(*args, **keywords).arguments
    except TypeError as error:
        cx.fail(str(error))
    real, extras = {field.name for field in dataclasses.fields(cls)}, []
    for name, field in cls.__dataclass_fields__.items():
        declared = cx.host.constant(field)
        if name not in real and name not in _signature(cls.__init__).parameters:
            continue  # a ClassVar
        if name in given and field.init:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = cx.call(cx.host.read(cx.host.path(f"{declared}.default_factory"), name))
        elif field.default is not dataclasses.MISSING:
            value = cx.host.read(cx.host.path(f"{declared}.default"), name)
        else:
            continue
        set_attribute(cx, args[0], name, value, plainly=True) if name in real else extras.append(value)
    if after := method(cx, args[0], "__post_init__"):
        cx.call(after, *extras)
    return NONE


def replaced(cx: Context, original: Known, changes: dict[str, Known]) -> Known:
    """`dataclasses.replace`, or a named tuple's `_replace`."""
    cls: Any = cx.type_of(original)
    if isinstance(original, Tuple):
        if not changes.keys() <= {*cls._fields}:
            cx.fail("there is no such field")
        return Tuple(
            tuple(cx.named(changes.get(n, old)) for n, old in zip(cls._fields, original.items, strict=True)),
            cls,
        )
    if not dataclasses.is_dataclass(cls):
        cx.fail("a dataclass is needed")
    names = [field.name for field in dataclasses.fields(cls) if field.init]
    kept = {name: cx.call(Static(getattr), original, Static(name)) for name in names if name not in changes}
    return construct(cx, cls, [], changes | kept)


def compared_fields(cx: Context, cls: Any, receiver: Known) -> Tuple:
    return Tuple(tuple(attribute(cx, receiver, f.name) for f in dataclasses.fields(cls) if f.compare))


def same_object(cx: Context, a: Known, b: Known) -> ir.Value:
    """`is`, for two of one class."""
    if isinstance(a, Host) and isinstance(b, Host):
        return const(ir.BOOL, cx.host.ask(f"{a.path} is {b.path}"))
    if isinstance(a, Ref) or isinstance(b, Ref):
        return const(ir.BOOL, isinstance(a, Ref) and isinstance(b, Ref) and a.owner is b.owner)
    if isinstance(a, Instance | Pointer) or isinstance(b, Instance | Pointer):
        if type(a) is not type(b):
            return ir.FALSE
    x, y = (cx.host.param(f"id({v.path})") if isinstance(v, Host) else v.identity(cx) for v in (a, b))  # type: ignore[attr-defined]
    return cx.ir.eq(x, y)
