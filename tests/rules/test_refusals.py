"""Programs that the source shows to be wrong. Each title is part of the message; `# !` marks its lines."""

import pytest

import spar
from tests.streams.oracle import assert_refused, assert_same, cases, output

REFUSED = """
== outside any stream
with stage():  # !
    pass
== directly in its stream's loop body
with to_stream():
    for i in range(3):
        if i:
            with stage():  # !
                pass
== has no stage
with to_stream():  # !
    for i in range(3):
        pass
== one `for` or `while` loop
with to_stream():  # !
    x = 1
== one `for` loop
with pure():  # !
    while False:
        pass
== no stage beside it
with batch(3):  # !
    pass
== outside any pure loop
with reduce():  # !
    x += 1
== is not called
with spar.pure:  # !
    pass
== marks nothing
marker = spar.stage()  # !
== gives no value
with pure() as p:  # !
    pass
== cannot stand beside
with to_stream(), pure():  # !
    pass
== class body
class A:
    with pure():  # !
        for i in range(3):
            pass
== inside a pure loop
with pure():
    for i in range(3):
        with to_stream():  # !
            for j in range(3):
                with stage():
                    pass
== cannot be asynchronous
async def main(items):
    with to_stream():  # !
        async for i in items:
            with stage():
                pass
== can `yield`
def main():
    with to_stream():
        for i in range(3):
            with stage(replicate=2):
                yield i  # !
== evaluated once
with to_stream():
    for i in range(3):
        with stage(replicate=i):  # !
            pass
== `replicate` cannot be -1
count = -1
with to_stream():
    for i in range(3):
        with stage(replicate=count):  # !
            pass
== `count` is carried from item to item
count = 0
with to_stream():
    for i in range(3):
        with stage(replicate=2):
            count += 1  # !
== `x` flows back
x = 0
with to_stream():
    while x < 3:  # !
        with stage():
            x += 1  # !
== `y` is read before this item has assigned it
with to_stream():
    for i in range(3):
        with stage(replicate=2):
            if i == 0:
                y = 1
            if i < 2:
                z = y  # !
== `x` is read before this item has assigned it
with to_stream():
    for i in range(3):
        if i == 0:
            x = 1
        with stage(replicate=2):
            x += 1  # !
== cannot reach it as a global
with to_stream():
    for i in range(3):
        def double():
            global i  # !
            i *= 2
        with stage():
            double()
== still adding to it
total = 0
with to_stream():
    for i in range(3):
        before = total  # !
        with stage(replicate=2):
            with reduce():
                total += i  # !
== across two nested streams
total = 0
with to_stream():
    for i in range(3):
        with stage(replicate=2):
            with to_stream():
                for j in range(3):
                    with stage(replicate=2):
                        with reduce():
                            total += j  # !
== is used after `x` has changed
with to_stream():
    for i in range(3):
        x = i
        peek = lambda: x  # !
        with stage():
            x = -i  # !
            print(peek())
== `break` makes later iterations
with pure():
    for i in range(3):
        break  # !
== `return` makes later iterations
def main():
    with pure():
        for i in range(3):
            for j in range(3):
                return  # !
== cannot `yield`
def main():
    with pure():
        for i in range(3):
            yield i  # !
== `total` is carried
total = 0
with pure():
    for i in range(3):
        for j in range(3):
            total += j  # !
== `best` is carried
best = 0
with pure():
    for i in range(3):
        if i > best:  # !
            best = i  # !
== still reducing it
n = 0
with pure():
    for i in range(3):
        x = n  # !
        with reduce():
            n += 1  # !
== the order matters
n = 0
with pure():
    for i in range(3):
        with reduce():
            n += 1  # !
            n *= 2  # !
== used while the loop is still reducing it
best, arg = 9, None
with pure():
    for i in range(3):
        x = arg  # !
        with reduce():
            best, arg = min((best, arg), (i, i))  # !
== while other items are still adding
best, arg = 9, None
with to_stream():
    for i in range(3):
        x = arg  # !
        with stage(replicate=2):
            with reduce():
                best, arg = min((best, arg), (i, i))  # !
== in two different groups
best, arg = 9, 0
with pure():
    for i in range(3):
        with reduce():
            best = min(best, i)  # !
            best, arg = min((best, arg), (i, i))  # !
== together with `arg`, which the loop also assigns
best = 9
with pure():
    for i in range(3):
        arg = 0
        with reduce():
            best, arg = min((best, arg), (i, i))  # !
== together with `best`, which the loop also assigns
arg = 0
with to_stream():
    for i in range(3):
        best = 9
        with stage(replicate=2):
            with reduce():
                best, arg = min((best, arg), (i, i))  # !
== not an update that
best, arg = [9], [0]
with pure():
    for i in range(3):
        with reduce():
            best[0], arg[0] = min((best[0], arg[0]), (i, i))  # !
== written by another iteration
a = [0] * 4
with pure():
    for i in range(1, 4):
        a[i] = a[i - 1] + 1  # !
== not an update
n = 1
with pure():
    for i in range(3):
        with reduce():
            n /= 2  # !
== advances one generator
with pure():
    for i in range(3):
        x = random.random()  # !
== `rng.normal()` advances
rng = np.random.default_rng(1)
with pure():
    for i in range(3):
        x = rng.normal()  # !
== outlives its iteration
kept = [None] * 3
with pure():
    for i in range(3):
        kept[i] = lambda: i  # !
"""


@cases("words, program", REFUSED)
def test_refusal_shows_the_lines_and_the_fix(words, program):
    assert_refused(program, words)


@pytest.mark.parametrize(
    ("stream", "stage", "words"),
    [
        ("latency=0", "stage()", "`latency` cannot be 0"),
        ("ordered='no'", "stage()", "`ordered` cannot be 'no'"),
        ("shared=3", "stage()", "`shared` cannot be 3"),
        ("", "stage(replicate=2.5)", "`replicate` cannot be 2.5"),
        ("", "stage(replicate=100000)", "from 1 to 1024"),
        ("", "stage(replicas=2)", "unexpected keyword argument 'replicas'"),
        ("", "stage(**{})", "hidden behind `*`"),
        ("", "stage(executor='processes')", "`executor` cannot be 'processes'"),
        ("", "stage(executor=object())", "`concurrent.futures.Executor`"),
        ("", "stage(2, main_thread=True)", "cannot run on the calling thread"),
        ("", "stage(), batch(0)", "`size` cannot be 0"),
        ("", "stage(), pure(device='tpu')", "`device` cannot be 'tpu'"),
    ],
)
def test_bad_argument(stream, stage, words):
    program = f"""
    with to_stream({stream}):{"  # !" * bool(stream)}
        for i in range(3):
            with {stage}:{"  # !" * (not stream)}
                pass
    """
    assert_refused(program, words)


@pytest.mark.parametrize(
    "nested",
    [
        lambda depth: "x = 1" + " + 1" * depth,
        lambda depth: "x = abs" + ".__call__" * depth,
        lambda depth: "x = " + "[" * depth + "]" * depth,
        lambda depth: "if i < 0: pass" + "\n        elif i < 0: pass" * depth,
    ],
)
def test_deep_nesting_is_refused_and_less_is_not(nested):
    program = "with pure():\n    for i in range(2):\n        {}\nprint(i)\n"
    assert_same(program.format(nested(110)))
    with pytest.raises(spar.AnnotationError, match=r"program.py:\d+: .* nested more than"):
        output(program.format(nested(190)))
