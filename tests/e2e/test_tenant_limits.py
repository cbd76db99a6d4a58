"""Each tenant's own settings, and the limits that keep it from harming the others."""

import asyncio
import contextlib
import json
import re
import select
import signal
import subprocess
import sys

import pytest

from harness.api import output
from harness.build import ROOT
from harness.openapi import DocumentedApi
from harness.sdk import glovebox
from harness.sealed import allowlist
from harness.server import Server
from harness.tenants import client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

MIB = 1 << 20
SLOW = {"requests_per_second": 1, "request_burst": 5}
OVERRIDES = {
    "small": {"ceilings": {"memory_bytes": "256MiB"}, "limits": {"pids_max": 77},
              "images": ["base"], "artifact_bytes": 10, "max_sandboxes": 1},
    "analysts": {"images": ["data"]},
    "narrow": {"destinations": allowlist("files.example.com")},
    "offline": {"policy": {"sandbox_network": "deny"}},
    "careful": {"policy": {"sandbox_network": "ask"},
                "destinations": allowlist("files.example.com")},
    "few": {"max_runs": 2}, "released": {"max_runs": 1, "runs_per_second": 1, "run_burst": 1},
    "starter": {"runs_per_second": 1, "run_burst": 2},
    **{name: dict(SLOW) for name in ("hasty", "batcher", "scripted", "loud")},
    "caller": {"max_calls": 1}, "boxed": {"max_sandboxes": 1},
}
SETTINGS = {
    "auth_mode": "token", "sandbox": {"pool": 0}, "policy": {"sandbox_network": "allow"},
    "egress": {"mode": "allowlist",
               "destinations": allowlist("api.example.com") + allowlist("files.example.com")},
    "tenants": {"overrides": OVERRIDES}}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
CANCELLATION = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}


@pytest.fixture(scope="module")
def shared(network):
    with contextlib.closing(Server(SETTINGS, prefix=network.prefix)) as server:
        yield server.start()


def refusal(reply):
    message = reply.error(503, "execution_unavailable")
    assert reply.headers["Retry-After"] == "1" and reply.json["error"]["retryable"]
    return message


def first_refusal(ask):
    return refusal(next(reply for reply in (ask() for _ in range(200)) if reply.status >= 300))


def counted(server, limit):
    text = client(server, "ops", "operator").request("GET", "/metrics").body.decode()
    return int(re.search(rf'tenant_refusals_total{{limit="{limit}"}} (\d+)', text)[1])


def mcp(api, method, **params):
    return api.request("POST", "/mcp", {**PING, "method": method, "params": params}).ok()["result"]


def keeps_and_ends_runs(run, other):
    for _ in range(20):
        run.post("heartbeat").ok()
        run.post("interrupt").ok()
        assert run.api.request("POST", "/mcp", CANCELLATION).status == 202
    assert run.post("suspend").ok()["state"] == "suspended"
    assert run.post("cancel").ok()["state"] == "cancelled"
    assert other.post("finish").ok()["state"] == "finished"


def test_a_tenant_has_its_own_limits_and_sees_them_with_its_usage(shared):
    api = DocumentedApi(shared.url, client(shared, "small").token)
    large = {"limits": {"memory_bytes": 512 * MIB}}
    assert "ceiling" in api.request("POST", "/v1/runs", large).error(422, "execution_rejected")
    api.request("POST", "/v1/artifacts", b"1234").ok()
    api.request("POST", "/v1/artifacts", b"1234567").error(507, "quota_exceeded")
    with api.start_run() as run:
        assert run.created["limits"].items() >= {"memory_bytes": 256 * MIB, "pids_max": 77}.items()
        run.command("true")
        seen = api.request("GET", "/v1/tenant").ok()
    assert seen["usage"].pop("audit_bytes") > 0
    assert seen["usage"] == {"runs": 1, "sandboxes": 1, "calls": 0, "artifact_bytes": 4,
                             "snapshot_bytes": 0}
    assert seen["settings"].items() >= {"images": ["base"], "max_sandboxes": 1}.items()

    other = client(shared, "other")
    other.request("POST", "/v1/runs", large).ok()
    other.request("POST", "/v1/artifacts", bytes(100)).ok()
    other.request("GET", "/v1/tenant?tenant=small").error(403, "forbidden")
    operator = client(shared, "ops", "operator")
    assert operator.request("GET", "/v1/tenant?tenant=small").ok()["settings"] == seen["settings"]


