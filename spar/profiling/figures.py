"""What a profile reports, as plain data. Times are in seconds, and leave out the warm-up."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

_SUMS = "runs launches iterations seconds upload kernel download uploaded_bytes downloaded_bytes interpreted"


@dataclass
class Latency:
    p50: float
    p95: float
    p99: float
    max: float


@dataclass
class Spread:
    mean: float
    max: int


@dataclass
class Series:
    """One value for each `step` along an axis, which is time or the items' numbers."""

    step: float
    values: list[float]


@dataclass
class Advice:
    text: str
    speedup: float | None = None  # that is expected
    is_upper_bound: bool = False
    changes: dict[str, dict[str, object]] = field(default_factory=dict)  # markers' arguments, by stage


@dataclass
class Loop:
    file: str
    line: int
    origin: str  # "pure", a plain "stage", the "function" of a `spar.map` or the like, or a "PArray"
    devices: dict[str, int]  # the runs on each, the most used first
    runs: int  # of the loop, of which a batch has one for each item
    launches: int
    iterations: int  # of the compiled runs
    seconds: float  # in which a caller was in it, summed over the callers
    throughput: float  # runs a second
    latency: Latency  # of a launch
    warmup: float
    compile: float
    upload: float
    kernel: float
    download: float
    uploaded_bytes: int
    downloaded_bytes: int
    is_sampled: bool  # some of the device's times are estimated from work like them
    warning: str
    interpreted: float = 0.0  # the part of `seconds` that ran in the interpreter
    advice: Advice | None = None  # in a stream, the stream has it

    def plus(self, other: Loop, sign: int = 1) -> Loop:
        """With another's counts and times added, or taken away. Its latency and throughput stay its own."""
        names = *_SUMS.split(), "warmup", "compile"
        devices = Counter(self.devices)
        devices.update({name: sign * runs for name, runs in other.devices.items()})
        return replace(
            self,
            **{name: getattr(self, name) + sign * getattr(other, name) for name in names},
            devices=dict((+devices).most_common()),
            is_sampled=self.is_sampled or other.is_sampled,
            warning=self.warning or other.warning,
        )

    @property
    def device(self) -> str:
        return next(iter(self.devices), "python")

    @property
    def compiled_seconds(self) -> float:
        return max(self.seconds - self.interpreted, 0)

    @property
    def on_device(self) -> float:
        return self.upload + self.kernel + self.download


@dataclass(eq=False)
class Stage:
    name: str
    line: int
    kind: str  # "source", "serial", "farm" or "last"
    executor: str  # "thread", "caller", "process", "cluster" or "executor"
    replicas: int
    items: int
    busy: float  # these three are for the average replica
    starved: float
    blocked: float
    in_loops: float  # while any replica was in a pure loop
    cpu: float  # of all its threads
    copying: float  # of items to and from its processes
    core_wait: float  # of all its threads, while other threads had every core
    gil_wait: float  # the same for the GIL, estimated
    held_by_gil: bool
    queue: Spread  # items that waited for it as it took one
    batch: Spread
    batch_limit: int | None  # of `spar.batch`
    state: list[str]  # what it keeps from item to item
    loops: list[Loop]
    use: Series  # the share of its replicas that were busy, over time

    @property
    def item_seconds(self) -> float:
        return self.busy * self.replicas / max(self.items, 1)


@dataclass
class Stream:
    file: str
    line: int
    runs: int
    items: int
    seconds: float
    elapsed: float  # with the warm-up
    throughput: float
    latency: Latency
    warmup: float
    compile: float  # which is a part of that
    first_item: float  # from the start until it was done, with the warm-up
    rate: float | None
    latency_target: float | None
    cores: int
    cpu: float  # of the whole process
    gil_share: float  # of the time in which some thread held the GIL
    stages: list[Stage]
    throughput_over_time: Series
    mean_latency_by_item: Series
    max_latency_by_item: Series
    bottleneck: str = ""
    advice: Advice | None = None


@dataclass
class Figures:
    streams: list[Stream]
    loops: list[Loop]  # outside any stream
    is_incomplete: bool  # there were more of them than are followed
