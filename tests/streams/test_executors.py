"""Stages with an executor give plain Python's answer, or are refused."""

import logging
import multiprocessing
import os
import traceback
import warnings
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import loky
import pytest
from oracle import assert_refused, assert_same, cases, output, source_of

import spar
from spar.loader import compile_parallel


class Inline(Executor):
    def submit(self, function, /, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


@pytest.fixture(scope="module")
def elsewhere():
    """Another process, which starts only once. The stage takes the same path as with "process"."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(int).result()
        yield executor


EVERYTHING = """
import dataclasses, enum
class Kind(enum.Enum):
    EVEN = 0
    ODD = 1
@dataclasses.dataclass
class Result:
    kind: Kind
    value: int
    def scaled(self):
        return self.value * SCALE
SCALE = 3
def main():
    total, best, counts = 0, (-1, None), np.zeros(3, int)
    with to_stream():
        for i in range(600):
            row, lock = np.zeros(3000), threading.Lock()
            with stage(replicate=2, executor=EXECUTOR):
                if i % 7 == 3:
                    continue
                if i == 400:
                    break
                row[i] = i
                result = Result(Kind(i % 2), i)
                with reduce():
                    total += result.scaled()
                    best = max(best, (i % 50, i))
                    counts[i % 3] += 1
            with lock:
                print(result, type(result) is Result, result.kind is Kind.ODD, row.sum(), total)
    print(i, total, best, counts, result)
    return result
result = main()
SCALE = 5
print(result.scaled())
"""


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        Inline,
        lambda: ThreadPoolExecutor(1),
        lambda: ProcessPoolExecutor(2, multiprocessing.get_context("fork")),
        lambda: loky.ProcessPoolExecutor(2),
    ],
    ids=["hand-written", "threads", "fork", "loky"],
)
def test_any_executor_runs_the_stage_and_is_left_running(make):
    with make() as executor:
        executor.submit(int).result()
        assert_same(EVERYTHING, EXECUTOR=executor)
        assert executor.submit(abs, -2).result() == 2


def test_own_processes_run_the_stage():
    assert_same(EVERYTHING, EXECUTOR="process")


@cases(
    "program",
    """
== return, else and values after the loop
def find(wanted):
    with to_stream():
        for i in range(9):
            with stage(replicate=2, executor=EXECUTOR):
                if i % 2:
                    odd = i
                import math as m
                if i == wanted:
                    return [i]
            pass
        else:
            print("none", i, odd, m.pi)
print(find(4), find(20))
== a serial stage and its state
count, seen, previous = 0, [], None
with to_stream():
    for i in range(6):
        frame = np.full(2, i)
        with stage(executor=EXECUTOR):
            count += i
            seen = [*seen, i]
            change = None if previous is None else frame - previous
            previous = frame
            if i == 2:
                continue
        print(count, seen, change, previous is frame)
print(count, seen)
== reductions in two remote stages, applied in order
class Stats:
    product = 1.0
stats, total, hits = Stats(), 0.0, collections.Counter()
with to_stream():
    for i in range(40):
        with stage(replicate=2, executor=EXECUTOR):
            with reduce():
                total += 0.1 * i
        with stage(replicate=2, executor=EXECUTOR):
            with reduce():
                stats.product *= 1 + i / 70
                hits[i % 3] += 1
print(total, stats.product, hits)
== what is unchanged or shared keeps its identity
class Node:
    pass
NOTHING, nodes, table = object(), [Node(), Node()], np.arange(6.0).reshape(3, 2)
weights = {node: n for n, node in enumerate(nodes)}
with to_stream():
    for node in nodes:
        mark, data, node.label = NOTHING, [[1], np.ones(2)], "fresh"
        with stage(replicate=2, executor=EXECUTOR):
            found = weights[node], node.label, mark is NOTHING
            same, part, array, shared, row = node, data[0], data[1], weights, table[1]
        print(found, same is node, part is data[0], array is data[1], shared is weights)
        print(np.shares_memory(row, table))
== containers and objects changed in place
import array, dataclasses, types
@dataclasses.dataclass(slots=True)
class Slotted:
    n: int
class Plain:
    def __init__(self):
        self.gone, self.parts = 1, [[0], {1}]
def make(i):
    return [
        {"a": i, "b": 2}, [3, 1, 2], Slotted(i), Plain(), collections.OrderedDict(a=1, b=2), bytearray(3),
        collections.deque([1], 2), array.array("i", [1]), collections.defaultdict(list),
        types.SimpleNamespace(),
    ]
records = [make(i) for i in range(3)]
inner = [record[3].parts[0] for record in records]
with to_stream():
    for record in records:
        with stage(replicate=2, executor=EXECUTOR):
            a, b, c, d, e, f, g, h, k, space = record
            a["c"] = a.pop("a")
            b.sort()
            c.n += 1
            del d.gone
            d.parts[0].append(b)
            d.parts[1].add(2)
            e.move_to_end("a")
            f[1] = 7
            g.extend([2, 3])
            h.append(5)
            k[1].append(2)
            space.x = 1
        pass
print([(*record[:3], vars(record[3]), *record[4:]) for record in records])
print(inner, inner[0][1] is records[0][1])
== objects with a state of their own making
import io
with to_stream():
    for i in range(3):
        rng, old, text, numbers = np.random.default_rng(i), random.Random(i), io.StringIO(), iter([1, 2, 3])
        with stage(replicate=2, executor=EXECUTOR):
            drawn = rng.random(), old.random(), next(numbers)
            text.write("hello")
        print(drawn, rng.random(), old.random(), text.getvalue(), next(numbers))
== views of a larger array
image = np.arange(8.0 * 6 * 900).reshape(8, 6, 900)
with to_stream():
    for i in range(6):
        row, column, tile = image[i, 0], image[6:, i, ::-2], image[i, 1:3, 2:5].T
        with stage(replicate=2, executor=EXECUTOR):
            row[5] = -1
            column += 1
            tile[0] = i
        pass
print(image.sum(), image[:, :3, :6])
== windows that overlap write only what they change
line, grid = np.zeros(42), np.zeros((4, 42))
with to_stream(shared=(line, grid)):
    for i in range(40):
        window, tile = line[i : i + 3], grid[1:3, i : i + 3]
        with stage(replicate=2, executor=EXECUTOR):
            window[1] = tile[0, 1] = i + 1
        pass
print(line, grid)
== views of one another stay so, both ways
with to_stream():
    for i in range(2):
        frame, other = np.zeros((4, 5), np.int16), np.zeros((5, 6))
        top, strided = frame[:2], other[::2, 1:5]
        with stage(replicate=2, executor=EXECUTOR):
            frame[0] = 7
            seen = int(top.sum())
            region, part, flat = frame[2:, ::-2], strided[1:, ::-1].T, strided.ravel()
            new = np.zeros(4)
            half = new[2:]
        region += 1
        part[0] = 2
        flat += 5
        half += 3
        print(seen, frame, other, flat, new)
== arrays of every kind
def arrays():
    frozen = np.arange(3)
    frozen.flags.writeable = False
    return [
        np.array(2.0), np.zeros((0, 3)), np.ones((3, 2), order="F"), np.array([1, 2], "M8[s]"), frozen,
        np.array([1, "a"], object), np.ma.masked_array([1, 2], [0, 1]),
        np.zeros(2, "i4,f8").view(np.recarray), np.zeros(2, "i4,f8")[1],
        np.array(["ab", "c"]), np.broadcast_to(np.arange(2), (3, 2)),
    ]
with to_stream():
    for value in (values := arrays()):
        with stage(replicate=2, executor=EXECUTOR):
            copy, flags = value.copy(), (value.flags.writeable, value.flags.f_contiguous)
            if isinstance(value, np.void):
                value["f0"] = 4
            elif value.flags.writeable:
                value[...] = 1
        print(repr(copy), flags)
print(values)
== classes and closures that only the items hold
class Shape:
    def area(self):
        return SIDE**2
SIDE = 2
def adder(n):
    return lambda x: x + n
with to_stream():
    for i in range(3):
        shape, add = Shape(), adder(i)
        with stage(replicate=2, executor=EXECUTOR):
            area, twin, again = add(shape.area()), type(shape)(), lambda: 5
        print(area, type(twin) is Shape, again())
SIDE = 3
print(twin.area())
== cached helpers, context variables and error settings
import contextvars, decimal, functools
@functools.lru_cache(maxsize=None)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
class Model:
    @functools.cached_property
    def size(self):
        return 7
model = Model()
user, unset = contextvars.ContextVar("user"), contextvars.ContextVar("unset", default=4)
user.set("ann")
with np.errstate(divide="raise"), decimal.localcontext(prec=3), to_stream():
    for i in range(2):
        with stage(replicate=2, executor=EXECUTOR):
            try:
                outcome = np.ones(1) / i
            except FloatingPointError as error:
                outcome = str(error)
            values = fib(60 + i), model.size, user.get(), unset.get(), decimal.Decimal(1) / 3
        print(outcome, values)
== a value that cannot come back, which nothing needs
import os
with to_stream():
    for i in range(2):
        with stage(replicate=2, executor=EXECUTOR):
            with open(os.devnull) as file:
                text = file.read()
            squares = (n * n for n in range(i + 3))
            total = sum(squares)
        print(repr(text), total)
== a shared object with handles that the stage has no use for
import os
class Parts:
    __slots__ = ("owner", "file", "offset")
class Service:
    creating = threading.Lock()
    def __init__(self, file):
        self.lock, self.factor, self.parts = threading.Lock(), 3, Parts()
        self.parts.owner, self.parts.file, self.parts.offset = self, file, 1
    def scaled(self, i):
        return i * self.parts.owner.factor + self.parts.offset
    def run(self):
        with to_stream():
            for i in range(3):
                with stage(replicate=2, executor=EXECUTOR):
                    x, me = self.scaled(i), self
                with me.lock:
                    print(x, me is self, self.parts.file.read())
with open(os.devnull) as file:
    Service(file).run()
== a generic function
import functools
@functools.singledispatch
def size(value):
    return 1
size.register(list, lambda value: sum(map(size, value)))
with to_stream():
    for value in (0, [0, [0, 0]]):
        with stage(replicate=2, executor=EXECUTOR):
            n = size(value)
        print(n)
== a table that grows as it is read, and settings for text
import sys
weights, digits = collections.defaultdict(list, a=[1]), sys.get_int_max_str_digits()
sys.set_int_max_str_digits(0)
with np.printoptions(precision=2), to_stream():
    for word in "bacb":
        with stage(executor=EXECUTOR):
            found = len(weights[word]), str(np.ones(1) / 3), len(str(7**9000))
        print(found)
sys.set_int_max_str_digits(digits)
print(weights)
== a variable that can come back only for some items
import re
with to_stream():
    for line in ["1", "2", "x"]:
        with stage(replicate=1, executor=EXECUTOR), batch(1):
            match = re.match("[0-9]", line)
            number = match and int(match[0])
        print(number)
print(match)
== prints
with to_stream():
    for i in range(3):
        with stage(executor=EXECUTOR):
            print("item", i, end="!")
        pass
== an input that a later stage overwrites, slot by slot
values = [1, 2, 3]
with to_stream():
    for i in range(3):
        with stage(replicate=2, executor=EXECUTOR):
            square = values[i] ** 2
        values[i] = square
print(values)
== exceptions of every shape
import subprocess
class Picky(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code, self.lock = code, threading.Lock()
def fail(n):
    if n == 0:
        try:
            {}["key"]
        except KeyError as error:
            raise Picky(3, reason="no") from error
    if n == 1:
        open("/no/such/file")
    if n == 2:
        np.zeros(2).sum(axis=3)
    if n == 3:
        b"\\xff".decode()
    errors = [SystemExit(3), StopIteration(4), ExceptionGroup("all", [Picky(1, reason="r")])]
    raise [*errors, subprocess.CalledProcessError(2, "ls"), KeyboardInterrupt()][n - 4]
for n in range(9):
    try:
        with to_stream():
            for i in range(9):
                with stage(replicate=2, executor=EXECUTOR):
                    before = i
                    if i >= 2:
                        fail(n)
                    after = i
                print(i)
    except BaseException as error:
        print(repr(error), error, type(error) is Picky, repr(error.__cause__), getattr(error, "code", 0))
        print(i, before, after)
""",
)
def test_same_as_plain_python(program, elsewhere):
    assert_same(program, EXECUTOR=elsewhere)


STATE = """
class Tracker:
    def __init__(self):
        self.count, self.lock = 0, threading.Lock()
    def shifted(self, x):
        return x + self.count + getattr(self, "base", -1)
    def run(self):
        with to_stream():
            for i in range(300):
                self.count += 1
                with stage():
                    self.base = i * i
                with stage(replicate=2, executor=EXECUTOR):
                    y = self.shifted(i), self.base
                    1 / (i - 250)
                print(y)
tracker = Tracker()
try:
    tracker.run()
except ZeroDivisionError:
    print(tracker.count, tracker.base)
"""


def test_a_stage_sees_its_items_state_in_objects(elsewhere):
    with ThreadPoolExecutor(1) as threads, warnings.catch_warnings(action="error"):
        threads.submit(int).result()
        for executor in (elsewhere, threads, "process"):
            assert_same(STATE, EXECUTOR=executor)


def test_tables_are_changed_as_in_plain_python(elsewhere):
    pytest.importorskip("pandas", "3")
    program = """
    import pandas as pd
    table = pd.DataFrame({"key": np.arange(6) % 2, "value": np.arange(6.0), "text": [*"abcdef"]})
    with to_stream():
        for i in (0, 3):
            rows, column = table.iloc[i : i + 3], table.value.iloc[i : i + 3]
            with stage(replicate=2, executor=EXECUTOR):
                column.iloc[0] = -1
                rows["twice"] = 2 * rows.value
                del rows["text"]
            print(rows, column)
    print(table)
    """
    assert_same(program, EXECUTOR=elsewhere)


def test_a_traceback_has_the_users_lines(elsewhere):
    program = """
    def helper(i):
        return 1 // (i - 2)
    with to_stream():
        for i in range(5):
            with stage(replicate=2, executor=EXECUTOR):
                x = helper(i)
            pass
    """
    with pytest.raises(ZeroDivisionError) as caught:
        output(program, EXECUTOR=elsewhere)
    lines = source_of(program).splitlines()
    stage, helper = traceback.extract_tb(caught.value.__traceback__)[-2:]
    assert (helper.name, os.path.basename(helper.filename)) == ("helper", "program.py")
    assert lines[helper.lineno - 1][helper.colno : helper.end_colno] == "1 // (i - 2)"
    assert lines[stage.lineno - 1].strip() == "x = helper(i)"


def test_warnings_and_logs_reach_the_caller(elsewhere, caplog):
    program = """
    import logging, warnings
    log = logging.getLogger("app")
    with to_stream():
        for i in range(3):
            with stage(executor=EXECUTOR):
                log.debug("hidden")
                log.info("item %d", i)
                try:
                    warnings.warn("careful")
                except UserWarning:
                    print("raised")
            pass
    """
    with caplog.at_level(logging.INFO, "app"), warnings.catch_warnings(record=True, action="default") as seen:
        assert output(program, EXECUTOR=elsewhere) == ""
    assert caplog.messages == ["item 0", "item 1", "item 2"]
    assert [(str(each.message), each.lineno) for each in seen] == [("careful", 10)]
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert output(program, EXECUTOR=elsewhere) == "raised\n" * 3


def test_shared_values_reach_a_process_once(elsewhere):
    class Counting(Executor):
        sent = 0

        def submit(self, function, /, *arguments):
            self.sent += len(repr(arguments))
            return elsewhere.submit(function, *arguments)

    program = """
    table = b"x" * 10**6
    with to_stream():
        for i in range(20):
            passing = b"y" * 10**6
            with stage(replicate=1, executor=EXECUTOR), batch(1):
                x = table[i]
            print(x, len(passing))
    """
    assert_same(program, EXECUTOR=(executor := Counting()))
    assert 10**6 < executor.sent < 2 * 10**6


@cases(
    "words, program",
    """
== `lock` cannot be pickled to go to
lock = threading.Lock()
def helper():
    return lock.locked()
with to_stream():
    for i in range(5):
        with stage(replicate=2, executor=EXECUTOR):
            x = helper()
        pass
== the attribute `lock` cannot be pickled to go to
class Service:
    pass
service = Service()
service.lock = threading.Lock()
with to_stream():
    for i in range(5):
        with stage(replicate=2, executor=EXECUTOR), service.lock:
            x = i
        pass
== `value` cannot be pickled to go to
with to_stream():
    for i in range(50):
        value = threading.Lock() if i == 40 else i
        with stage(replicate=2, executor=EXECUTOR):
            x = str(value)
        DONE.append(i)
== `value` cannot be pickled to go back from
with to_stream():
    for i in range(50):
        with stage(replicate=2, executor=EXECUTOR):
            value = threading.Lock() if i == 40 else i
        DONE.append(value)
== `numbers` cannot be pickled to go back from
with to_stream():
    for i in range(2):
        with stage(replicate=2, executor=EXECUTOR):
            numbers = (n for n in range(3))
        pass
print(list(numbers))
== what the stage has put into an item cannot be pickled
with to_stream():
    for record in [{}]:
        with stage(replicate=2, executor=EXECUTOR):
            record["lock"] = threading.Lock()
        pass
== changes an item's `list_iterator` in place
with to_stream():
    for numbers in [iter([1, 2])]:
        with stage(replicate=2, executor=EXECUTOR):
            total = sum(numbers)
        pass
== changes an item's `Box` in place
class Box:
    content = None
    def __getstate__(self):
        return self.content
    def __setstate__(self, content):
        self.content = content + 0
with to_stream():
    for box in [Box()]:
        box.content = 1
        with stage(replicate=2, executor=EXECUTOR):
            box.content = None
        pass
== an item could not be unpickled
class Fragile:
    def __reduce__(self):
        return int, ("no number",)
with to_stream():
    for value in [Fragile()]:
        with stage(replicate=2, executor=EXECUTOR):
            x = str(value)
        pass
== results could not be unpickled
class Fragile:
    def __reduce__(self):
        return int, ("no number",)
with to_stream():
    for i in range(2):
        with stage(replicate=2, executor=EXECUTOR):
            value = Fragile()
        print(value)
== `canvas` is shared, and this stage has changed only
import operator
canvas = np.zeros(4)
def draw(i):
    operator.setitem(canvas, i, 1)
with to_stream():
    for i in range(4):
        with stage(executor=EXECUTOR):
            draw(i)
        pass
== `numbers` is shared, and this stage has changed only
import os
numbers = collections.defaultdict(os.getpid)
with to_stream():
    for word in "ab":
        with stage(executor=EXECUTOR):
            number = numbers[word]
        pass
== `report` is shared, and this stage has changed only
import io
report = io.StringIO()
with to_stream():
    for i in range(4):
        with stage(executor=EXECUTOR):
            print(i, file=report)
        pass
== `x` is read before this item has assigned it
with to_stream():
    for i in range(4):
        with stage(replicate=2, executor=EXECUTOR):
            if i % 2 == 0:
                x = i
            y = x
        pass
""",
)
def test_what_copies_cannot_do_is_a_clear_error(words, program, elsewhere):
    done = []
    with pytest.raises(spar.SparError, match=rf"program\.py:\d+: .*{words}"):
        output(program, EXECUTOR=elsewhere, DONE=done)
    assert done == [*range(40 if "DONE" in program else 0)]


def test_a_progress_bar_is_named(elsewhere):
    program = """
    with to_stream():
        for i in range(3):
            with stage(replicate=2, executor=EXECUTOR):
                BAR.update()
    """
    with pytest.importorskip("tqdm").tqdm() as bar, pytest.raises(spar.SparError, match="`BAR` cannot be"):
        output(program, EXECUTOR=elsewhere, BAR=bar)


@pytest.mark.parametrize("how", ["shut down", "broken"])
def test_a_failed_executor_is_a_clear_error(how):
    program = """
    import os
    with to_stream():
        for i in range(3):
            with stage(replicate=2, executor=EXECUTOR):
                os._exit(1)
            pass
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        if how == "shut down":
            executor.shutdown()
        with pytest.raises(spar.SparError, match="program.py:5: this stage's executor has failed"):
            exec(compile_parallel(source_of(program), "program.py"), {"EXECUTOR": executor})


@cases(
    "words, program",
    """
== `results` is shared
results = [None] * 3
with to_stream():
    for i in range(3):
        with stage(replicate=2, executor="process"):  # !
            results[i] = i  # !
== `found` is shared
found, lock = [], threading.Lock()
def note(i):
    with lock:
        found.append(i)  # !
with to_stream(shared=(found,)):
    for i in range(3):
        with stage(replicate=2, executor="process"):  # !
            note(i)
== `calls` is shared
calls = 0
def count():
    global calls
    calls += 1  # !
with to_stream():
    for i in range(3):
        with stage(executor="process"):  # !
            count()
        pass
== `rng` is shared
rng = np.random.default_rng(0)
with to_stream():
    for i in range(3):
        with stage(executor="process"):  # !
            x = rng.random()  # !
        print(x)
== `image` is shared
image = np.zeros((3, 3))
with to_stream():
    for i in range(3):
        with stage(replicate=2, executor="process"), pure():  # !
            for j in range(3):
                image[i, j] = 1  # !
        print(i)
== `inputs` changes during the stream
inputs = [0] * 3
with to_stream():
    for i in range(3):
        inputs[i] = i  # !
        with stage(replicate=2, executor="process"):
            x = inputs[i]  # !
== `state.level` changes during the stream
class State:
    level = 0
state, lock = State(), threading.Lock()
with to_stream():
    for i in range(3):
        with lock:
            state.level = i  # !
        with stage(replicate=2, executor="process"):
            x = state.level  # !
== `settings` changes during the stream
settings = {"level": 0}
with to_stream(shared=(settings,)):
    for i in range(3):
        with stage(replicate=2, executor="process"):
            x = settings["level"]  # !
        settings["level"] = x + 1  # !
== cannot run on the calling thread
with to_stream():
    for i in range(3):
        with stage(executor="process", main_thread=True):  # !
            pass
        pass
== the last serial stage runs on the calling thread
with to_stream():
    for i in range(3):
        with stage(executor="process"):  # !
            pass
""",
)
def test_refused(words, program):
    assert_refused(program, words)
