"""One probe, run both inside a sandbox and on the host, so that a blind probe cannot pass."""

import json
import subprocess
import sys

PRELUDE = """
import json, os, sys
given = json.loads(sys.argv[1])
def works(action, *arguments):
    try:
        action(*arguments)
        return True
    except OSError:
        return False
def contents(path):
    try:
        with open(path, "rb") as file:
            return file.read().decode("latin-1")
    except OSError:
        return ""
def pids():
    return [name for name in os.listdir("/proc") if name.isdigit()]
"""


def program(source):
    return f"{PRELUDE}{source}\nprint(json.dumps(probe()))"


def inside(run, source, given=None):
    """Runs `source`, which defines probe() and may read `given`, and returns what that returns."""
    result = run.command("python3", "-c", program(source), json.dumps(given))
    assert result["exit_code"] == 0, result
    return json.loads(result["stdout"])


def outside(source, given=None, **options):
    command = [sys.executable, "-c", program(source), json.dumps(given)]
    return json.loads(subprocess.check_output(command, timeout=120, **options))
