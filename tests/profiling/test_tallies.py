import numpy as np
import pytest

from spar.profiling import units
from spar.profiling.tallies import Bins, Histogram, Pauses

seeds = pytest.mark.parametrize("seed", range(5))


@seeds
def test_percentiles_match_numpy(seed):
    random, histogram = np.random.default_rng(seed), Histogram()
    values = random.lognormal(-6, 2, random.integers(1, 3000))
    for part in np.array_split(values, 7):
        histogram.add(part)
    expected = np.percentile(values, [50, 95, 99, 100], method="inverted_cdf")
    assert [*vars(histogram.latency()).values()] == pytest.approx(expected, rel=0.003)


@seeds
def test_bins_lose_nothing_as_they_widen(seed):
    random, spans, points = np.random.default_rng(seed), Bins(16, 0.01), Bins(16, 1)
    starts, values = np.sort(random.uniform(0, 50, 200)), random.random(200)
    ends = starts + random.exponential(1, 200)
    for part in np.array_split(np.arange(200), 9):
        spans.add_spans(starts[part], ends[part])
        points.add(part, values[part])
    line = spans.density(ends.max())
    edges = np.minimum(np.arange(len(line.values) + 1) * line.step, ends.max())[:, None]
    assert line.values == pytest.approx(
        np.diff((edges.clip(starts, ends) - starts).sum(1)) / np.diff(edges[:, 0]), 1e-3
    )
    groups = [values[n : n + 16] for n in range(0, 200, 16)]
    assert points.density(200).values == pytest.approx([each.mean() for each in groups], 1e-3)
    assert points.maxima(200).values == pytest.approx([each.max() for each in groups], 1e-3)


@seeds
def test_overlapping_pauses_count_once(seed):
    random, pauses, counts = np.random.default_rng(seed), Pauses(), np.ones(200)
    for start, length in random.integers(0, (180, 20), (12, 2)).tolist():
        pauses.add(start, start + length)
        counts[start : start + length] = 0
    starts, ends = np.sort(random.integers(0, 200, (2, 50)), axis=0)
    assert pauses.net(starts, ends) == pytest.approx(
        [counts[a:b].sum() for a, b in zip(starts, ends, strict=True)]
    )
    assert pauses.seconds == 200 - counts.sum()


def test_many_pauses_keep_their_total():
    pauses = Pauses(*[(3 * n, 3 * n + 1) for n in range(600)])
    assert (pauses.seconds, len(pauses.spans)) == (600, Pauses.MOST)


def test_rounding_moves_on_to_the_next_unit():
    assert [*map(units.duration, (0, 0.00099996, 0.0123456, 1234.5))] == ["0", "1 ms", "12.3 ms", "1,230 s"]
    assert [*map(units.brief, (0, 99.96, 999.9, 45678))] == ["0", "100", "1k", "45.7k"]
