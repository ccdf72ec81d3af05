import dataclasses
import json
import textwrap

import pytest

from spar.rules import analyse
from tests.streams.oracle import assert_same, source_of

MAP = "for j in range(4):\n    out[i, j] = i * j"
MAP_REDUCE = "for j in range(4):\n    with reduce():\n        total += i * j"
BLOCK = "x = i + 1"


def under(header, *blocks):
    return f"with {header}:\n" + textwrap.indent("\n".join(blocks), "    ")


def stream(*blocks, over="range(9)"):
    loop = f"for i in {over}:\n" + textwrap.indent("\n".join(blocks), "    ")
    return under("to_stream()", loop)


def table(loop, name):
    pure, serial, farmed = under("pure()", loop), "stage()", "stage(replicate=2)"
    beside, last = under(f"{farmed}, pure()", loop), under(serial, "seen.append(i)")
    return [
        ("pure_loop", f"{name}(□)", f"i = 2\n{pure}"),
        ("pipe", f"pipe(□, {name})", stream(BLOCK, under("stage(), pure()", loop))),
        ("pipe", f"pipe(□, {name})", stream(BLOCK, under(serial, pure))),
        ("pipe", f"pipe(□, {name}, □)", stream(under("stage(), pure(), batch(4)", loop), last)),
        ("pipe", f"pipe(□, (□, {name}, □))", stream(under(serial, BLOCK, pure, BLOCK))),
        ("farm", f"farm(E, W({name}), C)", stream(beside, last)),
        ("farm", f"farm(E, W({name}), C)", stream(BLOCK, beside)),
        ("farm", f"farm(E, W({name}), C)", stream(beside, over="[3, 1, 2]")),
        ("farm", f"farm(E, W, C({name}))", stream(under(farmed, BLOCK), pure)),
        ("farm", f"farm(E, W(□, {name}, □), C)", stream(under(farmed, BLOCK, pure, BLOCK), last)),
        ("pipe", f"pipe(□, □, farm(W({name})))", stream(under(serial, BLOCK), beside)),
        ("whole_stream_map", f"{name}(□)", stream(beside)),
        ("whole_stream_map", f"{name}(□)", stream(under(serial, pure))),
    ]


ROWS = [
    *table(MAP, "map"),
    *table(MAP_REDUCE, "map_reduce"),
    ("farm", "farm(E, W, C)", stream(under("stage(replicate=True)", BLOCK), "seen.append(x)")),
    ("pipe", "pipe(□, □)", stream(under("stage(replicate=False)", "seen.append(i)"))),
    ("pipe", "pipe(□, farm(W), farm(W))", stream(*[under("stage(2)", BLOCK)] * 2)),
    # Each row reads the row before, so only the inner loop is a map.
    ("pipe", "pipe(□, map)", stream(under("stage(), pure()", MAP + " + out[i - 1, j]"))),
]


@pytest.mark.parametrize(("rule", "pattern", "code"), ROWS, ids=[row[1] for row in ROWS])
@pytest.mark.parametrize("in_function", [False, True])
def test_pattern_is_chosen_and_means_the_same(rule, pattern, code, in_function):
    program = f"out, total, seen = np.zeros((9, 4), int), 5, []\n{code}\nprint(out.tolist(), total, seen)\n"
    if in_function:
        program = f"def main():\n{textwrap.indent(program, '    ')}main()\n"
    plan = analyse(source_of(program), "program.py")
    chosen = (plan.streams or plan.loops)[0]
    assert (chosen.rule, chosen.pattern) == (rule, pattern)
    assert json.dumps(dataclasses.asdict(chosen))  # plain data
    assert_same(program)


def test_inputs_outputs_and_state_are_inferred():
    (plan,) = analyse(
        source_of("""
        def main(lines):
            count = 0
            with to_stream():
                for line in lines:
                    with stage():
                        count += 1
                        words = line.split()
                    with stage(replicate=2):
                        scratch = sorted(words)
                        first = scratch[0]
                    print(count, first)
        """),
        "program.py",
    ).streams
    counter, sorter = plan.stages
    assert (counter.inputs, counter.state, counter.outputs) == (("line",), ("count",), ("count", "words"))
    assert (sorter.inputs, sorter.state, sorter.outputs) == (("count", "words"), (), ("count", "first"))
    assert plan.last_inputs == ("count", "first")


@pytest.mark.parametrize(
    ("after", "exported"),
    [
        ("return total", ("total",)),
        ("return j", ("j", "total")),
        ("t = 0; return t", ("total",)),
        ("return lambda: t", ("t", "total")),
        ("return locals()", ("j", "t", "total")),
    ],
)
def test_a_pure_loop_exports_only_live_names(after, exported):
    (loop,) = analyse(
        source_of(f"""
        def main(total):
            with pure():
                for j in range(4):
                    t = j * j
                    with reduce():
                        total += t
            {after}
        """),
        "program.py",
    ).loops
    assert loop.bindings.nonlocals == exported


@pytest.mark.parametrize(
    ("imports", "marker", "found"),
    [
        ("import spar as sp", "sp.pure", True),
        ("from spar import pure as fast", "fast", True),
        ("import spar.markers", "spar.markers.pure", True),
        ("import spar\nfast = spar.pure", "fast", True),
        ("try:\n    import spar\nexcept ImportError:\n    spar = None", "spar.pure", True),
        ("from other import pure", "pure", False),
        ("import other as spar", "spar.pure", False),
        ("import spar as shadow", "shadow.pure", False),
    ],
)
def test_markers_are_found_by_what_they_refer_to(imports, marker, found):
    text = (
        f"{imports}\ndef main(shadow):\n    with {marker}():\n        for i in range(3):\n            pass\n"
    )
    assert bool(analyse(text, "program.py").loops) == found
