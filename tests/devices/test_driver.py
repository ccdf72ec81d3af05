"""The driver layer, on every accelerator that this machine has."""

import gc
import re
import sys
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import spar
from spar.devices.base import address
from spar.devices.driver import OutOfMemory
from spar.devices.prelude import MOST_SLABS, PRELUDES
from spar.devices.signature import parameters_of
from tests.processes import python

PAGE = (Path(__file__).parents[2] / "docs/driver.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
SOURCE = """
DEVICE i32 twice(i32 x) { return 2 * x; }

KERNEL void add(GLOBAL i32* cells, i32 amount) { cells[GLOBAL_ID(0)] += twice(amount) / 2; }

KERNEL void ids(GLOBAL i32* out, GLOBAL u32* count) {
  i64 cell = 0;
  for (i32 axis = 2; axis >= 0; axis--) cell = cell * BLOCK_COUNT(axis) * BLOCK_SIZE(axis) + GLOBAL_ID(axis);
  for (i32 axis = 0; axis < 3; axis++) out[3 * cell + axis] = 100 * BLOCK_ID(axis) + THREAD_ID(axis);
  ATOMIC_ADD(count, 1u);
}

KERNEL void numbers(GLOBAL float* out, i8 a, u16 b, const int c, /* wide, */ i64 d, float e) {
  out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e;
}

KERNEL void arithmetic(GLOBAL float* cells) {
  GLOBAL float* x = cells + 3 * GLOBAL_ID(0);
  float a = x[0], b = x[1], c = x[2];
  x[0] = a * b + c; x[1] = a / b; x[2] = sqrt(c);
}

KERNEL void store(SLABS i64 start, i64 index, i64 value) { ((GLOBAL i64*)AT(start))[index] = value; }

KERNEL void spin(GLOBAL volatile u32* stop, GLOBAL u32* seen, i64 patience) {
  u32 word = 0;
  for (i64 n = 0; n < patience && !word; n++) word = *stop;
  *seen = word;
}
"""


def accelerators():
    return spar.devices()[1:]


@pytest.fixture(params=accelerators(), ids=lambda device: device.name)
def device(request):
    return request.param


@pytest.fixture
def opencl():
    return (spar.devices.accelerators("opencl") or pytest.skip("no OpenCL device"))[0]


def upload(queue, array):
    memory = queue.device.allocate(array.shape, array.dtype)
    queue.copy(memory, array)
    return memory


def download(queue, memory, dtype):
    array = np.empty(memory.nbytes, np.uint8).view(dtype)
    queue.copy(array, memory)
    queue.wait()
    return array


def test_importing_spar_imports_no_driver():
    heavy = "{'numpy', 'cupy', 'pyopencl', 'llvmlite', 'libcst', 'rich'}"
    assert (
        python(f"import sys, spar; print(callable(spar.devices), {heavy} & set(sys.modules))")
        == "True set()\n"
    )


def test_the_list_starts_with_the_cpu():
    cpu, *others = spar.devices()
    assert cpu.name == "cpu" and cpu.model
    for each in others:
        assert each is spar.devices.accelerator(each.kind, each.index)
        assert each.name == f"{each.kind}:{each.index}" and each.model in repr(each)
        assert 0 < each.largest_allocation <= each.memory_bytes


def test_a_missing_device_is_explained(device):
    for index in (99, -1):
        with pytest.raises(spar.DeviceError, match=f"no {device.kind}:{index}: .*{device.name}"):
            spar.devices.accelerator(device.kind, index)
    with pytest.raises(spar.DeviceError, match="no kind of accelerator"):
        spar.devices.accelerator("metal")


def test_the_manuals_example():
    assert python(EXAMPLE) == "".join(f"{each.name} 499500.0\n" for each in accelerators())


def test_the_kernels_compile_with_nvrtc():
    nvrtc = pytest.importorskip("spar.devices.cuda.nvrtc")
    assert b"block_sums" in nvrtc.compile_source(PRELUDES["cuda"] + EXAMPLE.split('"""')[1], 90).code
    assert b"arithmetic" in nvrtc.compile_source(PRELUDES["cuda"] + SOURCE, 90).code
    with pytest.raises(spar.DeviceError, match=r"kernel.cu\(3\).*oops"):
        nvrtc.compile_source(PRELUDES["cuda"] + "\nKERNEL void f() {\n oops; }", 90)


@pytest.mark.parametrize("shape", [(3, 5), (), (0, 2), (2**20,)])
def test_copies(device, shape):
    queue, array = device.queue(), np.random.default_rng(0).random(shape)
    array.flags.writeable = False
    second = device.allocate(array.nbytes)
    queue.copy(second, upload(queue, array))
    queue.copy(second, second)
    assert download(queue, second, np.float64).tobytes() == array.tobytes()
    assert queue.is_done()


def test_raw_copies_take_offsets(device):
    queue, first, second, host = device.queue(), device.allocate(64), device.slab(64), device.pinned(128)
    host[:] = np.arange(128)
    want = host[:64].copy()
    queue.raw_upload(first.address, address(host), 64)
    queue.raw_clear(first.address + 3, 2)
    queue.raw_clear(first.address + 16, 8)
    queue.raw_move(second.address + 8, first.address + 1, 40)
    queue.raw_download(address(host) + 64, second.address + 9, 39)
    queue.follow_user()
    queue.wait()
    want[3:5] = want[16:24] = 0
    assert host[64:104].tolist() == [*want[2:41], 103]


def test_a_view_keeps_pinned_memory(device):
    view = device.pinned(2**22)[-8:].view(np.int64)
    gc.collect()
    view[0] = 7
    queue = device.queue()
    assert download(queue, upload(queue, view), np.int64) == [7]
    assert device.pinned(0).shape == (0,)


def test_thread_ids(device):
    queue, blocks, threads = device.queue(), (2, 3, 2), (4, 2, 3)
    out, count = device.allocate((6, 6, 8, 3), np.int32), upload(queue, np.zeros(1, np.uint32))
    queue.launch(kernel := device.compile(SOURCE, "ids"), blocks, threads, out, count)
    queue.launch(kernel, (2, 0), threads, out, count)
    place = np.indices((6, 6, 8))[::-1].reshape(3, -1).T
    assert (download(queue, out, np.int32).reshape(-1, 3) == 100 * (place // threads) + place % threads).all()
    assert download(queue, count, np.uint32) == [288]


def test_missing_axes_have_size_one(device):
    queue, kernel = device.queue(), device.compile(SOURCE, "ids")
    for blocks, threads in [((2, 3), 4), (4, (2, 3))]:
        count = upload(queue, np.zeros(1, np.uint32))
        queue.launch(kernel, blocks, threads, device.allocate((24, 3), np.int32), count)
        assert download(queue, count, np.uint32) == [24]


def test_numbers_take_their_parameters_types(device):
    queue, out = device.queue(), device.allocate(5, np.float32)
    queue.launch(device.compile(SOURCE, "numbers"), 1, 1, out, -3, np.int64(65535), True, 2**40, 0.5)
    assert download(queue, out, np.float32).tolist() == [-3, 65535, 1, 2**40, 0.5]


def test_arithmetic_is_numpys(device):
    queue, cells = device.queue(), np.random.default_rng(0).random((4096, 3), np.float32) + 0.5
    queue.launch(device.compile(SOURCE, "arithmetic"), 64, 64, memory := upload(queue, cells))
    a, b, c = cells.T
    want = np.stack([a * b + c, a / b, np.sqrt(c)], 1).ravel()
    assert (download(queue, memory, np.float32) == want).all()
    queue.launch(device.compile(SOURCE, "arithmetic", fastmath=True), 64, 64, memory := upload(queue, cells))
    assert download(queue, memory, np.float32) == pytest.approx(want, rel=1e-5)


def test_kernels_reach_slabs_by_address(device):
    queue, kernel = device.queue(), device.compile(SOURCE, "store")
    for value in range(MOST_SLABS + 2):  # numbers are reused, for other buffers
        slabs = [device.slab(16) for _ in range(3)]
        for n, slab in enumerate(slabs):
            queue.raw_launch(kernel, (1,), (1,), [slab.address + 8, 0, np.int64(n)])
            queue.launch(kernel, 1, 1, slab.address - 800, 100, value)
        assert [download(queue, slab, np.int64).tolist() for slab in slabs] == [[value, n] for n in range(3)]


def test_opencl_runs_out_of_slabs(opencl):
    slabs = []
    with pytest.raises(OutOfMemory, match="slabs"):
        for _ in range(MOST_SLABS + 1):
            slabs.append(opencl.slab(8))
    freed = slabs.pop().address
    assert opencl.slab(8).address == freed
    slabs.clear()


def test_memory_runs_out_at_allocation(device):
    with pytest.raises(OutOfMemory, match=device.name):
        device.allocate(2**70)
    held, size = [], min(device.largest_allocation, device.memory_bytes // 5)
    with pytest.raises(OutOfMemory, match=device.name):
        for _ in range(device.memory_bytes // size + 1):
            held.append(device.allocate(size))
    held.pop().free()
    device.allocate(size)
    held.clear()


def test_a_signal_reaches_a_running_kernel(device):
    queue, kernel, seen = device.queue(), device.compile(SOURCE, "spin"), device.allocate(4)
    patience = 10**8 if device.is_gpu else 3 * 10**10  # some ten seconds
    for _ in range(2):  # a new signal is clear, and the first launch may spend the time compiling
        queue.launch(kernel, 1, 1, signal := device.signal(), seen, patience)
        with ThreadPoolExecutor(1) as pool:
            was_done, waiting = queue.is_done(), pool.submit(queue.wait)
            time.sleep(0.2)
            was_done |= waiting.done()
            signal.set()
            waiting.result()
        assert not was_done
        assert download(queue, seen, np.uint32) == [1]


def test_the_signal_of_a_discrete_opencl_device(opencl):
    from spar.devices.opencl.driver import CopiedSignal

    queue, signal, seen = opencl.queue(), CopiedSignal(opencl), opencl.allocate(4)
    kernel, deadline = opencl.compile(SOURCE, "spin"), time.monotonic() + 30

    def look():
        queue.launch(kernel, 1, 1, signal, seen, 1)
        return download(queue, seen, np.uint32)[0]

    assert look() == 0
    signal.set()
    while look() != 1:
        assert time.monotonic() < deadline


def test_operands_live_until_the_wait(device):
    queue, array, result = device.queue(), np.ones(64, np.int32), np.empty(64, np.int32)
    memory, alive = upload(queue, array), weakref.ref(array)
    queue.launch(device.compile(SOURCE, "add"), 1, 64, memory, 1)
    queue.copy(result, memory)
    memory.free()
    del array
    assert alive() is not None
    queue.wait()
    assert alive() is None and (result == 2).all()


def test_a_dropped_queue_finishes(device):
    queue, result = device.queue(), device.pinned(2**22)
    queue.copy(result, upload(queue, np.ones(2**22, np.uint8)))
    del queue
    assert result.all()


@pytest.mark.parametrize("is_shared", [False, True])
def test_threads_share_a_kernel(device, is_shared):
    kernel, shared = device.compile(SOURCE, "add"), device.queue()

    def work(amount):
        queue = shared if is_shared else device.queue()
        for _ in range(10):
            memory = upload(queue, np.zeros(64, np.int32))
            for _ in range(20):
                queue.launch(kernel, 2, 32, memory, amount)
            assert (download(queue, memory, np.int32) == 20 * amount).all()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)


def test_bad_copies_are_refused(device):
    queue, memory, freed = device.queue(), device.allocate(4, np.int32), device.allocate(16)
    freed.free()
    for target, source, message in [
        (memory, np.zeros(5, np.int32), "source has 20 bytes, but the target has 16"),
        (memory, np.zeros(4, np.float32), "source holds float32, but the target holds int32"),
        (memory, np.zeros(8, np.int32)[::2], "source is not C-contiguous"),
        (np.zeros((2, 2), np.int32).T, memory, "target is not C-contiguous"),
        (np.frombuffer(bytes(16), np.int32), memory, "read-only"),
        (np.empty(2, object), memory, "Python objects"),
        (memory, [1, 2, 3, 4], "is a list"),
        (np.zeros(4), np.zeros(4), "neither side"),
        (memory, freed, "source is memory that has been freed"),
    ]:
        with pytest.raises(spar.DeviceError, match=message):
            queue.copy(target, source)


def test_bad_sizes_are_refused(device):
    for size in (-1, 1.5, (-2, -2), "8", None):
        for allocate in (device.allocate, device.slab, device.pinned):
            with pytest.raises(spar.DeviceError, match="the size cannot be"):
                allocate(size)


def test_bad_launches_are_refused(device):
    queue, kernel = device.queue(), device.compile(SOURCE, "add")
    memory, freed = device.allocate(4), device.allocate(4)
    freed.free()
    hidden = device.compile("#define ALL i32 a, i32 b\nKERNEL void f(ALL) {}", "f")
    for arguments, message in [
        ((kernel, 1, 1, memory), r"`add\(GLOBAL i32\* cells, i32 amount\)` takes 2 arguments, not 1"),
        ((kernel, 1, 1, np.zeros(1, np.int32), 1), "cells` cannot be a NumPy array: pass memory"),
        ((kernel, 1, 1, 0, 1), "cells` cannot be 0"),
        ((kernel, 1, 1, freed, 1), "has been freed"),
        ((kernel, 1, 1, memory, memory), "amount` cannot be <4 bytes"),
        ((kernel, 1, 1, memory, 1.5), "whole number"),
        ((kernel, 1, 1, memory, np.int64(2**31)), "fits int32"),
        ((kernel, 1, kernel.most_threads + 1, memory, 1), f"1 to {kernel.most_threads} threads"),
        ((kernel, 1, 0, memory, 1), "threads cannot be 0"),
        ((kernel, -1, 1, memory, 1), "blocks cannot be -1"),
        ((kernel, (1, 2**16), 1, memory, 1), "blocks cannot be"),
        ((kernel, (1, 1, 1, 1), 1, memory, 1), "one to three"),
        (("add", 1, 1, memory, 1), "what `compile` returned"),
        ((hidden, 1, 1, 1, 2), "without macros"),
    ]:
        with pytest.raises(spar.DeviceError, match=message):
            queue.launch(*arguments)


def test_another_devices_things_are_refused(opencl):
    code = """
import numpy as np, pytest, spar
*_, first, second = spar.devices()
queue, source = first.queue(), "KERNEL void f(GLOBAL u32* x) {}"
for mistake in (
    lambda: queue.copy(second.allocate(8), np.zeros(1)),
    lambda: queue.launch(second.compile(source, "f"), 1, 1, first.allocate(8)),
    lambda: queue.launch(first.compile(source, "f"), 1, 1, second.signal()),
):
    with pytest.raises(spar.DeviceError, match=f"belongs to {second.name}, but the queue to {first.name}"):
        mistake()
"""
    if len(accelerators()) < 2 and "Portable" not in opencl.handle.platform.name:
        pytest.skip("needs two devices, or PoCL")
    python(code, POCL_DEVICES="pthread pthread")


def test_compile_errors_give_the_users_line(device):
    with pytest.raises(spar.DeviceError, match=r"[:(]3[:)].*oops"):
        device.compile("\nKERNEL void f() {\n oops; }", "f")
    with pytest.raises(spar.DeviceError, match="no `KERNEL void g"):
        device.compile("KERNEL void f() {}", "g")


def test_the_compilers_warnings_stay_quiet(device, capfd):
    with warnings.catch_warnings(action="error"):
        device.compile(f"KERNEL void f(GLOBAL i32* x) {{ x[0] == {time.time_ns() % 2**31}; }}", "f")
    assert capfd.readouterr() == ("", "")


def test_exit_with_work_under_way_is_quiet(device):
    python(f"""
import spar
device = spar.devices.accelerator({device.kind!r}, {device.index})
queue, memory, host, signal = device.queue(), device.slab(2**24), device.pinned(2**24), device.signal()
queue.copy(memory, host)
queue.launch(device.compile({SOURCE!r}, "add"), 64, 64, memory, 1)
queue.copy(host, memory)
""")


def test_cuda_follows_the_users_stream(device):
    if device.kind != "cuda":
        pytest.skip("only CUDA shares memory with CuPy")
    import cupy

    queue, host = device.queue(), device.pinned(8)
    before = cupy.cuda.runtime.getDevice()
    device.reserve_stack(2048)
    assert cupy.cuda.runtime.getDevice() == before and device.resident_threads >= 1024
    with cupy.cuda.Device(device.index), cupy.cuda.Stream(non_blocking=True):
        array = cupy.empty(2**28, np.uint8)
        for value in range(100):
            array.data.memset_async(value, array.nbytes)
        queue.follow_user()
    queue.raw_download(address(host), array.data.ptr, 8)
    queue.wait()
    assert host.tolist() == [99] * 8


@pytest.mark.parametrize(
    "source, want",
    [
        ("KERNEL void f() {}", []),
        ("KERNEL void ff(i8 a) {} // void f(i8 b) {\nKERNEL void f(void) {}", []),
        ("KERNEL void f(SLABS\n  u64 a, GLOBAL u8 b[], real c)\n{}", ["uint64", "*", "None"]),
        ("KERNEL void __launch_bounds__(64) f(const unsigned int a, double b) {}", ["uint32", "float64"]),
        ("KERNEL void f(ALL) {}", None),
        ("KERNEL void f(PAIR(a)) {}", None),
        ("#if A\nKERNEL void f(i8 a) {}\n#else\nKERNEL void f(i64 a) {}\n#endif", None),
    ],
)
def test_parameters_are_read_from_the_source(source, want):
    found = parameters_of(source, "f")
    assert want == (None if found is None else ["*" if p.is_pointer else str(p.dtype) for p in found])


def test_ctrl_c_still_ends_a_blocking_call_after_a_compile(device):
    code = f"""
import signal, threading, spar
signal.signal(signal.SIGINT, signal.default_int_handler)
device = next(each for each in spar.devices() if each.name == {device.name!r})
device.compile("KERNEL void f(GLOBAL i64* x) {{ x[0] = {time.time_ns()}; }}", "f")
threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
try:
    threading.Event().wait()
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python(code) == "interrupted\n"
