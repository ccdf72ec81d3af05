"""The life of a stage's own processes, and whole programs in each way of running them."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from oracle import assert_same, output

import spar

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SCALE = 1
WAIT_FOR = """
import os, time
def wait_for(name):
    deadline = time.monotonic() + 60
    while not os.path.exists(f"{FOLDER}/{name}"):
        assert time.monotonic() < deadline
        time.sleep(0.005)
def announce(name):
    with open(f"{FOLDER}/{name}.draft", "w") as file:
        file.write(str(os.getpid()))
    os.rename(f"{FOLDER}/{name}.draft", f"{FOLDER}/{name}")
"""


def in_folder(program, folder, **names):
    return output(WAIT_FOR + textwrap.dedent(program), FOLDER=str(folder), **names)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def shared_memory():
    links = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
    return [each for each in links if "memfd:spar" in each]


def python(folder, *arguments, **options):
    root = str(Path(spar.__file__).parents[1])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([root, os.environ.get("PYTHONPATH", root)])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, **pipes, **options)


def printed(folder, *arguments):
    with python(folder, *arguments) as process:
        out, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    return out


def test_the_earliest_error_wins_and_busy_workers_end(tmp_path):
    program = """
    with to_stream():
        for i in range(3):
            with stage(replicate=3, executor="process"):
                if i == 0:
                    wait_for("1"), wait_for("2")
                    raise KeyError(i)
                if i == 1:
                    try:
                        announce("1")
                        time.sleep(600)
                    finally:
                        announce("cleaned")
                announce("2")
                sum(range(10**15))  # holds the GIL, and hears no signal
            pass
    """
    with pytest.raises(KeyError):
        in_folder(program, tmp_path)
    assert (tmp_path / "cleaned").exists()
    assert not any(is_running((tmp_path / name).read_text()) for name in "12")
    assert not shared_memory()


@pytest.mark.parametrize(
    ("death", "words"),
    [("os._exit(7)", "exited with status 7"), ("os.kill(os.getpid(), 9)", "was killed by SIGKILL")],
)
def test_a_dead_worker_is_an_error_after_the_earlier_items(death, words, tmp_path):
    program = f"""
    with to_stream():
        for i in range(5):
            with stage(replicate=2, executor="process"), batch(1):
                if i == 0:
                    wait_for("dying")
                    while os.path.exists("/proc/" + open(FOLDER + "/dying").read()):
                        time.sleep(0.005)
                if i == 1:
                    announce("dying")
                    {death}
            DONE.append(i)
    """
    done = []
    with pytest.raises(spar.SparError, match=rf"program\.py:\d+: a worker process of this stage {words}"):
        in_folder(program, tmp_path, DONE=done)
    assert done == [0]
    assert not shared_memory()


def test_no_item_waits_for_a_stalled_source_or_behind_a_slow_item(tmp_path):
    program = """
    def numbers():
        yield 0
        assert arrived.wait(60)
        yield from range(1, 5)
    arrived = threading.Event()
    with to_stream():
        for i in numbers():
            with stage(replicate=2, executor="process"), batch(1):
                if i == 1:
                    wait_for("4")
                announce(str(i))
            arrived.set()
            print(i)
    """
    assert in_folder(program, tmp_path).split() == [*"01234"]


def test_a_batch_that_turns_slow_comes_back_in_order():
    assert_same("""
    import time
    with to_stream():
        for i in range(3000):
            with stage(replicate=2, executor="process"):
                if i in (2000, 2001, 2005):
                    time.sleep(0.11)
                x = i * i
            print(x)
    """)


def test_large_frames_go_both_ways_and_may_be_kept():
    assert_same("""
    kept = []
    with to_stream():
        for i in range(12):
            frame, raw = np.full((700, 1000 + i), i), bytes([i]) * 10**6
            with stage(replicate=2, executor="process"):
                frame[i] += raw[5]
                negative, longer = -frame, raw + b"!"
            kept.append((frame, negative, longer))
    print([(a.sum(), b.sum(), b.flags.writeable, c[-2:]) for a, b, c in kept])
    """)


def test_frames_are_let_go_on_both_sides_without_the_collector():
    program = """
    import functools, gc, weakref
    @functools.cache
    def seen():
        gc.disable()
        return weakref.WeakValueDictionary()
    def alive(key, array):
        seen().setdefault(key, array)
        return len(seen())
    most = 0
    try:
        with to_stream():
            for i in range(120):
                frame = np.zeros(2_000_000)
                with stage(replicate=1, executor="process"), batch(1):
                    result = frame[:5000] + 1
                    count = alive(i, frame)
                most = max(most, count, alive(i, frame), alive(~i, result))
    finally:
        gc.enable()
    print(most)
    """
    assert int(output(program)) < 100


def test_replicas_share_the_cores_and_have_the_callers_surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("SPAR_NUM_WORKERS", "4")
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    program = """
    import os
    seen = set()
    with to_stream():
        for i in range(50):
            with stage(replicate=2, executor="process"):
                names = "SPAR_NUM_WORKERS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
                found = *map(os.environ.get, names), os.getcwd(), hash("text")
            seen.add(found)
    print(len(seen), *found[:-1])
    """
    assert output(program) == f"1 2 2 1 {tmp_path}\n"


@spar.parallel
def scaled(count):
    with spar.to_stream():
        for i in range(count):
            with spar.stage(replicate=1, executor="process"):
                result = i * scale(), os.getpid()
            yield result


def scale():
    return SCALE


def test_an_abandoned_generator_ends_its_workers(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 5)
    results = scaled(10**9)
    (_, worker), (second, _) = next(results), next(results)
    assert second == 5
    assert worker != os.getpid()
    results.close()
    assert not is_running(worker)


BUSY = """
import os, spar
with spar.to_stream():
    for i in range(9):
        with spar.stage(replicate=2, executor="process"):
            print(os.getpid(), flush=True)
            sum(range(10**15))
        pass
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_do_not_outlive_their_parent(number, tmp_path):
    (tmp_path / "app.py").write_text(BUSY)
    with python(tmp_path, "-m", "spar", "run", "app.py", start_new_session=True) as process:
        try:
            workers = [int(process.stdout.readline()) for _ in range(2)]
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            _, errors = process.communicate(timeout=60)  # the workers hold these pipes too
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == -number
    assert errors.count("Traceback") == (number == signal.SIGINT)
    deadline = time.monotonic() + 60
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline


