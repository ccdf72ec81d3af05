"""Tells the arrays of any library from other values, without importing one."""

from __future__ import annotations

import sys


def is_array_type(kind: type) -> bool:
    """Since NumPy 2.6 its scalars speak DLPack too."""
    if not hasattr(kind, "__dlpack__"):
        return False
    return not issubclass(kind, getattr(sys.modules.get("numpy"), "generic", ()))
