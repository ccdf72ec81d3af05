import functools
import inspect
import linecache
import threading

import pytest

import spar


def on_other_threads(threads):
    return bool(threads) and threading.get_ident() not in threads


def test_a_closure_keeps_its_cells_defaults_and_name():
    calls = 0

    @spar.parallel
    def collect(count: int = 3, *, scale=2):
        """The doc."""
        nonlocal calls
        calls += 1
        found = {}
        with spar.to_stream():
            for i in range(count):
                with spar.stage(replicate=2):
                    thread = threading.get_ident()
                found[i * scale] = thread
        return found

    found = collect()
    assert (list(found), calls) == ([0, 2, 4], 1)
    assert on_other_threads(found.values())
    assert (collect.__name__, collect.__doc__) == ("collect", "The doc.")
    assert str(inspect.signature(collect)) == "(count: int = 3, *, scale=2)"


class Base:
    def where(self):
        return threading.get_ident()


class Child(Base):
    @spar.parallel
    def threads(self):
        self.__found = []
        with spar.to_stream():
            for __i in range(3):
                with spar.stage(replicate=2):
                    if __i:
                        __thread = super().where()
                if __i:
                    self.__found.append(__thread)
        return self.__found


def test_a_method_has_private_names_and_super():
    assert on_other_threads(Child().threads())


CELL = """\
@sp.parallel
def thread():
    with sp.to_stream():
        for i in range(1):
            with step(replicate=2):
                found = threading.get_ident()
    return found
"""


def run_cell(monkeypatch, name, shown):
    monkeypatch.setitem(linecache.cache, name, (len(shown), None, shown.splitlines(True), name))
    names = {"sp": spar, "step": spar.stage, "threading": threading}
    exec(compile(CELL, name, "exec"), names)
    return names["thread"]()


def test_a_notebook_cell_needs_no_import(monkeypatch):
    assert on_other_threads([run_cell(monkeypatch, "<cell 1>", CELL)])


@pytest.mark.parametrize("shown", ["", CELL.replace("range(1)", "range(2)")], ids=["missing", "changed"])
def test_without_its_source_a_function_runs_sequentially(monkeypatch, shown):
    with pytest.warns(spar.PerformanceWarning, match="runs sequentially"):
        assert run_cell(monkeypatch, "<cell 2>", shown) == threading.get_ident()


def test_a_function_without_markers_is_left_alone():
    assert spar.parallel(on_other_threads) is on_other_threads


def test_it_must_be_the_innermost_decorator():
    with pytest.raises(spar.AnnotationError, match="directly above"):
        spar.parallel(functools.cache(on_other_threads))


def test_an_async_stream_is_refused():
    async def consume(items):
        with spar.to_stream():
            for item in items:
                with spar.stage():
                    await item

    with pytest.raises(spar.AnnotationError, match="asynchronous"):
        spar.parallel(consume)
