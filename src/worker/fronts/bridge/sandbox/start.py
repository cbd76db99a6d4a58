"""Unpacks a Python script from the start of stdin, and runs it as __main__."""

import os
import sys


def unpack(path: str, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("the script was cut short")
    with open(path, "wb") as file:
        file.write(data)
    return data


def start(directory: str, stdin: str, module_size: str, script_size: str) -> None:
    if os.path.exists(directory) and os.stat(directory).st_uid != os.geteuid():
        directory += "-%d" % os.geteuid()  # Another user of a run with root came first.
    script = directory + "/script.py"
    os.makedirs(directory, exist_ok=True)
    unpack(directory + "/glovebox_bridge.py", int(module_size))
    source = unpack(script, int(script_size))
    if stdin == "none":
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = directory + (":" + inherited if inherited else "")
    sys.argv, sys.path[:1] = [script], [directory, os.getcwd()]
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__ = script
    try:
        exec(compile(source, script, "exec"), vars(main))
    except Exception as error:
        # The traceback starts at the script, as if it had been run directly.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


start(*sys.argv[1:])
