"""What profiling costs, and how well its advice predicts the gain."""

import contextlib
import hashlib
import statistics
import time

import numpy as np

import spar
from benchmarks.harness import device_options, duration, machine, on_device, positive, print_row

ITEM_SECONDS = 100e-6


def python_work(steps):
    text = ""
    for step in range(steps):
        text = str(step)
    return len(text)


def spin(seconds):
    """Python for a fixed time, so that a drift in the machine's speed does not hide a small cost."""
    ends = time.perf_counter() + seconds
    while time.perf_counter() < ends:
        python_work(4)
    return 1


@spar.parallel
def python_pipe(items):
    """Every stage needs the GIL, so each microsecond of the profiler's shows."""
    total = 0
    with spar.to_stream():
        for i in range(items):
            with spar.stage():
                n = spin(ITEM_SECONDS / 2) + i
            with spar.stage():
                total += spin(ITEM_SECONDS / 2) + n
    return total


@spar.parallel
def slow_source(items):
    """Items go through one at a time, and each stage notes each of them."""
    total = 0
    with spar.to_stream():
        for i in range(items):
            time.sleep(ITEM_SECONDS / 2)
            with spar.stage():
                n = i + 1
            with spar.stage():
                total += n
    return total


@spar.parallel
def native_farm(items, data):
    total = 0
    with spar.to_stream():
        for _ in range(items):
            with spar.stage(replicate=2):
                n = hashlib.sha256(data).digest()[0]
            with spar.stage():
                total += n
    return total


@spar.parallel
def loop_in_a_stage(items, size, batch):
    total = 0.0
    with spar.to_stream():
        for i in range(items):
            row = np.empty(size)
            with spar.stage(replicate=True), spar.pure(), spar.batch(batch):
                for j in range(size):
                    row[j] = (i + j) ** 0.5
            with spar.stage():
                total += row[-1]
    return total


@spar.parallel
def lone_loop(items, size):
    cells = np.ones(size)
    for _ in range(items):
        with spar.pure():
            for j in range(size):
                cells[j] = (cells[j] + j) ** 0.5
    return cells[-1]


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def sized(work, first):
    """The size at which `work(size)`, which gives the seconds of an item, comes closest to 100 µs."""
    size = first
    for _ in range(5):
        work(size)
        size = max(1, min(int(size * ITEM_SECONDS / work(size)), 8 * size))
    return size


def cost(name, items, runs, function, *arguments):
    """The two take turns, since the machine drifts by more than the difference."""
    ratios, plain = [], []
    _, expected = timed(function, items, *arguments)
    for run in range(runs):
        seconds = {}
        for is_on in (run % 2 == 0, run % 2 == 1):
            with spar.profile() if is_on else contextlib.nullcontext() as report:
                seconds[is_on], result = timed(function, items, *arguments)
            assert result == expected
            if is_on:
                assert (report.streams[0].items if report.streams else report.loops[0].runs) == items
        ratios.append(seconds[True] / seconds[False] - 1)
        plain.append(seconds[False] / items)
    error = 1.25 * statistics.stdev(ratios) / len(ratios) ** 0.5 if runs > 1 else 0  # of a median
    print_row(name, duration(statistics.median(plain)), f"{statistics.median(ratios):+.1%} ± {error:.1%}")


@spar.parallel
def mistuned(items, work, decode, enhance):
    with spar.to_stream():
        for _ in range(items):
            with spar.stage(name="decode", replicate=decode["replicate"], executor=decode["executor"]):
                work(6)
            with spar.stage(name="enhance", replicate=enhance["replicate"], executor=enhance["executor"]):
                work(1)
            with spar.stage(name="write"):
                time.sleep(0.001)


def waiting(amount):
    time.sleep(0.002 * amount)


def hashing(amount):
    hashlib.sha256(bytes(2_000_000 * amount))


def computing(amount):
    python_work(30_000 * amount)


def follow_advice(work, items):
    stages = {name: {"replicate": 1, "executor": "thread"} for name in ("decode", "enhance")}
    with spar.profile() as before:
        mistuned(items, work, **stages)
    advice = before.streams[0].advice
    changed = {name: own | advice.changes.get(name, {}) for name, own in stages.items()}
    with spar.profile() as after:
        mistuned(items * 4, work, **changed)
    gain = after.streams[0].throughput / before.streams[0].throughput
    print_row(work.__name__, advice.text, f"{gain:.1f}x")


def main():
    parser = device_options(__doc__)
    parser.add_argument("--items", type=positive, default=4000, help="of a run (%(default)s)")
    parser.set_defaults(runs=21)
    args = parser.parse_args()
    items, runs, few = args.items, args.runs, min(args.items, 1000)
    print(machine(gpu="cuda" in args.devices), end="\n\n")
    print_row("stream", "an item", "with a profile")
    print_row(*["---"] * 3)
    data = bytes(sized(lambda size: timed(hashlib.sha256, bytes(size))[0] / 2, 10**5))
    cost("a pipe of Python", items, runs, python_pipe)
    cost("a slow source, item by item", items, runs, slow_source)
    cost("a farm of native calls", items, runs, native_farm, data)
    for device in args.devices:
        for name, function, *rest in (
            ("a stage's loop", loop_in_a_stage, None),
            ("a stage's loop, batch of 1", loop_in_a_stage, 1),
            ("a lone loop", lone_loop),
        ):

            def run(count, size, device=device, function=function, rest=rest):
                return on_device(device, function, count, size, *rest)()

            size = sized(lambda size, run=run: timed(run, few, size)[0] / few, 10**4)
            cost(f"{name}, {device}", few if rest == [1] else items, runs, run, size)
    print()
    print_row("stages", "advice", "measured")
    print_row(*["---"] * 3)
    for work in (waiting, hashing, computing):
        follow_advice(work, max(items // 40, 8))


if __name__ == "__main__":
    main()
