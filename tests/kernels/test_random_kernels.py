"""Seeded random programs: whatever Python gives or raises, spar must too."""

import os
import random
import runpy

import numpy as np
import pytest

COUNT = int(os.environ.get("SPAR_TEST_KERNELS", "40"))
FIRST = int(os.environ.get("SPAR_TEST_SEED", "0"))
VARIABLES = ["a", "b", "c", "d"]

PROGRAM = """\
import math
import numpy as np
import spar

def helper(a, b, i, j, ints, reals, singles, small, k):
    c, d = b, 1
{helper}
    return {returned}

def run(n, m, k, ints, reals, singles, small):
    out, own, counts = np.zeros((n, m, 3)), np.arange(n * 1.0), np.zeros(5, np.int64)
    total, best, found, a, b, c, d, j = 0, (-1e9, -1), 0, None, None, None, None, None
    with spar.pure():
        for i in range(n):
            {inner}
{body}
    return out, own, counts, total, best, found, a, b, c, d, i, j
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.in_helper, self.loops = True, 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def small(self):
        return str(self.random.randint(-9, 9))

    def whole(self, depth=2):
        """An int expression that seldom raises."""
        if not depth or self.random.random() < 0.3:
            return self.pick("i", "i", "j", "k", self.small, *(f"t{n}" for n in range(self.loops)))
        x, y = self.whole(depth - 1), self.whole(depth - 1)
        return self.pick(
            f"({x} {self.pick(*'++-*&|^')} {y})",
            f"({x} {self.pick('//', '%')} {self.pick(2, 3, -5, 8, f'({y} | 1)')})",
            f"{self.pick('min', 'max')}({x}, {y})",
            f"abs({x})",
            f"({x} >> {self.random.randint(0, 3)})",
            lambda: f"int(ints[{self.index(depth - 1)}])",
            lambda: f"({x} if {self.test(depth - 1)} else {y})",
        )

    def index(self, depth):
        x = self.whole(depth)
        return self.pick(
            "i", "-i", "i + j", "i - 3", f"{x} % 200", f"min(max({x}, 0), 199)", f"{x} % 300 - 150"
        )

    def value(self, depth=2):
        if not depth or self.random.random() < 0.2:
            array = self.pick("ints", "reals", "singles", "small")
            return self.pick(
                *VARIABLES, *VARIABLES, "0.5", "-2.25", self.whole, lambda: f"{array}[{self.index(1)}]"
            )
        x, y = self.value(depth - 1), self.value(depth - 1)
        call = f"helper({x}, {y}, i, j, ints, reals, singles, small, k)"
        return self.pick(
            f"({x} {self.pick(*'++-*')} {y})",
            f"(float({x}) {self.pick(*'+-*')} {y})",
            f"({x} {self.pick('/', '//', '%')} {self.pick('3', '1.5', f'(abs(float({y})) + 1)')})",
            f"{self.pick('min', 'max')}({x}, {y})",
            f"({x} {self.pick('and', 'or')} {y})",
            f"math.sqrt(abs(float({x})))",
            x if self.in_helper else call,
            self.whole,
            lambda: f"({x} if {self.test(depth - 1)} else {y})",
        )

    def test(self, depth=2):
        compare = self.pick("<", "<=", "==", "!=", ">", ">=")
        if not depth or self.random.random() < 0.6:
            operand = self.pick(lambda: self.whole, lambda: self.whole, lambda: self.value)
            return f"{operand(min(depth, 1))} {compare} {operand(0)}"
        x, y = self.test(depth - 1), self.test(depth - 1)
        return self.pick(f"({x} and {y})", f"({x} or {y})", f"not ({x})", f"0 <= {self.whole(1)} < 40")

    def block(self, depth, count=None):
        return [
            "    " + line for _ in range(count or self.random.randint(1, 3)) for line in self.statement(depth)
        ]

    def loop(self, depth):
        counter, bound = f"t{self.loops}", f"{self.whole(1)} % 13"
        head = self.pick(
            [f"for {counter} in range({bound}):"],
            [f"for {counter} in range({self.whole(1)} % 20, {self.small()}, {self.pick(-3, -1, 2)}):"],
            [f"for {counter} in range({self.random.randint(0, 3)}):"],
            [f"{counter} = 0", f"while {counter} < {bound} and {counter} < 20:", f"    {counter} += 1"],
        )
        self.loops += 1
        body = self.block(depth - 1)
        self.loops -= 1
        return [*head, *body, *(["else:", *self.block(0, 1)] if self.random.random() < 0.2 else [])]

    def statement(self, depth):
        name = self.pick(*VARIABLES)
        jumps = ["break", "continue"] * bool(self.loops) + [
            f"return {self.value(1)}" if self.in_helper else "continue"
        ]
        choices = [
            lambda: [f"{name} = {self.value()}"],
            lambda: [f"{name} = {self.whole()}"],
            lambda: [f"{name} {self.pick('+=', '-=')} {self.value(1)}"],
            lambda: [f"if {self.test()}:", f"    {self.pick(*jumps)}"],
        ]
        if not self.in_helper:
            updates = [
                f"total += {self.whole()}",
                f"counts[{self.whole()} % 5] += {self.small()}",
                f"best = max(best, (reals[{self.index(1)}], j))",
                f"found = found or {self.whole()} % 31 // 30 * i",
            ]
            choices += [
                lambda: [f"out[i, j, {self.whole(1)} % 3] {self.pick('=', '+=')} {self.value()}"],
                lambda: [f"out[i, j, {self.random.randint(0, 2)}] = {name}"],
                lambda: ["with spar.reduce():", f"    {self.pick(*updates)}"],
                lambda: [self.pick(f"own[i] += {name}", f"assert {self.whole()} != 57", *["pass"] * 4)],
            ]
        if depth:
            choices += [
                lambda: [
                    f"if {self.test()}:",
                    *self.block(depth - 1),
                    *self.pick([], lambda: ["else:", *self.block(depth - 1)]),
                ],
                lambda: self.loop(depth),
            ] * 2
        return self.pick(*choices)

    def program(self):
        helper, returned = self.block(2), self.value(1)
        self.in_helper = False
        nested = self.random.random() < 0.5
        body = [
            f"    a, b, c, d = i, {self.pick('0.0', '0')}, reals[i], j",
            *self.block(3, self.random.randint(2, 5)),
        ]
        return PROGRAM.format(
            helper="\n".join(helper),
            returned=returned,
            inner=self.pick("for j in range(m):", "for j in range(min(i, m)):") if nested else "j = 0",
            body="\n".join(" " * (12 if nested else 8) + line for line in body),
        )


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_kernel(oracle, describe, tmp_path, seed):
    path = tmp_path / f"kernel_{seed}.py"
    path.write_text(source := Writer(seed).program())
    run, rng = runpy.run_path(str(path))["run"], np.random.default_rng(seed)
    data = (
        rng.integers(-50, 50, 200),
        rng.normal(size=200) * 9,
        rng.random(200, np.float32),
        rng.integers(0, 200, 200, np.int16),
    )
    for n, m, k in ((int(rng.integers(65, 120)), 1, 3), (9, int(rng.integers(17, 40)), -40), (3, 2, 0)):
        (want, _), (got, _) = oracle.both(run, n, m, k, *data)
        assert oracle.launches, (got, source)
        if isinstance(want, Exception):
            assert repr(got) == repr(want), source
        else:
            assert describe(got) == describe(want), source
