"""State that serial stages keep in objects: later stages, and the code after the loop, see their item's."""

import threading
import time
import warnings

import pytest

import spar
from tests.streams.oracle import assert_refused, assert_same, cases

IN_PARALLEL = r"""
== through methods, over a class's default, and after a break
class M:
    baseline = None
    def learn(self, x):
        self.baseline = x if self.baseline is None else 0.9 * self.baseline + 0.1 * x
    def score(self, x):
        return x - self.baseline
    def report(self, s):
        print(self.baseline, s)
    def run(self):
        with to_stream():
            for x in range(12):
                with stage():
                    self.learn(x)
                with stage(replicate=3):
                    lag()
                    s = self.score(x)
                with stage():
                    lag()
                    self.report(s)
                    if x == 7:
                        break
        print(self.baseline, M.baseline)
M().run()
== properties, slots, private names, dropped items and an exception
class M:
    __slots__ = ("_n", "__p")
    def __init__(self):
        self._n = self.__p = 0
    @property
    def n(self):
        return self._n
    @n.setter
    def n(self, v):
        self._n = v
        self.__p += 2
    def run(self):
        try:
            with to_stream():
                for x in range(12):
                    self.n += 1
                    if x % 3 == 0:
                        continue
                    with stage(replicate=2):
                        y = self.n + self.__p
                        if x == 4:
                            continue
                    with stage():
                        lag()
                        print(self.n, y, 1 // (x - 8))
        except ZeroDivisionError:
            print(self.n, self.__p)
M().run()
== a nested data class that is shown whole
import dataclasses
@dataclasses.dataclass
class Stats:
    n: int = 0
    total: float = 0.0
class P:
    def __init__(self):
        self.stats = Stats()
    def run(self):
        with to_stream():
            for x in range(9):
                with stage():
                    self.stats.n += 1
                    self.stats.total += x
                with stage():
                    lag()
                    print(self.stats, dataclasses.asdict(self.stats), f"{self.stats}")
P().run()
== a data class that a farm copies and compares
import dataclasses
@dataclasses.dataclass(slots=True)
class S:
    n: int = 0
    hi: float = -1
s = S()
with to_stream():
    for z in [3, 1, 4, 1, 5, 9, 2]:
        with stage():
            s.n, s.hi = s.n + 1, max(s.hi, z)
        with stage(replicate=2):
            c = dataclasses.replace(s)
            e = s == S(3, 4)
        with stage():
            lag()
            print(s, c, e)
== other instances and subclasses are left alone
class A:
    n = 0
    def tick(self):
        self.n += 1
class B(A):
    pass
a, b, c = A(), B(), A()
c.n = 7
with to_stream():
    for z in range(8):
        a.tick()
        with stage():
            b.tick()
            b.tick()
        with stage():
            lag()
            c.n += 1
            print(a.n, b.n, c.n, A().n, B().n, A.n, B.n)
print("n" in vars(B), vars(A)["n"])
== an attribute that is not there at first
class A:
    def run(self):
        with to_stream():
            for x in range(12):
                with stage():
                    if x > 5 and (not hasattr(self, "onset")):
                        self.onset = float(x)
                with stage():
                    lag()
                    print(getattr(self, "onset", None))
A().run()
== a branch that only later items take
class M:
    armed = False
    hits = 0
    def feed(self, x):
        if self.armed:
            self.hits += 1
        if x == 3:
            self.armed = True
m = M()
with to_stream():
    for z in range(12):
        with stage():
            m.feed(z)
        with stage():
            lag()
            print(m.hits)
== constants that are assigned in turn
class M:
    def __init__(self):
        self.on = False
        self.n = 0
m = M()
with to_stream():
    for z in range(12):
        with stage():
            if z % 3:
                m.on = True
            else:
                m.on = False
            if z == 5:
                m.n = 0
            else:
                m.n += 1
        with stage():
            lag()
            print(m.on, m.n)
== an iterable's position, and what it does as it is closed
class R:
    def __init__(self):
        self.pos = 0
        self.closed = False
    def __iter__(self):
        self.closed = False
        try:
            while True:
                self.pos += 1
                yield self.pos
        finally:
            self.closed = True
r = R()
with to_stream():
    for x in r:
        with stage():
            lag()
            print(r.pos)
            if x == 4:
                break
print(r.pos, r.closed)
== what consumes the last stage's yield
class G:
    n = 0
    def items(self):
        with to_stream():
            for x in range(30):
                with stage():
                    self.n += 1
                with stage():
                    lag()
                    yield x
g, h = G(), G()
for a, b in zip(g.items(), h.items()):
    print(a, g.n, h.n)
    if a == 5:
        break
print(g.n, h.n, G.n, vars(G)["n"])
== stages on the calling thread
import sqlite3
db = sqlite3.connect(":memory:")
class A:
    n = 0
a = A()
with to_stream():
    for (x,) in db.execute(
        "select 1 union select 2 union select 3 union select 4 union select 5 union select 6"
    ):
        a.n += x
        with stage(replicate=2):
            y = a.n
        with stage(main_thread=True):
            a.m = a.n * 2
        with stage():
            print(y, a.n, a.m)
== a nested stream reads it
class A:
    n = 0
    def run(self):
        with to_stream():
            for x in range(6):
                self.n += 1
                with stage(replicate=2):
                    t = 0
                    with to_stream():
                        for j in range(3):
                            with stage(replicate=2):
                                lag()
                                v = self.n * j
                            t += v
                print(t, self.n)
A().run()
== several streams over one class
class A:
    n = 0
def run(k):
    a = A()
    out = []
    with to_stream():
        for x in range(6):
            a.n += k
            with stage():
                lag()
                out.append(a.n)
    return out
with to_stream():
    for k in range(6):
        with stage(replicate=3):
            r = run(k)
        print(r)
== a class from another file
from tests.streams.test_state import Tracker
t = Tracker()
with to_stream():
    for z in range(12):
        with stage():
            t.update(z)
        with stage(replicate=2):
            e = t.err(z)
        with stage():
            lag()
            print(e, t.n)
            if z == 8:
                break
print(t.n)
== a pure loop reads it
class A:
    def run(self):
        with to_stream():
            for x in range(9):
                with stage():
                    self.bg = np.full(3, x)
                with stage(replicate=2):
                    out = np.zeros(3)
                    with pure():
                        for k in range(3):
                            out[k] = self.bg[k]
                print(out)
A().run()
== an attribute that starts as a number and becomes an array
def frames():
    for i in range(9):
        yield np.ones(2).__mul__(i)
class A:
    total = 0
a = A()
with to_stream():
    for f in frames():
        with stage():
            a.total += f
        with stage():
            lag()
            print(a.total)
            if f[0] == 5:
                break
print(a.total)
== a variable that starts as a number and becomes an array
import json
def frames():
    for i in range(9):
        yield (json.loads("0") + np.ones(2).__mul__(i))
total = 0
with to_stream():
    for f in frames():
        with stage():
            total += f
        with stage():
            lag()
            print(total)
== after a return, an exception and a stage's own break
class M:
    n = m = 0
    def run(self, how):
        with to_stream():
            for x in range(99):
                self.n += 1
                with stage():
                    self.m += x
                    if how == 2 and x == 5:
                        break
                    self.last = x
                with stage(replicate=2):
                    lag()
                    if x == 5:
                        if how:
                            return x
                        raise KeyError
for how in range(3):
    m = M()
    try:
        m.run(how)
    except KeyError:
        pass
    print(sorted(vars(m).items()))
== entries after a break
stats = collections.Counter()
with to_stream():
    for x in range(99):
        stats["read"] += 1
        with stage():
            stats["parsed"] += 1
            if x > 6:
                stats["late"] = 1
        with stage():
            lag()
            if x == 4:
                break
print(stats)
== a helper's global after a break
calls = 0
def note():
    global calls
    calls += 1
with to_stream():
    for x in range(99):
        with stage():
            note()
        with stage():
            lag()
            if x == 4:
                break
print(calls)
== a farm fills a dictionary in item order, as far as the break
class R:
    def __init__(self):
        self.out = {"old": 1}
    def run(self):
        with to_stream():
            for i in range(30):
                with stage(replicate=3):
                    lag()
                    self.out[f"k{i}"] = i
                with stage():
                    lag()
                    if i == 5:
                        break
r = R()
r.run()
print(r.out)
== a farm fills dictionaries through helpers
results, lock = {}, threading.Lock()
def record(table, name, value):
    table[name] = value
class Index:
    def __init__(self):
        self.sizes = {}
    def add(self, name):
        with lock:
            self.sizes[name.upper()] = len(name)
index = Index()
with to_stream():
    for i in range(30):
        with stage(replicate=3):
            if i % 3 == 0:
                lag()
            record(results, f"k{i}", i)
            index.add(f"k{i}")
        with stage():
            lag()
            if i == 8:
                break
record(results, "after", 0)
print(results, index.sizes)
== an entry whose key repeats is read back
last, other = {}, {}
with to_stream():
    for key, x in zip("abaabbcab", range(9)):
        with stage():
            last[key] = x
        with stage(replicate=2):
            other[key] = [last[key]]
        with stage():
            lag()
            print((last[key]) + 1, other[key])
print(last)
== updates that their own stage reads are taken back after a break
def main():
    hist, sums, grid = np.zeros(3, int), np.zeros(2), np.zeros((3, 2))
    counts, groups, rows, seen = collections.Counter(), collections.defaultdict(list), [], set()
    best, wide = [0, 0], np.zeros(4, int)
    with to_stream():
        for x in range(99):
            with stage():
                with reduce():
                    hist[int(x % 3)] += 1
                    sums += np.full(2, x)
                    grid[x % 3, :] += x; counts[x // 4] += 1
                    groups[x % 2] += [x]
                    rows += x, -x
                    seen |= {x // 2}
                    best[x % 2] = max(best[x % 2], x)
                with pure():
                    for k in range(4):
                        with reduce():
                            wide[k] += x
                y = hist.sum(), sums[0], grid.sum(), len(counts), len(groups), len(rows), len(seen), best[0]
                z = wide.sum()
            with stage():
                lag()
                print(y, z)
                if x == 5:
                    break
    print(hist, sums, grid, counts, groups, rows, seen, best, wide)
main()
== an update under try is taken back after a break
hist = np.zeros(4, int)
with to_stream():
    for x in range(99):
        with stage():
            try:
                with reduce():
                    hist[x % 5] += 1
            except IndexError:
                continue
        with stage():
            lag()
            if x == 6:
                break
print(hist)
== names that an earlier stage unbinds
def main(count):
    big = e = kept = note = "before"
    with to_stream():
        for x in range(count):
            big = [x]
            with stage(replicate=2):
                y = len(big)
                del big
                try:
                    kept = 1 // (x - 2)
                except ZeroDivisionError as e:
                    continue
            with stage():
                if x % 3 == 0: note = x
                if x % 3 == 1: del note
            with stage():
                try:
                    seen = note
                except NameError:
                    seen = "unbound"
            print(seen)
    for name in ("big", "e", "kept", "note"):
        print(name, name in locals())
    for read in (lambda: big, lambda: e, lambda: kept, lambda: note):
        try:
            print(read())
        except NameError:
            print("unbound")
for count in (0, 1, 2, 3, 4, 8):
    main(count)
== a module's names that the source and a stage unbind
e = state = 0
with to_stream():
    for x in range(6):
        try:
            1 // (x - 1)
        except ZeroDivisionError as e:
            pass
        with stage():
            try:
                state += 1
            except NameError:
                state = 10
            y = state
            if x % 2:
                del state
        print(y)
print("e" in globals(), "state" in globals())
== a list's entry whose index repeats is read back
last = [0] * 3
with to_stream():
    for k, x in zip(map(int, "0100210"), range(9)):
        last[k] = x
        with stage():
            lag()
            print(last[k])
== an entry is changed or converted before it is read back
table, small = {}, []
alias, small = table, np.zeros(6, np.uint8)
def bump(entries, k):
    entries[k] += 1
with to_stream():
    for i in range(6):
        with stage():
            table[i] = i * i
            small[i] = i + 0.5
        with stage():
            bump(alias, i)
        print(table[i], small[i])
== an entry is compared with the one before, and read back
last = {}
with to_stream():
    for k, x in zip("abaabbca", range(9)):
        with stage():
            change = x - last.get(k, 0)
            last[k] = x
        with stage():
            lag()
            print(change, last[k])
== a generator numbers the slots
import contextlib
def numbered():
    with contextlib.nullcontext():
        for y, line in enumerate("abcdef"):
            yield y, ord(line)
def delegated():
    yield from enumerate(range(6))
for rows in (numbered, delegated):
    image = np.zeros((6, 3))
    with to_stream():
        for y, v in rows():
            with stage(replicate=2):
                image[y] = v
            print(image[y].sum())
== entries that are set once, or whose keys differ
import pathlib
ids, sizes, seen = {}, {"c": 1, "a": 2}, {}
with to_stream():
    for word in "abcabd":
        ids.setdefault(word, len(ids))
        with stage():
            print(ids[word])
with to_stream():
    for key, size in sorted(sizes.items()):
        sizes[key] = size + 1
        with stage():
            print(sizes.get(key))
with to_stream():
    for path in [pathlib.Path(each) for each in "abc"]:
        seen[path] = path.name
        with stage():
            print(seen.get(path))
== the last item's entry stays where a farm's keys repeat
own, through = {}, {}
def put(key, value):
    through[key] = value
with to_stream():
    for i, key in enumerate("abaabbca"):
        with stage(replicate=3), batch(1):
            for _ in range(9 * (i in (3, 4))):
                lag()
            own[key] = i
            put(key, i)
print(own, through)
== a library reads it
class G:
    n = 0
g = G()
with to_stream():
    for x in range(8):
        g.n += 1
        with stage():
            lag()
            print("{0.n}".format(g))
== other instances are copied
import copy
class P:
    def __init__(self, n):
        self.n = n
s = P(0)
with to_stream():
    for i in range(9):
        s.n += 1
        with stage():
            lag()
            print(vars(copy.copy(P(i))), s.n)
== it is set anew while a generator is left suspended
class G:
    def items(self):
        self.n = 0
        with to_stream():
            for x in range(1):
                with stage():
                    self.n += 1
                with stage():
                    yield x
g = G()
left = g.items()
next(left)
print(g.n)
g.n = 100
print(g.n)
left.close()
print(g.n)
== a batched stage reads it around its loop
class A:
    t = 0.0
a = A()
with to_stream():
    for i in range(9):
        a.t += 0.5
        with stage(replicate=2), batch(4):
            out, t = np.zeros(3), a.t
            with pure():
                for j in range(3):
                    out[j] = j * t
            z = out.sum() + a.t
        print(z)
== a later stage takes the keys out again
d = {}
with to_stream():
    for i in range(2000):
        with stage(replicate=2):
            d[i] = i
        t = d.pop(i)
print(d, t)
== serial reductions after a break
hist, sums, total = np.zeros(3, int), np.zeros(2), 0
seen = np.zeros(2)
with to_stream():
    for x in range(99):
        with reduce():
            seen[x % 2] += 1
        with stage():
            with reduce():
                hist[x % 3] += 1
                sums += np.full(2, x)
                total += x
        with stage():
            lag()
            print(hist, total)
            if x == 5:
                break
print(hist, sums, total, seen)
== a serial stage's pure reduction after an exception
def main():
    hist = np.zeros(3, int)
    try:
        with to_stream():
            for x in range(99):
                with stage():
                    y = x + 1
                    with pure():
                        for k in range(y):
                            with reduce():
                                hist[k % 3] += 1
                with stage():
                    lag()
                    1 // (x - 5)
    except ZeroDivisionError:
        print(hist)
main()
== the reductions of items that the source drops
hist = np.zeros(3, int)
with to_stream():
    for x in range(99):
        with reduce():
            hist[x % 3] += 1
        if x % 2:
            continue
        with stage():
            lag()
            if x == 6:
                break
print(hist)
== one reduction in the source and in a farm
total = 0
with to_stream():
    for x in range(20):
        with reduce():
            total += 1
        with stage(replicate=2):
            with reduce():
                total += x
print(total)
== database handles behind attributes, helpers and iterators
import contextlib, itertools, sqlite3
class Store:
    def __init__(self):
        self.conns = {"main": sqlite3.connect(":memory:")}
        self.cur.execute("create table t(x)")
    @property
    def cur(self):
        return self.conns["main"].cursor()
    @contextlib.contextmanager
    def tx(self):
        yield self.cur
    def add(self, x):
        with self.tx() as c:
            c.execute("insert into t values(?)", (x,))
    def rows(self):
        yield from self.cur.execute("select x from t").fetchall()
s = Store()
with to_stream():
    for i in range(9):
        with stage():
            s.add(i)
        print(i)
for src in (
    lambda: s.rows(),
    lambda: map(tuple, s.cur.execute("select x from t")),
    lambda: (r for r in s.cur.execute("select x from t")),
    lambda: iter(s.cur.execute("select x from t").fetchone, None),
    lambda: enumerate(s.cur.execute("select x from t")),
    lambda: itertools.chain(s.rows(), s.rows()),
    lambda: itertools.groupby(s.rows(), len),
    lambda: itertools.chain.from_iterable((s.rows() for _ in "ab")),
    lambda: iter(lambda c=s.cur.execute("select x from t"): c.fetchmany(2), []),
):
    n = 0
    with to_stream():
        for r in src():
            with stage(replicate=2):
                y = len(r)
            n += y
    print(n)
== a handle that a stage opens is closed after the loop
import sqlite3
conn = None
with to_stream():
    for i in range(9):
        with stage():
            if conn is None:
                conn = sqlite3.connect(":memory:")
            y = conn.execute("select ?", (i,)).fetchone()
        print(y)
conn.close()
== handles that a farm may use
import contextlib, sqlite3
conn = sqlite3.connect(":memory:", check_same_thread=False)
lock = threading.Lock()
loc = threading.local()
def mine():
    if not hasattr(loc, "c"):
        loc.c = sqlite3.connect(":memory:")
    return loc.c
with to_stream():
    for i in range(9):
        with stage(replicate=3):
            with lock:
                y = conn.execute("select ?", (i,)).fetchone()
            with contextlib.closing(sqlite3.connect(":memory:")) as c:
                z = c.execute("select 1").fetchone()
            w = mine().execute("select 2").fetchone()
        print(y, z, w)
"""
ONE_AT_A_TIME = r"""
== an object's dictionary
import copy
class S:
    n = 0
s = S()
with to_stream():
    for x in range(9):
        with stage():
            s.n += 1
        with stage():
            lag()
            print(vars(s), copy.copy(s).n)
== a class attribute
class S:
    n = 0
    def run(self):
        with to_stream():
            for x in range(9):
                with stage():
                    S.n += 1
                with stage(replicate=2):
                    y = self.n
                with stage():
                    lag()
                    print(type(self).n, y)
                    if x == 5:
                        break
S().run()
print(S.n)
== a module attribute
import types
cfg = types.ModuleType("cfg")
cfg.level = 0
with to_stream():
    for x in range(9):
        cfg.level = x * 2
        with stage():
            lag()
            print(cfg.level)
== a dictionary's entry
stats = {"n": 0, "bad": 0}
with to_stream():
    for x in range(9):
        with stage():
            stats["n"] += 1
        with stage(replicate=2):
            y = stats["n"]
        with stage():
            lag()
            stats["bad"] += x % 2
            print(y, stats)
== an entry whose key repeats, through methods
class Sensors:
    def __init__(self):
        self.last = {}
    def note(self, key, x):
        self.last[key] = x
    def get(self, key):
        return self.last.get(key)
s = Sensors()
with to_stream():
    for key, x in zip("abaabbcab", range(9)):
        with stage():
            s.note(key, x)
        with stage():
            lag()
            print(s.get(key))
== a pool's thread reads it
from concurrent.futures import ThreadPoolExecutor
class G:
    n = 0
    def get(self):
        return self.n
g = G()
with ThreadPoolExecutor(1) as pool, to_stream():
    for x in range(8):
        g.n += 1
        with stage():
            lag()
            print(pool.submit(g.get).result())
== the class's default changes too
class Base:
    n = 0
class A(Base):
    pass
a = A()
a.n = 0
with to_stream():
    for i in range(6):
        a.n += 1
        with stage():
            lag()
            Base.n += 5
            print(a.n, A().n)
== a library's class shows it
import argparse
options = argparse.Namespace(n=0)
with to_stream():
    for i in range(6):
        options.n += 1
        with stage():
            lag()
            print(options)
== a namespace
import types
s = types.SimpleNamespace(n=0)
with to_stream():
    for x in range(9):
        s.n += 1
        with stage():
            lag()
            print(s)
== a reader's line number
import csv, io
f = io.StringIO("a,b\n1,2\n3,4\n5,6\n")
r = csv.reader(f)
with to_stream():
    for row in r:
        with stage():
            lag()
            print(r.line_num, row)
== a farm with the caller's database handle
import sqlite3
conn = sqlite3.connect(":memory:")
with to_stream():
    for i in range(9):
        with stage(replicate=3):
            y = conn.execute("select ?", (i,)).fetchone()
        print(y)
"""


