"""Measures Glovebox and its peers side by side, on servers and containers of its own."""

import argparse
import dataclasses
import http.client
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.build import GLOVEBOX

from . import machine, report
from .measure import Row, measure
from .rows import GROWTH, TABLE
from .stage import Failure, Stage, timed

FAILURES = (Failure, AssertionError, OSError, subprocess.SubprocessError, http.client.HTTPException)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    names = [row.name for row in TABLE + GROWTH]
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument("--only", action="append", choices=names, metavar="ROW",
                      help=f"measure this row (repeatable): {', '.join(names)}")
    rows.add_argument("--growth", action="store_true",
                      help="measure the costs that grow, at a usual size and at ten times that")
    parser.add_argument("--skip", action="append", default=[], metavar="TEXT",
                        help="leave out contenders with this in their name, such as docker")
    parser.add_argument("--quick", action="store_true", help="take a fifth of the rounds")
    parser.add_argument("--rounds", type=positive, help="turns of each contender")
    parser.add_argument("--shrink", type=positive, default=1, metavar="N",
                        help="divide the numbers of files, bytes, sandboxes and so on by N")
    parser.add_argument("--idle", type=positive, metavar="N",
                        help="keep N sandboxes in the row idle, on a host too small for 1,000")
    parser.add_argument("--image", type=Path, default=Path("/var/lib/glovebox/images/base"),
                        help="a name in an image directory (default: %(default)s)")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print one JSON object a figure")
    formats.add_argument("--markdown", action="store_true", help="print the manual's table")
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("sandboxes need root: use sudo")
    for needed in (GLOVEBOX, arguments.image, Path(shutil.which("runsc") or "/usr/bin/runsc")):
        if not needed.exists():
            parser.error(f"{needed} is missing: run scripts/bench, which sets it up")
    return arguments


def size_of(row: Row, arguments: argparse.Namespace) -> int:
    if row.name == "idle" and arguments.idle:
        return int(arguments.idle)
    return row.size and max(1, row.size // arguments.shrink)


def adjusted(row: Row, arguments: argparse.Namespace) -> Row:
    return dataclasses.replace(
        row, size=size_of(row, arguments),
        rounds=arguments.rounds or (max(1, row.rounds // 5) if arguments.quick else row.rounds),
        contenders={name: contender for name, contender in row.contenders.items()
                    if not any(text.lower() in name.lower() for text in arguments.skip)})


def chosen_rows(arguments: argparse.Namespace) -> list[Row]:
    rows = GROWTH if arguments.growth else TABLE
    if arguments.only:
        rows = [row for row in TABLE + GROWTH if row.name in arguments.only]
    return [row for row in (adjusted(each, arguments) for each in rows) if row.contenders]


def main() -> int:
    """A missed target is a result. Only work that went wrong is an error."""
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tempfile.tempdir = "/var/tmp"  # /tmp may be memory, where a sync costs nothing.
    print(machine.describe(), file=sys.stderr)
    render = report.as_json if arguments.json else report.as_text
    if arguments.markdown:
        render = report.as_markdown
        print(report.MARKDOWN_HEAD)
    stage, status = Stage(GLOVEBOX, arguments.image.absolute()), 0
    with stage.stack:
        for row in chosen_rows(arguments):
            try:
                seconds, figures = timed(measure, row, stage.inner(row.size))
            except FAILURES as error:
                print(f"{row.name} failed: {error}", file=sys.stderr)
                status = 1
            else:
                print(f"{row.name} took {seconds:.0f} s", file=sys.stderr)
                print(*render(row, figures), sep="\n", flush=True)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
