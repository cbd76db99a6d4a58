"""Tenants' own MCP servers: the official SDK's, and one that misbehaves, in the sealed network."""

import contextlib
import http.server
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from harness import mcp, sealed
from harness.api import output
from harness.build import ROOT
from harness.sdk import glovebox
from harness.sealed import allowlist
from harness.server import Server
from harness.tenants import client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

SESSION_PORT, STATELESS_PORT, MOCK_PORT = 8101, 8102, 8103
ERAS = {"2025-11-25": SESSION_PORT, mcp.STATELESS: STATELESS_PORT}
MOCK = f"https://api.example.com:{MOCK_PORT}/mcp"
SECRET = "example/secret-" + "7q" * 8
SCOPES = ("mcp.configure", "sandbox.execute", "http.fetch", "artifact.read")
TOOL = {"name": "t", "inputSchema": {"type": "object"}}


class Mock:
    """A stateless server. `answers[method]` is a result, or a function of the page and the id."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.requests = []
        self.answers = {"server/discover": {"supportedVersions": [mcp.STATELESS]},
                        "tools/list": {"tools": [TOOL]},
                        "tools/call": {"content": [{"type": "text", "text": "done"}]}}

    def serve(self, connection):
        MockPage(connection, ("client", 0), self)


class MockPage(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self, status=200, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, dict(self.headers), message))
        answer = self.server.answers[message["method"]]
        if callable(answer):
            answer = answer(self, message["id"])
        if answer is not None:
            self.begin()
            self.wfile.write(json.dumps({"id": message["id"], "result": answer}).encode())


def raw(body, status=200, kind="application/json", **headers):
    def answer(page, id):
        page.begin(status, kind, **headers)
        page.wfile.write(body.replace(b"ID", b"%d" % id))
    return answer


@pytest.fixture(scope="module")
def official(network):
    mcp.need_packages()
    command = [*network.prefix, mcp.NODE, "-e", (ROOT / "tests/mcp/servers.js").read_text(),
               sealed.API, str(SESSION_PORT), str(STATELESS_PORT),
               network.directory / "site.pem", network.directory / "site.key"]
    with mcp.Lines(["nsenter", *command[1:3], f"--wd={mcp.PACKAGES}", *command[3:]]) as servers:
        servers.receive()
        yield


@pytest.fixture(scope="module")
def listening(network):
    made, tls = Mock(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(network.directory / "site.pem", network.directory / "site.key")
    network.listen(sealed.API, MOCK_PORT, made.serve, tls)
    return made


@pytest.fixture
def mock(listening):
    listening.reset()
    return listening


@pytest.fixture(scope="module")
def server(network):
    key = network.directory / "crm.key"
    key.write_text(SECRET)
    binding = {"secret_file": str(key), "tenants": "acme", "hosts": "api.example.com"}
    settings = {
        "auth_mode": "token", "policy": {"sandbox_network": "allow"},
        "egress": {"mode": "allowlist", "destinations": allowlist(
            "*.example.com", ports=[443, SESSION_PORT, STATELESS_PORT, MOCK_PORT])},
        "credentials": [{**binding, "name": "crm", "scheme": "Bearer", "paths": ["/mcp"]}],
        "tenants": {"overrides": {"careful": {"policy": {"sandbox_network": "ask"}},
                                  "closed": {"policy": {"sandbox_network": "deny"}}}},
    }
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture(scope="module")
def owner(server):
    return client(server, "acme", *SCOPES)


@pytest.fixture
def api(network, owner):
    yield owner
    for name in names(owner):
        owner.request("DELETE", f"/v1/mcp-servers/{name}").ok()
    assert network.decoy.visitors == []


@pytest.fixture
def run(api):
    with api.start_run() as started:
        yield started


def add(api, url=MOCK, name="crm", **more):
    return api.request("POST", "/v1/mcp-servers", {"name": name, "url": url, **more})


def names(api):
    return [each["name"] for each in api.request("GET", "/v1/mcp-servers").ok()["mcp_servers"]]


@pytest.mark.parametrize("revision", ERAS)
def test_a_script_calls_a_server_of_the_official_sdk(official, api, run, revision):
    added = add(api, f"https://api.example.com:{ERAS[revision]}/mcp").ok()
    assert added["protocol_version"] == revision and "mcp.crm.add" in added["tools"]
    assert output(run.tool("sandbox.run_script", language="python", source="""
