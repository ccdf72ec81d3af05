"""Which spar and which Python this process has. Bytecode and spar's own objects travel between equal ones."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from importlib import metadata, resources
from importlib.resources.abc import Traversable


def _sources(folder: Traversable) -> Iterator[bytes]:
    """It may be in a zip file, as `spark-submit --py-files` sends it."""
    for each in sorted(folder.iterdir(), key=lambda each: each.name):
        if each.name.endswith(".py"):
            yield each.read_bytes().replace(b"\r\n", b"\n")
        elif each.name.isidentifier() and each.name != "__pycache__" and each.is_dir():
            yield from _sources(each)


def _edition() -> str:
    """The version alone would not tell two checkouts apart."""
    digest = hashlib.sha256(b"".join(_sources(resources.files("spar"))))
    return f"source {digest.hexdigest()[:8]}, on Python {sys.version_info.major}.{sys.version_info.minor}"


def _version() -> str:
    try:
        return f"spar {metadata.version('spar-stream')}"
    except metadata.PackageNotFoundError:
        return "spar"


def described(edition: tuple[str, str]) -> str:
    return "{} ({})".format(*edition)


# Callers of any version look this up by name, so it must stay here: a title, and what has to be equal.
EDITION = _version(), _edition()
