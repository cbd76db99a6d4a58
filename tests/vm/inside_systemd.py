"""Runs only on the virtual host of test_cgroup_v2.py. A boot is slow there, so one sandbox shows
where its cgroup goes, and that systemd leaves it alone."""

import os
import subprocess
from pathlib import Path

from harness.executor import Executor, executor_cgroups
from harness.waiting import wait_for

LIMITS = {"cpu_millicores": 1000, "memory_bytes": 384 << 20, "pids_max": 32}


def test_a_sandbox_is_placed_limited_frozen_and_removed(start_server):
    server = start_server({"sandbox": {"limits": LIMITS}})
    (root,) = executor_cgroups(server)
    assert root.parent == Path("/sys/fs/cgroup", os.environ["EXPECTED_PARENT"])
    with server.api.start_run() as run:
        run.put("file", b"thawed").ok()
        executor = Executor(server)
        host = executor.footprint(executor.handle_of(run))
        wait_for(lambda: "frozen 1" in host.cgroup_file("cgroup.events").read_text(), "the freeze")

        subprocess.run(["systemctl", "daemon-reload"], check=True)
        names = ("cpu.max", "memory.max", "memory.swap.max", "pids.max")
        assert [host.cgroup_file(name).read_text() for name in names] == [
            "100000 100000\n", f"{384 << 20}\n", "0\n", "896\n"]

        result = run.command("cat", "file")
        assert result["stdout"] == "thawed" and result["usage"]["cpu_ms"] > 0
    wait_for(lambda: not host.remains(), "the sandbox to go")