TIDY = """
import os, sys, spar
@spar.parallel
def work():
    with spar.to_stream():
        for i in range(3):
            with spar.stage(replicate=2, executor="process"):
                seen = sys.argv, sys.flags.utf8_mode
    return seen
files = os.listdir("/proc/self/fd")
print(*work(), files == os.listdir("/proc/self/fd"))
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("childless")
"""


def test_no_process_and_no_file_is_left(tmp_path):
    (tmp_path / "app.py").write_text(TIDY)
    assert printed(tmp_path, "-X", "utf8", "app.py", "-x") == "['app.py', '-x'] 1 True\nchildless\n"


MULTIPROCESSING = """
import multiprocessing, spar
from multiprocessing.shared_memory import SharedMemory
with multiprocessing.get_context("fork").Manager() as manager:
    settings, blocks = manager.dict(factor=2), []
    with spar.to_stream():
        for i in range(3):
            block = SharedMemory(create=True, size=1)
            with spar.stage(replicate=1, executor="process"):
                block.buf[0] = i * settings["factor"]
            blocks.append(block)
for block in blocks:
    print(block.buf[0])
    block.unlink()
"""


def test_the_users_manager_and_shared_memory_work_and_outlast_the_workers(tmp_path):
    (tmp_path / "app.py").write_text(MULTIPROCESSING)
    assert printed(tmp_path, "-m", "spar", "run", "app.py").split() == [*"024"]


LIBRARY = """
import threading, numpy as np, spar
print("imported")
OFFSET, MISSING, LOCK = 0, object(), threading.Lock()
class Options:
    factor = 1
def shade(n, extra=MISSING):
    assert extra is MISSING
    out = np.zeros(n)
    with spar.pure(device="cpu"):
        for j in range(n):
            out[j] = j * Options.factor + OFFSET
    with LOCK:
        return out
"""
APP = """
import sys, numpy as np, spar, library
library.OFFSET, library.Options.factor = 10, 2
def halve(x):
    return x // 2
def main():
    total, best, counts = 0, (-1, -1), np.zeros(4, int)
    with spar.to_stream():
        for i in range(6):
            row = np.zeros(8, int)
            with spar.stage(replicate=1, executor="process"):
                with spar.pure(device="cpu"):
                    for j in range(8):
                        row[j] = halve(i * j)
                twice = np.empty(8, int)
                with spar.pure(device="cpu"):
                    for j in range(8):
                        twice[j] = 2 * row[j]
                        with spar.reduce():
                            total += i * j
                            counts[j % 4] += 1
                            best = max(best, (i * j % 11, j))
                shaded, is_compiled = library.shade(i), "spar.kernel.frontend" in sys.modules
            print(row, twice, shaded, total, best, counts, is_compiled == (sys.argv[1] == "spar"))
main()
"""
AT_IMPORT = """
import spar
class Box:
    def __init__(self, n):
        self.n = double(n)
def double(n):
    return 2 * n
total = 0
with spar.to_stream():
    for i in range(4):
        with spar.stage(replicate=1, executor="process"):
            box = Box(i)
            with spar.pure(device="cpu"):
                for j in range(5):
                    with spar.reduce():
                        total += double(i * j)
        print(box.n, type(box) is Box, total)
"""


def test_pure_loops_compile_in_the_workers_with_the_modules_as_they_are_now(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "app.py").write_text(APP)
    want = printed(tmp_path, "app.py", "plain")
    assert printed(tmp_path, "-m", "spar", "run", "app.py", "spar") == want
    printed(tmp_path, "-m", "spar", "transform", "app.py", "-o", "out.py")
    assert printed(tmp_path, "out.py", "spar") == want


def test_a_stream_that_runs_as_its_module_is_imported(tmp_path):
    (tmp_path / "job.py").write_text(AT_IMPORT)
    (tmp_path / "app.py").write_text("import job")
    assert printed(tmp_path, "-m", "spar", "run", "app.py") == printed(tmp_path, "app.py")


def test_the_benchmark_checks_its_results():
    sizes = "--alone", "--workers", "2", "--items", "8", "--frames", "3", "--words", "50"
    table = printed(Path(spar.__file__).parents[1], "-m", "benchmarks.processes", *sizes)
    assert [row.split(" | ")[-1] for row in table.splitlines() if "| spar |" in row] == ["identical |"] * 2