def test_the_python_client_reads_its_tenant(shared):
    api = client(shared, "python")
    api.start_run()
    seen = glovebox.Glovebox(shared.url, api.token).tenant()
    assert (seen.tenant_id, seen.usage.runs, seen.settings["max_runs"]) == ("python", 1, 10000)
    assert asyncio.run(glovebox.AsyncGlovebox(shared.url, api.token).tenant()) == seen


def test_a_tenant_gets_only_its_images_through_any_front(shared):
    api = client(shared, "analysts")
    assert api.start_run().created["image"] == "data"
    refused = api.request("POST", "/v1/runs", {"image": "base"})
    assert "tenant's images" in refused.error(422, "execution_rejected")
    assert "pandas" in json.dumps(mcp(api, "tools/list"))
    assert "pandas" not in json.dumps(mcp(client(shared, "other"), "tools/list"))
    call = {"name": "sandbox_run_command", "arguments": {"command": ["true"]}}
    reply = api.request("POST", "/mcp?image=base", {**PING, "method": "tools/call", "params": call})
    assert "tenant's images" in reply.ok()["result"]["content"][0]["text"]


def test_a_tenant_has_its_own_destinations_and_policy(shared):
    def fetch(run, host):
        return run.tool("http.fetch", url=f"http://{host}.example.com/hello")
    with client(shared, "narrow").start_run() as run:
        fetch(run, "files").ok()
        fetch(run, "api").error(403, "policy_denied")
        script = ("for host in files api; do curl -s -o /dev/null -w '%{http_code} ' "
                  "http://$host.example.com/hello; done")
        assert output(run.sh(script, network=True)) == "200 403 "
    fetch(client(shared, "other").start_run(), "api").ok()
    fetch(client(shared, "offline").start_run(), "api").error(403, "policy_denied")
    asked = fetch(client(shared, "careful").start_run(), "files").json["error"]
    assert {entry["host"] for entry in asked["destinations"]} == {"files.example.com"}
    check = "/v1/egress/check?host=api.example.com&port=80"
    operator = client(shared, "ops", "operator")
    assert operator.request("GET", check).ok()["reachable"]
    assert not operator.request("GET", f"{check}&tenant=narrow").ok()["reachable"]


def test_runs_that_have_not_ended_are_capped(shared):
    api, key = client(shared, "few"), {"Idempotency-Key": "first"}
    first = api.request("POST", "/v1/runs", {}, key).ok()
    second = api.start_run()
    second.post("suspend").ok()
    assert "tenants.max_runs" in refusal(api.request("POST", "/v1/runs", {}))
    assert "tenants.max_runs" in json.dumps(mcp(api, "tools/call", name="workspace_list_files"))
    assert api.request("POST", "/v1/runs", {}, key).ok()["run_id"] == first["run_id"]
    assert counted(shared, "max_runs") >= 2
    second.post("cancel").ok()
    api.start_run()


def test_new_runs_have_a_rate(shared):
    api = client(shared, "starter")
    assert "tenants.runs_per_second" in first_refusal(lambda: api.request("POST", "/v1/runs", {}))
    api.request("GET", "/v1/runs").ok()
    wait_for(lambda: api.request("POST", "/v1/runs", {}).status == 201, "the next run's turn")


def test_a_tenant_over_its_rate_can_still_keep_and_end_its_runs(shared):
    api = client(shared, "hasty")
    runs = api.start_run(), api.start_run()
    assert "tenants.requests_per_second" in first_refusal(lambda: api.request("GET", "/v1/runs"))
    keeps_and_ends_runs(*runs)
    client(shared, "other").request("GET", "/v1/runs").ok()


