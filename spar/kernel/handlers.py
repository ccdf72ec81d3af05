"""The table of library functions that kernels may call, by the identity of each."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from spar.kernel.flow import Unsupported
from spar.kernel.values import Known, Static, constant, is_number_kind

# Of the context, and arguments that are not unions. Or a function of the prelude, which is inlined.
Handler = Callable[..., Known]
H = TypeVar("H", bound=Handler)
HANDLERS: dict[object, Handler] = {}


def handles(*functions: object) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def as_kind(value: Known) -> type:
    """The NumPy scalar type that a `dtype` argument names."""
    if not isinstance(value, Static) or constant(value) is not None:
        raise Unsupported("a dtype must be a constant")
    kind: type = np.dtype(value.obj).type
    if not is_number_kind(kind):
        raise Unsupported(f"{np.dtype(kind)} is not compiled")
    return kind
