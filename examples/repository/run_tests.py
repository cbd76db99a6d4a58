"""Runs a repository's tests in a sandbox, and reports the failures: run_tests.py DIRECTORY"""

import re
import sys

from glovebox import Glovebox

FAILURE = re.compile(r"^(?:FAIL|ERROR): (\S+).*?^(\w[\w.]*(?:Error|Exception)\b[^\n]*)",
                     re.MULTILINE | re.DOTALL)


def main(repository: str) -> int:
    with Glovebox().run(limits={"memory_bytes": 512 << 20}) as run:
        run.upload(repository, "repository", exclude=[".git", ".venv", "__pycache__"])
        result = run.command(["python3", "-m", "unittest"], working_directory="repository",
                             timeout_seconds=120)
    if result.killed_by:
        print(f"The tests were killed: {result.killed_by}.")
        return 2
    for test, reason in FAILURE.findall(result.stderr):
        print(f"{test}: {reason}")
    print(result.stderr.strip().rpartition("\n")[2])
    return 0 if result.ok else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
