"""What a checked process is asked to do, and what it writes to its trace."""

from __future__ import annotations

from typing import NamedTuple

MOST_VISITS = 100_000  # of one site that are recorded
FILLS = (0x37, 0x39)  # the bytes of a sequential run's `np.empty`: in the first, and in the repeats

Place = tuple[str, int]
NOWHERE: Place = ("", 0)


class Mode(NamedTuple):
    is_parallel: bool = False
    scatters: bool = False  # makes replicas finish out of order, instead of letting each step run far ahead
    interprets: bool = False  # pure loops, so that nothing may round differently
    isolates: bool = False  # the iterations of pure loops that have `shared=`
    reverses: bool = False  # those iterations
    hurries: bool = False  # the clocks
    lingers: bool = False  # in each loop, for the clocks that cannot be hurried
    repeat: int = 0  # counts the sequential runs after the first


class Loop(NamedTuple):
    """A stream, or a pure loop."""

    file: str
    line: int
    is_stream: bool
    shared: tuple[str, ...] = ()  # the names in that argument
    has_executor: bool = False


class Site(NamedTuple):
    """Where variables are recorded: as a stage "receives" them, as it "leaves" them, or "after" the loop."""

    loop: Loop
    line: int
    kind: str
    names: tuple[tuple[str, int], ...]  # each with the line that gives it its value
    computed: tuple[str, ...] = ()  # by a stage or the pure loop, and not merely passed on


class Entered(NamedTuple):
    """One run of a loop. Those that are not `alone` come in any order: in another loop, or on a thread."""

    loop: Loop
    number: int
    is_alone: bool


class Visit(NamedTuple):
    """Written as a plain tuple, which is several times quicker."""

    site: int  # counts the trace's sites
    entry: int
    arrival: int  # how many came here before it, in this entry
    item: int  # counts the loop's iterations from 0; only a sequential run knows it
    values: bytes  # pickled snapshots by name; empty if there was no time or room for them
    loose: tuple[str, ...]  # the names whose objects a correct program may change at any moment


class Written(NamedTuple):
    """To standard output. It is `aside` if its order among the other writes is not promised."""

    place: Place
    is_aside: bool
    thread: int
    item: int  # of the innermost stream; negative outside any, and in parallel
    data: bytes


class Opened(NamedTuple):
    path: str
    start: int | None  # of what this run appends


class Compiled(NamedTuple):
    """A pure loop that may leave other values than the interpreter does."""

    place: Place
    latitude: int


FLOATS = 1  # it computes with floats
ROUNDS = 2  # and visibly in a way that may change their last bits
ANYTHING = 3  # it has `fastmath` or `float32`, or has raised


class Vouched(NamedTuple):
    """A pure loop with `shared=` has run."""

    loop: Loop


class Mapped(NamedTuple):
    """A function that `spar.map`, `filter` or `foreach` has been given."""

    place: Place


class Populated(NamedTuple):
    """A `Population` has been made."""

    place: Place


class Breach(NamedTuple):
    """In one call of a population, two objects' visits use one field in ways that depend on their order."""

    field: str
    first: str
    first_place: Place
    second: str
    second_place: Place
    is_cell: bool  # of an array


class Failed(NamedTuple):
    """An exception has ended the program."""

    text: str
    place: Place
    is_refusal: bool
