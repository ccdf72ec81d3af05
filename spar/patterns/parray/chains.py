"""The steps that one kernel runs for an array, and the loops that visit its elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spar.errors import SparError
from spar.patterns.parray.cells import Cells, Shape
from spar.patterns.parray.loops import Loop
from spar.patterns.parray.steps import At, Filter, Node, Step, Stored

LIGHT_WORK = 40  # less than a call of `sin`, whose last bit may differ from one kernel to the next
FEWEST_TO_SPLIT = 2**16  # cells, from which a stencil's inside repays a kernel of its own on the CPU

Box = Sequence[range]
Visit = Callable[[Loop, At, str], None]  # writes what is done with an element


class Chain:
    """It keeps the steps as they are now, since another thread may evaluate any of them."""

    def __init__(self, node: Node) -> None:
        self.node, self.home, self.element = node, node.home, node.element
        self.steps: dict[Node, Step] = {}
        self.is_filtered = self.may_raise = self.needs_axes = False
        self._works: dict[Node, float] = {}
        self.work = self._add(node)
        while (shape := self.steps[node].shape) is None:
            node = self.steps[node].inputs[0]
        self.shape: Shape = shape  # before any filter
        self.size = math.prod(shape)

    def _add(self, node: Node) -> float:
        if node in self.steps:
            return 0
        step = self.steps[node] = node.step
        self.is_filtered |= type(step) is Filter
        self.may_raise |= step.may_raise
        self.needs_axes |= step.needs_axes
        total = step.work
        for each in step.inputs:
            work = self._add(each)
            if each is step.source and self._works[each]:  # at other positions, nothing is computed already
                work = self._works[each] * step.reads
            total += work
        self._works[node] = total
        return total

    @property
    def cells(self) -> Cells | None:
        """If there is no step to run."""
        step = self.steps[self.node]
        return step.cells if type(step) is Stored else None

    @property
    def is_light(self) -> bool:
        """Whether to compute its elements twice is quicker than to store them, and gives the same."""
        return self.work < LIGHT_WORK

    def read(self, loop: Loop, node: Node, at: At) -> str:
        if node not in at.values:
            at.values[node] = self.steps[node].write(loop, at, self.read)
        return at.values[node]

    def at_offset(self, loop: Loop, offset: str) -> str:
        """The element's variable. What follows runs only if it passes the filters."""
        return self.read(loop, self.node, At(self.shape, offset=offset))

    def flagged(self, loop: Loop, offset: str) -> tuple[str, str]:
        """Whether the element passes the filters, and the element, or else zero."""
        flag, result = loop.let("False"), loop.let(loop.value(self.element.zero))
        with loop.block("if True"):
            value = self.at_offset(loop, offset)
            loop.line(f"{flag}, {result} = True, {value}")
        return flag, result

    def tested(self, loop: Loop, offset: str) -> tuple[str, str]:
        """The same without a branch to mispredict, so the element may be anything. No step may raise."""
        at = At(self.shape, offset=offset)
        at.tests = []
        value = self.read(loop, self.node, at)
        return " & ".join(at.tests), value

    def for_each(self, begin: Callable[[Loop], Visit], is_ordered: bool = True) -> list[Any]:
        """Runs a pure loop over the elements, and gives its results. `begin` declares those."""
        boxes = None if is_ordered else self._boxes()
        if not boxes:
            return self._run(begin, [*map(range, self.shape)], (), False)
        try:
            results: list[Any] = []
            for n, box in enumerate(boxes):
                results = self._run(begin, box, results, is_inside=not n)
            return results
        except SparError:
            raise
        except Exception:
            pass  # which need not have been the earliest element's
        return self.for_each(begin)

    def _run(
        self, begin: Callable[[Loop], Visit], box: Box, earlier: Sequence[Any], is_inside: bool
    ) -> list[Any]:
        loop, items = self.start_loop(begin, box, is_inside)
        loop.resume(earlier)
        return loop.run(items)

    def start_loop(
        self, begin: Callable[[Loop], Visit], box: Box, is_inside: bool = False
    ) -> tuple[Loop, range]:
        loop = Loop(self.home)
        visit = begin(loop)
        loop.enter(f"for {(first := loop.variable())} in indices")
        if self.needs_axes:
            axes, items = [first], box[0]
            for span in box[1:]:
                axes.append(loop.variable())
                loop.enter(f"for {axes[-1]} in {loop.value(span)}")
            at = At(self.shape, axes, is_inside=is_inside)
        else:
            at, items = At(self.shape, offset=first), range(self.size)
        visit(loop, at, self.read(loop, self.node, at))
        return loop, items

    def _boxes(self) -> list[Box] | None:
        """The part from which no stencil reaches an edge, so that vectors load whole lines; then the rest."""
        if self.home.gpu or self.size < FEWEST_TO_SPLIT or not self.needs_axes:
            return None
        stencils = [step for step in self.steps.values() if step.needs_axes and step.source]
        reaches = [step.reach for step in stencils if step.reach and step.shape == self.shape]
        if not stencils or len(reaches) < len(stencils):
            return None
        inside = [
            range(max(reach[axis][0] for reach in reaches), size - max(reach[axis][1] for reach in reaches))
            for axis, size in enumerate(self.shape)
        ]
        return [inside, *self._around(inside)] if all(inside) else None

    def _around(self, inside: list[range]) -> Iterator[Box]:
        for axis, (span, size) in enumerate(zip(inside, self.shape, strict=True)):
            for border in filter(None, (range(span.start), range(span.stop, size))):
                yield [*inside[:axis], border, *map(range, self.shape[axis + 1 :])]
