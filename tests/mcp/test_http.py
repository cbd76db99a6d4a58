"""/mcp as it is on the wire: revisions, refusals, runs, scopes and origins."""

import base64
import contextlib
import itertools
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import tenants
from harness.api import Api
from harness.mcp import ENVELOPE, STATELESS, Http, blocks, cancellation, failure, request, structure
from harness.server import Server
from harness.waiting import wait_for

STREAMED = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def mcp(server):
    return Http(server.api)


@pytest.fixture(scope="module")
def guarded():
    """A server with tokens, approvals and a very short lease."""
    settings = {"auth_mode": "token", "runs": {"mcp_lease_seconds": 1}, "sandbox": {"pool": 0},
                "egress": {"mode": "allowlist",
                           "destinations": [{"host": "api.example.com", "ports": [443]}]}}
    with contextlib.closing(Server(settings)) as started:
        yield started.start()


def refusal(reply):
    return reply.status, reply.json["error"]["code"]


def state(api, run_id):
    return api.request("GET", f"/v1/runs/{run_id}").ok()["state"]


def test_the_tools_are_those_of_the_api(server, mcp):
    listed = mcp.post("tools/list").ok()["result"]
    assert (listed["resultType"], listed["cacheScope"]) == ("complete", "private")
    tools = {tool["name"]: tool for tool in listed["tools"]}
    dotted = [tool["name"] for tool in server.api.request("GET", "/v1/tools").ok()["tools"]]
    assert list(tools) == [name.replace(".", "_") for name in dotted if name != "http.fetch"]
    for name, tool in tools.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        assert not any(other in re.sub("`.*?`", "", tool["description"]) for other in dotted)
        for schema in (tool["inputSchema"], tool["outputSchema"]):
            assert schema["type"] == "object" and "run_id" in schema["properties"]
            assert not {"oneOf", "anyOf", "allOf"} & schema.keys()
    assert tools["workspace_read_text"]["annotations"]["readOnlyHint"]
    assert tools["sandbox_run_command"]["annotations"] == {
        "readOnlyHint": False, "destructiveHint": True, "idempotentHint": False,
        "openWorldHint": True}
    described = tools["sandbox_run_command"]["description"]
    for fact in ("network", "discarded", "artifact_export", "artifact_read", "Python 3"):
        assert fact in described
    assert 'call("http.fetch"' in tools["sandbox_run_script"]["description"]
    assert "pandas" not in described
    assert b"pandas" in Http(server.api, "/mcp?image=data").post("tools/list").body


@pytest.mark.parametrize("asked, agreed", [
    ("2025-11-25",) * 2, ("2025-06-18",) * 2, ("2025-03-26",) * 2, ("2024-11-05", "2025-11-25"),
    (STATELESS, "2025-11-25")])
