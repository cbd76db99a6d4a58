"""The attach route, on gVisor."""

import hashlib
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from harness.processes import TERMINAL, Attached, connect, listing, start
from harness.tenants import edit_database
from harness.upgrade import CREDIT, DATA, END, ERROR, REQUEST, RESIZE, SIGNAL, STDERR
from harness.waiting import wait_for

CAT = {"command": ["cat"]}


def test_input_flows_within_its_credit_and_the_end_has_a_result(run):
    data = random.Random(1).randbytes(3 << 20)
    with Attached(run, start={"command": ["sh", "-c", "tee copy | sha256sum; echo e >&2; exit 4"]}
                  ) as client:
        for offset in range(0, len(data), 1 << 16):
            while client.credit < 1 << 16:
                client.step()
            client.credit -= 1 << 16
            client.frames.send(DATA, data[offset:offset + (1 << 16)])
        client.frames.send(END)
        end = client.finish()
    assert client.stdout.split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert client.output[STDERR] == b"e\n"
    assert end.items() >= {"state": "ended", "exit_code": 4, "killed_by": None, "cursor": 70,
                           "sandbox_events": [], "egress_refused": []}.items()
    assert [change["path"] for change in end["files_changed"]] == ["copy"]
    assert run.command("true")["files_changed"] == []
    assert [(call["tool"], call["exit_code"]) for call in run.ended_calls()[1:]] == [
        ("process.attach", 4), ("process.start", None)]


def test_a_resize_and_a_signal(run):
    script = "trap 'stty size' WINCH; echo up; while :; do sleep 0.1; done"
    with Attached(run, start={"command": ["sh", "-c", script], "terminal": TERMINAL}) as client:
        client.expect(b"up")
        client.frames.send(RESIZE, 132 << 16 | 43)
        client.expect(b"43 132")
        client.frames.send(SIGNAL, signal.SIGTERM)
        assert client.finish()["exit_code"] == 143


def test_detaching_kills_only_if_asked(run):
    with Attached(run, start=CAT) as first:
        first.process.write("before ")
        first.expect(b"before ")
    process = first.process
    process.write("after")
    with Attached(run, process_id=process.id, cursor=7, kill_on_detach=True) as second:
        second.expect(b"after")
        assert (second.opening["cursor"], second.stdout) == (7, b"after")
    assert process.await_end()["killed_by"] == "CANCELLED"
    with Attached(run, process_id=process.id) as late:
        assert late.finish()["killed_by"] == "CANCELLED" and late.stdout == b"before after"


def test_a_start_says_whether_the_workspace_is_fresh(run):
    with Attached(run, start=CAT) as first, Attached(run, start=CAT) as second:
        assert [each.opening["workspace_fresh"] for each in (first, second)] == [True, False]


def test_a_refused_attach_kills_nothing(run):
    process = start(run, ["cat"])
    with connect(run) as client:
        client.send(REQUEST, {"process_id": process.id, "cursor": 99, "kill_on_detach": True})
        assert next(client)[1]["error"]["code"] == "tool_validation"
    process.write("alive")
    process.expect("alive")


def test_a_key_attaches_to_the_same_process_again(run):
    key = {"Idempotency-Key": "once"}
    with Attached(run, key, start=CAT) as first, Attached(run, key, start=CAT) as second:
        assert first.opening == second.opening and len(listing(run)) == 1
        first.process.write("both")
        second.expect(b"both")


def test_a_reader_holds_the_lease_until_it_ends(server):
    # The next lease is as short, and has to outlast the destruction of this one's sandbox.
    with server.api.start_run(lease_seconds=5) as run, Attached(run, start=CAT) as client:
        time.sleep(7)
        assert run.show()["state"] == "active"
        run.post("resume").ok()
        end = client.finish()
        assert end.get("killed_by") == "CANCELLED" or end["error"]["code"] in (
            "lease_lost", "run_not_active")
        client.process.tool("read").error(404, "not_found")


def test_an_interrupt_ends_readers_and_leaves_processes(run):
    process = start(run, CAT["command"])
    with (Attached(run, process_id=process.id) as watcher, ThreadPoolExecutor() as pool,
          Attached(run, start=CAT, kill_on_detach=True) as owner):
        waiting = pool.submit(process.read, wait_seconds=100)
        wait_for(lambda: run.post("interrupt").ok() and waiting.done(), "the read to end")
        assert waiting.result()["state"] == "running"
        assert "interrupted" in watcher.finish()["error"]["message"]
        assert owner.finish()["killed_by"] == "CANCELLED"
    assert process.listed()["state"] == "running"


def test_refusals(run):
    def refusal(*frames):
        with connect(run) as client:
            for frame in frames:
                client.send(*frame)
            kind, body = list(client)[-1]
        assert kind == ERROR
        return body["error"]["code"]

    assert refusal((REQUEST, {"process_id": "nobody"})) == "not_found"
    assert refusal((REQUEST, {"start": {"command": []}})) == "tool_validation"
    for first in ((DATA, b"{}"), (REQUEST, b"["), (REQUEST, {}),
                  (REQUEST, {"start": CAT, "process_id": "a"})):
        assert refusal(first) == "bad_request"
    join = (REQUEST, {"process_id": start(run, ["sleep", "600"]).id})
    cancel = 11
    for later in ([(cancel, b"")], [(CREDIT, 1)], [(SIGNAL, 0)], [(RESIZE, b"1")], [join],
                  [(DATA, bytes(1 << 16))] * 64):
        assert refusal(join, *later) == "bad_request"
    assert refusal(join, (DATA, bytes((1 << 16) + 1))) == "too_large"
    assert [entry["state"] for entry in listing(run)] == ["running"]
    connect(run, {"Glovebox-Lease-Epoch": "9"}).error(409, "lease_lost")
    run.post("finish").ok()
    connect(run).error(409, "run_not_active")


def test_a_start_that_cannot_be_attached_to_does_not_pass_for_refused(start_server):
    server = start_server({})
    server.stop()
    edit_database(server, "CREATE TRIGGER no_room BEFORE INSERT ON audit "
                          "WHEN NEW.tool = 'process.attach' BEGIN SELECT RAISE(IGNORE); END")
    with server.start().api.start_run() as run, connect(run) as client:
        client.send(REQUEST, {"start": CAT})
        (kind, body), = client
        process, = listing(run)
    error = body["error"]
    assert (kind, error["code"], error["retryable"]) == (ERROR, "outcome_unknown", False)
    assert process["process_id"] in error["message"] and "tenants.audit_bytes" in error["message"]
