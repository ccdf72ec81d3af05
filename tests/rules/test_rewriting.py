import re
import traceback

import pytest

from spar.rules import transform
from tests.streams.oracle import assert_same, cases, output, source_of

PROGRAM = """\
import spar


def render(size, total=0):
    with spar.to_stream():  # rows
        # one item a row
        for i in range(size):
            row = [0] * size

            # shade it
            with spar.stage(replicate=True), spar.pure(), spar.batch(32):  # fast
                for j, x in enumerate(zip(row, reversed(row))):
                    row[j] = i * j  # a pixel
                    with spar.reduce():
                        total += j  # in all
                    # done with it
            with spar.stage():
                print(row)
    return total
"""
GENERATED = """\
import spar
from spar import runtime  # written by spar


def render(size, total=0):
    # rows
    # one item a row
    # farm(E, W(map_reduce), C)
    def reduce_15(j):
        nonlocal total
        with spar.reduce():
            total += j

    def source(items):
        for i in items:
            row = [0] * size
            yield i, row

    def stage_1(i, row):
        defer = runtime.Deferred()
        # shade it
        # fast
        def pure_11(items):
            for j, x in items:
                row[j] = i * j  # a pixel
                # in all
                defer(reduce_15, j)
                # done with it

        yield runtime.Launch(pure_11, runtime.over(enumerate, runtime.over(zip, row, runtime.over(reversed, row))))
        return row, defer

    with runtime.pipe(
        runtime.source(source, "i row", range(size)),
        runtime.farm(stage_1, "row defer", replicate=True, batch=32),
        runtime.last("row", applies="defer"),
    ) as stream:
        for (row,) in stream:
            print(row)
    return total
"""  # noqa: E501


def test_generated_code_reads_well():
    assert transform(PROGRAM, "program.py")[0] == GENERATED


def test_generated_code_is_left_alone():
    assert transform(GENERATED, "program.py") is None


def test_every_comment_survives():
    text = source_of("""
    with (  # c1
        open(__file__) as f,  # c2
        to_stream(  # c3
        ),  # c4
    ):  # c5
        for i in (1,  # c6
                  2):  # c7
            # c8
            with stage(2): x = i  # c9
            with stage():
                with pure():  # c10
                    for j in (1,  # c11
                              2):
                        pass
                    # c12
                    else:  # c13
                        pass
                # c14
            # c15
        else:  # c16
            pass
        # c17
    """)
    generated = transform(text, "program.py")[0]
    assert sorted(re.findall(r"# c\d+", generated)) == sorted(re.findall(r"# c\d+", text))
    compile(generated, "out.py", "exec")


def test_tracebacks_have_the_users_lines_and_columns():
    program = """
    def main():
        with to_stream():
            for i in range(3):
                text = '''a
                b'''
                with stage(replicate=2), pure():
                    for j in range(2):
                        x = (1 +
                             7 // (i - 1) + 2)
    main()
    """
    with pytest.raises(ZeroDivisionError) as caught:
        output(program)
    frame = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert source_of(program).splitlines()[frame.lineno - 1][frame.colno : frame.end_colno] == "7 // (i - 1)"


