"""Writes the trace of a checked process."""

from __future__ import annotations

import itertools
import pickle
import threading
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from types import FrameType
from typing import Any

from spar.checking.isolation import Isolation, backwards
from spar.checking.records import (
    ANYTHING,
    MOST_VISITS,
    ROUNDS,
    Compiled,
    Entered,
    Mapped,
    Mode,
    Place,
    Vouched,
    Written,
)
from spar.checking.shaking import Shaker
from spar.checking.sites import Probe, Watched
from spar.checking.snapshots import PLAIN, Camera
from spar.holders import are_held
from spar.runtime.items import UNBOUND
from spar.runtime.workers import Worker

MOST_BYTES = 64 << 20  # of one site's snapshots
FREE_SECONDS = 3.0  # for one site's snapshots; after that they get a share of the run's time
SHARE = 0.3


class Entry:
    """One run of a loop."""

    def __init__(self, number: int, is_alone: bool) -> None:
        self.number, self.is_alone, self.item = number, is_alone, -1
        self.workers: Sequence[Worker] = ()
        self._arrivals: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)

    def count(self, site: int) -> int:
        return next(self._arrivals[site])

    def release(self) -> None:
        """Unwraps the workers, whose cycles would put off the closing of the program's files."""
        for worker in self.workers:
            vars(worker).pop("work", None)
            vars(worker).pop("_idle", None)
            vars(worker.output).pop("take", None)
        self.workers = ()