def test_messages_of_a_batch_and_calls_of_a_script_count_as_requests(shared):
    api = client(shared, "batcher")
    batch = json.dumps([{**PING, "id": number} for number in range(16)]).encode()
    assert len(api.request("POST", "/mcp", batch).ok()) == 16
    assert "requests_per_second" in refusal(api.request("POST", "/mcp", PING))
    source = ("from glovebox_bridge import call\n"
              "for _ in range(60): call('workspace.list_files')")
    with client(shared, "scripted").start_run() as run:
        result = run.tool("sandbox.run_script", language="python", source=source).ok()
    assert "requests_per_second" in result["stderr"]


def test_refusals_fill_neither_the_log_nor_the_audit_trail(shared):
    tries = 500
    loud, caller, boxed = (client(shared, name) for name in ("loud", "caller", "boxed"))
    assert [loud.request("GET", "/v1/runs").status for _ in range(tries)].count(503) > 400
    with caller.start_run() as busy, boxed.start_run() as holder, boxed.start_run() as waiting:
        holder.command("true")
        with contextlib.closing(busy.start()):
            for run, limit in (busy, "max_calls"), (waiting, "max_sandboxes"):
                for _ in range(tries):
                    assert f"tenants.{limit}" in refusal(run.get("a"))
                trail = run.api.request("GET", f"/v1/audit?run={run.id}&limit=1000").ok()["calls"]
                assert 100 <= len(trail) < 250 and counted(shared, limit) >= tries
            busy.post("heartbeat").ok()
            busy.post("interrupt").ok()
    logged = [event.get("tenant") for event in shared.events("request.failed")]
    assert all(100 <= logged.count(name) < 250 for name in ("loud", "caller", "boxed"))


def test_the_released_client_waits_out_a_refusal(shared, tmp_path):
    subprocess.run(["tar", "-xf", ROOT / "tests/fixtures/releases/0.1.0/clients.tar.gz", "-C",
                    tmp_path], check=True)
    api = client(shared, "released")
    holder = api.start_run()
    environment = {"GLOVEBOX_URL": shared.url, "GLOVEBOX_TOKEN": api.token,
                   "PYTHONPATH": str(tmp_path / "sdk/python")}
    source = "import glovebox\nwith glovebox.Glovebox(capacity_timeout=120).run(): pass"
    with subprocess.Popen([sys.executable, "-c", source], env=environment) as program:
        wait_for(lambda: sum(event.get("tenant") == "released"
                             for event in shared.events("request.failed")) > 1, "a retry")
        holder.post("finish").ok()
    assert program.returncode == 0


def test_unread_replies_stop_only_their_tenant(shared):
    api = client(shared, "deaf")
    run, other = api.start_run(), api.start_run()
    artifact = api.request("POST", "/v1/artifacts", b"\x01" * MIB).ok()["artifact_id"]
    with contextlib.ExitStack() as held:
        for _ in range(20):
            sent = api.send("POST", f"{run.path}/tools/artifact.read", {"artifact_id": artifact})
            if held.enter_context(contextlib.closing(sent)).getresponse().status != 200:
                break
        assert "unread replies" in refusal(api.request("GET", "/v1/runs"))
        client(shared, "other").request("GET", "/v1/runs").ok()
        keeps_and_ends_runs(run, other)
    wait_for(lambda: api.request("GET", "/v1/runs").status == 200, "the room to come back")


def calls_in_flight(api):
    return api.request("GET", "/v1/tenant").ok()["usage"]["calls"]


@pytest.mark.long
def test_replies_far_past_the_limit_lose_their_connections(shared):
    api, hangups = client(shared, "absent"), select.poll()
    noisy = {"command": ["sh", "-c", f"head -c {MIB} /dev/zero | tr '\\0' '\\1'"]}
    with api.start_run() as run, contextlib.ExitStack() as held:
        with contextlib.closing(run.start()):
            for _ in range(13):
                sent = api.send("POST", f"{run.path}/tools/sandbox.run_command", noisy)
                hangups.register(held.enter_context(contextlib.closing(sent)).sock, select.POLLHUP)
            wait_for(lambda: calls_in_flight(api) == 14, "the commands to queue")
        wait_for(lambda: len(hangups.poll(0)) == 2, "those past 64 MiB to be closed", 60)