SAME = r"""
== the user's names are never taken
def main(runtime=1, items=2, source=3, stream=4, stage_1=5, defer=6, value=7, index=8):
    hist = [0] * 3
    with to_stream():
        for i in range(3):
            with stage(replicate=2):
                with reduce():
                    hist[i % 2] += runtime + items + source + stream + stage_1 + defer + value + index
    print(hist)
main()
== strings are not reindented
def main():
    with to_stream():
        for i in range(2):
            with stage(replicate=2, name='"; {x}\n'):
                text = f'''{i}
                    with spar.stage():
  end'''
            print(text)
main()
== statements on one line
def main():
    total = 0
    with to_stream():
        for i in 1, 2, 3, 4:
            with stage(2): a = i; b = a + 1
            with stage(2):
                own = 0
                if i == 2: continue
                with reduce(): own += b; total += own
                if i == 4: return 1, 2
            print(a, b, own)
print(main())
== declarations inside the loop
count = total = 0
def main():
    with to_stream():
        for i in range(4):
            with stage():
                global count
                count += 1
            print(count)
    with pure():
        for i in range(4):
            global total
            with reduce():
                total += i
main()
print(count, total)
== argmin into a tuple of names, in a pure loop
def main():
    best, arg = np.inf, None
    with pure():
        for k in range(30):
            with reduce():
                best, arg = min((best, arg), ((k % 9 - 7) ** 2, k))
    print(best, arg)
main()
== argmin and argmax carried by the items of a farm
top, where = -1, None
def main():
    global top, where
    best, arg = np.inf, None
    with to_stream():
        for k in range(30):
            with stage(replicate=3):
                cost = (k % 9 - 7) ** 2
                with reduce():
                    best, arg = min((best, arg), (cost, k))
                    top, where = max((cost, k), (top, where))
            print(best, arg, top, where)
            if k == 20: break
    print(best, arg)
main()
print(top, where)
== argmin into attributes, in a pure loop in a farm
class Search:
    best, arg = 99, None
    def run(self):
        with to_stream():
            for i in range(5):
                with stage(replicate=2), pure():
                    for j in range(4):
                        with reduce():
                            self.best, self.arg = min((self.best, self.arg), (abs(i * j - 6), (i, j)))
        print(self.best, self.arg)
Search().run()
== a tuple that shares a name with a farm's reduction
def main():
    best, arg, calls = 99, -1, 0
    with to_stream():
        for k in range(9):
            with stage():
                with reduce(): best, arg = min((best, arg), (20 - 2 * k, k))
            with stage(replicate=2):
                with reduce(): best = min(best, 15 - k)
            print(best, arg)
main()
== an item's own argmin
def main():
    with to_stream():
        for i in range(4):
            with stage(replicate=2):
                best, arg = 99, None
                with pure():
                    for j in range(5):
                        with reduce(): best, arg = min((best, arg), (abs(i - j), j))
            print(best, arg)
main()
== annotated temporaries
def main():
    with pure():
        for i in range(4):
            x: int
            x: int = i * i
    print(x)
main()
== a pure loop's else and other context managers
def main():
    for k in range(3):
        with np.errstate(all="raise"), pure():
            for i in range(k):
                pass
            else:
                if k:
                    break
        print(k)
    print(k, i)
main()
== a pure loop in a pure loop
out = np.zeros((3, 3), int)
with pure():
    for i in range(3):
        with pure():
            for j in range(3):
                out[i, j] = i - j
print(out, i, j)
== safe loops that resemble refused ones
import random
def main():
    a, sums, hist, n = list(range(9)), [0] * 4, [0] * 3, 0
    with pure():
        for i in range(1, 9, 2):
            a[i] = a[i - 1] + 1
    with pure():
        for i in range(4):
            own = random.Random(i)
            for k in range(3):
                if k:
                    a[i] += previous
                previous = own.randrange(9)
                with reduce():
                    sums[i] += k
                    hist[k % len(hist)] += 1
                    n -= 1
                    n += 2
            a[i] += sums[i] + sum(k * i for k in range(3))
    print(a, sums, hist, n)
main()
== eval sees the variables
def main(scale):
    with to_stream():
        for i in range(3):
            with stage(replicate=2):
                y = eval("i * scale")
            print("{y}".format(**locals()))
main(5)
== super in a pure loop's header and body
class A:
    def size(self):
        return 3
class B(A):
    def run(self):
        out = [0] * 3
        with pure():
            for i in range(super().size()):
                out[i] = super().size() + i
        return out
print(B().run())
"""


@cases("program", SAME)
def test_rewriting_keeps_the_meaning(program):
    assert_same(program)
