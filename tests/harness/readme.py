"""The README's own commands, so that the tests run what a reader would."""

import re

from .build import ROOT

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)  # its language and its text
BLOCKS = [text for kind, text in BLOCK.findall((ROOT / "README.md").read_text()) if kind == "sh"]
FIRST_COMMAND = BLOCKS[0].splitlines()[0]
EXAMPLE = next(block for block in BLOCKS if "data.csv" in block)
EXAMPLE_SAYS = "2 rows\n"


def example(program):
    """A script that runs the example with `program`, and ends by printing EXAMPLE_SAYS."""
    command = re.sub(r"(sudo )?\S*glovebox run", f"{program} run", EXAMPLE)
    return f"{command}cat results/summary.txt\n"
