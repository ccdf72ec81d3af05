"""Compares what two runs printed and wrote to files."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from spar.checking.gaps import Distance, Gap, distance, excerpts
from spar.checking.records import NOWHERE, Place
from spar.checking.snapshots import ADDRESS
from spar.checking.trace import File, Run

MOST_MASKED = 4  # words of one line; where more vary, others may be equal only by chance

_WORD = re.compile(r"[^\s,;=()\[\]{}]+")
_NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?|-?\d+e[-+]?\d+)")


@dataclass(frozen=True, slots=True)
class Line:
    place: Place  # that printed it; or the file that holds it, and 0
    text: str
    item: int = field(default=-1, compare=False)


class Discord(NamedTuple):
    gap: Gap
    place: Place = NOWHERE
    item: int = -1
    file: str = ""  # else it is in standard output


class Text(NamedTuple):
    ordered: list[Line]
    aside: list[Line]  # in no promised order


class Noise:
    """What differs between sequential runs. One line's words stand for all from its place with as many."""

    def __init__(self) -> None:
        self.places: set[Place] = set()
        self.words: defaultdict[tuple[Place, int], set[int]] = defaultdict(set)
        self.first: Discord | None = None
        self.are_files_steady = True  # every run writes the same ones

    def learn(self, first: Run, repeat: Run) -> None:
        self.first = self.first or next(discords(first, repeat, self), None)
        self._learn_lines(*(itertools.chain(*_printed(run)) for run in (first, repeat)))
        self.are_files_steady &= first.files.keys() == repeat.files.keys()
        for path, file in first.files.items():
            if not (other := repeat.files.get(path)) or other.digest != file.digest:
                if other and (a := _lines_of(path, file)) and (b := _lines_of(path, other)):
                    self._learn_lines(a, b)
                else:
                    self.places.add((path, 0))

    def _learn_lines(self, expected: Iterable[Line], found: Iterable[Line]) -> None:
        texts: defaultdict[Place, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, lines in enumerate((expected, found)):
            for line in lines:
                texts[line.place][side].append(line.text)
        for place, (ones, others) in texts.items():
            if len(ones) != len(others):
                self.places.add(place)
            for one, other in zip(ones, others, strict=False):
                if one != other:
                    a, b = _WORD.findall(one), _WORD.findall(other)
                    varying = {n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y}
                    if len(a) != len(b):
                        self.places.add(place)
                    self.words[place, len(a)].update(
                        varying if len(varying) <= MOST_MASKED else range(len(a))
                    )

    def masked(self, lines: Iterable[Line]) -> list[Line]:
        return [self._masked(line) if self.words else line for line in lines if line.place not in self.places]

    def _masked(self, line: Line) -> Line:
        words = _WORD.findall(line.text)
        if (varying := self.words.get((line.place, len(words)))) is None:
            return line
        return replace(
            line, text=" ".join("<varies>" if n in varying else word for n, word in enumerate(words))
        )


def discords(first: Run, other: Run, noise: Noise) -> Iterator[Discord]:
    """The first in standard output, and in each file."""
    may_add = other.mode.is_parallel and first.stops_early
    a, b = (Text(*map(noise.masked, _printed(run))) for run in (first, other))
    if first.has_streams and _is_scrambled(a.aside, b.aside, noise, may_add):
        a, b = Text(a.ordered, []), Text(b.ordered, [])
    elif not first.has_streams:  # so even what has no place has an order, unless threads printed it
        a, b = (_with_unplaced_in_order(each) for each in (a, b))
    if found := _discord(a, b, may_add):
        yield found
    for path, file in first.files.items():
        if (path, 0) not in noise.places and (
            gap := _of_file(path, file, other.files.get(path), noise, may_add)
        ):
            yield Discord(gap, file=path)
    if noise.are_files_steady and not may_add:
        for path in sorted(other.files.keys() - first.files.keys()):
            yield Discord(Gap((), "is not written", "is written"), file=path)


def _decoded(data: bytes) -> str:
    return ADDRESS.sub("...", data.decode(errors="backslashreplace"))


def _printed(run: Run) -> Text:
    """Stages interrupt each other's lines, so theirs are put together for each thread and place."""
    text = Text([], [])
    pending: dict[tuple[int, Place] | None, list[Line]] = {}
    for place, is_aside, thread, item, data in run.written:
        key, lines = ((thread, place), text.aside) if is_aside else (None, text.ordered)
        for piece in _decoded(data).splitlines(keepends=True):
            pending.setdefault(key, []).append(Line(place, piece, item))
            if piece.endswith(("\n", "\r")):
                lines.append(_joined(pending.pop(key)))
    if None in pending:
        text.ordered.append(_joined(pending.pop(None)))
    text.aside.extend(itertools.chain(*pending.values()))
    text.aside.extend(Line(NOWHERE, line) for line in _decoded(run.unplaced).splitlines(keepends=True))
    return text


def _joined(pieces: list[Line]) -> Line:
    return replace(pieces[-1], text="".join(piece.text for piece in pieces))


def _with_unplaced_in_order(text: Text) -> Text:
    unplaced = [line for line in text.aside if line.place == NOWHERE]
    return Text(text.ordered + unplaced, [line for line in text.aside if line.place != NOWHERE])


def _is_scrambled(expected: list[Line], found: list[Line], noise: Noise, may_add: bool) -> bool:
    """Whether other processes have printed what a stage does, which only comes in as a mix of characters."""
    missing, extra = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
    if all(line.place != NOWHERE for line in extra):
        return False
    varying = {place for place, _ in noise.words} | noise.places
    if not varying.isdisjoint(line.place for line in missing):
        return True
    a, b = (Counter("".join(line.text for line in lines.elements())) for lines in (missing, extra))
    return a <= b if may_add else a == b


def _discord(a: Text, b: Text, may_add: bool) -> Discord | None:
    missing, extra = Counter(a.aside) - Counter(b.aside), Counter(b.aside) - Counter(a.aside)
    expected, found = a.ordered, b.ordered
    if missing or extra:  # a generator is closed on whichever thread lets go of it
        expected, extra = _without(expected, found, extra)
        found, missing = _without(found, expected, missing)
    for one, other in itertools.zip_longest(expected, found):
        if not (one and other and one.text == other.text):
            return _between(one, other)
    if lost := next((line for line in a.aside if missing[line]), None):
        return _between(lost, next((x for x in b.aside if extra[x] and x.place == lost.place), None))
    if not may_add and (added := next((line for line in b.aside if extra[line]), None)):
        return _between(None, added)
    return None


def _without(lines: list[Line], others: list[Line], aside: Counter[Line]) -> tuple[list[Line], Counter[Line]]:
    """Takes out the lines that the other run has printed aside."""
    moved = (Counter(lines) - Counter(others)) & aside
    left, kept = moved.copy(), []
    for line in lines:
        left[line] -= 1
        if left[line] < 0:
            kept.append(line)
    return kept, aside - moved


def _between(expected: Line | None, found: Line | None) -> Discord:
    line = expected or found
    assert line
    return Discord(_gap(expected, found), line.place, line.item)


def _gap(expected: Line | None, found: Line | None) -> Gap:
    a, b = (each.text.rstrip("\r\n") if each else "" for each in (expected, found))
    x, y = excerpts(a, b)
    if not (expected and found):
        return Gap((), x if expected else "nothing", y if found else "nothing")
    ones, others = _NUMBER.split(a), _NUMBER.split(b)
    if a == b or ones[::2] != others[::2]:
        return Gap((), x, y)
    return Gap((), x, y, max(map(_distance, ones[1::2], others[1::2])))


def _distance(a: str, b: str) -> Distance:
    """Rounding may have tipped the last printed digit."""
    digits, _, exponent = a.partition("e")
    unit = float(f"1.5e{int(exponent or 0) - len(digits.partition('.')[2])}")
    return min(distance(float(a), float(b)), distance(float(a), float(b), absolute=unit))


def _lines_of(path: str, file: File) -> list[Line] | None:
    if file.data is None or b"\0" in file.data:
        return None
    return [Line((path, 0), line) for line in _decoded(file.data).splitlines(keepends=True)]


def _of_file(path: str, file: File, other: File | None, noise: Noise, may_add: bool) -> Gap | None:
    if not other:
        return Gap((), "is written", "is not written")
    if file.digest == other.digest:
        return None
    may_add &= file.is_aside
    if (a := _lines_of(path, file)) is not None and (b := _lines_of(path, other)) is not None:
        one, two = (Text([], noise.masked(x)) if file.is_aside else Text(noise.masked(x), []) for x in (a, b))
        found = _discord(one, two, may_add)
        return found.gap if found else None
    if file.data is None or other.data is None:
        return Gap((), f"SHA-256 {file.digest.hex()[:16]}...", f"SHA-256 {other.digest.hex()[:16]}...")
    return None if may_add and other.data.startswith(file.data) else Gap((), *excerpts(file.data, other.data))
