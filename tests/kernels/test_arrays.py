"""Indexing, layouts, slices, rows, and which loops are proved independent."""

import numpy as np
import pytest

import spar

RNG = np.random.default_rng(2)
GRID = RNG.integers(0, 1000, (40, 70)).astype(np.int32)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        np.asfortranarray,
        lambda a: a[::-1, ::-1],
        lambda a: a[:, ::2],
        lambda a: a[:, ::7],
        lambda a: np.broadcast_to(a[3], a.shape),
        lambda a: np.rec.fromarrays([a.astype("u1"), a])["f1"].view(np.ndarray),
    ],
)
def test_any_strides_and_the_gaps_of_a_view_stay(oracle, view):
    def run(grid):
        src = view(grid)
        canvas = np.full((80, 3 * src.shape[1]), -1, np.int32)
        dst = canvas[::2, ::-3]
        with spar.pure():
            for r in range(src.shape[0]):
                for c in range(src.shape[1]):
                    dst[r, c] = src[r, c] * 2 + r
        return canvas

    oracle.same(run, GRID)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]
)
def test_every_dtype_is_loaded_and_stored(oracle, dtype):
    def run(a, order):
        out = np.zeros((4, len(a)), a.dtype)
        with spar.pure():
            for i in range(len(a)):
                out[0, i] = a[i]
                out[1, i] = a[order[i]]
                out[2, i] = a[i - 5]
                if i % 3:
                    out[3, i] = a[-1 - i]
        return out

    oracle.same(run, RNG.integers(0, 100, 5000).astype(dtype), RNG.permutation(5000))


def test_stencils_at_the_border(oracle):
    def run(image):
        height, width = image.shape
        out = np.zeros((3, height, width), np.int64)
        with spar.pure():
            for y in range(height):
                for x in range(width):
                    for dy in range(-1, 2):
                        for dx in (-1, 0, 1):
                            out[0, y, x] += image[
                                min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)
                            ]
                            out[1, y, x] += image[(y + dy) % height, (x + dx) % width]
                            if 0 <= y + dy < height and 0 <= x + dx < width:
                                out[2, y, x] += image[y + dy, x + dx]
        return out

    oracle.same(run, GRID)
    assert not oracle.launches[0][3], "range analysis should have removed every check"