class Recorder:
    def __init__(self, folder: Path, mode: Mode) -> None:
        self.mode, self.shaker = mode, Shaker(mode)
        self.probes: list[Probe] = []
        self.full: set[int] = set()  # the sites that take no more visits
        self._trace = open(folder / "trace", "ab", buffering=0)  # so that a run that is killed loses nothing
        self._camera, self._isolation = Camera(folder / "cells"), Isolation()
        self._loops: list[Watched] = []
        self._by_file: defaultdict[str, list[Watched]] = defaultdict(list)
        self._entries: dict[tuple[int, int], Entry | None] = {}  # by loop and frame
        self._numbers = itertools.count()
        self._entered, self._bytes = Counter[int](), Counter[int]()
        self._visits: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self._noted: set[object] = set()
        self._began, self._here = perf_counter(), threading.local()
        self._lock = threading.RLock()

    def write(self, record: object) -> None:
        data = pickle.dumps(record)
        with self._lock:
            self._trace.write(data)

    def write_once(self, record: object) -> None:
        with self._lock:
            if record not in self._noted:
                self._noted.add(record)
                self.write(record)

    def add_loop(self, loop: Watched) -> int:
        with self._lock:
            self._loops.append(loop)
            self._by_file[loop.loop.file].append(loop)
            return len(self._loops) - 1

    def number(self, probe: Probe) -> int:
        with self._lock:
            if probe not in self.probes:
                self.probes.append(probe)
                self.write(probe.site)
            return self.probes.index(probe)

    # Where the program is

    def _around(self, frame: FrameType | None) -> Iterator[tuple[Watched, FrameType]]:
        while frame:
            for loop in self._by_file.get(frame.f_code.co_filename, ()):
                if (frame.f_lineno or 0) in loop.lines:
                    yield loop, frame
            frame = frame.f_back

    def note_output(self, place: Place, data: bytes, frame: FrameType) -> None:
        around = [*self._around(frame)]
        is_aside = (
            not _is_main_thread()
            or any(at.f_lineno in loop.moved_lines for loop, at in around)  # as it would be in parallel
            or any(at.f_code.co_name == "__del__" for at, _ in traceback.walk_stack(frame))
        )
        entries = (self.entry(self._loops.index(loop), at) for loop, at in around if loop.stages)
        item = next((entry.item for entry in entries if entry), -1)
        self.write(Written(place, is_aside, threading.get_ident(), item, data))

    def enter(self, number: int, frame: FrameType) -> None:
        watched, entry = self._loops[number], None
        self.write_once(watched.loop)
        if self._entered[number] < MOST_VISITS:
            is_alone = _is_main_thread() and all(
                at is frame and loop.loop == watched.loop for loop, at in self._around(frame)
            )
            if is_alone or watched.loop.is_stream:
                self._entered[number] += 1
                entry = Entry(next(self._numbers), is_alone)
                self.write(Entered(watched.loop, entry.number, is_alone))
        self._entries[number, id(frame)] = entry

    def entry(self, number: int, frame: FrameType) -> Entry | None:
        return self._entries.get((number, id(frame)))

    # Visits

    def arrive(self, entry: Entry, site: int, arrival: int, is_visible: bool = True) -> bool:
        if site in self.full:
            return False
        if next(self._visits[site]) >= MOST_VISITS - 1:
            self.full.add(site)
        visit, now = (site, entry.number, arrival, entry.item), perf_counter()
        # While the loop around it is still running, what an inner stream leaves behind may be changing.
        is_visible &= entry.is_alone or self.probes[site].site.kind != "after"
        has_time = self._seconds[site] < FREE_SECONDS + SHARE * (now - self._began)
        if is_visible and has_time and self._bytes[site] < MOST_BYTES:
            self._here.visit = visit, {}, [], now
            return True
        self.write((*visit, b"", ()))
        return False

    def see(self, name: str, box: list[Any]) -> None:
        visit, values, loose, _ = self._here.visit
        probe = self.probes[visit[0]]
        if type(box[0]) in PLAIN and name not in probe.loose:
            values[name] = box[0]
            return
        is_held = are_held(box)[0]
        values[name] = self._camera.snapshot(box[0], probe.site.kind == "after", name in probe.opened)
        is_users = self._camera.is_users(type(box[0]))
        may_be_changing = is_users and probe.site.kind != "after" or name in probe.loose_if_held
        # Stages on threads may fill other parts of the user's own object in any order.
        if name in probe.loose or is_held and may_be_changing or is_users and name in probe.opened:
            loose.append(name)

    def leave(self) -> None:
        visit, values, loose, began = self._here.visit
        data = pickle.dumps(values)
        self.write((*visit, data, tuple(loose)))
        self._bytes[visit[0]] += len(data)
        self._seconds[visit[0]] += perf_counter() - began

    # Pure loops

    def note_raised(self, number: int) -> None:
        loop = self._loops[number].loop
        self.write_once(Compiled((loop.file, loop.line), ANYTHING))

    def note_compiled(self, compiled: Compiled) -> None:
        """A stage that is compiled without being asked has no leave to differ."""
        file, line = compiled.place
        is_marked = any(line in each.lines and not each.stages for each in self._by_file.get(file, ()))
        if is_marked or Mapped(compiled.place) in self._noted:
            self.write_once(compiled)

    def note_mapped(self, place: Place, options: dict[str, Any]) -> dict[str, Any]:
        """These calls have no marker to take out, so the reference would be compiled too."""
        self.write_once(Mapped(place))
        return options if self.mode.is_parallel and not self.mode.interprets else {"device": "python"}

    def vouch(self, number: int, items: Iterable[Any], shared: Any, frame: FrameType) -> Iterable[Any]:
        self.write_once(Vouched(self._loops[number].loop))
        if self.mode.reverses and self.entry(number, frame):
            return backwards(items)
        return self._isolation.apart(items, shared) if self.mode.isolates and _is_main_thread() else items

    # Streams

    def watch(self, workers: Sequence[Worker], frame: FrameType | None) -> None:
        """Records what the stages on other threads receive. `frame` is starting the stream."""
        if any(worker.step.is_remote for worker in workers):  # where what is compiled cannot be seen
            for each in self._loops:
                if not each.loop.is_stream:
                    self.write_once(Compiled(each.loop[:2], ANYTHING if each.is_lossy else ROUNDS))
        place = workers[0].step.place
        while frame and frame.f_code.co_filename != place[0]:
            frame = frame.f_back
        for number, watched in enumerate(self._loops):
            if frame and watched.loop[:2] == place and (entry := self.entry(number, frame)):
                entry.workers = workers[:]
                for before, worker, (_, probe) in zip(workers, workers[1:], watched.stages, strict=False):
                    self._tap(before, worker, watched, entry, self.number(probe))
                self.shaker.shake(workers, entry, watched.loop)

    def _tap(self, before: Worker, worker: Worker, watched: Watched, entry: Entry, site: int) -> None:
        """Items are numbered as they are taken, in order, but looked at only when their work is to start."""
        take, work, taken = before.output.take, worker.work, threading.local()
        gives = {name: place for place, name in enumerate(before.step.gives)}
        places = [(name, gives[watched.stored(name)]) for name, _ in self.probes[site].site.names]
        count = partial(entry.count, site)

        def numbering(most: int) -> list[Any]:
            items = take(most)
            if site not in self.full:
                taken.items = [(count(), item) for item in items if type(item) is tuple]
            return items

        def recording(job: Any) -> None:
            for arrival, item in vars(taken).pop("items", ()):
                if self.arrive(entry, site, arrival):
                    for name, place in places:
                        if item[place] is not UNBOUND:
                            self.see(name, [item[place]])
                    self.leave()
            self.shaker.run(work, job, worker)

        vars(before.output)["take"], vars(worker)["work"] = numbering, recording
        vars(worker)["_idle"] = partial(Worker._idle, worker)  # or it would take items outside any job


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
