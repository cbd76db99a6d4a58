"""`keep`: a run's work outlives a suspend, an approval, a lapse, the hard cap and restarts."""

import contextlib
import os
import signal
import sqlite3

import pytest

from harness.api import output
from harness.cluster import holds_sandbox
from harness.sealed import allowlist
from harness.small_disk import SmallDiskServer
from harness.snapshots import listed, note, read, stored_files, take
from harness.storage import MIB, serving
from harness.tenants import client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

SETTINGS = {"auth_mode": "token", "bridge": {"approval_hold_seconds": 0},
            "egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")}}
SCRIPT = """
from glovebox_bridge import call
open("log", "a").write("before\\n")
call("workspace.edit_text", path="count", old="x", new="xy")
call("http.fetch", url="https://api.example.com/hello")
open("log", "a").write("after\\n")
"""


@pytest.fixture(scope="module")
def server(network):
    with serving(settings=SETTINGS, prefix=network.prefix) as started:
        started.api, started.approver = client(started, "acme"), client(started, "acme", "approve")
        yield started


@pytest.fixture
def run(server):
    with server.api.start_run(keep="files") as started:
        yield started


def pause(run):
    run.post("suspend").ok()
    run.post("resume").ok()


def kept(run):
    return [snapshot["snapshot_id"] for snapshot in listed(run.api, f"run={run.id}")]


def approve(server, reply):
    approval = reply.json["error"]["approval_id"]
    server.approver.request("POST", f"/v1/approvals/{approval}/approve").ok()
    return approval


def restart_worker(server, number):
    starts = len(server.events("worker.started"))
    os.kill(server.pid("glovebox-worker"), number)
    wait_for(lambda: len(server.events("worker.started")) > starts, "the next worker", 60)


def test_a_suspended_run_holds_nothing_and_comes_back(server, run):
    run.sh("echo one >a")
    shown = run.post("suspend").ok()
    assert kept(run) == [shown["snapshot_id"]] and shown["saved_at"]
    wait_for(lambda: not holds_sandbox(server, run), "the sandbox to go")
    assert run.api.request("GET", "/v1/tenant").ok()["usage"]["sandboxes"] == 0
    assert "has kept" in run.tool("sandbox.run_command", command=["true"]).error(
        409, "run_not_active")
    run.post("resume").ok()
    result = run.tool("workspace.read_text", path="a").ok()
    assert result["content"] == "one\n" and "back with its files" in note(result)

    pause(run)
    assert kept(run) == [shown["snapshot_id"]], "an unchanged workspace was stored again"
    first, second = run.sh("echo two >>a"), run.sh("true")
    assert note(first) and not note(second) and not first["workspace_fresh"]
    run.post("resume").ok()  # of an active run, which fences its holder
    assert read(run, "cat a") == "one\ntwo\n"
    assert len(kept(run)) == 1 and shown["snapshot_id"] not in stored_files(server)
    run.post("finish").ok()
    assert kept(run) == []


def test_a_lapse_keeps_the_files(server):
    def in_time(script):
        """So short a lease can lapse before the call arrives."""
        def once():
            run.post("resume").ok()
            return run.tool("sandbox.run_command", command=["sh", "-c", script]).json.get("stdout")
        return wait_for(once, "a call in time", 120)
    with server.api.start_run(keep="files", lease_seconds=2) as run:
        in_time("echo one | tee a")
        wait_for(lambda: not holds_sandbox(server, run), "the lapse", 60)
        run.post("heartbeat").error(409, "lease_lost")
        assert in_time("cat a; echo end") == "one\nend\n"


def test_an_approval_keeps_the_files(server, run):
    run.sh("echo one >a")
    arguments = {"command": ["cat", "a"], "network": True}
    reply = run.tool("sandbox.run_command", **arguments)
    assert "its files are kept" in reply.error(409, "approval_required")
    approval = approve(server, reply)
    run.post("resume").ok()
    result = run.tool("sandbox.run_command", **arguments, approval_id=approval).ok()
    assert output(result) == "one\n"


def test_a_replayed_script_does_not_repeat_its_writes(server, run):
    run.sh("echo earlier >log; printf x >count")
    reply = run.tool("sandbox.run_script", language="python", source=SCRIPT)
    assert "have been undone" in reply.error(409, "approval_required")
    approve(server, reply)
    run.post("resume").ok()
    result = run.tool("sandbox.run_script", language="python", source=SCRIPT).ok()
    assert result["exit_code"] == 0 and "before the script" in note(result)
    pause(run)
    assert read(run, "cat log count") == "earlier\nbefore\nafter\nxy"


def test_memory_is_kept_and_falls_back_to_the_files(server):
    with server.api.start_run(keep="memory") as run:
        process = run.tool("process.start", command=["cat"]).ok()["process_id"]
        pause(run)
        result = run.tool("process.write", process_id=process, input="alive\n").ok()
        assert "processes run on" in note(result)
        assert run.tool("process.read", process_id=process, wait_seconds=30).ok()[
            "stdout"] == "alive\n"
        # gVisor cannot save a process that has a deleted file of the volume open.
        run.tool("process.start", command=[
            "sh", "-c", "exec 3>gone; rm gone; echo one >a; exec sleep 600"]).ok()
        wait_for(lambda: run.get("a").body == b"one\n", "the file")
        assert take(run, memory=True).json["error"]["code"] == "execution_rejected"
        pause(run)
        result = run.sh("cat a")
        assert result["stdout"] == "one\n" and "memory could not be saved" in note(result)