class Tracker:
    x, n = 0.0, 0

    def update(self, z):
        self.x += 0.5 * (z - self.x)
        self.n += 1

    def err(self, z):
        return z - self.x


def lag():
    """Lets the other stages run ahead. No test's passing depends on it."""
    time.sleep(0.001)


@cases("program", IN_PARALLEL)
def test_state_is_the_items(program):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(one item at a time|calling thread)", spar.PerformanceWarning)
        assert_same(program, lag=lag)


@cases("program", ONE_AT_A_TIME)
def test_what_cannot_run_in_parallel_says_so(program):
    with pytest.warns(spar.PerformanceWarning, match="one item at a time|calling thread alone"):
        assert_same(program, lag=lag)


def test_what_takes_a_generators_items_cannot_change_its_state():
    program = """
    class G:
        n = 0
        def items(self):
            with to_stream():
                for x in range(9):
                    self.n += 1
                    with stage():
                        yield x
    g = G()
    for x in g.items():
        g.n = 0  # !
    """
    assert_refused(program, "it is an earlier stage's state")


def test_replicas_read_their_own_items_state_at_the_same_time():
    together, seen = threading.Barrier(3, timeout=20), []

    class Meter:
        level = 0

        def read(self):
            return self.level

        @spar.parallel
        def run(self):
            with spar.to_stream():
                for x in range(3):
                    self.level += x + 1
                    with spar.stage(replicate=3), spar.batch(1):
                        together.wait()
                        level = self.read()
                    seen.append(level)

    before = dict(vars(Meter))
    Meter().run()
    assert seen == [1, 3, 6]
    assert dict(vars(Meter)) == before
