"""`glovebox mcp`: its run, its lifetime and its framing."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import tenants
from harness.cli import Cli
from harness.host import AS_NOBODY, altered
from harness.mcp import ENVELOPE, Stdio, blocks, cancellation, failure, request
from harness.server import descendants, program_of
from harness.waiting import wait_for

NO_DEFAULT_SERVER = altered("[ ! -d /run/glovebox ] || mount -t tmpfs none /run/glovebox")
SLEEP = {"name": "sandbox_run_command",
         "arguments": {"command": ["sh", "-c", "touch started; sleep 90"]}}


def describe(server, run_id):
    return server.api.request("GET", f"/v1/runs/{run_id}").ok()


def start_sleeping(mcp):
    id = mcp.start("tools/call", **SLEEP)
    wait_for(lambda: not mcp.call("workspace_read_text", path="started")["isError"], "the command")
    return id


def test_one_run_serves_every_call_that_names_none(server, run):
    with Stdio(server) as mcp:
        ids = [mcp.start("tools/call", name="workspace_write_text",
                         arguments={"path": f"{number}", "content": ""}) for number in range(8)]
        (run_id,) = {mcp.reply(id)["result"]["structuredContent"]["run_id"] for id in ids}
        assert mcp.sh("ls | wc -l", run_id="")["stdout"] == "8\n"
        assert mcp.sh("ls | wc -l", run_id=run.id)["stdout"] == "0\n"
        server.api.request("POST", f"/v1/runs/{run_id}/cancel").ok()
        replaced = mcp.sh("true")
        assert replaced["run_id"] != run_id and replaced["workspace_fresh"]
    assert describe(server, replaced["run_id"])["state"] == "finished"
    assert describe(server, run.id)["state"] == "active"


def test_it_heartbeats_and_outlasts_a_restart_of_the_server(start_server, tmp_path):
    server = start_server(tenants.FAKE)
    (tmp_path / "a").write_text("1")
    with Stdio(server, "--in", tmp_path) as mcp:
        run_id = mcp.ok("workspace_write_text", path="a", content="1")["run_id"]
        expiry = describe(server, run_id)["lease_expires_at"]
        wait_for(lambda: describe(server, run_id)["lease_expires_at"] > expiry, "a heartbeat")
        server.stop()
        away = failure(mcp.call("workspace_list_files"), "execution_unavailable")
        assert "cannot reach" in away["error"]["message"] and away["error"]["retryable"]
        assert "cannot reach" in mcp.ask("tools/list")["error"]["message"]
        server.start()
        gone = failure(mcp.call("workspace_read_text", path="a"), "not_found")
        assert (gone["run_id"], gone["workspace_fresh"]) == (run_id, True)
        server.api.request("POST", f"/v1/runs/{run_id}/suspend").ok()
        assert mcp.ok("folder_copy_in", path="a")["workspace_fresh"]


@pytest.mark.parametrize("leaves", ["closes", "signals"])
def test_the_run_ends_when_the_client_goes_away(server, leaves):
    with Stdio(server) as mcp:
        run_id = mcp.sh("true")["run_id"]
        start_sleeping(mcp)
        assert describe(server, run_id)["has_sandbox"]
        if leaves == "signals":
            mcp.process.send_signal(signal.SIGTERM)
            assert mcp.process.wait(60) == 0
    ended = describe(server, run_id)
    assert (ended["state"], ended["has_sandbox"]) == ("finished", False)


def test_a_client_that_stops_reading_does_not_keep_it_alive(server, tmp_path):
    lines = "".join(json.dumps(request(id, "tools/list")) + "\n" for id in range(20))
    (tmp_path / "input").write_text(lines)
    with (tmp_path / "input").open() as stdin:
        with Cli(tmp_path, GLOVEBOX_URL=server.url).start("mcp", stdin=stdin) as process:
            assert process.wait(60) == 0


def test_a_cancelled_request_gets_no_reply(server):
    with Stdio(server) as mcp:
        mcp.write(cancellation(start_sleeping(mcp)))
        assert mcp.sh("echo next")["stdout"] == "next\n"
    assert mcp.unclaimed == [] and mcp.incoming.get_nowait() is None


def test_bad_lines_are_refused_and_the_next_one_works(server):
    with Stdio(server) as mcp:
        for line, code in ((b"{", -32700), (b"\xff\0", -32700), (b"{}", -32600),
                           (b"x" * (17 << 20), -32600)):
            mcp.write(line)
            assert mcp.receive()["error"]["code"] == code
        mcp.write(b"\r\n" + json.dumps([request("a", "ping"), cancellation(1)]).encode() + b"\r")
        assert mcp.receive() == [{"jsonrpc": "2.0", "id": "a", "result": {}}]
        assert mcp.ask("no\r\nsuch: method")["error"]["code"] == -32601
        assert mcp.ask("tools/call", name="é \n", _meta=ENVELOPE)["error"]["code"] == -32602
        future = mcp.ask("server/discover", _meta=dict.fromkeys(ENVELOPE, "2099-01-01"))["error"]
        assert future["code"] == -32022 and future["data"]["requested"] == "2099-01-01"
        failure(mcp.call("workspace_write_text", path="a", content="x" * (9 << 20)), "too_large")
        failure(mcp.call("workspace_list_files", run_id="../x"), "tool_validation")


@pytest.mark.parametrize("revision, links", [("2025-03-26", 0), ("2025-06-18", 1)])
def test_the_handshake_decides_the_revision(server, revision, links):
    with Stdio(server) as mcp:
        mcp.ask("initialize", protocolVersion=revision)
        assert len(blocks(mcp.call("artifact_export", text="a"), "resource_link")) == links


def test_it_starts_a_private_server_and_takes_it_away():
    with Stdio(None, prefix=NO_DEFAULT_SERVER) as mcp:
        assert mcp.sh("whoami")["stdout"] == "sandbox\n"
        started = descendants(mcp.process.pid)
        assert "glovebox-execd" in map(program_of, started)
    wait_for(lambda: not any(map(program_of, started)), "the private server to end")


def test_mistakes_are_named_at_the_start(tmp_path):
    cli = Cli(tmp_path)
    assert "glovebox setup" in cli.fails(1, "mcp", prefix=[*NO_DEFAULT_SERVER, *AS_NOBODY], cwd="/")
    assert "--in nope: No such file" in cli.fails(1, "mcp", "--in", "nope")
    assert "cannot write to --out" in cli.fails(1, "mcp", "--out", Path(os.devnull, "x"))