def test_rows_slices_and_their_arithmetic(oracle):
    def run(rgb, points, weights):
        out, sums = np.zeros(rgb.shape, np.uint8), np.zeros((len(points), 8))
        blocks = np.zeros(len(points) * 6, np.int64)
        with spar.pure():
            for y in range(rgb.shape[0]):
                for x in range(rgb.shape[1]):
                    r, g, b = rgb[y, x]
                    out[y, x] = (b, g // 2, r) if x % 2 else rgb[y, x] // 3 + 1
        with spar.pure():
            for i in range(len(points)):
                offset = points[i] - points[0]
                window = points[max(i - 2, 0) : i + 3, 1:-1]
                sums[i, :4] = (
                    np.dot(offset, weights),
                    (offset * offset).sum(),
                    window.max(),
                    np.min(window.T[0]),
                )
                sums[i, 4:] = (
                    window.size,
                    len(window),
                    max(points[i]),
                    sum(points[i, ::-3]) + points[i] @ weights,
                )
                sums[i] *= 2
                sums[i, 0] += np.abs(offset).astype(np.int8).sum() + window.mean() * window.size // 1e9
                blocks[i * 6 : i * 6 + 5] = i
        return out, sums, blocks

    rgb = RNG.integers(0, 256, (9, 50, 3)).astype(np.uint8)
    oracle.same(run, rgb, RNG.integers(-9, 9, (77, 11)) * 1.0, np.arange(11.0))


def test_lists_and_tuples_are_read(oracle):
    def run(codes, table, long_tuple):
        out = np.zeros((len(codes), 3))
        with spar.pure():
            for i in range(len(codes)):
                out[i] = table[codes[i]]
                out[i, 0] += codes[-i] // 2 + long_tuple[i % 50] + sum(table[i % 3][1:]) + (i in codes[:20])
        return out

    oracle.same(
        run, [n * 7 % 12 for n in range(99)], [(n / 2, 1.0, -n * 1.0) for n in range(12)], tuple(range(50))
    )


INDEPENDENT = {
    "in place": lambda a, i: (i, i),
    "even from odd": lambda a, i: (2 * i, 2 * i + 3),
    "two halves": lambda a, i: (i + 200, i),
    "backwards": lambda a, i: (-1 - i, -1 - i),
}
DEPENDENT = {
    "from the one before": lambda a, i: (i + 1, i),
    "from the one after": lambda a, i: (i, i + 1),
    "mirrored": lambda a, i: (i, 149 - i),
    "halved": lambda a, i: (i // 2, i // 2),
    "one cell": lambda a, i: (7, 7),
    "wrapping round": lambda a, i: (i * 4 - 300, i * 4 - 300),
    "from the data": lambda a, i: (a[i] % 5, i),
}


@pytest.mark.parametrize("name", [*INDEPENDENT, *DEPENDENT])
def test_independence_is_proved_or_the_loop_runs_in_order(oracle, name):
    def run(a, cells):
        with spar.pure():
            for i in range(150):
                to, source = cells(a, i)
                a[to] = a[source] * 3 % 1001 + i

    oracle.same(
        run, np.arange(400), (INDEPENDENT | DEPENDENT)[name], warns="in order" if name in DEPENDENT else None
    )
    assert not oracle.interpreted


def test_only_the_independent_levels_of_a_nest_are_joined(oracle):
    def flat(out, width):
        with spar.pure():
            for y in range(30):
                for x in range(40):
                    out[y * width + x] += y * x

    def running_sum(a):
        with spar.pure():
            for y in range(len(a)):
                for x in range(1, a.shape[1]):
                    a[y, x] += a[y, x - 1]

    oracle.same(flat, np.zeros(1300, np.int64), 40)
    assert oracle.launches[0][1].levels == 2
    oracle.same(running_sum, GRID)
    assert oracle.launches[0][1].levels == 1
    oracle.same(flat, np.zeros(1300, np.int64), 39, warns="in order")


@pytest.mark.parametrize("shift", [slice(None, -1), slice(None, None, -1)])
def test_views_that_overlap_run_in_order(oracle, shift):
    def bump(dst, src):
        with spar.pure():
            for i in range(len(dst)):
                dst[i] = src[i] + 1

    def run(line, bump):
        bump(line[1:], np.zeros(len(line), np.int64))
        bump(line, line)
        bump(line[::2], line[1::2])
        bump(line[1:], line[shift])

    compiled = spar.parallel(bump)
    (_, (want,)), (_, (got,)) = oracle.both(
        lambda a: run(a, bump), np.arange(500), compiled=lambda a: run(a, compiled)
    )
    assert got.tolist() == want.tolist()
    assert [schedule.in_order for _, schedule, *_ in oracle.launches] == [False, False, False, True]
    assert len(oracle.warnings) == 1 and "shares memory" in oracle.warnings[0]


def test_shared_vouches_for_a_scatter(oracle):
    def run(order):
        out = np.full(len(order) + 50, -1)
        with spar.pure(shared=(out,)):
            for i in range(len(order)):
                out[order[i]] = i
        return out

    oracle.same(run, RNG.permutation(300))


def test_large_arrays_wholly_and_partly_written(oracle):
    def run(a):
        whole, part, inner = np.empty_like(a), np.full(a.shape, 7.0), np.full(a.shape, 9.0)
        with spar.pure():
            for y in range(a.shape[0]):
                for x in range(a.shape[1]):
                    whole[y, x] = a[y, x] = a[y, x] + 1
                    if (x + y) % 3:
                        part[y, x] = x
        with spar.pure():
            for y in range(1, a.shape[0] - 1):
                for x in range(2, a.shape[1] - 2):
                    inner[y, x] = a[y - 1, x] - a[y, x + 2]
        return whole, part, inner

    oracle.same(run, RNG.random((150, 300)))
