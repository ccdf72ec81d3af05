"""What a compiled method means: lists that change hands, recursion, late fields and queries."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import pytest

import spar


class Agent:
    def __init__(self, index):
        self.index, self.total, self.other = index, 0, None
        self.items, self.spare = [index, 1, 2], [7, 8, 9]
        self.long = [index] * 12


def on_agents(function):
    def scenario(world):
        world.create(Agent, 5)
        world.apply(Agent, function, *[world] * (function.__code__.co_argcount - 1))

    return scenario


def reset(agent):
    agent.items = [0, 0, 0]
    return 1


def index_while_replacing(agent):
    agent.total = agent.items[reset(agent)]


def change_the_target(agent):
    def five():
        agent.total = 5
        return 1

    with spar.reduce():
        agent.total += five()


@pytest.mark.parametrize(
    ("function", "reason"),
    [(index_while_replacing, "replaced while a variable"), (change_the_target, "operand may change")],
)
def test_what_would_change_its_meaning_is_refused(cpu_worlds, function, reason):
    cpu_worlds.refused(on_agents(function), reason)


def keep_in_a_list(agent):
    kept = [agent.items]
    reset(agent)
    agent.total = kept[0][1]


def replace_in_a_long_loop(agent):
    for item in agent.long:
        agent.long = [0] * 12
        agent.total += item


def name_after_giving(agent):
    agent.items = own = [1, 2, 3]
    own[0] = 9


def one_row_twice(agent):
    agent.rows = [[0, 0]] * 2
    agent.rows[0][0] = 5


def grow(agent):
    agent.items = [*agent.items, *[0] * agent.index]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (keep_in_a_list, "replaced while a variable"),
        (replace_in_a_long_loop, "replaced while a variable"),
        (name_after_giving, "has another holder"),
        (one_row_twice, "has another holder"),
        (grow, "length varies"),
    ],
)
def test_a_list_that_columns_cannot_follow_is_found_as_it_runs(cpu_worlds, function, reason):
    cpu_worlds.same(on_agents(function), warns=reason)


def slide_and_nest(agent):
    own = [1, 2, 3]
    agent.spare = own
    agent.same = own is agent.items, own is agent.spare, agent.items is agent.long
    agent.items = agent.items[1:] + [agent.index]  # noqa: RUF005
    agent.long = [-1, *agent.long[:-1]]
    agent.rows = [[0] * 2 for _ in range(3)]
    agent.rows[1][0] = agent.index


def test_windows_slide_and_lists_nest(worlds):
    worlds.same(on_agents(slide_and_nest))
    agent = worlds.world[Agent][4]
    assert (agent.same, agent.items, agent.rows) == (
        (False, True, False),
        [1, 2, 4],
        [[0, 0], [4, 0], [0, 0]],
    )


def link_around(agent, world):
    agents = world[Agent]
    agent.near = [agents[(agent.index + a + 3 * b) % 5] for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]


def test_a_comprehension_over_constant_offsets_has_a_fixed_length(cpu_worlds):
    cpu_worlds.same(on_agents(link_around))
    assert len(cpu_worlds.world[Agent][0].near) == 8


def test_which_zero_is_least_does_not_depend_on_the_slots(cpu_worlds):
    def scenario(world):
        least = 1.0

        def offer(agent):
            nonlocal least
            with spar.reduce():
                least = min(least, 0.0 if agent.index % 2 else -0.0)

        on_agents(offer)(world)
        return least

    cpu_worlds.same(scenario, warns="-0.0")


def descend(agent, depth):
    agent.index += 1
    for _ in range(depth):
        agent.total += agent.index
        descend(agent, depth - 1)


def test_a_field_is_read_again_after_a_recursive_call_in_a_loop(cpu_worlds):
    cpu_worlds.same(on_agents(lambda agent: descend(agent, agent.index)))


class Tree:
    def __init__(self, depth, world):
        self.depth = depth
        self.child = world.new(Tree, depth - 1, world) if depth else None


def test_an_init_makes_objects_of_its_own_class(cpu_worlds):
    cpu_worlds.same(lambda world: world.create(Tree, 4, world))
    assert cpu_worlds.world.count(Tree) == 10


class State(enum.Enum):
    WELL, ILL, IMMUNE = range(3)


def look_around(agent, world):
    agent.other = world[Agent][0] if agent.index % 2 else None
    for _ in range(2):
        agent.total += (
            hasattr(agent, "late") + getattr(agent, "late", 10) + getattr(agent.other, "index", 100)
        )
        if agent.index > 2:
            agent.late = 1000
    agent.has = hasattr(agent, "__init__"), hasattr(world, "none"), type(agent.other) == Agent  # noqa: E721
    match agent.other or State(agent.index % 3):
        case State.WELL | State.ILL if agent.index:
            agent.seen = 1
        case Agent():
            agent.seen = 2
        case None:
            agent.seen = 3
        case _:
            agent.seen = 4


def test_hasattr_getattr_and_match(worlds):
    worlds.same(on_agents(look_around))
    assert worlds.world.snapshot(Agent, "total").tolist() == [220, 20, 220, 1011, 1211]
    assert worlds.world.snapshot(Agent, "seen").tolist() == [4, 2, 4, 2, 1]


@dataclass(frozen=True)
class Post:
    index: int


def pick_a_post(agent, world):
    agent.other = world[Post][agent.index] if agent.index else 0


def test_a_frozen_dataclass_in_the_population_keeps_its_identity(cpu_worlds):
    def scenario(world):
        world.create(Post, 5)
        on_agents(pick_a_post)(world)
        return world[Agent][1].other is world[Post][1]

    assert cpu_worlds.same(scenario)


class Rank(NamedTuple):
    score: int
    index: int


def test_an_extreme_has_the_type_that_the_function_gave(cpu_worlds):
    def best(what):
        return lambda world: (world.create(Agent, 5), world.max(Agent, what))[1]

    assert type(cpu_worlds.same(best(lambda agent: Rank(agent.index % 3, agent.index)))) is Rank
    assert cpu_worlds.same(best("items"), warns="a number is needed") == [4, 1, 2]


def test_a_string_is_not_summed(cpu_worlds):
    cpu_worlds.raise_alike(TypeError, lambda world: (world.create(Agent, 5), world.sum(Agent, lambda _: "1")))
