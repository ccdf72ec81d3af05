"""`spar check`, on whole programs. Each runs several times, so one program stands for several cases."""

import os
import select
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HEADER = "import itertools, math, os, random, sys, threading, time, spar\n"
CHECK = [sys.executable, "-m", "spar", "check"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.chdir(tmp_path)


def write(text, name="app.py"):
    """The text starts on line 2."""
    Path(name).write_text(HEADER + textwrap.dedent(text).lstrip("\n"))


def check(text, *arguments, command=CHECK, **options):
    write(text)
    options = options or {"stdin": subprocess.DEVNULL}
    done = subprocess.run(
        [*command, "app.py", *arguments], capture_output=True, text=True, timeout=120, **options
    )
    assert os.listdir("temporary") == []
    return done.returncode, done.stdout + done.stderr


def test_allowed_differences_and_harmless_sharing_are_the_same():
    status, report = check(
        """
        class Job:
            def __init__(self, number, done):
                self.number, self.done, self.me, self.parts = number, done, self, iter(range(3))
            def __eq__(self, other):
                os._exit(9)
            __repr__ = __eq__
        def numbers():
            try:
                yield from itertools.chain(map(int, sys.stdin), itertools.count())
            finally:
                print("closed")
        done, arrived, log = [], [], open("log.txt", "w")
        with spar.to_stream(ordered=False, shared=(arrived, log)):
            for n in numbers():
                print("read", n)
                log.write(f"read {n}\\n")
                job = Job(n, done)
                with spar.stage(replicate=3):
                    print("work", n, end=" ")
                    arrived.append(n)
                    value = job.number + sum(job.parts)
                with spar.stage():
                    job.done.append(value)
                    log.write(f"done {n}\\n")
                    if len(done) == int(sys.argv[1]):
                        break
        log.close()
        print(done, object(), {"a", "b", "c", "d"})
        """,
        "6",
        input="7\n8\n",
    )
    assert (status, report) == (0, "Same: 6 items in 1 stream, 1 file and the output.\n")


def test_a_file_that_is_never_closed_is_flushed_as_early_as_ever():
    status, report = check(
        """
        def save():
            file = open("out.txt", "w")
            with spar.to_stream():
                for n in range(3):
                    time.sleep(0.01)  # so that the stage is idle when an item comes
                    with spar.stage():
                        print(n, file=file)
                    print(n)
        save()
        assert open("out.txt").read() == "0\\n1\\n2\\n"
        """
    )
    assert (status, report) == (0, "Same: 3 items in 1 stream, 1 file and the output.\n")


def test_a_reused_object_is_found_in_a_module_although_timings_vary():
    write(
        """
        @spar.parallel
        def work(rows):
            with spar.to_stream():
                for row in rows:
                    began = time.time()
                    with spar.stage(replicate=2):
                        value = row["cell"]
                    with spar.stage():
                        print(value, f"{time.time() - began:.0f} s")
        """,
        "library.py",
    )
    status, report = check(
        """
        import functools, library, operator
        row = {}
        library.work(map(functools.partial(operator.ior, row), [{"cell": n} for n in range(5)]))
        """
    )
    assert status == 1
    assert "library.py:5: `row['cell']` differs as item 0 of the stream at line 4" in report
    assert "sequential: 0\n  parallel:   4\n" in report
    assert "library.py:10: the output differs at item 0" in report
    assert "not repeatable" in report


def test_replicas_that_share_scratch_are_found_with_no_output():
    status, report = check(
        """
        scratch, results = [0], []
        with spar.to_stream(shared=(scratch,)):
            for n in range(40):
                with spar.stage(replicate=2):
                    scratch[0] = n
                    value = scratch[0]
                with spar.stage():
                    results.append(value)
        """
    )
    assert status == 1
    assert "app.py:7: `value` differs" in report
    assert "`shared=` vouches for `scratch`" in report


def test_a_change_to_a_copy_of_a_librarys_object_is_found_with_no_output():
    status, report = check(
        """
        import difflib, logging, types
        parts, log = types.SimpleNamespace(matcher=difflib.SequenceMatcher()), logging.getLogger("app")
        with spar.to_stream():
            for word in ("one", "two"):
                with spar.stage(replicate=1, executor="process"):
                    log.debug(word)
                    parts.matcher.set_seq1(word)
        """
    )
    assert status == 1
    assert "app.py:8: `parts.matcher.a` differs after the stream" in report
    assert "only a copy" in report


def test_an_own_object_that_a_process_only_reads_may_be_filled_in_any_order():
    status, report = check(
        """
        class Job:
            def __init__(self):
                self.lock, self.seen = threading.Lock(), []
            def verify(self, n):
                assert n >= 0
        job = Job()
        with spar.to_stream():
            for n in range(20):
                with spar.stage(replicate=3), job.lock:
                    job.seen.append(n)
                with spar.stage(replicate=1, executor="process"):
                    job.verify(n)
        """
    )
    assert (status, report) == (0, "Same: 20 items in 1 stream and the output.\n")


def test_a_file_that_only_the_parallel_run_writes_is_found():
    status, report = check(
        """
        with spar.to_stream():
            for n in range(2):
                with spar.stage(replicate=2):
                    if threading.current_thread() is not threading.main_thread():
                        open("errors.txt", "w").close()
        """
    )
    assert status == 1
    assert "errors.txt differs\n  sequential: is not written" in report


@pytest.mark.parametrize("update", ["out[slots[i] % 2] += 1", "out[i] = out[min(slots[i] + 1, 5)]"])
def test_iterations_that_share_a_cell_are_found_in_the_smallest_loop(update):
    status, report = check(
        f"""
        import numpy as np
        out, slots = np.arange(6), np.arange(6)
        with spar.pure(shared=(out,)):
            for i in range(6):
                {update}
        """
    )
    assert status == 1
    assert "app.py:6: `out[0]` differs after the pure loop at line 4" in report


ROUNDING = """
    import numpy as np
    setting = threading.local()
    setting.error = {}
    with spar.to_stream():
        for n in range(3):
            with spar.stage(replicate=2):
                total, half = 0.0, np.empty(600)
                with spar.pure(device="cpu", shared=(half,)):
                    for i in range(300):
                        half[i] = i
                        with spar.reduce():
                            total += 1 / (i + n + 3)
                one = 1.0 + getattr(setting, "error", 0.0)
            with spar.stage():
                print(total, hash(total), one, half[:300].sum())
"""


def test_a_compiled_loop_may_round_differently():
    status, report = check(ROUNDING.format(0.0))
    assert status == 0
    assert "The compiled loop at app.py:9" in report
    assert "repeatable" not in report


def test_its_rounding_excuses_no_other_last_bit():
    status, report = check(ROUNDING.format(3e-16))
    assert status == 1
    assert "app.py:14: `one` differs as item 0" in report


def test_streams_on_several_threads_are_paired_and_timings_left_out():
    status, report = check(
        """
        from concurrent.futures import ThreadPoolExecutor
        from datetime import datetime
        def total(k):
            result = 0
            with spar.to_stream():
                for n in range(k):
                    with spar.stage(replicate=2):
                        value = {"product": n * k, "at": time.time()}
                    with spar.stage():
                        result += value["product"]
            return result
        began, stamp = time.perf_counter(), datetime.now()
        with ThreadPoolExecutor(4) as pool:
            print(list(pool.map(total, range(8))), f"in {time.perf_counter() - began:.0f} s")
        print(f"{(datetime.now() - stamp).total_seconds():.1f} s")
        """
    )
    assert status == 0
    assert "not repeatable" in report
    assert "app.py:15: the output differs" in report


def test_unseeded_input_cannot_be_judged():
    status, report = check(
        """
        with spar.to_stream():
            for x in [random.random() for _ in range(3)]:
                with spar.stage(replicate=2):
                    y = 2 * x
                print(y)
        """
    )
    assert status == 2
    assert "not repeatable by itself.\napp.py:3: `x` differs as item 0" in report


def test_a_file_and_the_exit_status_are_compared():
    status, report = check(
        """
        setting = threading.local()
        setting.word = "\\x1b[2Jcaller"
        with open("out.txt", "w") as file, spar.to_stream():
            for n in range(3):
                with spar.stage():
                    file.write(getattr(setting, "word", "other") + "\\n")
                with spar.stage():
                    pass
        sys.exit(os.path.getsize("out.txt"))
        """
    )
    assert status == 1
    assert "sequential: exit status 33\n  parallel:   exit status 18" in report
    assert "The file out.txt differs" in report
    assert "\x1b" not in report


def test_a_hang_is_reported_while_standard_input_stays_open():
    impatient = (
        "import sys, spar.cli, spar.checking.runs as runs;"
        "runs.PATIENCE_SECONDS, runs.SLOWDOWN, runs.GRACE_SECONDS = 2, 1, 0;"
        "sys.exit(spar.cli.main())"
    )
    reader, writer = os.pipe()
    with open(reader) as idle, open(writer, "w"):
        status, report = check(
            """
            lock = threading.RLock()
            with lock, spar.to_stream():
                for n in range(3):
                    with spar.stage(), lock:
                        value = n
                    print(value)
            """,
            command=[sys.executable, "-c", impatient, "check"],
            stdin=idle,
        )
    assert status == 1
    assert "never: it was stopped" in report


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", "SyntaxError: "),
        ("with spar.stage(): pass", "AnnotationError: "),
        ("import no_such_module", "app.py:2: ModuleNotFoundError"),
    ],
)
def test_a_program_that_cannot_run_is_not_checked(text, message):
    status, report = check(text)
    assert status == 2
    assert message in report
    assert "Traceback" not in report


