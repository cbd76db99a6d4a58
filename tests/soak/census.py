"""What one server holds on the host. Other servers run beside it, so nothing else is counted."""

import ctypes
import os
import re
import socket
from collections import Counter
from pathlib import Path

from harness.executor import executor_cgroups, read_or_empty
from harness.server import descendants, program_of

DAEMONS = ("glovebox", "glovebox-execd", "glovebox-worker", "glovebox-ingress")
DATABASE = "database connections"
SYS_PIDFD_GETFD = 438


def link_or_none(path):
    try:
        return os.readlink(path)
    except OSError:
        return None


def processes(server):
    """By program. An orphan is known by the mounts that it shares with the server, or copied."""
    own = os.readlink(f"/proc/{server.process.pid}/ns/mnt")
    found = {int(path.name) for path in Path("/proc").glob("[0-9]*")
             if link_or_none(path / "ns/mnt") == own
             or str(server.mount_point) in read_or_empty(path / "mountinfo")}
    found.update(descendants(server.process.pid))
    # A runtime's processes come and go, and cannot outlive their anchor.
    for anchor in server.pids("glovebox-anchor"):
        found.difference_update(descendants(anchor))
    return Counter(map(program_of, found))


def daemons(server):
    return {name: server.pid(name) if name != "glovebox" else server.process.pid
            for name in DAEMONS}


def leads_to_database(process, number):
    """Asks a copy of the descriptor, which knows its peer's name even after the peer has gone."""
    copy = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process.fileno(), number, 0)
    try:
        with socket.socket(fileno=copy) as connection:
            copy = -1
            return ".s.PGSQL." in str(connection.getpeername())
    except (OSError, ValueError):
        if copy >= 0:
            os.close(copy)
        return False


def descriptors(name, pid):
    with open(os.pidfd_open(pid), "rb") as process:
        return [DATABASE if leads_to_database(process, int(number)) else f"descriptors of {name}"
                for number in os.listdir(f"/proc/{pid}/fd")]


def holdings(server):
    found = Counter({f"processes of {name}": count for name, count in processes(server).items()})
    found["mounts"] = len(read_or_empty(f"/proc/{server.process.pid}/mountinfo").splitlines())
    found["loop devices"] = sum(str(server.directory) in read_or_empty(path)
                                for path in Path("/sys/block").glob("loop*/loop/backing_file"))
    found["cgroups"] = sum(len(names) for root in executor_cgroups(server)
                           for _, names, _ in os.walk(root))
    for name, pid in daemons(server).items():
        found.update(descriptors(name, pid))
        found[f"threads of {name}"] = len(os.listdir(f"/proc/{pid}/task"))
    return found


def memory(server):
    """Each daemon's own resident KiB."""
    return {name: int(re.search(r"RssAnon:\s*(\d+)", read_or_empty(f"/proc/{pid}/status"))[1])
            for name, pid in daemons(server).items()}
