"""Chooses the runs that settle whether a program gives the same result in parallel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from spar.checking.comparison import Differences, Oracle
from spar.checking.records import Compiled, Mode
from spar.checking.runs import Runner
from spar.checking.trace import Run

MOST_REPEATS = 4  # of a quick program, before a difference is believed: a coin may fall the same way twice
QUICK_SECONDS = 2.0


class CannotRun(Exception):
    def __init__(self, run: Run) -> None:
        self.run = run


class Verdict(NamedTuple):
    oracle: Oracle
    differences: Differences | None = None
    rounding: Compiled | None = None  # the loop that excuses the differences
    is_compilers: bool = False  # they go away when pure loops are interpreted


class Check:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        first = self._run(Mode())
        if first.status and not first.has_parallel_work:
            raise CannotRun(first)
        self._oracle = Oracle(first)
        self._may_hurry = True
        self._compiled: Differences | None = None  # of a run with compiled loops

    def verdict(self) -> Verdict:
        oracle = self._oracle
        if oracle.first.breach:
            return Verdict(oracle)
        for mode in self._modes():
            if not (differences := self._judge(self._run(mode), 1)):
                continue
            run = differences.run
            if mode.is_parallel and not mode.interprets and run.compiled and run.status is not None:
                self._compiled = differences
            elif differences := self._confirm(differences):
                return Verdict(oracle, differences)
        if not (self._compiled and (differences := oracle.compare(self._compiled.run))):
            return Verdict(oracle)
        if not oracle.rounding(differences) and not (differences := self._confirm(differences)):
            return Verdict(oracle)
        return Verdict(oracle, differences, oracle.rounding(differences), is_compilers=True)

    def _modes(self) -> Iterator[Mode]:
        """Once compiled loops may have made a difference, the streams are judged without them, exactly."""
        first = self._oracle.first
        yield Mode(is_parallel=True)
        if first.has_streams:
            if not self._compiled:
                yield Mode(is_parallel=True, scatters=True)
            if self._compiled:
                yield Mode(is_parallel=True, interprets=True)
                yield Mode(is_parallel=True, scatters=True, interprets=True)
        if first.has_vouched_loops:
            yield Mode(isolates=True)
            yield Mode(reverses=True)

    def _run(self, mode: Mode) -> Run:
        run = self._runner.run(mode)
        if run.failure and run.failure.is_refusal:
            raise CannotRun(run)
        return run

    def _judge(self, run: Run, repeats: int) -> Differences:
        """Runs the program sequentially again while that may explain a difference, up to `repeats` in all."""
        oracle = self._oracle
        while (differences := oracle.compare(run)) and oracle.repeats < repeats:
            is_only_text = not differences.ending and not any(each.is_firm for each in differences.mismatches)
            oracle.learn(self._repeat(oracle.repeats + 1, lingers=is_only_text and oracle.repeats == 1))
        return differences

    def _repeat(self, number: int, lingers: bool) -> Run:
        if self._may_hurry:
            run = self._run(Mode(hurries=True, lingers=lingers, repeat=number))
            if run.status == self._oracle.first.status:
                return run
            self._may_hurry = False  # the program may have a deadline
        return self._run(Mode(repeat=number))

    def _confirm(self, differences: Differences) -> Differences:
        is_quick = self._oracle.first.seconds < QUICK_SECONDS
        return self._judge(differences.run, max(self._oracle.repeats + 1, MOST_REPEATS * is_quick))
