import signal
import subprocess
import sys

import pytest

STREAM = """\
import threading
import spar

def where(label):
    with spar.to_stream():
        for i in range(2):
            with spar.stage(replicate=True):
                moved = threading.current_thread() is not threading.main_thread()
    print(ascii(label), moved)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def spar(*arguments):
    return python("-m", "spar", *arguments)


@pytest.mark.parametrize("name", ["numbers", "platform", "queue"])
def test_a_script_may_have_the_name_of_a_standard_module(project, name):
    loop = "out = [0] * 4\nwith spar.pure():\n    for i in range(4):\n        out[i] = i * i\nprint(out)\n"
    (project / f"{name}.py").write_text("import spar\n" + loop)
    done = spar("run", "--device", "cpu", f"{name}.py")
    assert (done.stdout, done.stderr) == ("[0, 1, 4, 9]\n", "")


def test_the_script_sees_what_it_would_under_python(project):
    (project / "sub").mkdir()
    (project / "sub/app.py").write_text(
        '"""Doc."""\nimport sys, spar, __main__\n'
        "print(sys.argv, __file__, __name__, __doc__, __package__, __spec__)\n"
        "print(sys.path[0], vars(__main__) is globals())\n"
        "sys.exit(7)\n"
    )
    arguments = ["sub/app.py", "--device", "x", "--", "-h", "a b"]
    want, got = python(*arguments), spar("run", *arguments)
    assert (got.returncode, got.stdout) == (7, want.stdout)


def test_options_become_settings(project):
    (project / "app.py").write_text("from spar import settings as s\nprint(s.default_device(), s.workers())")
    assert spar("run", "--device", "python", "--workers", "3", "app.py").stdout == "python 3\n"


def test_project_modules_are_transformed_only_under_spar(project):
    (project / "package").mkdir()
    (project / "package/__init__.py").write_text("from .work import where")
    (project / "package/work.py").write_text(STREAM)
    (project / "app.py").write_text("import package\npackage.where('it')")
    outputs = [run.stdout for run in (python("app.py"), spar("run", "app.py"), python("app.py"))]
    assert outputs == ["'it' False\n", "'it' True\n", "'it' False\n"]


def test_a_warm_run_imports_nothing_slow_and_sees_edits(project):
    report = "\nimport sys\nprint({'libcst', 'rich', 'spar.rules'} & set(sys.modules))"
    (project / "app.py").write_text(STREAM + "where(1)" + report)
    assert "libcst" in spar("run", "app.py").stdout
    assert spar("run", "app.py").stdout == "1 True\nset()\n"
    (project / "app.py").write_text(STREAM + "where(2)" + report)
    assert spar("run", "app.py").stdout.startswith("2 True")


def test_importing_spar_is_light():
    code = (
        "import sys, spar; print({'libcst', 'llvmlite', 'cupy', 'numpy', 'rich', 'ast'} & set(sys.modules))"
    )
    assert python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
        lambda text: text.replace("def where", "@spar.parallel\ndef where").encode(),
    ],
    ids=["bom", "crlf", "tabs", "latin-1", "decorated"],
)
def test_run_and_transform_take_any_python_file(project, encode):
    (project / "my app.py").write_bytes(encode(STREAM + "where('é')"))
    assert spar("transform", "my app.py", "-o", "out.py").returncode == 0
    for run in (spar("run", "my app.py"), python("out.py"), spar("run", "out.py")):
        assert (run.stdout, run.stderr) == ("'\\xe9' True\n", "")


def test_transform_prints_a_file_without_markers_as_it_is(project):
    (project / "app.py").write_text("x = 1  # one\n")
    assert spar("transform", "app.py").stdout == "x = 1  # one\n"


def test_transform_never_overwrites_the_script(project):
    (project / "app.py").write_text(STREAM)
    assert spar("transform", "app.py", "-o", "./app.py").returncode == 1
    assert (project / "app.py").read_text() == STREAM


def test_a_traceback_shows_only_the_users_frames(project):
    (project / "app.py").write_text(STREAM.replace("moved = ", "moved = 1 / i + ") + "where(1)")
    run = spar("run", "app.py")
    files = [line for line in run.stderr.splitlines() if line.startswith("  File")]
    assert run.returncode == 1 and run.stderr.endswith("ZeroDivisionError: division by zero\n")
    assert all("app.py" in line for line in files) and "line 8" in files[-1]


@pytest.mark.parametrize("command", ["run", "transform"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"import spar\nwith spar.stage(): '\x1b[31m'", "app.py:2: `stage()` is outside"),
        (b"x = 1\nfor x in:\n", "app.py:2: invalid syntax\n    for x in:"),
        (b"x = '\xff'", "app.py:1"),
        (b"x = 1\0", "null bytes"),
        (b"# coding: nonsense\n", "unknown encoding"),
        (b"x = " + b"-" * 100_000 + b"1", "nested too deeply"),
        (None, "app.py: No such file"),
    ],
    ids=["marker", "syntax", "bytes", "null", "coding", "deep", "missing"],
)
def test_bad_input_gets_a_message_and_no_traceback(project, command, content, words):
    if content is not None:
        (project / "app.py").write_bytes(content)
    run = spar(command, "app.py")
    assert run.returncode and words in run.stderr
    assert "Traceback" not in run.stderr and "\x1b" not in run.stderr


@pytest.mark.parametrize(
    ("option", "words"), [("--device=tpu", "DeviceError: unknown device"), ("--workers=0", "whole number")]
)
def test_bad_options_are_refused(option, words):
    run = spar("run", option, "app.py")
    assert run.returncode and words in run.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize("source", ["sys.stdin", "sys.stdin.buffer"])
def test_ctrl_c_ends_a_stream_that_waits_for_input(project, source):
    (project / "app.py").write_text(
        "import signal, sys, spar\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"with spar.to_stream():\n    for line in {source}:\n"
        "        with spar.stage(replicate=2):\n            size = len(line)\n"
        "        print(size, flush=True)\n"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "spar", "run", "app.py"], text=True, **pipes) as process:
        print("abc", file=process.stdin, flush=True)
        assert process.stdout.readline() == "4\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
        assert process.stderr.read().endswith("KeyboardInterrupt\n")
