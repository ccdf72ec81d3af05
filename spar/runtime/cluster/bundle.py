"""The text of the user's own modules, for workers that have none of their files, or older ones."""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from spar.imports import Modules
from spar.loader import is_project_file, is_project_module
from spar.runtime.remote.reducers import is_importable
from spar.runtime.remote.serving import Origin

_NATIVE = tuple(EXTENSION_SUFFIXES)
_RUN = uuid.uuid4().hex


class Caller(NamedTuple):
    """The streams of equal ones share their modules on a worker."""

    process: tuple[str, int]
    folder: str
    path: tuple[str, ...]  # for the modules that no `import` names, on a machine that has their files
    transforms: bool  # its modules, as `spar run` does

    @classmethod
    def of_this_process(cls, origin: Origin) -> Caller:
        try:
            folder = os.getcwd()
        except OSError:  # it has been deleted
            folder = ""
        return cls((_RUN, os.getpid()), folder, (*origin.path,), origin.transforms)


class Bundle(NamedTuple):
    files: dict[str, str]  # of the modules, by name. A namespace package has none.
    texts: dict[str, bytes]  # by file. The compiler reads those of functions that travel by value too.


class Bundler:
    def __init__(self) -> None:
        self._given = Bundle({}, {})

    def news(self, code_files: Iterable[str]) -> Bundle:
        """The modules that have been imported so far, and those that an `import` in any of them names."""
        loaded = [name for name in sys.modules.copy() if is_project_module(name) and is_importable(name)]
        files = own_modules({name: str(sys.modules[name].__file__) for name in loaded})
        roots = {file: "" for file in code_files if is_project_file(file)}
        roots |= {file: sys.modules[name].__package__ or "" for name, file in files.items()}
        unloaded = (each for each in Modules(sys.path).imported_by(roots) if each[0] not in sys.modules)
        files |= own_modules(dict(unloaded))
        news = Bundle({}, {})
        for file in {*roots, *files.values()} - self._given.texts.keys():
            with suppress(OSError):  # a notebook's cell travels with its code
                news.texts[file] = Path(file).read_bytes()
        self._given.texts.update(news.texts)
        for name, file in files.items():
            if file in self._given.texts and name not in self._given.files:
                news.files[name] = file
                news.files.update({each: "" for each in packages_of(name) if each not in files})
        self._given.files.update(news.files)
        return news


def packages_of(name: str) -> list[str]:
    return [name[:n] for n, each in enumerate(name) if each == "."]


def own_modules(files: dict[str, str]) -> dict[str, str]:
    """Without the packages that a worker needs installed: those with native code, or from pip."""
    native = {
        name.partition(".")[0]
        for name, module in (sys.modules.copy() if files else {}).items()
        if "." in name and str(getattr(module, "__dict__", {}).get("__file__")).endswith(_NATIVE)
    }
    return {
        name: file
        for name, file in files.items()
        if name.partition(".")[0] not in native and not _is_installed(name, file)
    }


def _is_installed(name: str, file: str) -> bool:
    folder, top = os.path.dirname(file), name.partition(".")[0]
    for _ in range(name.count(".") + (os.path.basename(file) == "__init__.py")):
        folder = os.path.dirname(folder)
    return top in _installed_in(folder)


@lru_cache(maxsize=256)
def _installed_in(folder: str) -> set[str]:
    """The packages and modules of a `pip install --target`."""
    records = (each.read_text(errors="replace") for each in Path(folder).glob("*.dist-info/RECORD"))
    return {line.split(",")[0].split("/")[0].removesuffix(".py") for each in records for line in each.split()}
