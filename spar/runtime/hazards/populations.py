"""What the hazard check knows of a `Population`: with all its objects, it is one thing that calls change."""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spar.runtime.hazards.values import Value

if TYPE_CHECKING:
    from spar.runtime.hazards.calls import Caller

_CHANGES = {"create", "each", "apply", "new", "destroy", "step"}


def population_of(live: Any) -> object | None:
    """Of a population itself, the members of one of its classes, or one of its objects."""
    module = sys.modules.get("spar.patterns.population.public")
    return module.population_of(live) if module else None


def call(
    caller: Caller,
    receiver: Value,
    name: str,
    values: list[Value],
    keywords: Mapping[str, Value],
    node: ast.expr,
) -> Value | None:
    """Follows a population's method into the user's own, which may change its arguments."""
    if not (receiver.comes_from("spar", "Population") and name in _CHANGES):
        return None
    memory = caller.memory
    memory.populations.setdefault(receiver.identity, receiver.identity)
    memory.update(receiver, node)
    member = memory.member_of(
        receiver, values[0].live if values and isinstance(values[0].live, type) else None
    )
    if name == "apply" and values[1:]:
        caller.call(values[1], [member, *values[2:]], keywords)
    elif name in ("new", "create"):
        caller.call_method(
            member, "__init__", [Value(int), *values[2:]] if name == "create" else values[1:], keywords
        )
    return member if name in ("each", "new") else Value()
