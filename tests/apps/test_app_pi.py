import math

from apps.pi import is_inside

APP = "pi.py"


def test_each_method_counts_the_same_points(app, app_device, tmp_path):
    app.run("--points", 20_001, "--seed", 3, device=app_device)
    inside = sum(is_inside(3, point) for point in range(20_001))
    rows = [line.split(",") for line in (tmp_path / "out/pi.csv").read_text().splitlines()[1:]]
    assert [(row[0], int(row[2])) for row in rows] == [
        ("map", inside),
        ("filter", inside),
        ("reduction", inside),
    ]
    assert abs(float(rows[0][3]) - math.pi) < 0.05


def test_bad_options(app):
    assert "must be at least 1" in app.complaint("--points", 0)