def test_a_transfer_past_the_limit_waits_for_its_turn(shared):
    def begin(api):
        head = {"Content-Length": "2", "Expect": "100-continue"}
        sent = api.send("POST", "/v1/artifacts", None, head)
        return held.enter_context(contextlib.closing(sent)).sock
    slow = client(shared, "slow")
    with contextlib.ExitStack() as held:
        uploads = [begin(slow) for _ in range(64)]
        assert all(b" 100 " in upload.recv(1000) for upload in uploads)
        waiting = begin(slow)
        assert b" 100 " in begin(client(shared, "other")).recv(1000)
        assert not select.select([waiting], [], [], 0.2)[0]
        uploads[0].close()
        assert b" 100 " in waiting.recv(1000)


def test_a_small_body_of_many_values_counts_as_large(shared):
    api = client(shared, "wordy")
    with api.start_run() as run, contextlib.ExitStack() as held:
        held.enter_context(contextlib.closing(run.start()))
        # The call waits behind that command, and MCP ignores what it does not know in _meta.
        body = {**PING, "method": "tools/call", "params": {
            "name": "sandbox_run_command", "arguments": {"command": ["true"], "run_id": run.id},
            "_meta": {"padding": [0] * 60000}}}
        for count in range(8):
            held.enter_context(contextlib.closing(api.send("POST", "/mcp", body)))
            wait_for(lambda count=count: calls_in_flight(api) == count + 2, "the call to queue")
        assert "http.max_body_bytes" in refusal(api.request("POST", "/mcp", {**body, **PING}))
        client(shared, "other").request("POST", "/mcp", {**body, **PING}).ok()


def hold_connection(api, held):
    """False if the request, whose body is never sent, is refused."""
    sent = api.send("POST", "/v1/runs", None, {"Content-Length": "2", "Expect": "100-continue"})
    return b" 100 " in held.enter_context(contextlib.closing(sent)).sock.recv(1000)


def test_runs_are_kept_and_ended_while_every_connection_is_in_use(start_server):
    server = start_server({"auth_mode": "token", "sandbox": {"pool": 0},
                           "http": {"max_connections": 32}})
    apis = [client(server, name) for name in ("first", "second", "quiet")]
    runs = [(api.start_run(), api.start_run()) for api in apis]
    with contextlib.ExitStack() as held:
        for api in apis[:2]:
            for _ in range(16):
                wait_for(lambda api=api: hold_connection(api, held), "a connection")
        for _ in range(40):
            held.enter_context(contextlib.closing(apis[0].send(
                "POST", f"{runs[0][0].path}/heartbeat", None,
                {"Content-Length": "2", "Expect": "100-continue"}))).sock.recv(1000)
        for api, pair in zip(apis, runs, strict=True):
            assert "http.max_connections" in refusal(api.request("GET", "/v1/runs"))
            keeps_and_ends_runs(*pair)


def test_a_reload_changes_a_tenants_settings_and_a_bad_file_does_not(start_server):
    def reload(override, event):
        server.configure({**server.settings, "tenants": {"overrides": {"team": override}}})
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(server.events(event)) == 2, "both daemons to read the file")
        return api.request("GET", "/v1/tenant").ok()["settings"]
    server = start_server({"auth_mode": "token", "sandbox": {"pool": 0}})
    api = client(server, "team")
    earlier = api.start_run()
    settings = reload({"max_runs": 1, "images": ["data"]}, "config.reloaded")
    assert reload({"max_runs": "many"}, "config.not_reloaded") == settings
    assert "max_runs" in refusal(api.request("POST", "/v1/runs", {}))
    assert "tenant's images" in earlier.put("a", b"").error(422, "execution_rejected")
