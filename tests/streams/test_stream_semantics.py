"""Plain Python is the oracle for each program."""

import sys

import pytest

from tests.streams.oracle import assert_same, cases

SAME = """
== values after an exception in a farm
def main():
    total = 0
    try:
        with to_stream():
            for i in range(50):
                with stage(replicate=3):
                    before = i * 2
                    with reduce():
                        total += i
                    after = 1 // (i - 7)
                shown = after
    except ZeroDivisionError:
        print(i, before, after, shown, total)
main()
== values after an exception in the source
def main(items):
    try:
        with to_stream():
            while True:
                tried = "yes"
                n = next(items)
                with stage(replicate=2):
                    tried = "and done"
                print(n)
    except StopIteration:
        print(n, tried)
main(iter([1, 2]))
== StopIteration from a batched stage
try:
    with to_stream():
        for i in range(5):
            with stage(replicate=2):
                with pure():
                    for j in range(2):
                        pass
                x = next(iter(range(3 - i)))
            print(i)
except StopIteration:
    print("stopped at", i)
== an error in a batched launch
def main():
    total = 0
    try:
        with to_stream():
            for i in range(40):
                with stage(replicate=2), pure(), batch(8):
                    for j in range(3):
                        share = 100 // (21 - i)
                        with reduce():
                            total += share
                print(i)
    except ZeroDivisionError:
        print(i, total)
main()
== SystemExit from a stage
try:
    with to_stream():
        for i in range(5):
            with stage(replicate=2):
                if i == 2:
                    raise SystemExit(3)
            print(i)
except SystemExit as error:
    print(error.code)
== a finally after a break
def main():
    with to_stream():
        for i in range(9):
            with stage(replicate=2):
                try:
                    if i == 4:
                        break
                finally:
                    closed = i
    print(closed)
main()
== a name that two stages assign
def main(lines):
    with to_stream():
        for line in lines:
            if not line:
                continue
            with stage(replicate=2):
                line = line.upper()
    print(repr(line))
main(["a", "b"])
main(["a", ""])
== a later stage sees the last value that any item gave
def main():
    mark = "none"
    with to_stream():
        for i in range(30):
            with stage(replicate=3):
                if i % 7 == 3:
                    mark = i
                if i % 2:
                    continue
            with stage(replicate=3):
                text = f"{i}:{mark}"
            with stage():
                twice = (text, mark)
            print(twice, mark)
main()
== a conditional temporary in a farm
with to_stream():
    for i in range(6):
        with stage(replicate=2):
            if i % 2:
                half = i / 2
            for k in range(1, 3):
                last = k
            y = last + (half if i % 2 else 0)
        print(y)
== state that starts unbound
def main():
    with to_stream():
        for i in range(4):
            with stage():
                step = i - previous if i else None
                previous = i * i
            print(step)
    print(previous)
main()
== break, return and else in every place
def main(stop, how):
    for outer in range(2):
        with to_stream():
            for i in range(4):
                if (stop, how) == (i, 0):
                    break
                if (stop, how) == (i, 1):
                    return "source", i
                with stage():
                    if (stop, how) == (i, 2):
                        return
                with stage():
                    if (stop, how) == (i, 3):
                        break
            else:
                print("else")
                break
        print("after", i)
for how in range(5):
    print(main(2, how))
== a stream inside a stage
def main():
    with to_stream():
        for i in range(6):
            with stage(replicate=2):
                total = 0
                with to_stream():
                    for j in range(i):
                        with stage(replicate=2):
                            if i == 5:
                                return i, j
                            with reduce():
                                total += j
                        with stage():
                            with pure():
                                for k in range(2):
                                    last = k + j
                            seen = last
            with stage():
                with to_stream():
                    for j in range(2):
                        with stage():
                            y = total + j
                        print(y)
print(main())
== operands are as they were when deferred
def main():
    sums, joined, longest = np.zeros(2), [], []
    with to_stream():
        for i in range(9):
            with stage(replicate=2):
                row, words = np.zeros(2), ["w"] * (i % 4)
                for k in range(3):
                    row += k
                    with reduce():
                        sums += row
                with reduce():
                    joined += words
                    longest = max(longest, words)
            words.append(str(i))
    print(sums, joined, longest)
main()
== or does not evaluate what Python would not
def main():
    found, ok = 0, True
    with to_stream():
        for i in range(9):
            with stage(replicate=2):
                with reduce():
                    found = found or 6 // (4 - i) - 1
                    ok = ok and 5 // (5 - i) < 2
    print(found, ok)
main()
== reductions into attributes, cells and slices, from two stages
class Totals:
    def run(self):
        self.__n, self.grid, self.scale, text = 0, np.zeros((2, 3)), 2, ""
        with to_stream():
            for i in range(20):
                with stage(replicate=3):
                    with reduce():
                        self.__n += self.scale
                        self.grid[i % 2, i % 3 :] += i
                        text = str(i) + text
                with stage():
                    with reduce():
                        text = "," + text
                print(self.__n)
        print(self.grid, text)
Totals().run()
== a serial pure stage keeps the order of items
def main():
    level = np.zeros(3)
    with to_stream():
        for x in [3, 1, 4, 1, 5] * 9:
            with stage(), pure(), batch(4):
                for j in range(len(level)):
                    level[j] = level[j] / 2 + x
    print(level)
main()
== a serial pure stage whose header reads what it writes
counts = [1]
with to_stream():
    for x in [1, 2, 3, 4] * 3:
        with stage(), pure(), batch(4):
            for j in range(counts[0], counts[0] + 1):
                counts[0] = j + x
print(counts)
== a pure loop under a lock or a try
lock = threading.Lock()
with to_stream():
    for i in range(20):
        with stage(replicate=2), batch(8):
            with lock, pure():
                for j in range(2):
                    x = i + j
            try:
                with pure():
                    for j in range(2):
                        y = 1 // (i % 3)
            except ZeroDivisionError:
                y = None
        print(x, y)
== steps on the calling thread
me = threading.get_ident()
with to_stream(main_thread=True):
    for i in range(40):
        first = threading.get_ident() == me
        with stage(replicate=2):
            x = i + 1
        with stage(main_thread=True):
            second = threading.get_ident() == me
        with stage():
            x += 1
        print(x, first, second)
== unordered streams lose nothing
seen = []
with to_stream(ordered=False, latency=0.5):
    for i in range(500):
        with stage(replicate=4):
            x = i * i
        seen.append(x)
    else:
        print(sorted(seen))
== the source's generator is closed by a late break
def numbers(closed):
    try:
        yield from range(10**9)
    finally:
        closed.set()
closed = threading.Event()
with to_stream():
    for i in numbers(closed):
        with stage():
            if i == 3:
                break
print(closed.is_set())
== a closure made in the last stage
def main():
    kept = []
    with to_stream():
        for i in range(3):
            with stage(replicate=2):
                x = max(range(3), key=lambda k: k * i)
            kept.append(lambda: (i, x))
    print([each() for each in kept])
main()
== jumps in every part of a try, and a return of what a later stage fills
def f(how):
    out = []
    with to_stream():
        for i in range(8):
            try:
                if i == 1:
                    continue
            finally:
                a = i
            with stage(replicate=3):
                try:
                    if i == 2:
                        continue
                    if i == 5 and how == 0:
                        break
                    if i == 5 and how == 1:
                        return (out, a)
                    if i == 3:
                        raise KeyError
                except KeyError:
                    continue
                else:
                    b = i
                finally:
                    c = i
                    if i == 6 and how == 2:
                        break
            with stage():
                try:
                    if i == 4:
                        return_ = 1 / 0
                finally:
                    if i == 4:
                        continue
                out.append((a, b, c))
        else:
            out.append("else")
    return (out, a, b, c, i)
for h in range(4):
    print(f(h))
== yield from, send and throw
def sub(n):
    got = yield n
    return got
def g():
    acc = 0
    with to_stream():
        for i in range(9):
            with stage(replicate=2):
                y = i * i
            with stage():
                try:
                    r = yield from sub(y + acc)
                except KeyError:
                    r = 100
                    yield "caught"
                acc += r or 0
                if i == 6:
                    return acc
        else:
            yield "else"
x = g()
print(next(x), x.send(5), x.throw(KeyError()), next(x))
try:
    while True:
        print(next(x))
except StopIteration as e:
    print(e.value)
== a context manager that swallows an error
class Quiet:
    def __enter__(self):
        return self
    def __exit__(self, *e):
        return True
def f():
    y = "none"
    with to_stream():
        for i in range(6):
            with stage():
                with Quiet():
                    y = 6 // (i % 2)
            print(y)
f()
"""


@cases("program", SAME)
def test_stream_means_the_same(program):
    assert_same(program)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_type_parameters_are_not_the_loops_variables():
    assert_same("""
    with to_stream():
        for i in range(3):
            with stage(replicate=2):
                type Pair[T] = tuple[T, T]
                class Box[T]:
                    def name(self):
                        return T.__name__
            T = i
            print(Pair.__value__, Box().name(), T)
    """)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs lazy annotations and template strings")
def test_the_syntax_of_python_3_14():
    assert_same("""
    import dataclasses
    @dataclasses.dataclass
    class Point:
        x: int
        following: Undefined | None = None
    def shifted(point: Point, by: Undefined) -> Undefined:
        return point.x + by
    with to_stream():
        for i in range(3):
            with stage(replicate=2):
                def twice(x: Undefined) -> Later:
                    return 2 * x
                try:
                    share = 6 // i
                except ZeroDivisionError, KeyError:
                    share = None
                row = [0, 0]
                with pure(device="cpu"):
                    for j in range(2):
                        row[j] = shifted(Point(i), j)
            with stage():
                template = t"{twice(i):>{i}} {share!r}"
            Later = row
            print(template.values, template.interpolations[0].format_spec, Later)
    """)
