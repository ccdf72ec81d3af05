import numpy as np
import pytest

from apps.vector_sums import random_vectors, vector_sums

APP = "vector_sums.py"


def test_sums_do_not_wrap():
    vectors = [np.full(5, -32768, np.int16), np.arange(101, dtype=np.int16), np.empty(0, np.int16)]
    assert vector_sums(vectors) == [(-5 * 2**15, 5 * 2**30), (5050, 338350), (0, 0)]


def test_the_table_agrees_with_numpy(app, tmp_path):
    app.run("--vectors", 4, "--length", 1001, "--seed", 3)
    table = np.genfromtxt(tmp_path / "out/vector_sums.csv", delimiter=",", names=True)
    vectors = np.array(list(random_vectors(4, 1001, 3)), np.int64)
    assert np.array_equal(table["sum"], vectors.sum(axis=1))
    assert np.array_equal(table["sum_of_squares"], (vectors**2).sum(axis=1))
    assert table["mean"] == pytest.approx(vectors.mean(axis=1), abs=1e-4)
    assert table["deviation"] == pytest.approx(vectors.std(axis=1), abs=1e-4)


@pytest.mark.parametrize("length", [1, 5003])
def test_spar_gives_the_same_sums(app, app_device, length):
    arguments = ("--vectors", 37, "--length", length)
    assert app.digest(*arguments, device=app_device) == app.digest(*arguments)


@pytest.mark.parametrize("option", ["--vectors", "--length", "--seed"])
def test_bad_options(app, option):
    assert "must be at least" in app.complaint(option, -1)
