"""The `spar` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from spar import settings
from spar.cli.report import report
from spar.errors import SparError


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status: int = options.command(options)
    except (SparError, SyntaxError, OSError) as error:
        report(error)
        return 2 if isinstance(error, OSError) or options.command is _check else 1
    return status


def _run(options: argparse.Namespace) -> int:
    from spar.cli.run import run_script

    return run_script(*_prepare(options))


def _check(options: argparse.Namespace) -> int:
    from spar.cli.check import check_script

    return check_script(*_prepare(options))


def _prepare(options: argparse.Namespace) -> list[str]:
    """Turns the options into settings, and gives the script with its arguments."""
    if options.device is not None:
        os.environ["SPAR_DEVICE"] = options.device
    if options.workers is not None:
        os.environ["SPAR_NUM_WORKERS"] = str(options.workers)
    settings.parse_device(settings.default_device())  # a bad setting fails now, not at the first loop
    settings.workers()
    return list(options.program[options.program[0] == "--" :])


def _transform(options: argparse.Namespace) -> int:
    from spar.cli.transform import transform_file

    transform_file(options.script, options.output)
    return 0


def _devices(_: argparse.Namespace) -> int:
    from spar.cli.devices import show_devices

    show_devices()
    return 0


def _workers(text: str) -> int:
    from spar.arguments import MOST_REPLICAS

    if not text.isdecimal() or not 1 <= int(text) <= MOST_REPLICAS:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {MOST_REPLICAS}, not {text!r}")
    return int(text)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version  # slow to import

        print("spar", version("spar-stream"))
        sys.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spar", description="Runs marked Python loops in parallel.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    usage = "%(prog)s [-h] [--device D] [--workers N] script [args ...]"
    for name, command, about in (
        ("run", _run, "run a script, and the project modules that it imports, in parallel"),
        ("check", _check, "run a script several times, sequentially and in parallel, and compare"),
    ):
        run = commands.add_parser(name, help=about, description=about, usage=usage)
        run.add_argument(
            "--device", metavar="D", help="for pure loops: auto, cpu, cuda[:N], opencl[:N] or python"
        )
        run.add_argument("--workers", metavar="N", type=_workers, help="replicas and CPU threads (all cores)")
        run.add_argument(
            "program", metavar="script", nargs=argparse.PARSER, help="the file, then its arguments"
        )
        run.set_defaults(command=command)

    about = "print the parallel Python that a script becomes"
    transform = commands.add_parser("transform", help=about, description=about)
    transform.add_argument("script", help="the file to transform")
    transform.add_argument("-o", "--output", metavar="FILE", help="write it to a file instead")
    transform.set_defaults(command=_transform)

    about = "list the devices that were found, and why any are missing"
    commands.add_parser("devices", help=about, description=about).set_defaults(command=_devices)
    return parser
