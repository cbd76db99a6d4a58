"""Commands beside what earlier commands left running, and beside large files."""

import json
import os
import re
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.executor import ACK, ITEM, REPLY, TURN, Executor, read_or_empty
from harness.storage import sha256
from harness.waiting import wait_for

MIB = 1 << 20
ON_GO = "(until [ -e go ]; do sleep 0.05; done; {}) >/dev/null 2>&1 &"


def events(result):
    return [event["kind"] for event in result["sandbox_events"]]


def listed(result):
    return {change["path"]: (change["change"], change["sha256"])
            for change in result["files_changed"]}


def host_of(server, run):
    executor = Executor(server)
    return executor.footprint(executor.handle_of(run))


def bytes_read_by(keeper):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{keeper}/io").read_text())[1])


@pytest.mark.parametrize("kind, limits, offender", [
    ("MEMORY", {"memory_bytes": 256 * MIB}, "python3 -c 'x = b\"x\" * (1 << 30)'"),
    ("PIDS", {"pids_max": 16}, "for i in $(seq 40); do sleep 600 & done; wait"),
])
def test_background_work_that_passes_a_limit_is_reported_once(server, kind, limits, offender):
    with server.api.start_run(limits=limits) as run:
        assert events(run.sh(f"echo kept >f; sleep 600 & {ON_GO.format(offender)}")) == []
        host = host_of(server, run)
        run.put("go", b"").ok()
        wait_for(lambda: any(record["environment"] == host.id and record["text"].startswith(kind)
                             for record in server.events("keeper.output")), "the kill", 90)
        result = run.sh("cat f; exec ps -o comm= -u sandbox")
        assert (result["stdout"], events(result)) == ("kept\nps\n", [kind])
        assert events(run.command("true")) == []


@pytest.mark.long
def test_no_fork_outruns_the_kill_of_background_work(server):
    forkers = "for i in 1 2 3 4; do (while :; do sleep 600 & /bin/true; done) & done; wait"
    with server.api.start_run(limits={"pids_max": 16}) as run:
        for _ in range(40):
            run.sh(f"rm -f go; {ON_GO.format(forkers)}")
            said = len(server.events("keeper.output"))
            run.put("go", b"").ok()
            wait_for(lambda: len(server.events("keeper.output")) > said, "the kill", 90)
            assert run.sh("exec ps -o comm= -u sandbox")["stdout"] == "ps\n"


def test_a_kernel_that_dies_under_background_work_is_reported(server, run):
    run.sh("sleep 600 &")
    host = host_of(server, run)
    os.kill(host.kernel, signal.SIGKILL)
    wait_for(lambda: not read_or_empty(f"/proc/{host.anchor}/cmdline"), "the halt")
    assert events(run.command("true")) == ["RESTARTED"]


@pytest.mark.parametrize("filler", ["upload", "background"])
def test_a_command_is_not_killed_for_a_volume_that_others_filled(server, filler):
    with server.api.start_run(limits={"workspace_bytes": 8 * MIB}) as run:
        run.put("stop", b"").ok()
        if filler == "background":
            run.sh(ON_GO.format("head -c 16M /dev/zero >big; rm stop"))
        stream = run.start("while [ -e stop ] && [ ! -e big -o -e go ]; do sleep 0.1; done")
        run.put(*(("big", bytes(8 * MIB - 16384)) if filler == "upload" else ("go", b""))).ok()
        result = stream.result()
        assert (result["exit_code"], events(result)) == (0, ["DISK"])


def test_a_filler_beside_background_work_is_still_named(server):
    with server.api.start_run(limits={"workspace_bytes": 8 * MIB}) as run:
        run.sh("sleep 600 &")
        assert run.sh("head -c 16M /dev/zero >big")["killed_by"] == "DISK"
        assert run.command("pgrep", "sleep")["exit_code"] == 0


def test_a_process_that_lowers_its_own_limit_is_killed_with_its_command_and_no_other(run):
    run.sh("cp /bin/sleep /tmp/earlier; bash -c 'ulimit -m 1000; exec /tmp/earlier 600' &")
    wait_for(lambda: run.command("pgrep", "earlier")["exit_code"] == 0, "the background process")
    script = "ulimit -m 500 && setsid prlimit --rss=400:400 sleep 600 & sleep 600"
    assert run.command("bash", "-c", script, timeout_seconds=2)["killed_by"] == "TIMEOUT"
    assert run.command("ps", "-o", "comm=", "-u", "sandbox")["stdout"].split() == ["earlier", "ps"]