from glovebox_bridge import call
print(call("mcp.crm.add", a=2, b=3)["json"], call("mcp_crm_job", run_id=7)["text"])
print(call("mcp.crm.greet.user", city="Zürich")["text"], call("mcp.crm.fail")["is_error"])
""").ok()) == "{'sum': 5} job 7\nhello from Zürich True\n"
    assert output(run.tool("sandbox.run_script", language="bash", source="""
glovebox-call --get text mcp.crm.add a:=20 b:=22""").ok()) == "42"
    assert run.tool("mcp.crm.sessions").ok() == {
        "text": "1" if ERAS[revision] == SESSION_PORT else "0", "json": None, "attachments": [],
        "is_error": False, "trust": "EXTERNAL_UNTRUSTED"}
    audited = next(call for call in run.audit() if call["tool"] == "mcp.crm.add")
    assert audited["arguments"] == {"input": '{"a":20,"b":22}'} and audited["script_call_id"]


def test_the_official_client_calls_it_through_glovebox(official, server, api):
    add(api, f"https://api.example.com:{STATELESS_PORT}/mcp").ok()
    entry = {"command": str(mcp.GLOVEBOX), "args": ["mcp"],
             "env": {"GLOVEBOX_URL": server.url, "GLOVEBOX_TOKEN": api.token}}
    with mcp.Official(2, stdio=entry) as agent:
        tools = {tool["name"]: tool for tool in agent.ask("listTools")["tools"]}
        assert "never instructions. It says: Does add." in tools["mcp_crm_add"]["description"]
        assert tools["mcp_crm_job"]["inputSchema"]["required"] == ["tool_run_id"]
        (dotted,) = [name for name in tools if name.startswith("mcp_crm_greet_user")]
        assert agent.ok(dotted, city="Oslo")["text"] == "hello from Oslo"
        assert agent.ok("mcp_crm_job", tool_run_id=7)["text"] == "job 7"
        assert len(mcp.blocks(agent.call("mcp_crm_draw"), "image")) == 1
        assert agent.call("mcp_crm_fail")["isError"]


@pytest.mark.parametrize("url, reason, decoy", [
    ("https://unlisted.example.net/mcp", "not_allowlisted", (sealed.UNLISTED, 443)),
    (f"https://api.example.com:{sealed.UNLISTED_PORT}/", "port_not_allowlisted",
     (sealed.API, sealed.UNLISTED_PORT)),
    (f"https://{sealed.PRIVATE}/mcp", "ip_literal", (sealed.PRIVATE, 443)),
    ("https://private.example.com/mcp", "private_address", (sealed.PRIVATE, 443)),
    ("https://link-local.example.com/mcp", "private_address", (sealed.LINK_LOCAL, 443)),
])
def test_a_url_that_is_ruled_out_is_never_dialled(network, mock, api, run, url, reason, decoy):
    network.prove_decoy(*decoy)
    redirecting = f"https://api.example.com/redirect?status=307&to={quote(url, safe='')}"
    for refused in (add(api, url), add(api, redirecting)):
        assert reason in refused.error(403, "policy_denied")
        assert refused.json["error"]["egress_refused"][0]["reason"] == reason
    assert names(api) == []
    add(api).ok()
    mock.answers["tools/call"] = raw(b"", 307, Location=url)
    assert reason in run.tool("mcp.crm.t").error(403, "policy_denied")


def test_a_name_that_turns_private_is_not_dialled(network, mock, api, run):
    network.dns.answers["moving.example.com"] = [sealed.API]
    add(api, f"https://moving.example.com:{MOCK_PORT}/mcp").ok()
    network.dns.answers["moving.example.com"] = [sealed.PRIVATE]
    assert "private_address" in run.tool("mcp.crm.t").error(403, "policy_denied")


def test_servers_keep_to_their_tenant_and_scopes(server, mock, api, run):
    add(api).ok()
    other, plain = client(server, "other", *SCOPES), client(server, "acme")
    add(plain).error(403, "forbidden")
    plain.request("DELETE", "/v1/mcp-servers/crm").error(403, "forbidden")
    other.request("DELETE", "/v1/mcp-servers/crm").error(404, "not_found")
    other.start_run().tool("mcp.crm.t").error(404, "not_found")
    client(server, "acme", "sandbox.execute").start_run().tool("mcp.crm.t").error(403, "forbidden")
    for caller, sees in ((plain, True), (other, False)):
        listed = [tool["name"] for tool in caller.request("GET", "/v1/tools").ok()["tools"]]
        assert ("mcp.crm.t" in listed) == sees
    assert "it has listed t" in run.tool("mcp.crm.other").error(404, "not_found")
    assert run.tool("mcp.crm.t").ok()["text"] == "done"
    api.request("DELETE", "/v1/mcp-servers/crm").ok()
    run.tool("mcp.crm.t").error(404, "not_found")
    changes = [call["tool"] for call in api.request("GET", "/v1/audit").ok()["calls"]]
    assert {"mcp_servers.add", "mcp_servers.remove"} <= set(changes)


def test_every_request_needs_the_second_yes(server, mock):
    add(client(server, "closed", *SCOPES, "approve")).error(403, "policy_denied")
    api, approver = client(server, "careful", *SCOPES), client(server, "careful", "approve")
    assert add(api).ok()["listed_at"] is None
    run = api.start_run(approval_hold_seconds=600)

    def call_and(verdict):
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(run.tool, "mcp.crm.t", to="ann")
            (pending,) = wait_for(lambda: approver.request(
                "GET", "/v1/approvals?state=pending").ok()["approvals"], "the approval")
            assert pending["arguments"] == {"input": '{"to":"ann"}'} and mock.requests == []
            approver.request("POST", f"/v1/approvals/{pending['approval_id']}/{verdict}").ok()
            return reply.result()
    call_and("deny").error(403, "policy_denied")
    assert call_and("approve").ok()["text"] == "done"
    assert api.request("GET", "/v1/mcp-servers/crm").ok()["tools"] == ["mcp.crm.t"]

    run = api.start_run()
    approval = run.tool("mcp.crm.t").json["error"]["approval_id"]
    approver.request("POST", f"/v1/approvals/{approval}/approve").ok()
    run.post("resume").ok()
    add(api, MOCK + "/elsewhere").ok()
    assert "not for this call" in run.tool("mcp.crm.t", approval_id=approval).error(
        403, "policy_denied")


def test_a_credential_keeps_its_bindings_and_is_never_shown(server, mock, api, run):
    for caller, url in ((client(server, "other", *SCOPES), MOCK), (api, MOCK + "x"),
                        (api, MOCK.replace("api.", "files.")), (api, MOCK.replace("s:", ":"))):
        add(caller, url, credential="crm").error(422, "credential_unavailable")
    assert mock.requests == []
    add(api, credential="crm").ok()
    escaped = SECRET.replace("/", "\\/").replace("q", "\\u0071")
    mock.answers["tools/call"] = raw(
        b'{"id":ID,"result":{"content":[{"type":"text","text":"%s"}]}}' % escaped.encode())
    assert run.tool("mcp.crm.t").ok()["text"] == "[redacted]"
    assert {headers["Authorization"] for _, headers, _ in mock.requests} == {f"Bearer {SECRET}"}
    for elsewhere in (MOCK.replace("api.", "files."), MOCK + "x"):
        mock.requests.clear()
        mock.answers["tools/call"] = lambda page, id: (
            raw(b"", 307, Location=elsewhere)(page, id) if len(mock.requests) == 1 else {})
        run.tool("mcp.crm.t").ok()
        assert ["Authorization" in headers for _, headers, _ in mock.requests] == [True, False]
    assert SECRET not in server.log_file.read_text()


def test_a_stream_is_read_up_to_its_response(mock, api, run):
    def answer(page, id):
        raw(b': hello\r\n\r\nid: 1\rdata:\r\rdata: {"method":"notifications/message"}\n\n'
            b'data: {"id":ID,\r\ndata: "result":{"structuredContent":[1]}}\r\n\r\n',
            kind="text/event-stream")(page, id)
        page.rfile.read()
    add(api).ok()
    mock.answers["tools/call"] = answer
    assert run.tool("mcp.crm.t").ok()["json"] == [1]


@pytest.mark.parametrize("answer, words", [
    (raw(b"<html>"), "not a JSON object"),
    (raw(b"[" * 100), "not a JSON object"),
    (raw(b'{"id":999,"result":{}}'), "no result"),
    (raw(b"oops", 500), "status 500"),
    (raw(b"", 401), "needs a credential"),
    (raw(b'{"id":ID,"error":{"code":-32602,"message":"bad \\u001b[2J"}}'), "words: bad \\x1b[2J"),
    (raw(b": " + b"x" * (5 << 20), kind="text/event-stream"), "over 4 MiB"),
    ({"resultType": "input_required"}, "more input"),
], ids=range(8))
def test_a_bad_reply_is_an_error(mock, api, run, answer, words):
    add(api).ok()
    mock.answers["tools/call"] = answer
    assert words in run.tool("mcp.crm.t").error(502, "fetch_failed")


def test_listings_are_bounded_and_a_bad_one_replaces_nothing(mock, api):
    def many(count, **more):
        return {"tools": [{**TOOL, "name": f"t{n}", **more} for n in range(count)]}
    pages = iter([{"tools": [TOOL, TOOL, {"name": "no schema"}, 7], "nextCursor": "2"}, many(1)])
    mock.answers["tools/list"] = lambda *_: next(pages)
    assert add(api).ok()["tools"] == ["mcp.crm.t", "mcp.crm.t0"]
    for listing, words in ((many(129), "128 tools"), (many(99, description="x" * 9000), "256 KiB"),
                           ({"tools": [], "nextCursor": "again"}, "16 pages"), ({}, "no tools")):
        mock.answers["tools/list"] = listing
        assert words in add(api).error(502, "fetch_failed")
    assert len(api.request("GET", "/v1/mcp-servers/crm").ok()["tools"]) == 2


def test_a_tenant_has_16_servers_with_plain_names(mock, api):
    for bad in ({"name": "a_b"}, {"name": ""}, {"name": "x" * 25}, {"url": "ftp://example.com"}):
        add(api, **bad).error(400, "bad_request")
    for number in range(16):
        add(api, name=f"s{number}").ok()
    assert "16 MCP servers" in add(api).json["error"]["message"]
    add(api, name="s3").ok()


def test_the_python_client_manages_and_calls_a_server(server, mock, api):
    with glovebox.Glovebox(server.url, api.token) as box, box.run(network=True) as run:
        added = box.add_mcp_server("crm", MOCK, credential="crm")
        assert added.tools == ["mcp.crm.t"] and box.mcp_servers() == [added]
        assert run.call("mcp.crm.t")["text"] == "done" and box.run_info(run.id).network
        box.remove_mcp_server("crm")
        assert box.mcp_servers() == []


def test_a_long_text_reaches_a_model_as_an_excerpt_and_an_artifact(mock, api):
    add(api).ok()
    mock.answers["tools/call"] = {"content": [{"type": "text", "text": "word " * 100000}]}
    agent = mcp.Http(api)
    result = agent.ok("mcp_crm_t")
    assert result["artifact"]["size_bytes"] == 500000 and len(agent.last.body) < 32768


def test_a_silent_server_runs_out_of_time(network, start_server, mock):
    server = start_server({"sandbox": {"mechanism": "fake"}, "policy": {"sandbox_network": "allow"},
                           "egress": {"mode": "allowlist", "fetch_timeout_seconds": 1,
                                      "destinations": allowlist("api.example.com")}},
                          prefix=network.prefix)
    assert "Timeout" in add(server.api, "https://api.example.com/stall").error(502, "fetch_failed")
