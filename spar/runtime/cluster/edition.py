"""Which spar and which Python this process has. Bytecode and spar's own objects travel between equal ones."""

from __future__ import annotations

import hashlib
import sys
from importlib import metadata
from pathlib import Path

import spar


def _edition() -> str:
    """The version alone would not tell two checkouts apart."""
    root, digest = Path(spar.__file__).parent, hashlib.sha256()
    for name in sorted(each.relative_to(root).as_posix() for each in root.rglob("*.py")):
        digest.update((root / name).read_bytes().replace(b"\r\n", b"\n"))
    return f"source {digest.hexdigest()[:8]}, on Python {sys.version_info.major}.{sys.version_info.minor}"


def _version() -> str:
    try:
        return f"spar {metadata.version('spar-stream')}"
    except metadata.PackageNotFoundError:
        return "spar"


# Callers of any version look this up by name, so it must stay here: a title, and what has to be equal.
EDITION = _version(), _edition()
