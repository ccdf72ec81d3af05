"""The settings of a sweep, what was measured for each, and which is best."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spar import observing, settings
from spar.arguments import MOST_REPLICAS
from spar.errors import SparError

NAMES = "workers", "batch", "device"
MOST_SETTINGS = 1000
LEVEL = 0.02  # throughputs this close count as the same, whatever their errors

Setting = dict[str, str]


def settings_of(specs: Sequence[str]) -> list[Setting]:
    """Every combination of `name=a,b` and the like."""
    axes: dict[str, list[str]] = {}
    for spec in " ".join(specs).split() or [""]:
        name, _, values = spec.partition("=")
        if name not in NAMES or name in axes:
            problem = "is given twice" if name in axes else "cannot be swept"
            raise SparError(f"{spec!r} {problem}: write `--sweep workers=1,2,4 batch=1,8,64 device=cpu,cuda`")
        axes[name] = [*dict.fromkeys(checked(name, value) for value in values.split(","))]
    if (count := math.prod(map(len, axes.values()))) > MOST_SETTINGS:
        raise SparError(f"the sweep has {count:,} settings, and the limit is {MOST_SETTINGS:,}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def checked(name: str, value: str) -> str:
    if name == "device":
        settings.parse_device(value)
    elif not (name == "batch" and value == "auto"):
        most = MOST_REPLICAS if name == "workers" else 10**9
        if not (value.isdecimal() and len(value) < 11 and 1 <= int(value) <= most):
            wanted = f"a whole number from 1 to {most:,}" + ", or auto" * (name == "batch")
            raise SparError(f"`{name}` cannot be {value!r:.60}: make it {wanted}")
        return str(int(value))
    return value


class BatchOverride(observing.Observer):
    """For the stages with pure loops or a batch size. In a stream with none of those, for its farms."""

    def __init__(self, size: str) -> None:
        self._size = None if size == "auto" else int(size)

    def meter(self, stream: observing.Outline) -> None:
        stages = stream.steps[1:]
        batched = [step for step in stages if step.launches or step.batch]
        for step in batched or [step for step in stages if step.replicated]:
            step.batch = self._size


class Estimate(NamedTuple):
    mean: float
    error: float | None  # the standard one; a single run has none


@dataclass
class Trial:
    setting: Setting
    profiles: list[dict[str, Any]] = field(default_factory=list)
    failure: str = ""


class Row(NamedTuple):
    setting: Setting
    runs: int
    throughput: Estimate
    p99: Estimate
    worst: Estimate
    bottleneck: str


class Sweep:
    """Of the stream that took longest or, in a program without one, of the loop."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = trials
        profiles = [profile for trial in trials for profile in trial.profiles]
        self.kind = "streams" if any(profile["streams"] for profile in profiles) else "loops"
        spent: dict[tuple[str, int], float] = {}
        for each in (each for profile in profiles for each in profile[self.kind]):
            spent[_place(each)] = spent.get(_place(each), 0) + each["seconds"]
        self.place = max(spent, key=spent.__getitem__, default=("", 0))
        self.rows = [row for trial in trials if not trial.failure and (row := self._row(trial))]
        self.best = _best(self.rows) if self.rows else None

    def _row(self, trial: Trial) -> Row | None:
        found = ([each for each in own[self.kind] if _place(each) == self.place] for own in trial.profiles)
        if not (runs := [max(some, key=lambda each: each["seconds"]) for some in found if some]):
            return None
        p99, worst = (_estimate([run["latency"][name] for run in runs]) for name in ("p99", "max"))
        bottleneck = statistics.mode([run.get("bottleneck", "") for run in runs])
        throughput = _estimate([run["throughput"] for run in runs])
        return Row(trial.setting, len(runs), throughput, p99, worst, bottleneck)

    def is_efficient(self, row: Row) -> bool:
        """No other setting has both more throughput and a better worst latency."""
        return not any(
            other.throughput.mean > row.throughput.mean and other.worst.mean < row.worst.mean
            for other in self.rows
        )

    def to_dict(self) -> dict[str, Any]:
        """The best setting's latest profile, with the sweep added."""
        (best,) = [trial for trial in self.trials if self.best and trial.setting is self.best.setting]
        rows = [
            {
                "setting": _typed(row.setting),
                "runs": row.runs,
                "throughput": row.throughput._asdict(),
                "latency": {"p99": row.p99._asdict(), "max": row.worst._asdict()},
                "bottleneck": row.bottleneck,
                "is_best": row is self.best,
            }
            for row in self.rows
        ]
        failed = [
            {"setting": _typed(each.setting), "error": each.failure} for each in self.trials if each.failure
        ]
        return best.profiles[-1] | {"sweep": rows, "failed": failed}


def _typed(setting: Setting) -> dict[str, int | str]:
    return {name: int(value) if value.isdecimal() else value for name, value in setting.items()}


def _place(subject: dict[str, Any]) -> tuple[str, int]:
    return subject["file"], subject["line"]


def _estimate(values: list[float]) -> Estimate:
    error = statistics.stdev(values) / math.sqrt(len(values)) if values[1:] else None
    return Estimate(statistics.fmean(values), error)


def _best(rows: list[Row]) -> Row:
    """The lowest worst latency among those that are level with the fastest."""
    top = max([row.throughput for row in rows], key=lambda each: each.mean)

    def is_level(own: Estimate) -> bool:
        return top.mean - own.mean <= max(LEVEL * top.mean, math.hypot(top.error or 0, own.error or 0))

    return min([row for row in rows if is_level(row.throughput)], key=lambda row: row.worst.mean)
