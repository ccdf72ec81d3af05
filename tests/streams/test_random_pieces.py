"""Random stages, cut into numeric pieces. Python runs the pieces too, so this tests the cutting alone."""

import random
import textwrap

import pytest

import spar
from spar.loader import compile_parallel, compile_plain
from spar.runtime import launch
from spar.runtime.numeric import worker

PROGRAM = """
def digits(n):
    count = 0
    while n > 0:
        n, count = n // 3, count + 1
    return count

def run(seen):
    total = 0
    try:
        with spar.to_stream():
            for i in range(14):
                a = i
                with spar.stage(replicate=2):
                    b = 1
{body}
                seen.append((a, b, c))
    except (ZeroDivisionError, NameError) as error:
        seen.append(isinstance(error, NameError))
    seen += [i, a, total]
"""


def value(rng, names):
    x, y = rng.choices([*names, "i", "3"], k=2)
    plain = [f"{x} + {y}", f"({x} * {y}) % 7", f"60 // ({x} - 12)"]
    heavy = [f"digits({x})", f"sum(k * {y} for k in range({x} % 4))", f"len(str(digits({x}) + {y}))"]
    heavy += [f"digits(len(str({x})) + {y})", f"(b := {x}) + 1"]
    return rng.choice([*plain, *heavy, f"digits({x}) if {y} % 2 else {x}", f"(lambda: {x})() + digits({y})"])


def block(rng, names, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        name, kind = rng.choice(["a", "b", "c", "d"]), rng.randrange(12 if depth else 8)
        if kind < 4:
            lines.append(f"{name} = {value(rng, names)}")
            names = [*names, name]
        elif kind == 4:
            lines.append(f"{rng.choice(names)} += {value(rng, names)}")
        elif kind == 5:
            lines += ["with spar.reduce():", f"    total += digits({rng.choice(names)}) + 1"]
        elif kind == 6:
            jump = rng.choice(["continue", "break" if in_loop or rng.random() < 0.3 else "continue"])
            first = rng.choice(["", f"{name} = len(str({value(rng, names)})); "])
            lines.append(f"if ({value(rng, names)}) % 5 == 4: {first}{jump}")
        elif kind == 7:
            lines += [f"later = lambda: {rng.choice(names)}", f"b = digits(later() + {rng.choice(names)})"]
        elif kind == 8:
            lines += [f"if {value(rng, names)} > 2:", *indented(block(rng, names, depth - 1, in_loop))]
            lines += ["else:", *indented(block(rng, names, depth - 1, in_loop))] * rng.randrange(2)
        else:
            lines.append(f"for {name} in range({rng.choice(names)} % 3):")
            lines += indented(block(rng, [*names, name], depth - 1, True))
            lines += ["else:", *indented(block(rng, names, depth - 1, in_loop))] * (kind == 11)
    return lines


def indented(lines):
    return ["    " + line for line in lines]


@pytest.mark.parametrize("seed", range(4))
def test_cutting_keeps_the_meaning(seed, monkeypatch, tmp_path):
    rng, done = random.Random(seed), []

    def in_python(attempts, independent):
        try:
            attempts[0].loop(attempts[0].items[: rng.choice([0, 1, 99, 99, 99])])
            done.append(True)
        except (ZeroDivisionError, NameError):
            pass
        return [spar.CompileError() if rng.random() < 0.1 else None]

    def always(self, *_):
        self.plan.choice.is_compiled = True
        return True

    monkeypatch.setenv("SPAR_DEVICE", "auto")
    monkeypatch.setattr(launch, "run_batch", in_python)
    monkeypatch.setattr(worker.NumericWorker, "_is_worth_compiling", always)
    for number in range(15):
        lines = ["c = 2", *block(rng, ["a", "b", "c"], 2, False), *block(rng, ["a", "b", "c"], 2, False)]
        source = PROGRAM.format(body=textwrap.indent("\n".join(lines), " " * 20))
        (path := tmp_path / f"program{number}.py").write_text("import spar" + source)
        results = []
        for compiler in (compile_plain, compile_parallel):
            exec(compiler(path.read_text(), str(path)), names := {})
            names["run"](seen := [])
            results.append(seen)
        assert results[0] == results[1], source
    assert len(done) > 15
