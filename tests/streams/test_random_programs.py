"""Random loop bodies, which must be refused or leave what plain Python leaves."""

import random
import textwrap

import pytest

import spar
from spar.loader import compile_plain
from tests.streams.oracle import output

NAMES = "abcde"
FIELDS = ["box.p", "box.q", "Box.r", "table['s']"]
BOX = """
class Box:
    p = q = r = 1
    def add(self, n):
        self.p = (self.p + n) % 101
    def level(self):
        return self.p
box, table = Box(), {"s": 1}
"""
MARKERS = ["stage()", "stage(replicate=3)", "stage(replicate=2), batch(4)", "stage(main_thread=True)"]


def statement(rng, known, is_serial):
    """`known` are the names that earlier statements may have assigned."""
    name, test = rng.choice(NAMES), f"i % {rng.randint(2, 5)} == {rng.randint(0, 1)}"
    value = f"({rng.choice(known)} * 3 + i) % 101"
    plain = [
        f"{name} = {value}",
        f"if {test}:\n    {name} = {value}",
        f"with pure():\n    for j in range(i % 3):\n        {name} = i + j",
    ]
    others = [
        f"{name} += {value}",
        f"with reduce():\n    total = total + {value}",
        f"with pure():\n    for j in range(2):\n        with reduce():\n            total += {value}",
        f"if {test}:\n    continue",
        f"if i == {rng.randrange(25)}:\n    {rng.choice(['break', 'raise KeyError(i)'])}",
    ]
    field = rng.choice(FIELDS)
    state = [f"{field} = {value}", f"{field} += 1", f"if {test}:\n    box.add({value})"]
    if is_serial and rng.random() < 0.3:
        known += [field, "box.level()"]
        return rng.choice(state)
    known.append(name)
    return rng.choice(plain + others)


def program(rng):
    known, parts = ["i"], []
    for marker in [None, *rng.choices(MARKERS, k=rng.randint(1, 3))]:
        block = "\n".join(
            statement(rng, known, "replicate" not in str(marker)) for _ in range(rng.randint(1, 3))
        )
        parts.append(f"with {marker}:\n{textwrap.indent(block, '    ')}" if marker else block)
    parts += [f"print(i, {rng.choice(known)})"] * rng.randint(0, 1)
    text = (
        f"total = {' = '.join(NAMES)} = j = -1\ntry:\n    with to_stream():\n        for i in range(20):\n"
        + textwrap.indent("\n".join(parts), " " * 12)
        + "\n        else:\n            print('else')\nexcept KeyError as error:\n    print(error)\n"
        + "print(box.p, box.q, Box.r, table)\n"
        + f"print(total, {', '.join(rng.sample(NAMES + 'ij', rng.randint(1, 7)))})\n"
    )
    return BOX + (f"def main():\n{textwrap.indent(text, '    ')}main()\n" if rng.random() < 0.7 else text)


@pytest.mark.filterwarnings("ignore::spar.PerformanceWarning")
@pytest.mark.parametrize("seed", range(2))
def test_a_random_program_is_refused_or_means_the_same(seed):
    rng, accepted = random.Random(seed), 0
    while accepted < 25:
        text = program(rng)
        try:
            got = output(text)
        except spar.AnnotationError:
            continue
        assert got == output(text, compile_plain), text
        accepted += 1
