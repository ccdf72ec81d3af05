"""Control flow in the front end: variables along each path, and how paths meet.

A variable has the type of its current value. Where paths bring different types it becomes a
`Union`, and whatever uses it is compiled once for each of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, NoReturn

from spar.kernel import ir
from spar.kernel.builder import Builder
from spar.kernel.values import NONE, UNBOUND, Known, Union, leaves, map_leaves, skeleton

MAX_TYPES = 12  # that one variable may take in a loop
Variables = dict[Hashable, Known]
Slot = tuple[ir.Type, int] | None  # the nth leaf of a type; None is the tag


class Unreachable(Exception):
    """No path goes on from here."""


class Unsupported(Exception):
    """The loop cannot be compiled."""


class Edge(NamedTuple):
    exit: ir.Exit
    variables: Variables
    value: Known


class Label(NamedTuple):
    block: ir.Block
    edges: list[Edge]


class Layout:
    """Slots that can hold any of some values. Options share slots, so `float | np.float64` is cheap."""

    def __init__(self, values: Iterable[Known], tags: dict[Hashable, int]) -> None:
        self._tags = tags
        self.options = {skeleton(option): option for value in values for option in options_of(value)}
        used = {slot: None for option in self.options.values() for slot in _slots(option)}
        self.slots: list[Slot] = [*([None] if len(self.options) > 1 else []), *used]

    def split(self, value: Known) -> list[ir.Value | None]:
        """What the value puts in each slot; None where it does not use one."""
        if isinstance(value, Union):
            held = {None: value.tag} | {s: v for option in value.options for s, v in _slots(option).items()}
        else:
            held = {None: tag_of(value, self._tags)} | _slots(value)
        return [held.get(slot) for slot in self.slots]

    def filled(self, value: Known) -> list[ir.Value]:
        return [leaf or ir.const(type, 0) for leaf, type in zip(self.split(value), self.types, strict=True)]

    @property
    def types(self) -> list[ir.Type]:
        return [slot[0] if slot else ir.I32 for slot in self.slots]

    def join(self, contents: list[ir.Value]) -> Known:
        held = dict(zip(self.slots, contents, strict=True))

        def refill(option: Known) -> Known:
            places = iter(_slots(option))
            filled: Known = map_leaves(option, lambda _: held[next(places)])
            return filled

        options = tuple(map(refill, self.options.values()))
        return options[0] if len(options) == 1 else Union(held[None], options)


def options_of(value: Known) -> tuple[Known, ...]:
    return value.options if isinstance(value, Union) else (value,)


def tag_of(option: Known, tags: dict[Hashable, int]) -> ir.Value:
    return ir.const(ir.I32, tags.setdefault(skeleton(option), len(tags)))


def _slots(option: Known) -> dict[Slot, ir.Value]:
    seen: Counter[ir.Type] = Counter()
    slots: dict[Slot, ir.Value] = {}
    for leaf in leaves(option):
        seen[leaf.type] += 1
        slots[leaf.type, seen[leaf.type]] = leaf
    return slots


class Flow:
    def __init__(self, builder: Builder) -> None:
        self.ir = builder
        self.variables: Variables = {}
        self._open: list[Label] = []
        self._tags: dict[Hashable, int] = {}

    def leave_if(self, condition: ir.Value, label: Label, value: Known = NONE) -> None:
        if condition is not ir.FALSE:
            exit = ir.Exit([condition], [], label.block)
            self.ir.emit(exit)
            label.edges.append(Edge(exit, dict(self.variables), value))
        if condition is ir.TRUE:
            raise Unreachable

    def leave(self, label: Label, value: Known = NONE) -> NoReturn:
        self.leave_if(ir.TRUE, label, value)
        raise AssertionError

    def block(self, emit: Callable[[Label], Known | None]) -> Known:
        """Runs `emit`, and goes on where its end and all that leave the label meet."""
        label, began, mark = Label(ir.Block([], [], []), []), next(ir.serials), self.ir.mark()
        body, edges = label.block.body, label.edges
        self._open.append(label)
        try:
            with self.ir.inside(body, keep_values=True):
                self.leave(label, emit(label) or NONE)
        except Unreachable:
            pass
        finally:
            self._open.pop()
        if not edges:
            self.ir.body.extend(body)
            raise Unreachable
        if len(edges) == 1 and body[-1] is edges[0].exit and body[-1].args[0] is ir.TRUE:
            self.ir.body.extend(body[:-1])
            self.variables = edges[0].variables
            return edges[0].value
        self.ir.forget(mark)
        self.ir.emit(label.block)
        names = {name: None for edge in edges for name in edge.variables}
        self.variables = {
            name: self._meet(label, began, [edge.variables.get(name, UNBOUND) for edge in edges])
            for name in names
        }
        return self._meet(label, began, [edge.value for edge in edges])

    def _meet(self, label: Label, began: int, values: list[Known]) -> Known:
        first = values[0]
        if all(value is first for value in values) and all(leaf.serial < began for leaf in leaves(first)):
            return first
        layout = Layout(values, self._tags)
        contents = []
        for type, column in zip(layout.types, zip(*map(layout.split, values), strict=True), strict=True):
            given = {leaf for leaf in column if leaf}
            if len(given) == 1 and (only := given.pop()).serial < began:
                contents.append(only)
                continue
            contents.append(ir.Value(type))
            label.block.results.append(contents[-1])
            for edge, leaf in zip(label.edges, column, strict=True):
                edge.exit.args.append(leaf or ir.const(type, 0))
        return layout.join(contents)

    def branch(
        self,
        test: Callable[[Label], None],
        then: Callable[[], Known | None],
        otherwise: Callable[[], Known | None],
    ) -> Known:
        """`test` leaves the label that it is given where the condition is false."""

        def first_arm(end: Label, skip: Label) -> None:
            test(skip)
            self.leave(end, then() or NONE)

        def both(end: Label) -> Known | None:
            self.block(lambda skip: first_arm(end, skip))
            return otherwise()

        return self.block(both)

    def when(
        self, condition: ir.Value, then: Callable[[], Known | None], otherwise: Callable[[], Known | None]
    ) -> Known:
        return self.branch(lambda skip: self.leave_if(self.ir.not_(condition), skip), then, otherwise)

    def choose(self, condition: ir.Value, yes: Known, no: Known) -> Known:
        """One of two values that are both at hand, without a branch."""
        if isinstance(condition, ir.Const):
            return yes if condition.value else no
        layout = Layout([yes, no], self._tags)
        pairs = zip(layout.split(yes), layout.split(no), strict=True)
        return layout.join([self.ir.select(condition, a or b, b or a) for a, b in pairs])

    def holds(self, union: Union, option: Known) -> ir.Value:
        return self.ir.eq(union.tag, tag_of(option, self._tags))

    def dispatch(self, function: Callable[..., Known | None], *args: Known) -> Known:
        """Calls `function` with no unions among its arguments, once for each case."""
        union = next((arg for arg in args if isinstance(arg, Union)), None)
        if union is None:
            return function(*args) or NONE

        def case(option: Known) -> Known:
            return self.dispatch(function, *[option if arg is union else arg for arg in args])

        def branches(option: Known, *others: Known) -> Known:
            if not others:
                return case(option)
            return self.when(self.holds(union, option), lambda: case(option), lambda: branches(*others))

        # Cases that are plain arithmetic need no branch, and often come to the same operations.
        undo, start, before = self.checkpoint(), len(self.ir.body), dict(self.variables)
        try:
            results = [case(option) for option in union.options]
            if self.variables == before and all(isinstance(s, ir.Compute) for s in self.ir.body[start:]):
                merged = results[-1]
                for option, result in zip(union.options, results[:-1], strict=False):
                    merged = self.choose(self.holds(union, option), result, merged)
                return merged
        except Unreachable:
            pass
        undo()
        return branches(*union.options)

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that takes back everything compiled from now on."""
        mark, variables = self.ir.mark(), dict(self.variables)
        counts = [(label, len(label.edges)) for label in self._open]

        def undo() -> None:
            self.ir.rewind(mark)
            self.variables = dict(variables)
            for label, count in counts:
                del label.edges[count:]

        return undo

    def loop(self, carried: list[Hashable], iteration: Callable[[], None], peel: list[Hashable]) -> NoReturn:
        """Repeats `iteration` until it leaves, compiling it again until the variables' types settle.

        If the first iteration changes how a variable in `peel` is held, as in `total = 0; total += 0.5`,
        it runs ahead of the loop, so that the others see one type.
        """
        first = {name: self.variables.get(name, UNBOUND) for name in carried}
        layouts = {name: Layout([value], self._tags) for name, value in first.items()}
        undo = self.checkpoint()
        while True:
            loop = ir.Loop([], [], [], [])
            for name, layout in layouts.items():
                contents = [ir.Value(type) for type in layout.types]
                loop.args += layout.filled(first[name])
                loop.results += contents
                self.variables[name] = layout.join(contents)
            self.ir.emit(loop)
            try:
                with self.ir.inside(loop.body):
                    iteration()
            except Unreachable:  # it never goes round
                loop.following = list(loop.args)
                raise
            last = {name: self.variables.get(name, UNBOUND) for name in carried}
            wider = {n: Layout([*layouts[n].options.values(), last[n]], self._tags) for n in carried}
            if all(len(wider[name].options) == len(layouts[name].options) for name in carried):
                loop.following = [leaf for name in carried for leaf in layouts[name].filled(last[name])]
                raise Unreachable
            undo()
            if any(_held_otherwise(first[name], last[name]) for name in peel):
                iteration()
                self.loop(carried, iteration, peel=[])
            if any(len(layout.options) > MAX_TYPES for layout in wider.values()):
                raise Unsupported(f"a variable takes more than {MAX_TYPES} types in this loop")
            layouts = wider


def _held_otherwise(first: Known, last: Known) -> bool:
    def holdings(value: Known) -> set[tuple[Slot, ...]]:
        return {tuple(_slots(option)) for option in options_of(value)}

    return first is not UNBOUND and not holdings(first) <= holdings(last)
