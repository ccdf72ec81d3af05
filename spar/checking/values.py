"""Compares what the marked loops of two runs did, item by item."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterator
from typing import NamedTuple

from spar.checking.gaps import Gap, Path, gaps
from spar.checking.records import MOST_VISITS, Loop, Site, Visit
from spar.checking.trace import Entry, Run

MOST_CANDIDATES = 256  # among the entries that come in any order
MOST_SCORED = 16  # mismatches with each


class Mismatch(NamedTuple):
    when: int  # in the sequential run
    site: Site
    entry: int  # counts the runs of the loop from 0
    item: int
    gap: Gap  # with no path if an item comes here in only one of the runs
    is_firm: bool  # no correct program differs in this way


class Noise:
    """What differs between sequential runs. One item's path stands for all items' and all list indices."""

    def __init__(self) -> None:
        self.paths: set[tuple[Site, Path]] = set()
        self.first: Mismatch | None = None

    def learn(self, first: Run, repeat: Run) -> None:
        for mismatch in _mismatches(first, repeat, self, learns=True):
            if not self.first or (not mismatch.is_firm, mismatch.when) < (
                not self.first.is_firm,
                self.first.when,
            ):
                self.first = mismatch

    def covers(self, site: Site, path: Path) -> bool:
        general = _general(path)
        return any((site, general[:n]) in self.paths for n in range(len(path) + 1))

    def swamps(self, run: Run) -> bool:
        """Whether some loop is left with none of its results to compare."""
        if any(not path for _, path in self.paths):
            return True
        for loop in {site.loop for site, _ in self.paths}:
            sites = [site for site in run.sites if site.loop == loop and site.computed]
            sites = [site for site in sites if site.kind == "receives"] or sites
            if sites and all(self.covers(site, (name, 0)) for site in sites for name in site.computed):
                return True
        return False


def _general(path: Path) -> Path:
    return tuple(0 if isinstance(step, int) else step for step in path)


def mismatches(first: Run, other: Run, noise: Noise) -> list[Mismatch]:
    """In the order of the sequential run. For each loop they go no further than its first firm one."""
    return sorted(_mismatches(first, other, noise, learns=False), key=lambda each: each.when)


def _mismatches(first: Run, other: Run, noise: Noise, learns: bool) -> Iterator[Mismatch]:
    for loop in first.entries:
        for mismatch in _of_loop(loop, (first, other), noise):
            yield mismatch
            if learns:
                noise.paths.add((mismatch.site, _general(mismatch.gap.path)))
            elif mismatch.is_firm:
                break


def _of_loop(loop: Loop, runs: tuple[Run, Run], noise: Noise) -> Iterator[Mismatch]:
    expected, found = (run.entries.get(loop, []) for run in runs)
    alone = (each for each in found if each.is_alone)
    others = {n: each for n, each in enumerate(found) if not each.is_alone}
    # A stream that runs in another process, or in a stage that has been compiled, is not recorded.
    is_cut = len(others) < sum(not each.is_alone for each in expected) or len(found) >= MOST_VISITS
    loose: set[tuple[Site, int | str]] = set()
    for number, entry in enumerate(expected):
        if entry.is_alone:
            partner = next(alone, None)
        elif is_cut or any(run.is_full(site) for site, _ in entry.visits for run in runs):
            continue  # its partner may not have been recorded
        else:
            partner = _closest(entry, others, runs, noise)
        if partner is None and not loop.is_stream:
            return  # what led the program elsewhere shows elsewhere
        for mismatch in _of_entry(number, entry, partner or Entry(False, {}), runs, noise):
            if mismatch.is_firm or (mismatch.site, mismatch.gap.path[0]) not in loose or runs[1].mode.repeat:
                loose.update((mismatch.site, name) for name in mismatch.gap.path[:1])
                yield mismatch


def _closest(entry: Entry, others: dict[int, Entry], runs: tuple[Run, Run], noise: Noise) -> Entry | None:
    """Takes the entry that differs from this one in the fewest ways."""
    scores = {}
    for key, other in itertools.islice(others.items(), MOST_CANDIDATES):
        some = itertools.islice(_of_entry(0, entry, other, runs, noise), MOST_SCORED)
        ways = {(each.site, each.gap.path) for each in some if each.is_firm}
        scores[key] = len(ways) + (entry.is_exhausted and len(entry.visits) != len(other.visits))
        if not scores[key]:
            break
    return others.pop(min(scores, key=scores.__getitem__)) if scores else None


def _of_entry(
    number: int, entry: Entry, other: Entry, runs: tuple[Run, Run], noise: Noise
) -> Iterator[Mismatch]:
    for (site, arrival), (when, visit) in entry.visits.items():
        if site.kind == "after" and entry.is_alone:
            yield from _surplus(number, entry, other, runs, noise, when)
        if not (partner := other.visits.get((site, arrival))):
            if not runs[1].is_full(site) and not noise.covers(site, ()):
                yield Mismatch(
                    when, site, number, visit.item, Gap((), "gets here", "does not get here"), True
                )
        elif visit.values and partner[1].values and visit.values != partner[1].values:
            for gap in _of_visit(visit, partner[1], runs):
                if not noise.covers(site, gap.path):
                    yield Mismatch(when, site, number, visit.item, gap, gap.path[0] not in visit.loose)


def _surplus(
    number: int, entry: Entry, other: Entry, runs: tuple[Run, Run], noise: Noise, when: int
) -> Iterator[Mismatch]:
    """An item that only the other run has, although the source ran out and so nothing was read ahead."""
    for site, arrival in other.visits:
        if (site, arrival) not in entry.visits and not runs[0].is_full(site) and not noise.covers(site, ()):
            yield Mismatch(when, site, number, arrival, Gap((), "does not get here", "gets here"), True)
            return


def _of_visit(visit: Visit, other: Visit, runs: tuple[Run, Run]) -> Iterator[Gap]:
    expected, found = pickle.loads(visit.values), pickle.loads(other.values)
    for name, value in expected.items():
        if name in found:  # one that this item has not assigned holds an earlier item's value, or none
            yield from gaps(value, found[name], (name,), runs)
