"""Sandboxes under a service that has limits of its own."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.executor import Executor
from harness.root import remove_cgroup
from harness.waiting import wait_for

V1_CPU = Path("/sys/fs/cgroup/cpu")


@pytest.fixture
def with_one_cpu():
    """A server's prefix. Only on v1 does the service's quota bound those that can be set below."""
    if not V1_CPU.exists():
        yield []
        return
    own = subprocess.check_output(
        ["awk", "-F:", "$2 ~ /(^|,)cpu(,|$)/ { print $3 }", "/proc/self/cgroup"], text=True)
    parent = V1_CPU / own.strip(" /\n")
    service = Path(tempfile.mkdtemp(prefix="service-", dir=parent if parent.exists() else V1_CPU))
    try:
        (service / "cpu.cfs_quota_us").write_text("100000")
        yield ["sh", "-ec", 'echo 0 >"$0/cgroup.procs"; exec "$@"', service]
    finally:
        wait_for(lambda: remove_cgroup(service), "its last processes")


def test_a_run_may_ask_for_more_cpu_than_the_service_has(with_one_cpu, start_server):
    server = start_server({"sandbox": {"pool": 0}}, prefix=with_one_cpu)
    with server.api.start_run(limits={"cpu_millicores": 2000}) as run:
        assert run.command("true")["exit_code"] == 0
        executor = Executor(server)
        host = executor.footprint(executor.handle_of(run))
        file = host.cgroup_file("cpu.max", "cpu.cfs_quota_us")
        quota = int(file.read_text().split()[0])
        assert 96000 < quota <= 100000 if with_one_cpu else quota == 200000
