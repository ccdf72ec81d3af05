"""`spar profile`: runs a script, and reports where its time went."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console

from spar import profiling
from spar.cli.live import Live
from spar.cli.report import report as report_error
from spar.cli.run import load_script, run_loaded
from spar.errors import SparError
from spar.observing import observers
from spar.profiling.sweeps import BatchOverride, checked


def profile_script(program: Sequence[str], options: argparse.Namespace) -> int:
    if options.repeat and not options.sweep:
        raise SparError("`--repeat` goes with `--sweep`. To repeat one setting, use `--sweep workers=4`.")
    if options.trace and options.sweep:
        raise SparError("a trace shows one run: leave out `--trace` or `--sweep`")
    paths = _outputs(program[0], options)
    if options.sweep:
        from spar.cli.sweep import sweep_script

        return sweep_script(program, options, paths)
    if options.batch is not None:
        observers.append(BatchOverride(checked("batch", options.batch)))
    execute = load_script(*program)
    # Its own copy, since the program may replace or close the standard one.
    console = Console(file=open(os.dup(2), "w", encoding=sys.stderr.encoding), highlight=False)
    process = os.getpid()

    def finish() -> None:
        if os.getpid() != process:  # a forked child has left through here
            return
        for kind, path in paths.items():
            try:
                getattr(report, f"save_{kind}")(path)
            except OSError as error:  # the other forms are still worth having
                error.filename = path
                report_error(error)
                failures.append(error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        if not options.quiet:
            console.print("", report, sep="\n")

    failures: list[OSError] = []
    with ExitStack() as stack:
        stack.callback(finish)
        report = stack.enter_context(profiling.profile(options.rate, sample=not options.trace))
        if not options.quiet:
            stack.enter_context(Live(report, console))
        stack.enter_context(_on_termination(stack.close))
        status = run_loaded(execute)
    return status or 2 * bool(failures)


def _outputs(script: str, options: argparse.Namespace) -> dict[str, Path]:
    """Checked before the run, which may be long and may change the current folder."""
    paths: dict[str, Path] = {}
    for kind in ("json", "html", "trace"):
        if (given := getattr(options, kind)) is None:
            continue
        path = Path(given).absolute()
        if path.suffix == ".py" or (path.exists() and path.samefile(script)):
            raise SparError(f"`--{kind} {given}` would overwrite a script: name a file for the report first")
        if path in paths.values():
            raise SparError(f"{given} is named for two reports: give each its own file")
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new = not path.exists()
        if is_new or not path.is_fifo():
            path.open("a").close()
        if is_new:
            path.unlink()
        paths[kind] = path
    return paths


@contextmanager
def _on_termination(finish: Callable[[], None]) -> Iterator[None]:
    """`kill` and `timeout` end an endless stream too. The process then dies as it would have."""

    def handle(number: int, _: object) -> None:
        finish()
        signal.raise_signal(number)

    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
