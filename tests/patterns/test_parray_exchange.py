"""A `PArray` stays on its device, and meets NumPy, CuPy, pure loops and streams."""

import functools
import gc
import pickle

import numpy as np
import pytest

import spar
from spar import PArray, devices
from tests.kernels.conftest import has_gpu
from tests.patterns.parray_support import assert_same, numbers


def traffic(gpu):
    return gpu.traffic.uploaded + gpu.traffic.downloaded


def test_a_chain_stays_on_its_device_and_gives_its_memory_back(gpu):
    values = numbers("int64", 100_000)
    PArray(values).sum()
    gc.collect()
    used, array, before = gpu.memory.used, PArray(values), traffic(gpu)
    chain = array.filter(lambda x: x > 0).scan().stencil(lambda w: w[0] - w[-1], "constant")
    assert chain.device == gpu.name and chain[-2] == values[values > 0][-2]
    assert array.scatter(chain, 1).gather(chain).sum() == len(chain)
    assert traffic(gpu) - before < 20_000
    del array, chain
    assert gpu.memory.used - used < 200_000


def test_indexing_and_iteration(device):
    values = numbers("complex64", (6, 4))
    array = PArray(values.astype(">c8"))
    for key in (2, -1, (3, 1), np.s_[1:4], np.s_[4:2], np.s_[-2:, 1], np.s_[::-2], ([1, 1], 2), ...):
        assert_same(array[key], values[key])
    assert_same([*array], [*values])
    assert (len(array), array.shape, array.ndim, array.size, array.dtype) == (6, (6, 4), 2, 24, values.dtype)
    pairs = PArray(np.array([(1, 2.5)], "i1, f4"))
    assert_same([pairs[0], *pairs], [(np.int8(1), np.float32(2.5))] * 2)
    assert_same(np.from_dlpack(PArray(array, "cpu")), values)
    assert_same(pickle.loads(pickle.dumps(array)), values)


def test_equality_and_truth_are_numpys():
    array = PArray([3, 0, 3], "cpu")
    assert (array[array == 3].tolist(), (array != array).any(), bool(PArray([0], "cpu"))) == (
        [3, 3],
        False,
        False,
    )


def test_a_range_of_large_numbers():
    assert PArray(range(0, 2**62 + 1, 2**61), "cpu").tolist() == [0, 2**61, 2**62]


def test_map_and_filter_take_it_as_an_array(watch):
    array = PArray(np.arange(-2, 3))
    with watch.compiled():
        assert_same(spar.map(lambda x, y: x * y, array, array), np.array([4, 1, 0, 1, 4]))
        assert_same(spar.filter(lambda x: x > 0, array), np.array([1, 2]))
    assert spar.map(sum, array.map(lambda x: (x, 1)), device="python") == [-1, 0, 1, 2, 3]


def weigh(array, weights, device=None):
    total, out = 0, np.zeros(len(array), int)
    with spar.pure(device=device):
        for i, row in enumerate(array):
            out[i] = np.dot(row, weights)
            with spar.reduce():
                total += array[i, -1] * array.shape[1]
    return total, out


def overwrite(array):
    with spar.pure():
        for i in range(len(array)):
            array[i] = 0


def test_pure_loops_read_it_in_place(oracle, device):
    values, weights = numbers("int64", (3000, 6)), numbers("int64", 6)
    array = PArray(values).map(lambda x: x + 1)
    assert_same(oracle.same(weigh, array, PArray(weights)), weigh(values + 1, weights))
    assert_same(oracle.same(weigh, array, weights, "cpu"), weigh(values + 1, weights))
    with pytest.raises(TypeError, match="does not support item assignment"):
        spar.parallel(overwrite)(array)
    assert_same(array, values + 1)


def test_a_step_may_read_another_array(watch):
    table = PArray(np.arange(10)).map(lambda x: x * x)
    want = functools.reduce(lambda a, b: (a % 10) ** 2 - b, (np.arange(100) % 10) ** 2, 0)
    with watch.compiled(in_order=True):
        assert PArray.new(100, lambda i: table[i % 10]).reduce(lambda a, b: table[a % 10] - b, 0) == want


def brighten(frames):
    results = []
    with spar.to_stream():
        for number, frame in enumerate(frames):
            image = PArray(frame)
            with spar.stage(replicate=2):
                brighter = image.map(lambda x, gain=number: x * gain)
            with spar.stage(replicate=2):
                sums = np.zeros(len(brighter), int)
                with spar.pure():
                    for y in range(len(brighter)):
                        sums[y] = brighter[y].sum()
            with spar.stage():
                results.append((brighter.max(), sums))
    return results


def test_it_is_a_streams_item(oracle):
    frames = numbers("int64", (20, 8, 16))
    want = [((frame * n).max(), (frame * n).sum(axis=1)) for n, frame in enumerate(frames)]
    assert_same(oracle.same(brighten, frames), want)


@pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")
def test_cupy_arrays_come_and_go_on_the_gpu(monkeypatch):
    import cupy

    monkeypatch.setenv("SPAR_DEVICE", "auto")
    gpu, values = devices.get("cuda", 0), cupy.arange(200_000.0).reshape(400, 500)
    before, array, want = traffic(gpu), PArray(values.T), values.T + 1
    values[:] = 0
    chain = array.map(lambda x: x + 1)
    cupy.from_dlpack(chain)[:] = 0
    with cupy.cuda.Stream(non_blocking=True):
        shared = [cupy.from_dlpack(chain, copy=False) for _ in range(2)]
    del array, chain
    PArray(values).evaluate()  # which would take the memory, had it been given back
    assert shared[0].data.ptr == shared[1].data.ptr and (shared[0] == want).all()
    assert traffic(gpu) - before < 4096
    assert_same(np.from_dlpack(PArray(want), device="cpu"), want.get())
