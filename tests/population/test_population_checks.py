"""What `spar check` and a stream's hazard check see of the arrays and objects that a population uses."""

import runpy
import subprocess
import sys
import textwrap

import pytest

import spar

MODEL = """\
import numpy as np
import spar
from spar import reduce as together

TABLE, count = np.zeros((6, 2)), 0

class Model:
    def __init__(self, device=None):
        self.grid, self.world = np.zeros((6, 2), int), spar.Population(device)
        self.world.create(Ant, 6, self)

class Agent:
    def __init__(self, index, model):
        self.index, self.model, self.items, self.friend = index, model, [0, 1], self

    def act(self, *args):
        pass

    def rename(self):
        self.index += 1

class Ant(Agent):
    def act(self, out=None):
        global count
{}

"""


def check(tmp_path, body):
    rest = "model = Model()\nmodel.world.each(Ant).act(np.zeros(6))\nprint(model.grid, type(TABLE), count)"
    (tmp_path / "ants.py").write_text(MODEL.format(textwrap.indent(body, " " * 8)) + rest)
    command = [sys.executable, "-m", "spar", "check", "ants.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("out[self.index % 2] += 1", "argument 1"),
        ("TABLE[self.index, :] = TABLE[self.index - 1][0]", "TABLE"),
        ("self.model.grid.T[0, 0] = 1", "Model.grid"),
    ],
)
def test_check_finds_two_visits_that_use_one_cell(tmp_path, body, name):
    status, report = check(tmp_path, body)
    assert status == 1 and f"`{name}`" in report and "the same cell" in report, report


def test_check_accepts_own_cells_copies_and_any_name_for_reduce(tmp_path):
    body = """\
scratch = TABLE[self.index].copy()
scratch[0] = TABLE[self.index].sum()
out[self.index] = scratch[0] + len(self.model.world[Ant][0].items) + (self.items is self.items)
self.items.reverse()
with together():
    self.model.grid[0] += 1
    count += 1"""
    assert check(tmp_path, body) == (0, "Same: the writes of 1 population and the output.\n")


STREAM = """\
@spar.parallel
def run(device, seen):
    model = Model(device)
    world = model.world
    ants, everyone, act = list(world[Ant]), world.each(Agent), world.each(Agent).act
    with spar.to_stream():
        for step in range(3):
            with spar.stage():
                {}
            with spar.stage():
                seen.append({})
"""


def stream(tmp_path, first, second):
    (script := tmp_path / "ants.py").write_text(
        MODEL.format(" " * 8 + "self.model.grid[self.index, 0] += 1") + STREAM.format(first, second)
    )
    return runpy.run_path(str(script))["run"]


@pytest.mark.parametrize("name", ["python", "cpu"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("world.each(Agent).act()", "model.grid.sum()"),
        ("world.each(Ant).act(); some = list(world[Ant])", "some[0].index"),
        ("world.each(Ant).act(); some = [ant for ant in world[Ant][:2]]", "some[0].index"),
        ("world.each(Ant).act(); friend = world[Ant][0].friend", "friend.index"),
        ("world.each(Ant).act()", "ants[step].index"),
        ("world.each(Ant).act(); best = max(world[Ant], key=lambda ant: ant.index)", "best.index"),
        ("world.each(Ant).act(); first, *_ = world[Ant]", "first.index"),
        ("world.each(Ant).act(); one = next(ant for ant in world[Ant] if ant.index)", "one.index"),
        ("everyone.act()", "model.grid.sum()"),
        ("act()", "model.grid.sum()"),
        ("act()", "world.sum(Ant, 'index')"),
        ("world[Ant][0].rename()", "world.sum(Ant, 'index')"),
    ],
)
def test_a_later_stage_may_not_see_what_calls_change(tmp_path, first, second, name):
    with pytest.raises(spar.AnnotationError, match="changed by one stage"):
        stream(tmp_path, first, second)(name, [])


@pytest.mark.parametrize("name", ["python", "cpu"])
def test_a_later_stage_may_see_numbers_and_copies(tmp_path, name):
    first = "world.each(Ant).act(); grid = model.grid.copy(); names = [a.friend.index for a in world[Ant]]"
    stream(tmp_path, first, "grid.sum() + sum(names)")(name, seen := [])
    assert seen == [21, 27, 33]
