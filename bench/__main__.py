"""Times Glovebox and its peers side by side, on servers and containers of its own."""

import argparse
import dataclasses
import json
import os
from pathlib import Path

from .comparisons import COMPARISONS
from .measure import Comparison, Figure, Setup, measure

BUILD = Path(os.environ.get("GLOVEBOX_BUILD", Path(__file__).parents[1] / "build"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=[each.name for each in COMPARISONS],
                        help="run this comparison, and not all (repeatable)")
    parser.add_argument("--rounds", type=int, help="samples of each contender")
    parser.add_argument("--image", type=Path, default=Path("/var/lib/glovebox/images/base"),
                        help="a name in an image directory (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a figure")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if os.geteuid() != 0:
        parser.error("sandboxes need root: use sudo")
    for needed in (BUILD / "bin/glovebox", arguments.image):
        if not needed.exists():
            parser.error(f"{needed} is missing: run scripts/quickstart first")
    return arguments


def table(comparison: Comparison, figures: list[Figure]) -> str:
    lines = [f"{comparison.title} ({figures[0].samples} rounds)",
             f"  {'':24}{'median':>11}{'99th':>11}  speed against {comparison.baseline}"]
    lines += [f"  {each.contender:24}{each.median_ms:8.2f} ms{each.p99_ms:8.2f} ms"
              f"{each.ratio:7.2f}x" for each in figures]
    return "\n".join(lines) + "\n"


def main() -> None:
    arguments = parse_arguments()
    setup = Setup(BUILD / "bin/glovebox", arguments.image.absolute())
    for comparison in COMPARISONS:
        if arguments.only and comparison.name not in arguments.only:
            continue
        figures = measure(comparison, setup, arguments.rounds or comparison.rounds)
        lines = "\n".join(json.dumps(dataclasses.asdict(figure)) for figure in figures)
        print(lines if arguments.json else table(comparison, figures), flush=True)


if __name__ == "__main__":
    main()
