"""One caller's modules and folder on a worker, which outlives it and may serve others at the same time.

The modules are imported from the caller's text, and stand in `sys.modules` only while its streams run. So
neither an earlier version of a module nor another caller's settings in it can be met.
"""

from __future__ import annotations

import linecache
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from spar.loader import compile_parallel, compile_plain, is_project_module
from spar.runtime.cluster.bundle import Bundle, Caller, own_modules, packages_of

_turns = threading.Condition()
_settled = ExitStack()  # in the folder and the path of the callers whose batches are running
_installed: list[Workspace] = []
_waiting: list[tuple[Workspace, int]] = []  # with the thread, in the order of arrival


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, source: bytes, transforms: bool) -> None:
        super().__init__(name, file)
        self._source, self._transforms = source, transforms and b"spar" in source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        return (compile_parallel if self._transforms else compile_plain)(self._source, self.path)


def _leave_path(entry: str) -> None:
    with suppress(ValueError):  # a stage has taken it out
        sys.path.remove(entry)


class Workspace:
    def __init__(self, caller: Caller) -> None:
        self._transforms, self._bundle = caller.transforms, Bundle({}, {})
        self._folder = caller.folder if os.access(caller.folder, os.X_OK) else ""  # for relative paths
        self._path = caller.path
        self._modules: dict[str, ModuleType] = {}  # its own while it is away, and else those in their place
        self._others: set[str] = set()  # that its stages have imported from the worker's own files
        self._threads: set[int] = set()

    def agrees_with(self, bundle: Bundle) -> bool:
        pairs: Any = zip(self._bundle, bundle, strict=True)
        return all(own.get(key, value) == value for own, new in pairs for key, value in new.items())

    @contextmanager
    def entered(self, additions: Sequence[Bundle]) -> Iterator[None]:
        """Waits for the batches of any caller with another folder or path, or modules of the same names."""
        own, names = (self, threading.get_ident()), {name for each in additions for name in each.files}
        with _turns:
            _waiting.append(own)
            try:
                _turns.wait_for(lambda: self._may_enter(names, _waiting.index(own)))
                for other in self._rivals(_installed, names):
                    other.withdraw()
                self._install(additions)
                if not any(each._threads for each in _installed):
                    self._settle()
                self._threads.add(own[1])
            finally:
                _waiting.remove(own)
                _turns.notify_all()
        try:
            yield
        finally:
            with _turns:
                self._threads.remove(own[1])
                if not any(each._threads for each in _installed):
                    with suppress(OSError):
                        _settled.close()
                _turns.notify_all()

    def _settle(self) -> None:
        for entry in self._path:
            if entry not in sys.path:
                sys.path.append(entry)
                _settled.callback(_leave_path, entry)
        if self._folder:
            with suppress(OSError):
                _settled.enter_context(chdir(self._folder))

    def _rivals(self, others: Sequence[Workspace], names: set[str]) -> list[Workspace]:
        others = [each for each in others if each is not self]
        names = names.union(self._bundle.files) if others else names
        return [
            each
            for each in others
            if (each._folder, each._path) != (self._folder, self._path) or names & each._bundle.files.keys()
        ]

    def _may_enter(self, names: set[str], place: int) -> bool:
        earlier = self._rivals([each for each, _ in _waiting[:place]], names)
        return not earlier and not any(each._threads for each in self._rivals(_installed, names))

    def _install(self, additions: Sequence[Bundle]) -> None:
        is_away = self not in _installed
        if not (is_away or additions):
            return
        present = set() if is_away else {*self._present()}
        for bundle in additions:
            self._bundle.files.update(bundle.files)
            self._bundle.texts.update(bundle.texts)
        displaced = {name: sys.modules.pop(name) for name in self._present() if name not in present}
        if is_away:
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            _installed.append(self)
            self._modules = {}
        self._modules |= displaced
        for file, source in self._bundle.texts.items():
            with suppress(SyntaxError, ValueError):  # of its encoding, which only an import would mind
                lines = [line + "\n" for line in decode_source(source).removesuffix("\n").split("\n")]
                linecache.cache[file] = len(source), None, lines, file

    def _present(self) -> list[str]:
        """The names in `sys.modules` that are the caller's."""
        files = self._bundle.files
        return [
            name
            for name in (sys.modules.copy() if files else ())
            if name in files or any(map(files.get, packages_of(name)))
        ]

    def withdraw(self) -> None:
        """Leaves the worker as it was found, unless a batch is running."""
        with _turns:
            if self in _installed and not self._threads:
                imported = filter(is_project_module, self._others)
                others = {name: str(sys.modules[name].__file__) for name in imported}
                own = {name: sys.modules.pop(name) for name in {*self._present(), *own_modules(others)}}
                sys.modules.update(self._modules)
                self._modules = own
                sys.meta_path.remove(self)
                _installed.remove(self)
                for file in {*self._bundle.texts}.difference(*(each._bundle.texts for each in _installed)):
                    linecache.cache.pop(file, None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (file := self._bundle.files.get(name)) is None:
            if threading.get_ident() in self._threads:
                self._others.add(name)
            return None
        if not file:
            found = PathFinder.find_spec(name, path)
            return found if found and not found.origin else ModuleSpec(name, None, is_package=True)
        loader = _Loader(name, file, self._bundle.texts[file], self._transforms)
        folders = [os.path.dirname(file)] if file.endswith(("/__init__.py", "\\__init__.py")) else None
        return spec_from_file_location(name, file, loader=loader, submodule_search_locations=folders)
