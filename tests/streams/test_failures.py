"""However a stream ends, nothing hangs, nothing is left running, and the next stream works."""

import textwrap

from tests.processes import python


def script(text, tmp_path):
    """What a program prints under `spar run`."""
    (path := tmp_path / "program.py").write_text(textwrap.dedent(text), "utf-8")
    return python(f"from spar.cli import main; import sys; sys.argv[1:] = ['run', {str(path)!r}]; main()")


def test_a_stream_starts_while_another_thread_imports_numpy(tmp_path):
    text = """
        import sys, threading, spar
        half_way, done = threading.Event(), threading.Event()
        class Slow:
            def find_spec(self, name, *_):
                if name == "numpy._core":
                    half_way.set()
                    done.wait(0.3)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=__import__, args=["numpy"]).start()
        assert half_way.wait(30)
        with spar.to_stream():
            for i in range(2):
                with spar.stage(replicate=2):
                    x = abs(i)
                print(x)
        done.set()
    """
    assert script(text, tmp_path) == "0\n1\n"
