"""The memory and processor time of a server with all its sandboxes, and of the whole host."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from .stage import Failure

CGROUPS = Path("/sys/fs/cgroup")


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread that ended
            for child in children.read_text().split():
                found += family(int(child))
    return found


def field_bytes(file: str, name: str) -> int:
    for line in Path(file).read_text().splitlines():
        if line.startswith(f"{name}:"):
            return 1024 * int(line.split()[1])
    raise Failure(f"{file} has no {name}")


def memory_counter(pid: int) -> Path:
    """The file that counts the bytes of a process's cgroup, on either version."""
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    groups = {kind: path[1:] for _, kind, path in (line.split(":", 2) for line in lines)}
    if "memory" in groups:
        return CGROUPS / "memory" / groups["memory"] / "memory.usage_in_bytes"
    return CGROUPS / groups[""] / "memory.current"


def server_bytes(server: int) -> int:
    """All that is charged to the sandboxes' cgroups, and the PSS of the processes outside them."""
    counters = {pid: memory_counter(pid) for pid in family(server)}
    outside = counters[server]
    return (sum(int(counter.read_text()) for counter in set(counters.values()) - {outside})
            + sum(field_bytes(f"/proc/{pid}/smaps_rollup", "Pss")
                  for pid, counter in counters.items() if counter == outside))


def host_available_bytes() -> int:
    return field_bytes("/proc/meminfo", "MemAvailable")


def cpu_seconds(pids: list[int]) -> float:
    """Each clock's id is what clock_getcpuclockid(3) gives, which Python does not wrap."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def host_cpu_seconds() -> float:
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def cores(clock: Callable[[], float], seconds: float) -> float:
    start, used = time.monotonic(), clock()
    time.sleep(seconds)
    return (clock() - used) / (time.monotonic() - start)