def test_an_open_database_costs_nothing_while_it_is_unchanged(server, run):
    run.put("hold.py", b"""import os, sqlite3, time
db = sqlite3.connect("db", isolation_level=None)
db.executescript("pragma journal_mode=wal; pragma mmap_size=99999999; create table t(b);"
                 "insert into t values (zeroblob(20 << 20)); pragma wal_checkpoint;")
open("/tmp/ready", "w").close()
time.sleep(600)""").ok()
    first = listed(run.sh("python3 hold.py & until [ -e /tmp/ready ]; do :; done; sleep 0.1"))
    assert first["db"] == ("CREATED", None) and first["db-shm"][1]
    keeper = host_of(server, run).keeper
    run.command("true")
    before = bytes_read_by(keeper)
    assert [listed(run.command("true")) for _ in range(3)] == [{}] * 3
    assert bytes_read_by(keeper) - before < 32768  # the size of the smallest of its files

    closed = listed(run.sh("pkill python3; while pgrep python3; do sleep 0.1; done"))
    assert closed["db"] == ("MODIFIED", sha256(run.get("db").body))


def test_each_write_through_the_mapping_of_a_large_file_is_seen(run):
    run.put("map.py", b"""import mmap
with open("large", "w+b") as file:
    file.truncate(20 << 20)
    mapping = mmap.mmap(file.fileno(), 0)
while True:
    mapping[0] = int(open("/tmp/ask").read())
    open("/tmp/answer", "w").close()""").ok()
    run.sh("mkfifo /tmp/ask /tmp/answer; python3 map.py &")
    for number in range(1, 5):
        result = run.sh(f"echo {number} >/tmp/ask; cat /tmp/answer; sleep 0.{number % 2}")
        assert [digest for _, digest in listed(result).values()] == [None]


def test_a_large_log_that_grows_is_listed_without_being_read(server, run):
    run.sh("exec 3>>log; head -c 20M /dev/zero >&3; while :; do echo >&3; sleep 0.02; done &")
    keeper = host_of(server, run).keeper
    before = bytes_read_by(keeper)
    assert listed(run.sh("s=$(stat -c %s log); while [ $s = $(stat -c %s log) ]; do :; done")) == {
        "log": ("MODIFIED", None)}
    assert bytes_read_by(keeper) - before < MIB


def test_hashing_blocks_no_upload_and_can_be_interrupted(server):
    with server.api.start_run(limits={"workspace_bytes": 64 << 30}) as run:
        run.command("true")
        keeper = host_of(server, run).keeper
        before = bytes_read_by(keeper)
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(run.sh, "echo >small; truncate -s 60G big")
            wait_for(lambda: bytes_read_by(keeper) - before > 16 * MIB, "the hashing")
            run.put("upload", b"1").ok()
            assert not call.done()
            run.post("interrupt").ok()
            result = call.result()
        assert result["exit_code"] == 0
        assert listed(result) == {"big": ("CREATED", None), "small": ("CREATED", sha256(b"\n"))}
        assert listed(run.sh("truncate -s 1 big")) == {"big": ("MODIFIED", sha256(b"\0"))}


@pytest.mark.parametrize("script, change", [("echo 2 >f", 1), ("rm f", 2), ("echo 2 >g", 0)])
def test_a_change_is_reported_until_a_result_is_confirmed(server, script, change):
    def changes(*argv, confirm):
        with executor.open("execute", handle=handle) as connection:
            connection.until(TURN)
            connection.send({"argv": argv, "path": "", "timeout_seconds": 0, "grant": 0,
                             "maximum_output_bytes": 99, "bridge_socket": "", "bridge_token": "",
                             "confirms": True})
            found = []
            while (frame := connection.frame())[0] != REPLY:
                if frame[0] == ITEM:
                    found.append(json.loads(frame[1])["change"])
            assert json.loads(frame[1])["confirm"] == bool(found)
            if found and confirm:
                connection.socket.sendall(struct.pack("<II", 0, ACK << 24))
            elif found:
                connection.socket.shutdown(socket.SHUT_WR)
            assert connection.file.read() == b""
            return found

    executor = Executor(server)
    handle = executor.provision()
    try:
        assert changes("sh", "-c", "echo 1 >f", confirm=True) == [0]
        assert changes("sh", "-c", script, confirm=False) == [change]
        assert changes("true", confirm=False) == changes("true", confirm=True) == [change]
        assert changes("true", confirm=True) == []
    finally:
        executor.ask("destroy", handle=handle)
