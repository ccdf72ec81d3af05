"""The class of an object whose fields are in the columns. Each hook first waits for the calls under way.

One of those may fail and leave the population to the interpreter. The object is then a plain one again.
"""

from __future__ import annotations

from collections.abc import Callable
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

from spar.patterns.population.instances import UNSET, fields_of, put_field, stand_in

if TYPE_CHECKING:
    from spar.patterns.population.handles import Handles


def handle_class(cls: Any, handles: Handles) -> type:
    director = handles.director

    def get(obj: Any, name: str) -> Any:
        if name == "__class__":
            return cls
        record, member = handles.touch(obj, name), getattr(cls, name, None)
        is_computed = hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType)
        if name == "__dict__":
            handles.take_out(record)
        elif (
            not (is_computed or name in fields_of(obj))
            and (value := handles.fetch(record, name)) is not UNSET
        ):
            if type(value) is not list:
                return value
            put_field(obj, name, value)  # where the host can change it
            record.lent = (record.lent or {}) | {name: value.copy()}
        return cls.__getattribute__(obj, name)

    def assign(obj: Any, name: str, value: Any) -> None:
        if name == "__class__":
            raise TypeError("an object of a population cannot change its class. Make a new one instead.")
        handles.touch(obj, name)
        cls.__setattr__(obj, name, value)

    def delete(obj: Any, name: str) -> None:
        handles.take_out(handles.touch(obj, name))
        cls.__delattr__(obj, name)

    def describe(obj: Any) -> Any:
        return f"<destroyed {cls.__name__}>" if handles.id_of(obj) is None else cls.__repr__(obj)

    def reduce(obj: Any, protocol: int) -> Any:
        """A copy is a plain object, outside the population."""
        handles.take_out(handles.touch(obj, "__dict__"))
        twin = object.__new__(cls)
        for name, value in fields_of(obj).items():
            put_field(twin, name, value)
        return cls.__reduce_ex__(twin, protocol)

    def hook(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def settled(obj: Any, *args: Any) -> Any:
            with director.lock:
                director.settle()
                return (function if type(obj) is made else getattr(type(obj), name))(obj, *args)

        return settled

    hooks: dict[str, Callable[..., Any]] = {
        "__getattribute__": get,
        "__setattr__": assign,
        "__delattr__": delete,
    }
    hooks |= {"__repr__": describe, "__reduce_ex__": reduce}
    made = stand_in(cls, **{name: hook(name, function) for name, function in hooks.items()})
    return made
