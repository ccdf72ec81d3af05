"""A wrong range would drop a guard or fold a wrong constant, so each rule is tried on every small case."""

import itertools
import operator

import pytest

from spar.kernel.bounds import RULES, Bounds

MEANINGS = {"shr": operator.rshift, "shl": operator.lshift, "within": lambda a, b: 0 <= a < b}
RANGES = list(itertools.combinations_with_replacement(range(-5, 6), 2))


@pytest.mark.parametrize("op", RULES)
def test_a_range_holds_every_result(op):
    meaning, checked = MEANINGS.get(op) or getattr(operator, op), 0
    for (a, b), (c, d) in itertools.product(RANGES, RANGES):
        if found := RULES[op](Bounds(a, b), Bounds(c, d)):
            for x, y in itertools.product(range(a, b + 1), range(c, d + 1)):
                if y or op not in ("floordiv", "mod"):
                    assert found.low <= meaning(x, y) <= found.high, (x, y, found)
                    checked += 1
    assert checked
