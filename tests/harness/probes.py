"""One probe, run both inside a sandbox and on the host, so that a blind probe cannot pass."""

import json
import subprocess
import sys

PRELUDE = """
import ctypes, json, os, sys
given = json.loads(sys.argv[1])
def works(action, *arguments):
    try:
        action(*arguments)
        return True
    except OSError:
        return False
def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "the call failed")
    return result
def errno_in_child(action, *arguments):
    # 0 if it works. Whatever the action does to its process ends with the child.
    child = os.fork()
    if child == 0:
        try:
            action(*arguments)
            os._exit(0)
        except OSError as error:
            os._exit(error.errno)
        finally:
            os._exit(255)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert 0 <= code < 255, (action, arguments, code)
    return code
def contents(path):
    try:
        with open(path, "rb") as file:
            return file.read().decode("latin-1")
    except OSError:
        return ""
def pids():
    return [name for name in os.listdir("/proc") if name.isdigit()]
"""

# Root in namespaces that end with the probe, for a control that would change the host. The shell
# stays as process 1, where a sandbox has its guest.
THROWAWAY = ["unshare", "--mount", "--propagation=private", "--net", "--ipc", "--uts", "--pid",
             "--fork", "--mount-proc", "sh", "-ec",
             'for place in /tmp /run; do mount -t tmpfs none $place; done\n'
             'exec </dev/null; "$@"; exit', "-"]


def program(source):
    return f"{PRELUDE}{source}\nprint(json.dumps(probe()))"


def inside(run, source, given=None):
    """Runs `source`, which defines probe() and may read `given`, and returns what that returns."""
    result = run.command("python3", "-c", program(source), json.dumps(given))
    assert result["exit_code"] == 0, result
    return json.loads(result["stdout"])


def outside(source, given=None, prefix=(), **options):
    command = [*prefix, sys.executable, "-c", program(source), json.dumps(given)]
    return json.loads(subprocess.check_output(command, timeout=120, **options))