def change_row(server, run, changes):
    with contextlib.closing(sqlite3.connect(server.state_dir / "worker/glovebox.db", 60)) as db, db:
        db.execute(f"UPDATE runs SET {changes} WHERE run_id = ?", [run.id])


def test_a_host_that_slept_past_the_hard_cap_keeps_the_files(server, run):
    """After a sleep, the cap is past by the worker's clock and not by the executor's."""
    run.sh("echo one >a")
    change_row(server, run, "sandbox_created_at = sandbox_created_at - 86400000, "
                            "sandbox_expires_at = sandbox_expires_at - 86400000")
    pause(run)
    assert read(run, "cat a") == "one\n"


def test_a_pause_does_not_hide_a_loss_that_no_result_has_told_of(server, run):
    run.sh("echo one >a")
    pause(run)
    run.sh("echo two >>a")
    change_row(server, run, "sandbox_created_at = 0, sandbox_expires_at = 0")
    run.post("resume").ok()
    for _ in range(2):
        assert run.get("a").body == b"one\n"
        pause(run)
    assert note(run.sh("true")).count("later changes are lost") == 1


def test_keeping_files_does_not_bring_back_a_snapshots_processes(server, run):
    run.tool("process.start", command=["sleep", "600"]).ok()
    snapshot = take(run, memory=True).ok()["snapshot_id"]
    with server.api.start_run(snapshot=snapshot, keep="files") as copy:
        assert len(copy.tool("process.list").ok()["processes"]) == 1
        pause(copy)
        assert copy.tool("process.list").ok()["processes"] == []


def test_restarts(start_server):
    server = start_server()
    run, plain = server.api.start_run(keep="files"), server.api.start_run()
    process = run.tool("process.start", command=["sleep", "600"]).ok()["process_id"]
    run.sh("echo one >a")
    restart_worker(server, signal.SIGKILL)
    result = run.sh("cat a; echo two >>a")
    assert result["stdout"] == "one\n" and not note(result)
    assert run.tool("process.read", process_id=process).ok()["state"] == "running"
    plain.post("heartbeat").error(409, "lease_lost")

    assert server.api.request("GET", "/v1/status").ok()["idle_kept_runs"] == 1
    assert server.cli("drain").returncode == 0
    server.stop()
    server.start()
    result = run.sh("cat a; echo three >>a")
    assert result["stdout"] == "one\ntwo\n" and "No call had been made since" in note(result)

    os.kill(server.pid("glovebox-execd"), signal.SIGKILL)
    wait_for(lambda: server.events("daemon.restarted")[1:], "the next executor", 60)
    assert "could be stored" in run.post("suspend").error(410, "workspace_lost")
    run.post("resume").ok()
    result = run.sh("cat a")
    assert result["stdout"] == "one\ntwo\n" and "later changes are lost" in note(result)


@pytest.mark.long
def test_a_sandbox_that_outlived_its_worker_is_vouched_for(start_server):
    server = start_server({"sandbox": {"reaper_interval_seconds": 4, "keep_grace_seconds": 4}})
    run, clock = server.api.start_run(keep="files"), server.api.start_run(keep="files")
    run.sh("echo one >/dev/shm/a")
    restart_worker(server, signal.SIGTERM)
    clock.sh("sleep 15")
    assert read(run, "cat /dev/shm/a") == "one\n"


@pytest.mark.long
def test_the_hard_cap_and_the_interval(start_server):
    server = start_server({"sandbox": {"hard_cap_seconds": 30},
                           "snapshots": {"interval_seconds": 1}})
    run = server.api.start_run(keep="files", on_workspace_loss="fail")
    run.sh("echo one >a")
    first = wait_for(lambda: kept(run), "a snapshot in passing")
    run.sh("echo two >>a")
    wait_for(lambda: kept(run) != first, "another")
    wait_for(lambda: not holds_sandbox(server, run), "the hard cap", 60)
    result = run.sh("cat a")
    assert result["stdout"] == "one\ntwo\n" and "was paused" in note(result)


@pytest.mark.long
def test_a_damaged_snapshot_can_be_deleted_to_go_on(server, run):
    run.sh("echo one >a")
    pause(run)
    (snapshot,) = kept(run)
    stored_files(server)[snapshot].write_bytes(b"damaged")
    assert "delete the snapshot" in run.get("a").json["error"]["message"]
    run.api.request("DELETE", f"/v1/snapshots/{snapshot}").ok()
    result = run.sh("ls")
    assert result["stdout"] == "" and result["workspace_fresh"] and "deleted" in note(result)


@pytest.mark.long
def test_a_full_disk_costs_neither_the_sandbox_nor_the_earlier_snapshot():
    settings = {"sandbox": {"pool": 0, "min_free_disk_bytes": 0,
                            "limits": {"workspace_bytes": 64 * MIB}}}
    with contextlib.closing(SmallDiskServer(512 * MIB, settings)) as server:
        run = server.start().api.start_run(keep="files")
        run.sh("echo one >a")
        pause(run)
        digest = read(run, "head -c 40M /dev/urandom >b; sync; sha256sum b")
        earlier = kept(run)
        for leaving in (20 * MIB, 60 * MIB):  # too little for the capture; for the store
            with server.filled(leaving):
                reply = run.post("suspend")
                assert reply.status in (503, 507) and "space" in reply.json["error"]["message"]
            assert kept(run) == earlier and read(run, "sha256sum b") == digest
        pause(run)
        assert read(run, "sha256sum b") == digest
