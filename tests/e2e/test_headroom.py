"""A host that is short of memory or disk starts no more sandboxes, and keeps its reserves."""

import contextlib
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.executor import Executor, Refused
from harness.host import altered
from harness.memory import Memory
from harness.small_disk import SmallDiskServer
from harness.waiting import wait_for

MIB = 1 << 20


@pytest.fixture
def memory(tmp_path):
    return Memory(tmp_path)


@pytest.fixture
def small():
    """A disk of 96 MiB, with a reserve of 24."""
    limits = {"workspace_bytes": 128 * MIB, "inodes_max": 1000}
    settings = {"sandbox": {"pool": 0, "min_free_disk_bytes": 48 * MIB, "disk_overcommit": 4,
                            "limits": limits}}
    with contextlib.closing(SmallDiskServer(96 * MIB, settings)) as server:
        yield server.start()


def true(run):
    return run.tool("sandbox.run_command", command=["true"])


def evictions(server):
    return [(event["run"], event["cause"]) for event in server.events("sandbox.evicted")]


@pytest.mark.parametrize("key", ["min_free_memory_bytes", "min_free_disk_bytes"])
def test_neither_a_run_nor_the_pool_gets_a_sandbox(start_server, key):
    server = start_server({"sandbox": {key: 1 << 50}})
    refusal = server.api.start_run().tool("sandbox.run_command", command=["true"])
    assert key in refusal.error(503, "execution_unavailable")
    assert key in wait_for(lambda: server.events("pool.not_filled"), "the pool")[0]["message"]
    assert not server.pids("glovebox-keeper")
    assert Executor(server).ask("status")["has_room"] is False


def test_the_status_says_whether_there_is_room(start_server):
    executor = Executor(start_server({"sandbox": {"max_sandboxes": 1}}))
    wait_for(lambda: executor.ask("status")["pooled"], "the pool")
    assert executor.ask("status")["has_room"] is True
    handle = executor.provision()
    assert executor.ask("status")["has_room"] is False
    executor.ask("destroy", handle=handle)
    assert executor.ask("status")["has_room"] is True


def test_a_burst_cannot_promise_more_memory_than_the_overcommit(start_server, memory):
    memory.report(total=2048 * MIB, available=2048 * MIB)
    executor = Executor(start_server({"sandbox": {"pool": 0, "memory_overcommit": 2}},
                                     prefix=memory.prefix))
    with ThreadPoolExecutor(6) as threads:
        burst = [threads.submit(executor.provision) for _ in range(6)]
    admitted = [each.result() for each in burst if not each.exception()]
    assert len(admitted) == 2 and executor.ask("status")["has_room"] is False
    with pytest.raises(Refused, match="execution_unavailable.*sandbox.memory_overcommit"):
        executor.provision(memory_bytes=64 * MIB)
    with pytest.raises(Refused, match="execution_rejected.*sandbox.memory_overcommit"):
        executor.provision(memory_bytes=4097 * MIB)
    executor.ask("destroy", handle=admitted[0])
    assert executor.ask("status")["has_room"] is True


@pytest.mark.long
def test_sandboxes_that_are_booting_count_against_what_is_free(start_server, memory, tmp_path):
    memory.report(total=8192 * MIB, available=(128 + 40) * MIB)
    gate = tmp_path / "gate"
    held = altered(f"""cp /usr/sbin/mke2fs {tmp_path}/mke2fs
        printf '#!/bin/sh\\nflock -s {gate} true\\nexec {tmp_path}/mke2fs "$@"' >{tmp_path}/held
        chmod +x {tmp_path}/held; mount --bind {tmp_path}/held /usr/sbin/mke2fs""")
    executor = Executor(start_server({"sandbox": {"pool": 0}}, prefix=memory.prefix + held))
    with ThreadPoolExecutor(6) as threads, gate.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        burst = [threads.submit(executor.provision) for _ in range(6)]
        wait_for(lambda: sum(each.done() for each in burst) == 4, "four refusals")
    refusals = [each.exception().message for each in burst if each.exception()]
    assert len(refusals) == 4 and all("min_free_memory_bytes" in each for each in refusals)


def test_a_shortage_of_memory_ends_the_largest_sandbox(start_server, memory):
    memory.report(total=8192 * MIB, available=4096 * MIB)
    server = start_server({"sandbox": {"pool": 0}}, prefix=memory.prefix)
    large, modest = server.api.start_run(), server.api.start_run()
    stream = large.stream("sh", "-c", "fallocate -l 100M /dev/shm/x; echo full; sleep 600")
    assert next(stream) == ("stdout", b"full\n")
    assert modest.sh("fallocate -l 30M /dev/shm/x")["exit_code"] == 0
    executor = Executor(server)
    kernel = executor.footprint(executor.handle_of(large)).kernel
    assert Path(f"/proc/{kernel}/oom_score_adj").read_text() == "1000\n"

    memory.report(total=8192 * MIB, available=60 * MIB)
    assert stream.result()["killed_by"] == "SERVICE_SHUTDOWN"
    memory.report(total=8192 * MIB, available=4096 * MIB)
    assert evictions(server)[0] == (large.id, "host_memory")
    assert large.command("true")["workspace_fresh"]


def test_a_sandbox_that_outgrows_the_disk_harms_no_other(small):
    growing, modest, late = (small.api.start_run() for _ in range(3))
    data = os.urandom(3 * MIB)
    modest.put("file", data).ok()
    true(growing).ok()
    assert "sandbox.disk_overcommit" in true(late).error(503, "execution_unavailable")

    # At a pace for which so small a reserve is enough.
    result = growing.sh("for i in $(seq 60); do dd if=/dev/zero of=$i bs=2M count=1; sleep 0.02; "
                        "done; sleep 600", timeout_seconds=100)
    assert result["killed_by"] == "SERVICE_SHUTDOWN"
    wait_for(lambda: true(late).status == 200, "the space to come back")
    assert small.api.request("POST", "/v1/artifacts?filename=x", data).status == 201
    assert modest.get("file").body == data
    assert evictions(small) == [(growing.id, "host_disk")]


def test_a_volume_that_has_lost_writes_is_never_read(small):
    """Another program takes the last of the disk, which no reserve can prevent."""
    writer = small.api.start_run()
    true(writer).ok()
    executor = Executor(small)
    # Too little for its sandbox to be ended as the largest. The database is full too.
    write = "dd if=/dev/urandom of=file bs=64k count=1 oflag=append conv=notrunc,fsync".split()
    handle = executor.handle_of(writer)

    def a_write_is_lost():
        """A write may find room on the host's disk, so each is for blocks that are new."""
        take()
        with contextlib.suppress(Refused), executor.start(handle, *write) as command:
            command.reply()
        return evictions(small)

    with small.filled() as take:
        wait_for(a_write_is_lost, "a write to be lost")
    after = writer.command("ls")
    assert after["workspace_fresh"] and after["stdout"] == ""
    assert (writer.id, "lost_writes") in evictions(small)
