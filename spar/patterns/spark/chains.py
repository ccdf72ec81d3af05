"""Consecutive steps as one function of a partition, as the driver hands it to Spark."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from spar.patterns.functions import Options
from spar.patterns.spark import shipping
from spar.patterns.spark.partitions import Fused, Limits
from spar.patterns.spark.sharing import Footprint
from spar.patterns.spark.steps import Step


class Chain:
    def __init__(
        self, steps: tuple[Step, ...], options: Options, upstream: Any, earlier: Sequence[Chain]
    ) -> None:
        """`upstream` is the function that makes its items in the same task, which `earlier` are parts of."""
        self.steps, self._options, self._upstream = steps, options, upstream
        self._before = [step.function for chain in earlier for step in chain.steps]
        self._before += [upstream] if upstream else []
        self.after: list[Any] = []  # the functions that may take its results in the same task
        for chain in earlier:
            chain.after += [step.function for step in steps]

    def __call__(self, split: int, items: Iterable[Any]) -> Iterable[Any]:
        return self._fused()(split, items)

    def __reduce__(self) -> tuple[Any, ...]:
        """Spark pickles it for the first action, so that is when the functions' variables count."""
        return shipping.parcel(self._fused(), self.steps)

    def _fused(self) -> Fused:
        own = [Footprint(step.function) for step in self.steps]
        before, after = [*map(Footprint, self._before)], [*map(Footprint, self.after)]
        limits = Limits(
            is_tied=any(a.meets(b) for a in own for b in before + after),
            may_split=not any(a.meets(b) for n, a in enumerate(own) for b in own[:n]),
            has_live_source=self._upstream is not None,
            has_suspect_source=any(each.yields or each.acts for each in before),
            has_effects=any(each.acts for each in before + own),
            changes_items=any(each.changes_arguments for each in own),
            has_changing_reader=any(each.changes_arguments for each in after),
        )
        return Fused(self.steps, self._options, limits)
