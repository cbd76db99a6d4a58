"""Gate limits_enforced: each limit stops its offender, is named, and keeps the partial output."""

import contextlib
import re
from pathlib import Path

import pytest

from harness.executor import TURN, Executor
from harness.mechanism import WITH_ROOT
from harness.waiting import wait_for

MIB = 1 << 20
# What a writable root takes of a new volume. A directory takes a second block if overlayfs's
# attributes do not fit in its inode, which differs between hosts.
OWN_BLOCKS, OWN_INODES = (range(6, 13), 8) if WITH_ROOT else ([0], 0)
KILL_TIMEOUT = 1  # in gb_kill_reason
LIMITS = {"cpu_millicores": 1000, "memory_bytes": 384 * MIB, "pids_max": 32,
          "workspace_bytes": 32 * MIB, "inodes_max": 300}
LARGER = {**LIMITS, "memory_bytes": 1024 * MIB, "pids_max": 128, "workspace_bytes": 256 * MIB,
          "inodes_max": 3000}

OFFENDERS = {
    "spin loop": ("TIMEOUT", "while :; do :; done"),
    "allocator": ("MEMORY", "python3 -c 'x = b\"x\" * (1 << 29)'"),
    "allocator under a patient shell": ("MEMORY", "python3 -c 'x = b\"x\" * (1 << 30)'; sleep 600"),
    "memory that no process maps": ("MEMORY", "python3 -c 'import os; f = os.memfd_create(\"m\")\n"
                                              "while True: os.write(f, bytes(1 << 20))'"),
    "fork bomb": ("PIDS", "bash -c 'f() { f | f & }; f; sleep 600'"),
    "quick forker": ("PIDS", "for i in $(seq 100); do sleep 600 & done"),
    "threads": ("PIDS", "python3 -c 'import threading as t, time\n"
                        "for _ in range(200): t.Thread(target=time.sleep, args=[600]).start()'"),
    "disk filler": ("DISK", "head -c 64M /dev/zero >big"),
    "disk filler that ignores errors": ("DISK", "while :; do head -c 1M /dev/zero >>big; done"),
    "disk filler with large writes": ("DISK", "dd if=/dev/zero of=big bs=16M count=4; true"),
    "/tmp filler": ("DISK", "head -c 64M /dev/zero >/tmp/big"),
    "file-count filler": ("DISK", "seq 1000 | xargs touch"),
    "endless output": ("OUTPUT_LIMIT", "yes"),
}


@contextlib.contextmanager
def checked_run(server, limits):
    """A run whose limits have been seen in force, on the host and inside."""
    with server.api.start_run(limits=limits) as run:
        room = run.sh("echo kept >earlier; stat -fc '%a %d' .; ulimit -p")["stdout"].split()
        executor = Executor(server)
        run.host = executor.footprint(executor.handle_of(run))
        memory = run.host.cgroup_file("memory.max", "memory.limit_in_bytes")
        quota = run.host.cgroup_file("cpu.max", "cpu.cfs_quota_us")
        assert int(memory.read_text()) == limits["memory_bytes"]
        assert quota.read_text().split()[0] == "100000"
        assert int(run.host.cgroup_file("pids.max").read_text()) < 1000 + 4 * limits["pids_max"]
        blocks, inodes, tasks = map(int, room)
        assert limits["workspace_bytes"] // 4096 - 1 - blocks in OWN_BLOCKS
        assert (inodes, tasks) == (limits["inodes_max"] - 1 - OWN_INODES, limits["pids_max"] + 64)
        yield run


@pytest.fixture
def limited(server):
    with checked_run(server, LIMITS) as run:
        yield run


@pytest.mark.parametrize("offender", OFFENDERS)
def test_limits_enforced(limited, offender):
    reason, script = OFFENDERS[offender]
    result = (limited.time_out("echo before", script, 3) if reason == "TIMEOUT"
              else limited.sh(f"echo before; {script}", timeout_seconds=120))
    assert (result["killed_by"], result["exit_code"]) == (reason, None), result["stderr"]
    assert result["timed_out"] == (reason == "TIMEOUT")
    assert result["stdout"].startswith("before\n")

    after = limited.sh("cat earlier; exec ps -o comm= -N -p 1")
    assert (after["exit_code"], after["stdout"]) == (0, "kept\nps\n")


