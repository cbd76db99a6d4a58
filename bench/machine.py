"""Describes the machine, without which the figures mean little."""

import os
import platform
import re
from pathlib import Path

from .programs import output_of
from .usage import CGROUPS, cores, field_bytes, host_cpu_seconds

BUSY_CORES = 0.25


def describe() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    parts = [f"{os.cpu_count()} × {model[1] if model else platform.machine()}",
             f"{field_bytes('/proc/meminfo', 'MemTotal') / 2 ** 30:.0f} GiB",
             platform.freedesktop_os_release()["PRETTY_NAME"], f"Linux {platform.release()}",
             f"cgroup v{2 if (CGROUPS / 'cgroup.controllers').exists() else 1}",
             output_of("runsc", "--version").splitlines()[0]]
    busy = cores(host_cpu_seconds, 0.5)
    warning = f"\nOther work is using {busy:.1f} cores, so the figures will be poor."
    return ", ".join(parts) + (warning if busy > BUSY_CORES else "")
