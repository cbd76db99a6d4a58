"""project DIRECTORY COUNT: makes a Git repository of that many modules, with a test for each."""

import subprocess
import sys
from pathlib import Path

FUNCTION = """
def scale_{factor}(rows):
    return [{{**row, "value": row["value"] * {factor} + {number}}} for row in rows]

"""
TEST = """import json
import tempfile
import unittest

from package import module_{number} as module


class Test(unittest.TestCase):
    def test_rows_survive_a_file(self):
        with tempfile.TemporaryFile("w+") as file:
            json.dump(module.scale_3([{{"value": n}} for n in range(200)]), file)
            file.seek(0)
            self.assertEqual(json.load(file)[7], {{"value": 21 + {number}}})
"""


def main(directory: str, count: str) -> None:
    package, tests = Path(directory, "package"), Path(directory, "tests")
    for each in (package, tests):
        each.mkdir(parents=True)
        (each / "__init__.py").touch()
    for number in range(int(count)):
        (package / f"module_{number}.py").write_text(
            "".join(FUNCTION.format(factor=factor, number=number) for factor in range(40)))
        (tests / f"test_{number}.py").write_text(TEST.format(number=number))
    subprocess.run("git init -q && git add . && git commit -q -m Start && git gc -q", shell=True,
                   cwd=directory, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