def test_the_handshake(server, asked, agreed):
    reply = server.api.request("POST", "/mcp", request("a", "initialize", protocolVersion=asked))
    assert reply.ok()["result"]["protocolVersion"] == agreed and reply.headers["Mcp-Session-Id"]
    done = server.api.request("POST", "/mcp",
                              {"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (done.status, done.body) == (202, b"")


def test_the_checks_of_the_stateless_revision(mcp):
    assert mcp.post("server/discover").ok()["result"]["supportedVersions"] == [
        STATELESS, "2025-11-25", "2025-06-18", "2025-03-26"]
    for header in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"):
        for value in (None, "2025-11-25"):
            assert refusal(mcp.post("tools/call", {header: value}, name="a")) == (400, -32020)
    encoded = f"=?base64?{base64.b64encode('é'.encode()).decode()}?="
    assert refusal(mcp.post("resources/read", {"Mcp-Name": encoded}, uri="é")) == (200, -32602)
    assert refusal(mcp.post("tools/list", _meta={})) == (400, -32602)
    assert refusal(mcp.post("ping")) == (404, -32601)
    future = mcp.post("tools/list", {"MCP-Protocol-Version": "2099-01-01"},
                      _meta=dict.fromkeys(ENVELOPE, "2099-01-01"))
    assert refusal(future) == (400, -32022)
    assert STATELESS in future.json["error"]["data"]["supported"]


@pytest.mark.parametrize("body, status, code", [
    (b"", 400, -32700), (b"{", 400, -32700), (b"[" * 100, 400, -32700), (b'[1],"a":1', 400, -32700),
    (b"[]", 400, -32600), (b"[" + b"1," * 16 + b"1]", 400, -32600), (b"{}", 400, -32600),
    (request(None, "ping"), 400, -32600), (request("x" * 257, "ping"), 400, -32600),
    ({**request(1, "ping"), "params": []}, 400, -32600), (request(1, "nope"), 200, -32601),
    (request(1, "tools/call"), 200, -32602), (request(1, "resources/read"), 200, -32002),
    (b" " * (8 << 20) + b"{}", 413, "too_large"),
    (b"[" + b"1," * 70000 + b"1]", 413, "too_large")], ids=itertools.count())
def test_bad_messages(server, body, status, code):
    assert refusal(server.api.request("POST", "/mcp", body)) == (status, code)


def test_only_post_is_served(server):
    assert {server.api.request(method, "/mcp").status for method in ("GET", "DELETE")} == {405}


def test_the_oldest_revision_takes_batches_and_gets_no_links(server):
    batch = [request(1, "ping"), cancellation(9), 7,
             request(2, "tools/call", name="artifact_export", arguments={"text": "hello"})]
    first, bad, second = server.api.request("POST", "/mcp", json.dumps(batch).encode()).ok()
    assert (first["result"], bad["error"]["code"]) == ({}, -32600)
    assert {block["type"] for block in second["result"]["content"]} == {"text"}
    uri = second["result"]["content"][1]["text"].split()[-1]
    read = server.api.request("POST", "/mcp", request(3, "resources/read", uri=uri)).ok()
    assert read["result"]["contents"][0]["text"] == "hello"


def test_the_replies_to_a_batch_are_bounded(server, mcp, run):
    exported = mcp.call("artifact_export", text="x" * (4 << 20), run_id=run.id)
    uri = blocks(exported, "resource_link")[0]["uri"]
    batch = [request(id, "resources/read", uri=uri) for id in range(3)]
    replies = server.api.request("POST", "/mcp", json.dumps(batch).encode()).ok()
    assert ["result" in reply for reply in replies] == [True, True, False]


def test_a_notification_cancels_only_within_its_session(server, run):
    def post(message, session):
        return server.api.send("POST", "/mcp", message, {**STREAMED, "Mcp-Session-Id": session})

    arguments = {"run_id": run.id,
                 "command": ["sh", "-c", "touch started; until [ -e go ]; do sleep 0.05; done"]}
    for session, answered in (("theirs", True), ("mine", False)):
        run.sh("rm -f started go")
        waiting = post(request(1, "tools/call", name="sandbox_run_command", arguments=arguments),
                       "mine")
        wait_for(lambda: run.get("started").status == 200, "the command")
        assert post(cancellation(1), session).getresponse().status == 202
        if answered:
            run.put("go", b"")
        stream = waiting.getresponse().read()
        assert (b'"exit_code":0' in stream, b"data:" in stream) == (answered, answered)


def test_each_call_without_a_run_gets_its_own(server, mcp):
    first = mcp.ok("workspace_write_text", path="a", content="1")
    second = mcp.ok("workspace_list_files", run_id=None)
    assert first["run_id"] != second["run_id"] and second["entries"] == []
    assert first["workspace_fresh"] and second["workspace_fresh"]
    failure(mcp.call("workspace_list_files", run_id=5), "tool_validation")
    failure(mcp.call("workspace_list_files", run_id="nope"), "not_found")
    for value in (first, second):
        server.api.request("POST", f"/v1/runs/{value['run_id']}/finish").ok()
    ended = failure(mcp.call("workspace_list_files", run_id=first["run_id"]), "run_not_active")
    assert "leave run_id out" in ended["error"]["message"]


def test_a_forgotten_run_lapses_and_then_resumes_by_itself(guarded):
    api = tenants.client(guarded, "forgetful")
    mcp = Http(api)
    run_id = mcp.ok("workspace_write_text", path="a", content="1")["run_id"]
    wait_for(lambda: state(api, run_id) == "suspended", "the lease to lapse")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: mcp.call("workspace_list_files", run_id=run_id), "1234"))
    assert all(structure(result)["entries"] == [] for result in results)
    assert any(structure(result)["workspace_fresh"] and "fresh" in result["content"][-1]["text"]
               for result in results)
    described = api.request("GET", f"/v1/runs/{run_id}").ok()
    soon = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 600))
    assert described["lease_epoch"] == 2 and described["lease_expires_at"] > soon


def test_an_approved_call_resumes_its_run(guarded):
    api = tenants.client(guarded, "asking", "sandbox.execute", "approve")
    mcp = Http(api)
    arguments = {"command": ["true"], "network": True}
    said = failure(mcp.call("sandbox_run_command", **arguments), "approval_required")
    approval_id = said["error"]["approval_id"]
    api.request("POST", f"/v1/approvals/{approval_id}/approve").ok()
    assert mcp.ok("sandbox_run_command", **arguments, run_id=said["run_id"],
                  approval_id=approval_id)["exit_code"] == 0


def test_tokens_scopes_and_tenants(guarded):
    assert Http(guarded.api).post("tools/list").status == 401
    owner, stranger = (Http(tenants.client(guarded, name)) for name in ("acme", "other"))
    reader = Http(tenants.client(guarded, "acme", "workspace.read"))
    exported = owner.call("artifact_export", text="secret")
    run_id, uri = structure(exported)["run_id"], blocks(exported, "resource_link")[0]["uri"]
    assert b"secret" in owner.post("resources/read", uri=uri).body
    for client in (stranger, reader):
        assert refusal(client.post("resources/read", uri=uri)) == (200, -32602)
    assert "run_id" not in failure(stranger.call("workspace_list_files", run_id=run_id),
                                   "not_found")
    assert [tool["name"] for tool in reader.post("tools/list").ok()["result"]["tools"]] == [
        "workspace_list_files", "workspace_read_text"]
    failure(reader.call("sandbox_run_command", command=["true"], run_id=run_id), "forbidden")
    failure(reader.call("workspace_list_files"), "forbidden")
    wait_for(lambda: state(owner.api, run_id) == "suspended", "the lease to lapse")
    failure(reader.call("workspace_list_files", run_id=run_id), "forbidden")
    assert owner.post("tools/list", {"Origin": "https://example.com"}).status == 403


def test_web_pages_are_refused(start_server):
    address = f"127.0.0.1:{tenants.free_port()}"
    server = start_server(tenants.FAKE)
    server.stop()
    server.configure({**tenants.FAKE, "listen": [server.url, address]})
    server.start()
    mcp = Http(Api(f"http://{address}"))
    assert mcp.post("tools/list", {"Origin": f"http://{address}"}).status == 200
    for headers in ({"Origin": "https://example.com"}, {"Origin": "null"},
                    {"Origin": "http://127.0.0.1:1"}, {"Host": "example.com"},
                    {"Host": "example.com", "Origin": "http://example.com"},
                    {"Sec-Fetch-Site": "cross-site"}):
        assert mcp.post("tools/list", headers).status == 403, headers
