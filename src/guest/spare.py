"""Imports the modules that its argument names, and then waits to run another `python3 -u -c`.

spare.c starts it, and speaks on its standard input. It runs on any Python from 3.8 on.
"""

import os
import sys

WORKSPACE = "/workspace/"
USED_BY_CONTEXTS = ["ast", "json", "signal", "traceback", "typing"]


def import_all(names: "list[str]") -> str:
    """Returns what went wrong. Nobody is there to read what the modules print."""
    streams = [os.dup(number) for number in range(3)]
    with open(os.devnull, "r+b") as nothing:
        for number in range(3):
            os.dup2(nothing.fileno(), number)
    failures = []
    for name in names:
        try:
            __import__(name)
        except Exception as error:
            failures.append(f"cannot import {name}: {error}")
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return "; ".join(failures)


def is_shadowed(directory: str) -> bool:
    """Whether an interpreter that started now would load something else from there."""
    for entry in os.listdir(directory) if os.path.isdir(directory) else ():
        if entry == "matplotlibrc" or entry.partition(".")[0] in sys.modules and (
                entry.endswith((".py", ".pyc", ".so"))
                or os.path.exists(f"{directory}/{entry}/__init__.py")):
            return True
    return False


def read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit()
    return data


def prepare(names: "list[str]") -> None:
    """The run may change its own files, so nothing is imported from among them."""
    sys.path[:] = [entry for entry in sys.path if entry not in changeable]
    complaint = import_all(USED_BY_CONTEXTS + names)
    sys.path[:0] = search_path
    sys.path[:] = dict.fromkeys(sys.path)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(WORKSPACE):
            os.write(0, f"{name} is in the workspace, where a run may change it".encode())
            os._exit(1)
    os.write(0, complaint.replace("\0", "").encode(errors="replace")[:400] + b"\0")


def take_over() -> None:
    strings = [os.fsdecode(string) for string in read(int(read(8), 16)).split(b"\0")[:-1]]
    end = strings.index("")
    added, argv = dict(entry.split("=", 1) for entry in strings[:end]), strings[end + 1:]
    if any(is_shadowed(entry or ".") for entry in changeable):
        os.execve(sys.executable, argv, {**environment, **added})
    for entry in changeable:  # Python remembers a directory that was missing when it started.
        sys.path_importer_cache.pop(entry, None)
    os.environ.update(added)
    sys.argv = ["-c", *argv[4:]]
    exec(argv[3], {"__name__": "__main__"})


environment, search_path = dict(os.environ), list(sys.path)
changeable = [entry for entry in search_path
              if not entry or (os.path.abspath(entry) + "/").startswith(WORKSPACE)]
prepare(sys.argv.pop().split())
take_over()