@pytest.mark.long
def test_larger_limits_let_the_same_work_finish(server):
    """The control, for the offenders that have an end."""
    with checked_run(server, LARGER) as run:
        for offender in ("allocator", "disk filler", "disk filler with large writes", "/tmp filler",
                         "file-count filler", "quick forker"):
            result = run.sh(OFFENDERS[offender][1], timeout_seconds=120)
            assert (result["killed_by"], result["exit_code"]) == (None, 0), offender


def test_cpu_is_throttled(server):
    with server.api.start_run(limits={"cpu_millicores": 250}) as run:
        run.put("empty", b"").ok()
        executor = Executor(server)
        host = executor.footprint(executor.handle_of(run))  # A slow kill may cost it its kernel.
        statistics = Path(host.cgroup_file("cpu.max", "cpu.cfs_quota_us")).with_name("cpu.stat")
        result = run.time_out("true", "while :; do :; done & while :; do :; done", 2)
        assert int(re.search(r"nr_throttled (\d+)", statistics.read_text())[1]) > 0
    # A bound from above, which no slowness of the host can break.
    assert 0 < result["usage"]["cpu_ms"] < 0.25 * result["duration_ms"] + 200


def test_long_work_yields_to_new_work(server):
    def weight():
        return int(file.read_text())

    def an_interrupt_restores_it():
        """A slow kill counts as long work again, so a busy host may need another try."""
        stream = run.stream("sleep", "600")
        wait_for(lambda: weight() == usual // 8, "a long command to yield")
        run.post("interrupt").ok()
        assert stream.result()["killed_by"] == "CANCELLED"
        return weight() == usual
    with server.api.start_run() as run:
        executor = Executor(server)
        run.put("empty", b"").ok()
        file = executor.footprint(executor.handle_of(run)).cgroup_file("cpu.weight", "cpu.shares")
        usual = weight()
        wait_for(an_interrupt_restores_it, "an interrupt to restore the weight")
        run.sh("sleep 600 &")
        wait_for(lambda: weight() == usual // 8, "a background process to yield")


def test_the_wall_clock_bounds_a_longer_timeout(server):
    with server.api.start_run(limits={"wall_clock_seconds": 1}) as run:
        assert run.command("sleep", "600", timeout_seconds=3600)["killed_by"] == "TIMEOUT"
        assert run.command("sleep", "600")["killed_by"] == "TIMEOUT"


def test_the_executor_bounds_a_timeout_whatever_the_worker_asks(server):
    executor = Executor(server)
    handle = executor.provision(wall_clock_seconds=1)
    with executor.open("execute", handle=handle) as call:
        call.until(TURN)
        call.send({"argv": ["sleep", "20"], "path": "", "timeout_seconds": 3600, "grant": 0,
                   "maximum_output_bytes": MIB, "bridge_socket": "", "bridge_token": ""})
        result = call.reply()
    executor.ask("destroy", handle=handle)
    assert result["killed_by"] == KILL_TIMEOUT, result


def test_a_full_volume_can_be_emptied(limited):
    assert limited.sh("head -c 64M /dev/zero >big")["killed_by"] == "DISK"
    assert limited.command("ls")["exit_code"] == 0
    assert limited.command("rm", "big")["exit_code"] == 0
    assert limited.sh("head -c 30M /dev/zero >/tmp/big")["exit_code"] == 0
    assert limited.sh("rm /tmp/big; head -c 30M /dev/zero >big")["exit_code"] == 0


def test_the_largest_volume_has_its_full_size(server):
    with server.api.start_run(limits={"workspace_bytes": 64 << 30, "inodes_max": 10**6}) as run:
        blocks, inodes = map(int, run.sh("stat -fc '%a %d' .")["stdout"].split())
        assert (16 << 20) - blocks in OWN_BLOCKS and inodes == 10**6 - OWN_INODES


def test_background_processes_cannot_lock_commands_out(server):
    with server.api.start_run(limits={"pids_max": 2}) as run:
        run.sh("(until [ -e go ]; do :; done; sleep 600 & echo >full; exec sleep 600) &")
        run.put("go", b"").ok()
        wait_for(lambda: run.get("full").status == 200, "the second process")
        assert run.command("sleep", "600")["killed_by"] == "PIDS"
        assert run.command("true")["exit_code"] == 0
