import numpy as np
import pytest

from apps.sort_lists import SORTS, random_lists

APP = "sort_lists.py"


@pytest.mark.parametrize("sort", SORTS)
def test_spar_sorts_each_list(app, app_device, tmp_path, sort):
    app.run("--sort", sort, "--lists", 70, "--length", 45, device=app_device)
    assert np.load(tmp_path / "out/sorted.npy").tolist() == [*map(sorted, random_lists(70, 45, 0))]


def test_bad_options(app):
    assert "must be at least 1" in app.complaint("--length", 0)
