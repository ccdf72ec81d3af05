"""Takes a chunk through several steps in one kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from spar.patterns.functions import Options
from spar.patterns.spark.steps import Step
from spar.patterns.spark.tasks import TaskLaunch
from spar.results import Results


class ChunkLaunch(TaskLaunch):
    """What it cannot do compiled it leaves undone, for its caller to interpret an item at a time."""

    is_placed = True

    def __init__(self, steps: Sequence[Step], chunk: Sequence[Any], options: Options) -> None:
        kinds = {step.kind for step in steps}
        self._maps = "map" in kinds and "foreach" not in kinds
        self._filters = "filter" in kinds and "foreach" not in kinds
        self._chunk, self._results, self._passes = chunk, Results(), np.zeros(len(chunk), bool)
        self.done = len(chunk)  # of the items
        values = {"items": chunk, "results": self._results, "passes": self._passes}
        super().__init__(steps, self._body(steps), values, len(chunk), options)
        self.samples = chunk[:1]

    def _body(self, steps: Sequence[Step]) -> list[str]:
        lines = ["item = items[i]"]
        for n, step in enumerate(steps):
            if step.kind == "filter":
                lines += [f"if not step{n}(item):", *[" results.put(i, None)"] * self._maps, " continue"]
            else:
                lines.append(f"item = step{n}(item)")
        return lines + ["results.put(i, item)"] * self._maps + ["passes[i] = True"] * self._filters

    def interpret(self, items: Iterable[Any]) -> None:
        assert isinstance(items, range)
        self.done = min(self.done, items.start)

    def results(self) -> list[Any]:
        """Of the items that are done."""
        values = self._results.as_list() if self._maps else self._chunk if self._filters else []
        if self._filters:
            return [*compress(values, self._passes[: self.done].tobytes())]
        return values if isinstance(values, list) else [*values]