@pytest.mark.parametrize("arguments", [["missing.py"], ["--device", "abacus", "missing.py"]])
def test_bad_arguments_are_not_checked(arguments):
    done = subprocess.run([*CHECK, *arguments], capture_output=True, text=True)
    assert done.returncode == 2
    assert arguments[-len(arguments) // 2] in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes and signals")
def test_ctrl_c_leaves_no_process_and_no_file():
    os.mkfifo("alive")
    write(
        """
        import subprocess
        with open("alive", "w") as alive:
            subprocess.Popen(["sh", "-c", "echo; sleep 60"], stdout=alive)
            time.sleep(60)
        """
    )
    with subprocess.Popen([*CHECK, "app.py"], stdin=subprocess.DEVNULL) as process, open("alive") as alive:
        assert alive.readline() == "\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 128 + signal.SIGINT
        assert select.select([alive], [], [], 30)[0], "a writer is still alive"
    assert os.listdir("temporary") == []


def test_mapped_functions_are_the_built_in_in_the_reference():
    status, report = check(
        """
        def third(x):
            return x / 3
        print(spar.map(third, [1.0], device="cpu", float32=True), spar.filter(None, [0, 1]))
        sys.exit("and then it fails")
        """
    )
    assert status == 0 and report.startswith("Same: the output. The results of 2 mapped functions")
    assert "The compiled loop at app.py:2 may give other values" in report
    assert "0.3333333333333333" in report and "0.3333333432674408" in report
